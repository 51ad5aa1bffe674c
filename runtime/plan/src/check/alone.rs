//! Checking one skill by itself, to be tried outside any workflow.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::schema::Schemas;
use stipule_contracts::yaml::Node;
use stipule_contracts::{Report, SkillId, SkillRef, Span};

use super::{Checker, Library, Mode, Settings, Surroundings};
use crate::{Arm, Plan, Prepared, Resolved, Uses, Workflow};

/// The keys of a step that shape how its skill is run.
const TERMS: [&str; 6] = [
    "model",
    "max_turns",
    "max_tool_result_bytes",
    "repairs",
    "timeout",
    "budget",
];

/// A skill, and the place that it is tried as if it were in.
pub struct SingleSkillPlan<'a> {
    pub prepared: &'a Arc<Prepared>,
    /// The step as its workflow has it, or null.
    pub step: &'a Value,
    /// The workflows around that step, for policy.
    pub workflows: &'a [String],
    pub follows_language: bool,
}

impl SingleSkillPlan<'_> {
    pub fn check(
        &self,
        settings: &Settings,
        schemas: Schemas<'_>,
        report: &Report,
    ) -> Option<Arc<Plan>> {
        let (skill, name) = (&self.prepared.skill, "skill");
        let terms = TERMS
            .iter()
            .filter_map(|&key| Some((key, self.step.get(key)?.clone())));
        let step: Value = terms.chain([("skill", json!(skill.id()))]).collect();
        report.if_clean(|| {
            let written = Node::from_json(&json!({"steps": {name: step}}), skill.place("id"));
            let workflow = Workflow::read(written, name, schemas, report)?;
            let checker = Checker {
                workflow: &workflow,
                chain: self.workflows.to_vec(),
                around: &Surroundings::new(self, settings, report, Mode::New),
                settings,
                report,
                uses: Uses::default(),
                models: Vec::new(),
                follows_language: self.follows_language,
            };
            let (step, reference) = (
                workflow.steps.get(name)?,
                SkillRef {
                    id: skill.id().clone(),
                    range: None,
                },
            );
            let call = checker.skill_call(&reference, &step.span, step, report)?;
            checker.check_features(&call, step);
            Some(Plan::of_one(name, name, call, &step.options, None))
        })
    }
}

impl Library for SingleSkillPlan<'_> {
    fn skill(&self, _: &SkillRef, _: &Span, _: &Report) -> Option<Resolved> {
        Some(Resolved::new(Arc::clone(self.prepared), Arm::Forced))
    }

    fn skill_ids(&self) -> Vec<SkillId> {
        Vec::new()
    }

    fn workflow(&self, _: &str, _: &Span, _: &Report) -> Option<Workflow> {
        None
    }
}
