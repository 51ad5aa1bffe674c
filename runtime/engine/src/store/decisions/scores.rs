//! What the index keeps of the feedback on a decision.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::store::scores::{DecisionScores, latest};
use crate::store::{Feedback, StoreError};

/// The scores of one decision, without who gave them or why. This type is part of the stored
/// format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowScores {
    /// For each metric, the mean of each scorer's latest score.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub scores: BTreeMap<String, f64>,
    /// The monitors that have failed on the decision.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub errors: BTreeSet<String>,
}

impl RowScores {
    /// Sums up all the feedback on one decision, which comes oldest first.
    pub fn of(feedback: &[Feedback]) -> Self {
        let means = DecisionScores::of(feedback);

        let mut summary = Self::default();
        for given in latest(feedback) {
            let metric = given.metric.clone();
            if given.value.is_none() {
                summary.errors.insert(metric);
            } else if let Some(mean) = means.mean(&given.run.0, given.step.as_str(), &metric) {
                summary.scores.insert(metric, mean);
            }
        }
        summary
    }

    /// Returns the stored text.
    pub fn encode(&self) -> Result<String, StoreError> {
        Ok(serde_json::to_string(self)?)
    }

    /// Reads the stored text. A damaged one counts as no scores, and does not fail a whole report.
    pub fn decode(text: &[u8]) -> Self {
        serde_json::from_slice(text).unwrap_or_default()
    }
}

/// Returns the run and the step of each decision that some feedback is on, in order.
pub fn scored_steps(feedback: &[Feedback]) -> BTreeSet<(&str, &str)> {
    let mut steps = BTreeSet::new();
    for given in feedback {
        steps.insert((given.run.0.as_str(), given.step.as_str()));
    }
    steps
}
