//! The models that a rollout compares.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Side;

/// A model as `stipule.yaml` defined it when a rollout began.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ModelRef {
    /// Its name in the project.
    pub name: String,
    /// The name of its provider.
    pub provider: String,
    /// Its name at the provider.
    pub requested: String,
}

/// The models of a rollout's two sides. A promotion does not change which is which.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ModelChange {
    /// The model that answered for the skill when the rollout began.
    pub stable: ModelRef,
    /// The model that is, or was, being rolled out.
    pub candidate: ModelRef,
    /// The model that `stipule.yaml` gave the skill when the rollout began. After an earlier
    /// promotion of a model, that is not the stable one.
    pub setting: ModelRef,
    /// Whether the candidate was promoted, and a change to `stipule.yaml` has replaced it since.
    #[serde(default)]
    pub is_superseded: bool,
}

impl ModelChange {
    /// Returns a side's model.
    pub fn of(&self, side: Side) -> &ModelRef {
        match side {
            Side::Stable => &self.stable,
            Side::Candidate => &self.candidate,
        }
    }
}
