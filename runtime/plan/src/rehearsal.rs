//! Plans of one step, for trying a skill without letting it act.

use std::sync::Arc;

use serde_json::json;
use stipule_contracts::Digest;
use stipule_contracts::types::Type;

use crate::expression::Formula;
use crate::{Action, Arm, Budget, Options, Plan, Resolved, SkillCall, Step, Uses};

impl Plan {
    /// The candidate of one of this plan's steps by itself, under the name of the work that it
    /// shadows.
    pub fn shadow(&self, step: &Step, name: &str, candidate: &SkillCall) -> Arc<Self> {
        let resolved = Resolved::new(Arc::clone(&candidate.resolved.prepared), Arm::Shadow);
        Self::of_one(
            &self.name,
            name,
            SkillCall {
                resolved,
                ..candidate.clone()
            },
            &step.options,
            self.budget,
        )
    }

    /// The step has no input or scope of its own: a script gives those. It is tried once, and never
    /// from the cache.
    pub(crate) fn of_one(
        workflow: &str,
        name: &str,
        call: SkillCall,
        options: &Options,
        budget: Option<Budget>,
    ) -> Arc<Self> {
        let span = call.resolved.prepared.skill.place("id").clone();
        let source = json!({"id": workflow, "rehearses": call.reference.to_string()});
        let uses = Uses {
            skills: [(call.reference.clone(), call.resolved.clone())].into(),
            models: call.models.iter().map(|model| model.name.clone()).collect(),
            capabilities: call.grants.keys().cloned().collect(),
            ..Uses::default()
        };
        let step = Step {
            action: Action::Skill(SkillCall {
                cache: None,
                ..call
            }),
            input: Formula::empty(&span),
            span,
            scope: Default::default(),
            options: Options {
                timeout: options.timeout,
                budget: options.budget,
                ..Options::default()
            },
            needs: Vec::new(),
            dependents: Vec::new(),
            upstream: Vec::new(),
            gates: Vec::new(),
            approvals: Vec::new(),
            approvals_given: Vec::new(),
            most_items: Some(1),
        };
        Arc::new(Self {
            name: workflow.to_owned(),
            description: None,
            digest: Digest::of(&source),
            source: Arc::new(source),
            input_schema: None,
            output_schema: None,
            budget,
            rollout_key: None,
            steps: [(name.to_owned(), step)].into(),
            order: vec![0],
            output: None,
            result: Type::null(),
            input_labels: None,
            unreported_gates: Vec::new(),
            flows_needing_approval: Vec::new(),
            uses,
        })
    }
}
