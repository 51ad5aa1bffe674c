//! Renders the triggers of `stipule.yaml`, and their firings.

use stipule_service::{FiringView, TriggerStatus};

use super::layout::{self, labelled, paragraphs};
use super::style::{BOLD, DIM, RED, styled};
use super::text::escape_controls;
use super::units::{counted, timestamp};

const SHOWN_TIMES: usize = 3;
/// An id is cut to this length, at which a UUID is whole. Commands take a prefix.
const MAX_ID_CHARS: usize = 36;

/// Renders each trigger as a paragraph. `invocation` is how to call stipule.
pub(crate) fn triggers(triggers: &[TriggerStatus], invocation: &str) -> String {
    if triggers.is_empty() {
        return "There are no triggers. Add them under `triggers` in `stipule.yaml`.".to_owned();
    }
    paragraphs(triggers.iter().map(|status| trigger(status, invocation)))
}

/// Renders firings as a table.
pub(crate) fn table(firings: &[FiringView]) -> String {
    if firings.is_empty() {
        return "There are no firings.".to_owned();
    }

    let header = ["TIME", "ID", "STATE", "RESULT"].map(|title| styled(DIM, title));
    let mut rows = vec![header.to_vec()];
    for firing in firings {
        rows.push(vec![
            timestamp(firing.time),
            id(firing),
            state(firing),
            result(firing),
        ]);
    }
    layout::table(&rows)
}

fn trigger(status: &TriggerStatus, invocation: &str) -> String {
    let mut text = styled(BOLD, escape_controls(&status.name));
    match &status.source {
        Some(source) => text += &labelled(status.kind, &escape_controls(source)),
        None => text += &labelled("removed", "it is no longer in `stipule.yaml`"),
    }
    if let Some(workflow) = &status.workflow {
        text += &labelled("starts", &escape_controls(workflow));
    }
    if let Some(event) = &status.event {
        text += &labelled("sends", &escape_controls(event));
    }
    if !status.next.is_empty() {
        let shown = &status.next[..status.next.len().min(SHOWN_TIMES)];
        text += &labelled("next", &shown.join("\n"));
    }

    let last = match &status.last {
        // Its reason follows among the failures.
        Some(last) if last.state == "failed" => {
            format!("{}  {}", timestamp(last.time), state(last))
        }
        Some(last) => format!(
            "{}  {}  {}",
            timestamp(last.time),
            state(last),
            result(last)
        ),
        None => "never fired".to_owned(),
    };
    text += &labelled("last", last.trim_end());
    if status.pending > 0 {
        text += &labelled("pending", &counted(status.pending as usize, "firing"));
    }
    if status.failed > 0 {
        text += &labelled("failed", &failures(status, invocation));
    }
    if let Some(problem) = &status.problem {
        text += &labelled("problem", &styled(RED, escape_controls(problem)));
    }
    text
}

fn failures(status: &TriggerStatus, invocation: &str) -> String {
    let mut lines = vec![styled(RED, counted(status.failed as usize, "firing"))];
    for firing in &status.failures {
        lines.push(format!("{}  {}", id(firing), result(firing)));
    }

    let name = escape_controls(&status.name);
    let advice = format!("After a fix, run `{invocation} triggers retry {name}`.");
    lines.push(styled(DIM, advice));
    let advice = format!("To give up, run `{invocation} triggers dismiss {name}`.");
    lines.push(styled(DIM, advice));
    lines.join("\n")
}

fn id(firing: &FiringView) -> String {
    one_line(&firing.id).chars().take(MAX_ID_CHARS).collect()
}

fn state(firing: &FiringView) -> String {
    if firing.state == "failed" {
        return styled(RED, firing.state);
    }
    firing.state.to_owned()
}

fn result(firing: &FiringView) -> String {
    if let Some(run) = &firing.run
        && let Some(status) = firing.run_status
    {
        return format!("run {run}, {status}");
    }
    one_line(firing.reason.as_deref().unwrap_or_default())
}

/// A sender chooses the id and can be quoted in the reason, and must not add lines of its own.
fn one_line(text: &str) -> String {
    escape_controls(&text.replace('\n', " "))
}
