//! Renders runs, and the commands that a person can type next.
//!
//! A parameter named `program` is the start of such a command, as in `stipule -C shop`.

use stipule_engine::record::{Run, StepResult};
use stipule_engine::store::{QueuePlace, Summary};
use stipule_engine::{Failure, RunId, Status, Timestamp, Wait, WaitKind};

use super::files::as_json;
use super::layout::{Row, fields, labelled, table};
use super::style::{BOLD, DIM, RED, YELLOW, status_mark, status_style, styled};
use super::text::{brief_text, escape_controls, shell_quote};
use super::units::{calls_and_tokens, counted, duration, timestamp};
use super::{review, waits};

const MAX_WAITS: usize = 10;
const MAX_FAILED_LOOPS: usize = 10;
const MAX_ITEM_ERRORS: usize = 10;

/// Renders one run of a list.
pub(crate) fn row(run: &Summary) -> String {
    let started_at = styled(DIM, timestamp(run.started_at));
    let status = styled(status_style(run.status), format!("{:11}", run.status));
    let workflow = escape_controls(&run.workflow);
    format!("{}  {started_at}  {status}  {workflow}", run.id)
}

/// Says in one sentence how a run stands, and what it has spent.
pub(crate) fn headline(run: &Run) -> String {
    let status = styled(status_style(run.status), run.status);
    let elapsed = run.ended_at.map(|at| duration(at.since(run.started_at)));

    let mut outcome = match (run.status, elapsed) {
        (Status::Cancelled, _) => format!("was {status}"),
        (Status::Succeeded, Some(elapsed)) => format!("{status} in {elapsed}"),
        (_, Some(elapsed)) => format!("{status} after {elapsed}"),
        (_, None) => format!("is {status}"),
    };
    if run.usage.model_calls > 0 {
        outcome += &format!(" ({})", calls_and_tokens(&run.usage));
    }

    let workflow = styled(BOLD, escape_controls(&run.workflow));
    format!("Run {} of {workflow} {outcome}.", run.id)
}

/// Says when a run was started, by whom, and from which other run.
pub(super) fn origin(run: &Run) -> String {
    let mut text = format!("{} by {}", timestamp(run.started_at), run.user);
    if run.principal != run.user {
        text += &format!(" as {}", run.principal);
    }
    if let Some(parent) = &run.parent {
        text += &format!(", as a fork of {parent}");
    }
    if let Some(original) = &run.shadow_of {
        text += &format!(", as a shadow of {original}");
    }
    escape_controls(&text)
}

/// Renders a failure, with its kind and its step.
pub(crate) fn failure(failure: &Failure) -> String {
    labelled_failure(&styled(RED, format!("error[{}]", failure.kind)), failure)
}

/// Describes a failure that `on_error: continue` has let pass.
fn tolerated_failure(failure: &Failure) -> String {
    labelled_failure(
        &styled(YELLOW, format!("warning[{}]", failure.kind)),
        failure,
    )
}

fn labelled_failure(label: &str, failure: &Failure) -> String {
    let message = escape_controls(&failure.message);

    match &failure.step {
        Some(step) => format!("{label}: step `{step}` failed: {message}"),
        None => format!("{label}: {message}"),
    }
}

/// Says why a step was skipped, if an approval is the reason.
pub(super) fn held_back(step: &StepResult) -> Option<String> {
    let approval = step.held_back_by.as_ref()?;
    Some(format!(
        "was skipped, because the approval at `{approval}` was not given"
    ))
}

/// Says how a run has ended or stopped, and what to type next.
pub(crate) fn ending(run: &Run, program: &str) -> String {
    let mut lines = Vec::new();

    if let Some(error) = &run.error {
        lines.push(failure(error));
    }
    // A run that succeeded may have tolerated the failure of some steps.
    if run.status == Status::Succeeded {
        for step in run.steps.values() {
            if let Some(error) = &step.error {
                lines.push(tolerated_failure(error));
            }
        }
    }
    for (name, step) in &run.steps {
        if let Some(reason) = held_back(step) {
            lines.push(format!("Step `{name}` {reason}."));
        }
    }

    lines.extend(failed_loops(run));

    lines.push(headline(run) + &open_waits(run, program));
    lines.extend(repair_hint(run, program));
    if let Some(hint) = next_command(run, program) {
        lines.push(styled(DIM, hint));
    }
    lines.join("\n")
}

/// Says how many of a loop's items have failed.
pub(super) fn items_failed(failed: usize, total: usize) -> String {
    format!("{failed} of {} failed", counted(total, "item"))
}

