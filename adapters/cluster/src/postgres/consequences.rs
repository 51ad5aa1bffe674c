//! What the entries of a commit change besides their runs' logs.

use futures::future::{try_join_all, try_join3};
use stipule_engine::RunId;
use stipule_engine::rollout::Sample;
use stipule_engine::store::decisions::DecisionRow;
use stipule_engine::store::{Entry, Feedback, FollowUp, NoticeRouter, Notifier};
use tokio_postgres::Row;

use super::fault::Fault;
use super::transaction::Transaction;
use super::writes::{Write, is_applied};
use super::{blobs, decisions, events, feedback, follow_ups, notices, queues, rollouts};

/// The changes that subscribers must be told of after the commit.
#[derive(Default)]
pub(super) struct Consequences {
    changed_routing: bool,
    stored_notices: bool,
    stored_follow_ups: bool,
    /// The runs that have been offered their turns.
    offered: Vec<RunId>,
}

/// What the writes of a commit say about decisions.
#[derive(Default)]
struct Evidence<'w> {
    decisions: Vec<&'w DecisionRow>,
    samples: Vec<&'w Sample>,
    feedback: Vec<Feedback>,
    /// Whether an entry has feedback on another run, which may have been deleted.
    scores_other_runs: bool,
    follow_ups: Vec<&'w FollowUp>,
}

impl Consequences {
    /// Stores all but the events of the writes that have taken effect. `rows` has the row of each
    /// write, and `driver` is this process's name.
    pub(super) async fn apply(
        transaction: &Transaction,
        router: &NoticeRouter,
        driver: &str,
        writes: &[Write],
        rows: &[Row],
    ) -> Result<Self, Fault> {
        let mut used_blobs = Vec::new();
        let mut evidence = Evidence::default();
        let mut outbox_rows = Vec::new();
        let mut leaving = Vec::new();
        let mut new_listeners = Vec::new();
        for (write, row) in writes.iter().zip(rows) {
            if !is_applied(row) {
                continue;
            }
            if let Write::Finish(finish) = write {
                evidence.feedback.extend_from_slice(&finish.result.feedback);
            }
            let Some(entry) = write.entry() else { continue };

            let run = write.run();
            used_blobs.extend(entry.blobs.iter().map(|digest| (run, digest)));
            if write.is_queued(row) {
                continue;
            }
            evidence.add(run, entry);
            outbox_rows.extend(router.address(&entry.notices));
            leaving.extend(entry.queue_to_leave().map(|queue| (run, queue)));
            if matches!(write, Write::Admit(..)) && !entry.listening.is_empty() {
                let listening = &entry.listening;
                new_listeners.push(events::change_listeners(transaction, run, None, listening));
            }
        }

        try_join_all(new_listeners).await?;
        blobs::tie_to_runs(transaction, &used_blobs).await?;
        let ((), offered, ()) = try_join3(
            notices::add(transaction, &outbox_rows),
            queues::leave(transaction, &leaving),
            decisions::add(transaction, &evidence.decisions),
        )
        .await?;
        Ok(Self {
            stored_notices: !outbox_rows.is_empty(),
            offered,
            ..evidence.store(transaction, router, driver).await?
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
        if self.stored_follow_ups {
            notifier.follow_ups_stored();
        }
        notifier.turns_offered(&self.offered);
    }
}

impl<'w> Evidence<'w> {
    fn add(&mut self, run: &RunId, entry: &'w Entry) {
        self.decisions.extend(&entry.decisions);
        self.samples.extend(&entry.samples);
        self.feedback.extend_from_slice(&entry.feedback);
        self.scores_other_runs |= entry.feedback.iter().any(|given| given.run != *run);
        self.follow_ups.extend(&entry.follow_ups);
    }

    /// Stores the feedback, the samples and the follow-ups. Without any, it sends no statement.
    async fn store(
        mut self,
        transaction: &Transaction,
        router: &NoticeRouter,
        driver: &str,
    ) -> Result<Consequences, Fault> {
        if self.scores_other_runs {
            feedback::retain_stored_runs(transaction, &mut self.feedback).await?;
        }
        // The scores are stored first, so that a sample reaches the guards together with its own.
        feedback::add(transaction, &self.feedback).await?;

        let mut numbers = follow_ups::shadowed_rollouts(&self.follow_ups);
        numbers.extend(self.samples.iter().map(|sample| i64::from(sample.rollout)));
        let mut locked = rollouts::lock_for(transaction, numbers, &self.feedback).await?;

        let mut changed_routing = false;
        if !self.samples.is_empty() || !self.feedback.is_empty() {
            rollouts::add_samples(transaction, &mut locked, &self.samples).await?;
            rollouts::apply_feedback(transaction, &mut locked, &self.feedback).await?;
            changed_routing = rollouts::save(transaction, router, &locked).await?;
        }

        let stored = follow_ups::add(transaction, driver, &locked, &self.follow_ups).await?;
        Ok(Consequences {
            changed_routing,
            stored_follow_ups: stored,
            ..Consequences::default()
        })
    }
}
