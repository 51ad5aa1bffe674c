//! What every run of one plan has in common.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_plan::policy::Principal;
use stipule_plan::{Plan, Resolved};

use crate::event::{Fact, Pin, RunHeader};
use crate::machine::gates;
use crate::store::NewRun;
use crate::{Path, RUNTIME_VERSION, RunId, RunState, Timestamp};

/// A plan with its sources encoded once, however many runs are started from it.
#[derive(Debug)]
pub struct RunTemplate {
    pub plan: Arc<Plan>,
    pub contents: Arc<[(Digest, String)]>,
    admission: RunHeader,
}

/// A run that has yet to be stored.
pub struct PendingRun {
    pub admission: RunHeader,
    /// No two runs have the same.
    pub key: Option<Digest>,
    pub(crate) plan: Arc<Plan>,
    /// The results that a fork takes over.
    pub kept: Vec<(Path, Fact)>,
    contents: Arc<[(Digest, String)]>,
}

impl PendingRun {
    pub(crate) fn new_run(&self) -> NewRun {
        let (id, workflow) = (self.admission.id.clone(), self.admission.workflow.clone());
        let (key, contents) = (self.key.clone(), Arc::clone(&self.contents));
        NewRun {
            id,
            workflow,
            started_at: Timestamp::now(),
            key,
            shadow_of: None,
            contents,
        }
    }
}

impl RunTemplate {
    /// `forced_model` is remembered so that a resumed run asks the same model.
    pub fn new(plan: Arc<Plan>, principal: Principal, forced_model: Option<String>) -> Self {
        let plans = [&plan].into_iter().chain(plan.uses.workflows.values());
        let mut contents: Vec<_> = plans
            .map(|plan| (plan.digest.clone(), plan.source.to_string()))
            .collect();
        let mut skills = Vec::new();
        let versions = plan
            .uses
            .skills
            .iter()
            .flat_map(|(reference, it)| it.versions().map(move |it| (reference, it)));
        for (
            reference,
            Resolved {
                prepared,
                arm,
                rollout,
                ..
            },
        ) in versions
        {
            let (skill, briefing) = (&prepared.skill, prepared.briefing_digest.clone());
            contents.push((skill.digest.clone(), skill.definition.to_json().to_string()));
            contents.push((briefing.clone(), json!(prepared.briefing).to_string()));
            let (id, version, digest) = (
                skill.id().clone(),
                skill.version.clone(),
                skill.digest.clone(),
            );
            skills.push(Pin {
                reference: arm.pin(reference),
                id,
                version,
                digest,
                briefing,
                arm,
                rollout,
            });
        }
        let admission = RunHeader {
            id: RunId(String::new()),
            parent: None,
            shadow_of: None,
            workflows: plan
                .uses
                .workflows
                .iter()
                .map(|(name, child)| (name.clone(), child.digest.clone()))
                .collect(),
            workflow: plan.name.clone(),
            workflow_digest: plan.digest.clone(),
            steps: plan.steps.keys().cloned().collect(),
            skills,
            input: Value::Null,
            principal,
            runtime_version: RUNTIME_VERSION.to_owned(),
            forced_model,
            language: None,
            repeats_writes: false,
            traceparent: None,
            flows_needing_approval: plan.flows_needing_approval.clone(),
        };
        Self {
            plan,
            contents: contents.into(),
            admission,
        }
    }

    pub fn open(&self, input: Value, key: Option<Digest>) -> PendingRun {
        let admission = self.admission(RunId::new(Timestamp::now()), input);
        PendingRun {
            admission,
            key,
            plan: Arc::clone(&self.plan),
            kept: Vec::new(),
            contents: Arc::clone(&self.contents),
        }
    }

    /// A run with the input of `parent`, and with its results of the `kept` steps.
    pub fn fork(&self, parent: &RunState, kept: &[&str]) -> PendingRun {
        let mut opening = self.open(parent.admission.input.clone(), None);
        opening.admission.parent = Some(parent.admission.id.clone());
        opening.admission.language = parent
            .language
            .clone()
            .filter(|language| kept.contains(&language.step.top()));

        for &name in kept {
            let path = Path::root().step(name);
            let (Some(task), Some(step)) = (parent.task(&path), self.plan.steps.get(name)) else {
                continue;
            };
            let fact = Fact::Kept {
                status: task.status,
                output: task.output.clone(),
                failure: task.failure.clone(),
                held_back_by: task.held_back_by.clone(),
                refused_inside: gates::refused_inside(parent, step, &path),
            };
            opening.kept.push((path, fact));
        }
        opening
    }

    pub fn admission(&self, id: RunId, input: Value) -> RunHeader {
        RunHeader {
            id,
            input,
            ..self.admission.clone()
        }
    }
}
