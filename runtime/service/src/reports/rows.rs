//! The rows of a report.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;
use stipule_contracts::{SkillId, Version};
use stipule_engine::Timestamp;
use stipule_engine::store::decisions::{Period, RowGroup, RowKind};
use stipule_plan::Arm;

use super::query::DAY_MILLIS;
use super::{GroupBy, ScoreDrop, Totals, tidy};

/// The totals of the decisions that have the same keys. It has only the keys that were asked for.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct ReportRow {
    /// The skill that the steps ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skill: Option<SkillId>,
    /// The version of the skill.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    /// The name in the project of the model that answered. It is null if no model was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Option<String>>,
    /// The workflow of the runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<String>,
    /// How the version and the model were chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arm: Option<Arm>,
    /// The day in UTC, as in `2026-01-31`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<String>,
    /// The number of live decisions. Each attempt at a step is one.
    pub decisions: u64,
    /// How many of them failed.
    pub failed: u64,
    /// How many of them were answered from the response cache.
    pub cached: u64,
    /// What they cost in US dollars. It is null if the cost of any model call is unknown.
    #[schemars(with = "Option<f64>")]
    pub cost_usd: Cost,
    /// The part of that cost which is known.
    pub known_cost_usd: f64,
    /// The median of the seconds that they took. It is null if all were cached or cancelled.
    pub latency_p50: Option<f64>,
    /// The 95th percentile of the same.
    pub latency_p95: Option<f64>,
    /// The mean score for each metric, over the decisions that have one.
    pub scores: BTreeMap<String, f64>,
    /// The number of those decisions for each metric.
    pub scored: BTreeMap<String, u64>,
    /// The drops in a skill's scores that these decisions are a part of.
    pub drops: Vec<ScoreDrop>,
    /// For each monitor that has failed, the number of decisions that it has failed on.
    pub monitor_errors: BTreeMap<String, u64>,
    /// The number of decisions that were made in shadow. They are in none of the numbers above but
    /// `monitor_errors`.
    pub shadows: u64,
    /// What those cost in US dollars, or null if that is unknown.
    #[schemars(with = "Option<f64>")]
    pub shadow_cost_usd: Cost,
    /// What it cost in US dollars to have judges score the decisions, or null if that is unknown.
    #[schemars(with = "Option<f64>")]
    pub judge_cost_usd: Cost,
    /// The totals of the live decisions in each slot of the period that has any.
    #[serde(skip)]
    pub trend: BTreeMap<u64, SlotTotals>,
}

impl ReportRow {
    /// Returns the text of one of the row's keys. That of a missing model is absent.
    pub fn key(&self, key: GroupBy) -> Option<String> {
        match key {
            GroupBy::Skill => self.skill.as_ref().map(SkillId::to_string),
            GroupBy::Version => self.version.as_ref().map(Version::to_string),
            GroupBy::Model => self.model.clone().flatten(),
            GroupBy::Workflow => self.workflow.clone(),
            GroupBy::Arm => self.arm.map(|arm| arm.to_string()),
            GroupBy::Day => self.day.clone(),
        }
    }
}

/// An amount of US dollars, of which a part may be unknown. It is null in JSON if one is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(into = "Option<f64>")]
pub struct Cost {
    /// The sum of the payments whose amount is known.
    pub known_usd: f64,
    /// The number of payments whose amount is not.
    pub unknown: u64,
}

impl Cost {
    /// Adds another amount.
    pub fn add(&mut self, other: Self) {
        self.known_usd += other.known_usd;
        self.unknown += other.unknown;
    }
}

impl From<Cost> for Option<f64> {
    fn from(cost: Cost) -> Self {
        (cost.unknown == 0).then(|| tidy(cost.known_usd))
    }
}

/// What a chart shows of one slot.
#[derive(Clone, Debug, Default)]
pub struct SlotTotals {
    /// The number of decisions.
    pub decisions: u64,
    /// The known cost in US dollars.
    pub cost_usd: f64,
    /// For each metric, the sum of the scores and their number.
    pub scores: BTreeMap<String, (f64, u64)>,
}

