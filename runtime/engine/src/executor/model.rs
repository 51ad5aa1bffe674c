//! One model as all the runs of a process share it, with its rate limits, retries and price.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use stipule_contracts::Digest;
use tokio::sync::{Mutex as AsyncMutex, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, warn};

use super::meter::Meter;
use super::price::{Price, Pricing};
use super::time_until;
use crate::gateway::{DeltaSource, ErrorClass, Finish, GatewayError, Reply, Request, Tokens};
use crate::{FailureKind, Gateway, Observer, Progress, Timestamp, TurnResult};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(8);
/// The waits after rate limits that name none. The default four retries outlast a window of one
/// minute.
const RATE_LIMIT_WAIT_SECONDS: [u64; 5] = [1, 4, 15, 41, 60];
/// If a step has less time left than this, another try is not worth making.
const MIN_TIME_LEFT: Duration = Duration::from_secs(1);
/// If a provider asks for a longer wait than this, it is better to tell the user than to wait.
const MAX_WAIT: Duration = Duration::from_secs(120);
/// A provider that has asked for a longer wait is tried again after this, in case it has relented.
const MAX_COOLDOWN: Duration = Duration::from_secs(600);

/// The project's settings for a model that do not depend on its provider.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelParams {
    /// The price that the project gives. It overrides every other source.
    pub price: Option<Price>,
    /// How often a request is sent again after a transient error.
    pub retries: u32,
    /// How many turns may be in flight at once.
    pub concurrency: usize,
    /// How many requests may start in a minute.
    pub requests_per_minute: Option<u32>,
    /// The digest of all that shapes the model's answers apart from the request. It is a part of
    /// every cache key.
    pub identity: Digest,
}

/// A gateway with its limits, retries and price.
pub struct Model {
    /// The adapter that reaches the model.
    pub gateway: Arc<dyn Gateway>,
    /// The project's settings for the model.
    pub params: ModelParams,
    pricing: Pricing,
    limits: Arc<Limits>,
}

/// The state that keeps all the runs of a process within a model's limits.
struct Limits {
    slots: Semaphore,
    /// When the next request may start, under `requests_per_minute`. Requests queue for this lock
    /// in the order in which they came.
    next_start: AsyncMutex<Instant>,
    cooldown: Mutex<Option<Cooldown>>,
    /// Shadows take these before their slots, so that runs are left at least half of those.
    shadow_slots: Semaphore,
    /// The limits of monitors' judges, so that a slow or refused judge holds up no run.
    of_judges: OnceLock<Arc<Limits>>,
}

/// A time in which the provider has asked to be sent nothing.
#[derive(Clone)]
struct Cooldown {
    until: Instant,
    /// The error in which the provider asked for it.
    error: GatewayError,
}

/// One turn as it is put to one model, through all of its retries.
pub(super) struct ModelCall<'a> {
    /// The model's name in the project.
    pub name: &'a str,
    pub request: &'a Request,
    pub deadline: Option<Timestamp>,
    /// Whether another model can be asked if this one fails.
    pub has_fallback: bool,
    pub observer: &'a Observer,
    /// The receiving end of the request's sink for deltas.
    pub deltas: &'a DeltaSource,
    pub meter: &'a Meter,
}

impl ModelCall<'_> {
    fn can_wait(&self, wait: Duration) -> bool {
        let ends_in_time = |deadline| Timestamp::now().after(wait) < deadline;
        wait <= MAX_WAIT && self.deadline.is_none_or(ends_in_time)
    }

    /// Passes the text that the gateway has streamed on to the observer.
    fn forward_deltas(&self) {
        let text = self.deltas.take();
        if !text.is_empty() {
            (self.observer)(Progress::TextDelta(&text));
        }
    }

    fn report_retry(&self, error: &GatewayError, wait: Duration) {
        warn!(
            run = %self.request.context.run,
            step = %self.request.context.step,
            model = self.name,
            class = ?error.class,
            ?wait,
            "retrying a request to a model"
        );
        (self.observer)(Progress::Retrying {
            model: self.name,
            wait,
            reason: &error.message,
        });
    }

    /// Returns the error with which the model is given up on.
    fn give_up(&self, error: GatewayError, retries: u32) -> GatewayError {
        let name = self.name;
        let mut message = match retries {
            0 => format!("the model `{name}` failed: {error}"),
            _ => format!("the model `{name}` failed {} times: {error}", retries + 1),
        };
        if let ErrorClass::Transient(Some(wait)) = error.class
            && !self.can_wait(wait)
        {
            message += &format!("; it asks to wait {} s", wait.as_secs());
        }
        GatewayError { message, ..error }
    }

    fn over_budget(&self) -> GatewayError {
        let message = format!(
            "the budget is spent, including an estimate for each request that the model `{}` \
             never answered",
            self.name
        );
        GatewayError::mistaken(message).with_kind(FailureKind::Budget)
    }
}

