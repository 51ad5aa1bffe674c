//! Running synchronous work off the async threads.

use stipule_workspace::{Error, Result};

/// Runs `work` on a thread that may block, so that reading files, checking workflows and running
/// `git` never hold up the runs that are under way.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => Err(Error::failed("the process is shutting down")),
    }
}
