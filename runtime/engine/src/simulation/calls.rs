//! Answers the calls that policy has let through in a simulation.

use std::time::Duration;

use stipule_contracts::file::FileRef;
use stipule_plan::built_in;
use stipule_source::json;

use super::{Fixture, Outcome, SentCall, Simulator};
use crate::capability::CallError;
use crate::event::CallPurpose;
use crate::{CallRecord, Effect, Path, Signal, Timestamp};

/// How long a call takes to time out if its step has no `timeout`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

impl<'a> Simulator<'a> {
    pub(super) async fn answer_call(&mut self, mut effect: Effect) {
        let Effect::Call {
            path,
            port,
            deadline,
            ..
        } = &mut effect
        else {
            return;
        };

        // These only read the project's skills, so they are a part of what is tested.
        if built_in::ALL.contains(&port.contract().name.as_str()) {
            *deadline = self.on_real_clock(*deadline);
            self.perform(effect).await;
        } else if let Some(call) = self.machine.state().open_call(path).cloned() {
            self.finish_call(path, call, *deadline);
        }
    }

    fn finish_call(&mut self, path: &Path, call: CallRecord, deadline: Option<Timestamp>) {
        let found = self.call_fixtures(path, &call).find_map(|fixture| {
            let outcome = fixture.outcome.as_ref()?;
            Some((fixture, outcome))
        });
        let Some((fixture, outcome)) = found else {
            let name = &call.capability;
            let args = json::brief(&call.args);
            let message = format!(
                "`{path}` calls `{name}` with {args}, which has no fixture; add `{name}: RESULT` \
                 to `capabilities`"
            );
            self.report(message, None);
            return;
        };

        // If a person has been asked first, they are the one who has taken the time.
        let mut at = self.now;
        if call.approved_by.is_none() {
            at = at.after(fixture.after);
        }
        let is_late = deadline.is_some_and(|deadline| deadline <= at);

        let result = match outcome {
            Outcome::Output(result) if !is_late => Ok(result.clone()),
            Outcome::Error(failure) if !is_late => {
                Err(CallError::NotApplied(failure.message.clone()))
            }
            Outcome::Waiting => {
                self.report_no_wait(path, fixture);
                return;
            }
            _ => {
                at = deadline.unwrap_or(self.now.after(DEFAULT_TIMEOUT));
                Err(CallError::TimedOut(at.since(self.now)))
            }
        };
        let signal = Signal::CallFinished {
            path: path.clone(),
            files: result.as_ref().map(FileRef::all_in).unwrap_or_default(),
            result,
        };
        self.schedule(at, signal);

        self.calls.push(SentCall {
            step: path.clone(),
            capability: call.capability,
            args: call.args,
            approved_by: call.approved_by,
        });
    }

    /// Returns the fixtures that can say how a call ends: that of a `call` step, and then that of
    /// the capability.
    pub(super) fn call_fixtures(
        &self,
        path: &Path,
        call: &CallRecord,
    ) -> impl Iterator<Item = &'a Fixture> + use<'a> {
        let mut of_step = None;
        if call.purpose == CallPurpose::Step {
            of_step = self.step_fixture(path);
        }
        let fixtures = &self.simulation.fixtures;
        let of_call = fixtures.of_call(&call.capability, &call.args, &self.calls);
        of_step.into_iter().chain(of_call)
    }
}
