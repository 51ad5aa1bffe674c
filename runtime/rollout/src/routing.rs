//! The part of a rollout that decides which versions and models a workflow is planned with.

use serde::{Deserialize, Serialize};
use stipule_contracts::{SkillId, Version};

use crate::names::Names;
use crate::{ModelChange, ModelRef, RolloutState, Side};

/// A summary of a rollout without its samples, which is cheap to read before every run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolloutRouting {
    /// The rollout's number, which the store assigns and keeps beside the JSON.
    #[serde(skip)]
    pub number: u32,
    /// The skill that is rolled out.
    pub skill: SkillId,
    /// The stored pair of versions. Read it with [`Self::stable`] and [`Self::candidate`]. They are
    /// the same if only a model is rolled out.
    pub versions: [Version; 2],
    /// The models of the two sides, if a model is rolled out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub models: Option<ModelChange>,
    /// The rollout's state.
    pub state: RolloutState,
    /// Whether both sides may still get traffic.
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

    /// Returns whether the two sides have different versions.
    pub fn changes_version(&self) -> bool {
        self.stable() != self.candidate()
    }

    /// Returns a side's model, if a model is rolled out.
    pub fn model_of(&self, side: Side) -> Option<&ModelRef> {
        Some(self.models.as_ref()?.of(side))
    }

    /// Returns whether another rollout is of the same skill, version and model.
    pub fn has_same_candidate(&self, other: &Self) -> bool {
        self.skill == other.skill
            && self.candidate() == other.candidate()
            && self.model_of(Side::Candidate) == other.model_of(Side::Candidate)
    }

    /// Names a side in a sentence, by its version, its model or both.
    pub fn label(&self, side: Side) -> String {
        self.names(side).label()
    }

    /// Names the candidate in a sentence, by its version, its model or both.
    pub fn candidate_name(&self) -> String {
        self.label(Side::Candidate)
    }

    /// Names the skill and its candidate, as in `triage@1.1.0` or `triage on cheap`.
    pub fn title(&self) -> String {
        self.names(Side::Candidate).title(&self.skill)
    }

    fn names(&self, side: Side) -> Names<'_> {
        Names {
            version: &self.versions[side.index()],
            model: self.model_of(side),
            changes_version: self.changes_version(),
        }
    }
}

/// Returns the rollout that has rolled `version` back, unless a later one has given that version
/// traffic again. `routings` are those of one skill, oldest first.
///
/// A rollout of only a model says nothing about the version that both of its sides ran.
pub fn rollback_of<'a>(
    routings: impl IntoIterator<Item = &'a RolloutRouting>,
    version: &Version,
) -> Option<&'a RolloutRouting> {
    let latest = routings
        .into_iter()
        .filter(|routing| routing.changes_version() && routing.candidate() == version)
        .last()?;
    if_rolled_back(latest)
}

/// Returns the rollout that has rolled back the model which `new` would roll out, with the same
/// version, unless a later one has given the two traffic again. `routings` are oldest first.
pub fn model_rollback_of<'a>(
    routings: impl IntoIterator<Item = &'a RolloutRouting>,
    new: &RolloutRouting,
) -> Option<&'a RolloutRouting> {
    let latest = routings
        .into_iter()
        .filter(|routing| routing.models.is_some() && routing.has_same_candidate(new))
        .last()?;
    if_rolled_back(latest)
}

fn if_rolled_back(routing: &RolloutRouting) -> Option<&RolloutRouting> {
    if routing.state == RolloutState::RolledBack {
        Some(routing)
    } else {
        None
    }
}
