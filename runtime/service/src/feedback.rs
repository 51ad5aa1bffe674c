//! Storing the scores and corrections that people, or their systems, give to decisions.

use std::collections::HashMap;
use std::io::Read;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_contracts::skill::dotted_name;
use stipule_contracts::{Digest, Schema, Skill};
use stipule_engine::record::Decision;
use stipule_engine::store::scores::latest;
use stipule_engine::store::{Feedback, MONITOR_PREFIX, StoreError};
use stipule_engine::{Path, RunId, Timestamp};
use stipule_evals::correction::{HIGHEST_BAD_SCORE, check_correction, corrected_output, is_change};
use stipule_workspace::{Error, ErrorKind, Result};

use crate::caller::Caller;
use crate::history::decisions::{Decisions, RunDecisions};
use crate::history::selector::RunSelector;
use crate::json_lines::{BadLines, JsonLines};

const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_NOTE_CHARS: usize = 10_000;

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
    /// The values that some fields of the output should have had. A list is given whole, and so is
    /// an output that is no object.
    #[serde(default)]
    pub expect: Option<Value>,
    /// A remark on the score.
    #[serde(default)]
    pub note: Option<String>,
}

impl Score {
    /// Makes a score that has no correction and no note.
    pub fn new(
        run: impl Into<String>,
        step: impl Into<String>,
        metric: impl Into<String>,
        value: f64,
    ) -> Self {
        Self {
            run: run.into(),
            step: step.into(),
            metric: metric.into(),
            value,
            expect: None,
            note: None,
        }
    }
}

/// The answer of a skill, which feedback may correct.
pub struct SkillAnswer {
    /// The run that has the decision.
    pub run: RunId,
    /// The decision's output. It is null if the decision has failed.
    pub output: Value,
    /// The output schema of the version that made the decision.
    pub schema: Schema,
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
    /// The number of stored scores that replace an earlier one of the same person.
    pub replaced: usize,
    /// The number of stored scores that have a correction.
    pub corrections: usize,
}

/// Scores that have been validated, and are to be stored together.
struct Batch<'a> {
    decisions: &'a Decisions,
    caller: &'a Caller,
    /// The runs that scores have named so far, by the text that named them.
    runs: HashMap<String, RunDecisions>,
    /// The output schemas that corrections have needed, by the digests of their skills.
    schemas: HashMap<Digest, Schema>,
    /// The run, the step and the metric of each score so far, with the index of the latest.
    scored: HashMap<(RunId, Path, String), usize>,
    feedback: Vec<Feedback>,
    replaced: usize,
}

impl Scores {
    /// Stores all of the scores, or none.
    pub async fn add(&self, scores: &[Score], caller: &Caller) -> Result<StoredScores> {
        let mut batch = Batch::new(&self.decisions, caller)?;
        for score in scores {
            batch.add(score).await?;
        }
        batch.store().await
    }

    /// Stores the scores in a JSON Lines file, all or none. Messages call the file `name`.
    pub async fn add_from_file(
        &self,
        reader: impl Read,
        name: &str,
        caller: &Caller,
    ) -> Result<StoredScores> {
        let mut lines = JsonLines::new(reader, name, MAX_LINE_BYTES, BadLines::RefuseFile);
        let mut batch = Batch::new(&self.decisions, caller)?;
        while let Some(line) = lines.next_value()? {
            let added = match parse_score(line) {
                Ok(score) => batch.add(&score).await,
                Err(error) => Err(error),
            };
            match added {
                Ok(()) => {}
                Err(error) if is_mistake_in_line(&error) => lines.reject_line(error),
                Err(error) => return Err(error),
            }
        }

        lines.finish("nothing was stored")?;
        batch.store().await
    }

    /// Returns the caller's latest score for each metric of the decision at a step.
    pub async fn given_by(&self, run: &str, step: &str, caller: &Caller) -> Result<Vec<Score>> {
        let decided = read_run(&self.decisions, run).await?;
        let decision = decided.at_step(step)?;

        let mut scores = Vec::new();
        for feedback in latest(&decision.feedback) {
            if feedback.by == caller.user
                && let Some(value) = feedback.value
            {
                scores.push(Score {
                    expect: feedback.expect.clone(),
                    note: feedback.note.clone(),
                    ..Score::new(decision.run.to_string(), step, &feedback.metric, value)
                });
            }
        }
        Ok(scores)
    }

    /// Returns the answer at a step. It fails if that takes no correction.
    pub async fn answer(&self, run: &str, step: &str) -> Result<SkillAnswer> {
        let decided = read_run(&self.decisions, run).await?;
        let decision = decided.at_step(step)?;
        Ok(SkillAnswer {
            run: decision.run.clone(),
            output: decision.output.clone(),
            schema: output_schema(decision, &self.decisions, &mut HashMap::new()).await?,
        })
    }
}

