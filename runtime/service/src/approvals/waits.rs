//! Finding the wait that an answer is meant for, and explaining why an answer came too late.

use stipule_engine::event::{Answer, Event, Fact};
use stipule_engine::{FailureKind, Path, RunId, RunState, Timestamp, Wait, WaitKind};
use stipule_source::suggest;
use stipule_workspace::{Error, Result};

/// A person's answer to one wait.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// The answer itself.
    pub answer: Answer,
    /// The step that waits. It may be left out if only one does.
    pub step: Option<String>,
    /// The number of the wait that the person was shown, so that the answer cannot go to a later
    /// one.
    pub wait: Option<u32>,
    /// A reason, which is saved with the answer.
    pub note: Option<String>,
    /// The name that the person asks to answer as. It is recorded as a claim, beside their own.
    pub principal: Option<String>,
}

impl Verdict {
    fn is_meant_for(&self, kind: WaitKind, step: &Path, number: u32) -> bool {
        kind == self.answer.wait_kind()
            && self.step.as_ref().is_none_or(|meant| step.is_within(meant))
            && self.wait.is_none_or(|meant| meant == number)
    }

    /// Says what a step must be doing for this answer to apply to it.
    fn expected_state(&self) -> &'static str {
        if self.answer.wait_kind() == WaitKind::Approval {
            "waits for approval"
        } else {
            "is in doubt"
        }
    }
}

/// A wait as the log has recorded it, whether or not it is still open.
struct PastWait<'a> {
    number: u32,
    kind: WaitKind,
    step: &'a Path,
    expires_at: Option<Timestamp>,
    /// The events after the one that opened it.
    later_events: &'a [Event],
}

/// Returns the one open wait that `verdict` is meant for.
pub(super) fn find_wait<'s>(
    state: &'s RunState,
    events: &[Event],
    verdict: &Verdict,
) -> Result<&'s Wait> {
    let matches: Vec<_> = state
        .waits()
        .filter(|wait| verdict.is_meant_for(wait.kind, &wait.step, wait.number))
        .collect();

    match matches[..] {
        [only] => Ok(only),
        [] => Err(no_such_wait(state, events, verdict)),
        _ => {
            let message = format!(
                "more than one step {}: {}",
                verdict.expected_state(),
                list_steps(&matches)
            );
            Err(Error::conflict(message).with_help("name the step that you mean"))
        }
    }
}

/// Returns the error for an answer that did not count, with what became of the wait instead.
pub(super) fn too_late(run: &RunId, events: &[Event], number: u32) -> Error {
    let waits = past_waits(events);
    let Some(wait) = waits.iter().find(|wait| wait.number == number) else {
        return Error::failed(format!(
            "this answer was ignored: run {run} has no wait {number}"
        ));
    };
    Error::failed(format!(
        "this answer to `{}` in run {run} was ignored: {}",
        wait.step,
        wait.describe_end()
    ))
}

fn no_such_wait(state: &RunState, events: &[Event], verdict: &Verdict) -> Error {
    let run = &state.header.id;
    let past = past_waits(events);
    let is_meant = |wait: &&PastWait<'_>| verdict.is_meant_for(wait.kind, wait.step, wait.number);
    if let Some(closed) = past.iter().rfind(is_meant) {
        return too_late(run, events, closed.number);
    }

    let mut message = format!("nothing in run {run} {}", verdict.expected_state());
    let open: Vec<_> = state.waits().collect();
    if open.is_empty() {
        return Error::conflict(format!("{message}; its status is `{}`", state.status()));
    }

    if let Some(step) = &verdict.step {
        message += &format!(" at `{step}`");
    }
    if let Some(number) = verdict.wait {
        message += &format!(" with the number {number}");
    }
    let steps = list_steps(&open);
    let help = format!("the run waits at {steps}; `stipule runs show {run}` shows the details");
    Error::conflict(message).with_help(help)
}

fn list_steps(waits: &[&Wait]) -> String {
    suggest::listed(waits.iter().map(|wait| wait.step.as_str()))
}

/// Returns every wait that a run has opened. They are numbered from 1 in that order.
fn past_waits(events: &[Event]) -> Vec<PastWait<'_>> {
    let mut waits = Vec::new();
    for (index, event) in events.iter().enumerate() {
        if let Fact::WaitOpened(opened) = &event.fact {
            waits.push(PastWait {
                number: waits.len() as u32 + 1,
                kind: opened.kind,
                step: &event.path,
                expires_at: opened.expires_at.map(Timestamp),
                later_events: &events[index + 1..],
            });
        }
    }
    waits
}

impl PastWait<'_> {
    /// Says how the wait ended.
    fn describe_end(&self) -> String {
        for event in self.later_events {
            if let Some(end) = self.ended_by(event) {
                return end;
            }
        }

        // No driver has recorded the timeout yet.
        match self.expires_at {
            Some(deadline) => format!("it timed out at {deadline}"),
            None => "the step is no longer waiting".to_owned(),
        }
    }

    /// Says how `event` has ended the wait, if it has.
    fn ended_by(&self, Event { at, path, fact }: &Event) -> Option<String> {
        match fact {
            Fact::Cancelled { by } => Some(format!("{by} cancelled the run at {at}")),
            Fact::Failed { .. } if path.is_root() => Some(format!("the run failed at {at}")),
            Fact::WaitAnswered(response) if path == self.step => Some(format!(
                "{} {} at {at}",
                response.by.name(),
                response.answer.describe()
            )),
            Fact::Failed { failure, .. } if path == self.step => {
                let is_own_timeout =
                    failure.kind == FailureKind::Timeout && failure.step.as_ref() == Some(path);
                match self.expires_at {
                    Some(deadline) if is_own_timeout => Some(format!("it timed out at {deadline}")),
                    _ => Some(format!(
                        "it was withdrawn at {at}, because another step had failed the run"
                    )),
                }
            }
            _ => None,
        }
    }
}