/// The value of one key, in a form that sorts as people expect.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum KeyValue<'a> {
    Name(Option<&'a str>),
    Version(&'a Version),
    Number(u64),
}

#[derive(Default)]
struct RowBuilder {
    row: ReportRow,
    millis: Vec<u32>,
    /// The indexes of the drops that the row has decisions in.
    drops: BTreeSet<usize>,
}

/// Returns a row for each combination of keys that has any totals, in the order of the keys.
pub(super) fn build(
    all: &[Totals<'_>],
    by: &[GroupBy],
    period: Period,
    drops: &[ScoreDrop],
) -> Vec<ReportRow> {
    let mut builders = BTreeMap::new();
    for totals in all {
        let day = totals.group.slot * u64::from(period.slot_millis) / u64::from(DAY_MILLIS);
        let key: Vec<_> = by.iter().map(|key| key_value(*key, totals, day)).collect();
        let builder = builders
            .entry(key)
            .or_insert_with(|| RowBuilder::new(by, totals, day));
        builder.add(totals, drops);
    }

    let builders = builders.into_values();
    builders.map(|builder| builder.finish(drops)).collect()
}

fn key_value<'a>(key: GroupBy, totals: &Totals<'a>, day: u64) -> KeyValue<'a> {
    let series = totals.series;
    match key {
        GroupBy::Skill => KeyValue::Name(Some(series.skill.as_str())),
        GroupBy::Version => KeyValue::Version(&series.version),
        GroupBy::Model => KeyValue::Name(series.model.as_ref().map(|model| model.name.as_str())),
        GroupBy::Workflow => KeyValue::Name(Some(&series.workflow)),
        GroupBy::Arm => KeyValue::Number(series.arm as u64),
        GroupBy::Day => KeyValue::Number(day),
    }
}

impl RowBuilder {
    fn new(by: &[GroupBy], totals: &Totals<'_>, day: u64) -> Self {
        let series = totals.series;
        let mut row = ReportRow::default();
        for key in by {
            match key {
                GroupBy::Skill => row.skill = Some(series.skill.clone()),
                GroupBy::Version => row.version = Some(series.version.clone()),
                GroupBy::Model => {
                    row.model = Some(series.model.as_ref().map(|model| model.name.clone()));
                }
                GroupBy::Workflow => row.workflow = Some(series.workflow.clone()),
                GroupBy::Arm => row.arm = Some(series.arm),
                GroupBy::Day => row.day = Some(date(day)),
            }
        }
        Self {
            row,
            ..Self::default()
        }
    }

    fn add(&mut self, totals: &Totals<'_>, drops: &[ScoreDrop]) {
        let Totals { series, group } = totals;
        let row = &mut self.row;
        let cost = Cost {
            known_usd: group.cost_usd,
            unknown: group.unknown_costs,
        };
        for monitor in &group.scores.errors {
            *row.monitor_errors.entry(monitor.clone()).or_default() += group.count;
        }

        if group.kind == RowKind::Judge {
            row.judge_cost_usd.add(cost);
        } else if series.arm == Arm::Shadow {
            row.shadow_cost_usd.add(cost);
            if group.kind.is_decision() {
                row.shadows += group.count;
            }
        } else {
            row.cost_usd.add(cost);
            self.add_live(group);
            for (index, drop) in drops.iter().enumerate() {
                if drop.includes(totals) {
                    self.drops.insert(index);
                }
            }
        }
    }

    fn add_live(&mut self, group: &RowGroup) {
        let row = &mut self.row;
        let slot = row.trend.entry(group.slot).or_default();
        slot.cost_usd += group.cost_usd;
        if !group.kind.is_decision() {
            return;
        }

        slot.decisions += group.count;
        row.decisions += group.count;
        match group.kind {
            RowKind::Failed => row.failed += group.count,
            RowKind::Cached => row.cached += group.count,
            _ => {}
        }
        self.millis.extend_from_slice(&group.millis);

        for (metric, score) in &group.scores.scores {
            let (sum, count) = slot.scores.entry(metric.clone()).or_default();
            *sum += score * group.count as f64;
            *count += group.count;
        }
    }

    fn finish(mut self, drops: &[ScoreDrop]) -> ReportRow {
        let mut row = self.row;
        row.known_cost_usd = tidy(row.cost_usd.known_usd);
        row.latency_p50 = percentile_seconds(&mut self.millis, 50);
        row.latency_p95 = percentile_seconds(&mut self.millis, 95);

        for slot in row.trend.values() {
            for (metric, (sum, count)) in &slot.scores {
                *row.scores.entry(metric.clone()).or_default() += sum;
                *row.scored.entry(metric.clone()).or_default() += count;
            }
        }
        for (metric, score) in &mut row.scores {
            *score = tidy(*score / row.scored[metric] as f64);
        }

        for index in self.drops {
            row.drops.push(drops[index].clone());
        }
        row
    }
}

/// Returns the shortest time that at least `percent` of the times do not exceed.
fn percentile_seconds(millis: &mut [u32], percent: usize) -> Option<f64> {
    let index = (millis.len() * percent).div_ceil(100).checked_sub(1)?;
    let (_, value, _) = millis.select_nth_unstable(index);
    Some(f64::from(*value) / 1e3)
}

/// Returns the date of the day that is so many days after the start of 1970.
fn date(day: u64) -> String {
    let midnight = Timestamp(day * u64::from(DAY_MILLIS)).to_string();
    midnight.split('T').next().unwrap_or_default().to_owned()
}
