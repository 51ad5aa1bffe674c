//! The metrics of an eval, and the thresholds that they must meet.

use serde::Serialize;
use stipule_source::yaml::{Node, Read};

use crate::trial::{Share, Trial};

/// An upper limit may be exceeded by this fraction, since a sum of prices is off in its last
/// digits.
const ROUNDING_TOLERANCE: f64 = 1e-9;

/// A figure that is measured over all the trials of an eval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    /// The fraction of trials that passed.
    PassRate,
    /// The fraction of answers that were valid against the output schema.
    SchemaValidity,
    /// The fraction of reported findings that were expected.
    Precision,
    /// The fraction of expected findings that were reported.
    Recall,
    /// The fraction of the findings listed as `absent` that were reported.
    FalsePositiveRate,
    /// The mean number of tool calls in a trial.
    ToolCalls,
    /// The mean time of a trial, in seconds.
    Latency,
    /// The mean cost of a trial, in US dollars.
    Cost,
}

impl Metric {
    /// Lists every metric, in the order of a report.
    pub const ALL: [Self; 8] = [
        Self::PassRate,
        Self::SchemaValidity,
        Self::Precision,
        Self::Recall,
        Self::FalsePositiveRate,
        Self::ToolCalls,
        Self::Latency,
        Self::Cost,
    ];

    /// Returns the metric's name in files and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::PassRate => "pass_rate",
            Self::SchemaValidity => "schema_validity",
            Self::Precision => "precision",
            Self::Recall => "recall",
            Self::FalsePositiveRate => "false_positive_rate",
            Self::ToolCalls => "tool_calls",
            Self::Latency => "latency",
            Self::Cost => "cost",
        }
    }

    /// Returns whether a higher value is better, so that a threshold is a lower limit.
    pub fn is_higher_better(self) -> bool {
        self.is_rate() && self != Self::FalsePositiveRate
    }

    /// Returns whether the metric is a fraction from 0 to 1.
    fn is_rate(self) -> bool {
        !matches!(self, Self::ToolCalls | Self::Latency | Self::Cost)
    }

    /// Reads the metric's threshold. That of the latency may be a duration, such as `2s`.
    pub(crate) fn read_limit(self, node: &Node) -> Read<f64> {
        match node.amount() {
            Ok(rate) if self.is_rate() && rate > 1.0 => Err(node.expected("a number from 0 to 1")),
            Err(_) if self == Self::Latency => Ok(node.duration()?.as_secs_f64()),
            amount => amount,
        }
    }

    /// Computes the metric. Returns `None` if no trial measures it, or if any trial's cost is
    /// needed and not known.
    pub(crate) fn measure(self, trials: &[Trial]) -> Option<f64> {
        let mut mean = Mean::default();

        for trial in trials {
            let findings = &trial.findings;
            match self {
                Self::PassRate => mean.add(f64::from(trial.has_passed())),
                Self::SchemaValidity => {
                    if let Some(is_valid) = trial.is_valid {
                        mean.add(f64::from(is_valid));
                    }
                }
                Self::Precision => mean.add_share(findings.precision),
                Self::Recall => mean.add_share(findings.recall),
                Self::FalsePositiveRate => mean.add_share(findings.false_positives),
                Self::ToolCalls => mean.add(trial.tool_calls as f64),
                Self::Latency => {
                    if let Some(seconds) = trial.seconds {
                        mean.add(seconds);
                    }
                }
                // A refused request is free, which says nothing of what an answer costs.
                Self::Cost if trial.is_unanswered => {}
                Self::Cost => mean.add(trial.cost_usd?),
            }
        }
        mean.value()
    }
}

/// A running mean.
#[derive(Default)]
struct Mean {
    sum: f64,
    count: usize,
}

impl Mean {
    fn add(&mut self, value: f64) {
        self.sum += value;
        self.count += 1;
    }

    /// Adds a one for each item that matched, and a zero for each other item.
    fn add_share(&mut self, share: Share) {
        self.sum += share.matched as f64;
        self.count += share.total;
    }

    fn value(&self) -> Option<f64> {
        if self.count == 0 {
            return None;
        }
        Some(self.sum / self.count as f64)
    }
}

/// A limit on a metric, and whether an eval has met it.
#[derive(Debug, Serialize)]
pub struct Threshold {
    /// The metric that is limited.
    pub metric: Metric,
    /// The worst value that is still allowed.
    pub limit: f64,
    /// Whether the metric is within the limit. One that could not be measured is not.
    pub met: bool,
}

impl Threshold {
    /// Checks a metric's value against its limit.
    pub(crate) fn check(metric: Metric, limit: f64, value: Option<f64>) -> Self {
        let met = match value {
            None => false,
            Some(value) if metric.is_higher_better() => value >= limit,
            Some(value) => value <= limit * (1.0 + ROUNDING_TOLERANCE),
        };
        Self { metric, limit, met }
    }
}
