//! Looking at stored decisions: those of one run, or those of a skill across runs.

use std::collections::{HashMap, VecDeque};
use std::ops::ControlFlow;
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::json;
use stipule_contracts::{Digest, SkillId, SkillRef, suggest};
use stipule_engine::record::{Decision, Run};
use stipule_engine::store::{Among, Query, Summary};
use stipule_engine::{Path, RunId, RunState, Status, Timestamp};
use stipule_plan::Briefing;
use stipule_plan::expression::With;

use crate::history::{PAGE, condition};
use crate::{Error, Project, Result};

const FIELDS: &str = "run shadow_of step status started_at ended_at skill arm arm_reason model runtime_version principal \
    user input output error cached context specialization calls responses messages repairs upstream upstream_skills turns \
    usage feedback writes run_input";

#[derive(Clone, Debug, Default)]
pub struct DecisionFilter {
    /// `ID` or `ID@VERSION`.
    pub skill: Option<String>,
    /// An expression over a decision's fields and `run_input`.
    pub condition: Option<String>,
    pub since: Option<Duration>,
    pub limit: Option<usize>,
}

/// A decision, with what has come of it.
#[derive(Debug, Serialize)]
pub struct Traced<'a> {
    #[serde(flatten)]
    pub decision: &'a Decision,
    /// Its own, and those of the steps that it fed, however indirectly.
    pub writes: Vec<Writes>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Writes {
    pub step: String,
    pub capability: String,
    pub count: usize,
}

impl Project {
    /// A run and its decisions with their shadows, oldest first; with `step`, only those of that
    /// step or item.
    pub async fn why(&self, id: &RunId, step: Option<&str>) -> Result<(Run, Vec<Decision>)> {
        let (run, mut decisions) = self.own_decisions(id).await?;
        let mut shadows = Walk::new(
            self,
            Query {
                among: Among::ShadowsOf(id.clone()),
                ..Query::default()
            },
        );
        let own = decisions.len();
        while let Some((_, shadowed)) = shadows.next().await? {
            decisions.extend(shadowed);
        }
        decisions[own..].sort_by_key(|shadow| shadow.started_at);
        if let Some(step) = step {
            decisions.retain(|decision| decision.step.is_within(step));
            if decisions.is_empty() && !run.steps.contains_key(step) {
                return Err(Error::unknown("step", step, run.steps.keys()));
            }
        }
        Ok((run, decisions))
    }

    pub(crate) async fn own_decisions(&self, id: &RunId) -> Result<(Run, Vec<Decision>)> {
        let standing = self.standing(id).await?;
        let (state, decisions) = Walk::new(self, Query::default()).read(id, standing).await?;
        Ok((Run::of(&state, standing), decisions))
    }

