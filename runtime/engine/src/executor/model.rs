//! One model, as all the runs of a process share it: its limits, its retries and its price.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use stipule_contracts::Digest;
use tokio::sync::{Mutex as Queue, Semaphore};
use tokio::time::{Instant, sleep, sleep_until};

use super::price::Pricing;
use super::{Meter, Price};
use crate::gateway::{ErrorClass, Finish, GatewayError, Request, Tokens};
use crate::{Answered, FailureKind, Gateway, Observer, Progress, Timestamp};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// The waits, in seconds, after rate limits that name none. The default four retries outlast a
/// per-minute window.
const THROTTLED_WAITS: [u64; 5] = [1, 4, 15, 41, 60];
/// With less time than this left to a step, another try is not worth making.
const SHORTEST_TIME_LEFT: Duration = Duration::from_secs(1);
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
    pricing: Pricing,
    limits: Arc<Limits>,
}

struct Limits {
    slots: Semaphore,
    /// When the next try may leave, under `requests_per_minute`. Tries queue for it in the order in
    /// which they came.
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
        wait <= LONGEST_WAIT
            && self
                .deadline
                .is_none_or(|deadline| Timestamp::now().after(wait) < deadline)
    }
}

impl Model {
    pub fn new(gateway: Arc<dyn Gateway>, terms: ModelTerms) -> Self {
        let limits = Limits {
            slots: Semaphore::new(terms.concurrency),
            next_start: Queue::new(Instant::now()),
            throttled: Mutex::default(),
        };
        let pricing = Pricing {
            own: terms.price,
            list: None,
        };
        Self {
            gateway,
            terms,
            pricing,
            limits: Arc::new(limits),
        }
    }

    /// Prices the turns for which neither the project nor the provider gives a cost.
    ///
    /// `list` gets the tokens, the model that the provider says has answered, and the time of the
    /// request.
    pub fn with_list_price(
        mut self,
        list: impl Fn(Tokens, Option<&str>, SystemTime) -> Option<f64> + Send + Sync + 'static,
    ) -> Self {
        self.pricing.list = Some(Arc::new(list));
        self
    }

    /// Returns the same model behind another gateway. The two share their limits.
    pub fn behind(&self, gateway: Arc<dyn Gateway>) -> Self {
        Self {
            gateway,
            terms: self.terms.clone(),
            pricing: self.pricing.clone(),
            limits: Arc::clone(&self.limits),
        }
    }

    /// Counts the requests that earlier drivers sent for a turn and did not live to hear the answer
    /// to.
    pub(super) fn count_interrupted(&self, requests: u32, request: &Request, meter: &Meter) {
        for _ in 0..requests {
            meter.count(request, &self.pricing, wall_clock());
        }
    }

    /// Gives an answer, or the last error once no retry is left.
    pub(super) async fn ask(&self, question: &Question<'_>) -> Result<Answered, GatewayError> {
        // The slot is kept between tries, so that a struggling provider gets no new turns
        // meanwhile.
        let _slot = self.limits.slots.acquire().await;

        let mut retries = 0;
        loop {
            if question.meter.is_over_budget() {
                return Err(over_budget(question));
            }
            self.await_turn(question)
                .await
                .map_err(|error| give_up(error, question, retries))?;

            let error = match self.try_once(question).await {
                Ok(answered) => return Ok(answered),
                Err(error) => error,
            };
            let wait = match self.wait_after(&error, question, retries) {
                Some(wait) if retries < self.terms.retries && question.can_wait(wait) => wait,
                _ => return Err(give_up(error, question, retries)),
            };

            (question.observer)(Progress::Retrying {
                model: question.name,
                wait,
                reason: &error.message,
            });
            sleep(wait).await;
            retries += 1;
        }
    }

    async fn try_once(&self, question: &Question<'_>) -> Result<Answered, GatewayError> {
        let started = Instant::now();
        let asked_at = wall_clock();

        question
            .meter
            .count(question.request, &self.pricing, asked_at);
        let result = self.gateway.complete(question.request).await;
        let took = started.elapsed();

        let mut reply = match result {
            Ok(reply) => reply,
            Err(error) => {
                if !error.may_be_charged() {
                    question.meter.uncount_last();
                }
                return Err(error);
            }
        };

        // A spoiled reply may come as an error, with no usage. Its estimate then stays, so a budget
        // can still be kept.
        if matches!(reply.finish, Finish::Spoiled(_)) && reply.tokens.is_none() {
            reply.tokens = Some(Tokens::default());
        } else {
            question.meter.uncount_last();
        }

        let cost = self.pricing.of_reply(&reply, asked_at);
        Ok(Answered {
            reply,
            cost,
            took,
            ..Answered::default()
        })
    }

