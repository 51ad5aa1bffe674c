//! The guards of one phase: what each counts as harm, and its part of the false alarm rate.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::evidence::{Evidence, MARGIN};
use crate::head_start::HeadStart;
use crate::side::BySide;
use crate::{Measurement, Observed, Phase, Side, Tally};

/// The probability that any guard of any phase ever rolls back a candidate that is no worse.
///
/// It is split among the phases, and then among each phase's guards, as in a weighted Bonferroni
/// correction. So each of the two sets of weights below adds up to 1.
const TOTAL_ALPHA: f64 = 0.01;

const SHADOW_WEIGHT: f64 = 0.15;
const CANARY_WEIGHT: f64 = 0.7;
const HOLDBACK_WEIGHT: f64 = 0.15;

const FAILURE_WEIGHT: f64 = 0.5;
const COST_WEIGHT: f64 = 0.1;
const LATENCY_WEIGHT: f64 = 0.1;
/// All metrics share this weight. If there are none, it goes to the failure rate.
const METRICS_WEIGHT: f64 = 0.3;

/// The stable version's median is taken over this many of its latest samples.
const MEDIAN_WINDOW: usize = 31;
const MIN_SAMPLES_FOR_MEDIAN: usize = 5;
/// A fast model's time doubles by mere noise, so an answer is slow only if it is also this many
/// seconds over the median.
pub(crate) const LATENCY_NOISE_SECONDS: f64 = 0.025;

const FAILURE_RATE: &str = "failure_rate";
const COST: &str = "cost";
const LATENCY: &str = "latency";

/// What a guard counts as harm.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum GuardKind {
    /// A decision fails.
    FailureRate,
    /// A decision costs over twice the stable version's median.
    Cost,
    /// A decision takes over twice the stable version's median.
    Latency,
    /// A decision gets a low score on one of the user's metrics.
    Metric,
}

impl GuardKind {
    /// Returns the kind of the guard with this name. Only the name is stored.
    pub(crate) fn from_name(name: &str) -> Self {
        match name {
            FAILURE_RATE => Self::FailureRate,
            COST => Self::Cost,
            LATENCY => Self::Latency,
            _ => Self::Metric,
        }
    }
}

/// A sequential test of whether the candidate does more of one kind of harm.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Guard {
    pub name: String,
    /// The probability that this guard ever raises a false alarm.
    #[serde(rename = "risk")]
    alpha: f64,
    pub evidence: Evidence,
}

impl Guard {
    fn new(name: &str, alpha: f64) -> Self {
        let evidence = if GuardKind::from_name(name) == GuardKind::Metric {
            Evidence::correctable()
        } else {
            Evidence::measured()
        };
        Self {
            name: name.to_owned(),
            alpha,
            evidence,
        }
    }

    pub(crate) fn kind(&self) -> GuardKind {
        GuardKind::from_name(&self.name)
    }

    /// Returns whether the candidate is shown to be worse: the e-value has reached `1 / alpha`.
    pub(crate) fn is_alarmed(&self) -> bool {
        let has_candidate = self.evidence.counts.candidate > 0;
        has_candidate && self.evidence.e_value() * self.alpha >= 1.0
    }

    /// Returns whether the candidate is shown to be no more than the margin worse.
    pub(crate) fn has_passed(&self) -> bool {
        self.evidence.interval().upper <= MARGIN
    }

    /// Returns whether a promotion still waits for this guard. Cost and latency can only raise an
    /// alarm.
    pub(crate) fn blocks_promotion(&self) -> bool {
        match self.kind() {
            GuardKind::FailureRate | GuardKind::Metric => !self.has_passed(),
            GuardKind::Cost | GuardKind::Latency => false,
        }
    }
}

/// The guards of one phase, and the counts that go with them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PhaseGuards {
    pub phase: Phase,
    /// The number of samples in this phase.
    pub samples: BySide<u64>,
    /// The built-in guards, and then one for each metric.
    #[serde(rename = "all")]
    pub guards: Vec<Guard>,
    pub tally: Tally,
    #[serde(rename = "costs")]
    stable_costs: Window,
    #[serde(rename = "times")]
    stable_seconds: Window,
    #[serde(default)]
    pub head_start: HeadStart,
}

