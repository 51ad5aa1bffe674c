//! What people and monitors say of a decision.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::{Path, RunId, Timestamp};

/// The name under which a monitor scores is this, followed by the monitor's own name.
pub const MONITOR_PREFIX: &str = "monitor:";

/// A score for one decision, from 0 for bad to 1 for good, or a monitor's failure to give one.
///
/// Feedback is never changed. A scorer's later score for the same metric replaces their earlier
/// one, and both stay in the store.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Feedback {
    /// The run that made the decision.
    #[serde(skip)]
    pub run: RunId,
    /// The step that made the decision.
    #[serde(skip)]
    pub step: Path,
    /// The name of what is scored.
    pub metric: String,
    /// The score. It is null if a monitor has failed to give one.
    pub value: Option<f64>,
    /// The time at which the score was given.
    pub at: Timestamp,
    /// The user who gave the score, or `monitor:NAME`.
    pub by: String,
    /// What the output should have been. For an object, it may have only some of the fields.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect: Option<Value>,
    /// The scorer's remark, or a judge's reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The reason why a monitor has given no score.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What the judge's answer has cost, in US dollars. It is absent if no judge was asked, and
    /// null if the price is unknown.
    #[serde(rename = "cost_usd", skip_serializing_if = "JudgeCost::is_unasked")]
    #[schemars(with = "Option<f64>")]
    pub cost: JudgeCost,
}

/// What was paid for a piece of feedback.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(untagged)]
pub enum JudgeCost {
    /// No model was asked.
    #[default]
    Unasked,
    /// A model was asked, and its price is not known.
    Unknown,
    /// A model was asked, for this many US dollars.
    Usd(f64),
}

impl JudgeCost {
    /// Returns the cost of a judge that was asked, given its price if that is known.
    pub fn of(usd: Option<f64>) -> Self {
        match usd {
            Some(usd) => Self::Usd(usd),
            None => Self::Unknown,
        }
    }

    /// Returns the cost that is stored in the columns `is_judged` and `cost_usd`.
    pub fn from_columns(is_judged: bool, usd: Option<f64>) -> Self {
        if is_judged {
            Self::of(usd)
        } else {
            Self::Unasked
        }
    }

    /// Returns whether no model was asked.
    pub fn is_unasked(&self) -> bool {
        *self == Self::Unasked
    }

    /// Returns the amount, if a model was asked and its price is known.
    pub fn usd(self) -> Option<f64> {
        match self {
            Self::Usd(usd) => Some(usd),
            Self::Unasked | Self::Unknown => None,
        }
    }
}

impl Feedback {
    /// Makes a score that has no correction, no note and no cost.
    pub fn score(
        run: RunId,
        step: Path,
        metric: &str,
        value: f64,
        by: &str,
        at: Timestamp,
    ) -> Self {
        Self {
            run,
            step,
            metric: metric.to_owned(),
            value: Some(value),
            at,
            by: by.to_owned(),
            expect: None,
            note: None,
            error: None,
            cost: JudgeCost::Unasked,
        }
    }

    /// Makes a monitor's score, or the record of why it has none. The metric is the monitor's name.
    pub fn of_monitor(
        run: RunId,
        step: Path,
        monitor: &str,
        outcome: Result<f64, String>,
        at: Timestamp,
    ) -> Self {
        let by = format!("{MONITOR_PREFIX}{monitor}");
        Self {
            value: outcome.as_ref().ok().copied(),
            error: outcome.err(),
            ..Self::score(run, step, monitor, 0.0, &by, at)
        }
    }

    /// Returns whether this score takes the place of an earlier one. An error replaces nothing.
    pub fn replaces(&self, earlier: &Self) -> bool {
        self.value.is_some()
            && self.run == earlier.run
            && self.step == earlier.step
            && self.metric == earlier.metric
            && self.by == earlier.by
    }
}
