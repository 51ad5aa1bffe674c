//! Choosing among stored decisions.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;
use serde_json::{Value, json};
use stipule_contracts::SkillRef;
use stipule_contracts::skill::dotted_name;
use stipule_engine::Timestamp;
use stipule_engine::record::Decision;
use stipule_engine::store::decisions::{DecisionQuery, ScoreRange, Series, SeriesId};
use stipule_plan::expression::{Expression, With};
use stipule_plan::{Arm, ModelId};
use stipule_workspace::Result;

use super::PAGE_SIZE;
use super::condition::Condition;
use super::decisions::ListedDecision;
use super::moment::Moment;

/// The fields of a decision that a condition can use.
const DECISION_FIELDS: &[&str] = &[
    "run",
    "shadow_of",
    "step",
    "status",
    "started_at",
    "ended_at",
    "skill",
    "arm",
    "arm_reason",
    "other_skills",
    "model",
    "runtime_version",
    "principal",
    "user",
    "input",
    "show",
    "proposed",
    "output",
    "error",
    "cached",
    "context",
    "specialization",
    "calls",
    "responses",
    "messages",
    "repairs",
    "upstream",
    "upstream_skills",
    "turns",
    "usage",
    "feedback",
    "writes",
    "run_input",
    "scores",
    "corrected",
];

/// Which decisions to list. A field that is not set admits every decision.
#[derive(Clone, Debug, Default)]
pub struct DecisionFilter {
    /// A skill that went into the decision, in any of the versions that this admits.
    pub skill: Option<SkillRef>,
    /// Leaves out calls and approvals. `skill` must then be the one that the step ran.
    pub only_skills: bool,
    /// The workflow of the decision's run.
    pub workflow: Option<String>,
    /// The name in the project of the model that answered.
    pub model: Option<String>,
    /// How the version and the model were chosen.
    pub arm: Option<Arm>,
    /// A score that the decision must have.
    pub score: Option<ScoreRange>,
    /// An expression over a decision's fields and `run_input`.
    pub condition: Option<Condition>,
    /// The earliest time at which a decision may have ended.
    pub since: Option<Moment>,
    /// The latest time at which a decision may have ended.
    pub until: Option<Moment>,
    /// Lists only the decisions that come after this one in the list.
    pub before: Option<DecisionCursor>,
    /// The most decisions to list.
    pub limit: Option<usize>,
}

/// The place of a decision in a list. It stays valid when runs are added or deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DecisionCursor {
    /// The number of the run in the store.
    pub(super) run: i64,
    /// The index of the decision among those of its run.
    pub(super) index: usize,
}

impl fmt::Display for DecisionCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.run, self.index)
    }
}

impl FromStr for DecisionCursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mistake = "expected the value that the `Link` header of the previous page has";
        let (run, index) = text.split_once('.').ok_or(mistake)?;
        Ok(Self {
            run: run.parse().map_err(|_| mistake)?,
            index: index.parse().map_err(|_| mistake)?,
        })
    }
}

/// Reads the name of an arm.
pub fn parse_arm(text: &str) -> Result<Arm, &'static str> {
    let name = text.to_lowercase().replace([' ', '-'], "_");
    Arm::deserialize(Value::String(name)).map_err(
        |_| "expected `stable`, `canary`, `shadow`, `holdback`, `working_copy` or `forced`",
    )
}

/// Reads `METRIC`, `METRIC=SCORE` or `METRIC=MIN..MAX`.
pub fn parse_score_range(text: &str) -> Result<ScoreRange, String> {
    let (metric, scores) = text.split_once('=').unwrap_or((text, "0..1"));
    let (min, max) = scores.split_once("..").unwrap_or((scores, scores));
    let range = ScoreRange {
        metric: dotted_name(metric.trim())?.to_lowercase(),
        min: parse_score(min)?,
        max: parse_score(max)?,
    };
    if range.min > range.max {
        return Err(format!(
            "no score is from {min} to {max}; put the lower one first"
        ));
    }
    Ok(range)
}

fn parse_score(text: &str) -> Result<f64, String> {
    match text.trim().parse() {
        Ok(score) if (0.0..=1.0).contains(&score) => Ok(score),
        _ => Err("expected scores from 0 to 1, as in `correct=0` or `correct=0..0.5`".to_owned()),
    }
}

/// Returns the metrics that an expression reads as `scores.NAME` or `scores['NAME']`.
fn named_metrics(expression: &str) -> Vec<&str> {
    let mut metrics = Vec::new();
    for rest in expression.split("scores.").skip(1) {
        let mut words = rest.split(|c: char| !c.is_alphanumeric() && c != '_');
        metrics.extend(words.next());
    }
    for rest in expression.split("scores[").skip(1) {
        metrics.extend(rest.split(['\'', '"']).nth(1));
    }
    metrics
}

