//! Resuming and cancelling stored runs.

use std::sync::Arc;

use serde_json::json;
use stipule_contracts::Digest;
use stipule_engine::event::RunHeader;
use stipule_engine::record::Run;
use stipule_engine::store::{InboxRequest, Query};
use stipule_engine::{RunId, Status};
use stipule_workspace::{Error, Result};

use super::accepted::Accepted;
use super::drivers::{Drivers, RunAdapters};
use super::scheduler::{Delivery, Scheduler};
use super::waiter::RunWaiter;
use crate::caller::{Caller, current_user};
use crate::files::service::Files;
use crate::history::runs::History;

/// Resumes and cancels stored runs.
#[derive(Clone)]
pub struct Runs {
    pub(crate) drivers: Drivers,
    pub(crate) scheduler: Arc<dyn Scheduler>,
}

impl Runs {
    /// Carries on a run that is interrupted or due, or retries the failed steps of a failed one.
    /// Any other run is returned as it is. `model` answers the remaining steps in place of every
    /// other.
    ///
    /// It returns as soon as the resumption is stored.
    pub async fn resume(&self, run: &RunId, model: Option<&str>) -> Result<Accepted> {
        match self.try_resume(run, model, None).await? {
            Some(accepted) => Ok(accepted),
            None => Err(self.explain_still_running(run).await?),
        }
    }

    /// Ends a run for good, whoever drives it. A run that has ended already is returned as it is.
    pub async fn cancel(&self, run: &RunId, caller: &Caller) -> Result<Run> {
        tracing::info!(%run, by = caller.user, "cancelling a run");
        let request = InboxRequest::Cancel {
            by: caller.user.clone(),
        };
        let driver = self.drivers.without_adapters().await?;
        driver.deliver(run, &request, Status::Interrupted).await?;

        self.scheduler.cancel_timer(run).await;
        self.history().run(run).await
    }

    /// Takes on a run that is [due](crate::DueRuns). Returns nothing if another process has been
    /// quicker, or if the run is handed to a worker.
    pub async fn pick_up(&self, run: &RunId) -> Result<Option<Accepted>> {
        tracing::debug!(%run, "picking up a run that is due");
        self.scheduler.pick_up(run, None).await
    }

    /// Returns once a run is no longer running, or once this process is stopped.
    pub async fn wait_while_running(&self, run: &RunId) -> Result<()> {
        self.scheduler.follower().wait_while_running(run).await
    }

    /// Returns the run that `caller` has started under an idempotency key, if there is one.
    pub async fn find_by_key(&self, key: &str, caller: &Caller) -> Result<Option<Accepted>> {
        let found = self.holder_of_key(stored_key(key, &caller.user)).await?;
        Ok(found.map(|run| self.follow(&run)))
    }

    /// Returns the run that has this stored key, if there is one.
    pub(super) async fn holder_of_key(&self, key: Digest) -> Result<Option<RunId>> {
        let query = Query {
            key: Some(key),
            limit: 1,
            ..Query::default()
        };
        let mut found = self.drivers.backend.store().await?.runs(query).await?;
        Ok(found.pop().map(|run| run.id))
    }

    pub(crate) fn files(&self) -> Files {
        Files {
            backend: self.drivers.backend.clone(),
        }
    }

    /// Resumes a run, or returns nothing if it has a driver. The capabilities of `shared` are
    /// reused.
    pub(crate) async fn try_resume(
        &self,
        run: &RunId,
        model: Option<&str>,
        shared: Option<&RunAdapters>,
    ) -> Result<Option<Accepted>> {
        let (state, _) = self.drivers.backend.store().await?.history(run).await?;
        if !state.can_resume() {
            return Ok(Some(self.follow(run)));
        }
        if self.history().status(run).await? == Status::Running {
            return Ok(None);
        }

        tracing::info!(%run, "resuming a run");
        let accepted = self.scheduler.resume(&state.header, model, shared).await?;
        Ok(accepted.map(|accepted| accepted.with_waiter(self.waiter())))
    }

    /// Returns once a run has read a request.
    pub(crate) async fn deliver(
        &self,
        run: &RunHeader,
        request: &InboxRequest,
    ) -> Result<Delivery> {
        let mut delivery = self.scheduler.deliver(run, request).await?;
        delivery.accepted = delivery.accepted.with_waiter(self.waiter());
        Ok(delivery)
    }

    /// Returns the handle of a run that this process does not drive now.
    pub fn follow(&self, run: &RunId) -> Accepted {
        Accepted::elsewhere(run, self.scheduler.follower()).with_waiter(self.waiter())
    }

    pub(crate) fn waiter(&self) -> RunWaiter {
        RunWaiter::new(&self.scheduler)
    }

    pub(crate) fn history(&self) -> &History {
        &self.scheduler.follower().history
    }

    /// Returns the error that says which run of the family keeps this one from being resumed.
    async fn explain_still_running(&self, run: &RunId) -> Result<Error> {
        let (state, _) = self.drivers.backend.store().await?.history(run).await?;
        let relatives = self
            .drivers
            .without_adapters()
            .await?
            .relatives(&state)
            .await?;

        let running = relatives.running.as_ref().unwrap_or(run);
        let mut message = format!("run {running} is still running in another process");
        if relatives.running.is_some() {
            message += &format!(", and shares its writes with run {run}");
        }
        let help = format!("check its progress with `stipule runs show {running}`");
        Ok(Error::conflict(message).with_help(help))
    }
}

/// Returns the form in which an idempotency key of `user` is stored.
///
/// The key of anyone but the user of the process includes their name, so that no caller can get
/// another's run by guessing its key.
pub(super) fn stored_key(key: &str, user: &str) -> Digest {
    if user == current_user() {
        Digest::of(&json!(["run", key]))
    } else {
        Digest::of(&json!(["run", key, user]))
    }
}
