//! Running synchronous work off the async threads.

use stipule_workspace::{Error, Result};

tokio::task_local! {
    static IS_STARTING_UP: ();
}

/// Runs a command's start-up with its blocking work on the calling thread.
///
/// Nothing else may be under way, since it would be held up. This saves a short command the
/// millisecond that a second thread's heap costs.
pub async fn start_up<T>(work: impl Future<Output = T>) -> T {
    IS_STARTING_UP.scope((), work).await
}

/// Runs `work` on a thread that may block, so that reading files, checking workflows and running
/// `git` never hold up the runs that are under way.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if IS_STARTING_UP.try_get().is_ok() {
        return work();
    }

    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => Err(Error::failed("the process is shutting down")),
    }
}
