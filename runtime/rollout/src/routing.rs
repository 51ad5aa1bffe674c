//! The part of a rollout that decides which versions a workflow is planned with.

use serde::{Deserialize, Serialize};
use stipule_contracts::{SkillId, Version};

use crate::{RolloutState, Side};

/// A summary of a rollout without its samples, which is cheap to read before every run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolloutRouting {
    /// The rollout's number, which the store assigns and keeps beside the JSON.
    #[serde(skip)]
    pub number: u32,
    /// The skill that is rolled out.
    pub skill: SkillId,
    /// The stored pair of versions. Read it with [`Self::stable`] and [`Self::candidate`].
    pub versions: [Version; 2],
    /// The rollout's state.
    pub state: RolloutState,
    /// Whether both versions may still get traffic.
    pub is_live: bool,
}

impl RolloutRouting {
    /// Returns the version that was stable when the rollout began, even after a promotion.
    pub fn stable(&self) -> &Version {
        &self.versions[Side::Stable.index()]
    }

    /// Returns the version that is, or was, being rolled out.
    pub fn candidate(&self) -> &Version {
        &self.versions[Side::Candidate.index()]
    }
}

/// Returns the rollout that has rolled `version` back, unless a later one has given that version
/// traffic again. `routings` are those of one skill, oldest first.
pub fn rollback_of<'a>(
    routings: impl IntoIterator<Item = &'a RolloutRouting>,
    version: &Version,
) -> Option<&'a RolloutRouting> {
    let latest = routings
        .into_iter()
        .filter(|routing| routing.candidate() == version)
        .last()?;
    if latest.state == RolloutState::RolledBack {
        Some(latest)
    } else {
        None
    }
}
