//! Leaving runs to the workers that Temporal places them on.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use stipule_engine::dispatch::{Dispatcher, Reason};
use stipule_engine::event::RunHeader;
use stipule_engine::store::{Admitted, InboxRequest};
use stipule_engine::{PendingRun, RunId, Status};
use stipule_plan::Plan;
use stipule_workspace::{Result, Workspace};

use super::{BoundPlan, Delivery, Scheduler, StartOutcome};
use crate::loader::WorkspaceLoader;
use crate::runs::accepted::Accepted;
use crate::runs::drivers::{Drivers, RunAdapters};
use crate::runs::follower::RunFollower;

/// A cancellation is stored already, so it waits only this long for Temporal to hear of it.
const FORGET_TIMEOUT: Duration = Duration::from_secs(1);

/// Stores each change to a run, and then asks Temporal to have a worker look at it.
pub(crate) struct TemporalScheduler {
    pub dispatcher: Arc<dyn Dispatcher>,
    pub drivers: Drivers,
    pub loader: WorkspaceLoader,
    pub follower: Arc<RunFollower>,
}

impl TemporalScheduler {
    /// The run is stored already, so the workers will find it even if this fails.
    async fn hand_over(&self, run: &RunId, reason: Reason) -> Accepted {
        tracing::debug!(%run, ?reason, "handing a run to the workers");
        if let Err(error) = self.dispatcher.dispatch(run, reason).await {
            self.drivers.notifier.warn(&format!(
                "run {run} is stored, and will continue when a worker picks it up: {error}"
            ));
        }
        Accepted::elsewhere(run, &self.follower)
    }
}

#[async_trait]
impl Scheduler for TemporalScheduler {
    fn follower(&self) -> &Arc<RunFollower> {
        &self.follower
    }

    /// A machine that leaves its runs to workers needs neither keys nor tools.
    fn adapters(&self, _: &Workspace, _: &Plan, _: Option<&RunAdapters>) -> Result<RunAdapters> {
        Ok(RunAdapters::default())
    }

    async fn start(
        &self,
        run: PendingRun,
        events_after: Option<i64>,
        _: &RunAdapters,
    ) -> Result<StartOutcome> {
        // With a wrong address, the run would be stored and would never start.
        let driver = self.drivers.without_adapters().await?;
        self.dispatcher.check_connection().await?;

        match driver
            .enqueue_as_of(run, Status::Pending, events_after)
            .await?
        {
            Admitted::New(lease) => {
                let accepted = self.hand_over(&lease.run, Reason::New).await;
                Ok(StartOutcome::Started(accepted))
            }
            // The workers are told of it when its turn comes.
            Admitted::Queued(run) => {
                let accepted = Accepted::queued(&run, &self.follower);
                Ok(StartOutcome::Started(accepted))
            }
            Admitted::Known(run) => Ok(StartOutcome::KeyTaken(run)),
        }
    }

    async fn start_fork(&self, fork: PendingRun, plan: BoundPlan) -> Result<Accepted> {
        match self.start(fork, None, &plan.adapters).await? {
            StartOutcome::Started(accepted) => Ok(accepted),
            StartOutcome::KeyTaken(run) => Ok(Accepted::elsewhere(&run, &self.follower)),
        }
    }

    async fn resume(
        &self,
        run: &RunHeader,
        model: Option<&str>,
        _: Option<&RunAdapters>,
    ) -> Result<Option<Accepted>> {
        let mut forced_model = run.forced_model.clone();
        if let Some(model) = model {
            // A model that is unknown here would be unknown to the workers too.
            self.loader.load().await?.with_model(Some(model))?;
            forced_model = Some(model.to_owned());
        }

        let driver = self.drivers.without_adapters().await?;
        if !driver.requeue(&run.id, forced_model).await? {
            return Ok(None);
        }
        Ok(Some(self.hand_over(&run.id, Reason::Changed).await))
    }

    async fn pick_up(&self, run: &RunId, _: Option<BoundPlan>) -> Result<Option<Accepted>> {
        let store = self.drivers.backend.store().await?;
        let has_only_first_entry = store.entries(run, 1).await?.is_empty();
        let reason = if has_only_first_entry {
            Reason::New
        } else {
            Reason::Changed
        };
        self.dispatcher.dispatch(run, reason).await?;
        Ok(None)
    }

    async fn announce(&self, run: &RunId) {
        drop(self.hand_over(run, Reason::Changed).await);
    }

    async fn deliver(&self, run: &RunHeader, request: &InboxRequest) -> Result<Delivery> {
        // The answer is recorded here, so it counts from now however long a worker takes to come.
        let driver = self.drivers.without_adapters().await?;
        driver.deliver(&run.id, request, Status::Pending).await?;

        Ok(Delivery {
            accepted: self.hand_over(&run.id, Reason::Changed).await,
            obstacle: None,
        })
    }

    async fn cancel_timer(&self, run: &RunId) {
        // This only keeps Temporal from holding the run's timer, so a failure does no harm.
        let dispatch = self.dispatcher.dispatch(run, Reason::Changed);
        _ = tokio::time::timeout(FORGET_TIMEOUT, dispatch).await;
    }
}
