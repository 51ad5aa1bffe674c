//! The traits that a store implements, and the rules that all stores share.
//!
//! A [`Store`] is these parts, each with one job:
//!
//! - [`RunLog`] holds the log and the inbox of every run, and says who may write to it.
//! - [`EventLog`] holds external events, and knows which runs listen for them.
//! - [`Queues`] gives runs with one concurrency key their turns.
//! - [`Firings`] holds the firings of triggers.
//! - [`Outbox`] holds notices until they are delivered.
//! - [`Registry`] holds published skills, rollouts and feedback.
//! - [`FollowUps`] holds shadows and judges until their results are stored.
//! - [`DecisionIndex`] has a narrow row for each decision, for reports.
//! - [`AnswerCache`] holds answers that may be used again.
//! - [`BlobStore`] holds bytes outside the log.
//! - [`Maintenance`] deletes runs and checks the store's health.
//! - [`ChangeFeed`] wakes whoever waits for a change.
//!
//! Whatever a method has returned is durable. No method blocks its thread.

mod blobs;
mod cache;
mod changes;
pub mod decisions;
mod error;
mod events;
mod feedback;
mod firings;
mod follow_ups;
pub mod legacy;
mod maintenance;
#[expect(clippy::disallowed_methods, reason = "a store notes when runs end")]
mod memory;
mod notices;
mod pins;
mod query;
mod queues;
mod registry;
mod run_log;
pub mod sampling;
pub mod scores;
mod tables;

use std::fmt::Display;

use serde::de::DeserializeOwned;
use stipule_contracts::Digest;
pub use stipule_rollout::MonitorErrors;
use stipule_source::json;

pub(crate) use self::blobs::admit_run;
pub use self::blobs::{BlobStore, NewBlob, finish_follow_up, put_files};
pub use self::cache::{AnswerCache, NewAnswer};
pub use self::changes::{ChangeFeed, Mark, Notifier, Probe, Subscription, Topic};
use self::decisions::DecisionIndex;
pub use self::error::StoreError;
pub use self::events::{
    EVENT_RETENTION, EventLog, EventQuery, KnownEvent, Listener, Listening, Mismatch, Sending,
    StoredEvent, StoredListener, choose_receivers, event_id, replacement_id, subject_digest,
};
pub use self::feedback::{Feedback, JudgeCost, MONITOR_PREFIX};
pub use self::firings::{
    AddedFiring, Firing, FiringOutcome, FiringQuery, FiringState, Firings, NewFiring,
    PRUNED_FIRING, UnfinishedFirings, firing_digest,
};
pub use self::follow_ups::{
    Finishing, FollowUp, FollowUpKind, FollowUpLease, FollowUpLeases, FollowUpRequest,
    FollowUpResult, FollowUps, StoredFollowUp,
};
pub use self::maintenance::{Deletion, Health, Maintenance, Pruned};
pub use self::memory::MemoryStore;
pub use self::notices::{
    NOTICE_RETENTION, Notice, NoticeKind, NoticeLease, NoticeOutcome, NoticeRoute, NoticeRouter,
    NoticeTopic, Outbox, OutboxRow,
};
pub use self::pins::{ANY_SKILL, PinKind, Pins};
pub use self::query::{Query, RunScope, Summary};
pub use self::queues::{IfBusy, Queue, QueuePlace, Queues};
pub use self::registry::{NewRelease, Publishing, Registry, Release, RolloutChange, RolloutUpdate};
pub use self::run_log::{
    Admitted, Entry, InboxMessage, InboxRequest, Lease, MAX_COMMIT_BYTES, NewRun, RunLog,
    WakeColumns,
};
pub use self::tables::{MAIN_TABLES, Rows, all_tables};
use crate::event::{self, Event};
use crate::{RunId, RunState};

/// A whole store. Any type that has all the parts is one.
pub trait Store:
    RunLog
    + EventLog
    + Queues
    + Firings
    + Outbox
    + Registry
    + FollowUps
    + DecisionIndex
    + AnswerCache
    + BlobStore
    + Maintenance
    + ChangeFeed
{
}

impl<S> Store for S where
    S: RunLog
        + EventLog
        + Queues
        + Firings
        + Outbox
        + Registry
        + FollowUps
        + DecisionIndex
        + AnswerCache
        + BlobStore
        + Maintenance
        + ChangeFeed
{
}

impl dyn Store {
    /// Reads a run's log, and returns its events with the state that they lead to.
    pub async fn history(&self, run: &RunId) -> Result<(RunState, Vec<Event>), StoreError> {
        let mut events = Vec::new();
        for entry in self.entries(run, 0).await? {
            let decoded = event::decode(&entry).map_err(|error| damaged_log(run, error))?;
            events.extend(decoded);
        }

        let Some(state) = RunState::replay(&events) else {
            return Err(damaged_log(run, "its first event is missing"));
        };
        Ok((state, events))
    }

    /// Returns a run's summary, or nothing if the run does not exist.
    pub async fn summary(&self, run: &RunId) -> Result<Option<Summary>, StoreError> {
        let query = Query {
            id_prefix: Some(run.0.clone()),
            scope: RunScope::All,
            limit: 1,
            ..Query::default()
        };
        Ok(self.runs(query).await?.pop())
    }

    /// Reads and parses content that a run is pinned to.
    pub async fn pinned<T: DeserializeOwned>(&self, digest: &Digest) -> Result<T, StoreError> {
        let Some(text) = self.content(digest).await? else {
            let message = format!("the content {digest} is missing");
            return Err(StoreError::Damaged(message));
        };
        json::parse_trusted(&text).map_err(|error| {
            StoreError::Damaged(format!("the content {digest} cannot be read: {error}"))
        })
    }
}

fn damaged_log(run: &RunId, cause: impl Display) -> StoreError {
    StoreError::Damaged(format!("the log of run {run} cannot be read: {cause}"))
}
