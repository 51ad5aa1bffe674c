//! Takes an open call towards its adapter: authorize it, record the intent, and only then send it.

use serde_json::Value;
use stipule_plan::policy::{Approval, Grant, Port};

use super::cursor::StepCursor;
use super::policy::{Denial, Permit};
use super::{Effect, Machine, approval, guidance};
use crate::event::{Answer, CallEnding, CallPurpose, Fact, HumanRequest, HumanResponse, StepKind};
use crate::state::CallStage;
use crate::{CallOutcome, CallRecord, Failure, FailureKind, Path, WaitKind};

/// Where the latest call of an attempt stands.
pub(super) enum CallProgress {
    /// The call cannot go on without a signal.
    Pending,
    /// The call has this result.
    Succeeded(Value),
    /// The call has failed, or was denied.
    Failed(Failure),
}

impl Machine {
    /// Runs a `call` step, which makes exactly one call.
    pub(super) fn run_call_step(
        &mut self,
        cursor: &StepCursor,
        grant: &Grant,
    ) -> Result<(), Failure> {
        let args = self.ensure_attempt(cursor, StepKind::Call)?.clone();
        if self.state.attempt_calls(&cursor.path).is_empty() {
            self.propose_call(cursor, grant, args, CallPurpose::Step)?;
        }

        match self.advance_call(cursor, Some(grant))? {
            CallProgress::Pending => {}
            CallProgress::Succeeded(result) => {
                self.succeed(cursor.clone(), guidance::step_output(grant, result));
            }
            CallProgress::Failed(failure) => return Err(failure),
        }
        Ok(())
    }

    /// Takes the attempt's latest call as far as it can go now. A call to an unknown tool has no
    /// grant, and has ended already.
    ///
    /// An error is a failure of the attempt, not of the call.
    pub(super) fn advance_call(
        &mut self,
        cursor: &StepCursor,
        grant: Option<&Grant>,
    ) -> Result<CallProgress, Failure> {
        if let Some(grant) = grant
            && let Some(call) = self.state.open_call(&cursor.path).cloned()
        {
            self.advance_open_call(cursor, grant, &call)?;
        }

        let progress = match self.state.attempt_calls(&cursor.path).last() {
            Some(call) if call.stage == CallStage::Ended => match &call.error {
                Some(failure) => CallProgress::Failed(failure.clone()),
                None => CallProgress::Succeeded(call.result.clone()),
            },
            _ => CallProgress::Pending,
        };
        Ok(progress)
    }

    fn advance_open_call(
        &mut self,
        cursor: &StepCursor,
        grant: &Grant,
        call: &CallRecord,
    ) -> Result<(), Failure> {
        let is_safe_to_resend = !call.is_write() || grant.contract.idempotent;

        match &call.stage {
            CallStage::Proposed => self.try_send(cursor, grant, call)?,
            CallStage::Waiting => self.suspend(cursor),
            CallStage::Answered(response) => self.follow_answer(cursor, grant, call, response)?,
            CallStage::Sent if is_safe_to_resend => self.try_send(cursor, grant, call)?,
            CallStage::Sent => {
                let reason = "the run was interrupted during the call";
                self.put_in_doubt(cursor, grant, call, reason);
            }
            CallStage::Ended => {}
        }
        Ok(())
    }

    /// Acts on what a person has said about a call that needed approval or was in doubt.
    fn follow_answer(
        &mut self,
        cursor: &StepCursor,
        grant: &Grant,
        call: &CallRecord,
        response: &HumanResponse,
    ) -> Result<(), Failure> {
        let ending = match &response.answer {
            Answer::Approve | Answer::Correct(_) | Answer::Retry => {
                return self.try_send(cursor, grant, call);
            }
            Answer::Output(result) => CallEnding::Succeeded(result.clone()),
            Answer::Reject => CallEnding::Failed {
                failure: approval::rejection(response),
                outcome: CallOutcome::NotSent,
            },
            Answer::Fail => {
                let message = format!(
                    "`{}` was in doubt, and {} marked it as failed",
                    call.capability,
                    response.by.name()
                );
                CallEnding::Failed {
                    failure: Failure::decided(FailureKind::Capability, message),
                    outcome: CallOutcome::Failed,
                }
            }
        };
        self.end_call(&cursor.path, ending);
        Ok(())
    }

