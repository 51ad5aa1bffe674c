//! The handle of a run whose start, answer or resumption has been stored.

use std::sync::Arc;

use stipule_engine::record::Run;
use stipule_engine::{ActiveRun, RunId};
use stipule_workspace::{Error, Result};

use super::follower::RunFollower;

/// A run that is stored, and so survives a crash.
///
/// If this process is its driver, the run goes on only while [`finish`](Self::finish) is awaited.
/// Dropping the handle then leaves the run interrupted.
#[must_use]
pub struct Accepted {
    location: Location,
    /// Why the answer that led here did not count. The run must be driven all the same.
    refusal: Option<Error>,
}

enum Location {
    Here(Box<ActiveRun>),
    Elsewhere {
        run: RunId,
        follower: Arc<RunFollower>,
    },
}

impl Accepted {
    pub(crate) fn here(run: Box<ActiveRun>) -> Self {
        Self {
            location: Location::Here(run),
            refusal: None,
        }
    }

    pub(crate) fn elsewhere(run: &RunId, follower: &Arc<RunFollower>) -> Self {
        Self {
            location: Location::Elsewhere {
                run: run.clone(),
                follower: Arc::clone(follower),
            },
            refusal: None,
        }
    }

    /// Returns the run's id.
    pub fn id(&self) -> &RunId {
        match &self.location {
            Location::Here(run) => run.id(),
            Location::Elsewhere { run, .. } => run,
        }
    }

    /// Returns whether this process is the run's driver. If not, `finish` only watches it.
    pub fn is_driven_here(&self) -> bool {
        matches!(self.location, Location::Here(_))
    }

    /// Returns the run as it stands.
    pub async fn run(&mut self) -> Result<Run> {
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone());
        }
        match &mut self.location {
            Location::Here(run) => Ok(run.record()),
            Location::Elsewhere { run, follower } => follower.history.run(run).await,
        }
    }

    /// Returns the run once it ends, waits or is stopped.
    pub async fn finish(self) -> Result<Run> {
        let run = match self.location {
            Location::Here(run) => run.finish().await?,
            Location::Elsewhere { run, follower } => {
                Box::pin(follower.wait_until_at_rest(&run)).await?
            }
        };
        match self.refusal {
            Some(refusal) => Err(refusal),
            None => Ok(run),
        }
    }

    /// Removes the reason why an answer did not count, for a caller that reports it and then goes
    /// on driving. Until then, [`run`](Self::run) and [`finish`](Self::finish) fail with it.
    #[doc(hidden)]
    pub fn take_refusal(&mut self) -> Option<Error> {
        self.refusal.take()
    }

    pub(crate) fn set_refusal(&mut self, refusal: Error) {
        self.refusal = Some(refusal);
    }

    /// Returns whether the run goes on because of this caller, here or on a worker.
    pub(crate) fn should_await_finish(&self) -> bool {
        match &self.location {
            Location::Here(_) => true,
            Location::Elsewhere { follower, .. } => {
                follower.expects_workers && self.refusal.is_none()
            }
        }
    }
}
