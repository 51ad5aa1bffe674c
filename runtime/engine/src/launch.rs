//! What every run of one plan has in common.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_plan::policy::Principal;
use stipule_plan::{Plan, Resolved};

use crate::event::{Admission, Pin};
use crate::{RUNTIME_VERSION, RunId};

/// A plan with its sources encoded once, however many runs are started from it.
#[derive(Debug)]
pub struct Launch {
    pub plan: Arc<Plan>,
    pub(crate) contents: Arc<[(Digest, String)]>,
    admission: Admission,
}

impl Launch {
    /// `forced_model` is remembered so that a resumed run asks the same model.
    pub fn new(plan: Arc<Plan>, principal: Principal, forced_model: Option<String>) -> Self {
        let plans = [&plan].into_iter().chain(plan.uses.workflows.values());
        let mut contents: Vec<_> = plans.map(|plan| (plan.digest.clone(), plan.source.to_string())).collect();
        let mut skills = Vec::new();
        let versions = plan.uses.skills.iter().flat_map(|(reference, it)| it.versions().map(move |it| (reference, it)));
        for (reference, Resolved { prepared, arm, rollout, .. }) in versions {
            let (skill, briefing) = (&prepared.skill, prepared.briefing_digest.clone());
            contents.push((skill.digest.clone(), skill.definition.to_json().to_string()));
            contents.push((briefing.clone(), json!(prepared.briefing).to_string()));
            let (id, version, digest) = (skill.id().clone(), skill.version.clone(), skill.digest.clone());
            skills.push(Pin { reference: arm.pin(reference), id, version, digest, briefing, arm, rollout });
        }
        let admission = Admission {
            id: RunId(String::new()),
            parent: None,
            shadow_of: None,
            workflows: plan.uses.workflows.iter().map(|(name, child)| (name.clone(), child.digest.clone())).collect(),
            workflow: plan.name.clone(),
            workflow_digest: plan.digest.clone(),
            steps: plan.steps.keys().cloned().collect(),
            skills,
            input: Value::Null,
            principal,
            runtime_version: RUNTIME_VERSION.to_owned(),
            forced_model,
            language: None,
        };
        Self { plan, contents: contents.into(), admission }
    }

    pub fn admission(&self, id: RunId, input: Value) -> Admission {
        Admission { id, input, ..self.admission.clone() }
    }
}
