//! Refusing a change to a rollout that is not as its caller thinks, or that would undo a rollback.

use stipule_contracts::{SkillId, Version};
use stipule_engine::rollout::{Conditions, Rollout, RolloutRouting, rollback_of};

use crate::skills::Registry;

/// What a change to a skill's rollouts depends on. It is checked early for a quick answer, and
/// again in the store's transaction.
pub(super) struct Gate {
    pub skill: SkillId,
    conditions: Conditions,
    /// The version that is to get traffic, and then any others with its content.
    pub versions: Vec<Version>,
}

impl Gate {
    pub(super) fn for_order(skill: &SkillId, conditions: Conditions) -> Self {
        Self {
            skill: skill.clone(),
            conditions,
            versions: Vec::new(),
        }
    }

    pub(super) fn for_traffic(
        course: &RolloutRouting,
        conditions: Conditions,
        registry: &Registry,
    ) -> Self {
        let candidate = &course.versions[1];
        let mut versions = vec![candidate.clone()];

        // A rollout that is under way has been let through with its content already.
        if course.number == 0
            && let Some(published) = registry
                .releases(&course.skill)
                .find(|it| it.release.version == *candidate)
        {
            versions.extend(
                registry
                    .versions_with(&course.skill, &published.release.digest)
                    .into_iter()
                    .cloned(),
            );
        }
        Self {
            skill: course.skill.clone(),
            conditions,
            versions,
        }
    }

    pub(super) fn check(&self, rollouts: &[Rollout]) -> Result<(), String> {
        let skill = &self.skill;
        let courses: Vec<_> = rollouts.iter().map(Rollout::course).collect();
        self.conditions.check_state(skill, courses.last())?;
        if self.conditions.force {
            return Ok(());
        }

        let Some(rollback) = self
            .versions
            .iter()
            .find_map(|version| rollback_of(&courses, version))
        else {
            return Ok(());
        };
        let candidate = &self.versions[0];
        let rolled_back = &rollback.versions[1];
        let mut refusal = if candidate == rolled_back {
            format!("`{skill}@{candidate}` has been rolled back")
        } else {
            format!(
                "`{skill}@{candidate}` has the same content as {rolled_back}, which has been rolled back"
            )
        };
        if let Some(rollout) = rollouts.iter().find(|it| it.number == rollback.number)
            && let Some(change) = rollout.history.last()
        {
            refusal += &format!(" by {} ({})", change.by, change.reason);
        }
        Err(format!(
            "{refusal}; it gets traffic again only with `--force`"
        ))
    }
}
