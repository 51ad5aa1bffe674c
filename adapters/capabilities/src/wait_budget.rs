//! Waits as long as a server asks, but no longer than a call may take.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// The engine gives a call this long if nothing else is said.
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(60);
/// This keeps a server that always answers `Retry-After: 0` from being flooded.
const MAX_WAITS: u32 = 5;

/// The time that one call has for waiting.
pub(crate) struct WaitBudget {
    started: Instant,
    allowance: Duration,
    waits: u32,
}

impl WaitBudget {
    pub(crate) fn new(time_limit: Option<Duration>) -> Self {
        // A call that the engine cuts off has an unknown outcome, so waiting ends while there is
        // time to say what happened.
        let limit = time_limit.unwrap_or(DEFAULT_TIME_LIMIT);
        Self {
            started: Instant::now(),
            allowance: limit - limit / 10,
            waits: 0,
        }
    }

    pub(crate) fn time_left(&self) -> Duration {
        self.allowance.saturating_sub(self.started.elapsed())
    }

    /// Waits, if the call has the time. Returns whether it has waited.
    pub(crate) async fn wait(&mut self, delay: Duration) -> bool {
        if self.waits >= MAX_WAITS || delay >= self.time_left() {
            return false;
        }
        self.waits += 1;
        tracing::debug!(?delay, "waiting as the server asks");
        sleep(delay).await;
        true
    }

    /// Starts counting waits afresh once a request has got through, so that the next page may be
    /// told to wait as often as this one.
    pub(crate) fn reset_wait_count(&mut self) {
        self.waits = 0;
    }
}

/// Returns the end of the message for a failure whose `Retry-After` was not waited out.
pub(crate) fn describe_skipped_wait(delay: Option<Duration>) -> String {
    let Some(delay) = delay else {
        return String::new();
    };
    format!(
        "; the server asks to wait {} s, but a call waits at most {MAX_WAITS} times, and only \
         within its `timeout`",
        delay.as_secs_f64().ceil()
    )
}
