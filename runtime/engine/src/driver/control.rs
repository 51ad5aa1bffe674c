//! What can be done to a run without its plan or any credentials: recording requests, and leaving
//! the work to a worker.

use super::entries::{EntryContext, events_entry, if_busy, read_messages};
use super::{Driver, LeaseGuard};
use crate::store::{Admitted, InboxRequest, StoreError, Topic, admit_run};
use crate::{Machine, PendingRun, Progress, RunId, RunState, Status, Timestamp};

impl Driver {
    /// Stores a run for somebody to take over. `undriven` is `pending` for a worker, and otherwise
    /// `interrupted`.
    pub async fn enqueue(
        &self,
        pending: PendingRun,
        undriven: Status,
    ) -> Result<Admitted, StoreError> {
        self.enqueue_as_of(pending, undriven, None).await
    }

    /// Does the same as [`enqueue`](Self::enqueue). The run gets the events after the one numbered
    /// `events_after`, if that is given.
    pub async fn enqueue_as_of(
        &self,
        pending: PendingRun,
        undriven: Status,
        events_after: Option<i64>,
    ) -> Result<Admitted, StoreError> {
        let mut run = pending.new_run();
        let mut entry = {
            let mut machine = Machine::admit(pending.header, &pending.kept, run.started_at);
            let events = machine.take_events();
            let state = machine.state();
            run.if_busy = if_busy(&state.header, &events)?;
            events_entry(&events, state, undriven, &[], &mut EntryContext::default())?
        };
        entry.listening.events_after = events_after;
        admit_run(&*self.store, run, entry).await
    }

    /// Opens a failed run again, for a worker to take over once it has its turn. Returns false if
    /// it has a driver.
    pub async fn requeue(
        &self,
        run: &RunId,
        forced_model: Option<String>,
    ) -> Result<bool, StoreError> {
        let Some(mut lease) = LeaseGuard::claim(&self.store, run).await? else {
            return Ok(false);
        };
        let mut machine = load_machine(&mut lease).await?;

        let mut undriven = Status::Pending;
        if machine.reopen(forced_model) && !lease.take_turn(machine.state()).await? {
            undriven = Status::Queued;
        }
        self.drain_inbox(&mut lease, &mut machine, undriven).await?;
        Ok(true)
    }

    /// Posts a request, and returns once it has been read: by the run's driver, or here if it has
    /// none. If the run can then go on, it is left with the status `undriven`, unless it is queued.
    pub async fn deliver(
        &self,
        run: &RunId,
        request: &InboxRequest,
        undriven: Status,
    ) -> Result<(), StoreError> {
        let mut subscription = self.store.subscribe(Topic::Run(run.clone()));
        self.store.post(run, request).await?;

        while self.is_unread(run, request).await? {
            match LeaseGuard::claim(&self.store, run).await? {
                Some(mut lease) => {
                    let mut machine = load_machine(&mut lease).await?;
                    self.drain_inbox(&mut lease, &mut machine, undriven).await?;
                }
                None => subscription.changed().await,
            }
        }
        Ok(())
    }

    async fn is_unread(&self, run: &RunId, request: &InboxRequest) -> Result<bool, StoreError> {
        let inbox = self.store.inbox(run).await?;
        Ok(inbox.iter().any(|message| message.request == *request))
    }

    /// Records the run's messages until none is left, which releases it.
    pub(super) async fn drain_inbox(
        &self,
        lease: &mut LeaseGuard,
        machine: &mut Machine,
        undriven: Status,
    ) -> Result<(), StoreError> {
        let mut messages = self.store.inbox(lease.run()).await?;
        loop {
            read_messages(machine, &messages);
            let events = machine.take_events();
            let status = status_without_driver(machine.state(), undriven);
            let entry = events_entry(
                &events,
                machine.state(),
                status,
                &messages,
                &mut lease.context,
            )?;

            messages = lease.append(entry).await?;
            (self.observer)(Progress::Committed {
                run: lease.run(),
                events: &events,
            });
            lease.context.report_decisions(&self.observer);
            if messages.is_empty() {
                return Ok(());
            }
        }
    }
}

/// Returns a machine that has a claimed run's state but no plan, and so starts no work.
async fn load_machine(lease: &mut LeaseGuard) -> Result<Machine, StoreError> {
    let (state, _) = lease.load().await?;
    Ok(Machine::new(state, Timestamp::now()))
}

/// Returns `undriven` for a run that has work to do now, and otherwise the run's own status.
fn status_without_driver(state: &RunState, undriven: Status) -> Status {
    let is_overdue = state
        .wake_at()
        .is_some_and(|wake_at| wake_at <= Timestamp::now());
    match state.status() {
        Status::Running => undriven,
        Status::Waiting if is_overdue => undriven,
        at_rest => at_rest,
    }
}
