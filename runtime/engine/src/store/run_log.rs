//! The log and the inbox of every run, and who may write to them.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use stipule_contracts::Digest;
use stipule_rollout::Sample;

use super::decisions::DecisionRow;
use super::{
    Feedback, FollowUp, IfBusy, Listening, Notice, Pins, Query, Queue, StoreError, Summary,
};
use crate::event::{ExternalEvent, HumanResponse};
use crate::{Path, RunId, Status, Timestamp};

/// Every store refuses a commit that is larger than this.
pub const MAX_COMMIT_BYTES: usize = 1_000_000_000;

/// The part of a store that holds runs.
#[async_trait]
pub trait RunLog: Send + Sync {
    /// Stores a run with its first entry, and makes the caller its driver, unless its key is taken.
    ///
    /// In a store that workers share, a `pending` entry, here or later, leaves the run to one of
    /// them.
    ///
    /// If the entry names a queue, the run joins it. Without a free turn, [`NewRun::if_busy`]
    /// applies.
    async fn admit(&self, run: NewRun, entry: Entry) -> Result<Admitted, StoreError>;

    /// Makes the caller the run's driver, and fences off earlier ones. Returns nothing while
    /// another driver lives.
    async fn claim(&self, run: &RunId) -> Result<Option<Lease>, StoreError>;

    /// Appends to the log, and returns the unread messages.
    ///
    /// If there are none and the entry's status is not `running`, the same transaction releases
    /// the run. So no message is ever left without a reader. An `interrupted` entry releases the
    /// run in any case and returns no messages, because the run is then [due](Self::due).
    async fn append(&self, lease: &Lease, entry: Entry) -> Result<Vec<InboxMessage>, StoreError>;

    /// Leaves a request for whoever drives the run, now or next.
    ///
    /// The inbox is the only way to reach a run from outside. It takes a request whatever the run
    /// is doing, so a request can arrive before the step that will wait for it. After a lost
    /// connection, a request may arrive twice.
    async fn post(&self, run: &RunId, request: &InboxRequest) -> Result<(), StoreError>;

    /// Returns a run's unread messages, oldest first.
    async fn inbox(&self, run: &RunId) -> Result<Vec<InboxMessage>, StoreError>;

    /// Returns a run's entries in order, without the first `skipped`.
    async fn entries(&self, run: &RunId, skipped: u32) -> Result<Vec<String>, StoreError>;

    /// Returns a text that a run or a release is pinned to.
    async fn content(&self, digest: &Digest) -> Result<Option<String>, StoreError>;

    /// Returns one page of runs, newest first.
    async fn runs(&self, query: Query) -> Result<Vec<Summary>, StoreError>;

    /// Returns the runs that need a driver and have no living one, oldest first. Such a run is
    /// interrupted, has unread messages, has been offered its turn, or waits and has a wake-up
    /// time of `now` or earlier.
    async fn due(&self, now: Timestamp) -> Result<Vec<RunId>, StoreError>;
}

/// A run on its way into the store.
#[derive(Clone, Debug)]
pub struct NewRun {
    /// The run's id.
    pub id: RunId,
    /// The name of the run's workflow.
    pub workflow: String,
    /// The time at which the run is admitted.
    pub started_at: Timestamp,
    /// The idempotency key. No two runs have the same.
    pub key: Option<Digest>,
    /// The run that this one is a shadow of.
    pub shadow_of: Option<RunId>,
    /// The run that this one is a fork of.
    pub parent: Option<RunId>,
    /// What the run is pinned to.
    pub pins: Arc<Pins>,
    /// What to do if the first entry names a queue that has no free turn.
    pub if_busy: IfBusy,
}

impl NewRun {
    /// Makes a run that has no key, no relatives and no pins.
    pub fn new(id: RunId, workflow: String, started_at: Timestamp) -> Self {
        Self {
            id,
            workflow,
            started_at,
            key: None,
            shadow_of: None,
            parent: None,
            pins: Arc::default(),
            if_busy: IfBusy::default(),
        }
    }

    /// Returns the entry to store in place of `first` when the queue has no free turn, and `holder`
    /// is its first run.
    pub fn queued_entry(&self, first: &Entry, holder: RunId) -> Result<Entry, StoreError> {
        let IfBusy::Wait(events) = &self.if_busy else {
            let workflow = self.workflow.clone();
            return Err(StoreError::QueueBusy { workflow, holder });
        };
        Ok(Entry {
            events: Some(events.clone()),
            blobs: first.blobs.clone(),
            queue: first.queue.clone(),
            ..Entry::of(Status::Queued)
        })
    }
}

