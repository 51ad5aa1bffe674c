//! The firings of triggers, each of which is stored before anything is started for it.

use std::str::FromStr;

use async_trait::async_trait;
use serde_json::Value;
use stipule_contracts::Digest;

use super::StoreError;
use crate::{RunId, Timestamp};

/// A failed firing that is pruned counts as skipped from then on, for this reason. Its own reason
/// may quote its payload.
pub const PRUNED_FIRING: &str = "it had failed, and its payload was pruned";

/// The part of a store that holds firings.
#[async_trait]
pub trait Firings: Send + Sync {
    /// Stores a pending firing, unless its trigger has one with its id. After a lost connection, a
    /// firing that this very call has stored may be reported as known.
    async fn add_firing(&self, firing: NewFiring) -> Result<AddedFiring, StoreError>;

    /// Records what has become of a firing. Returns false if [`FiringOutcome::replaces`] says that
    /// its present state stands, or if there is no such firing. After a lost connection, that state
    /// may be the one that this very call has recorded.
    async fn settle_firing(&self, number: i64, outcome: FiringOutcome) -> Result<bool, StoreError>;

    /// Returns one page of firings, without their payloads.
    async fn firings(&self, query: FiringQuery) -> Result<Vec<Firing>, StoreError>;

    /// Returns the payload of a pending or failed firing. Other firings have none.
    async fn firing_payload(&self, number: i64) -> Result<Option<Value>, StoreError>;

    /// Returns how many of a trigger's firings are pending or have failed.
    async fn unfinished_firings(&self, trigger: &str) -> Result<UnfinishedFirings, StoreError>;

    /// Returns since when a trigger's schedule has been served. That is `now` if the store does not
    /// know the trigger, or knows it with another `schedule`, which is any text that describes it.
    async fn serve_schedule(
        &self,
        trigger: &str,
        schedule: &str,
        now: Timestamp,
    ) -> Result<Timestamp, StoreError>;
}

/// A firing on its way into the store.
#[derive(Clone, Debug)]
pub struct NewFiring {
    /// The name of the trigger.
    pub trigger: String,
    /// What tells the firing from the trigger's others, such as a delivery's id. Any text will do.
    pub id: String,
    /// The time at which the trigger fired.
    pub fired_at: Timestamp,
    /// All that is needed to finish the firing.
    pub payload: Value,
    /// The stored blobs that the payload names. They are kept for as long as the payload is.
    pub files: Vec<Digest>,
    /// The time from which the id need not be remembered. It is [never](Timestamp::NEVER) for an id
    /// that may come again at any time. A firing that still has its payload is not forgotten.
    pub forget_at: Timestamp,
}

/// The outcome of adding a firing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddedFiring {
    /// The firing that the store has under the id.
    pub firing: Firing,
    /// Whether this call has stored it.
    pub is_new: bool,
}

/// A stored firing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Firing {
    /// The firing's place in the store. A later firing has a higher one, and none is used twice.
    pub number: i64,
    /// The name of the trigger.
    pub trigger: String,
    /// The firing's id.
    pub id: String,
    /// The time at which the trigger fired.
    pub fired_at: Timestamp,
    /// What has become of the firing.
    pub state: FiringState,
    /// The run that it has started, unless that has been deleted.
    pub run: Option<RunId>,
    /// Why it has failed or was skipped.
    pub reason: Option<String>,
}

/// What has become of a firing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FiringState {
    /// Nothing has yet, and any server may finish it.
    Pending,
    /// It has started a run.
    Started,
    /// It has sent an event.
    Sent,
    /// The trigger's `when` was false.
    Filtered,
    /// It was left out on purpose, as when a schedule's last run is unfinished.
    Skipped,
    /// It could not be finished, and may be fired again.
    Failed,
}

/// The new state of a firing.
#[derive(Clone, Debug)]
pub struct FiringOutcome {
    /// The state. `Pending` puts a failed firing up for another try.
    pub state: FiringState,
    /// The run that was started.
    pub run: Option<RunId>,
    /// Why the firing has failed or was skipped.
    pub reason: Option<String>,
}

/// The conditions that listed firings must all meet, and the page to return.
#[derive(Clone, Debug, Default)]
pub struct FiringQuery {
    /// Keeps the firings of this trigger.
    pub trigger: Option<String>,
    /// Keeps the firing with this id. It needs a `trigger`.
    pub id: Option<String>,
    /// Keeps the firings in this state.
    pub state: Option<FiringState>,
    /// Lists the oldest firing first, and not the newest.
    pub is_oldest_first: bool,
    /// Starts the page after the firing with this `number`.
    pub after: Option<i64>,
    /// The largest number of firings to return.
    pub limit: u32,
}

/// The numbers of a trigger's firings that have not been finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UnfinishedFirings {
    /// The number of pending firings.
    pub pending: u64,
    /// The number of failed firings.
    pub failed: u64,
}

impl NewFiring {
    /// Returns the firing as it is once it has been stored under this number.
    pub fn stored_as(&self, number: i64) -> Firing {
        Firing {
            number,
            trigger: self.trigger.clone(),
            id: self.id.clone(),
            fired_at: self.fired_at,
            state: FiringState::Pending,
            run: None,
            reason: None,
        }
    }
}

impl FiringState {
    const ALL: [Self; 6] = [
        Self::Pending,
        Self::Started,
        Self::Sent,
        Self::Filtered,
        Self::Skipped,
        Self::Failed,
    ];

    /// Returns the name that the state is stored and shown with.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Started => "started",
            Self::Sent => "sent",
            Self::Filtered => "filtered",
            Self::Skipped => "skipped",
            Self::Failed => "failed",
        }
    }

    /// Returns whether a firing in this state keeps its payload and its files.
    pub fn keeps_payload(self) -> bool {
        matches!(self, Self::Pending | Self::Failed)
    }
}

impl FromStr for FiringState {
    type Err = StoreError;

    fn from_str(stored: &str) -> Result<Self, StoreError> {
        for state in Self::ALL {
            if state.name() == stored {
                return Ok(state);
            }
        }
        let message = format!("a firing has the unknown state `{stored}`");
        Err(StoreError::Damaged(message))
    }
}

impl FiringOutcome {
    /// Makes an outcome that has only a state.
    pub fn of(state: FiringState) -> Self {
        Self {
            state,
            run: None,
            reason: None,
        }
    }

    /// Returns whether this outcome is recorded for a firing that is in the state `stored`.
    ///
    /// Two servers may finish one firing and disagree. If one of them has started a run or sent an
    /// event, then that has happened, whatever the other has concluded.
    pub fn replaces(&self, stored: FiringState) -> bool {
        match stored {
            FiringState::Pending | FiringState::Failed => true,
            FiringState::Started | FiringState::Sent => false,
            FiringState::Filtered | FiringState::Skipped => {
                matches!(self.state, FiringState::Started | FiringState::Sent)
            }
        }
    }
}

/// Returns the form in which a firing's trigger and id are indexed.
pub fn firing_digest(trigger: &str, id: &str) -> Digest {
    Digest::of(&serde_json::json!([trigger, id]))
}
