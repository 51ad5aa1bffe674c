//! Answering a run that waits: approving, rejecting, and resolving a call in doubt.

use std::sync::Arc;

use stipule_contracts::suggest;
use stipule_engine::dispatch::Reason;
use stipule_engine::event::{Answer, Fact, Response};
use stipule_engine::record::Run;
use stipule_engine::store::Request;
use stipule_engine::{IfFailed, RunId, RunState, Wait, WaitKind};

use crate::accepted::Pace;
use crate::resuming::Reopened;
use crate::{Accepted, Error, Project, Result};

/// A person's answer to one wait.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub answer: Answer,
    /// It may be left out if only one step waits.
    pub step: Option<String>,
    /// The [`Wait::number`] that was shown to the person, if one was.
    pub wait: Option<u32>,
    pub note: Option<String>,
    pub principal: Option<String>,
}

impl Project {
    /// Answers, and carries the run on if nobody drives it. If somebody does, this returns once they have heard.
    pub async fn answer(&self, run: &RunId, verdict: Verdict) -> Result<Run> {
        let mut accepted = self.give_answer(run, verdict).await?;
        if accepted.is_driven_here() || self.dispatcher()?.is_some() {
            accepted.finish().await
        } else {
            accepted.run().await
        }
    }

    /// The same, but it returns as soon as the answer is in the run's log.
    pub async fn give_answer(&self, run: &RunId, verdict: Verdict) -> Result<Accepted> {
        let store = self.store()?;
        let (state, before) = store.history(run).await?;
        let (wait, by) = (find_wait(&state, &verdict)?, self.principal(verdict.principal));
        if !wait.approval.admits(by.name()) {
            let approvers = suggest::listed(wait.approval.approvers.iter().flatten());
            return Err(Error::Forbidden(format!("`{}` may not answer this; that is for {approvers}", by.name())));
        }

        let response = Response { by, answer: self.admit_answer(verdict.answer, &state, wait)?, note: verdict.note };
        let request = Request::Answer { path: wait.step.clone(), wait: wait.number, response: response.clone() };
        let accepted = match self.dispatcher()? {
            Some(dispatcher) => {
                // It counts from now, however long a worker takes to come.
                self.driver(Arc::default())?.tell(run, &request).await?;
                self.hand_over(&**dispatcher, run, Reason::Changed).await;
                Accepted::elsewhere(self, run)
            }
            None => self.deliver(run, &request, self.reopen(&state.admission, None, None).await?).await?,
        };
        let (_, after) = store.history(run).await?;
        let heard = after[before.len()..].iter().find_map(|event| match &event.fact {
            Fact::WaitAnswered(heard) if event.path == wait.step => Some(heard),
            _ => None,
        });
        match heard.filter(|heard| heard.answer != response.answer) {
            Some(other) => {
                Err(Error::usage(format!("{} had just answered otherwise, and that stands", other.by.name())))
            }
            None => Ok(accepted),
        }
    }

    /// Leaves a letter, and becomes the run's driver unless another reads it.
    async fn deliver(&self, run: &RunId, request: &Request, reopened: Reopened) -> Result<Accepted> {
        self.store()?.post(run, request).await?;
        let mut pace = Pace::default();
        while !self.stop.is_requested() && self.store()?.inbox(run).await?.iter().any(|it| it.request == *request) {
            match self.take_over(run, reopened.clone(), IfFailed::Leave).await? {
                Some(accepted) => return Ok(accepted),
                None => pace.pause().await,
            }
        }
        Ok(Accepted::elsewhere(self, run))
    }

    fn admit_answer(&self, answer: Answer, state: &RunState, wait: &Wait) -> Result<Answer> {
        let Answer::Output(result) = answer else { return Ok(answer) };
        let config = self.valid_config()?;
        let contract = state.open_call(&wait.step).and_then(|call| config.settings.capabilities.get(&call.capability));
        let Some(schema) = contract.and_then(|it| it.output_schema.as_ref()) else { return Ok(Answer::Output(result)) };
        let unfit = |faults| Error::usage(format!("that does not fit the capability's `output_schema`: {faults}"));
        schema.admit(result).map(Answer::Output).map_err(unfit)
    }
}

fn find_wait<'s>(state: &'s RunState, verdict: &Verdict) -> Result<&'s Wait> {
    let (run, kind) = (&state.admission.id, verdict.answer.answers());
    let is_meant = |wait: &&Wait| {
        verdict.step.as_ref().is_none_or(|step| wait.step.is_within(step))
            && verdict.wait.is_none_or(|it| it == wait.number)
    };
    let meant: Vec<_> = state.waits().filter(|wait| wait.kind == kind).filter(is_meant).collect();
    let what = if kind == WaitKind::Approval { "waits for approval" } else { "is in doubt" };
    let steps = |waits: &[&Wait]| suggest::listed(waits.iter().map(|wait| wait.step.as_str()));
    let place = verdict.step.as_ref().map(|step| format!(" at `{step}`")).unwrap_or_default();
    match (&meant[..], &state.waits().collect::<Vec<_>>()[..]) {
        ([only], _) => Ok(only),
        ([], all) if let Some(number) = verdict.wait.filter(|&number| all.iter().all(|it| it.number != number)) => {
            Err(Error::usage(format!(
                "wait {number} of run {run} is not open; it may have been answered, or run out of time"
            )))
        }
        ([], []) => Err(Error::usage(format!("nothing in run {run} {what}; its status is `{}`", state.status()))),
        ([], others) => Err(Error::usage(format!("nothing in run {run} {what}{place}"))
            .help(format!("it waits at {}; `stipule runs show {run}` says for what", steps(others)))),
        (several, _) => {
            Err(Error::usage(format!("more than one step {what}: {}", steps(several)))
                .help("name the one that you mean"))
        }
    }
}
