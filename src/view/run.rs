//! A run, in words.

use stipule::engine::record::{Run, StepResult};
use stipule::engine::store::Summary;
use stipule::engine::{Failure, Status, Wait, WaitKind};

use super::{
    BOLD, DIM, RED, brief_text, duration, fields, inert, labelled, look, mark, moment, shell_word,
    spending, styled, table,
};

pub(crate) fn row(run: &Summary) -> String {
    let status = styled(look(run.status).0, format!("{:11}", run.status));
    format!(
        "{}  {}  {status}  {}",
        run.id,
        styled(DIM, moment(run.started_at)),
        inert(&run.workflow)
    )
}

pub(crate) fn headline(run: &Run) -> String {
    let status = styled(look(run.status).0, run.status);
    let outcome = match (
        run.status,
        run.ended_at.map(|at| duration(at.since(run.started_at))),
    ) {
        (Status::Cancelled, _) => format!("was {status}"),
        (Status::Succeeded, Some(took)) => format!("{status} in {took}"),
        (_, Some(took)) => format!("{status} after {took}"),
        (_, None) => format!("is {status}"),
    };
    let spent = if run.usage.model_calls > 0 {
        format!(" ({})", spending(&run.usage))
    } else {
        String::new()
    };
    format!(
        "Run {} of {} {outcome}{spent}.",
        run.id,
        styled(BOLD, inert(&run.workflow))
    )
}

/// When, by whom, and from what.
pub(super) fn origin(run: &Run) -> String {
    let claim = if run.principal == run.user {
        String::new()
    } else {
        format!(" as {}", run.principal)
    };
    let parent = run
        .parent
        .as_ref()
        .map(|parent| format!(", as a fork of {parent}"))
        .unwrap_or_default();
    let shadow = run
        .shadow_of
        .as_ref()
        .map(|original| format!(", as a shadow of {original}"))
        .unwrap_or_default();
    inert(&format!(
        "{} by {}{claim}{parent}{shadow}",
        moment(run.started_at),
        run.user
    ))
}

pub(crate) fn failure(failure: &Failure) -> String {
    let place = failure
        .step
        .as_ref()
        .map(|step| format!("step `{step}` failed: "))
        .unwrap_or_default();
    format!(
        "{}: {place}{}",
        styled(RED, format!("error[{}]", failure.kind)),
        inert(&failure.message)
    )
}

/// Says why a step was skipped, if an approval is the reason.
pub(super) fn held_back(step: &StepResult) -> Option<String> {
    let approval = step.held_back_by.as_ref()?;
    Some(format!(
        "was held back, because the approval at `{approval}` was not given"
    ))
}

/// What happened, and what to type next.
pub(crate) fn ending(run: &Run, stipule: &str) -> String {
    let (id, tolerated) = (
        &run.id,
        run.steps
            .values()
            .filter_map(|step| step.error.as_ref())
            .filter(|_| run.status == Status::Succeeded),
    );
    let failures = run.error.iter().chain(tolerated).map(failure);
    let next = match run.status {
        Status::Failed => Some(format!(
            "To try the failed steps again: {stipule} runs resume {id}"
        )),
        Status::Interrupted => Some(format!("To carry it on: {stipule} runs resume {id}")),
        Status::Running => Some(format!(
            "Another process carries it on. To end it: {stipule} runs cancel {id}"
        )),
        Status::Succeeded if run.output.is_null() => Some(format!(
            "To see each step's output: {stipule} runs show {id}"
        )),
        Status::Succeeded if run.usage.model_calls > 0 => {
            Some(format!("To see what decided it: {stipule} why {id}"))
        }
        _ => None,
    };
    failures
        .chain(
            run.steps
                .iter()
                .filter_map(|(name, step)| Some(format!("Step `{name}` {}.", held_back(step)?))),
        )
        .chain([headline(run)])
        .chain(waits(run, stipule))
        .chain(next.map(|next| styled(DIM, next)))
        .collect::<Vec<_>>()
        .join("\n")
}

/// Each question that the run waits on, with the command that answers it.
fn waits(run: &Run, stipule: &str) -> Vec<String> {
    const MOST_SHOWN: usize = 10;
    let shown = run.waiting.iter().take(MOST_SHOWN).map(|wait| {
        let mut place = format!("{} {}", run.id, shell_word(wait.step.as_str()));
        // A step can ask about several calls, and this command must not answer the next.
        if wait.call.is_some() {
            place += &format!(" --number {}", wait.number);
        }
        let commands = match wait.kind {
            WaitKind::Approval => format!("  {stipule} approve {place}\n  {stipule} reject {place}"),
            WaitKind::InDoubt => format!(
                "Find out what became of it, and then:\n  {stipule} runs resolve {place} --output JSON   # it was applied, with this result\n  \
                 {stipule} runs resolve {place} --retry         # it was not: send it again\n  \
                 {stipule} runs resolve {place} --fail          # it was not: fail the step"
            ),
        };
        format!("\n{}\n{commands}", question(wait))
    });
    shown
        .chain(
            (run.waiting.len() > MOST_SHOWN)
                .then(|| format!("\nAnd {} more.", run.waiting.len() - MOST_SHOWN)),
        )
        .collect()
}

pub(crate) fn question(wait: &Wait) -> String {
    let what = if wait.kind == WaitKind::Approval {
        "waits for approval"
    } else {
        "is in doubt"
    };
    let whose = wait
        .approval
        .approvers
        .as_ref()
        .map(|names| format!(" from {}", names.join(" or ")))
        .unwrap_or_default();
    let until = wait
        .expires_at
        .map(|at| format!(" until {}", moment(at)))
        .unwrap_or_default();
    format!(
        "{} {what}{}{until}: {}",
        styled(BOLD, &wait.step),
        inert(&whose),
        inert(&wait.message)
    )
}

pub(crate) fn account(run: &Run, stipule: &str) -> String {
    let steps = run.steps.iter().map(|(name, step)| {
        let detail = match &step.error {
            Some(error) => format!("{}: {}", error.kind, error.message),
            None if step.status == Status::Succeeded => step.output.to_string(),
            None => held_back(step).unwrap_or_default(),
        };
        vec![
            format!("{} {name}", mark(step.status)),
            step.status.to_string(),
            brief_text(&detail),
        ]
    });
    let mut text = headline(run) + "\n";
    text += &labelled("started", &origin(run));
    text += &labelled("input", &fields(&run.input));
    text += &labelled("steps", &table(&steps.collect::<Vec<_>>()));
    match run.status {
        Status::Succeeded => text + &labelled("output", &fields(&run.output)),
        Status::Failed | Status::Interrupted if run.shadow_of.is_none() => {
            let error = run
                .error
                .as_ref()
                .map(|error| failure(error) + "\n")
                .unwrap_or_default();
            format!(
                "{text}\n\n{error}{}",
                styled(
                    DIM,
                    format!("To carry it on: {stipule} runs resume {}", run.id)
                )
            )
        }
        _ => [text]
            .into_iter()
            .chain(waits(run, stipule))
            .collect::<Vec<_>>()
            .join("\n"),
    }
}
