//! Decides when a notice is tried again.

use std::time::Duration;

use stipule_webhooks::SendError;

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;

/// The seconds between attempts. The first are short, since a person may be waiting. Together they
/// outlast a weekend.
const DELAYS: [u64; 14] = [
    1,
    5,
    30,
    2 * MINUTE,
    5 * MINUTE,
    10 * MINUTE,
    30 * MINUTE,
    HOUR,
    2 * HOUR,
    5 * HOUR,
    10 * HOUR,
    14 * HOUR,
    20 * HOUR,
    24 * HOUR,
];
/// How long an overloaded receiver is left alone if it does not say.
const DEFAULT_PAUSE: Duration = Duration::from_secs(2);
/// A mistake in `Retry-After` must not silence a destination for days.
const MAX_PAUSE: Duration = Duration::from_secs(HOUR);

/// Returns how long to wait after this many failed attempts, or nothing if they were the last.
pub(super) fn delay_after(attempts: u32) -> Option<Duration> {
    let seconds = DELAYS.get(attempts.saturating_sub(1) as usize)?;

    // The jitter keeps the notices of one outage from all coming back at the same moment.
    let jitter = 1.0 + fastrand::f64() / 10.0;
    Some(Duration::from_secs(*seconds).mul_f64(jitter))
}

/// Returns how long the whole destination must be left alone after this error, if at all.
pub(super) fn pause_after(error: &SendError) -> Option<Duration> {
    let SendError::Overloaded { retry_after, .. } = error else {
        return None;
    };
    Some(retry_after.unwrap_or(DEFAULT_PAUSE).min(MAX_PAUSE))
}
