//! The guards of one phase, and how the risk of a false alarm is shared among them.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::evidence::Evidence;
use crate::{Measure, Observed, Phase, Side, Tally};

/// Of equal candidates, all guards of all phases together roll back at most this part.
const RISK: f64 = 0.01;
/// A candidate is promoted once it is shown to be at most this much worse.
pub(crate) const MARGIN: f64 = 0.05;
pub(crate) const BUILT_IN: [&str; 3] = ["failure_rate", "cost", "latency"];
/// The stable version's median is taken over this many of its latest samples, once there are a few.
const RECENT: usize = 31;
const FEWEST_FOR_A_MEDIAN: usize = 5;
/// A fast model's time doubles by mere noise, so an answer is slow only if it is also this many
/// seconds over the median.
const NOISE: f64 = 0.025;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Guard {
    pub name: String,
    risk: f64,
    pub evidence: Evidence,
}

impl Guard {
    pub(crate) fn is_alarmed(&self) -> bool {
        self.evidence.wealth() * self.risk >= 1.0
    }

    pub(crate) fn is_metric(&self) -> bool {
        !BUILT_IN.contains(&self.name.as_str())
    }

    /// Whether a promotion waits for it. Cost and latency can only raise an alarm.
    pub(crate) fn must_pass(&self) -> bool {
        self.is_metric() || self.name == BUILT_IN[0]
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.evidence.interval()[1] <= MARGIN
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Guards {
    pub phase: Phase,
    /// By side.
    pub samples: [u64; 2],
    /// Those built in, in their order, and then the metrics.
    pub all: Vec<Guard>,
    pub tally: Tally,
    costs: VecDeque<f64>,
    times: VecDeque<f64>,
}

impl Guards {
    pub(crate) fn new(phase: Phase, metrics: &[String]) -> Self {
        let risk = RISK * if phase == Phase::Canary { 0.7 } else { 0.15 };
        let own = BUILT_IN
            .into_iter()
            .zip([if metrics.is_empty() { 0.8 } else { 0.5 }, 0.1, 0.1]);
        let parts = own.chain(
            metrics
                .iter()
                .map(|metric| (metric.as_str(), 0.3 / metrics.len() as f64)),
        );
        let all = parts
            .map(|(name, part)| Guard {
                name: name.to_owned(),
                risk: risk * part,
                evidence: Evidence::default(),
            })
            .collect();
        Self {
            phase,
            samples: [0; 2],
            all,
            tally: Tally::default(),
            costs: VecDeque::new(),
            times: VecDeque::new(),
        }
    }

    pub(crate) fn observe(&mut self, observed: Observed<Measure>) {
        [Side::Stable, Side::Candidate]
            .into_iter()
            .for_each(|side| self.samples[side as usize] += u64::from(observed.of(side).is_some()));
        let (cost, time) = (median(&self.costs), median(&self.times));
        let harms = [
            observed.try_map(|_, it| Some(it.has_failed)),
            observed.try_map(|_, it| Some(it.cost_usd? > 2.0 * cost?)),
            observed
                .try_map(|_, it| Some(it.seconds > time.map(|median| median + median.max(NOISE))?)),
        ];
        for (guard, harm) in self.all.iter_mut().zip(harms) {
            harm.and_then(|harm| harm.try_map(|_, is_bad| Some(f64::from(is_bad))))
                .into_iter()
                .for_each(|harm| guard.evidence.add(harm));
        }
        if let Some(stable) = observed.of(Side::Stable) {
            for (recent, value) in [
                (&mut self.costs, stable.cost_usd),
                (&mut self.times, Some(stable.seconds)),
            ] {
                recent.extend(value);
                recent.drain(..recent.len().saturating_sub(RECENT));
            }
        }
    }

    /// A score is from 0 for bad to 1 for good.
    pub(crate) fn score(&mut self, metric: &str, scores: Observed<f64>) {
        let guard = self
            .all
            .iter_mut()
            .find(|guard| guard.is_metric() && guard.name == metric);
        guard
            .zip(scores.try_map(|_, score| Some(1.0 - score)))
            .into_iter()
            .for_each(|(guard, harm)| guard.evidence.add(harm));
    }

    pub(crate) fn have_passed(&self) -> bool {
        self.all
            .iter()
            .filter(|guard| guard.must_pass())
            .all(Guard::has_passed)
    }
}

fn median(values: &VecDeque<f64>) -> Option<f64> {
    let mut sorted = Vec::from(values.clone());
    sorted.sort_by(f64::total_cmp);
    sorted
        .get(sorted.len() / 2)
        .copied()
        .filter(|_| sorted.len() >= FEWEST_FOR_A_MEDIAN)
}
