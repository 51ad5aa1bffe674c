//! Driving runs in this process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use serde_json::json;
use stipule_contracts::Digest;
use stipule_engine::event::{RunHeader, SkillPin};
use stipule_engine::store::InboxRequest;
use stipule_engine::{Driver, IfFailed, PendingRun, RunId, Started, Status, Takeover};
use stipule_plan::Plan;
use stipule_workspace::{Adapters, Error, Result, Workspace, warn_of_unmatched_denials};
use tokio::sync::OnceCell;

use super::{BoundPlan, Delivery, Scheduler, StartOutcome};
use crate::blocking::blocking;
use crate::registry::rolled_back_versions_in;
use crate::restore::Restorer;
use crate::runs::accepted::Accepted;
use crate::runs::claim_backoff::ClaimBackoff;
use crate::runs::drivers::{Drivers, RunAdapters};
use crate::runs::follower::{RunFollower, has_driver};
use crate::runs::legacy_forks::link_old_forks;

const MAX_CACHED_PLANS: usize = 256;

/// Makes this process the driver of each run that it is asked about.
#[derive(Clone)]
pub(crate) struct LocalScheduler {
    pub adapters: Adapters,
    pub drivers: Drivers,
    pub restorer: Restorer,
    pub follower: Arc<RunFollower>,
    /// Only a process whose settings are frozen can keep plans.
    pub plan_cache: Option<Arc<PlanCache>>,
}

/// Lets stored runs with the same sources share a plan, and with it their connections and MCP
/// servers.
#[derive(Default)]
pub(crate) struct PlanCache(Mutex<HashMap<Digest, Arc<OnceCell<BoundPlan>>>>);

#[async_trait]
impl Scheduler for LocalScheduler {
    fn follower(&self) -> &Arc<RunFollower> {
        &self.follower
    }

    fn adapters(
        &self,
        workspace: &Workspace,
        plan: &Plan,
        shared: Option<&RunAdapters>,
    ) -> Result<RunAdapters> {
        RunAdapters::new(&self.adapters, workspace, plan, shared)
    }

    async fn start(
        &self,
        run: PendingRun,
        events_after: Option<i64>,
        adapters: &RunAdapters,
    ) -> Result<StartOutcome> {
        let driver = self.driver(adapters).await?;
        match driver.start_as_of(run, events_after).await? {
            Started::New(run) => Ok(StartOutcome::Started(Accepted::here(run))),
            Started::Queued(run) => {
                let accepted = Accepted::queued(&run, &self.follower);
                Ok(StartOutcome::Started(accepted))
            }
            Started::Known(run) => Ok(StartOutcome::KeyTaken(run)),
        }
    }

    /// A fork is stored first and then taken over, since a takeover is when a run learns what its
    /// relatives have sent.
    async fn start_fork(&self, fork: PendingRun, plan: BoundPlan) -> Result<Accepted> {
        let id = fork.header.id.clone();
        let driver = self.drivers.without_adapters().await?;
        driver.enqueue(fork, Status::Interrupted).await?;

        let mut backoff = ClaimBackoff::default();
        let mut has_explained = false;
        while !self.drivers.stop.is_requested() {
            // The fork counts as running for a moment whenever a relative looks at it.
            let status = self.follower.history.status(&id).await?;
            if !matches!(status, Status::Interrupted | Status::Running) {
                break;
            }
            if let Some(accepted) = self
                .take_over(&id, plan.clone(), IfFailed::TryAgain)
                .await?
            {
                return Ok(accepted);
            }

            if !has_explained {
                has_explained = true;
                let what = "a related run, with which this fork shares its writes";
                self.drivers.notifier.waiting_for(what);
            }
            backoff.pause().await;
        }
        Ok(Accepted::elsewhere(&id, &self.follower))
    }

    async fn resume(
        &self,
        run: &RunHeader,
        model: Option<&str>,
        shared: Option<&RunAdapters>,
    ) -> Result<Option<Accepted>> {
        let plan = self.bind(run, model, shared).await?;
        self.take_over(&run.id, plan, IfFailed::TryAgain).await
    }

    async fn pick_up(&self, run: &RunId, plan: Option<BoundPlan>) -> Result<Option<Accepted>> {
        if let Some(plan) = plan {
            return self.take_over(run, plan, IfFailed::Leave).await;
        }

        let (state, _) = self.drivers.backend.store().await?.history(run).await?;
        let error = match self.bind(&state.header, None, None).await {
            Ok(plan) => return self.take_over(run, plan, IfFailed::Leave).await,
            Err(error) => error,
        };

        if self.advance_without_adapters(&state.header).await? {
            return Ok(Some(Accepted::elsewhere(run, &self.follower)));
        }
        Err(error)
    }

    /// Servers find due runs in the store.
    async fn announce(&self, _: &RunId) {}

    async fn deliver(&self, run: &RunHeader, request: &InboxRequest) -> Result<Delivery> {
        match self.bind(run, None, None).await {
            Ok(plan) => Ok(Delivery {
                accepted: self.post_and_drive(&run.id, request, plan).await?,
                obstacle: None,
            }),
            Err(error) => self.deliver_without_adapters(run, request, error).await,
        }
    }

    /// On one machine, a run's deadline is only a column of the store.
    async fn cancel_timer(&self, _: &RunId) {}
}

impl LocalScheduler {
    /// Binds the plan of a stored run, without taking the run over.
    pub(crate) async fn bind_stored(&self, run: &RunId) -> Result<BoundPlan> {
        let (state, _) = self.drivers.backend.store().await?.history(run).await?;
        let header = state.header;
        self.bind(&header, None, None).await
    }