impl PhaseGuards {
    pub(crate) fn new(phase: Phase, metrics: &[String]) -> Self {
        let phase_weight = match phase {
            Phase::Shadow => SHADOW_WEIGHT,
            Phase::Canary => CANARY_WEIGHT,
            Phase::Holdback => HOLDBACK_WEIGHT,
        };
        let alpha = TOTAL_ALPHA * phase_weight;
        let failure_weight = if metrics.is_empty() {
            FAILURE_WEIGHT + METRICS_WEIGHT
        } else {
            FAILURE_WEIGHT
        };

        let mut guards = vec![
            Guard::new(FAILURE_RATE, alpha * failure_weight),
            Guard::new(COST, alpha * COST_WEIGHT),
            Guard::new(LATENCY, alpha * LATENCY_WEIGHT),
        ];
        for metric in metrics {
            let weight = METRICS_WEIGHT / metrics.len() as f64;
            guards.push(Guard::new(metric, alpha * weight));
        }

        Self {
            phase,
            samples: BySide::default(),
            guards,
            tally: Tally::default(),
            stable_costs: Window::default(),
            stable_seconds: Window::default(),
            head_start: HeadStart::default(),
        }
    }

    /// Adds a sample to the built-in guards.
    pub(crate) fn observe(&mut self, observed: Observed<Measurement>) {
        for side in Side::ALL {
            if observed.includes(side) {
                self.samples[side] += 1;
            }
        }

        // The two decisions of a pair arrive together, so neither can overtake the other.
        if !observed.includes(Side::Candidate) {
            self.head_start.add_stable_sample();
        }

        // The thresholds come from earlier samples only, so both sides are judged alike.
        let thresholds = self.thresholds();
        for guard in &mut self.guards {
            let kind = guard.kind();
            if let Some(harms) = observed.try_map(|_, measure| thresholds.harm(kind, measure)) {
                guard.evidence.add_measurement(harms);
            }
        }

        if let Some(stable) = observed.get(Side::Stable) {
            if let Some(cost) = stable.cost_usd {
                self.stable_costs.push(cost);
            }
            self.stable_seconds.push(stable.seconds);
        }
    }

    /// Tells each guard how many of its samples of the stable side the candidate has overtaken.
    pub(crate) fn allow_for_head_start(&mut self) {
        let overtaken = self.head_start.overtaken();
        let stable_samples = self.samples.stable.max(1) as f64;
        for guard in &mut self.guards {
            // A metric may be scored on only a part of the samples.
            let part = guard.evidence.counts.stable as f64 / stable_samples;
            guard.evidence.overtaken = overtaken * part;
        }
    }

    /// Returns whether every guard that a promotion waits for has passed.
    pub(crate) fn have_passed(&self) -> bool {
        !self.guards.iter().any(Guard::blocks_promotion)
    }

    fn thresholds(&self) -> Thresholds {
        let median_cost = self.stable_costs.median();
        let median_seconds = self.stable_seconds.median();
        Thresholds {
            cost_usd: median_cost.map(|median| 2.0 * median),
            seconds: median_seconds.map(|median| median + median.max(LATENCY_NOISE_SECONDS)),
        }
    }
}

/// The cost and the time above which a decision counts as harm. Each is unknown until the stable
/// version has a median.
struct Thresholds {
    cost_usd: Option<f64>,
    seconds: Option<f64>,
}

impl Thresholds {
    /// Returns 1 if a decision did this kind of harm, 0 if it did not, and `None` if its
    /// measurements cannot tell.
    fn harm(&self, kind: GuardKind, measure: Measurement) -> Option<f64> {
        let is_harmful = match kind {
            GuardKind::FailureRate => measure.has_failed,
            GuardKind::Cost => measure.cost_usd? > self.cost_usd?,
            GuardKind::Latency => measure.seconds > self.seconds?,
            GuardKind::Metric => return None,
        };
        Some(f64::from(is_harmful))
    }
}

/// The latest values of one measurement, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Window(VecDeque<f64>);

impl Window {
    fn push(&mut self, value: f64) {
        self.0.push_back(value);
        while self.0.len() > MEDIAN_WINDOW {
            self.0.pop_front();
        }
    }

    fn median(&self) -> Option<f64> {
        if self.0.len() < MIN_SAMPLES_FOR_MEDIAN {
            return None;
        }
        let mut values = Vec::from(self.0.clone());
        let middle = values.len() / 2;
        let (_, median, _) = values.select_nth_unstable_by(middle, f64::total_cmp);
        Some(*median)
    }
}
