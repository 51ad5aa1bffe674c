//! The skills that a step uses beside its own: those that its prompt names, and those that are
//! loaded while it runs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stipule_contracts::Digest;
use stipule_plan::{Arm, MentionedSkill, Prepared, VersionChoice};
use stipule_rollout::Assignment;

use crate::event::AssignmentKey;
use crate::record::{SkillUsed, UsedAs};
use crate::serialization::is_default;

/// The key under which the result of a built-in capability lists the [`LoadedSkill`]s. The machine
/// takes it out of the result, and records each as a fact.
pub const LOADED_SKILLS: &str = "loaded_skills";

/// What an adapter needs in order to find the right version of a skill, and its files.
#[derive(Debug)]
pub struct SkillContext {
    /// The version of the skill that makes the call.
    pub own: Arc<Prepared>,
    /// The skills that the prompt names, each in the version that this attempt has got.
    pub mentioned: Vec<MentionedSkill>,
    /// The skills that the attempt has loaded, oldest first. Each keeps its version.
    pub loaded: Vec<SkillUse>,
    /// The run's language skills, if the step follows them.
    pub language_skills: Vec<String>,
    /// The versions that the run was started with.
    pub choice: VersionChoice,
    /// The key by which rollouts assign the run. A rehearsal takes part in no rollout.
    pub rollout_key: Option<Digest>,
    /// What rollouts have assigned to the run so far.
    pub assignments: Vec<Assignment>,
}

/// That an attempt has used one version of a skill. This is a part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SkillUse {
    /// The name or the address that the model knows the skill by.
    pub name: String,
    /// The version.
    pub skill: SkillUsed,
    /// How the version was chosen.
    pub arm: Arm,
    /// How the skill got into the conversation.
    pub used_as: UsedAs,
    /// The rollout and the key by which the version was picked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub assignment_key: Option<AssignmentKey>,
    /// The version that a shadow is to load in its place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub candidate: Option<SkillUsed>,
}

/// A skill that a built-in capability has loaded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadedSkill {
    /// The version that it has got.
    pub usage: SkillUse,
    /// What the skill's rollout has said, if it has a live one.
    pub assignment: Option<Assignment>,
}