impl<'a> Batch<'a> {
    fn new(decisions: &'a Decisions, caller: &'a Caller) -> Result<Self> {
        if caller.user.starts_with(MONITOR_PREFIX) {
            let message = format!(
                "`{}` may not give feedback: names that start with `{MONITOR_PREFIX}` belong to \
                 monitors",
                caller.user
            );
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        Ok(Self {
            decisions,
            caller,
            runs: HashMap::new(),
            schemas: HashMap::new(),
            scored: HashMap::new(),
            feedback: Vec::new(),
            replaced: 0,
        })
    }

    async fn add(&mut self, score: &Score) -> Result<()> {
        validate(score)?;

        if !self.runs.contains_key(&score.run) {
            self.runs
                .retain(|_, cached| cached.decisions.len() > MAX_DECISIONS_TO_READ_AGAIN);
            let decided = read_run(self.decisions, &score.run).await?;
            self.runs.insert(score.run.clone(), decided);
        }
        let decision = self.runs[&score.run].at_step(&score.step)?;

        let run = decision.run.clone();
        let step = decision.step.clone();
        let metric = score.metric.to_lowercase();
        let by = &self.caller.user;
        let mut feedback = Feedback::score(run, step, &metric, score.value, by, Timestamp::now());
        feedback.note = score.note.clone().filter(|note| !note.trim().is_empty());

        let key = (decision.run.clone(), decision.step.clone(), metric);
        let mut stored = decision.feedback.iter();
        let earlier = match self.scored.get(&key) {
            Some(&index) => Some(&self.feedback[index]),
            None => stored.rfind(|earlier| feedback.replaces(earlier)),
        };
        let is_replacement = earlier.is_some();
        let earlier_correction = earlier.and_then(|earlier| earlier.expect.as_ref());
        feedback.expect = standing_correction(score, earlier_correction, &decision.output);

        if score.expect.is_some()
            && let Some(expect) = &feedback.expect
        {
            let schema = output_schema(decision, self.decisions, &mut self.schemas).await?;
            check_correction(&schema, &decision.output, expect).map_err(|mistakes| {
                Error::invalid_input(format!(
                    "the correction does not match the skill's output schema: {mistakes}"
                ))
            })?;
        }

        self.replaced += usize::from(is_replacement);
        self.scored.insert(key, self.feedback.len());
        self.feedback.push(feedback);
        Ok(())
    }

    async fn store(self) -> Result<StoredScores> {
        let stored = self.feedback.len();
        let corrections = self.feedback.iter().filter(|given| given.expect.is_some());
        let corrections = corrections.count();

        let store = self.decisions.history.backend.store().await?;
        Ok(StoredScores {
            stored,
            counted: store.give_feedback(self.feedback).await?,
            replaced: self.replaced,
            corrections,
        })
    }
}

/// Returns the correction to store with a score. It keeps the fields that the same person has
/// corrected before, unless the score replaces them or calls the answer good as it is.
fn standing_correction(score: &Score, earlier: Option<&Value>, output: &Value) -> Option<Value> {
    let later = score.expect.as_ref();
    let changes_answer = later.is_some_and(|later| is_change(output, later));
    if score.value > HIGHEST_BAD_SCORE && !changes_answer {
        return later.cloned();
    }

    match (earlier, later) {
        (Some(earlier), Some(later)) => Some(corrected_output(earlier, later)),
        _ => later.or(earlier).cloned(),
    }
}

/// Checks what can be checked of a score without its decision.
fn validate(score: &Score) -> Result<()> {
    let Score { metric, value, .. } = score;
    dotted_name(metric).map_err(Error::invalid_input)?;
    if !(0.0..=1.0).contains(value) {
        return Err(Error::invalid_input(format!(
            "a score must be from 0 (bad) to 1 (good), but `{metric}` is {value}"
        )));
    }

    if let Some(Value::Object(fields)) = &score.expect
        && fields.is_empty()
    {
        return Err(Error::invalid_input("`expect` names no field"));
    }

    let note = score.note.as_deref().unwrap_or_default();
    if note.chars().nth(MAX_NOTE_CHARS).is_some() {
        return Err(Error::invalid_input(format!(
            "a note may have at most {MAX_NOTE_CHARS} characters"
        )));
    }
    if note.contains('\0') {
        return Err(Error::invalid_input("a note may not have a NUL character"));
    }
    Ok(())
}

async fn read_run(decisions: &Decisions, selector: &str) -> Result<RunDecisions> {
    let id = decisions.history.find(&RunSelector::from(selector)).await?;
    decisions.of_run(&id).await
}

/// Returns the schema that a correction of a decision must fit.
async fn output_schema(
    decision: &Decision,
    decisions: &Decisions,
    cache: &mut HashMap<Digest, Schema>,
) -> Result<Schema> {
    let step = &decision.step;
    let Some(used) = &decision.skill else {
        let message = format!("`{step}` runs no skill, so it has no answer to correct");
        return Err(Error::invalid_input(message).with_help("name the step that made the value"));
    };
    if !decision.status.has_ended() {
        return Err(Error::invalid_input(format!(
            "`{step}` has not finished, so it has no answer to correct"
        )));
    }
    if let Some(schema) = cache.get(&used.digest) {
        return Ok(schema.clone());
    }

    let store = decisions.history.backend.store().await?;
    let definition = store.pinned(&used.digest).await?;
    let skill = Skill::restore(used.version.clone(), used.digest.clone(), &definition);
    let schema = skill
        .map_err(StoreError::from)?
        .definition
        .output_schema
        .clone();
    cache.insert(used.digest.clone(), schema.clone());
    Ok(schema)
}

fn parse_score(line: Value) -> Result<Score> {
    Score::deserialize(line).map_err(|error| {
        Error::invalid_input(format!("it is not `{{run, step, metric, value}}`: {error}"))
    })
}

fn is_mistake_in_line(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound)
}
