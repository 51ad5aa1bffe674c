//! What rollouts say of a skill's model, and which model a step therefore asks.

use std::fmt;

use serde::{Deserialize, Serialize};
use stipule_contracts::SkillId;

use crate::{ModelId, ModelOptions, Settings};

/// The name of the model that answers where nothing names another.
pub(crate) const DEFAULT_MODEL: &str = "default";

/// What rollouts say of a skill's model. A run stores it with the skill's version.
///
/// It is compared with the settings each time that a plan is bound, since they can change at any
/// time, and can differ between processes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelRouting {
    /// The model that a rollout has promoted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub promoted: Option<Box<PromotedModel>>,
    /// The models that the skill's live rollout compares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Box<ModelTrial>>,
}

/// A model that a rollout has put in place of the one that `stipule.yaml` gives a skill.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PromotedModel {
    /// The number of the rollout.
    pub rollout: u32,
    /// The model's name in the project.
    pub name: String,
    /// The model that `stipule.yaml` gave the skill. The promotion holds only while it still does.
    pub setting: ModelId,
}

/// The two models of a live rollout, as they were defined when it started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelTrial {
    /// The model of the stable arm.
    pub stable: ModelId,
    /// The model of the candidate.
    pub candidate: ModelId,
    /// The model that `stipule.yaml` gave the skill.
    pub setting: ModelId,
}

/// Why a step takes no part in the rollout of a model. It then gives the guards no sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exemption {
    /// The run was started or resumed with `--model`.
    ForcedModel,
    /// The step has a `model` of its own.
    OwnModel,
    /// `stipule.yaml` now gives the skill another model.
    SettingChanged,
    /// `stipule.yaml` no longer has the model with this name.
    Removed(String),
    /// This name now stands for another model.
    Redefined(String),
}

impl PromotedModel {
    /// Returns whether `settings` still give the skill the model that this one has replaced.
    pub fn is_current(&self, skill: &SkillId, settings: &Settings) -> bool {
        settings.configured_model(skill) == Some(&self.setting)
    }
}

impl ModelTrial {
    /// Returns how `settings` differ from those that the rollout was started with, if they do.
    /// Samples under such settings would be evidence about another model.
    pub fn mismatch(&self, skill: &SkillId, settings: &Settings) -> Option<Exemption> {
        if settings.configured_model(skill) != Some(&self.setting) {
            return Some(Exemption::SettingChanged);
        }

        for expected in [&self.stable, &self.candidate] {
            match settings.models.get(&expected.name) {
                Some(profile) if *profile.id == *expected => {}
                Some(_) => return Some(Exemption::Redefined(expected.name.clone())),
                None => return Some(Exemption::Removed(expected.name.clone())),
            }
        }
        None
    }

    /// Returns why a step with these options of its own takes no part, if it takes none.
    pub(crate) fn exemption(
        &self,
        skill: &SkillId,
        own: &ModelOptions,
        settings: &Settings,
    ) -> Option<Exemption> {
        if settings.forced_model.is_some() {
            return Some(Exemption::ForcedModel);
        }
        if own.model.is_some() {
            return Some(Exemption::OwnModel);
        }
        self.mismatch(skill, settings)
    }
}

impl Exemption {
    /// Returns whether an edit of `stipule.yaml` is the cause, and not a choice of this step or run.
    pub(crate) fn is_due_to_settings(&self) -> bool {
        !matches!(self, Self::ForcedModel | Self::OwnModel)
    }
}

impl fmt::Display for Exemption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ForcedModel => write!(f, "the run was given `--model`"),
            Self::OwnModel => write!(f, "the step names its own model"),
            Self::SettingChanged => write!(f, "`stipule.yaml` has changed the skill's model"),
            Self::Removed(name) => write!(f, "`stipule.yaml` no longer has the model `{name}`"),
            Self::Redefined(name) => write!(f, "`stipule.yaml` has redefined the model `{name}`"),
        }
    }
}

impl Settings {
    /// Returns the model that `stipule.yaml` gives a skill, whatever a step, `--model` or a rollout
    /// says.
    pub fn configured_model(&self, skill: &SkillId) -> Option<&ModelId> {
        let options = self.options(skill, &ModelOptions::default());
        let name = match &options.model {
            Some((name, _)) => name,
            None => DEFAULT_MODEL,
        };
        Some(&self.models.get(name)?.id)
    }

    /// Returns the model that answers for a skill outside any rollout: the `promoted` one while
    /// that holds, or else the configured one.
    pub fn usual_model(
        &self,
        skill: &SkillId,
        promoted: Option<&PromotedModel>,
    ) -> Option<&ModelId> {
        if let Some(promoted) = promoted
            && promoted.is_current(skill, self)
            && let Some(profile) = self.models.get(&promoted.name)
        {
            return Some(&profile.id);
        }
        self.configured_model(skill)
    }
}
