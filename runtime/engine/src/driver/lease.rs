//! A lease that is given back, however its driver ends.

use std::sync::Arc;
use std::time::Duration;

use super::entries::{EntryContext, queue_of};
use crate::event::Event;
use crate::store::{Entry, InboxMessage, Lease, StoreError};
use crate::{RunId, RunState, Status, Store};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Holds a run's lease, and leaves the run interrupted if it is dropped before it has released it.
pub(super) struct LeaseGuard {
    store: Arc<dyn Store>,
    lease: Lease,
    is_held: bool,
    pub(super) context: EntryContext,
}

impl LeaseGuard {
    /// Guards the lease of a run that has just been stored with this status. Any status but
    /// `running` has released the run already.
    pub(super) fn new(store: &Arc<dyn Store>, lease: Lease, status: Status) -> Self {
        Self {
            store: Arc::clone(store),
            lease,
            is_held: status == Status::Running,
            context: EntryContext::default(),
        }
    }

    /// Claims a run. Returns nothing if it has a living driver.
    pub(super) async fn claim(
        store: &Arc<dyn Store>,
        run: &RunId,
    ) -> Result<Option<Self>, StoreError> {
        let Some(lease) = store.claim(run).await? else {
            tracing::debug!(%run, "another live process is driving the run");
            return Ok(None);
        };
        tracing::debug!(%run, epoch = lease.epoch, "claimed a run");
        Ok(Some(Self::new(store, lease, Status::Running)))
    }

    pub(super) fn run(&self) -> &RunId {
        &self.lease.run
    }

    pub(super) fn epoch(&self) -> u32 {
        self.lease.epoch
    }

    /// Reads the log of a run that has just been claimed, and returns its state and its events.
    pub(super) async fn load(&mut self) -> Result<(RunState, Vec<Event>), StoreError> {
        let (state, events) = self.store.history(self.run()).await?;
        self.context = EntryContext::after(&events, &state);
        Ok((state, events))
    }

    /// Returns whether the run may do any work: it is in no queue, or its turn has come. A run that
    /// has left its queue joins it again.
    pub(super) async fn take_turn(&self, state: &RunState) -> Result<bool, StoreError> {
        match queue_of(&state.header) {
            Some(queue) => self.store.take_turn(&self.lease, &queue).await,
            None => Ok(true),
        }
    }

    /// Appends an entry, and returns the unread messages.
    pub(super) async fn append(&mut self, entry: Entry) -> Result<Vec<InboxMessage>, StoreError> {
        let status = entry.status;
        let appended = self.store.append(&self.lease, entry).await;
        if let Err(StoreError::Fenced) = appended {
            tracing::warn!(run = %self.run(), epoch = self.epoch(), "this driver is fenced off");
        }

        let unread = appended?;
        self.is_held = status == Status::Running || !unread.is_empty();
        Ok(unread)
    }

    /// Appends a last entry. If messages have arrived meanwhile, the run is left interrupted, so
    /// that another driver reads them.
    pub(super) async fn release(&mut self, last: Entry) -> Result<(), StoreError> {
        let unread = self.append(last).await?;
        if !unread.is_empty() {
            self.append(Entry::of(Status::Interrupted)).await?;
        }
        Ok(())
    }
}

/// Without this, a failed commit or a dropped future would leave the run looking driven for as long
/// as this process lives.
impl Drop for LeaseGuard {
    fn drop(&mut self) {
        if self.is_held
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(interrupt(Arc::clone(&self.store), self.lease.clone()));
        }
    }
}

/// Releases a run as interrupted, as soon as the store can be reached.
async fn interrupt(store: Arc<dyn Store>, lease: Lease) {
    tracing::debug!(run = %lease.run, epoch = lease.epoch, "leaving a run interrupted");
    loop {
        let released = store.append(&lease, Entry::of(Status::Interrupted)).await;
        if !matches!(released, Err(StoreError::Unavailable(_))) {
            return;
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}
