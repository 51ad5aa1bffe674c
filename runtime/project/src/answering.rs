//! Answering a run that waits: approving, rejecting, and resolving a call in doubt.

use stipule_contracts::suggest;
use stipule_engine::event::{Answer, Fact, Response};
use stipule_engine::record::Run;
use stipule_engine::store::Request;
use stipule_engine::{RunId, RunState, Wait, WaitKind};

use crate::running::{Reopened, WATCH_INTERVAL, principal};
use crate::{Error, Project, Result, RunOptions};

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
        let store = self.store()?;
        let (state, before) = store.history(run).await?;
        let (wait, by) = (find_wait(&state, &verdict)?, principal(verdict.principal));
        if !wait.approval.admits(by.name()) {
            let approvers = suggest::listed(wait.approval.approvers.iter().flatten());
            return Err(Error::usage(format!("`{}` may not answer this; that is for {approvers}", by.name())));
        }
        let Reopened { driver, plan, forced_model, config } = self.reopen(&state, &RunOptions::default(), None).await?;
        let contract = state.open_call(&wait.step).and_then(|call| config.settings.capabilities.get(&call.capability));
        let answer = match (verdict.answer, contract.and_then(|contract| contract.output_schema.as_ref())) {
            (Answer::Output(result), Some(schema)) => Answer::Output(schema.admit(result).map_err(|violations| {
                Error::usage(format!("that does not fit the capability's `output_schema`: {violations}"))
            })?),
            (answer, _) => answer,
        };
        let response = Response { by, answer, note: verdict.note };
        let request = Request::Answer { path: wait.step.clone(), wait: wait.number, response: response.clone() };
        store.post(run, &request).await?;
        let mut carried = None;
        while !self.stop.is_requested() && store.inbox(run).await?.iter().any(|letter| letter.request == request) {
            carried = driver.deliver(run, plan.clone(), forced_model.clone()).await?;
            if carried.is_none() {
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
        }
        let (_, after) = store.history(run).await?;
        let heard = after[before.len()..].iter().find_map(|event| match &event.fact {
            Fact::WaitAnswered(heard) if event.path == wait.step => Some(heard),
            _ => None,
        });
        match (heard.filter(|heard| heard.answer != response.answer), carried) {
            (Some(other), _) => {
                Err(Error::usage(format!("{} had just answered otherwise, and that stands", other.by.name())))
            }
            (None, Some(run)) => Ok(run),
            (None, None) => self.run(run).await,
        }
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
        ([], []) => Err(Error::usage(format!("nothing in run {run} {what}; its status is `{}`", state.status()))),
        ([], others) => Err(Error::usage(format!("nothing in run {run} {what}{place}"))
            .help(format!("it waits at {}; `stipule runs show {run}` says for what", steps(others)))),
        (several, _) => {
            Err(Error::usage(format!("more than one step {what}: {}", steps(several)))
                .help("name the one that you mean"))
        }
    }
}
