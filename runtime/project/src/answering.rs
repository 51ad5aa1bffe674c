//! Answering a run that waits: approving, rejecting, and resolving a call in doubt.

use std::sync::Arc;

use stipule_contracts::{Report, suggest};
use stipule_engine::dispatch::Reason;
use stipule_engine::event::{Answer, Event, Fact, Response};
use stipule_engine::record::Run;
use stipule_engine::store::Request;
use stipule_engine::{
    FailureKind, IfFailed, Path, RunId, RunState, Status, Timestamp, Wait, WaitKind,
};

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

/// A run whose inbox has had an answer.
struct Delivery {
    accepted: Accepted,
    /// Why this process cannot carry the run on, such as a key that is not set.
    obstacle: Option<Error>,
}

impl Project {
    /// Answers, and carries the run on if nobody drives it. If somebody does, this returns once
    /// they have heard. It fails if the answer did not count.
    pub async fn answer(&self, run: &RunId, verdict: Verdict) -> Result<Run> {
        let Delivery {
            mut accepted,
            obstacle,
        } = self.submit(run, verdict).await?;
        if let Some(obstacle) = obstacle {
            return Err(Error::Failed(stalled(run, &obstacle)));
        }

        if accepted.is_driven_here() || (self.dispatcher()?.is_some() && !accepted.is_refused()) {
            accepted.finish().await
        } else {
            accepted.run().await
        }
    }

    /// The same, but it returns as soon as the run has read the answer. If the answer did not
    /// count, the run may still have to be driven, and it is the methods of [`Accepted`] that fail.
    pub async fn give_answer(&self, run: &RunId, verdict: Verdict) -> Result<Accepted> {
        let Delivery { accepted, obstacle } = self.submit(run, verdict).await?;
        if let Some(obstacle) = obstacle {
            self.warn(&stalled(run, &obstacle));
        }
        Ok(accepted)
    }

    async fn submit(&self, run: &RunId, verdict: Verdict) -> Result<Delivery> {
        let store = self.store()?;
        let (state, events) = store.history(run).await?;
        let wait = find_wait(&state, &events, &verdict)?;

        let by = self.principal(verdict.principal);
        let approval = self.approvers().of(&state, wait).await?;
        if !approval.admits(by.name()) {
            let approvers = suggest::listed(approval.approvers.iter().flatten());
            return Err(Error::Forbidden(format!(
                "`{}` may not answer this; that is for {approvers}",
                by.name()
            )));
        }

        let answer = self.admit_answer(verdict.answer, wait)?;
        let response = Response {
            by,
            answer,
            note: verdict.note,
            receipt: Some(fastrand::u32(..)),
        };
        let request = Request::Answer {
            path: wait.step.clone(),
            wait: wait.number,
            response: response.clone(),
        };
        let delivery = self.deliver(&state, &request).await?;

        let (_, events) = store.history(run).await?;
        let has_counted = events
            .iter()
            .any(|event| matches!(&event.fact, Fact::WaitAnswered(it) if **it == response));
        // After Ctrl-C the answer may still lie in the inbox, for the run's next driver.
        if has_counted || self.stop.is_requested() {
            return Ok(delivery);
        }
        let refusal = too_late(run, &events, wait.number);
        Ok(Delivery {
            accepted: delivery.accepted.refused(refusal),
            obstacle: None,
        })
    }

    /// Sees to it that the run reads a request. That takes no key and no adapter, even if going on
    /// does.
    async fn deliver(&self, state: &RunState, request: &Request) -> Result<Delivery> {
        let run = &state.admission.id;
        if let Some(dispatcher) = self.dispatcher()? {
            // It counts from now, however long a worker takes to come.
            self.driver(Arc::default())?
                .tell(run, request, Status::Pending)
                .await?;
            self.hand_over(&**dispatcher, run, Reason::Changed).await;
            return Ok(Delivery {
                accepted: Accepted::elsewhere(self, run),
                obstacle: None,
            });
        }

        match self.reopen(&state.admission, None, None).await {
            Ok(reopened) => Ok(Delivery {
                accepted: self.post_and_drive(run, request, reopened).await?,
                obstacle: None,
            }),
            Err(error) => {
                self.driver(Arc::default())?
                    .tell(run, request, Status::Interrupted)
                    .await?;
                let is_stalled = self.standing(run).await? == Status::Interrupted
                    && !self.settle(&state.admission).await?;
                Ok(Delivery {
                    accepted: Accepted::elsewhere(self, run),
                    obstacle: is_stalled.then_some(error),
                })
            }
        }
    }

    /// Leaves a letter, and becomes the run's driver unless another reads it.
    async fn post_and_drive(
        &self,
        run: &RunId,
        request: &Request,
        reopened: Reopened,
    ) -> Result<Accepted> {
        self.store()?.post(run, request).await?;
        let mut pace = Pace::default();
        while !self.stop.is_requested()
            && self
                .store()?
                .inbox(run)
                .await?
                .iter()
                .any(|it| it.request == *request)
        {
            match self
                .take_over(run, reopened.clone(), IfFailed::Leave)
                .await?
            {
                Some(accepted) => return Ok(accepted),
                None => pace.pause().await,
            }
        }
        Ok(Accepted::elsewhere(self, run))
    }