impl Model {
    /// Creates a model with limits of its own.
    pub fn new(gateway: Arc<dyn Gateway>, params: ModelParams) -> Self {
        let limits = Limits::new(&params);
        let pricing = Pricing {
            configured: params.price,
            list: None,
        };
        Self {
            gateway,
            params,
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
    pub fn with_gateway(&self, gateway: Arc<dyn Gateway>) -> Self {
        Self {
            gateway,
            params: self.params.clone(),
            pricing: self.pricing.clone(),
            limits: Arc::clone(&self.limits),
        }
    }

    /// Returns the same model under the limits that the judges of monitors share.
    pub fn for_judges(&self) -> Self {
        let new_limits = || Arc::new(Limits::new(&self.params));
        Self {
            limits: Arc::clone(self.limits.of_judges.get_or_init(new_limits)),
            ..self.with_gateway(Arc::clone(&self.gateway))
        }
    }

    /// Waits until another shadow may use the model.
    pub(crate) async fn shadow_slot(&self) -> Option<SemaphorePermit<'_>> {
        self.limits.shadow_slots.acquire().await.ok()
    }

    /// Counts as lost the requests that earlier drivers sent for a turn before they stopped.
    pub(super) fn count_interrupted(&self, requests: u32, request: &Request, meter: &Meter) {
        for _ in 0..requests {
            meter.count(request, &self.pricing, Timestamp::now().to_system_time());
        }
    }

    /// Returns the model's reply, or its last error once no retry is left.
    pub(super) async fn ask(&self, call: &ModelCall<'_>) -> Result<TurnResult, GatewayError> {
        // The slot is kept between tries, so that a struggling provider gets no new turns
        // meanwhile.
        let _slot = self.limits.slots.acquire().await;

        let mut retries = 0;
        loop {
            if call.meter.is_over_budget() {
                return Err(call.over_budget());
            }
            if let Err(error) = self.wait_for_cooldown(call).await {
                return Err(call.give_up(error, retries));
            }
            self.wait_for_pace(call).await;

            let error = match self.try_once(call).await {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            if let ErrorClass::Transient(Some(wait)) = error.class {
                self.limits.start_cooldown(wait, &error);
            }

            let wait = match retry_wait(&error, call, retries) {
                Some(wait) if retries < self.params.retries && call.can_wait(wait) => wait,
                _ => return Err(call.give_up(error, retries)),
            };
            call.report_retry(&error, wait);
            sleep(wait).await;
            retries += 1;
        }
    }

    /// Sits out the wait that the provider has asked any run for. If this turn cannot, it gets the
    /// error that the other run got.
    async fn wait_for_cooldown(&self, call: &ModelCall<'_>) -> Result<(), GatewayError> {
        let Some(cooldown) = self.limits.lock_cooldown().clone() else {
            return Ok(());
        };
        let wait = cooldown.until.saturating_duration_since(Instant::now());
        if wait.is_zero() {
            return Ok(());
        }

        let prefers_fallback = call.has_fallback && self.params.retries == 0;
        if !call.can_wait(wait) || prefers_fallback {
            return Err(GatewayError {
                class: ErrorClass::Transient(Some(wait)),
                ..cooldown.error
            });
        }
        debug!(model = call.name, ?wait, "waiting out a rate limit");
        sleep(wait).await;
        Ok(())
    }

    /// Spaces requests evenly, since providers also count them over spans shorter than a minute.
    async fn wait_for_pace(&self, call: &ModelCall<'_>) {
        let Some(requests_per_minute) = self.params.requests_per_minute else {
            return;
        };
        debug!(model = call.name, requests_per_minute, "pacing a request");

        let mut next_start = self.limits.next_start.lock().await;
        sleep_until(*next_start).await;
        *next_start = Instant::now() + Duration::from_secs(60) / requests_per_minute;
    }

    async fn try_once(&self, call: &ModelCall<'_>) -> Result<TurnResult, GatewayError> {
        debug!(model = call.name, "asking a model");
        let started = Instant::now();
        let sent_at = Timestamp::now().to_system_time();

        call.meter.count(call.request, &self.pricing, sent_at);
        let result = self.complete_with_deltas(call).await;
        let latency = started.elapsed();

        let mut reply = match result {
            Ok(reply) => reply,
            Err(error) => {
                debug!(model = call.name, ?latency, class = ?error.class, "the request failed");
                if !error.may_be_charged() {
                    call.meter.uncount_last();
                }
                return Err(error);
            }
        };
        debug!(model = call.name, ?latency, tokens = ?reply.tokens, "the model replied");

        // A withdrawn reply may come as an error, with no usage. Its estimate then stays, so a
        // budget can still be kept.
        if matches!(reply.finish, Finish::Withdrawn(_)) && reply.tokens.is_none() {
            reply.tokens = Some(Tokens::default());
        } else {
            call.meter.uncount_last();
        }

        Ok(TurnResult {
            cost: self.pricing.cost_of_reply(&reply, sent_at),
            reply,
            latency,
            ..TurnResult::default()
        })
    }

    /// Calls the gateway, and forwards its deltas as they come. All of them have been forwarded by
    /// the time that this returns, so that an observer sees them before a retry or the answer.
    async fn complete_with_deltas(&self, call: &ModelCall<'_>) -> Result<Reply, GatewayError> {
        let mut completion = self.gateway.complete(call.request);
        loop {
            tokio::select! {
                biased;
                result = &mut completion => {
                    call.forward_deltas();
                    return result;
                }
                () = call.deltas.ready() => call.forward_deltas(),
            }
        }
    }
}

impl Limits {
    fn new(params: &ModelParams) -> Self {
        Self {
            slots: Semaphore::new(params.concurrency),
            next_start: AsyncMutex::new(Instant::now()),
            cooldown: Mutex::default(),
            shadow_slots: Semaphore::new((params.concurrency / 2).max(1)),
            of_judges: OnceLock::new(),
        }
    }

    /// Makes every run wait as the provider has asked, unless they already wait for longer.
    fn start_cooldown(&self, wait: Duration, error: &GatewayError) {
        let until = Instant::now() + wait.min(MAX_COOLDOWN);
        let mut cooldown = self.lock_cooldown();
        if cooldown.as_ref().is_none_or(|known| known.until < until) {
            let error = error.clone();
            *cooldown = Some(Cooldown { until, error });
        }
    }

    fn lock_cooldown(&self) -> MutexGuard<'_, Option<Cooldown>> {
        self.cooldown.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Returns how long to wait before the next try, or `None` if there should be none.
fn retry_wait(error: &GatewayError, call: &ModelCall<'_>, retries: u32) -> Option<Duration> {
    match error.class {
        // The limit may hold for a minute, and another model can answer now.
        ErrorClass::Throttled if call.has_fallback => None,
        ErrorClass::Throttled => rate_limit_wait(retries, call.deadline.map(time_until)),
        ErrorClass::Transient(Some(requested_wait)) => Some(requested_wait),
        ErrorClass::Transient(None) => Some(backoff(retries)),
        ErrorClass::Misconfigured | ErrorClass::Rejected | ErrorClass::Exhausted => None,
    }
}

fn backoff(retries: u32) -> Duration {
    let exponential = FIRST_BACKOFF * 2_u32.pow(retries.min(8));
    // Jitter keeps runs that failed together from coming back together.
    let jitter = 1.0 - fastrand::f64() / 4.0;
    exponential.min(MAX_BACKOFF).mul_f64(jitter)
}

/// Returns the wait after a rate limit that names none, or `None` if too little time is left.
fn rate_limit_wait(retries: u32, time_left: Option<Duration>) -> Option<Duration> {
    let index = (retries as usize).min(RATE_LIMIT_WAIT_SECONDS.len() - 1);
    // This jitter only lengthens a wait, so that the sum of the waits stays above a minute.
    let jitter = 1.0 + fastrand::f64() / 8.0;
    let wait = Duration::from_secs(RATE_LIMIT_WAIT_SECONDS[index]).mul_f64(jitter);

    let Some(time_left) = time_left else {
        return Some(wait);
    };
    if time_left < MIN_TIME_LEFT {
        return None;
    }
    // A quarter of the step's time is kept for the answer.
    Some(wait.min(time_left.mul_f64(0.75)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how long after the first try the last of four retries is made.
    fn total_wait(timeout: Option<Duration>) -> Duration {
        let mut total = Duration::ZERO;
        for retries in 0..4 {
            let time_left = timeout.map(|timeout| timeout - total);
            total += rate_limit_wait(retries, time_left).unwrap_or_default();
        }
        total
    }

    #[test]
    fn four_retries_outlast_a_minute_or_use_most_of_a_shorter_timeout() {
        assert!(total_wait(None) > Duration::from_secs(60));

        for seconds in [2, 10, 30, 60] {
            let timeout = Duration::from_secs(seconds);

            let waited = total_wait(Some(timeout));

            assert!((timeout / 2..timeout).contains(&waited), "{seconds}");
        }
    }
}
