//! Finding the wait that an answer is meant for, and explaining why an answer came too late.

use stipule_engine::event::{Answer, Event, Fact};
use stipule_engine::record::Run;
use stipule_engine::{FailureKind, Path, RunId, RunState, Timestamp, Wait, WaitKind};
use stipule_source::suggest;
use stipule_workspace::{Error, Result};

const MAX_DESCRIBED_WAITS: usize = 3;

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

/// Returns the open wait that `verdict` is meant for, if there is one. It fails if there are more.
pub(super) fn find_wait<'s>(state: &'s RunState, verdict: &Verdict) -> Result<Option<&'s Wait>> {
    let matches: Vec<_> = state
        .waits()
        .filter(|wait| verdict.is_meant_for(wait.kind, &wait.step, wait.number))
        .collect();

    match matches[..] {
        [only] => Ok(Some(only)),
        [] => Ok(None),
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

/// Returns the error for an answer that no open wait of a run takes.
pub(super) fn no_such_wait(run: &Run, events: &[Event], verdict: &Verdict) -> Error {
    let id = &run.id;
    let other_waits = describe_events_and_timers(run);

    let past = past_waits(events);
    let is_meant = |wait: &&PastWait<'_>| verdict.is_meant_for(wait.kind, wait.step, wait.number);
    if let Some(closed) = past.iter().rfind(is_meant) {
        let help = other_waits.map(|waits| format!("now {waits}"));
        return too_late(id, events, closed.number).with_optional_help(help);
    }

    let mut message = format!("nothing in run {id} {}", verdict.expected_state());
    if run.waiting.is_empty() {
        return Error::conflict(format!("{message}; its status is `{}`", run.status));
    }

    if let Some(step) = &verdict.step {
        message += &format!(" at `{step}`");
    }
    if let Some(number) = verdict.wait {
        message += &format!(" with the number {number}");
    }
    if let Some(waits) = other_waits {
        message += &format!("; {waits}");
    }
    let open: Vec<_> = run.waiting.iter().collect();
    let steps = list_steps(&open);
    let help = format!("the run waits at {steps}; `stipule runs show {id}` shows the details");
    Error::conflict(message).with_help(help)
}

/// Says what a run waits for other than people. An event's key is left out, because it is data of
/// the run, which an approver may have no right to read.
fn describe_events_and_timers(run: &Run) -> Option<String> {
    let waits = run.waiting.iter().filter(|wait| !wait.kind.is_for_person());

    let mut clauses = Vec::new();
    for wait in waits.take(MAX_DESCRIBED_WAITS) {
        let step = &wait.step;
        clauses.push(match &wait.event {
            Some(event) => format!("`{step}` waits for the event `{event}`"),
            None => format!(
                "`{step}` sleeps until {}",
                wait.expires_at.unwrap_or_default()
            ),
        });
    }

    if clauses.is_empty() {
        return None;
    }
    Some(clauses.join(", and "))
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
