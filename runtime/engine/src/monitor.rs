//! The rules that score a skill's live decisions.
//!
//! A run's header holds the monitors that its skills had when it started. So both arms of a
//! rollout and its shadows are scored by one rule, also on a worker that has no project files.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stipule_contracts::file::FileRef;
use stipule_contracts::{Digest, SkillId, Version};
use stipule_plan::expression::Expression;
use stipule_source::{Excerpt, Source};

use crate::{Path, RunId};

/// One monitor of one skill. This type is part of the stored format.
#[derive(Debug, Serialize, Deserialize)]
pub struct Monitor {
    /// The skill whose decisions it scores.
    pub skill: SkillId,
    /// The monitor's name, which is the metric of its scores.
    pub name: String,
    /// The share of the decisions that it scores, above 0 and at most 1.
    pub sample: f64,
    /// How it scores a decision.
    pub rule: Rule,
    /// The versions whose schemas the rule does not fit, each with the mistake. Their decisions get
    /// an error, since a misspelled field would otherwise look like a wrong answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub misfits: Vec<(Version, String)>,
}

/// How a monitor scores a decision.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// The score is 1 if a condition holds, and otherwise 0.
    Assert(Condition),
    /// A model says whether the output meets a rubric.
    Judge(Judge),
    /// The monitor is written wrongly, so each decision gets this error.
    Broken(String),
}

/// An expression over a decision. It is stored as text, and parsed when it is first needed.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Condition {
    text: String,
    #[serde(skip)]
    parsed: OnceLock<Result<Expression, String>>,
}

/// A rubric, and the model that applies it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Judge {
    /// What a good output is.
    pub rubric: String,
    /// A name from `stipule.yaml`, or `PROVIDER/MODEL`.
    pub model: String,
}

/// A decision that a judge is to score. It is stored as the payload of a follow-up.
#[derive(Debug, Serialize, Deserialize)]
pub struct JudgeTask {
    /// The name of the monitor.
    pub monitor: String,
    /// The judge to ask.
    pub judge: Judge,
    /// The decision's input.
    pub input: Value,
    /// The decision's output.
    pub output: Value,
    /// The files that the skill's model was shown.
    pub files: Vec<FileRef>,
}

impl Monitor {
    /// Returns whether the monitor scores a decision. For a shadow, `run` is the original.
    ///
    /// The choice depends on neither the arm nor the answer, so it biases no guard.
    pub fn picks(&self, run: &RunId, step: &Path) -> bool {
        if self.sample >= 1.0 {
            return true;
        }
        let digest = Digest::of(&json!([run, step, self.name]));
        let text = digest.as_str();
        let number = u32::from_str_radix(&text[text.len() - 8..], 16).unwrap_or_default();
        f64::from(number) < self.sample * (f64::from(u32::MAX) + 1.0)
    }

    /// Returns why the monitor cannot score a version's decisions, if it cannot.
    pub(crate) fn misfit(&self, version: &Version) -> Option<&str> {
        let (_, mistake) = self.misfits.iter().find(|(unfit, _)| unfit == version)?;
        Some(mistake)
    }
}

impl Condition {
    /// Wraps an expression that has been parsed.
    pub fn new(expression: Expression) -> Self {
        Self {
            text: expression.text().to_owned(),
            parsed: OnceLock::from(Ok(expression)),
        }
    }

    /// Returns 1 if the condition holds, 0 if it does not, or why it cannot be evaluated.
    pub(crate) fn score(&self, scope: &Value) -> Result<f64, String> {
        let parsed = self.parsed.get_or_init(|| {
            let source = Source::new("monitor", &self.text);
            Expression::bare(Excerpt::of(&source)).map_err(|mistake| mistake.summary())
        });
        let expression = parsed.as_ref().map_err(String::clone)?;

        match expression.holds(scope) {
            Ok(true) => Ok(1.0),
            Ok(false) => Ok(0.0),
            Err(error) => Err(format!(
                "`{}` cannot be evaluated: {error}",
                self.text.trim()
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_picks_its_share_and_a_larger_one_picks_those_too() {
        let monitor = |sample| Monitor {
            skill: SkillId::plain("echo"),
            name: "kind".to_owned(),
            sample,
            rule: Rule::Broken(String::new()),
            misfits: Vec::new(),
        };
        let mut random = fastrand::Rng::with_seed(22);

        let mut picked = 0;
        for index in 0..10_000 {
            let run = RunId(random.u64(..).to_string());
            let step = Path::root().step("a").item(index % 7);
            if monitor(0.1).picks(&run, &step) {
                picked += 1;
                assert!(monitor(0.5).picks(&run, &step));
            }
        }
        assert!((900..1100).contains(&picked), "{picked}");
    }
}
