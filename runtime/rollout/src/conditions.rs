//! The preconditions that a person can put on a command.

use stipule_contracts::SkillId;

use crate::{RolloutRouting, RolloutState};

/// What must be true of a skill's rollouts for a command to be carried out.
///
/// The conditions are checked in the transaction that makes the change, so no other process can
/// come in between.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    /// The state that the skill's latest rollout must be in.
    pub expect: Option<RolloutState>,
    /// Whether a candidate that has been rolled back may get traffic again.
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
            Some(routing) if routing.state == expected => return Ok(()),
            Some(routing) => format!(
                "the rollout of `{}` is `{}`",
                routing.title(),
                routing.state
            ),
            None => format!("`{skill}` has had no rollout"),
        };
        Err(format!(
            "nothing was changed, because `{expected}` was expected, but {found}"
        ))
    }
}
