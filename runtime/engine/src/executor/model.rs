//! One model, as all the runs of a process share it: its limits, its retries and its price.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use stipule_contracts::Digest;
use tokio::sync::{Mutex as Queue, Semaphore};
use tokio::time::{Instant, sleep, sleep_until};

use super::Price;
use crate::gateway::{GatewayError, Outlook, Reply, Request};
use crate::{Gateway, Observer, Progress};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// A provider that asks for more is better told to the user than waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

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
    pub gateway: Box<dyn Gateway>,
    pub terms: ModelTerms,
    slots: Semaphore,
    /// Tries leave one by one, in the order in which they came.
    gate: Queue<()>,
    not_before: Mutex<Instant>,
}

impl Model {
    pub fn new(gateway: Box<dyn Gateway>, terms: ModelTerms) -> Self {
        let (slots, not_before) = (Semaphore::new(terms.concurrency), Mutex::new(Instant::now()));
        Self { gateway, terms, slots, gate: Queue::new(()), not_before }
    }

    /// Gives a reply and its cost, or the last error once no retry is left.
    pub(super) async fn ask(
        &self,
        name: &str,
        request: &Request,
        observer: &Observer,
    ) -> Result<(Reply, Option<f64>), GatewayError> {
        // The slot is kept between tries, so that a struggling provider gets no new turns meanwhile.
        let (_slot, mut retries) = (self.slots.acquire().await, 0);
        loop {
            self.await_turn().await;
            let error = match self.gateway.complete(request).await {
                Ok(reply) => {
                    let cost = self.terms.price.zip(reply.tokens).map(|(price, tokens)| price.of(tokens));
                    let cost = cost.or(reply.charge);
                    return Ok((reply, cost));
                }
                Err(error) => error,
            };
            let wait = match error.outlook {
                Outlook::Passing(_) if retries >= self.terms.retries => None,
                Outlook::Passing(None) => Some(backoff(retries)),
                Outlook::Passing(asked) => asked.filter(|&wait| wait <= LONGEST_WAIT).inspect(|&wait| self.hold(wait)),
                Outlook::Mistaken | Outlook::Exhausted => None,
            };
            let Some(wait) = wait else { return Err(give_up(error, name, retries)) };
            observer(Progress::Retrying { model: name, wait, reason: &error.message });
            sleep(wait).await;
            retries += 1;
        }
    }

    /// Requests are spaced evenly, since providers also count over spans shorter than a minute.
    async fn await_turn(&self) {
        let _gate = self.gate.lock().await;
        while let Some(until) = Some(self.held_until()).filter(|&until| until > Instant::now()) {
            sleep_until(until).await;
        }
        self.terms.requests_per_minute.into_iter().for_each(|most| self.hold(Duration::from_secs(60) / most));
    }

    /// Holds back every run's next try.
    fn hold(&self, wait: Duration) {
        let mut not_before = self.not_before.lock().unwrap_or_else(PoisonError::into_inner);
        *not_before = (*not_before).max(Instant::now() + wait);
    }

    fn held_until(&self) -> Instant {
        *self.not_before.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Jitter keeps runs that failed together from coming back together.
fn backoff(retries: u32) -> Duration {
    (FIRST_BACKOFF * 2_u32.pow(retries.min(8))).min(LONGEST_BACKOFF).mul_f64(1.0 - fastrand::f64() / 4.0)
}

fn give_up(error: GatewayError, name: &str, retries: u32) -> GatewayError {
    let tries = if retries > 0 { format!(" {} times", retries + 1) } else { String::new() };
    let wait = match error.outlook {
        Outlook::Passing(Some(wait)) if wait > LONGEST_WAIT => format!("; it asks to wait {} s", wait.as_secs()),
        _ => String::new(),
    };
    GatewayError { message: format!("the model `{name}` failed{tries}: {error}{wait}"), ..error }
}
