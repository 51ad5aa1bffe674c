//! What must be true of a skill's rollouts for a person's request to be carried out.

use stipule_contracts::{SkillId, Version};

use crate::{RolloutRouting, State};

/// They are checked in the transaction that makes the change, so no other process can come in
/// between.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    /// The state that the skill's latest rollout must be in.
    pub expect: Option<State>,
    /// Lets a version that has been rolled back get traffic again.
    pub force: bool,
}

impl Conditions {
    /// Fails unless the latest rollout is in the expected state.
    pub fn check_state(
        self,
        skill: &SkillId,
        latest: Option<&RolloutRouting>,
    ) -> Result<(), String> {
        let Some(expected) = self.expect else {
            return Ok(());
        };
        let found = match latest {
            Some(course) if course.state == expected => return Ok(()),
            Some(course) => format!(
                "the rollout of `{skill}@{}` is `{}`",
                course.versions[1], course.state
            ),
            None => format!("`{skill}` has had no rollout"),
        };
        Err(format!(
            "nothing was changed, since `{expected}` was expected, but {found}"
        ))
    }
}

/// Returns the rollout that has rolled a version back, unless a later one has given that version
/// traffic again. The courses are one skill's, oldest first.
pub fn rollback_of<'a>(
    courses: impl IntoIterator<Item = &'a RolloutRouting>,
    version: &Version,
) -> Option<&'a RolloutRouting> {
    let latest = courses
        .into_iter()
        .filter(|course| course.versions[1] == *version)
        .last()?;
    (latest.state == State::RolledBack).then_some(latest)
}
