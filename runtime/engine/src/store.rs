//! The log of every run, and who may write to it.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stipule_contracts::{Digest, SkillId, Version};
use stipule_rollout::{Rollout, RolloutRouting, Sample};

use crate::event::{self, Event, Response};
use crate::{Path, RunId, RunState, Status, Timestamp};

/// Whatever a method has returned is durable.
#[async_trait]
pub trait Store: Send + Sync {
    /// Stores a run with its first entry, and makes the caller its driver, unless its key is taken.
    /// In a store that workers share, a `pending` entry, here or later, leaves the run to one of
    /// them.
    async fn admit(&self, run: NewRun, entry: Entry) -> Result<Admitted, StoreError>;

    /// Makes the caller the run's driver and fences off earlier ones. Gives nothing while another
    /// lives.
    async fn claim(&self, run: &RunId) -> Result<Option<Lease>, StoreError>;

    /// Appends to the log and gives the unread inbox. If that is empty and the entry's status is
    /// not `running`, the same transaction lets the run go, so that no letter is ever left without
    /// a reader. `interrupted` lets it go in any case, and gives no letters: the run is then
    /// [due](Self::due).
    async fn append(&self, lease: &Lease, entry: Entry) -> Result<Vec<InboxMessage>, StoreError>;

    /// Leaves a request for whoever drives the run, now or next.
    async fn post(&self, run: &RunId, request: &Request) -> Result<(), StoreError>;

    async fn inbox(&self, run: &RunId) -> Result<Vec<InboxMessage>, StoreError>;

    /// A run's entries in order, less the first `skipped`.
    async fn entries(&self, run: &RunId, skipped: u32) -> Result<Vec<String>, StoreError>;

    async fn content(&self, digest: &Digest) -> Result<Option<String>, StoreError>;

    /// One page of runs, newest first.
    async fn runs(&self, query: Query) -> Result<Vec<Summary>, StoreError>;

    /// The runs that have no living driver and need one: those that are interrupted, have letters,
    /// or wait for something whose time is up by `now`. Oldest first.
    async fn due(&self, now: Timestamp) -> Result<Vec<RunId>, StoreError>;

    /// Every published version of every skill, oldest first.
    async fn releases(&self) -> Result<Vec<Release>, StoreError>;

    /// Stores a version with its definition, provided that its skill still has just `earlier`
    /// others.
    async fn publish(
        &self,
        release: Release,
        definition: String,
        earlier: usize,
    ) -> Result<bool, StoreError>;

    /// Of every rollout, oldest first.
    async fn courses(&self) -> Result<Vec<RolloutRouting>, StoreError>;

    async fn rollout(&self, number: u32) -> Result<Rollout, StoreError>;

    /// Changes a skill's rollouts in one transaction, unless `change` refuses. One with the number
    /// 0 is new.
    async fn change_rollouts(
        &self,
        skill: &SkillId,
        change: RolloutChange,
    ) -> Result<Result<(), String>, StoreError>;

    /// Stores all of it or none. The first score of a sample for each metric goes to its rollout's
    /// guards, if that is live. Gives how many did.
    async fn give_feedback(&self, feedback: Vec<Feedback>) -> Result<usize, StoreError>;

    /// Oldest first.
    async fn feedback(&self, run: &RunId) -> Result<Vec<Feedback>, StoreError>;

    /// The answer under a key, if it was stored at `since` or later.
    async fn cached_answer(
        &self,
        key: &Digest,
        since: Timestamp,
    ) -> Result<Option<String>, StoreError>;

    /// Stores an answer, and forgets those that have expired by `now`.
    async fn cache_answer(
        &self,
        key: Digest,
        answer: String,
        now: Timestamp,
        expiry: Timestamp,
    ) -> Result<(), StoreError>;

    /// Deletes the runs that had ended by `before`, with their shadows and feedback, and content
    /// that nothing else uses.
    async fn prune(&self, before: Timestamp) -> Result<Pruned, StoreError>;

    /// Reads all of the store for damage, tries a write, and says how it stands.
    async fn examine(&self) -> Result<String, StoreError>;
}

/// It is given them oldest first.
pub type RolloutChange = Box<dyn FnOnce(&mut Vec<Rollout>) -> Result<(), String> + Send>;

impl dyn Store {
    pub async fn history(&self, run: &RunId) -> Result<(RunState, Vec<Event>), StoreError> {
        let damaged = |why: &dyn std::fmt::Display| {
            StoreError::Damaged(format!("the log of run {run} cannot be read: {why}"))
        };
        let mut events = Vec::new();
        for entry in self.entries(run, 0).await? {
            events.extend(event::decode(&entry).map_err(|error| damaged(&error))?);
        }
        Ok((
            RunState::replay(&events).ok_or_else(|| damaged(&"it has no beginning"))?,
            events,
        ))
    }

