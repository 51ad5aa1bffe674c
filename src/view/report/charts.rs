//! The small charts of a report, each of which is one line of bars.

use stipule_engine::Timestamp;
use stipule_service::{GroupBy, Report, ReportRow, SlotTotals};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const NO_DATA: char = '·';
const MAX_BARS: u64 = 16;

/// Draws charts that all have the same axis.
pub(super) struct Charts {
    first_slot: u64,
    slots_in_a_bar: u64,
    bar_count: usize,
    /// If each row is one day, it has no course to show. Its bars then compare it with the others.
    largest: Option<Largest>,
}

/// The largest values among the rows.
struct Largest {
    decisions: f64,
    cost_usd: f64,
}

impl Charts {
    pub(super) fn new(report: &Report) -> Self {
        let period = report.period;
        let first_slot = period.slot(period.since);
        let slots = period.slot(Timestamp(period.until.0 - 1)) - first_slot + 1;
        let slots_in_a_bar = slots.div_ceil(MAX_BARS);

        let mut largest = None;
        if report.by.contains(&GroupBy::Day) {
            largest = Some(Largest {
                decisions: max(report.rows.iter().map(|row| row.decisions as f64)),
                cost_usd: max(report.rows.iter().map(|row| row.known_cost_usd)),
            });
        }
        Self {
            first_slot,
            slots_in_a_bar,
            bar_count: slots.div_ceil(slots_in_a_bar) as usize,
            largest,
        }
    }

    /// Draws the number of decisions.
    pub(super) fn decisions(&self, row: &ReportRow) -> String {
        match &self.largest {
            Some(largest) => horizontal_bar(row.decisions as f64, largest.decisions),
            None => amounts(&self.sums(row, |slot| slot.decisions as f64)),
        }
    }

    /// Draws the known cost.
    pub(super) fn cost(&self, row: &ReportRow) -> String {
        if row.known_cost_usd == 0.0 {
            return String::new();
        }
        match &self.largest {
            Some(largest) => horizontal_bar(row.known_cost_usd, largest.cost_usd),
            None => amounts(&self.sums(row, |slot| slot.cost_usd)),
        }
    }

    /// Draws the mean score. The scale is always from 0 to 1, so that noise does not look large.
    pub(super) fn score(&self, row: &ReportRow, metric: &str) -> String {
        if self.largest.is_some() {
            return horizontal_bar(row.scores[metric], 1.0);
        }

        let scores = |slot: &SlotTotals| slot.scores.get(metric).copied().unwrap_or_default();
        let sums = self.sums(row, |slot| scores(slot).0);
        let counts = self.sums(row, |slot| scores(slot).1 as f64);

        let mut chart = String::new();
        for (sum, count) in sums.into_iter().zip(counts) {
            chart.push(if count > 0.0 {
                bar(sum / count)
            } else {
                NO_DATA
            });
        }
        chart
    }

    /// Adds up a value of the slots for each bar.
    fn sums(&self, row: &ReportRow, value: impl Fn(&SlotTotals) -> f64) -> Vec<f64> {
        let mut sums = vec![0.0; self.bar_count];
        for (slot, totals) in &row.trend {
            let index = slot.saturating_sub(self.first_slot) / self.slots_in_a_bar;
            sums[(index as usize).min(self.bar_count - 1)] += value(totals);
        }
        sums
    }
}

/// Draws amounts on a scale from zero to the largest of them.
fn amounts(values: &[f64]) -> String {
    let largest = max(values.iter().copied());

    let mut chart = String::new();
    for &value in values {
        chart.push(if value > 0.0 {
            bar(value / largest)
        } else {
            NO_DATA
        });
    }
    chart
}

fn bar(fraction: f64) -> char {
    let highest = BARS.len() - 1;
    BARS[((fraction * highest as f64).round() as usize).min(highest)]
}

fn horizontal_bar(value: f64, largest: f64) -> String {
    let length = (value / largest * MAX_BARS as f64).ceil();
    "▇".repeat(length as usize)
}

fn max(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(0.0, f64::max)
}
