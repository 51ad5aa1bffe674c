//! One model, as all the runs of a process share it: its limits, its retries and its price.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use stipule_contracts::Digest;
use tokio::sync::{Mutex as Queue, Semaphore};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Meter, Price};
use crate::gateway::{GatewayError, Outlook, Request};
use crate::{Answered, FailureKind, Gateway, Observer, Progress, Timestamp};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// A provider that asks for more is better told to the user than waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// After this, one that has asked for more is tried again, in case it has changed its mind.
const LONGEST_THROTTLE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq)]
pub struct ModelTerms {
    pub price: Option<Price>,
    pub retries: u32,
    pub concurrency: usize,
    pub requests_per_minute: Option<u32>,
    /// Of all that shapes its answers beside the request. Cached answers are kept under it.
    pub identity: Digest,
}

pub struct Model {
    pub gateway: Arc<dyn Gateway>,
    pub terms: ModelTerms,
    slots: Semaphore,
    /// When the next try may leave, under `requests_per_minute`. Tries queue for it in the order in which they came.
    next_start: Queue<Instant>,
    /// Until when the provider has asked to be left alone, and with what words.
    throttled: Mutex<Option<(Instant, GatewayError)>>,
}

pub(super) struct Question<'a> {
    pub name: &'a str,
    pub request: &'a Request,
    pub deadline: Option<Timestamp>,
    pub has_fallback: bool,
    pub observer: &'a Observer,
    pub meter: &'a Meter,
}

impl Question<'_> {
    fn can_wait(&self, wait: Duration) -> bool {
        wait <= LONGEST_WAIT && self.deadline.is_none_or(|deadline| Timestamp::now().after(wait) < deadline)
    }
}

impl Model {
    pub fn new(gateway: Arc<dyn Gateway>, terms: ModelTerms) -> Self {
        let (slots, next_start) = (Semaphore::new(terms.concurrency), Queue::new(Instant::now()));
        Self { gateway, terms, slots, next_start, throttled: Mutex::default() }
    }

    /// Counts the requests that earlier drivers sent for a turn and did not live to hear the answer to.
    pub(super) fn count_interrupted(&self, requests: u32, request: &Request, meter: &Meter) {
        for _ in 0..requests {
            meter.count(request, self.terms.price);
        }
    }

    /// Gives an answer, or the last error once no retry is left.
    pub(super) async fn ask(&self, question: &Question<'_>) -> Result<Answered, GatewayError> {
        // The slot is kept between tries, so that a struggling provider gets no new turns meanwhile.
        let _slot = self.slots.acquire().await;
        let mut retries = 0;
        loop {
            if question.meter.is_over_budget() {
                return Err(over_budget(question));
            }
            self.await_turn(question).await.map_err(|error| give_up(error, question, retries))?;

            let asked_at = Instant::now();
            let lost_before = question.meter.count(question.request, self.terms.price);
            let result = self.gateway.complete(question.request).await;
            if !result.as_ref().is_err_and(GatewayError::may_be_charged) {
                question.meter.restore(lost_before);
            }

            let error = match result {
                Ok(reply) => {
                    let cost = self.terms.price.zip(reply.tokens).map(|(price, tokens)| price.of(tokens));
                    let cost = cost.or(reply.charge);
                    return Ok(Answered { reply, cost, took: asked_at.elapsed(), ..Answered::default() });
                }
                Err(error) => error,
            };
            let wait = match error.outlook {
                Outlook::Passing(asked) => {
                    Some(asked.inspect(|&wait| self.throttle(wait, &error)).unwrap_or_else(|| backoff(retries)))
                }
                Outlook::Mistaken | Outlook::Rejected | Outlook::Exhausted => None,
            };
            let Some(wait) = wait.filter(|&wait| retries < self.terms.retries && question.can_wait(wait)) else {
                return Err(give_up(error, question, retries));
            };
            (question.observer)(Progress::Retrying { model: question.name, wait, reason: &error.message });
            sleep(wait).await;
            retries += 1;
        }
    }

    /// Keeps to the wait that any run was asked for, or gives that run's error if this one cannot. Requests are
    /// spaced evenly, since providers also count over spans shorter than a minute.
    async fn await_turn(&self, question: &Question<'_>) -> Result<(), GatewayError> {
        let throttled = self.throttled.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if let Some((until, error)) = throttled.filter(|(until, _)| *until > Instant::now()) {
            let left = until.saturating_duration_since(Instant::now());
            if !question.can_wait(left) || (question.has_fallback && self.terms.retries == 0) {
                return Err(GatewayError { outlook: Outlook::Passing(Some(left)), ..error });
            }
            sleep(left).await;
        }
        if let Some(most) = self.terms.requests_per_minute {
            let mut next_start = self.next_start.lock().await;
            sleep_until(*next_start).await;
            *next_start = Instant::now() + Duration::from_secs(60) / most;
        }
        Ok(())
    }

    fn throttle(&self, wait: Duration, error: &GatewayError) {
        let (mut throttled, until) = (
            self.throttled.lock().unwrap_or_else(PoisonError::into_inner),
            Instant::now() + wait.min(LONGEST_THROTTLE),
        );
        if throttled.as_ref().is_none_or(|(known, _)| *known < until) {
            *throttled = Some((until, error.clone()));
        }
    }
}

/// Jitter keeps runs that failed together from coming back together.
fn backoff(retries: u32) -> Duration {
    (FIRST_BACKOFF * 2_u32.pow(retries.min(8))).min(LONGEST_BACKOFF).mul_f64(1.0 - fastrand::f64() / 4.0)
}

fn give_up(error: GatewayError, question: &Question<'_>, retries: u32) -> GatewayError {
    let tries = if retries > 0 { format!(" {} times", retries + 1) } else { String::new() };
    let wait = match error.outlook {
        Outlook::Passing(Some(wait)) if !question.can_wait(wait) => format!("; it asks to wait {} s", wait.as_secs()),
        _ => String::new(),
    };
    GatewayError { message: format!("the model `{}` failed{tries}: {error}{wait}", question.name), ..error }
}

fn over_budget(question: &Question<'_>) -> GatewayError {
    let message = format!(
        "the budget is spent, counting an estimate for each request that the model `{}` never answered",
        question.name
    );
    GatewayError::mistaken(message).of_kind(FailureKind::Budget)
}
