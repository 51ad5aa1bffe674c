//! The version of a skill that a reference stands for.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stipule_contracts::SkillRef;

use crate::{ModelRouting, Prepared};

/// The version that a reference stands for, and why.
#[derive(Clone, Debug)]
pub struct Resolved {
    /// The version itself.
    pub prepared: Arc<Prepared>,
    /// Why it was chosen.
    pub arm: Arm,
    /// The number of the rollout that may give a run the candidate instead.
    pub rollout: Option<u32>,
    /// The version that is being rolled out. In a rollout of only a model, it is the same version.
    pub candidate: Option<Arc<Prepared>>,
    /// What rollouts say of the skill's model.
    pub models: ModelRouting,
}

/// Departures from the usual version of a skill, which is the stable one, or else the highest on
/// disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VersionChoice {
    /// Each of these versions is used wherever its skill is named.
    pub forced: Vec<SkillRef>,
    /// Takes what is on disk, even where a version is published.
    pub working_copy: bool,
}

/// Why a run got the version of a skill that it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Arm {
    /// It is the stable published version.
    Stable,
    /// It is the candidate of a rollout.
    Canary,
    /// Its answer is recorded, and not used.
    Shadow,
    /// It is the version before one that has just been promoted.
    Holdback,
    /// It was read from the project's files.
    WorkingCopy,
    /// It was named with `--use`.
    Forced,
}

impl Resolved {
    /// Returns a version for which no rollout is live.
    pub fn new(prepared: Arc<Prepared>, arm: Arm) -> Self {
        Self {
            prepared,
            arm,
            rollout: None,
            candidate: None,
            models: ModelRouting::default(),
        }
    }

    /// Returns whether its live rollout compares two models. Only a step that runs the skill can
    /// take part in that, since a skill that is named or loaded does not choose the model.
    pub fn has_model_trial(&self) -> bool {
        self.models.trial.is_some()
    }

    /// Returns itself, and then its candidate if it has one.
    pub fn versions(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::once(self.clone()).chain(self.candidate_version())
    }

    /// Returns the candidate as the version of a run that the rollout gives it to.
    pub fn candidate_version(&self) -> Option<Self> {
        let candidate = self.candidate.clone()?;
        Some(Self {
            rollout: self.rollout,
            models: self.models.clone(),
            ..Self::new(candidate, Arm::Canary)
        })
    }
}

impl Arm {
    /// Returns the name under which a run keeps this arm of a reference.
    pub fn pin(self, reference: &impl fmt::Display) -> String {
        if self == Self::Canary {
            format!("{reference} candidate")
        } else {
            reference.to_string()
        }
    }
}

impl fmt::Display for Arm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Stable => "stable",
            Self::Canary => "canary",
            Self::Shadow => "shadow",
            Self::Holdback => "holdback",
            Self::WorkingCopy => "working copy",
            Self::Forced => "forced",
        })
    }
}