    /// Hands over matching decisions, those of the newest run first.
    pub async fn decisions(
        &self,
        filter: &DecisionFilter,
        mut each: impl FnMut(Traced<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        let names: Vec<_> = FIELDS.split_whitespace().collect();
        let condition = filter
            .condition
            .as_deref()
            .map(|text| condition(text, &names))
            .transpose()?;
        let skill = filter
            .skill
            .as_deref()
            .map(SkillRef::exact_or_range)
            .transpose()
            .map_err(Error::usage)?;
        let since = filter.since.map(|span| Timestamp::now().before(span));
        let is_wanted = |it: &&Decision| {
            let is_its = |wanted: &SkillRef| {
                it.skill
                    .as_ref()
                    .is_some_and(|it| it.id == wanted.id && wanted.admits(&it.version))
            };
            skill.as_ref().is_none_or(is_its)
                && since.is_none_or(|since| it.ended_at.unwrap_or(it.started_at) >= since)
        };
        let mentioning = skill.as_ref().map(|skill| json!(skill.id).to_string());
        let mut walk = Walk::new(
            self,
            Query {
                among: Among::All,
                mentioning,
                active_since: since,
                ..Query::default()
            },
        );
        let mut wanted = filter.limit.unwrap_or(usize::MAX);
        while wanted > 0
            && let Some((state, decisions)) = walk.next().await?
        {
            let run_input = match state
                .admission
                .shadow_of
                .as_ref()
                .filter(|_| condition.iter().any(|it| it.mentions("run_input")))
            {
                Some(original) => self.store()?.history(original).await?.0.admission.input,
                None => state.admission.input,
            };
            let mut consequences = Consequences::of(&decisions);
            for decision in decisions.iter().rev().filter(is_wanted) {
                let traced = Traced {
                    decision,
                    writes: consequences.writes(decision),
                };
                let holds = condition
                    .as_ref()
                    .map(|it| it.holds(&With(&json!(traced), "run_input", &run_input)));
                let failed = |error| {
                    Error::usage(format!(
                        "`--where` fails on `{}` of run {}: {error}",
                        decision.step, decision.run
                    ))
                    .help("give absent values a `| default(…)`")
                };
                if holds.transpose().map_err(failed)? != Some(false) {
                    wanted -= 1;
                    if each(traced).is_break() || wanted == 0 {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }
}

/// The latest decision of the one piece of work that a person means.
pub(crate) fn named<'d>(
    decisions: &'d [Decision],
    run: &RunId,
    step: &str,
) -> Result<&'d Decision> {
    if let Some(exact) = decisions.iter().rfind(|it| it.step.as_str() == step) {
        return Ok(exact);
    }
    let within: IndexMap<_, _> = decisions
        .iter()
        .filter(|it| it.step.is_within(step))
        .map(|it| (it.step.as_str(), it))
        .collect();
    match within.len() {
        0 => Err(Error::unknown(
            &format!("decision in run {run} at the step"),
            step,
            decisions
                .iter()
                .map(|it| it.step.top())
                .collect::<IndexSet<_>>(),
        )),
        1 => Ok(within[0]),
        count => {
            let some = suggest::listed(within.keys().take(3));
            Err(Error::usage(format!(
                "`{step}` has {count} decisions in run {run}, among them {some}; name one"
            )))
        }
    }
}

/// Runs with their decisions, newest first.
pub(crate) struct Walk<'a> {
    project: &'a Project,
    query: Query,
    page: VecDeque<Summary>,
    briefings: HashMap<Digest, Briefing>,
}

impl<'a> Walk<'a> {
    fn new(project: &'a Project, query: Query) -> Self {
        Self {
            project,
            query: Query {
                limit: PAGE,
                ..query
            },
            page: VecDeque::new(),
            briefings: HashMap::new(),
        }
    }

    /// Those that may have used a skill, shadows aside.
    pub(crate) fn originals(project: &'a Project, skill: &SkillId) -> Self {
        Self::new(
            project,
            Query {
                mentioning: Some(json!(skill).to_string()),
                ..Query::default()
            },
        )
    }

    pub(crate) async fn next(&mut self) -> Result<Option<(RunState, Vec<Decision>)>> {
        if let Some(store) = self
            .project
            .existing_store()?
            .filter(|_| self.page.is_empty())
        {
            self.page = store.runs(self.query.clone()).await?.into();
        }
        let Some(run) = self.page.pop_front() else {
            return Ok(None);
        };
        self.query.before = Some(run.number);
        self.read(&run.id, run.status).await.map(Some)
    }

    async fn read(&mut self, id: &RunId, standing: Status) -> Result<(RunState, Vec<Decision>)> {
        let store = self.project.store()?;
        let (state, events) = store.history(id).await?;
        for pin in &state.admission.skills {
            if !self.briefings.contains_key(&pin.briefing) {
                self.briefings
                    .insert(pin.briefing.clone(), store.pinned(&pin.briefing).await?);
            }
        }
        let mut decisions = Decision::all(&state, &events, &self.briefings, standing);
        let latest: HashMap<_, _> = decisions
            .iter()
            .enumerate()
            .map(|(at, it)| (it.step.clone(), at))
            .collect();
        for given in store.feedback(id).await? {
            latest
                .get(&given.step)
                .into_iter()
                .for_each(|&at| decisions[at].feedback.push(given.clone()));
        }
        Ok((state, decisions))
    }
}

/// Which of a run's own steps feed which, and what each has written. Items are not told apart.
struct Consequences<'d> {
    readers: HashMap<&'d str, IndexSet<&'d str>>,
    written: HashMap<&'d str, IndexMap<&'d str, usize>>,
    downstream: HashMap<&'d str, Vec<Writes>>,
}

impl<'d> Consequences<'d> {
    fn of(decisions: &'d [Decision]) -> Self {
        let (mut readers, mut written) = (
            HashMap::<_, IndexSet<_>>::new(),
            HashMap::<_, IndexMap<_, _>>::new(),
        );
        for Decision {
            step,
            upstream,
            calls,
            ..
        } in decisions
        {
            upstream
                .iter()
                .map(Path::top)
                .for_each(|read| _ = readers.entry(read).or_default().insert(step.top()));
            for call in calls.iter().filter(|call| call.may_have_written()) {
                *written
                    .entry(step.top())
                    .or_default()
                    .entry(call.capability.as_str())
                    .or_default() += 1;
            }
        }
        Self {
            readers,
            written,
            downstream: HashMap::new(),
        }
    }

    fn writes(&mut self, decision: &'d Decision) -> Vec<Writes> {
        let Self {
            readers,
            written,
            downstream,
        } = self;
        let listed = |step: &str, capability: &str, count| Writes {
            step: step.to_owned(),
            capability: capability.to_owned(),
            count,
        };
        let later = downstream.entry(decision.step.top()).or_insert_with(|| {
            let (mut fed, mut next) = (
                readers
                    .get(decision.step.top())
                    .filter(|_| !written.is_empty())
                    .cloned()
                    .unwrap_or_default(),
                0,
            );
            while let Some(&step) = fed.get_index(next) {
                fed.extend(readers.get(step).into_iter().flatten());
                next += 1;
            }
            let of_step = |step: &'d str| {
                written
                    .get(step)
                    .into_iter()
                    .flatten()
                    .map(move |(name, &count)| listed(step, name, count))
            };
            fed.into_iter().flat_map(of_step).collect()
        });
        let is_among_later = later.iter().any(|it| it.step == decision.step.top());
        let own = decision
            .calls
            .iter()
            .filter(|call| call.may_have_written() && !is_among_later);
        own.map(|call| listed(decision.step.as_str(), &call.capability, 1))
            .chain(later.iter().cloned())
            .collect()
    }
}
