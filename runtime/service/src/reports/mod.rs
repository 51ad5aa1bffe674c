//! Reports of cost, speed and quality, made from the index of decisions.

mod drops;
mod estimate;
mod query;
mod rows;

use std::collections::{BTreeMap, HashMap};

use stipule_contracts::SkillId;
use stipule_engine::store::decisions::{Period, RowGroup, Series, SeriesId};
use stipule_engine::{RunId, Store, Timestamp};
use stipule_workspace::Result;

pub use self::drops::ScoreDrop;
pub use self::estimate::{CostEstimate, StepEstimate};
pub use self::query::{GroupBy, ReportQuery};
pub use self::rows::{Cost, ReportRow, SlotTotals};
use crate::backend::Backend;
use crate::blocking::blocking;
use crate::history::old_runs;

/// The operations of `stipule report`, and the estimate of `stipule plan`.
#[derive(Clone)]
pub struct Reports {
    pub(crate) backend: Backend,
}

/// What the decisions of a period have cost, how long they took and how good they were.
pub struct Report {
    /// The period, and the slots that the rows' trends are in.
    pub period: Period,
    /// What the rows are grouped by.
    pub by: Vec<GroupBy>,
    /// The rows, in the order of their keys.
    pub rows: Vec<ReportRow>,
    /// The scores that have dropped during the period.
    pub drops: Vec<ScoreDrop>,
    /// The monitors that have failed during the period.
    pub failed_monitors: Vec<FailedMonitor>,
}

/// A monitor that has given no score to some decisions.
pub struct FailedMonitor {
    /// The skill that it watches.
    pub skill: SkillId,
    /// The monitor's name.
    pub monitor: String,
    /// The number of decisions on which it has failed.
    pub count: u64,
    /// The newest run with such a decision.
    pub run: RunId,
    /// Why it failed there. It is absent if that run has been deleted.
    pub message: Option<String>,
}

/// The totals of some rows of the index, with what they are grouped by.
struct Totals<'a> {
    series: &'a Series,
    group: &'a RowGroup,
}

impl Reports {
    /// Reports on the decisions that ended in a period.
    pub async fn report(&self, query: &ReportQuery) -> Result<Report> {
        let now = Timestamp::now();
        let period = query.period(now)?;
        let by = query.keys();
        let Some(store) = self.backend.existing_store().await? else {
            return Ok(Report::new(period, by, &HashMap::new(), &[]));
        };
        old_runs::index_all(store).await?;

        // Another machine's clock may be ahead, and its latest decisions still count.
        let mut scanned = period;
        if query.until.is_none() {
            scanned.until = Timestamp::NEVER;
        }
        let groups = store.decision_totals(scanned).await?;
        // The series are read second, so that every group has one.
        let series = store.decision_series().await?.into_iter().collect();

        let mut report = blocking(move || Ok(Report::new(period, by, &series, &groups))).await?;
        for failed in &mut report.failed_monitors {
            failed.message = last_error(&**store, &failed.run, &failed.monitor).await?;
        }
        Ok(report)
    }
}

impl Report {
    fn new(
        period: Period,
        by: Vec<GroupBy>,
        series: &HashMap<SeriesId, Series>,
        groups: &[RowGroup],
    ) -> Self {
        let mut all = Vec::new();
        for group in groups {
            if let Some(series) = series.get(&group.series) {
                all.push(Totals { series, group });
            }
        }

        let drops = drops::find(&all);
        Self {
            rows: rows::build(&all, &by, period, &drops),
            failed_monitors: failed_monitors(&all),
            period,
            by,
            drops,
        }
    }
}

fn failed_monitors(all: &[Totals<'_>]) -> Vec<FailedMonitor> {
    let mut found = BTreeMap::new();
    for Totals { series, group } in all {
        for monitor in &group.scores.errors {
            let key = (&series.skill, monitor);
            let failed = found.entry(key).or_insert_with(|| FailedMonitor {
                skill: series.skill.clone(),
                monitor: monitor.clone(),
                count: 0,
                run: RunId::default(),
                message: None,
            });

            failed.count += group.count;
            if let Some(run) = &group.failed_run
                && run.0 > failed.run.0
            {
                failed.run = run.clone();
            }
        }
    }
    found.into_values().collect()
}

async fn last_error(store: &dyn Store, run: &RunId, monitor: &str) -> Result<Option<String>> {
    for feedback in store.feedback(run).await?.into_iter().rev() {
        if feedback.metric == monitor && feedback.error.is_some() {
            return Ok(feedback.error);
        }
    }
    Ok(None)
}

/// Rounds away the noise that depends on the order in which numbers were added.
fn tidy(number: f64) -> f64 {
    (number * 1e10).round() / 1e10
}
