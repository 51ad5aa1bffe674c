//! Asking a store for a list of runs.

use schemars::JsonSchema;
use serde::Serialize;
use stipule_contracts::{Digest, SkillId};

use crate::{RunId, Status, Timestamp};

/// The conditions that listed runs must all meet, and the page to return.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Keeps the runs whose id starts with this text.
    pub id_prefix: Option<String>,
    /// Keeps the run with this idempotency key.
    pub key: Option<Digest>,
    /// Keeps the runs in which a step waits for a person, whether or not other steps go on.
    /// It replaces the condition on `status`.
    pub is_asking: bool,
    /// Starts the page after the summary with this `number`.
    pub before: Option<i64>,
    /// The largest number of runs to return.
    pub limit: u32,
    /// Says whether shadows are listed.
    pub scope: RunScope,
    /// Keeps the runs of this workflow.
    pub workflow: Option<String>,
    /// Keeps the runs with this stored status. `running` and `interrupted` each give the other
    /// too, since a run whose driver has died is still stored as running.
    pub status: Option<Status>,
    /// Keeps the runs that are pinned to any version of this skill, or to [`ANY_SKILL`](super::ANY_SKILL).
    pub skill: Option<SkillId>,
    /// Keeps the direct forks of this run.
    pub parent: Option<RunId>,
    /// Leaves out the runs that are known to have been idle from this time on.
    pub active_since: Option<Timestamp>,
}

impl Query {
    /// Returns whether the query depends on what a run is pinned to or forked from.
    pub fn needs_index(&self) -> bool {
        self.skill.is_some() || self.parent.is_some()
    }
}

/// The runs that a query looks at.
#[derive(Clone, Debug, Default)]
pub enum RunScope {
    /// All runs but shadows.
    #[default]
    Originals,
    /// All runs, shadows included.
    All,
    /// The shadows of one run.
    ShadowsOf(RunId),
}

/// A run as a list shows it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Summary {
    /// The run's place in the store, which [`Query::before`] takes.
    #[serde(skip)]
    pub number: i64,
    /// The run's id.
    pub id: RunId,
    /// The name of the run's workflow.
    pub workflow: String,
    /// A running run whose driver has died is `interrupted`.
    pub status: Status,
    /// The time at which the run was admitted.
    pub started_at: Timestamp,
    /// Whether the run counts as running although no worker has taken it yet.
    #[serde(skip)]
    pub is_pending: bool,
}
