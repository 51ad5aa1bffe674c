//! A lease that is given back, however its driver ends.

use std::sync::Arc;
use std::time::Duration;

use crate::store::{Entry, InboxMessage, Lease, StoreError};
use crate::{RunId, Status, Store};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct LeaseGuard {
    store: Arc<dyn Store>,
    lease: Lease,
    is_held: bool,
}

impl LeaseGuard {
    pub(super) fn new(store: &Arc<dyn Store>, lease: Lease) -> Self {
        Self {
            store: Arc::clone(store),
            lease,
            is_held: true,
        }
    }

    pub(super) fn run(&self) -> &RunId {
        &self.lease.run
    }

    pub(super) fn epoch(&self) -> u32 {
        self.lease.epoch
    }

    /// Appends a last entry. If letters have come meanwhile, the run is left interrupted, for
    /// another to read them.
    pub(super) async fn release(&mut self, last: Entry) -> Result<(), StoreError> {
        if !self.append(last).await?.is_empty() {
            self.append(Entry::of(Status::Interrupted)).await?;
        }
        Ok(())
    }

    pub(super) async fn append(&mut self, entry: Entry) -> Result<Vec<InboxMessage>, StoreError> {
        let status = entry.status;
        let unread = self.store.append(&self.lease, entry).await?;
        self.is_held = status == Status::Running || !unread.is_empty();
        Ok(unread)
    }
}

/// After a failed commit or a dropped future, the run would look driven for as long as this process
/// lives.
impl Drop for LeaseGuard {
    fn drop(&mut self) {
        let Some(Ok(runtime)) = self.is_held.then(tokio::runtime::Handle::try_current) else {
            return;
        };
        let (store, lease) = (Arc::clone(&self.store), self.lease.clone());
        runtime.spawn(async move {
            while let Err(StoreError::Unavailable(_)) =
                store.append(&lease, Entry::of(Status::Interrupted)).await
            {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        });
    }
}
