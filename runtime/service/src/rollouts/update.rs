//! Changing a skill's rollouts in the store, each change in one transaction.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};

use stipule_contracts::SkillId;
use stipule_engine::Timestamp;
use stipule_engine::rollout::{
    HistoryEntry, Rollout, RolloutCommand, RolloutConfig, RolloutRouting, Stage,
};
use stipule_engine::store::{RolloutUpdate, StoreError};
use stipule_workspace::{Error, Result};

use super::preconditions::Preconditions;
use super::supersede::supersede_all;
use crate::backend::Backend;
use crate::caller::Caller;

/// Writes rollouts on behalf of one caller.
pub(super) struct RolloutWriter<'a> {
    pub backend: &'a Backend,
    pub caller: &'a Caller,
}

/// A rollout that has been judged, and has yet to be stored.
pub(super) struct Proposal {
    pub routing: RolloutRouting,
    /// The skill's rollouts as they were when it was judged.
    pub seen: Vec<RolloutRouting>,
    pub preconditions: Preconditions,
    pub config: RolloutConfig,
    /// Why it starts, for the history.
    pub reason: String,
    /// If this is set, the rollout is promoted at once for this reason.
    pub promotion_reason: Option<String>,
}

impl RolloutWriter<'_> {
    /// Checks `preconditions` outside any transaction, so that no eval is run for nothing.
    pub(super) async fn check_early(&self, preconditions: &Preconditions) -> Result<()> {
        let store = self.backend.store().await?;
        preconditions.check(&store.rollouts_of(&preconditions.skill).await?)
    }

    /// Applies a command to the rollout `number`, which must still be its skill's latest.
    pub(super) async fn apply(
        &self,
        number: u32,
        command: RolloutCommand,
        reason: String,
        preconditions: Preconditions,
    ) -> Result<()> {
        let skill = preconditions.skill.clone();
        let by = self.caller.user.clone();
        tracing::info!(%skill, ?command, by, "changing a rollout");

        self.update(&skill, move |rollouts| {
            preconditions.check(rollouts)?;
            match rollouts.last_mut() {
                Some(latest) if latest.number == number => {
                    let now = Timestamp::now().0;
                    latest
                        .apply(command, &by, &reason, now)
                        .map_err(Error::failed)
                }
                _ => Err(changed_meanwhile()),
            }
        })
        .await
    }

    /// Stores a new rollout and returns its number. It fails unless the skill's rollouts are still
    /// as they were when it was judged.
    pub(super) async fn create(&self, proposal: Proposal) -> Result<u32> {
        let skill = proposal.routing.skill.clone();
        let by = self.caller.user.clone();
        let now = Timestamp::now().0;
        let rollout = proposal.to_rollout(&by, now)?;
        let earlier_rollouts = proposal.seen.len();
        tracing::info!(%skill, by, "starting a rollout");

        self.update(&skill, move |rollouts| {
            proposal.preconditions.check(rollouts)?;
            if !are_unchanged(rollouts, &proposal.seen) {
                return Err(changed_meanwhile());
            }

            for earlier in rollouts.iter_mut() {
                if earlier.stage == Some(Stage::Holdback) {
                    let reason = "another rollout has started";
                    earlier
                        .apply(RolloutCommand::Promote, &by, reason, now)
                        .map_err(Error::failed)?;
                }
            }
            if let Some(models) = &rollout.models {
                supersede_all(rollouts.iter_mut(), &models.setting, Timestamp(now));
            }
            rollouts.push(rollout);
            Ok(())
        })
        .await?;

        // The store has numbered it, and it comes right after the rollouts that were seen.
        let mut routings = self.backend.store().await?.routings().await?;
        routings.retain(|routing| routing.skill == skill);
        match routings.get(earlier_rollouts) {
            Some(stored) => Ok(stored.number),
            None => Err(StoreError::Damaged(
                "a rollout that was just stored is missing".to_owned(),
            )
            .into()),
        }
    }

    /// Runs `change` in the store's transaction. If it fails, nothing is changed.
    async fn update(
        &self,
        skill: &SkillId,
        change: impl FnOnce(&mut Vec<Rollout>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        // The store passes on only the words of a refusal, so the whole error is kept here.
        let refusal = Arc::new(OnceLock::new());
        let slot = Arc::clone(&refusal);
        let change = move |rollouts: &mut Vec<Rollout>| {
            change(rollouts).map_err(|error| slot.get_or_init(|| error).to_string())
        };

        match self
            .backend
            .store()
            .await?
            .update_rollouts(skill, Box::new(change))
            .await?
        {
            RolloutUpdate::Applied => Ok(()),
            RolloutUpdate::Refused(reason) => {
                Err(refusal.get().cloned().unwrap_or(Error::failed(reason)))
            }
        }
    }
}

impl Proposal {
    fn to_rollout(&self, by: &str, now: u64) -> Result<Rollout> {
        let mut reason = self.reason.clone();
        if let Some(rollback) = self.preconditions.rollback_to_undo(&self.seen) {
            reason += &format!(
                "; forced after the rollback of {}",
                rollback.candidate_name()
            );
        }
        let start = HistoryEntry {
            at: now,
            by: by.to_owned(),
            change: "started".to_owned(),
            reason,
        };

        let skill = self.routing.skill.clone();
        let versions = self.routing.versions.clone();
        let salt = RandomState::new().hash_one(now);
        let mut rollout = Rollout::new(skill, versions, self.config.clone(), salt, start);
        rollout.models.clone_from(&self.routing.models);
        if let Some(reason) = &self.promotion_reason {
            rollout
                .apply(RolloutCommand::Promote, by, reason, now)
                .map_err(Error::failed)?;
        }
        Ok(rollout)
    }
}

fn are_unchanged(rollouts: &[Rollout], seen: &[RolloutRouting]) -> bool {
    let now = rollouts
        .iter()
        .map(|rollout| (rollout.number, rollout.state));
    let then = seen.iter().map(|routing| (routing.number, routing.state));
    now.eq(then)
}

fn changed_meanwhile() -> Error {
    Error::failed("another process has just changed this skill's rollout, so nothing was done")
}
