//! Pausing before another try at claiming a run.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(200);

/// Exponential backoff after a lost race for a run, or for a related run that shares its writes.
pub(crate) struct ClaimBackoff(Duration);

impl Default for ClaimBackoff {
    fn default() -> Self {
        Self(FIRST_PAUSE)
    }
}

impl ClaimBackoff {
    pub(crate) async fn pause(&mut self) {
        // The jitter separates two processes that keep stepping back for each other.
        let jitter = 1.0 - fastrand::f64() / 2.0;
        tokio::time::sleep(self.0.mul_f64(jitter)).await;
        self.0 = self.0.mul_f64(1.5).min(MAX_PAUSE);
    }
}