    /// Sends a call, unless it has been made already, policy denies it, or a person must decide.
    fn try_send(
        &mut self,
        cursor: &StepCursor,
        grant: &Grant,
        call: &CallRecord,
    ) -> Result<(), Failure> {
        // Once a write may have been applied, nothing but its result or a person may end it.
        let is_resend = call.may_have_written();

        if !is_resend && let Some(ending) = self.ending_of_repeated_write(cursor, call) {
            self.end_call(&cursor.path, ending);
            return Ok(());
        }

        let permit = match self.authorize(cursor, grant, call) {
            Ok(permit) => permit,
            Err(denial) if is_resend => {
                let reason = format!("it cannot be sent again, because {}", denial.reason);
                self.put_in_doubt(cursor, grant, call, &reason);
                return Ok(());
            }
            Err(denial) => {
                self.end_call(&cursor.path, denied(call, denial));
                return Ok(());
            }
        };
        if self.is_winding_down {
            return Ok(());
        }

        let needs_approval = permit.approval.is_some();
        if is_resend && needs_approval {
            let reason = "policy now requires an approval before it is sent again";
            self.put_in_doubt(cursor, grant, call, reason);
            return Ok(());
        }
        if let Some(reason) = self.reason_to_hold(cursor, grant, call) {
            self.hold_possible_duplicate(cursor, grant, call, &reason);
            return Ok(());
        }
        if !is_resend && !needs_approval {
            self.check_deadline(cursor)?;
        }

        self.use_permit(cursor, grant, call, permit);
        Ok(())
    }

    fn use_permit(
        &mut self,
        cursor: &StepCursor,
        grant: &Grant,
        call: &CallRecord,
        permit: Permit,
    ) {
        let allowed = Fact::CallAllowed {
            rule: permit.rule,
            rule_key: permit.rule_key,
        };
        self.record(&cursor.path, allowed);

        let needs_approval = permit.approval.is_some();
        if let Some(ending) = self.scripted_ending(cursor, grant, call, needs_approval) {
            self.end_call(&cursor.path, ending);
        } else if let Some(approval) = permit.approval {
            self.ask_to_approve_call(cursor, call, approval);
        } else {
            self.send(cursor, call, permit.port);
        }
    }

    fn ask_to_approve_call(&mut self, cursor: &StepCursor, call: &CallRecord, approval: Approval) {
        let request = HumanRequest {
            kind: WaitKind::Approval,
            message: format!("Allow `{}` with {}?", call.capability, call.args),
            approval,
            expires_at: None,
            approval_steps: Vec::new(),
            show: None,
            edit: None,
        };
        self.ask_person(cursor, request);
    }

    /// Records the intent to send a call, and requests the effect that sends it.
    fn send(&mut self, cursor: &StepCursor, call: &CallRecord, port: Port) {
        // The step's time may be up while its write still has to be settled, so each resend gets
        // the whole timeout anew.
        let deadline = if call.may_have_written() {
            let callers = cursor.call_stack();
            let timeouts = callers.filter_map(|caller| caller.step().options.timeout);
            timeouts.min().map(|timeout| self.now.after(timeout))
        } else {
            cursor.deadline
        };

        let mut skills = None;
        if port.contract().uses_skill_files {
            skills = self.skill_context(cursor).map(Box::new);
        }

        self.record(&cursor.path, Fact::CallSent);
        let effect = Effect::Call {
            path: cursor.path.clone(),
            files: self.state.files.within(port.args()),
            port,
            idempotency_key: call.idempotency_key.clone(),
            deadline,
            skills,
        };
        self.request_effect(cursor, effect);
    }

