//! Deciding who drives a run: this process, or a worker that Temporal picks.

pub(crate) mod local;
pub(crate) mod temporal;

use std::sync::Arc;

use async_trait::async_trait;
use stipule_engine::event::RunHeader;
use stipule_engine::store::InboxRequest;
use stipule_engine::{PendingRun, RunId};
use stipule_plan::Plan;
use stipule_workspace::{Error, Result, Workspace};

use super::accepted::Accepted;
use super::drivers::RunAdapters;
use super::follower::RunFollower;

/// Gets a run a driver. Everything above this trait is the same on one machine and on a cluster.
#[async_trait]
pub(crate) trait Scheduler: Send + Sync {
    /// Returns the follower for the runs that other processes drive.
    fn follower(&self) -> &Arc<RunFollower>;

    /// Makes the adapters that this process needs for `plan`, taking over the capabilities of
    /// `shared`. It may block.
    fn adapters(
        &self,
        workspace: &Workspace,
        plan: &Plan,
        shared: Option<&RunAdapters>,
    ) -> Result<RunAdapters>;

    /// Stores a new run, unless its idempotency key is taken. It gets the events after the one
    /// numbered `events_after`, or else those that are sent from now on.
    async fn start(
        &self,
        run: PendingRun,
        events_after: Option<i64>,
        adapters: &RunAdapters,
    ) -> Result<StartOutcome>;

    /// Stores a fork, which must not start before its relatives are at rest.
    async fn start_fork(&self, fork: PendingRun, plan: BoundPlan) -> Result<Accepted>;

    /// Carries on an interrupted run, or retries a failed one. Returns nothing if it has a driver.
    async fn resume(
        &self,
        run: &RunHeader,
        model: Option<&str>,
        shared: Option<&RunAdapters>,
    ) -> Result<Option<Accepted>>;

    /// Takes on a run that is due. Returns nothing if this process does not become its driver.
    /// `plan` is the run's own, if the caller has it.
    async fn pick_up(&self, run: &RunId, plan: Option<BoundPlan>) -> Result<Option<Accepted>>;

    /// Tells the workers, if there are any, that a run is due.
    async fn announce(&self, run: &RunId);

    /// Returns once a run has read a request. That takes no key and no adapter.
    async fn deliver(&self, run: &RunHeader, request: &InboxRequest) -> Result<Delivery>;

    /// Cancels whatever is scheduled for a run that has been cancelled.
    async fn cancel_timer(&self, run: &RunId);
}

/// A plan with all that a driver needs to carry a stored run on.
#[derive(Clone)]
pub(crate) struct BoundPlan {
    pub plan: Arc<Plan>,
    pub adapters: RunAdapters,
    pub forced_model: Option<String>,
}

/// What has come of starting a run.
pub(crate) enum StartOutcome {
    Started(Accepted),
    /// This run has the same idempotency key, and nothing was stored.
    KeyTaken(RunId),
}

/// A run that has read a request.
pub(crate) struct Delivery {
    pub accepted: Accepted,
    /// Why this process cannot carry the run on, such as a key that is not set.
    pub obstacle: Option<Error>,
}
