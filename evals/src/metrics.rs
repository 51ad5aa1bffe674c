//! The figures of an eval, and the limits that they are held to.

use serde::Serialize;
use stipule_contracts::yaml::{Node, Read};

use crate::Trial;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    PassRate,
    SchemaValidity,
    Precision,
    Recall,
    FalsePositiveRate,
    ToolCalls,
    Latency,
    Cost,
}

#[derive(Debug, Serialize)]
pub struct Threshold {
    pub metric: Metric,
    pub limit: f64,
    /// One whose metric could not be measured is not.
    pub met: bool,
}

impl Metric {
    pub const ALL: [Self; 8] = {
        use Metric::*;
        [
            PassRate,
            SchemaValidity,
            Precision,
            Recall,
            FalsePositiveRate,
            ToolCalls,
            Latency,
            Cost,
        ]
    };

    pub fn name(self) -> &'static str {
        [
            "pass_rate",
            "schema_validity",
            "precision",
            "recall",
            "false_positive_rate",
            "tool_calls",
            "latency",
            "cost",
        ][self as usize]
    }

    pub fn is_rate(self) -> bool {
        !matches!(self, Self::ToolCalls | Self::Latency | Self::Cost)
    }

    pub fn is_better_higher(self) -> bool {
        self.is_rate() && self != Self::FalsePositiveRate
    }

    pub(crate) fn read(self, limit: &Node) -> Read<f64> {
        match limit.amount() {
            Ok(rate) if self.is_rate() && rate > 1.0 => Err(limit.expected("a number from 0 to 1")),
            Err(_) if self == Self::Latency => limit.duration().map(|time| time.as_secs_f64()),
            amount => amount,
        }
    }

    /// Gives nothing if no trial says anything of it.
    pub(crate) fn of<'t>(self, trials: impl Iterator<Item = &'t Trial>) -> Option<f64> {
        let counted = |[part, whole]: [usize; 2]| Some((part as f64, whole));
        let mut parts = trials.map(|trial| match self {
            Self::PassRate => counted([trial.has_passed().into(), 1]),
            Self::SchemaValidity => counted(
                trial
                    .is_valid
                    .map_or([0, 0], |is_valid| [is_valid.into(), 1]),
            ),
            Self::Precision => counted([trial.found.right, trial.found.all]),
            Self::Recall => counted(trial.found.expected),
            Self::FalsePositiveRate => counted(trial.found.absent),
            Self::ToolCalls => counted([trial.tool_calls, 1]),
            Self::Latency => Some(trial.seconds.map_or((0.0, 0), |seconds| (seconds, 1))),
            Self::Cost => trial.cost_usd.map(|cost| (cost, 1)),
        });
        let (sum, count) = parts.try_fold((0.0, 0), |(sum, count), part| {
            part.map(|it| (sum + it.0, count + it.1))
        })?;
        (count > 0).then(|| sum / count as f64)
    }

    pub(crate) fn held_to(self, limit: f64, value: Option<f64>) -> Threshold {
        // A sum of prices is off in its last digits.
        let is_within = |value: f64| {
            if self.is_better_higher() {
                value >= limit
            } else {
                value <= limit * (1.0 + 1e-9)
            }
        };
        Threshold {
            metric: self,
            limit,
            met: value.is_some_and(is_within),
        }
    }
}
