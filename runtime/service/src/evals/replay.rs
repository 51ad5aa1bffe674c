//! Replaying past decisions on another version of their skill.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};
use stipule_contracts::{Digest, SkillId, SkillRef, Version};
use stipule_engine::event::RunHeader;
use stipule_engine::record::{Decision, SkillUsed};
use stipule_engine::store::Query;
use stipule_engine::{Failure, Path, RunId, Status};
use stipule_evals::{Difference, differences};
use stipule_plan::{Graph, Placement, Prepared};
use stipule_workspace::{Error, Remedy, Result, Workspace};

use super::harness::{CONCURRENCY, EvalHarness, HarnessFactory, TryCounter};
use crate::blocking::blocking;
use crate::history::decisions::Decisions;
use crate::registry::load_registry;
use crate::restore::Restorer;
use crate::skills::lookup::Skills;

/// The operation of `stipule replay`.
pub struct Replays {
    pub(crate) skills: Skills,
    pub(crate) decisions: Decisions,
    pub(crate) restorer: Restorer,
    pub(crate) harnesses: HarnessFactory,
}

/// What a version would have done otherwise.
#[derive(Debug, Serialize)]
pub struct ReplayReport {
    /// The version that was tried.
    pub skill: SkillUsed,
    /// How many decisions were replayed.
    pub replayed: usize,
    /// How many gave another output, or other writes.
    pub changed: usize,
    /// How many failed on this version, whatever they did before.
    pub failed: usize,
    /// The decisions that changed or failed.
    pub diffs: Vec<ReplayedDecision>,
}

/// How one decision came out in a replay.
#[derive(Debug, Serialize)]
pub struct ReplayedDecision {
    /// The run of the original decision.
    pub run: RunId,
    /// The step of the original decision.
    pub step: Path,
    /// The version that made the original decision.
    pub version: Option<Version>,
    /// The fields that differ now.
    pub fields: Vec<Difference>,
    /// Why it failed now, if it did.
    pub error: Option<Failure>,
}

/// A past decision, with the options of the step that made it.
struct PastDecision {
    decision: Decision,
    placement: Placement,
}

/// The graphs that have been read, by the digests of their workflows.
type GraphCache = HashMap<Vec<Digest>, Arc<Graph>>;

impl Replays {
    /// Replays the `last` decisions of a skill, on their recorded input, context and reads.
    pub async fn run(
        &self,
        reference: &SkillRef,
        last: usize,
        model: Option<&str>,
    ) -> Result<ReplayReport> {
        let registry = load_registry(&self.skills.backend, &[]).await?;
        let workspace = self.skills.loader.load().await?;
        let skill = self
            .skills
            .find(Ok(workspace.clone()), &registry, reference)
            .await?
            .prepared;
        let workspace = workspace.with_model(model)?;

        let id = skill.skill.id();
        let past = self.past_decisions(id, last).await?;
        if past.is_empty() {
            return Err(Error::failed(format!(
                "`{id}` has made no decision yet, so there is nothing to replay"
            )));
        }

        let mut harnesses = HashMap::new();
        for PastDecision { placement, .. } in &past {
            if !harnesses.contains_key(placement) {
                harnesses.insert(
                    placement,
                    self.harness(&workspace, &skill, placement).await?,
                );
            }
        }

        let counter = TryCounter::start(&self.harnesses.notifier, past.len());
        let mut diffs: Vec<_> = stream::iter(&past)
            .map(|past| replay(&harnesses[&past.placement], &past.decision, &counter))
            .buffered(CONCURRENCY)
            .try_collect()
            .await?;
        diffs.retain(|diff| diff.error.is_some() || !diff.fields.is_empty());

        let failed = diffs.iter().filter(|diff| diff.error.is_some()).count();
        Ok(ReplayReport {
            skill: (&skill.skill).into(),
            replayed: past.len(),
            changed: diffs.len() - failed,
            failed,
            diffs,
        })
    }

    /// Returns the latest finished decisions of a skill, newest first. Shadows are left out.
    async fn past_decisions(&self, id: &SkillId, limit: usize) -> Result<Vec<PastDecision>> {
        let mut reader = self.decisions.reader(Query {
            skill: Some(id.clone()),
            ..Query::default()
        });

        let mut graphs = GraphCache::new();
        let mut past = Vec::new();
        while past.len() < limit
            && let Some(run) = reader.next_run().await?
        {
            for decision in run.decisions.into_iter().rev() {
                let is_of_skill = decision.skill.as_ref().is_some_and(|skill| skill.id == *id);
                let is_finished = matches!(decision.status, Status::Succeeded | Status::Failed);
                if !is_of_skill || !is_finished || past.len() == limit {
                    continue;
                }

                let graph = self.graph(&run.state.header, &mut graphs).await?;
                let placement = graph.placement(decision.step.step_names());
                past.push(PastDecision {
                    decision,
                    placement,
                });
            }
        }
        Ok(past)
    }

    async fn graph(&self, run: &RunHeader, cache: &mut GraphCache) -> Result<Arc<Graph>> {
        let mut digests = vec![run.workflow_digest.clone()];
        digests.extend(run.workflows.iter().map(|(_, digest)| digest.clone()));
        if let Some(graph) = cache.get(&digests) {
            return Ok(Arc::clone(graph));
        }

        let graph = self.restorer.graph(run).await?;
        cache.insert(digests, Arc::clone(&graph));
        Ok(graph)
    }

    async fn harness(
        &self,
        workspace: &Workspace,
        skill: &Arc<Prepared>,
        placement: &Placement,
    ) -> Result<EvalHarness> {
        let factory = self.harnesses.clone();
        let workspace = workspace.clone();
        let skill = Arc::clone(skill);
        let placement = placement.clone();

        blocking(move || {
            let mut harness =
                factory.build(&workspace, workspace.settings(), &skill, &placement)?;
            reject_models_with_own_tools(&harness)?;

            // The capabilities are never called, but an MCP server says what arguments its tool
            // takes.
            if let Ok(executor) = factory.adapters.executor(&workspace, &harness.plan) {
                harness.executor.capabilities.extend(executor.capabilities);
            }
            Ok(harness)
        })
        .await
    }
}

fn reject_models_with_own_tools(harness: &EvalHarness) -> Result<()> {
    for step in harness.plan.steps.values() {
        if !step.action.skills().iter().all(|call| call.is_confined()) {
            let message =
                "a `command` model has tools of its own, so a replay cannot prevent its writes";
            return Err(Error::conflict(message).with_remedy(Remedy::ChooseModel));
        }
    }
    Ok(())
}

async fn replay(
    harness: &EvalHarness,
    old: &Decision,
    counter: &TryCounter<'_>,
) -> Result<ReplayedDecision> {
    let new = harness.decide(old.script.clone()).await?;
    counter.count();

    let mut fields = Vec::new();
    if new.error.is_none() {
        fields.extend(differences("output", &old.output, &new.output));
        fields.extend(differences("writes", &writes_of(old), &writes_of(&new)));
    }
    Ok(ReplayedDecision {
        run: old.run.clone(),
        step: old.step.clone(),
        version: old.skill.as_ref().map(|skill| skill.version.clone()),
        fields,
        error: new.error,
    })
}

/// Returns the writes that a decision has made, or would have made.
fn writes_of(decision: &Decision) -> Value {
    let mut writes = Vec::new();
    for call in &decision.calls {
        let is_write = call.idempotency_key.is_some();
        if is_write && call.allowed {
            writes.push(json!({"capability": call.capability, "args": call.args}));
        }
    }
    Value::Array(writes)
}
