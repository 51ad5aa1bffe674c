//! Keeps a rollout from giving a run a model that this process cannot ask.

use stipule_contracts::Digest;
use stipule_rollout::{Assignment, Rollout, Side};

use super::Executor;

impl Executor {
    /// Returns what a rollout assigns to a key in this process.
    ///
    /// A process that cannot ask the candidate model takes no part in the rollout. Its runs get the
    /// stable arm, and give no samples, since they would all be of that arm.
    pub(crate) fn assign(&self, rollout: &Rollout, key: &Digest) -> Assignment {
        let mut assignment = rollout.assign(key);
        if let Some(models) = &rollout.models
            && let Some(reason) = self.unavailable_models.get(&models.candidate.name)
            && !assignment.has_stopped()
        {
            assignment.side = Side::Stable;
            assignment.phase = None;
            assignment.reason = format!("it took no part in the rollout, because {reason}");
        }
        assignment
    }
}