    /// Makes a driver whose shadows and judges are done in this process.
    async fn driver(&self, adapters: &RunAdapters) -> Result<Driver> {
        let mut driver = self.drivers.driver(adapters).await?;
        driver.follow_ups = Some(Arc::new(self.clone()));
        Ok(driver)
    }

    /// Claims a stored run. Returns nothing if it, or a relative, has a driver.
    async fn take_over(
        &self,
        run: &RunId,
        bound: BoundPlan,
        if_failed: IfFailed,
    ) -> Result<Option<Accepted>> {
        let takeover = Takeover {
            rolled_back: rolled_back_versions_in(&self.drivers.backend, &bound.plan).await?,
            plan: bound.plan,
            forced_model: bound.forced_model,
            if_failed,
        };
        let driver = self.driver(&bound.adapters).await?;
        let active_run = driver.take_over(run, takeover).await?;
        Ok(active_run.map(Accepted::here))
    }

    /// Puts a request into a run's inbox, and becomes the run's driver unless another one reads it.
    async fn post_and_drive(
        &self,
        run: &RunId,
        request: &InboxRequest,
        plan: BoundPlan,
    ) -> Result<Accepted> {
        let store = self.drivers.backend.store().await?;
        let history = &self.follower.history;
        let mut changes = history.subscribe(run).await;
        let mut backoff = ClaimBackoff::default();
        store.post(run, request).await?;

        while !self.drivers.stop.is_requested() {
            let inbox = store.inbox(run).await?;
            if !inbox.iter().any(|message| message.request == *request) {
                break;
            }

            if has_driver(&history.summary(run).await?) {
                self.follower.next_change(&mut changes).await;
            } else if let Some(accepted) =
                self.take_over(run, plan.clone(), IfFailed::Leave).await?
            {
                return Ok(accepted);
            } else {
                backoff.pause().await;
            }
        }
        Ok(Accepted::elsewhere(run, &self.follower))
    }

    /// Records a request for a run whose adapters cannot be made, because of `obstacle`.
    async fn deliver_without_adapters(
        &self,
        run: &RunHeader,
        request: &InboxRequest,
        obstacle: Error,
    ) -> Result<Delivery> {
        let driver = self.drivers.without_adapters().await?;
        driver
            .deliver(&run.id, request, Status::Interrupted)
            .await?;

        let mut delivery = Delivery {
            accepted: Accepted::elsewhere(&run.id, &self.follower),
            obstacle: None,
        };
        let needs_driver = self.follower.history.status(&run.id).await? == Status::Interrupted;
        if needs_driver && !self.advance_without_adapters(run).await? {
            delivery.obstacle = Some(obstacle);
        }
        Ok(delivery)
    }

    /// Takes a run to its end or its next wait if that needs no model and no capability, as after
    /// a rejection. Returns whether it has.
    async fn advance_without_adapters(&self, run: &RunHeader) -> Result<bool> {
        let Ok(restored) = self.restorer.restore_leniently(run).await else {
            return Ok(false);
        };
        let driver = self.drivers.without_adapters().await?;
        Ok(driver
            .advance_without_adapters(&run.id, restored.plan)
            .await?)
    }

    /// Binds a stored run's graph to the present settings, and makes its adapters.
    async fn bind(
        &self,
        run: &RunHeader,
        model: Option<&str>,
        shared: Option<&RunAdapters>,
    ) -> Result<BoundPlan> {
        link_old_forks(&self.drivers, run).await?;

        let forced_model = model.or(run.forced_model.as_deref());
        let bind = || self.bind_uncached(run, forced_model, shared);
        match &self.plan_cache {
            Some(cache) => {
                let pins = self.restorer.current_pins(run).await?;
                let entry = cache.entry(run, &pins, forced_model);
                entry.get_or_try_init(bind).await.cloned()
            }
            None => bind().await,
        }
    }

    async fn bind_uncached(
        &self,
        run: &RunHeader,
        forced_model: Option<&str>,
        shared: Option<&RunAdapters>,
    ) -> Result<BoundPlan> {
        tracing::debug!(run = %run.id, workflow = run.workflow, "restoring the plan of a run");
        let workspace = self
            .restorer
            .loader
            .load()
            .await?
            .with_model(forced_model)?;
        let restored = self
            .restorer
            .restore(run, workspace.settings().clone())
            .await?;
        if !restored.unbound.is_empty() {
            return Err(Error::invalid_project(restored.unbound));
        }
        warn_of_unmatched_denials(workspace.settings(), &self.drivers.notifier);

        let factory = self.adapters.clone();
        let shared = shared.cloned();
        let forced_model = forced_model.map(str::to_owned);
        blocking(move || {
            Ok(BoundPlan {
                adapters: RunAdapters::new(&factory, &workspace, &restored.plan, shared.as_ref())?,
                plan: restored.plan,
                forced_model,
            })
        })
        .await
    }
}

impl PlanCache {
    fn entry(
        &self,
        run: &RunHeader,
        pins: &[SkillPin],
        forced_model: Option<&str>,
    ) -> Arc<OnceCell<BoundPlan>> {
        let sources = json!([
            run.workflow,
            run.workflow_digest,
            run.workflows,
            pins,
            forced_model
        ]);
        let key = Digest::of(&sources);

        let mut plans = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if plans.len() >= MAX_CACHED_PLANS {
            plans.clear();
        }
        Arc::clone(plans.entry(key).or_default())
    }
}
