//! The queues in which runs with one concurrency key take turns.
//!
//! A store gives turns in order of arrival, in the transaction that admits a run or ends one. A run
//! holds its turn until it ends, so a run that can be deleted holds none.
//!
//! Until a run has taken its turn, it is stored as `queued` whenever a driver leaves it unfinished.
//! A run that has been offered its turn is [due](super::RunLog::due).

use async_trait::async_trait;
use serde_json::json;
use stipule_contracts::Digest;

use super::{Lease, StoreError};
use crate::RunId;

/// The part of a store that holds queues.
#[async_trait]
pub trait Queues: Send + Sync {
    /// Takes the run's turn if it has come, and returns whether the run holds it. A run that is not
    /// in the queue, such as a failed one, joins at the end.
    async fn take_turn(&self, lease: &Lease, queue: &Queue) -> Result<bool, StoreError>;

    /// Returns where a run stands in its queue, or nothing if it is in none.
    async fn queue_place(&self, run: &RunId) -> Result<Option<QueuePlace>, StoreError>;
}

/// The queue of one workflow and one concurrency key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Queue {
    /// The name under which the queue is stored.
    pub id: Digest,
    /// The run gets its turn once fewer than this many others have theirs.
    pub limit: u32,
}

impl Queue {
    /// Returns the queue of a workflow's runs that have this key.
    pub fn new(workflow: &str, key: &str, limit: u32) -> Self {
        Self {
            id: Digest::of(&json!([workflow, key])),
            limit,
        }
    }
}

/// What a store does with a new run whose queue has no free turn.
#[derive(Clone, Debug, Default)]
pub enum IfBusy {
    /// It stores nothing, and fails with [`StoreError::QueueBusy`].
    #[default]
    Reject,
    /// It stores the run as `queued`, with these encoded events in place of its first entry.
    Wait(String),
}

/// Where a run stands in its queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueuePlace {
    /// Whether the run's turn has come.
    pub has_turn: bool,
    /// The other runs whose turn has come, oldest first.
    pub holders: Vec<RunId>,
    /// The number of runs that wait for their turn ahead of this one.
    pub ahead: u64,
}
