//! A plan as `stipule plan` gives it.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;
use stipule_contracts::{Digest, Risk, SkillId, Version};

use crate::built_in::is_own_work;
use crate::expression::{Form, Formula};
use crate::policy::Grant;

use crate::{Action, Arm, Budget, ModelId, OnError, Plan, SkillCall, Step};

#[derive(Debug, Serialize, JsonSchema)]
pub struct Outline {
    pub workflow: String,
    pub description: Option<String>,
    pub digest: Digest,
    pub budget: Option<Budget>,
    /// By stage.
    pub steps: Vec<StepOutline>,
    /// Absent if a loop has no limit. Neither a provider's retries nor a resumed run's are counted.
    pub max_model_calls: Option<u64>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct StepOutline {
    pub name: String,
    pub kind: &'static str,
    /// One more than the greatest among the steps that it needs.
    pub stage: usize,
    pub needs: Vec<String>,
    /// The one that it runs, or those that it routes among.
    pub skills: Vec<SkillOutline>,
    pub workflow: Option<Outline>,
    pub grants: Vec<GrantOutline>,
    /// That of its `specialization`, as it is written.
    pub role: Option<String>,
    pub has_language_skills: bool,
    pub accept_flow: Option<String>,
    /// The steps whose approval holds it back if that is not given.
    pub needs_approval_of: Vec<String>,
    pub when: Option<String>,
    pub for_each: Option<String>,
    pub max_items: Option<usize>,
    pub until: Option<String>,
    pub max_rounds: u32,
    pub max_attempts: u32,
    pub continues_on_error: bool,
    /// For one item, if it has a `for_each`.
    pub max_model_calls_each: Option<u64>,
    pub max_model_calls: Option<u64>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct SkillOutline {
    pub id: SkillId,
    pub version: Version,
    pub digest: Digest,
    pub arm: Arm,
    /// The version that a rollout may give a run instead.
    pub candidate: Option<Version>,
    pub model: ModelId,
    /// The names of the models that may stand in for it.
    pub fallback: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct GrantOutline {
    pub capability: String,
    pub risk: Risk,
    /// The arguments that `scope` pins.
    pub pinned: Vec<String>,
    pub always_needs_approval: bool,
    /// Those that can apply, in order.
    pub rules: Vec<String>,
}

impl Outline {
    pub fn of(plan: &Plan) -> Self {
        let mut stages = vec![0; plan.steps.len()];
        for &index in &plan.order {
            stages[index] = 1 + plan.steps[index]
                .needs
                .iter()
                .map(|&need| stages[need])
                .max()
                .unwrap_or(0);
        }
        let mut steps: Vec<_> = plan
            .steps
            .iter()
            .zip(stages)
            .map(|((name, step), stage)| StepOutline::of(name, step, stage, plan))
            .collect();
        steps.sort_by_key(|step| step.stage);
        let max_model_calls = within(
            plan.budget,
            steps
                .iter()
                .try_fold(0_u64, |sum, step| sum.checked_add(step.max_model_calls?)),
        );
        let (workflow, description, digest) = (
            plan.name.clone(),
            plan.description.clone(),
            plan.digest.clone(),
        );
        Self {
            workflow,
            description,
            digest,
            budget: plan.budget,
            steps,
            max_model_calls,
        }
    }
}

impl StepOutline {
    fn of(name: &str, step: &Step, stage: usize, plan: &Plan) -> Self {
        let (options, most_of_a_skill) = (
            &step.options,
            step.action.skills().iter().map(most_turns).max(),
        );
        let workflow = if let Action::Workflow(child) = &step.action {
            Some(Outline::of(child))
        } else {
            None
        };
        let kind = step.kind.key();
        let once = match &step.action {
            Action::Skill(_) => most_of_a_skill,
            Action::Route(route) => {
                most_of_a_skill.map(|most| most + route.chooser.as_deref().map_or(0, most_turns))
            }
            Action::Workflow(_) => workflow.as_ref().and_then(|child| child.max_model_calls),
            Action::Call(_) | Action::Approval(_) | Action::Value => Some(0),
        };
        let (max_rounds, max_attempts) = (
            options.repeat.as_ref().map_or(1, |it| it.max),
            options.retry.map_or(1, |it| it.attempts),
        );
        let each =
            once.and_then(|once| once.checked_mul(u64::from(max_rounds) * u64::from(max_attempts)));
        let all = each.and_then(|each| {
            if each == 0 {
                Some(0)
            } else {
                each.checked_mul(step.most_items? as u64)
            }
        });
        let guidance = step
            .action
            .skills()
            .first()
            .and_then(|call| call.guidance.as_ref());
        let is_worth_showing = |grant: &&Grant| !is_own_work(&grant.contract.name);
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
            skills: step.action.skills().iter().map(SkillOutline::of).collect(),
            workflow,
            grants: step
                .action
                .grants()
                .filter(is_worth_showing)
                .map(|grant| GrantOutline::of(grant, step))
                .collect(),
            role: guidance
                .and_then(|it| it.specialization.as_deref())
                .and_then(role),
            has_language_skills: guidance.is_some_and(|it| it.follows_language),
            accept_flow: options.accept_flow.clone(),
            needs_approval_of: gate_names(step, plan),
            when: options.when.as_ref().map(|when| bare(when.text())),
            for_each: options
                .for_each
                .as_ref()
                .map(|each| bare(each.list.span.text().trim_matches(['"', '\'']))),
            max_items: options.for_each.as_ref().and(step.most_items),
            until: options
                .repeat
                .as_ref()
                .map(|repeat| bare(repeat.until.text())),
            max_rounds,
            max_attempts,
            continues_on_error: options.on_error == OnError::Continue,
            max_model_calls_each: each,
            max_model_calls: within(options.budget, all),
        }
    }
}

impl SkillOutline {
    fn of(call: &SkillCall) -> Self {
        let (skill, arm) = (&call.resolved.prepared.skill, call.resolved.arm);
        Self {
            id: skill.id().clone(),
            version: skill.version.clone(),
            digest: skill.digest.clone(),
            arm,
            candidate: call
                .resolved
                .candidate
                .as_ref()
                .map(|it| it.skill.version.clone()),
            model: (**call.model()).clone(),
            fallback: call.models[1..]
                .iter()
                .map(|model| model.name.clone())
                .collect(),
        }
    }
}

impl GrantOutline {
    fn of(grant: &Grant, step: &Step) -> Self {
        Self {
            capability: grant.contract.name.clone(),
            risk: grant.contract.risk,
            pinned: step
                .pinned(&grant.contract.name)
                .into_iter()
                .map(str::to_owned)
                .collect(),
            always_needs_approval: grant.always_needs_approval(),
            rules: grant
                .rules
                .iter()
                .filter(|rule| !rule.key.is_empty())
                .map(ToString::to_string)
                .collect(),
        }
    }
}

fn gate_names(step: &Step, plan: &Plan) -> Vec<String> {
    let indexes: BTreeSet<usize> = step.gates.iter().map(|gate| gate.step()).collect();
    indexes
        .into_iter()
        .filter_map(|index| plan.steps.get_index(index))
        .map(|(name, _)| name.clone())
        .collect()
}

fn role(specialization: &Formula) -> Option<String> {
    let written = if let Form::Map(keys) = &specialization.form {
        &keys.get("role")?.1
    } else {
        specialization
    };
    Some(bare(written.span.text().trim_matches(['"', '\''])))
}

fn most_turns(call: &SkillCall) -> u64 {
    u64::from(if call.tools().next().is_some() {
        call.max_turns
    } else {
        call.max_turns.min(call.repairs.saturating_add(1))
    })
}

fn within(budget: Option<Budget>, calls: Option<u64>) -> Option<u64> {
    calls
        .into_iter()
        .chain(budget.and_then(|budget| budget.model_calls).map(u64::from))
        .min()
}

/// On one line, and without its braces.
fn bare(text: &str) -> String {
    let inner = text
        .trim()
        .strip_prefix("${{")
        .and_then(|rest| rest.strip_suffix("}}"))
        .unwrap_or(text);
    inner.split_whitespace().collect::<Vec<_>>().join(" ")
}
