//! Looking at stored decisions: those of one run, or those of a skill across runs.

use std::ops::ControlFlow;
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::{Value, json};
use stipule_contracts::SkillRef;
use stipule_engine::event::RunHeader;
use stipule_engine::record::{Decision, Run};
use stipule_engine::store::{Query, RunScope};
use stipule_engine::{RunId, Timestamp};
use stipule_plan::expression::{Expression, With};
use stipule_source::suggest;
use stipule_workspace::{Error, ErrorKind, Result};

use super::condition::Condition;
use super::decision_reader::DecisionReader;
use super::runs::History;
use super::writes::{WriteGraph, Writes};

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
];

/// The operations of `stipule why` and `stipule decisions`.
#[derive(Clone)]
pub struct Decisions {
    pub(crate) history: History,
}

/// A run with its decisions.
pub struct RunDecisions {
    /// The run.
    pub run: Run,
    /// Its decisions, oldest first.
    pub decisions: Vec<Decision>,
}

/// Which decisions to list. A field that is not set admits every decision.
#[derive(Clone, Debug, Default)]
pub struct DecisionFilter {
    /// A skill that went into the decision, in any of the versions that this admits.
    pub skill: Option<SkillRef>,
    /// An expression over a decision's fields and `run_input`.
    pub condition: Option<Condition>,
    /// How long ago a decision may have ended.
    pub since: Option<Duration>,
    /// The most decisions to list.
    pub limit: Option<usize>,
}

/// A decision with the writes that came of it.
#[derive(Debug, Serialize)]
pub struct ListedDecision<'a> {
    /// The decision.
    #[serde(flatten)]
    pub decision: &'a Decision,
    /// Its own writes, and those of the steps that it fed, however indirectly.
    pub writes: Vec<Writes>,
}

impl Decisions {
    /// Returns a run's decisions and then those of its shadows. With `step`, it returns only those
    /// of that step or item.
    pub async fn explain(&self, id: &RunId, step: Option<&str>) -> Result<RunDecisions> {
        let mut explained = self.of_run(id).await?;
        explained.decisions.extend(self.of_shadows(id).await?);

        if let Some(step) = step {
            explained
                .decisions
                .retain(|decision| decision.step.is_within(step));
            let steps = &explained.run.steps;
            if explained.decisions.is_empty() && !steps.contains_key(step) {
                return Err(Error::unknown_name("step", step, steps.keys()));
            }
        }
        Ok(explained)
    }

    /// Returns a run's own decisions.
    pub async fn of_run(&self, id: &RunId) -> Result<RunDecisions> {
        let status = self.history.status(id).await?;
        let decided = self.reader(Query::default()).read(id, status).await?;
        Ok(RunDecisions {
            run: Run::from_state(&decided.state, status),
            decisions: decided.decisions,
        })
    }

