//! A plan as `stipule plan` gives it.

use serde::Serialize;
use stipule_contracts::{Digest, SkillId, Version};

use crate::{Action, Arm, ModelId, OnError, Plan, Step};

#[derive(Debug, Serialize)]
pub struct Outline {
    pub workflow: String,
    pub description: Option<String>,
    pub digest: Digest,
    /// By stage.
    pub steps: Vec<StepOutline>,
    /// Absent if a loop has no limit. Neither a provider's retries nor a resumed run's are counted.
    pub max_model_calls: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct StepOutline {
    pub name: String,
    pub kind: &'static str,
    /// One more than the greatest among the steps that it needs.
    pub stage: usize,
    pub needs: Vec<String>,
    pub skill: Option<SkillOutline>,
    pub model: Option<ModelId>,
    pub when: Option<String>,
    pub for_each: Option<String>,
    pub max_items: Option<usize>,
    pub continues_on_error: bool,
    /// For one item, if it has a `for_each`.
    pub max_model_calls_each: u64,
    pub max_model_calls: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct SkillOutline {
    pub id: SkillId,
    pub version: Version,
    pub digest: Digest,
    pub arm: Arm,
}

impl Outline {
    pub fn of(plan: &Plan) -> Self {
        let mut stages = vec![0; plan.steps.len()];
        for &index in &plan.order {
            stages[index] = 1 + plan.steps[index].needs.iter().map(|&need| stages[need]).max().unwrap_or(0);
        }
        let mut steps: Vec<_> = plan
            .steps
            .iter()
            .zip(stages)
            .map(|((name, step), stage)| StepOutline::of(name, step, stage, plan))
            .collect();
        steps.sort_by_key(|step| step.stage);
        let max_model_calls = steps.iter().try_fold(0_u64, |sum, step| sum.checked_add(step.max_model_calls?));
        Self {
            workflow: plan.name.clone(),
            description: plan.description.clone(),
            digest: plan.digest.clone(),
            steps,
            max_model_calls,
        }
    }
}

impl StepOutline {
    fn of(name: &str, step: &Step, stage: usize, plan: &Plan) -> Self {
        let (kind, call) = match &step.action {
            Action::Skill(call) => ("skill", Some(call)),
            Action::Value(_) => ("value", None),
        };
        let each = call.map_or(0, |call| u64::from(call.max_turns.min(call.repairs.saturating_add(1))));
        Self {
            name: name.to_owned(),
            kind,
            stage,
            needs: step
                .needs
                .iter()
                .filter_map(|&need| plan.steps.get_index(need))
                .map(|(name, _)| name.clone())
                .collect(),
            skill: call.map(|call| {
                let skill = &call.resolved.prepared.skill;
                SkillOutline {
                    id: skill.id().clone(),
                    version: skill.version.clone(),
                    digest: skill.digest.clone(),
                    arm: call.resolved.arm,
                }
            }),
            model: call.map(|call| (*call.model).clone()),
            when: step.when.as_ref().map(|when| bare(when.text())),
            for_each: step.for_each.as_ref().map(|each| bare(each.list.span.text().trim_matches(['"', '\'']))),
            max_items: step.for_each.as_ref().and(step.most_runs),
            continues_on_error: step.on_error == OnError::Continue,
            max_model_calls_each: each,
            max_model_calls: if each == 0 {
                Some(0)
            } else {
                step.most_runs.and_then(|runs| each.checked_mul(runs as u64))
            },
        }
    }
}

/// On one line, and without its braces.
fn bare(text: &str) -> String {
    let inner = text.trim().strip_prefix("${{").and_then(|rest| rest.strip_suffix("}}")).unwrap_or(text);
    inner.split_whitespace().collect::<Vec<_>>().join(" ")
}