    /// Returns how a run stands, unless it does not exist.
    pub async fn summary(&self, run: &RunId) -> Result<Option<Summary>, StoreError> {
        let query = Query {
            id_prefix: Some(run.0.clone()),
            among: Among::All,
            limit: 1,
            ..Query::default()
        };
        Ok(self.runs(query).await?.pop())
    }

    /// Content that a run is pinned to.
    pub async fn pinned<T: serde::de::DeserializeOwned>(
        &self,
        digest: &Digest,
    ) -> Result<T, StoreError> {
        let text = self
            .content(digest)
            .await?
            .ok_or_else(|| StoreError::Damaged(format!("the content {digest} is missing")))?;
        stipule_contracts::json::parse_trusted(&text).map_err(|error| {
            StoreError::Damaged(format!("the content {digest} cannot be read: {error}"))
        })
    }
}

#[derive(Clone, Debug)]
pub struct NewRun {
    pub id: RunId,
    pub workflow: String,
    pub started_at: Timestamp,
    /// No two runs have the same.
    pub key: Option<Digest>,
    pub shadow_of: Option<RunId>,
    /// What the run is pinned to. Runs share it.
    pub contents: Arc<[(Digest, String)]>,
}

#[derive(Clone, Debug)]
pub enum Admitted {
    New(Lease),
    Known(RunId),
}

/// The right to append to a run's log, until its epoch is raised.
#[derive(Clone, Debug)]
pub struct Lease {
    pub run: RunId,
    pub epoch: u32,
}

/// One commit.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Encoded events, if there are any.
    pub events: Option<String>,
    pub status: Status,
    /// The number of the last letter that these events answer.
    pub read_up_to: Option<i64>,
    /// Set while any step waits for a person: when the first one's time is up, which may be
    /// [never](Timestamp::NEVER). An `interrupted` entry leaves it as it was.
    pub wake_at: Option<Timestamp>,
    /// Each that is its key's first goes to its rollout's guards.
    pub samples: Vec<Sample>,
}

impl Entry {
    /// One that says only how the run stands.
    pub fn of(status: Status) -> Self {
        Self {
            events: None,
            status,
            read_up_to: None,
            wake_at: None,
            samples: Vec::new(),
        }
    }
}

/// A score for one decision, from 0 for bad to 1 for good.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Feedback {
    #[serde(skip)]
    pub run: RunId,
    #[serde(skip)]
    pub step: Path,
    pub metric: String,
    pub value: f64,
    pub at: Timestamp,
    pub by: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct InboxMessage {
    pub number: i64,
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Cancel {
        by: String,
    },
    /// That run is a fork of this one. It is recorded even if this one has ended.
    Fork {
        run: RunId,
    },
    /// It names the exact wait, so that it cannot answer a later one of the same step.
    Answer {
        path: Path,
        wait: u32,
        response: Response,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Query {
    pub id_prefix: Option<String>,
    pub key: Option<Digest>,
    /// Only runs in which a step waits for a person, whether or not others go on.
    pub is_asking: bool,
    /// Go on after the summary with this `number`.
    pub before: Option<i64>,
    pub limit: u32,
    pub among: Among,
    pub workflow: Option<String>,
    /// As it is stored, so `running` and `interrupted` each give the other too.
    pub status: Option<Status>,
    /// Only runs whose first entry has this text in it.
    pub mentioning: Option<String>,
    /// Leaves out runs that are known to have been idle from then on.
    pub active_since: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub enum Among {
    /// All but shadows.
    #[default]
    Originals,
    All,
    ShadowsOf(RunId),
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Summary {
    #[serde(skip)]
    pub number: i64,
    pub id: RunId,
    pub workflow: String,
    /// A running run whose driver has died is `interrupted`.
    pub status: Status,
    pub started_at: Timestamp,
    /// It counts as running, but no worker has taken it yet.
    #[serde(skip)]
    pub is_pending: bool,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Release {
    pub id: SkillId,
    pub version: Version,
    pub digest: Digest,
    pub owner: Option<String>,
    pub published_at: Timestamp,
    pub published_by: String,
    /// Whether references resolve to it. At most one version in a line is. The store has it as it
    /// was at publication.
    #[serde(rename = "stable")]
    pub is_stable: bool,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another process has taken it over")]
    Fenced,
    #[error("the store is damaged: {0}")]
    Damaged(String),
    #[error(
        "the store has format {found}, but this stipule reads only up to {known}; upgrade stipule"
    )]
    TooNew { found: u32, known: u32 },
    #[error("{0}")]
    Unavailable(String),
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Pruned {
    pub runs: u64,
    pub freed_bytes: u64,
}

/// What every store holds, in the same columns.
pub const TABLES: [&str; 9] = [
    "runs", "entries", "inbox", "contents", "releases", "rollouts", "samples", "feedback",
    "answers",
];

/// Some rows of a table, on their way from one store to another.
pub struct Rows {
    pub table: &'static str,
    /// A list of objects, by the columns' names.
    pub json: String,
}
