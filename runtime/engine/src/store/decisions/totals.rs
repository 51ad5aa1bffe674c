//! Adding up the rows of the index.

use super::{RowKind, RowScores, SeriesId};
use crate::{RunId, Timestamp};

/// A stretch of time, cut into slots of equal length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    /// The first moment in the period.
    pub since: Timestamp,
    /// The first moment after it.
    pub until: Timestamp,
    /// The length of a slot in milliseconds. Slots count from 1970, and not from `since`.
    pub slot_millis: u32,
}

impl Period {
    /// Returns the number of the slot that a time is in.
    pub fn slot(&self, at: Timestamp) -> u64 {
        at.0 / u64::from(self.slot_millis)
    }
}

/// The totals of the rows that have the same series, slot, kind and scores.
#[derive(Clone, Debug, PartialEq)]
pub struct RowGroup {
    /// The series of the rows.
    pub series: SeriesId,
    /// The number of their slot.
    pub slot: u64,
    /// What they stand for.
    pub kind: RowKind,
    /// The scores that each of them has.
    pub scores: RowScores,
    /// The number of rows.
    pub count: u64,
    /// The sum of the costs that are known, in US dollars.
    pub cost_usd: f64,
    /// The number of rows whose cost is not known.
    pub unknown_costs: u64,
    /// The milliseconds of each row that has them, in no order.
    pub millis: Vec<u32>,
    /// The time of each row, in no order. It is empty if the rows have no scores.
    pub times: Vec<Timestamp>,
    /// The newest of the rows' runs, if a monitor has failed on them.
    pub failed_run: Option<RunId>,
}

/// The columns of a row that its group needs.
pub struct RowToGroup<'a> {
    /// When the row's decision or turn ended.
    pub at: Timestamp,
    /// The row's series.
    pub series: SeriesId,
    /// What the row stands for.
    pub kind: RowKind,
    /// The milliseconds that the decision took.
    pub millis: Option<u32>,
    /// The cost in US dollars, if it is known.
    pub cost_usd: Option<f64>,
    /// The stored text of the row's scores.
    pub scores: Option<&'a [u8]>,
}

/// Groups rows, for a store that does not do so in its database.
pub struct RowGrouper {
    period: Period,
    /// Each distinct text of scores is parsed once, and is known by its index in `scores`.
    score_indexes: foldhash::HashMap<Vec<u8>, usize>,
    scores: Vec<RowScores>,
    group_indexes: foldhash::HashMap<(SeriesId, u64, RowKind, usize), usize>,
    groups: Vec<RowGroup>,
}

impl RowGrouper {
    /// Makes a grouper for the rows in a period.
    pub fn new(period: Period) -> Self {
        Self {
            period,
            score_indexes: foldhash::HashMap::default(),
            scores: vec![RowScores::default()],
            group_indexes: foldhash::HashMap::default(),
            groups: Vec::new(),
        }
    }

    /// Adds a row to its group, and returns the group.
    pub fn add(&mut self, row: &RowToGroup<'_>) -> &mut RowGroup {
        let slot = self.period.slot(row.at);
        let scores = match row.scores {
            Some(text) => self.score_index(text),
            None => 0,
        };

        let key = (row.series, slot, row.kind, scores);
        let index = *self.group_indexes.entry(key).or_insert(self.groups.len());
        if index == self.groups.len() {
            self.groups.push(RowGroup {
                series: row.series,
                slot,
                kind: row.kind,
                scores: self.scores[scores].clone(),
                count: 0,
                cost_usd: 0.0,
                unknown_costs: 0,
                millis: Vec::new(),
                times: Vec::new(),
                failed_run: None,
            });
        }

        let group = &mut self.groups[index];
        group.count += 1;
        match row.cost_usd {
            Some(cost) => group.cost_usd += cost,
            None => group.unknown_costs += 1,
        }
        group.millis.extend(row.millis);
        if row.scores.is_some() {
            group.times.push(row.at);
        }
        group
    }

    /// Returns the groups.
    pub fn finish(self) -> Vec<RowGroup> {
        self.groups
    }

    fn score_index(&mut self, text: &[u8]) -> usize {
        if let Some(&index) = self.score_indexes.get(text) {
            return index;
        }
        let index = self.scores.len();
        self.scores.push(RowScores::decode(text));
        self.score_indexes.insert(text.to_vec(), index);
        index
    }
}

impl RowGroup {
    /// Notes the run of a row on which a monitor has failed.
    pub fn note_failed_run(&mut self, run: &str) {
        let known = self.failed_run.as_ref();
        if known.is_none_or(|known| known.0.as_str() < run) {
            self.failed_run = Some(RunId(run.to_owned()));
        }
    }
}
