//! Refusing a change to a rollout that is not as its caller thinks, or that would undo a rollback.

use stipule_contracts::{SkillId, Version};
use stipule_engine::rollout::{
    Conditions, Rollout, RolloutRouting, model_rollback_of, rollback_of,
};
use stipule_workspace::{Error, RegistrySnapshot, Remedy, Result};

/// What must be true of a skill's rollouts for a change to them to go ahead.
///
/// They are checked early for a quick answer, and again in the store's transaction.
pub(super) struct Preconditions {
    pub skill: SkillId,
    conditions: Conditions,
    /// The rollout whose candidate is to get traffic, if one is.
    routing: Option<RolloutRouting>,
    /// The published versions that have the candidate's content.
    same_content: Vec<Version>,
}

impl Preconditions {
    /// Returns the preconditions of a change that gives no version new traffic.
    pub(super) fn for_command(skill: &SkillId, conditions: Conditions) -> Self {
        Self {
            skill: skill.clone(),
            conditions,
            routing: None,
            same_content: Vec::new(),
        }
    }

    /// Returns the preconditions of giving traffic to the candidate of `routing`.
    pub(super) fn for_traffic(
        routing: &RolloutRouting,
        conditions: Conditions,
        registry: &RegistrySnapshot,
    ) -> Self {
        let skill = &routing.skill;
        let candidate = routing.candidate();

        // A rollout that is under way was let through with its content already.
        let mut same_content = Vec::new();
        if is_new(routing)
            && routing.changes_version()
            && let Some(published) = registry.get(skill, candidate)
        {
            let versions = registry.versions_sharing_rollback(skill, &published.release.digest);
            same_content.extend(versions.into_iter().cloned());
        }

        Self {
            skill: skill.clone(),
            conditions,
            routing: Some(routing.clone()),
            same_content,
        }
    }

    /// Checks the skill's `rollouts`, which are oldest first.
    pub(super) fn check(&self, rollouts: &[Rollout]) -> Result<()> {
        let routings: Vec<_> = rollouts.iter().map(Rollout::routing).collect();
        self.conditions
            .check_state(&self.skill, routings.last())
            .map_err(Error::failed)?;

        if !self.conditions.force
            && let Some(routing) = &self.routing
            && let Some(rollback) = self.rollback_to_undo(&routings)
        {
            return Err(self.refusal(routing, rollback, rollouts));
        }
        Ok(())
    }

    /// Returns the rollback that giving the candidate traffic would undo, if there is one.
    pub(super) fn rollback_to_undo<'r>(
        &self,
        routings: &'r [RolloutRouting],
    ) -> Option<&'r RolloutRouting> {
        let routing = self.routing.as_ref()?;
        if routing.models.is_some()
            && let Some(rollback) = model_rollback_of(routings, routing)
        {
            return Some(rollback);
        }
        if let Some(rollback) = rollback_of(routings, routing.candidate()) {
            return Some(rollback);
        }
        self.same_content
            .iter()
            .find_map(|version| rollback_of(routings, version))
    }

    fn refusal(
        &self,
        routing: &RolloutRouting,
        rollback: &RolloutRouting,
        rollouts: &[Rollout],
    ) -> Error {
        let skill = &self.skill;
        let rolled_back = rollback.candidate();
        let candidate = routing.candidate();
        let mut message = if rollback.models.is_some() && candidate == rolled_back {
            format!(
                "the rollout of {} for `{skill}` has been rolled back",
                rollback.candidate_name()
            )
        } else if candidate == rolled_back {
            format!("`{skill}@{candidate}` has been rolled back")
        } else {
            format!(
                "`{skill}@{candidate}` has the same content as {rolled_back}, \
                 which has been rolled back"
            )
        };

        if let Some(rollout) = rollouts
            .iter()
            .find(|rollout| rollout.number == rollback.number)
            && let Some(change) = rollout.history.last()
        {
            message += &format!(" by {} ({})", change.by, change.reason);
        }
        Error::failed(message).with_remedy(Remedy::Force)
    }
}

/// The number of a rollout that the store has not numbered yet.
pub(super) const UNSTORED: u32 = 0;

/// Returns whether a routing is that of a rollout which has yet to be stored.
pub(super) fn is_new(routing: &RolloutRouting) -> bool {
    routing.number == UNSTORED
}
