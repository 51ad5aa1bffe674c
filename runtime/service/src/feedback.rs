//! Storing the scores that people, or their systems, give to decisions.

use std::collections::HashMap;
use std::io::Read;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_contracts::skill::dotted_name;
use stipule_engine::Timestamp;
use stipule_engine::store::Feedback;
use stipule_workspace::{Error, ErrorKind, Result};

use crate::caller::Caller;
use crate::history::decisions::{Decisions, RunDecisions};
use crate::history::selector::RunSelector;
use crate::json_lines::{BadLines, JsonLines};

const MAX_LINE_BYTES: u64 = 1 << 20;

/// A run with more decisions than this is kept while a file of scores is read. Smaller ones are
/// cheap to read again, and too many to keep.
const MAX_DECISIONS_TO_READ_AGAIN: usize = 16;

/// The operations of `stipule feedback`.
pub struct Scores {
    pub(crate) decisions: Decisions,
}

/// A score for one decision.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Score {
    /// A run's id, the start of one, or `last`.
    #[schemars(description = "A run's id.")]
    pub run: String,
    /// The step that made the decision, or one item of it, such as `draft[3]`.
    pub step: String,
    /// The name of what is measured, such as `correct`.
    pub metric: String,
    /// The score, from 0 for bad to 1 for good.
    pub value: f64,
}

/// The result of storing some scores.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Scored")]
#[non_exhaustive]
pub struct StoredScores {
    /// The number of scores that were stored.
    pub stored: usize,
    /// The number of stored scores that a rollout's guard counts.
    pub counted: usize,
}

/// The runs that scores have named so far, by the text that named them.
type RunCache = HashMap<String, RunDecisions>;

impl Scores {
    /// Stores all of the scores, or none.
    pub async fn add(&self, scores: &[Score], caller: &Caller) -> Result<StoredScores> {
        let mut runs = RunCache::new();
        let mut feedback = Vec::new();
        for score in scores {
            feedback.push(self.validate(score, caller, &mut runs).await?);
        }
        self.store(feedback).await
    }

    /// Stores the scores in a JSON Lines file, all or none. Messages call the file `name`.
    pub async fn add_from_file(
        &self,
        reader: impl Read,
        name: &str,
        caller: &Caller,
    ) -> Result<StoredScores> {
        let mut lines = JsonLines::new(reader, name, MAX_LINE_BYTES, BadLines::RefuseFile);
        let mut runs = RunCache::new();
        let mut feedback = Vec::new();
        while let Some(line) = lines.next_value()? {
            let validated = match parse_score(line) {
                Ok(score) => self.validate(&score, caller, &mut runs).await,
                Err(error) => Err(error),
            };
            match validated {
                Ok(valid) => feedback.push(valid),
                Err(error) if is_mistake_in_line(&error) => lines.reject_line(error),
                Err(error) => return Err(error),
            }
        }

        lines.finish("nothing was stored")?;
        self.store(feedback).await
    }

    async fn validate(
        &self,
        score: &Score,
        caller: &Caller,
        runs: &mut RunCache,
    ) -> Result<Feedback> {
        let Score {
            run,
            step,
            metric,
            value,
        } = score;
        dotted_name(metric).map_err(Error::invalid_input)?;
        if !(0.0..=1.0).contains(value) {
            return Err(Error::invalid_input(format!(
                "a score must be from 0 (bad) to 1 (good), but `{metric}` is {value}"
            )));
        }

        if !runs.contains_key(run) {
            runs.retain(|_, cached| cached.decisions.len() > MAX_DECISIONS_TO_READ_AGAIN);
            let id = self
                .decisions
                .history
                .find(&RunSelector::from(run.as_str()))
                .await?;
            runs.insert(run.clone(), self.decisions.of_run(&id).await?);
        }
        let scored = &runs[run];

        Ok(Feedback {
            run: scored.run.id.clone(),
            step: scored.at_step(step)?.step.clone(),
            metric: metric.to_lowercase(),
            value: *value,
            at: Timestamp::now(),
            by: caller.user.clone(),
        })
    }

    async fn store(&self, feedback: Vec<Feedback>) -> Result<StoredScores> {
        let stored = feedback.len();
        let store = self.decisions.history.backend.store().await?;
        let counted = store.give_feedback(feedback).await?;
        Ok(StoredScores { stored, counted })
    }
}

fn parse_score(line: Value) -> Result<Score> {
    Score::deserialize(line).map_err(|error| {
        Error::invalid_input(format!("it is not `{{run, step, metric, value}}`: {error}"))
    })
}

fn is_mistake_in_line(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound)
}