/// A filter with its condition parsed and its period fixed.
pub(super) struct Matcher<'a> {
    filter: &'a DecisionFilter,
    pub since: Option<Timestamp>,
    until: Timestamp,
    condition: Option<(&'a Condition, Expression)>,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(filter: &'a DecisionFilter) -> Result<Self> {
        let mut parsed = None;
        if let Some(condition) = &filter.condition {
            parsed = Some((condition, condition.parse(DECISION_FIELDS)?));
        }

        let now = Timestamp::now();
        let until = filter.until.map(|until| until.as_end(now));
        Ok(Self {
            filter,
            since: filter.since.map(|since| since.as_start(now)),
            until: until.unwrap_or(Timestamp::NEVER),
            condition: parsed,
        })
    }

    /// Returns whether only the decisions of skills can match, and the index can tell which runs
    /// have them.
    pub(super) fn can_use_index(&self) -> bool {
        self.filter.model.is_some() || self.filter.arm.is_some() || self.filter.score.is_some()
    }

    /// Returns the question to the index, which has these series.
    pub(super) fn index_query(&self, series: &[(SeriesId, Series)], before: i64) -> DecisionQuery {
        let mut matching = Vec::new();
        for (id, series) in series {
            if self.admits_workflow(&series.workflow)
                && self.admits_model(series.model.as_deref())
                && self.admits_arm(Some(series.arm))
            {
                matching.push(*id);
            }
        }

        DecisionQuery {
            series: matching,
            skill: self.filter.skill.as_ref().map(|skill| skill.id.clone()),
            since: self.since.unwrap_or_default(),
            until: self.until,
            score: self.filter.score.clone(),
            before,
            limit: PAGE_SIZE,
        }
    }

    pub(super) fn needs_run_input(&self) -> bool {
        match &self.condition {
            Some((_, expression)) => expression.mentions("run_input"),
            None => false,
        }
    }

    pub(super) fn admits_workflow(&self, workflow: &str) -> bool {
        let wanted = self.filter.workflow.as_deref();
        wanted.is_none_or(|wanted| wanted == workflow)
    }

    /// Applies every part of the filter that needs only the decision itself.
    pub(super) fn admits(&self, decision: &Decision) -> bool {
        let time = decision.ended_at.unwrap_or(decision.started_at);
        let period = self.since.unwrap_or_default()..self.until;
        let needs_skill = self.filter.only_skills || self.can_use_index();

        period.contains(&time)
            && (decision.skill.is_some() || !needs_skill)
            && self.admits_skill(decision)
            && self.admits_model(decision.model.as_ref().map(|model| &model.asked))
            && self.admits_arm(decision.arm)
    }

    /// Applies the rest of the filter.
    pub(super) fn holds(&self, listed: &ListedDecision<'_>, run_input: &Value) -> Result<bool> {
        if let Some(range) = &self.filter.score
            && !range.admits(&listed.scores)
        {
            return Ok(false);
        }
        let Some((condition, expression)) = &self.condition else {
            return Ok(true);
        };

        let Decision { step, run, .. } = listed.decision;
        let mut fields = json!(listed);
        let cause = match expression.holds(&With(&fields, "run_input", run_input)) {
            Ok(holds) => return Ok(holds),
            Err(cause) => cause,
        };

        // Most decisions have no score. If that is all that is wrong, they just do not match.
        for metric in named_metrics(expression.text()) {
            if !listed.scores.contains_key(metric) {
                fields["scores"][metric] = json!(1);
            }
        }
        match expression.holds(&With(&fields, "run_input", run_input)) {
            Ok(_) => Ok(false),
            Err(_) => Err(condition.failed_on(format!("`{step}` of run {run}"), cause)),
        }
    }

    fn admits_skill(&self, decision: &Decision) -> bool {
        let Some(wanted) = &self.filter.skill else {
            return true;
        };

        let mut skills: Vec<_> = decision.skill.iter().collect();
        if !self.filter.only_skills {
            skills.extend(decision.other_skills.iter().map(|other| &other.skill));
        }
        skills
            .iter()
            .any(|used| used.id == wanted.id && wanted.admits(&used.version))
    }

    fn admits_model(&self, model: Option<&ModelId>) -> bool {
        match &self.filter.model {
            Some(wanted) => model.is_some_and(|model| model.name == *wanted),
            None => true,
        }
    }

    fn admits_arm(&self, arm: Option<Arm>) -> bool {
        self.filter.arm.is_none() || self.filter.arm == arm
    }
}
