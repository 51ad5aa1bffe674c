//! Replaying past decisions on another version of their skill, or on other models.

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
use stipule_evals::correction::{Assessment, corrected_output, has_fields};
use stipule_evals::{ByModel, Difference, differences};
use stipule_plan::{Graph, Placement, Prepared};
use stipule_workspace::{Error, Remedy, Result, Workspace};

use super::harness::{
    CONCURRENCY, EvalHarness, HarnessFactory, TryCounter, check_model_names,
    settings_without_fallback,
};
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
    /// How many gave another output than the recorded or corrected one, or other writes.
    pub changed: usize,
    /// How many failed on this version, whatever they did before.
    pub failed: usize,
    /// How many of the replayed decisions have a correction.
    pub corrected: usize,
    /// How many of those now give every corrected field.
    pub fixed: usize,
    /// The mean cost of a decision in US dollars, if that is known.
    pub cost: Option<f64>,
    /// The mean time of a decision in seconds, without outages.
    pub latency: Option<f64>,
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
    /// Whether the output was compared with a correction of the original one.
    pub corrected: bool,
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

/// One replay of one decision.
struct Outcome {
    diff: ReplayedDecision,
    is_fixed: bool,
    /// Whether it failed before the model had answered once, and so says nothing of the cost.
    is_unanswered: bool,
    cost_usd: Option<f64>,
    seconds: Option<f64>,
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
        let report = self.run_on(reference, last, &[model]).await?.pop();
        report.ok_or_else(|| Error::failed("the replay gave no report"))
    }

    /// Replays the same decisions on each of `models`.
    pub async fn compare_models(
        &self,
        reference: &SkillRef,
        last: usize,
        models: &[String],
    ) -> Result<ByModel<ReplayReport>> {
        check_model_names(models)?;
        let names: Vec<_> = models.iter().map(|name| Some(name.as_str())).collect();
        let reports = self.run_on(reference, last, &names).await?;
        Ok(ByModel {
            models: models.iter().cloned().zip(reports).collect(),
        })
    }

    /// Returns a report for each model. `None` stands for the model that a run would use.
    async fn run_on(
        &self,
        reference: &SkillRef,
        last: usize,
        models: &[Option<&str>],
    ) -> Result<Vec<ReplayReport>> {
        let registry = load_registry(&self.skills.backend, &[]).await?;
        let workspace = self.skills.loader.load().await?;
        let workspace = workspace.with_promoted_models(&registry);
        let skill = self
            .skills
            .find(Ok(workspace.clone()), &registry, reference)
            .await?
            .prepared;
        let mut workspaces = Vec::new();
        for &model in models {
            workspaces.push(workspace.clone().with_model(model)?);
        }

        let id = skill.skill.id();
        let past = self.past_decisions(id, last).await?;
        if past.is_empty() {
            return Err(Error::failed(format!(
                "`{id}` has made no decision yet, so there is nothing to replay"
            )));
        }

        // Every harness is made before the first try, so that a missing key costs no tokens.
        let mut contestants = Vec::new();
        for workspace in &workspaces {
            let mut harnesses = HashMap::new();
            for PastDecision { placement, .. } in &past {
                if !harnesses.contains_key(placement) {
                    let harness = self.harness(workspace, &skill, placement).await?;
                    harnesses.insert(placement, harness);
                }
            }
            contestants.push(harnesses);
        }

        let counter = TryCounter::start(&self.harnesses.notifier, past.len() * models.len());
        let mut reports = Vec::new();
        for harnesses in &contestants {
            let outcomes = stream::iter(&past)
                .map(|past| replay(&harnesses[&past.placement], &past.decision, &counter))
                .buffered(CONCURRENCY)
                .try_collect()
                .await?;
            reports.push(ReplayReport::new((&skill.skill).into(), outcomes));
        }
        Ok(reports)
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
            let settings = settings_without_fallback(&workspace);
            let mut harness = factory.build(&workspace, &settings, &skill, &placement)?;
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

impl ReplayReport {
    fn new(skill: SkillUsed, outcomes: Vec<Outcome>) -> Self {
        let costs: Option<Vec<_>> = outcomes
            .iter()
            .filter(|outcome| !outcome.is_unanswered)
            .map(|outcome| outcome.cost_usd)
            .collect();
        let times: Vec<_> = outcomes
            .iter()
            .filter_map(|outcome| outcome.seconds)
            .collect();
        let mut report = Self {
            skill,
            replayed: outcomes.len(),
            changed: 0,
            failed: 0,
            corrected: 0,
            fixed: 0,
            cost: costs.as_deref().and_then(mean),
            latency: mean(&times),
            diffs: Vec::new(),
        };

        for Outcome { diff, is_fixed, .. } in outcomes {
            report.corrected += usize::from(diff.corrected);
            report.fixed += usize::from(is_fixed);
            if diff.error.is_some() {
                report.failed += 1;
                report.diffs.push(diff);
            } else if !diff.fields.is_empty() {
                report.changed += 1;
                report.diffs.push(diff);
            }
        }
        report
    }
}

fn mean(values: &[f64]) -> Option<f64> {
    if values.is_empty() {
        return None;
    }
    Some(values.iter().sum::<f64>() / values.len() as f64)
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
) -> Result<Outcome> {
    let new = harness.decide(old.script.clone()).await?;
    counter.count();

    let mut expected = old.output.clone();
    let mut is_corrected = false;
    let mut is_fixed = false;
    if let Assessment::Corrected(correction) = Assessment::of(old) {
        // A decision that failed has only its corrected fields to compare with.
        let rest = if old.error.is_some() { &new } else { old };
        expected = corrected_output(&rest.output, &correction);
        is_corrected = true;
        is_fixed = new.error.is_none() && has_fields(&new.output, &correction);
    }

    let mut fields = Vec::new();
    if new.error.is_none() {
        fields.extend(differences("output", &expected, &new.output));
        fields.extend(differences("writes", &writes_of(old), &writes_of(&new)));
    }
    let measure = new.measure.filter(|measure| !measure.is_outage);
    Ok(Outcome {
        is_fixed,
        is_unanswered: new.error.is_some() && new.turns.is_empty(),
        cost_usd: new.usage.cost_usd,
        seconds: measure.map(|measure| measure.seconds),
        diff: ReplayedDecision {
            run: old.run.clone(),
            step: old.step.clone(),
            version: old.skill.as_ref().map(|skill| skill.version.clone()),
            corrected: is_corrected,
            fields,
            error: new.error,
        },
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
