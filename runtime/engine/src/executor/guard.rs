//! Runs an adapter's code with a time limit, and catches its panics.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;

/// What a failure says about a panic. The panic's own message may hold a secret, and has been
/// printed already.
pub(super) const PANIC_HINT: &str = "see the standard error of the process that ran it";

/// How an adapter's work ended.
pub(super) enum Guarded<T> {
    Finished(T),
    Panicked,
    TimedOut,
}

/// Runs `work` for at most `limit`.
///
/// An adapter's panic must fail only its own step. If it ended the driver, the next driver would
/// meet the same panic.
// This is not an `async fn`, whose future would hold a second copy of `work`.
pub(super) fn guard<T>(
    limit: Duration,
    work: impl Future<Output = T>,
) -> impl Future<Output = Guarded<T>> {
    let work = AssertUnwindSafe(work).catch_unwind();
    tokio::time::timeout(limit, work).map(|ending| match ending {
        Ok(Ok(output)) => Guarded::Finished(output),
        Ok(Err(_)) => Guarded::Panicked,
        Err(_) => Guarded::TimedOut,
    })
}
