//! What the entries of a commit change besides their runs' logs.

use futures::future::try_join_all;
use stipule_engine::RunId;
use stipule_engine::store::{NoticeRouter, Notifier};
use tokio_postgres::Row;

use super::fault::Fault;
use super::transaction::Transaction;
use super::writes::{Write, is_applied};
use super::{blobs, events, notices, queues, rollouts};

/// The changes that subscribers must be told of after the commit.
pub(super) struct Consequences {
    changed_routing: bool,
    stored_notices: bool,
    /// The runs that have been offered their turns.
    offered: Vec<RunId>,
}

impl Consequences {
    /// Stores the blobs, the samples, the notices and the freed turns of the writes that have taken
    /// effect, and the listeners of new runs. `rows` has the row of each write.
    pub(super) async fn apply(
        transaction: &Transaction,
        router: &NoticeRouter,
        writes: &[Write],
        rows: &[Row],
    ) -> Result<Self, Fault> {
        let mut used_blobs = Vec::new();
        let mut samples = Vec::new();
        let mut outbox_rows = Vec::new();
        let mut leaving = Vec::new();
        let mut new_listeners = Vec::new();
        for (write, row) in writes.iter().zip(rows) {
            let Some(entry) = write.entry() else { continue };
            if !is_applied(row) {
                continue;
            }

            let run = write.run();
            used_blobs.extend(entry.blobs.iter().map(|digest| (run, digest)));
            if write.is_queued(row) {
                continue;
            }
            samples.extend(&entry.samples);
            outbox_rows.extend(router.address(&entry.notices));
            leaving.extend(entry.queue_to_leave().map(|queue| (run, queue)));
            if matches!(write, Write::Admit(..)) && !entry.listening.is_empty() {
                let listening = &entry.listening;
                new_listeners.push(events::change_listeners(transaction, run, None, listening));
            }
        }

        try_join_all(new_listeners).await?;
        blobs::tie_to_runs(transaction, &used_blobs).await?;
        notices::add(transaction, &outbox_rows).await?;
        Ok(Self {
            stored_notices: !outbox_rows.is_empty(),
            offered: queues::leave(transaction, &leaving).await?,
            changed_routing: rollouts::add_samples(transaction, router, &samples).await?,
        })
    }

    /// Wakes the subscribers, now that the writes have been committed.
    pub(super) fn notify(&self, notifier: &Notifier) {
        if self.changed_routing {
            notifier.registry_changed();
        }
        if self.stored_notices {
            notifier.notices_due();
        }
        notifier.turns_offered(&self.offered);
    }
}