    /// Returns how long to wait before the next try, or nothing if there should be none.
    fn wait_after(
        &self,
        error: &GatewayError,
        question: &Question<'_>,
        retries: u32,
    ) -> Option<Duration> {
        match error.outlook {
            // The limit may hold for a minute, and another model can answer now.
            ErrorClass::Throttled if question.has_fallback => None,
            ErrorClass::Throttled => throttled_wait(
                retries,
                question
                    .deadline
                    .map(|deadline| deadline.since(Timestamp::now())),
            ),
            ErrorClass::Passing(Some(asked)) => {
                self.throttle(asked, error);
                Some(asked)
            }
            ErrorClass::Passing(None) => Some(backoff(retries)),
            ErrorClass::Mistaken | ErrorClass::Rejected | ErrorClass::Exhausted => None,
        }
    }

    /// Keeps to the wait that any run was asked for, or gives that run's error if this one cannot.
    /// Requests are spaced evenly, since providers also count over spans shorter than a minute.
    async fn await_turn(&self, question: &Question<'_>) -> Result<(), GatewayError> {
        let throttled = self
            .limits
            .throttled
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        if let Some((until, error)) = throttled.filter(|(until, _)| *until > Instant::now()) {
            let left = until.saturating_duration_since(Instant::now());
            if !question.can_wait(left) || (question.has_fallback && self.terms.retries == 0) {
                return Err(GatewayError {
                    outlook: ErrorClass::Passing(Some(left)),
                    ..error
                });
            }
            sleep(left).await;
        }
        if let Some(most) = self.terms.requests_per_minute {
            let mut next_start = self.limits.next_start.lock().await;
            sleep_until(*next_start).await;
            *next_start = Instant::now() + Duration::from_secs(60) / most;
        }
        Ok(())
    }

    fn throttle(&self, wait: Duration, error: &GatewayError) {
        let until = Instant::now() + wait.min(LONGEST_THROTTLE);
        let mut throttled = self
            .limits
            .throttled
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if throttled.as_ref().is_none_or(|(known, _)| *known < until) {
            *throttled = Some((until, error.clone()));
        }
    }
}

/// Jitter keeps runs that failed together from coming back together.
fn backoff(retries: u32) -> Duration {
    (FIRST_BACKOFF * 2_u32.pow(retries.min(8)))
        .min(LONGEST_BACKOFF)
        .mul_f64(1.0 - fastrand::f64() / 4.0)
}

fn throttled_wait(retries: u32, time_left: Option<Duration>) -> Option<Duration> {
    let seconds = THROTTLED_WAITS[(retries as usize).min(THROTTLED_WAITS.len() - 1)];
    // This jitter only lengthens a wait, so that their sum stays above a minute.
    let wait = Duration::from_secs(seconds).mul_f64(1.0 + fastrand::f64() / 8.0);

    let Some(time_left) = time_left else {
        return Some(wait);
    };
    if time_left < SHORTEST_TIME_LEFT {
        return None;
    }
    // A quarter of the step's time is kept for the answer.
    Some(wait.min(time_left.mul_f64(0.75)))
}

fn wall_clock() -> SystemTime {
    UNIX_EPOCH + Timestamp::now().since(Timestamp(0))
}

fn give_up(error: GatewayError, question: &Question<'_>, retries: u32) -> GatewayError {
    let tries = if retries > 0 {
        format!(" {} times", retries + 1)
    } else {
        String::new()
    };
    let wait = match error.outlook {
        ErrorClass::Passing(Some(wait)) if !question.can_wait(wait) => {
            format!("; it asks to wait {} s", wait.as_secs())
        }
        _ => String::new(),
    };
    GatewayError {
        message: format!("the model `{}` failed{tries}: {error}{wait}", question.name),
        ..error
    }
}

fn over_budget(question: &Question<'_>) -> GatewayError {
    let message = format!(
        "the budget is spent, counting an estimate for each request that the model `{}` never answered",
        question.name
    );
    GatewayError::mistaken(message).of_kind(FailureKind::Budget)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how long after the first try the last of four retries is made.
    fn waited(timeout: Option<Duration>) -> Duration {
        let mut total = Duration::ZERO;
        for retries in 0..4 {
            total +=
                throttled_wait(retries, timeout.map(|timeout| timeout - total)).unwrap_or_default();
        }
        total
    }

    #[test]
    fn four_retries_outlast_a_minute_or_use_most_of_a_shorter_timeout() {
        assert!(waited(None) > Duration::from_secs(60));

        for seconds in [2, 10, 30, 60] {
            let timeout = Duration::from_secs(seconds);
            assert!(
                (timeout / 2..timeout).contains(&waited(Some(timeout))),
                "{seconds}"
            );
        }
    }
}