    /// Returns how a write ends that has been made already: in an earlier attempt, before an
    /// invalid answer, or by a run that this one is related to.
    fn ending_of_repeated_write(
        &self,
        cursor: &StepCursor,
        call: &CallRecord,
    ) -> Option<CallEnding> {
        if !call.is_write() {
            return None;
        }
        let activity = self.state.activity(&cursor.path)?;
        let calls = &activity.calls;

        if let Some(same) = successes(calls, call).find(|done| done.identity == call.identity) {
            return Some(CallEnding::Reused(same.result.clone()));
        }

        // A model that is asked only to repair its answer often starts its whole task again.
        let before_repair = &calls[..activity.calls_before_repair];
        if let Some(same) = successes(before_repair, call).rfind(|done| done.args == call.args) {
            return Some(CallEnding::Reused(same.result.clone()));
        }
        let before_answer = &calls[..activity.calls_before_answer];
        if successes(before_answer, call).next().is_some() {
            let message = format!(
                "`{}` was not sent again: it has already succeeded in this step, \
                 and only the answer is wanted now",
                call.capability
            );
            return Some(CallEnding::Denied {
                failure: Failure::new(FailureKind::Denied, message),
                rule: None,
            });
        }

        if self.state.header.repeats_writes {
            return None;
        }
        let result = self.ledger.result_of(&cursor.path, call)?;
        Some(CallEnding::Reused(result.clone()))
    }

    /// Returns how a rehearsal's script ends a call, unless the call is really to be made.
    fn scripted_ending(
        &self,
        cursor: &StepCursor,
        grant: &Grant,
        call: &CallRecord,
        needs_approval: bool,
    ) -> Option<CallEnding> {
        let script = self.script.as_ref()?;
        let calls = self.state.all_calls(&cursor.path).iter();
        let equal_calls = calls
            .filter(|other| other.capability == call.capability && other.args == call.args)
            .count();

        // The count includes this call.
        let repeats = equal_calls.saturating_sub(1);
        script.end_call(&grant.contract, &call.args, repeats, needs_approval)
    }

    /// Records that a call whose intent is recorded will not be sent after all.
    pub(super) fn withdraw_call(&mut self, path: &Path) {
        // A write that was about to be sent again stays in doubt.
        let call = self.state.open_call(path);
        if call.is_some_and(|call| call.is_write() && call.send_count > 1) {
            return;
        }

        let ending = CallEnding::Failed {
            failure: Failure::new(FailureKind::Capability, "the run was cancelled"),
            outcome: CallOutcome::NotSent,
        };
        self.end_call(path, ending);
    }

    pub(super) fn end_call(&mut self, path: &Path, ending: CallEnding) {
        // A run that takes over a relative's result needs the files in it too.
        if let CallEnding::Reused(result) = &ending {
            let mut files = self.ledger.files.within(result);
            files.retain(|file| self.state.files.get(&file.digest).is_none());
            if !files.is_empty() {
                self.record(&Path::root(), Fact::FilesAdded(files));
            }
        }
        self.record(path, Fact::CallEnded(Box::new(ending)));
    }
}

/// Returns those of `calls` that went to the same capability as `call`, and succeeded.
fn successes<'c>(
    calls: &'c [CallRecord],
    call: &CallRecord,
) -> impl DoubleEndedIterator<Item = &'c CallRecord> {
    calls.iter().filter(|other| {
        other.capability == call.capability && other.outcome == CallOutcome::Succeeded
    })
}

fn denied(call: &CallRecord, denial: Denial) -> CallEnding {
    let message = format!("`{}` is denied: {}", call.capability, denial.reason);
    CallEnding::Denied {
        failure: Failure::new(FailureKind::Denied, message),
        rule: denial.rule,
    }
}
