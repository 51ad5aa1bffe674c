//! Finding out whether, and where, the workflows would use a rollout's candidate.

use indexmap::IndexSet;
use stipule_contracts::SkillRef;
use stipule_engine::rollout::RolloutRouting;
use stipule_plan::{Arm, Exemption, Resolved, SkillCall};
use stipule_source::suggest;
use stipule_workspace::{Error, Result, WorkflowImpact};

/// How the workflows would use a rollout's candidate.
pub(super) struct CandidateUsage<'a> {
    routing: &'a RolloutRouting,
    /// The first reference to the skill, if any workflow has one.
    first_reference: Option<SkillRef>,
    gets_traffic: bool,
    /// Whether any step would run it on a model that has tools of its own.
    pub has_unconfined_model: bool,
    /// The steps that keep a model of their own, each as `WORKFLOW/STEP`.
    steps_with_own_model: IndexSet<String>,
}

impl<'a> CandidateUsage<'a> {
    pub(super) fn of(routing: &'a RolloutRouting, impacts: &[WorkflowImpact]) -> Self {
        let mut usage = Self {
            routing,
            first_reference: None,
            gets_traffic: false,
            has_unconfined_model: false,
            steps_with_own_model: IndexSet::new(),
        };

        for plan in impacts.iter().filter_map(|impact| impact.plan.as_ref()) {
            for (name, step) in &plan.steps {
                for call in step.action.versions() {
                    if routing.models.is_some() {
                        usage.count_model(&format!("{}/{name}", plan.name), call);
                    } else {
                        usage.count_versions(call);
                    }
                }
            }
        }
        usage
    }

    /// Fails if workflows use the skill, and none of them would use the candidate.
    pub(super) fn require_traffic(&self) -> Result<()> {
        let Some(reference) = &self.first_reference else {
            return Ok(());
        };
        if self.gets_traffic {
            return Ok(());
        }

        let stable = self.routing.stable();
        let candidate = self.routing.candidate_name();
        let cause = if !self.steps_with_own_model.is_empty() {
            format!(
                "the skill runs on a step's own `model` in {}; remove that key, and give the skill \
                 its model under `skills` in `stipule.yaml`",
                suggest::listed(&self.steps_with_own_model)
            )
        } else if self.routing.changes_version() {
            format!(
                "the workflows ask for `{reference}`; change that to a range that includes both \
                 the candidate and {stable}"
            )
        } else {
            format!("no step runs `{}@{stable}`", reference.id)
        };
        Err(Error::failed(format!(
            "no workflow would use {candidate}, because {cause}"
        )))
    }

    /// Returns a sentence about the steps that the candidate model would not reach, if any.
    pub(super) fn describe_steps_left_out(&self) -> Option<String> {
        if self.steps_with_own_model.is_empty() {
            return None;
        }
        Some(format!(
            "a step with its own `model` keeps it, so the rollout does not reach {}",
            suggest::listed(&self.steps_with_own_model)
        ))
    }

    /// Counts one arm of a step. A skill that a prompt only names does not choose the model.
    fn count_model(&mut self, step: &str, call: &SkillCall) {
        for mentioned in &call.mentioned {
            self.note_reference(&mentioned.reference);
        }
        if !self.note_reference(&call.reference) {
            return;
        }

        if call.exemption == Some(Exemption::OwnModel) {
            self.steps_with_own_model.insert(step.to_owned());
        }
        if call.is_in_model_trial() || call.promoted_by == Some(self.routing.number) {
            self.gets_traffic = true;
            self.has_unconfined_model |= !call.is_confined();
        }
    }

    /// Counts the version that `call` runs, and those that its prompt names.
    fn count_versions(&mut self, call: &SkillCall) {
        self.count_version(&call.reference, &call.resolved, call);
        for mentioned in &call.mentioned {
            for version in mentioned.resolved.versions() {
                self.count_version(&mentioned.reference, &version, call);
            }
        }
    }

    fn count_version(&mut self, reference: &SkillRef, version: &Resolved, call: &SkillCall) {
        if self.note_reference(reference)
            && version.prepared.skill.version == *self.routing.candidate()
            && version.arm != Arm::WorkingCopy
        {
            self.gets_traffic = true;
            self.has_unconfined_model |= !call.is_confined();
        }
    }

    /// Returns whether a reference is to the rollout's skill.
    fn note_reference(&mut self, reference: &SkillRef) -> bool {
        let is_to_skill = reference.id == self.routing.skill;
        if is_to_skill && self.first_reference.is_none() {
            self.first_reference = Some(reference.clone());
        }
        is_to_skill
    }
}
