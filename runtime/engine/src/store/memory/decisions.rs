//! The index of decisions in the in-memory store.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;

use super::{Data, MemoryStore};
use crate::store::decisions::{
    DecisionIndex, DecisionQuery, DecisionRow, NumberedRun, Period, RowGroup, RowGrouper, RowKind,
    RowScores, RowToGroup, Series, SeriesId, StoredRow, judge_position,
};
use crate::store::{Feedback, StoreError};
use crate::{Path, RunId, Status, Timestamp, Usage};

/// The rows of each run, by their time and position.
pub(super) type DecisionRows = HashMap<RunId, BTreeMap<(Timestamp, i64), ScoredRow>>;

pub(super) struct ScoredRow {
    row: DecisionRow,
    scores: Option<RowScores>,
}

impl ScoredRow {
    fn series_id(&self) -> Result<SeriesId, StoreError> {
        Ok(self.row.series.encode()?.0)
    }

    fn to_stored(&self) -> Result<StoredRow, StoreError> {
        Ok(StoredRow {
            run: self.row.run.clone(),
            step: self.row.step.to_string(),
            series: self.series_id()?,
            kind: self.row.kind,
            cost_usd: self.row.usage.cost_usd,
        })
    }

    fn matches(&self, query: &DecisionQuery) -> bool {
        let has_score = match (&query.score, &self.scores) {
            (None, _) => true,
            (Some(range), Some(scores)) => range.admits(&scores.scores),
            (Some(_), None) => false,
        };
        has_score
            && (query.since..query.until).contains(&self.row.at)
            && self.series_id().is_ok_and(|id| query.series.contains(&id))
    }
}

#[async_trait]
impl DecisionIndex for MemoryStore {
    async fn decision_series(&self) -> Result<Vec<(SeriesId, Series)>, StoreError> {
        let mut series = BTreeMap::new();
        for scored in self.data().all_decision_rows() {
            series.insert(scored.series_id()?, scored.row.series.clone());
        }
        Ok(series.into_iter().collect())
    }

    async fn decision_totals(&self, period: Period) -> Result<Vec<RowGroup>, StoreError> {
        let mut grouper = RowGrouper::new(period);
        for scored in self.data().all_decision_rows() {
            let row = &scored.row;
            if !(period.since..period.until).contains(&row.at) {
                continue;
            }

            let scores = scored.scores.as_ref().map(RowScores::encode);
            let scores = scores.transpose()?;
            let group = grouper.add(&RowToGroup {
                at: row.at,
                series: scored.series_id()?,
                kind: row.kind,
                millis: row.millis,
                cost_usd: row.usage.cost_usd,
                scores: scores.as_ref().map(String::as_bytes),
            });
            if !group.scores.errors.is_empty() {
                group.note_failed_run(&row.run.0);
            }
        }
        Ok(grouper.finish())
    }

    async fn whole_runs(&self, workflow: &str, limit: u32) -> Result<Vec<RunId>, StoreError> {
        let data = self.data();
        let mut runs: Vec<_> = data.runs.values().collect();
        runs.retain(|run| {
            let header = &run.header;
            let is_original = header.parent.is_none() && header.shadow_of.is_none();
            is_original && header.workflow == workflow && run.status == Status::Succeeded
        });
        runs.sort_by_key(|run| Reverse(run.number));
        runs.truncate(limit as usize);
        Ok(runs.iter().map(|run| run.header.id.clone()).collect())
    }

    async fn decision_rows(&self, runs: Vec<RunId>) -> Result<Vec<StoredRow>, StoreError> {
        let data = self.data();
        let mut found = Vec::new();
        for rows in runs.iter().filter_map(|run| data.decisions.get(run)) {
            for scored in rows.values() {
                found.push(scored.to_stored()?);
            }
        }
        Ok(found)
    }

    async fn latest_decision_rows(
        &self,
        series: Vec<SeriesId>,
        since: Timestamp,
        limit: u32,
    ) -> Result<Vec<StoredRow>, StoreError> {
        let data = self.data();
        let mut found = Vec::new();
        for scored in data.all_decision_rows() {
            if scored.row.at >= since && series.contains(&scored.series_id()?) {
                found.push(scored);
            }
        }
        found.sort_by_key(|scored| Reverse(scored.row.at));
        found.truncate(limit as usize);
        found.into_iter().map(ScoredRow::to_stored).collect()
    }

