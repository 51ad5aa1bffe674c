//! One version of a skill as a step runs it, with its models and its grants.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stipule_contracts::types::Type;
use stipule_contracts::{Risk, SkillRef};

use crate::built_in::SKILL_TOOL;
use crate::expression::Formula;
use crate::policy::Grant;
use crate::{Exemption, GuidanceSizes, Prepared, Resolved};

/// One version of a skill, bound to its models and its grants in one step.
#[derive(Clone, Debug)]
pub struct SkillCall {
    /// How the step names the skill.
    pub reference: SkillRef,
    /// The version that the reference stands for.
    pub resolved: Resolved,
    /// The model to ask, and then its fallbacks. There is at least one.
    pub models: Arc<[Arc<ModelId>]>,
    /// The number of the rollout that has promoted the model, if that is why it is asked.
    pub promoted_by: Option<u32>,
    /// Why the step takes no part in the live rollout of its skill's model, if it takes none. It
    /// still has a `candidate`, since a resumed run may be in the middle of an attempt with that.
    pub exemption: Option<Exemption>,
    pub(crate) is_confined: bool,
    /// How old a cached answer may be. Without this, the cache is not used.
    pub cache: Option<Duration>,
    /// How often the model may correct an answer that does not fit the schema.
    pub repairs: u32,
    /// How many turns the model may take in one attempt.
    pub max_turns: u32,
    /// How much of one tool result the model is shown.
    pub max_tool_result_bytes: usize,
    /// A grant for each capability that the skill requires, and for the built-in ones it needs.
    pub grants: IndexMap<String, Grant>,
    /// What is added to the system prompt, if anything is.
    pub guidance: Option<Guidance>,
    /// The same call of the version that is being rolled out, if one is.
    pub candidate: Option<Box<SkillCall>>,
    /// The skills that a `prompt` step's text names.
    pub mentioned: Vec<MentionedSkill>,
    /// The capabilities that the step offers as tools, beside the skill's own.
    pub(crate) step_tools: Vec<String>,
}

/// A skill that a prompt names, with the version that it stands for.
#[derive(Clone, Debug)]
pub struct MentionedSkill {
    /// The name or the address that the model knows it by.
    pub name: String,
    /// The reference under which a run keeps it.
    pub reference: SkillRef,
    /// The version that the reference stands for.
    pub resolved: Resolved,
}

/// What is added to the system prompt when the step runs.
#[derive(Clone, Debug)]
pub struct Guidance {
    /// The step's `specialization`.
    pub specialization: Option<Box<Formula>>,
    /// The name of the model's tier.
    pub tier: &'static str,
    /// Whether the step is downstream of the run's `language_skills` step.
    pub follows_language: bool,
    /// The sizes of what is added, as far as they were known when the step was checked.
    pub sizes: Box<GuidanceSizes>,
}

/// Which model a step asks. How to reach it is no part of a plan.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ModelId {
    /// Its name in the project.
    pub name: String,
    /// The name of its provider.
    pub provider: String,
    /// Its name at the provider.
    pub requested: String,
}

impl SkillCall {
    /// Returns the model to ask first.
    pub fn model(&self) -> &Arc<ModelId> {
        &self.models[0]
    }

    /// Returns itself, and then the call of its candidate if it has one.
    pub fn versions(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.candidate.as_deref())
    }

    /// Returns whether the call is one arm of a live rollout that compares two models.
    pub fn is_in_model_trial(&self) -> bool {
        self.resolved.has_model_trial() && self.exemption.is_none()
    }

    /// Says how rollouts have affected the choice of its model, unless its arm explains that.
    pub fn model_reason(&self) -> Option<String> {
        let mut reasons = Vec::new();
        if let Some(rollout) = self.promoted_by {
            reasons.push(format!("rollout {rollout} promoted this model"));
        }
        if let Some(exemption) = &self.exemption
            && let Some(trial) = &self.resolved.models.trial
        {
            reasons.push(format!(
                "it took no part in the rollout of the model `{}`, because {exemption}",
                trial.candidate.name
            ));
        }

        if reasons.is_empty() {
            return None;
        }
        Some(reasons.join("; "))
    }

    /// Returns the name under which a run keeps this version.
    pub fn pin(&self) -> String {
        self.resolved.arm.pin(&self.reference)
    }

    /// Says whether all that its models can do goes through the runtime.
    ///
    /// An agent that is run as a command has tools of its own, whose writes nothing can hold back.
    pub fn is_confined(&self) -> bool {
        self.is_confined
    }

    /// Returns the grants that the model is offered as tools.
    pub fn tools(&self) -> impl Iterator<Item = &Grant> {
        let declared = self.resolved.prepared.tools.iter();
        declared
            .chain(&self.step_tools)
            .map(String::as_str)
            .chain([SKILL_TOOL])
            .filter_map(|name| self.grants.get(name))
    }

    /// Says whether the skill, or one that its prompt names, has other files in any version.
    pub fn has_files(&self) -> bool {
        let has_files = |prepared: &Prepared| !prepared.skill.definition.files.is_empty();
        let mentioned = self.mentioned.iter();
        let mut versions = mentioned.flat_map(|mentioned| mentioned.resolved.versions());
        has_files(&self.resolved.prepared) || versions.any(|version| has_files(&version.prepared))
    }

    pub(crate) fn has_tools(&self) -> bool {
        self.tools().next().is_some()
    }

    /// Returns the formula of its step's `specialization`, if it has one.
    pub fn specialization(&self) -> Option<&Formula> {
        self.guidance.as_ref()?.specialization.as_deref()
    }

    /// Returns the type of what any of its versions may give.
    pub(crate) fn output(&self) -> Type {
        let own = self.resolved.prepared.output.clone();
        match &self.candidate {
            Some(candidate) => own.or(candidate.output()),
            None => own,
        }
    }

    /// Returns the highest risk among its versions.
    pub(crate) fn risk(&self) -> Risk {
        let own = self.resolved.prepared.metadata().risk;
        match &self.candidate {
            Some(candidate) => own.max(candidate.risk()),
            None => own,
        }
    }
}
