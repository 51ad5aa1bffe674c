//! What can be done to a run without its plan, or any key: recording what people say, and leaving
//! the work to a worker.

use std::time::Duration;

use super::{Driver, LeaseGuard, entry, read_letters};
use crate::store::{Admitted, Entry, Lease, Request, StoreError};
use crate::{Machine, PendingRun, Progress, RunId, Status, Timestamp};

const CLAIM_INTERVAL: Duration = Duration::from_millis(50);

impl Driver {
    /// Stores a run for somebody to take over: `pending` for a worker, or else `interrupted`.
    pub async fn enqueue(
        &self,
        opening: PendingRun,
        undriven: Status,
    ) -> Result<Admitted, StoreError> {
        let run = opening.new_run();
        let events = Machine::admit(opening.admission, &opening.kept, run.started_at).take_events();
        self.store.admit(run, entry(&events, undriven, &[])?).await
    }

    /// Opens a failed run again, for a worker to take over. Says no if it has a driver.
    pub async fn requeue(
        &self,
        run: &RunId,
        forced_model: Option<String>,
    ) -> Result<bool, StoreError> {
        let Some(lease) = self.store.claim(run).await? else {
            return Ok(false);
        };
        self.record(lease, Status::Pending, |machine| {
            _ = machine.reopen(forced_model)
        })
        .await
        .map(|()| true)
    }

    /// Returns once a request has been read: by the run's driver, or here if it has none.
    /// If the run can then go on, it is left with the status `undriven`.
    pub async fn tell(
        &self,
        run: &RunId,
        request: &Request,
        undriven: Status,
    ) -> Result<(), StoreError> {
        self.store.post(run, request).await?;
        while self
            .store
            .inbox(run)
            .await?
            .iter()
            .any(|letter| letter.request == *request)
        {
            match self.store.claim(run).await? {
                Some(lease) => self.record(lease, undriven, |_| {}).await?,
                None => tokio::time::sleep(CLAIM_INTERVAL).await,
            }
        }
        Ok(())
    }

    async fn record(
        &self,
        lease: Lease,
        undriven: Status,
        first: impl FnOnce(&mut Machine),
    ) -> Result<(), StoreError> {
        let mut hold = LeaseGuard::new(&self.store, lease);
        let mut machine = Machine::new(self.store.history(hold.run()).await?.0, Timestamp::now());
        first(&mut machine);
        let mut letters = self.store.inbox(hold.run()).await?;
        loop {
            read_letters(&mut machine, &letters);
            let events = machine.take_events();
            let wake_at = machine.state().first_expiry();
            let status = match machine.state().status() {
                Status::Running => undriven,
                Status::Waiting if wake_at.is_some_and(|at| at <= Timestamp::now()) => undriven,
                at_rest => at_rest,
            };
            letters = hold
                .append(Entry {
                    wake_at,
                    ..entry(&events, status, &letters)?
                })
                .await?;
            (self.observer)(Progress::Committed {
                run: hold.run(),
                events: &events,
            });
            if letters.is_empty() {
                return Ok(());
            }
        }
    }
}
