//! The index of decisions, from which reports are made without reading any log.
//!
//! The index has a row for each decision of a skill, and one for each payment that no such row
//! holds. It has no run data, so its rows stay when their runs are deleted.

mod indexer;
mod row;
mod scores;
mod totals;

use std::collections::BTreeMap;

use async_trait::async_trait;
use stipule_contracts::SkillId;

pub use self::indexer::DecisionIndexer;
pub use self::row::{DecisionRow, RowKind, Series, SeriesId, StoredRow, judge_position};
pub use self::scores::{RowScores, scored_steps};
pub use self::totals::{Period, RowGroup, RowGrouper, RowToGroup};
use super::StoreError;
use crate::{RunId, Timestamp};

/// The part of a store that indexes decisions. Rows arrive with an [`Entry`](super::Entry), and
/// scores and the cost of judges arrive with feedback.
#[async_trait]
pub trait DecisionIndex: Send + Sync {
    /// Returns every series that has rows.
    async fn decision_series(&self) -> Result<Vec<(SeriesId, Series)>, StoreError>;

    /// Returns the totals of the rows in a period, in no order.
    async fn decision_totals(&self, period: Period) -> Result<Vec<RowGroup>, StoreError>;

    /// Returns the latest runs of a workflow that have all their decisions in the index: they have
    /// succeeded, and are neither forks nor shadows.
    async fn whole_runs(&self, workflow: &str, limit: u32) -> Result<Vec<RunId>, StoreError>;

    /// Returns all the rows of some runs, in no order.
    async fn decision_rows(&self, runs: Vec<RunId>) -> Result<Vec<StoredRow>, StoreError>;

    /// Returns the latest rows of some series since a time, newest first.
    async fn latest_decision_rows(
        &self,
        series: Vec<SeriesId>,
        since: Timestamp,
        limit: u32,
    ) -> Result<Vec<StoredRow>, StoreError>;

    /// Returns one page of the runs that may have such a decision, newest first. The index knows
    /// only decisions that have ended, so unfinished runs are always among them.
    async fn runs_with_decisions(
        &self,
        query: DecisionQuery,
    ) -> Result<Vec<NumberedRun>, StoreError>;

    /// Returns one page of the runs that an older version has admitted and that are not indexed,
    /// newest first. Their numbers are lower than `before`.
    async fn unindexed_runs(&self, before: i64, limit: u32)
    -> Result<Vec<NumberedRun>, StoreError>;

    /// Stores those of the rows that are new, and notes that the `complete` runs are indexed.
    async fn index_runs(
        &self,
        rows: Vec<DecisionRow>,
        complete: Vec<RunId>,
    ) -> Result<(), StoreError>;
}

/// A run with its place among all runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NumberedRun {
    /// The run's number. A later run has a higher one.
    pub number: i64,
    /// The run's id.
    pub id: RunId,
}

/// What a run's decision must be like for the run to be found.
#[derive(Clone, Debug)]
pub struct DecisionQuery {
    /// The series that the decision may be in.
    pub series: Vec<SeriesId>,
    /// A skill that the run uses. A store may ignore this.
    pub skill: Option<SkillId>,
    /// The earliest time at which the decision may have ended.
    pub since: Timestamp,
    /// The time before which the decision must have ended.
    pub until: Timestamp,
    /// A score that the decision must have.
    pub score: Option<ScoreRange>,
    /// Only runs with a lower number than this are found.
    pub before: i64,
    /// The most runs to return.
    pub limit: u32,
}

/// The scores of one metric between two bounds, which are both included.
#[derive(Clone, Debug, PartialEq)]
pub struct ScoreRange {
    /// The name of the metric.
    pub metric: String,
    /// The lowest score in the range.
    pub min: f64,
    /// The highest score in the range.
    pub max: f64,
}

impl ScoreRange {
    /// Returns whether a decision has a score in the range.
    pub fn admits(&self, scores: &BTreeMap<String, f64>) -> bool {
        let score = scores.get(&self.metric);
        score.is_some_and(|score| (self.min..=self.max).contains(score))
    }
}
