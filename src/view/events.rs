//! Renders events, and what has become of the runs that they have woken.

use std::collections::BTreeMap;

use stipule_engine::RunId;
use stipule_service::{ListedEvent, SentEvent, WokenRun};
use stipule_source::json;
use stipule_workspace::Error;

use super::style::{BOLD, DIM, YELLOW, styled};
use super::text::{brief_text, escape_controls};
use super::units::{counted, timestamp};

/// Says what has become of an event that was sent.
pub(crate) fn sent(sent: &SentEvent) -> String {
    let event = format!("`{}` with the key `{}`", sent.event, brief_text(&sent.key));

    if sent.is_repeat {
        let id = brief_text(sent.id.as_deref().unwrap_or_default());
        return format!("The event {event} and the ID `{id}` was sent before, so it is ignored.");
    }
    if sent.woken.is_empty() {
        return format!(
            "Stored the event {event}. No run waits for it now. A run that has already started \
             gets it when it reaches its wait."
        );
    }
    let runs = counted(sent.woken.len(), "run");
    format!("Sent the event {event} to {runs}.")
}

/// Says why a run that has got an event has not gone on.
pub(crate) fn obstacle(run: &RunId, error: &Error, program: &str) -> String {
    let label = styled(YELLOW, "warning");
    let cause = escape_controls(error.message());
    let hint =
        format!("A server resumes it. Or fix the error, and run: {program} runs resume {run}");
    format!(
        "{label}: run {run} has the event, but cannot continue here: {cause}\n{}",
        styled(DIM, hint)
    )
}

/// Counts the woken runs that are not described, by their status.
pub(crate) fn other_runs(runs: &[WokenRun]) -> String {
    let mut counts = BTreeMap::<&str, usize>::new();
    for woken in runs {
        let outcome = match &woken.run {
            Ok(run) => run.status.name(),
            Err(_) => "not resumed",
        };
        *counts.entry(outcome).or_default() += 1;
    }

    let mut parts = Vec::new();
    for (outcome, count) in counts {
        parts.push(format!("{count} {outcome}"));
    }
    format!(
        "And {}: {}.",
        counted(runs.len(), "more run"),
        parts.join(", ")
    )
}

/// Renders one event of a list.
pub(crate) fn row(event: &ListedEvent) -> String {
    let taken = match event.taken_by.as_slice() {
        [] => "not taken".to_owned(),
        [run] => format!("taken by {run}"),
        runs => format!("taken by {} runs", runs.len()),
    };

    format!(
        "{}  {}  {}  {taken}  {}",
        styled(DIM, timestamp(event.sent_at)),
        styled(BOLD, brief_text(&event.event)),
        brief_text(&event.key),
        styled(DIM, brief_text(&json::brief(&event.data)))
    )
}
