//! Waiting for a run that another process drives.
//!
//! A run is *at rest* once it has ended, waits, is queued, or has lost its driver.

use std::time::Duration;

use stipule_engine::record::Run;
use stipule_engine::store::Summary;
use stipule_engine::{RunId, Status, Stop};
use stipule_workspace::{Error, ErrorKind, Notifier, Result};
use tokio::time::Instant;

use crate::changes::{Changes, sleep_until_if_set};
use crate::history::runs::History;

/// If there is a worker with room, it has taken a run within this time.
pub(super) const USUAL_HANDOVER: Duration = Duration::from_secs(5);

/// Follows runs through the store.
pub(crate) struct RunFollower {
    pub history: History,
    pub notifier: Notifier,
    pub stop: Stop,
    /// Whether a run without a driver will be taken by a worker. Otherwise it is at rest.
    pub expects_workers: bool,
}

enum Observation {
    Driven,
    WaitingForWorker,
    AtRest(Box<Run>),
}

impl RunFollower {
    /// Returns a run once it ends, waits or has lost its driver, or once this process is stopped.
    ///
    /// It outlasts an outage of the store, as the run does. Giving up would invite a second run.
    pub(crate) async fn wait_until_at_rest(&self, run: &RunId) -> Result<Run> {
        let mut changes = self.history.subscribe(run).await;
        let mut explain_at = None;
        let mut has_explained = false;

        loop {
            match self.observe(run).await {
                Ok(Observation::AtRest(run)) => return Ok(*run),
                Ok(Observation::Driven) => explain_at = None,
                Ok(Observation::WaitingForWorker) if has_explained => {}
                Ok(Observation::WaitingForWorker) => {
                    explain_at = explain_at.or(Some(Instant::now() + USUAL_HANDOVER));
                }
                Err(error) => {
                    self.tolerate_outage(run, error)?;
                    changes.retry_soon();
                }
            }

            tokio::select! {
                () = self.next_change(&mut changes) => {}
                () = sleep_until_if_set(explain_at) => {
                    self.explain_missing_worker();
                    explain_at = None;
                    has_explained = true;
                }
            }
        }
    }

    /// Returns once a run is no longer running, or once this process is stopped.
    pub(crate) async fn wait_while_running(&self, run: &RunId) -> Result<()> {
        let mut changes = self.history.subscribe(run).await;
        while !self.stop.is_requested() && self.history.status(run).await? == Status::Running {
            self.next_change(&mut changes).await;
        }
        Ok(())
    }

    /// Returns once the run may have changed, or once this process is stopped.
    pub(crate) async fn next_change(&self, changes: &mut Changes) {
        tokio::select! {
            () = changes.changed() => {}
            () = self.stop.requested() => {}
        }
    }

    async fn observe(&self, run: &RunId) -> Result<Observation> {
        let summary = self.history.summary(run).await?;
        if !self.stop.is_requested() {
            if has_driver(&summary) {
                return Ok(Observation::Driven);
            }
            let needs_driver = matches!(summary.status, Status::Running | Status::Interrupted);
            if needs_driver && self.expects_workers {
                return Ok(Observation::WaitingForWorker);
            }
        }
        Ok(Observation::AtRest(Box::new(self.history.run(run).await?)))
    }

    pub(super) fn explain_missing_worker(&self) {
        self.notifier.waiting_for(
            "a worker: either none is running (start one with `stipule worker`), all are busy, or \
             their logs show an error",
        );
    }

    /// Passes an error on, unless it says that the store cannot be reached for now.
    pub(super) fn tolerate_outage(&self, run: &RunId, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Unavailable {
            return Err(error);
        }
        if self.stop.is_requested() {
            return Err(Error::failed(format!(
                "run {run} is stored and may still be running, but its progress cannot be read: \
                 {error}"
            )));
        }
        self.notifier.warn(&format!(
            "run {run} is stored, but its progress cannot be read right now, so stipule keeps \
             waiting: {error}"
        ));
        Ok(())
    }
}

/// Returns whether a living process has claimed the run.
pub(crate) fn has_driver(summary: &Summary) -> bool {
    summary.status == Status::Running && !summary.is_pending
}
