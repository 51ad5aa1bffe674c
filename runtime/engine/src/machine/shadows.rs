//! Asking for a shadow, and finding the candidate that it is to try.

use std::sync::Arc;

use serde_json::json;
use stipule_plan::{Action, Arm, Plan, Resolved, SkillCall, Step};
use stipule_rollout::Sample;

use super::Machine;
use super::cursor::StepCursor;
use super::other_skills::mentioned_versions;
use crate::Path;
use crate::record::UsedAs;
use crate::rehearsal::{Script, ShadowTask};
use crate::store::{FollowUp, FollowUpKind};

impl Machine {
    /// Asks for the candidate to be tried on what the stable version was given, if that can become
    /// a sample. The store drops the request if its key has been tried already.
    pub(super) fn request_shadow(
        &mut self,
        cursor: &StepCursor,
        skill: &SkillCall,
        sample: Sample,
    ) {
        if !sample.is_eligible() {
            return;
        }
        let Some(activity) = self.state.activity(&cursor.path) else {
            return;
        };

        // Only policy reads the run's input, which may be far larger than the step's.
        let mut run_input = Arc::default();
        if !cursor.frame.plan.uses.capabilities.is_empty() {
            run_input = Arc::new(cursor.run_input().clone());
        }

        let task = ShadowTask {
            pin: skill.pin(),
            script: Script {
                reads_live: true,
                workflows: cursor.workflow_names(),
                ..Script::recorded(activity, &self.state, run_input)
            },
            monitors: self.state.header.monitors.clone(),
        };
        self.transition.follow_ups.push(FollowUp {
            run: self.state.header.id.clone(),
            step: cursor.path.clone(),
            kind: FollowUpKind::Shadow(sample),
            payload: json!(task).to_string(),
        });
    }
}

impl ShadowTask {
    /// Returns the plan of one step that tries a rollout's candidate at `path` in a run of
    /// `original`, and adjusts the script to it. Returns nothing if the step has no such candidate.
    pub(crate) fn plan(&mut self, original: &Plan, path: &Path, rollout: u32) -> Option<Arc<Plan>> {
        let (workflow, step) = find_step(original, path)?;
        let skill = step.action.versions().find(|call| call.pin() == self.pin)?;
        let candidate = with_candidate(skill, rollout, &mut self.script)?;
        Some(workflow.shadow(step, path.as_str(), &candidate))
    }
}

/// Returns the step that a path leads to, with the workflow that it is in.
fn find_step<'p>(plan: &'p Plan, path: &Path) -> Option<(&'p Plan, &'p Step)> {
    let mut workflow = plan;
    for name in path.step_names() {
        let step = workflow.steps.get(name)?;
        match &step.action {
            Action::Workflow(child) => workflow = child,
            _ => return Some((workflow, step)),
        }
    }
    None
}

/// Returns the call of an attempt with a rollout's candidate in place of its stable version.
///
/// That version may be the step's own, one that the prompt names, or one that the model has loaded.
/// For the last of these, it is the script that changes.
fn with_candidate(skill: &SkillCall, rollout: u32, script: &mut Script) -> Option<SkillCall> {
    if skill.resolved.rollout == Some(rollout) {
        let candidate = skill.candidate.as_deref()?;
        if skill.exemption.is_some() {
            return None;
        }
        // The guidance depends on the model's tier and tools.
        script.recomposes_guidance |= candidate.model() != skill.model();
        return Some(candidate.clone());
    }

    let mut call = skill.clone();
    call.mentioned = mentioned_versions(skill, &script.skill_uses);
    let mut has_candidate = false;

    for (planned, version) in skill.mentioned.iter().zip(&mut call.mentioned) {
        if planned.resolved.rollout == Some(rollout)
            && let Some(candidate) = &planned.resolved.candidate
        {
            version.resolved = Resolved::new(Arc::clone(candidate), Arm::Shadow);
            has_candidate = true;
        }
    }

    for usage in &mut script.skill_uses {
        let is_in_rollout = matches!(usage.assignment_key, Some((number, _)) if number == rollout);
        if is_in_rollout && let Some(candidate) = usage.candidate.take() {
            // The guidance has the stable version's text, so it is composed again.
            script.recomposes_guidance |= usage.used_as == UsedAs::LanguageSkill;
            usage.skill = candidate;
            usage.arm = Arm::Shadow;
            has_candidate = true;
        }
    }

    if has_candidate { Some(call) } else { None }
}
