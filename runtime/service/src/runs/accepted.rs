//! The handle of a run whose start, answer or resumption has been stored.

use std::sync::Arc;

use stipule_engine::record::Run;
use stipule_engine::{ActiveRun, RunId};
use stipule_workspace::{Error, Result};

use super::follower::RunFollower;
use super::waiter::RunWaiter;

/// A run that is stored, and so survives a crash.
///
/// If this process is its driver, the run goes on only while [`finish`](Self::finish) is awaited.
/// Dropping the handle then leaves the run interrupted.
#[must_use]
pub struct Accepted {
    location: Location,
    /// Why the answer that led here did not count. The run must be driven all the same.
    refusal: Option<Error>,
    /// What stays with the run through a short sleep, or until its turn.
    waiter: Option<Box<RunWaiter>>,
    /// Whether the run was admitted without a turn.
    is_queued: bool,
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
            waiter: None,
            is_queued: false,
        }
    }

    pub(crate) fn elsewhere(run: &RunId, follower: &Arc<RunFollower>) -> Self {
        Self {
            location: Location::Elsewhere {
                run: run.clone(),
                follower: Arc::clone(follower),
            },
            refusal: None,
            waiter: None,
            is_queued: false,
        }
    }

    pub(crate) fn queued(run: &RunId, follower: &Arc<RunFollower>) -> Self {
        Self {
            is_queued: true,
            ..Self::elsewhere(run, follower)
        }
    }

    pub(crate) fn with_waiter(mut self, waiter: RunWaiter) -> Self {
        self.waiter = Some(Box::new(waiter));
        self
    }

    /// Returns the run's id.
    pub fn id(&self) -> &RunId {
        match &self.location {
            Location::Here(run) => run.id(),
            Location::Elsewhere { run, .. } => run,
        }
    }

    /// Returns whether the run is new, and has to wait for its turn.
    pub fn is_queued(&self) -> bool {
        self.is_queued
    }

    /// Returns whether this process is the run's driver now.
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
    ///
    /// It sits out each sleep of up to a minute. It also waits for the run's turn, for as long as
    /// the runs ahead of it are being driven.
    pub async fn finish(mut self) -> Result<Run> {
        let waiter = self.take_waiter();
        let run = self.drive().await?;
        match waiter {
            Some(waiter) if RunWaiter::may_go_on_soon(&run) => {
                Box::pin(waiter.see_through(&run.id)).await
            }
            _ => Ok(run),
        }
    }

    /// Removes the waiter that [`finish`](Self::finish) would use, for a caller that must be able
    /// to stop waiting without interrupting the run.
    #[doc(hidden)]
    pub fn take_waiter(&mut self) -> Option<Box<RunWaiter>> {
        self.waiter.take()
    }

    /// Returns the run once its driver lets go of it, however soon it may go on.
    #[doc(hidden)]
    pub async fn drive(self) -> Result<Run> {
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
