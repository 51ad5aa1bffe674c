//! The document that says which version of which skill decided what, from which input, and through
//! which model.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_contracts::skill::ContextSource;
use stipule_contracts::{Digest, Skill, SkillId, Version};
use stipule_plan::{Arm, ModelId};
use stipule_rollout::Measurement;

use crate::event::{HumanResponse, SkillPin};
use crate::gateway::{Finish, Message};
use crate::rehearsal::Script;
use crate::store::Feedback;
use crate::{CallRecord, Failure, Path, RunId, Status, Timestamp, Usage};

/// One attempt at a skill, a call or an approval, with everything that went into it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Decision {
    /// The run that the attempt belongs to.
    pub run: RunId,
    /// The run on whose step the attempt was tried, if it is a shadow's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shadow_of: Option<RunId>,
    /// The step, item or round that made the attempt.
    pub step: Path,
    /// The status of the attempt.
    pub status: Status,
    /// When the attempt began.
    pub started_at: Timestamp,
    /// When the attempt ended.
    pub ended_at: Option<Timestamp>,
    /// The version of the skill, if the step runs one.
    pub skill: Option<SkillUsed>,
    /// How that version was chosen.
    pub arm: Option<Arm>,
    /// Why that version was chosen, in words.
    pub arm_reason: Option<String>,
    /// The other skills that the prompt named, or that were loaded for the model.
    pub other_skills: Vec<OtherSkill>,
    /// The model of the latest turn. It is absent if no model was asked.
    pub model: Option<ModelUsed>,
    /// How rollouts affected the choice of that model, unless `arm_reason` says that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_reason: Option<String>,
    /// The version of stipule that began the attempt.
    pub runtime_version: String,
    /// The principal that the run acts for.
    pub principal: String,
    /// The operating system's user, who may have claimed to be another principal.
    pub user: String,
    /// The input of the attempt.
    pub input: Value,
    /// The values that an approval showed, by their labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub show: Option<Value>,
    /// The value that an approval proposed. The one that was approved is `value` in the output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proposed: Option<Value>,
    /// The output of the attempt, or null if it has not succeeded.
    pub output: Value,
    /// Why the attempt failed.
    pub error: Option<Failure>,
    /// Whether the answer came from the response cache.
    pub cached: bool,
    /// The files and call results that went into the prompt.
    pub context: Vec<ContextSource>,
    /// How the specialization in the system prompt was composed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub specialization: Option<Value>,
    /// The calls of the attempt, including those that were denied.
    pub calls: Vec<CallRecord>,
    /// What people answered when the attempt waited.
    pub responses: Vec<HumanResponse>,
    /// The whole conversation, with the model's replies as they came.
    pub messages: Vec<Message>,
    /// How many times the model was asked to answer again.
    pub repairs: u32,
    /// The steps whose decisions fed this one.
    pub upstream: Vec<Path>,
    /// The skill versions that made those decisions, for each of the steps that has any.
    pub upstream_skills: IndexMap<Path, Vec<SkillUsed>>,
    /// The turns that were answered.
    pub turns: Vec<TurnTaken>,
    /// What the attempt spent on models.
    pub usage: Usage,
    /// The scores that the decision has been given.
    pub feedback: Vec<Feedback>,
    /// How the attempt went, as a rollout's guards see it. It is absent after a cache hit.
    #[serde(skip)]
    pub measure: Option<Measurement>,
    /// What it takes to rehearse the same step again.
    #[serde(skip)]
    pub script: Script,
}

/// One turn that a model has answered.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct TurnTaken {
    /// The model that answered.
    pub model: ModelUsed,
    /// Why the model stopped.
    pub finish: Finish,
    /// The reasoning that the model wrote before its answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
    /// Whether the reply came from the response cache.
    pub cached: bool,
    /// When the reply arrived.
    pub ended_at: Timestamp,
    /// What the turn used.
    pub usage: Usage,
}

/// A version of a skill that went into a decision, beside the skill that the step ran.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct OtherSkill {
    /// The version.
    #[serde(flatten)]
    pub skill: SkillUsed,
    /// How that version was chosen.
    pub arm: Arm,
    /// Why that version was chosen, in words.
    pub arm_reason: String,
    /// How the skill got into the conversation.
    pub used_as: UsedAs,
}

/// The ways in which a skill gets into another's conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UsedAs {
    /// The prompt has `$name`, `/name` or `@skills:ADDRESS`.
    Mention,
    /// The model has loaded it with the `Skill` tool.
    Tool,
    /// It is a language skill in the system prompt of a model without tools.
    LanguageSkill,
}

impl Decision {
    /// Returns every version of a skill that went into the decision, with how it was chosen.
    pub fn skills(&self) -> Vec<(&SkillUsed, Arm)> {
        let mut skills = Vec::new();
        if let Some(skill) = &self.skill
            && let Some(arm) = self.arm
        {
            skills.push((skill, arm));
        }
        for other in &self.other_skills {
            skills.push((&other.skill, other.arm));
        }
        skills
    }
}

/// An exact version of a skill.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SkillUsed {
    /// The skill's identifier.
    pub id: SkillId,
    /// The skill's version.
    pub version: Version,
    /// The digest of the skill's definition.
    pub digest: Digest,
}

impl From<&Skill> for SkillUsed {
    fn from(skill: &Skill) -> Self {
        Self {
            id: skill.id().clone(),
            version: skill.version.clone(),
            digest: skill.digest.clone(),
        }
    }
}

impl From<&SkillPin> for SkillUsed {
    fn from(pin: &SkillPin) -> Self {
        Self {
            id: pin.id.clone(),
            version: pin.version.clone(),
            digest: pin.digest.clone(),
        }
    }
}

/// The model that was asked for a turn, and the one that answered.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ModelUsed {
    /// The model that was asked.
    #[serde(flatten)]
    pub asked: ModelId,
    /// The model that the provider says has answered.
    pub answered: Option<String>,
    /// The name of the model that this one was the fallback for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_place_of: Option<String>,
}
