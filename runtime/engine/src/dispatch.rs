//! Having runs driven by other processes.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::RunId;

pub type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// Places runs with workers, and places them again when a worker dies. It knows only their ids.
#[async_trait]
pub trait Dispatcher: Send + Sync {
    /// Connects, unless it has already, and says to what.
    async fn reach(&self) -> Result<String, DispatchError>;

    /// Sees to it that a worker will look at the run. Asking twice does no harm.
    async fn dispatch(&self, run: &RunId, reason: Reason) -> Result<(), DispatchError>;

    /// Is a worker until `closing` has come, and every run that it has taken is let go.
    fn work<'a>(
        &'a self,
        shift: Arc<dyn RunWorker>,
        most_runs: usize,
        closing: LocalFuture<'a, ()>,
    ) -> LocalFuture<'a, Result<(), DispatchError>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    New,
    /// It needs another look, even if it has been dispatched before.
    Changed,
}

/// What a worker does with a run that is placed with it.
#[async_trait]
pub trait RunWorker: Send + Sync {
    /// Drives it as far as it goes. Gives the time until it needs a driver again, if it will
    /// unasked.
    async fn drive(&self, run: RunId) -> Option<Duration>;
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct DispatchError(pub String);