    async fn runs_with_decisions(
        &self,
        query: DecisionQuery,
    ) -> Result<Vec<NumberedRun>, StoreError> {
        let data = self.data();
        let mut found = Vec::new();
        for (id, run) in &data.runs {
            let rows = data.decisions.get(id);
            let matches = rows.is_some_and(|rows| rows.values().any(|row| row.matches(&query)));
            if run.number < query.before && (matches || !run.status.has_ended()) {
                found.push(NumberedRun {
                    number: run.number,
                    id: id.clone(),
                });
            }
        }
        found.sort_by_key(|run| Reverse(run.number));
        found.truncate(query.limit as usize);
        Ok(found)
    }

    async fn unindexed_runs(&self, _: i64, _: u32) -> Result<Vec<NumberedRun>, StoreError> {
        // No older version has written to this store.
        Ok(Vec::new())
    }

    async fn index_runs(&self, rows: Vec<DecisionRow>, _: Vec<RunId>) -> Result<(), StoreError> {
        self.data().index_decisions(&rows);
        Ok(())
    }
}

impl Data {
    /// Keeps a deleted run's rows for reports, but not the way back to it.
    pub(super) fn anonymize_decisions(&mut self, run: &RunId) {
        for (_, mut scored) in self.decisions.remove(run).unwrap_or_default() {
            scored.row.run = RunId::default();
            scored.row.step = Path::root();
            scored.row.position = self.next_number();

            let anonymous = self.decisions.entry(RunId::default()).or_default();
            anonymous.insert((scored.row.at, scored.row.position), scored);
        }
    }

    /// Stores those of the rows that are new.
    pub(super) fn index_decisions(&mut self, rows: &[DecisionRow]) {
        for row in rows {
            self.insert_decision_row(row.clone());
            self.rescore(&row.run, &row.step);
        }
    }

    /// Brings the index up to date with feedback that has just been stored.
    pub(super) fn index_feedback(&mut self, feedback: &[Feedback]) {
        for given in feedback {
            self.rescore(&given.run, &given.step);
            if !given.cost.is_unasked() {
                self.add_judge_cost(given);
            }
        }
    }

    fn all_decision_rows(&self) -> impl Iterator<Item = &ScoredRow> {
        self.decisions.values().flat_map(BTreeMap::values)
    }

    fn insert_decision_row(&mut self, row: DecisionRow) {
        let rows = self.decisions.entry(row.run.clone()).or_default();
        rows.entry((row.at, row.position))
            .or_insert(ScoredRow { row, scores: None });
    }

    /// Returns the decisions of a step, latest first.
    fn attempts(&mut self, run: &RunId, step: &Path) -> Vec<&mut ScoredRow> {
        let mut attempts = Vec::new();
        if let Some(rows) = self.decisions.get_mut(run) {
            for scored in rows.values_mut().rev() {
                if scored.row.step == *step && scored.row.kind.is_decision() {
                    attempts.push(scored);
                }
            }
        }
        attempts
    }

    /// Gives a step's scores to its latest attempt.
    fn rescore(&mut self, run: &RunId, step: &Path) {
        let Some(feedback) = self.feedback.get(run) else {
            return;
        };
        let on_step = feedback.iter().filter(|given| given.step == *step);
        let on_step: Vec<Feedback> = on_step.cloned().collect();
        if on_step.is_empty() {
            return;
        }

        let mut scores = Some(RowScores::of(&on_step));
        for attempt in self.attempts(run, step) {
            attempt.scores = scores.take();
        }
    }

    fn add_judge_cost(&mut self, feedback: &Feedback) {
        let attempts = self.attempts(&feedback.run, &feedback.step);
        let Some(judged) = attempts.first() else {
            return;
        };
        let row = DecisionRow {
            at: feedback.at,
            position: judge_position(feedback),
            kind: RowKind::Judge,
            millis: None,
            usage: Usage {
                cost_usd: feedback.cost.usd(),
                ..Usage::default()
            },
            ..judged.row.clone()
        };
        self.insert_decision_row(row);
    }
}
