//! Having runs driven by other processes.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::RunId;

/// A boxed future that stays on its thread.
pub type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// Places runs with workers, and places them again when a worker dies. It knows only their ids.
#[async_trait]
pub trait Dispatcher: Send + Sync {
    /// Connects unless it is connected, and returns a description of the server.
    async fn check_connection(&self) -> Result<String, DispatchError>;

    /// Makes sure that a worker will look at the run. Asking twice does no harm.
    async fn dispatch(&self, run: &RunId, reason: Reason) -> Result<(), DispatchError>;

    /// Hands up to `max_runs` runs at a time to `worker`. Returns once `shutdown` has completed and
    /// the worker has released every run that it has taken.
    fn work<'a>(
        &'a self,
        worker: Arc<dyn RunWorker>,
        max_runs: usize,
        shutdown: LocalFuture<'a, ()>,
    ) -> LocalFuture<'a, Result<(), DispatchError>>;
}

/// The reason why a run is dispatched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The run has just been stored.
    New,
    /// The run needs another look, even if it has been dispatched before.
    Changed,
}

/// What a worker does with a run that is placed with it.
#[async_trait]
pub trait RunWorker: Send + Sync {
    /// Drives the run as far as it goes. If the run will need a driver again without anybody
    /// asking, returns the time until then.
    async fn drive(&self, run: RunId) -> Option<Duration>;
}

/// The dispatcher's server cannot be used. The text says why, and what to check.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct DispatchError(pub String);