/// The outcome of admitting a run.
#[derive(Clone, Debug)]
pub enum Admitted {
    /// The run is stored, and the caller has this lease on it.
    New(Lease),
    /// The run is stored, and waits for its turn without a driver.
    Queued(RunId),
    /// This run has the same key, so nothing was stored.
    Known(RunId),
}

/// The right to append to a run's log, until the run's epoch is raised.
#[derive(Clone, Debug)]
pub struct Lease {
    /// The run that may be appended to.
    pub run: RunId,
    /// The run's epoch when the lease was given. It is 1 at admission, and each claim raises it.
    pub epoch: u32,
}

/// What one commit changes in one run.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The encoded events, if there are any. A store never looks inside them.
    pub events: Option<String>,
    /// The run's status after these events.
    pub status: Status,
    /// The number of the last message that these events answer.
    pub read_up_to: Option<i64>,
    /// The earliest time at which the run must be woken, for any reason.
    pub wake_at: Option<Timestamp>,
    /// Whether any step waits for a person.
    pub is_asking: bool,
    /// What these events add to the index of decisions.
    pub decisions: Vec<DecisionRow>,
    /// The decisions under a rollout that these events end.
    pub samples: Vec<Sample>,
    /// Scores that come with these events, for decisions of this run or of another. Those for a
    /// run that has been deleted are left out.
    pub feedback: Vec<Feedback>,
    /// The work that is to follow the decisions that these events end.
    pub follow_ups: Vec<FollowUp>,
    /// The stored blobs that the run uses from now on.
    pub blobs: Vec<Digest>,
    /// What changes about the events that the run waits for. An entry that ends a run must stop all
    /// its listeners.
    pub listening: Listening,
    /// The run's queue. The run joins it with its first entry, and leaves it with one that ends it.
    pub queue: Option<Queue>,
    /// What people are to be told of these events.
    pub notices: Vec<Notice>,
}

impl Entry {
    /// Makes an entry that has only a status.
    pub fn of(status: Status) -> Self {
        Self {
            events: None,
            status,
            read_up_to: None,
            wake_at: None,
            is_asking: false,
            decisions: Vec::new(),
            samples: Vec::new(),
            feedback: Vec::new(),
            follow_ups: Vec::new(),
            blobs: Vec::new(),
            listening: Listening::default(),
            queue: None,
            notices: Vec::new(),
        }
    }

    /// Returns the queue that the run leaves with this entry.
    pub fn queue_to_leave(&self) -> Option<&Queue> {
        if self.status.has_ended() {
            self.queue.as_ref()
        } else {
            None
        }
    }

    /// Returns `wake_at` and `is_asking` as they are stored.
    ///
    /// A store ignores them when an `interrupted` entry is appended, because a driver that gives
    /// up after a failed commit does not know what the log says.
    pub fn clock(&self) -> WakeColumns {
        if self.is_asking {
            return WakeColumns {
                wake_at: Some(self.wake_at.unwrap_or(Timestamp::NEVER)),
                asks_nobody: false,
            };
        }
        WakeColumns {
            wake_at: self.wake_at,
            asks_nobody: self.wake_at.is_some(),
        }
    }
}

/// The two columns that say what a run waits for.
///
/// Released versions have only `wake_at`, and set it exactly while a person is asked. The second
/// column marks the exception, so their rows are right as they are, also while they go on writing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WakeColumns {
    /// The time at which the run must be woken. It is [never](Timestamp::NEVER) for a run that
    /// asks a person and has no deadline.
    pub wake_at: Option<Timestamp>,
    /// Whether the run has a `wake_at` although no step waits for a person.
    pub asks_nobody: bool,
}

/// A request in a run's inbox.
#[derive(Clone, Debug, PartialEq)]
pub struct InboxMessage {
    /// The message's number. A later message has a higher one, and none is used twice.
    pub number: i64,
    /// What the run is asked to do.
    pub request: InboxRequest,
}

/// What a run can be asked from outside. This type is part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InboxRequest {
    /// Cancels the run.
    Cancel {
        /// The user who cancels it.
        by: String,
    },
    /// Records a fork of the run, even if the run has ended.
    Fork {
        /// The fork's id.
        run: RunId,
    },
    /// Answers a step that waits for a person.
    Answer {
        /// The step that waits.
        path: Path,
        /// The number of the wait, so that this cannot answer a later wait of the same step.
        wait: u32,
        /// The person's answer.
        response: HumanResponse,
    },
    /// Puts an external event in the run's mailbox, from which a wait takes it now or later.
    Event(ExternalEvent),
}
