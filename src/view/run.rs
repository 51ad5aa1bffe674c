//! A run, in words.

use stipule::engine::record::Run;
use stipule::engine::store::Summary;
use stipule::engine::{Failure, Status};

use super::{
    BOLD, DIM, RED, brief_text, duration, fields, inert, labelled, look, mark, moment, spending, styled, table,
};

pub(crate) fn row(run: &Summary) -> String {
    let status = styled(look(run.status).0, format!("{:11}", run.status));
    format!("{}  {}  {status}  {}", run.id, styled(DIM, moment(run.started_at)), inert(&run.workflow))
}

pub(crate) fn headline(run: &Run) -> String {
    let status = styled(look(run.status).0, run.status);
    let outcome = match (run.status, run.ended_at.map(|at| duration(at.since(run.started_at)))) {
        (Status::Cancelled, _) => format!("was {status}"),
        (Status::Succeeded, Some(took)) => format!("{status} in {took}"),
        (_, Some(took)) => format!("{status} after {took}"),
        (_, None) => format!("is {status}"),
    };
    let spent = if run.usage.model_calls > 0 { format!(" ({})", spending(&run.usage)) } else { String::new() };
    format!("Run {} of {} {outcome}{spent}.", run.id, styled(BOLD, inert(&run.workflow)))
}

pub(super) fn failure(failure: &Failure) -> String {
    let place = failure.step.as_ref().map(|step| format!("step `{step}` failed: ")).unwrap_or_default();
    format!("{}: {place}{}", styled(RED, format!("error[{}]", failure.kind)), inert(&failure.message))
}

/// What happened, and what to type next.
pub(crate) fn ending(run: &Run, stipule: &str) -> String {
    let (id, tolerated) = (
        &run.id,
        run.steps.values().filter_map(|step| step.error.as_ref()).filter(|_| run.status == Status::Succeeded),
    );
    let failures = run.error.iter().chain(tolerated).map(failure);
    let next = match run.status {
        Status::Failed => Some(format!("To try the failed steps again: {stipule} runs resume {id}")),
        Status::Interrupted => Some(format!("To carry it on: {stipule} runs resume {id}")),
        Status::Succeeded if run.output.is_null() => {
            Some(format!("To see each step's output: {stipule} runs show {id}"))
        }
        Status::Succeeded if run.usage.model_calls > 0 => Some(format!("To see what decided it: {stipule} why {id}")),
        _ => None,
    };
    failures.chain([headline(run)]).chain(next.map(|next| styled(DIM, next))).collect::<Vec<_>>().join("\n")
}

pub(crate) fn account(run: &Run, stipule: &str) -> String {
    let steps = run.steps.iter().map(|(name, step)| {
        let detail = match &step.error {
            Some(error) => format!("{}: {}", error.kind, error.message),
            None if step.status == Status::Succeeded => step.output.to_string(),
            None => String::new(),
        };
        vec![format!("{} {name}", mark(step.status)), step.status.to_string(), brief_text(&detail)]
    });
    let mut text = headline(run) + "\n";
    text += &labelled("started", &format!("{} by {}", moment(run.started_at), inert(&run.principal)));
    text += &labelled("input", &fields(&run.input));
    text += &labelled("steps", &table(&steps.collect::<Vec<_>>()));
    match run.status {
        Status::Succeeded => text + &labelled("output", &fields(&run.output)),
        Status::Failed | Status::Interrupted => {
            let error = run.error.as_ref().map(|error| failure(error) + "\n").unwrap_or_default();
            format!("{text}\n\n{error}{}", styled(DIM, format!("To carry it on: {stipule} runs resume {}", run.id)))
        }
        _ => text,
    }
}
