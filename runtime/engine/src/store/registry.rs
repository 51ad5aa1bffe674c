//! Published versions of skills, their rollouts, and feedback on their decisions.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Serialize;
use stipule_contracts::{Digest, SkillId, Version};
use stipule_rollout::{Rollout, RolloutRouting};

use super::{Feedback, MonitorErrors, Pins, StoreError};
use crate::{RunId, Timestamp};

/// The part of a store that holds releases, rollouts and feedback.
#[async_trait]
pub trait Registry: Send + Sync {
    /// Returns every published version of every skill, oldest first.
    async fn releases(&self) -> Result<Vec<Release>, StoreError>;

    /// Stores a version with its definition, unless another has been published meanwhile.
    async fn add_release(&self, new: NewRelease) -> Result<Publishing, StoreError>;

    /// Returns the routing of every rollout, oldest first.
    async fn routings(&self) -> Result<Vec<RolloutRouting>, StoreError>;

    /// Returns the rollout with this number.
    async fn rollout(&self, number: u32) -> Result<Rollout, StoreError>;

    /// Returns all of a skill's rollouts, oldest first.
    async fn rollouts_of(&self, skill: &SkillId) -> Result<Vec<Rollout>, StoreError>;

    /// Changes a skill's rollouts in one transaction, unless `change` refuses.
    async fn update_rollouts(
        &self,
        skill: &SkillId,
        change: RolloutChange,
    ) -> Result<RolloutUpdate, StoreError>;

    /// Stores all of the feedback or none of it. Returns how many scores reached a rollout's
    /// guards, by the rules of [`apply_feedback`](super::sampling::apply_feedback).
    async fn give_feedback(&self, feedback: Vec<Feedback>) -> Result<usize, StoreError>;

    /// Returns the feedback on a run's decisions, oldest first. It includes the scores that have
    /// been replaced, and the errors of monitors.
    async fn feedback(&self, run: &RunId) -> Result<Vec<Feedback>, StoreError>;

    /// Returns the errors of each monitor on the samples of a rollout, in the order of their names.
    async fn monitor_errors(&self, rollout: u32) -> Result<Vec<MonitorErrors>, StoreError>;
}

/// A published version of a skill.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Release {
    /// The skill's id.
    pub id: SkillId,
    /// The version that was published.
    pub version: Version,
    /// The digest of the version's definition.
    pub digest: Digest,
    /// The owner that the skill names.
    pub owner: Option<String>,
    /// The time of publication.
    pub published_at: Timestamp,
    /// The user who published it.
    pub published_by: String,
    /// Whether references resolve to it. Among compatible versions, at most one is stable. The
    /// store returns the value from the time of publication.
    #[serde(rename = "stable")]
    pub is_stable: bool,
}

/// A version on its way into the registry.
#[derive(Clone, Debug)]
pub struct NewRelease {
    /// The version to publish.
    pub release: Release,
    /// The text that the release's digest names.
    pub definition: String,
    /// The stored blobs that the release keeps for good.
    pub blobs: Vec<Digest>,
    /// How many versions of the skill the caller has seen, and has checked this one against.
    pub earlier_versions: usize,
}

impl NewRelease {
    /// Returns the definition and the blobs as one set, which the release is pinned to.
    pub fn pins(&self) -> Pins {
        let definition = (self.release.digest.clone(), self.definition.clone());
        Pins::new([definition].into(), &[], self.blobs.clone())
    }
}

/// The outcome of adding a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Publishing {
    /// The version is published.
    Stored,
    /// The skill has another number of versions than the caller has seen, so nothing was stored.
    Conflict,
}

/// A function that edits a skill's rollouts, or gives a reason to leave them as they are.
///
/// It gets them oldest first. To start a rollout, it adds one with the number 0.
pub type RolloutChange = Box<dyn FnOnce(&mut Vec<Rollout>) -> Result<(), String> + Send>;

/// The outcome of a [`RolloutChange`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum RolloutUpdate {
    /// The change is stored.
    Applied,
    /// The change has refused for this reason, so nothing was stored.
    Refused(String),
}