    /// Calls `visit` with each decision that `filter` admits, newest first, until it breaks.
    pub async fn list(
        &self,
        filter: &DecisionFilter,
        mut visit: impl FnMut(ListedDecision<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        let matcher = Matcher::new(filter)?;
        let mut reader = self.reader(Query {
            scope: RunScope::All,
            skill: filter.skill.as_ref().map(|skill| skill.id.clone()),
            active_since: matcher.since,
            ..Query::default()
        });

        let mut remaining = filter.limit.unwrap_or(usize::MAX);
        while remaining > 0
            && let Some(run) = reader.next_run().await?
        {
            let mut run_input = Value::Null;
            if matcher.needs_run_input() {
                run_input = self.original_input(run.state.header).await?;
            }

            let mut write_graph = WriteGraph::new(&run.decisions);
            for decision in run.decisions.iter().rev() {
                if !matcher.admits_skill_and_time(decision) {
                    continue;
                }
                let writes = write_graph.writes_of(decision);
                let listed = ListedDecision { decision, writes };
                if !matcher.condition_holds(&listed, &run_input)? {
                    continue;
                }

                remaining -= 1;
                if visit(listed).is_break() || remaining == 0 {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    pub(crate) fn reader(&self, query: Query) -> DecisionReader<'_> {
        DecisionReader::new(&self.history.backend, query)
    }

    async fn of_shadows(&self, id: &RunId) -> Result<Vec<Decision>> {
        let mut reader = self.reader(Query {
            scope: RunScope::ShadowsOf(id.clone()),
            ..Query::default()
        });

        let mut decisions = Vec::new();
        while let Some(shadow) = reader.next_run().await? {
            decisions.extend(shadow.decisions);
        }
        decisions.sort_by_key(|decision| decision.started_at);
        Ok(decisions)
    }

    /// Returns a run's input or, for a shadow, the input of the run that it shadows.
    async fn original_input(&self, header: RunHeader) -> Result<Value> {
        let Some(original) = &header.shadow_of else {
            return Ok(header.input);
        };
        let (state, _) = self
            .history
            .backend
            .store()
            .await?
            .history(original)
            .await?;
        Ok(state.header.input)
    }
}

impl RunDecisions {
    /// Returns the latest decision at `step`, which must name one piece of work and not a loop.
    pub(crate) fn at_step(&self, step: &str) -> Result<&Decision> {
        let mut decisions = self.decisions.iter();
        if let Some(exact) = decisions.rfind(|decision| decision.step.as_str() == step) {
            return Ok(exact);
        }

        let mut within = IndexMap::new();
        for decision in &self.decisions {
            if decision.step.is_within(step) {
                within.insert(decision.step.as_str(), decision);
            }
        }

        let run = &self.run.id;
        match within.len() {
            0 => {
                let steps: IndexSet<_> = self
                    .decisions
                    .iter()
                    .map(|known| known.step.top_step())
                    .collect();
                let what = format!("decision in run {run} at the step");
                Err(Error::unknown_name(&what, step, steps).with_kind(ErrorKind::InvalidInput))
            }
            1 => Ok(within[0]),
            count => {
                let examples = suggest::listed(within.keys().take(3));
                Err(Error::invalid_input(format!(
                    "`{step}` has {count} decisions in run {run}, including {examples}; name one \
                     of them"
                )))
            }
        }
    }
}

/// A filter with its condition parsed and its start fixed.
struct Matcher<'a> {
    skill: Option<&'a SkillRef>,
    since: Option<Timestamp>,
    condition: Option<(&'a Condition, Expression)>,
}

impl<'a> Matcher<'a> {
    fn new(filter: &'a DecisionFilter) -> Result<Self> {
        let mut parsed = None;
        if let Some(condition) = &filter.condition {
            parsed = Some((condition, condition.parse(DECISION_FIELDS)?));
        }
        Ok(Self {
            skill: filter.skill.as_ref(),
            since: filter.since.map(|age| Timestamp::now().before(age)),
            condition: parsed,
        })
    }

    fn needs_run_input(&self) -> bool {
        match &self.condition {
            Some((_, expression)) => expression.mentions("run_input"),
            None => false,
        }
    }

    fn admits_skill_and_time(&self, decision: &Decision) -> bool {
        let time = decision.ended_at.unwrap_or(decision.started_at);
        if self.since.is_some_and(|since| time < since) {
            return false;
        }

        let Some(wanted) = self.skill else {
            return true;
        };
        let mut skills = decision.skills().into_iter();
        skills.any(|(used, _)| used.id == wanted.id && wanted.admits(&used.version))
    }

    fn condition_holds(&self, listed: &ListedDecision<'_>, run_input: &Value) -> Result<bool> {
        let Some((condition, expression)) = &self.condition else {
            return Ok(true);
        };

        let Decision { step, run, .. } = listed.decision;
        expression
            .holds(&With(&json!(listed), "run_input", run_input))
            .map_err(|cause| condition.failed_on(format!("`{step}` of run {run}"), cause))
    }
}