    /// Validates the result that a person gives for a write, if its capability is still there to
    /// say what fits.
    fn admit_answer(&self, answer: Answer, wait: &Wait) -> Result<Answer> {
        let (Answer::Output(result), Some(call)) = (&answer, &wait.call) else {
            return Ok(answer);
        };
        let config = self.config(&Report::default());
        let contract = config
            .as_ref()
            .and_then(|config| config.settings.capabilities.get(&call.capability));
        let Some(schema) = contract.and_then(|contract| contract.output_schema.as_ref()) else {
            return Ok(answer);
        };

        let unfit = |faults| {
            Error::usage(format!(
                "that does not fit the capability's `output_schema`: {faults}"
            ))
        };
        schema
            .admit(result.clone())
            .map(Answer::Output)
            .map_err(unfit)
    }
}

fn stalled(run: &RunId, obstacle: &Error) -> String {
    format!(
        "the answer is recorded, and run {run} goes on when it is resumed after this is fixed: {obstacle}"
    )
}

fn find_wait<'s>(state: &'s RunState, events: &[Event], verdict: &Verdict) -> Result<&'s Wait> {
    let run = &state.admission.id;
    let kind = verdict.answer.answers();
    let is_meant = |its_kind: WaitKind, step: &Path, number: u32| {
        its_kind == kind
            && verdict
                .step
                .as_ref()
                .is_none_or(|meant| step.is_within(meant))
            && verdict.wait.is_none_or(|meant| meant == number)
    };
    let what = if kind == WaitKind::Approval {
        "waits for approval"
    } else {
        "is in doubt"
    };
    let steps = |waits: &[&Wait]| suggest::listed(waits.iter().map(|wait| wait.step.as_str()));

    let meant: Vec<_> = state
        .waits()
        .filter(|wait| is_meant(wait.kind, &wait.step, wait.number))
        .collect();
    match meant[..] {
        [only] => return Ok(only),
        [] => {}
        _ => {
            let message = format!("more than one step {what}: {}", steps(&meant));
            return Err(Error::usage(message).help("name the one that you mean"));
        }
    }

    let closed = opened_waits(events)
        .filter(|wait| is_meant(wait.kind, wait.step, wait.number))
        .last();
    if let Some(closed) = closed {
        return Err(too_late(run, events, closed.number));
    }

    let others: Vec<_> = state.waits().collect();
    if others.is_empty() {
        return Err(Error::usage(format!(
            "nothing in run {run} {what}; its status is `{}`",
            state.status()
        )));
    }
    let mut place = verdict
        .step
        .as_ref()
        .map(|step| format!(" at `{step}`"))
        .unwrap_or_default();
    if let Some(number) = verdict.wait {
        place += &format!(" with the number {number}");
    }
    let help = format!(
        "it waits at {}; `stipule runs show {run}` says for what",
        steps(&others)
    );
    Err(Error::usage(format!("nothing in run {run} {what}{place}")).help(help))
}

struct OpenedWait<'e> {
    number: u32,
    kind: WaitKind,
    step: &'e Path,
    expires_at: Option<Timestamp>,
    /// The events after the one that opened it.
    later: &'e [Event],
}

fn opened_waits(events: &[Event]) -> impl Iterator<Item = OpenedWait<'_>> {
    let mut number = 0;
    events.iter().enumerate().filter_map(move |(index, event)| {
        let Fact::WaitOpened(question) = &event.fact else {
            return None;
        };
        number += 1;
        let expires_at = question.expires_at.map(Timestamp);
        Some(OpenedWait {
            number,
            kind: question.kind,
            step: &event.path,
            expires_at,
            later: &events[index + 1..],
        })
    })
}

/// Returns the error for an answer that did not count, with what became of the wait instead.
fn too_late(run: &RunId, events: &[Event], number: u32) -> Error {
    let Some(wait) = opened_waits(events).find(|wait| wait.number == number) else {
        return Error::Failed(format!(
            "this answer did not count: run {run} has no wait {number}"
        ));
    };
    Error::Failed(format!(
        "this answer to `{}` in run {run} did not count: {}",
        wait.step,
        how_it_closed(&wait)
    ))
}

fn how_it_closed(wait: &OpenedWait<'_>) -> String {
    let timed_out = |expiry: Timestamp| format!("it timed out at {expiry}");
    for Event { at, path, fact } in wait.later {
        match fact {
            Fact::Cancelled { by } => return format!("{by} cancelled the run at {at}"),
            Fact::Failed { .. } if path.is_root() => return format!("the run failed at {at}"),
            _ if path != wait.step => {}
            Fact::WaitAnswered(response) => {
                return format!(
                    "{} {} at {at}",
                    response.by.name(),
                    response.answer.in_words()
                );
            }
            Fact::Failed { failure, .. } => {
                let is_own_timeout =
                    failure.kind == FailureKind::Timeout && failure.step.as_ref() == Some(path);
                return match wait.expires_at {
                    Some(expiry) if is_own_timeout => timed_out(expiry),
                    _ => format!("it was withdrawn at {at}, because other work had failed the run"),
                };
            }
            _ => {}
        }
    }
    // No driver has recorded the timeout yet.
    wait.expires_at
        .map_or_else(|| "it no longer waits".to_owned(), timed_out)
}
