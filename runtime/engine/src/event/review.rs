//! The scores that a reviewer's answer gives to the decisions that proposed a value.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Event, Fact, HumanResponse};
use crate::serialization::is_default;
use crate::store::Feedback;
use crate::{Path, RunId, Timestamp};

/// What an answer to an approval with `edit` says of one decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReviewScore {
    /// The run that made the decision. In a fork, that may be an ancestor.
    pub run: RunId,
    /// The step that made the decision.
    pub step: Path,
    /// Whether the reviewer has left all that the decision proposed as it was.
    pub is_correct: bool,
    /// The corrected fields of the decision's output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expect: Option<Value>,
}

impl ReviewScore {
    /// The metric that reviews score.
    pub const METRIC: &str = "correct";

    /// Returns the score as feedback from the person who gave `response`.
    pub fn to_feedback(&self, response: &HumanResponse, at: Timestamp) -> Feedback {
        let run = self.run.clone();
        let step = self.step.clone();
        let value = f64::from(self.is_correct);

        // A claimed name is not verified, so it must not replace somebody else's score.
        let by = &response.by.user;
        Feedback {
            expect: self.expect.clone(),
            // PostgreSQL takes no NUL in a text, and a commit that it refuses would stop the run.
            note: response
                .note
                .as_ref()
                .map(|note| note.replace('\0', "\u{fffd}")),
            ..Feedback::score(run, step, Self::METRIC, value, by, at)
        }
    }
}

/// Returns the feedback that the answers among some events give.
pub(crate) fn feedback_of_reviews(events: &[Event]) -> Vec<Feedback> {
    let mut feedback = Vec::new();
    for event in events {
        if let Fact::WaitAnswered(response) = &event.fact {
            for score in &response.scores {
                feedback.push(score.to_feedback(response, event.at));
            }
        }
    }
    feedback
}
