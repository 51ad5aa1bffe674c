//! The rows of the index of decisions.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stipule_contracts::{Digest, SkillId, Version};
use stipule_plan::{Arm, ModelId};

use crate::store::{Feedback, StoreError};
use crate::{Path, RunId, Timestamp, Usage};

/// The number under which a store keeps a [`Series`].
pub type SeriesId = i64;

/// What many rows have in common, and what reports group them by. This type is part of the stored
/// format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    /// The name of the run's workflow.
    pub workflow: String,
    /// The skill that the step ran.
    pub skill: SkillId,
    /// The version of that skill.
    pub version: Version,
    /// The model that answered. It is absent if no model was asked.
    pub model: Option<Arc<ModelId>>,
    /// How the version and the model were chosen.
    pub arm: Arm,
}

impl Series {
    /// Returns the series' number and its stored text. The number is a hash of the text, so that a
    /// commit need not look it up.
    pub fn encode(&self) -> Result<(SeriesId, String), StoreError> {
        let text = serde_json::to_string(self)?;
        Ok((hash(&text), text))
    }

    /// Reads the stored text of a series.
    pub fn decode(text: &str) -> Result<Self, StoreError> {
        serde_json::from_str(text).map_err(|error| {
            StoreError::Damaged(format!("the index of decisions cannot be read: {error}"))
        })
    }
}

/// What a row stands for. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowKind {
    /// A model was paid for a turn that did not end its decision.
    Turn = 0,
    /// A decision succeeded.
    Succeeded = 1,
    /// A decision failed.
    Failed = 2,
    /// A decision succeeded with an answer from the response cache.
    Cached = 3,
    /// A decision was cancelled with its run.
    Cancelled = 4,
    /// A judge was paid to score a decision.
    Judge = 5,
}

impl RowKind {
    /// Returns the kind that is stored as `code`.
    pub fn from_code(code: i64) -> Result<Self, StoreError> {
        match code {
            0 => Ok(Self::Turn),
            1 => Ok(Self::Succeeded),
            2 => Ok(Self::Failed),
            3 => Ok(Self::Cached),
            4 => Ok(Self::Cancelled),
            5 => Ok(Self::Judge),
            _ => Err(StoreError::Damaged(format!(
                "the index of decisions has a row of the unknown kind {code}"
            ))),
        }
    }

    /// Returns the number that the kind is stored as.
    pub fn code(self) -> i64 {
        self as i64
    }

    /// Returns whether the row is a decision, and not only a payment.
    pub fn is_decision(self) -> bool {
        !matches!(self, Self::Turn | Self::Judge)
    }
}

/// A row on its way into the index.
#[derive(Clone, Debug)]
pub struct DecisionRow {
    /// When the decision or the turn ended.
    pub at: Timestamp,
    /// The run that it belongs to.
    pub run: RunId,
    /// The place of its last event in the run's log. A log that is indexed again gives the same
    /// places, so no row is stored twice.
    pub position: i64,
    /// The step, item or round that it belongs to.
    pub step: Path,
    /// What the row is grouped by.
    pub series: Series,
    /// What the row stands for.
    pub kind: RowKind,
    /// The milliseconds that the decision took. It is absent if that says nothing of the model: for
    /// a payment, a cache hit and a cancelled decision.
    pub millis: Option<u32>,
    /// What was spent, and is in no other row. Only the cost is stored.
    pub usage: Usage,
}

/// A row as it is read back.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredRow {
    /// The run that the row belongs to.
    pub run: RunId,
    /// The path of its step.
    pub step: String,
    /// What the row is grouped by.
    pub series: SeriesId,
    /// What the row stands for.
    pub kind: RowKind,
    /// The cost in US dollars, if it is known.
    pub cost_usd: Option<f64>,
}

/// Returns the position of the row for a judge's cost. It is negative, since no event has it.
pub fn judge_position(feedback: &Feedback) -> i64 {
    -1 - hash(&format!("{} {}", feedback.metric, feedback.step))
}

/// Returns 60 bits of a text's digest.
fn hash(text: &str) -> i64 {
    let digest = Digest::of_bytes(text.as_bytes());
    let digits = digest.as_str().chars().rev().take(15);

    let mut number = 0;
    for digit in digits {
        number = number << 4 | i64::from(digit.to_digit(16).unwrap_or(0));
    }
    number
}