/// Returns a line for each loop that has failed items.
fn failed_loops(run: &Run) -> Vec<String> {
    let mut lines = Vec::new();
    for items in run.failed_items.iter().take(MAX_FAILED_LOOPS) {
        let count = items_failed(items.failed, items.total);
        lines.push(format!("In `{}`, {count}.", items.step));
    }
    if run.failed_items.len() > MAX_FAILED_LOOPS {
        let more = counted(run.failed_items.len() - MAX_FAILED_LOOPS, "more loop");
        lines.push(format!("Items also failed in {more}."));
    }
    lines
}

/// Returns a line for each of the first failed items of the top-level loops.
fn item_errors(run: &Run) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, step) in &run.steps {
        let errors = step.errors.as_deref().unwrap_or_default();
        for error in errors.iter().take(MAX_ITEM_ERRORS) {
            let line = format!("{name}[{}]  {}: {}", error.index, error.kind, error.message);
            lines.push(format!("  {}", brief_text(&line)));
        }
        if errors.len() > MAX_ITEM_ERRORS {
            let more = errors.len() - MAX_ITEM_ERRORS;
            lines.push(format!(
                "  and {more} more in `{name}`, which `--json` lists"
            ));
        }
    }
    lines
}

/// Names the command that runs the failed items again, once the run has ended.
fn repair_hint(run: &Run, program: &str) -> Option<String> {
    if run.failed_items.is_empty() || !run.status.has_ended() {
        return None;
    }
    let command = format!("{program} runs fork {} --failed-items", run.id);
    Some(styled(
        DIM,
        format!("To run only the failed items again: {command}"),
    ))
}

fn next_command(run: &Run, program: &str) -> Option<String> {
    let (purpose, command) = match run.status {
        Status::Failed => ("To retry the failed steps", "runs resume"),
        Status::Interrupted => ("To resume it", "runs resume"),
        Status::Running => ("Another process is running it. To cancel it", "runs cancel"),
        Status::Succeeded if run.output.is_null() => ("To see each step's output", "runs show"),
        Status::Succeeded if run.usage.model_calls > 0 => {
            ("To see why each decision was made", "why")
        }
        _ => return None,
    };
    Some(format!("{purpose}: {program} {command} {}", run.id))
}

/// Says which runs a queued run waits for. `stalled` is one of them that needs to be resumed.
pub(crate) fn queue_place(
    run: &Run,
    place: &QueuePlace,
    stalled: Option<&RunId>,
    program: &str,
) -> String {
    let first = match place.holders.first() {
        Some(first) if !place.has_turn => first,
        _ => return turn_has_come(&run.id, program),
    };

    let ahead = counted(place.holders.len() + place.ahead as usize, "run");
    let mut text = format!("It is behind {ahead}");
    if let Some(concurrency) = &run.concurrency
        && !concurrency.key.is_empty()
    {
        text += &format!(" with the key `{}`", brief_text(&concurrency.key));
    }
    if let Some(holder) = stalled {
        let hint = how_to_wake(holder, program);
        return format!("{text}. Run {holder} has the turn, but no process is running it; {hint}");
    }
    text += &format!(". To see what the first one is doing: {program} runs show {first}\n");
    let hint = format!("When its turn comes, {}", how_to_wake(&run.id, program));
    text + &styled(DIM, hint)
}

/// Says that a queued run can start.
pub(crate) fn turn_has_come(run: &RunId, program: &str) -> String {
    let hint = format!(
        "Run {run} has its turn now, and {}",
        how_to_wake(run, program)
    );
    styled(DIM, hint)
}

fn how_to_wake(run: &RunId, program: &str) -> String {
    format!("`stipule serve` or a worker resumes it. Without one: {program} runs resume {run}")
}

/// Returns a paragraph to append for each of the run's waits, with the commands that end it.
fn open_waits(run: &Run, program: &str) -> String {
    let mut text = String::new();

    // A failed run that is resumed may have waits, but nothing ends them before its turn.
    if run.status == Status::Queued {
        return text;
    }
    for wait in run.waiting.iter().take(MAX_WAITS) {
        let commands = answer_commands(run, wait, program);
        text += &format!("\n\n{}\n{commands}", question(wait));
    }
    if run.waiting.len() > MAX_WAITS {
        text += &format!("\n\nAnd {} more.", run.waiting.len() - MAX_WAITS);
    }
    text
}

