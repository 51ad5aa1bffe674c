//! Looking at stored decisions: those of one run, or those of a skill across runs.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::Value;
use stipule_engine::RunId;
use stipule_engine::event::RunHeader;
use stipule_engine::record::{Decision, Run};
use stipule_engine::store::decisions::RowScores;
use stipule_engine::store::{Query, RunScope, scores};
use stipule_source::suggest;
use stipule_workspace::{Error, ErrorKind, Result};

use super::decision_filter::{DecisionCursor, DecisionFilter, Matcher};
use super::decision_reader::DecisionReader;
use super::old_runs;
use super::runs::History;
use super::writes::{WriteGraph, Writes};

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

/// A decision with the writes that came of it.
#[derive(Debug, Serialize)]
pub struct ListedDecision<'a> {
    /// The decision.
    #[serde(flatten)]
    pub decision: &'a Decision,
    /// Its own writes, and those of the steps that it fed, however indirectly.
    pub writes: Vec<Writes>,
    /// Its score for each metric, which is the mean of each scorer's latest.
    pub scores: BTreeMap<String, f64>,
    /// Whether anybody's latest feedback says what the output should have been.
    pub corrected: bool,
    /// Its place in the list.
    #[serde(skip)]
    pub cursor: DecisionCursor,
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
        let mut reader = self.reader_for(filter, &matcher).await?;

        let mut remaining = filter.limit.unwrap_or(usize::MAX);
        while remaining > 0
            && let Some(run) = reader.next_run().await?
        {
            if !matcher.admits_workflow(&run.state.header.workflow) {
                continue;
            }
            let mut run_input = Value::Null;
            if matcher.needs_run_input() {
                run_input = self.original_input(run.state.header).await?;
            }

            let mut write_graph = WriteGraph::new(&run.decisions);
            for (index, decision) in run.decisions.iter().enumerate().rev() {
                let cursor = DecisionCursor {
                    run: reader.last_number(),
                    index,
                };
                let was_listed = filter.before.is_some_and(|before| cursor >= before);
                if was_listed || !matcher.admits(decision) {
                    continue;
                }

                let latest = scores::latest(&decision.feedback);
                let listed = ListedDecision {
                    decision,
                    writes: write_graph.writes_of(decision),
                    scores: RowScores::of(&decision.feedback).scores,
                    corrected: latest.iter().any(|feedback| feedback.expect.is_some()),
                    cursor,
                };
                if !matcher.holds(&listed, &run_input)? {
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

    /// Returns a reader of the runs in which `filter` may admit a decision.
    async fn reader_for(
        &self,
        filter: &DecisionFilter,
        matcher: &Matcher<'_>,
    ) -> Result<DecisionReader<'_>> {
        // The run of the cursor may have more decisions to list.
        let before = filter.before.map(|cursor| cursor.run.saturating_add(1));

        let backend = &self.history.backend;
        if matcher.can_use_index()
            && let Some(store) = backend.existing_store().await?
        {
            old_runs::index_all(store).await?;
            let series = store.decision_series().await?;
            let query = matcher.index_query(&series, before.unwrap_or(i64::MAX));
            return Ok(DecisionReader::through_index(backend, query));
        }

        Ok(self.reader(Query {
            scope: RunScope::All,
            skill: filter.skill.as_ref().map(|skill| skill.id.clone()),
            workflow: filter.workflow.clone(),
            active_since: matcher.since,
            before,
            ..Query::default()
        }))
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