fn answer_commands(run: &Run, wait: &Wait, program: &str) -> String {
    let is_overdue = wait.expires_at.is_some_and(|at| at <= Timestamp::now());
    if is_overdue && !wait.kind.is_for_person() {
        let hint = how_to_wake(&run.id, program);
        return styled(DIM, format!("That time has passed, so {hint}"));
    }

    let mut target = format!("{} {}", run.id, shell_quote(wait.step.as_str()));
    // A step can ask about several calls, and this command must not answer the next.
    if wait.call.is_some() {
        target += &format!(" --number {}", wait.number);
    }

    match wait.kind {
        WaitKind::Approval => {
            let mut text = format!("  {program} approve {target}");
            if let Some(edit) = &wait.edit {
                let option = review::correction_option(&edit.value);
                text += &format!("\n  {program} approve {target} {option}");
            }
            text + &format!("\n  {program} reject {target}")
        }
        WaitKind::InDoubt => {
            let resolve = format!("  {program} runs resolve {target}");
            format!(
                "Check whether the write was applied, and then run one of these:\n{resolve} \
                 --output JSON   # it was applied, with this result\n{resolve} --retry         # \
                 it was not: send it again\n{resolve} --fail          # it was not: fail the step"
            )
        }
        WaitKind::Event => {
            let name = wait.event.as_deref().unwrap_or_default();
            let key = wait.key.as_deref().unwrap_or_default();

            // A key that starts with a dash would be read as an option.
            let separator = if key.starts_with('-') { '=' } else { ' ' };
            let key = shell_quote(key);
            format!("  {program} events send {name} --key{separator}{key} --data JSON")
        }
        WaitKind::Timer => styled(
            DIM,
            format!("After that, {}", how_to_wake(&run.id, program)),
        ),
    }
}

/// Renders what a waiting step asks, of whom, and until when.
pub(crate) fn question(wait: &Wait) -> String {
    let state = match wait.kind {
        WaitKind::Approval => "waits for approval",
        WaitKind::InDoubt => "is in doubt",
        WaitKind::Event | WaitKind::Timer => return unattended_wait(wait),
    };

    let mut text = format!("{} {state}", styled(BOLD, &wait.step));
    if let Some(approvers) = &wait.approval.approvers {
        text += &format!(" from {}", escape_controls(&approvers.join(" or ")));
    }
    if let Some(expires_at) = wait.expires_at {
        text += &format!(" until {}", timestamp(expires_at));
    }
    let message = escape_controls(&wait.message);
    format!("{text}: {message}{}", review::details(wait))
}

/// Renders a wait for an event, or a sleep.
fn unattended_wait(wait: &Wait) -> String {
    let mut text = styled(BOLD, &wait.step);
    if let (Some(name), Some(key)) = (&wait.event, &wait.key) {
        let key = brief_text(key);
        text += &format!(" waits for the event `{name}` with the key `{key}`");
    } else {
        text += " sleeps";
    }
    if let Some(expires_at) = wait.expires_at {
        text += &format!(" until {}", timestamp(expires_at));
    }
    text += ".";

    for event in &wait.passed_over {
        text += &format!(
            "\nIt has passed over the event {}, whose data does not match its `schema`: {}",
            waits::origin(event.id.as_deref(), &event.sender, event.sent_at),
            escape_controls(&event.reason)
        );
    }
    text
}

/// Renders `stipule runs show`.
pub(crate) fn render(run: &Run, program: &str) -> String {
    let steps: Vec<_> = run
        .steps
        .iter()
        .map(|(name, step)| step_row(name, step))
        .collect();

    let mut text = headline(run) + "\n";
    text += &labelled("started", &origin(run));
    text += &labelled("input", &fields(&run.input));
    text += &labelled("steps", &table(&steps));

    match run.status {
        Status::Succeeded => text += &labelled("output", &fields(&run.output)),
        Status::Failed | Status::Interrupted if run.shadow_of.is_none() => {
            text += "\n\n";
            if let Some(error) = &run.error {
                text += &format!("{}\n", failure(error));
            }
            let hint = format!("To resume it: {program} runs resume {}", run.id);
            text += &styled(DIM, hint);
        }
        _ => text += &open_waits(run, program),
    }

    if !run.failed_items.is_empty() {
        let mut lines = failed_loops(run);
        lines.extend(item_errors(run));
        lines.extend(repair_hint(run, program));
        text += &format!("\n\n{}", lines.join("\n"));
    }
    text
}

fn step_row(name: &str, step: &StepResult) -> Row {
    let detail = match &step.error {
        Some(error) => format!("{}: {}", error.kind, error.message),
        None if step.status == Status::Succeeded => as_json(&step.output),
        None => held_back(step).unwrap_or_default(),
    };

    vec![
        format!("{} {name}", status_mark(step.status)),
        step.status.to_string(),
        brief_text(&detail),
    ]
}
