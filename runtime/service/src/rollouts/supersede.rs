//! Ending the promotion of a model for good, once `stipule.yaml` has changed its skill's model.
//!
//! The promotion stops holding as soon as the file is edited. Storing that fact keeps it from coming
//! back when the edit is undone.

use std::time::UNIX_EPOCH;

use stipule_contracts::SkillId;
use stipule_engine::Timestamp;
use stipule_engine::rollout::{ModelRef, Rollout, RolloutState};
use stipule_workspace::{Notifier, RegistrySnapshot, Result, Workspace};

use super::candidate::model_ref;
use crate::backend::Backend;

/// The promoted models that a `stipule.yaml` no longer agrees with.
#[derive(Default)]
pub(crate) struct OutdatedPromotions(Vec<OutdatedPromotion>);

struct OutdatedPromotion {
    skill: SkillId,
    rollout: u32,
    /// The name of the promoted model.
    model: String,
    /// The model that the file gives the skill now.
    setting: ModelRef,
    edited_at: Timestamp,
}

impl OutdatedPromotions {
    /// Compares the promotions with a workspace that has just been read. It may block.
    pub(crate) fn find(workspace: &Workspace, registry: &RegistrySnapshot) -> Self {
        let settings = workspace.settings();
        let mut outdated = Vec::new();
        for skill in registry.ids() {
            if let Some(promoted) = registry.promoted_model(skill)
                && !promoted.is_current(skill, settings)
                && let Some(setting) = settings.configured_model(skill)
                && let Some(edited_at) = last_edit(workspace)
            {
                outdated.push(OutdatedPromotion {
                    skill: skill.clone(),
                    rollout: promoted.rollout,
                    model: promoted.name,
                    setting: model_ref(setting),
                    edited_at,
                });
            }
        }
        Self(outdated)
    }

    /// Stores that each of the promotions has ended.
    pub(crate) async fn supersede(self, backend: &Backend, notifier: &Notifier) -> Result<()> {
        for outdated in self.0 {
            let store = backend.store().await?;

            // A machine whose file is older than the rollout is behind, and has changed nothing.
            let rollout = store.rollout(outdated.rollout).await?;
            let started_at = rollout.history.first().map_or(0, |start| start.at);
            if outdated.edited_at.0 < started_at {
                continue;
            }

            let setting = outdated.setting;
            let last = outdated.rollout;
            let change = move |rollouts: &mut Vec<Rollout>| {
                // A rollout that has started since was judged by a newer file.
                let seen = rollouts.iter_mut().filter(|rollout| rollout.number <= last);
                supersede_all(seen, &setting, Timestamp::now());
                Ok(())
            };
            _ = store
                .update_rollouts(&outdated.skill, Box::new(change))
                .await?;

            notifier.note(&format!(
                "`stipule.yaml` has changed the model of `{}`, which ends the promotion of `{}`",
                outdated.skill, outdated.model
            ));
        }
        Ok(())
    }
}

/// Ends each promotion that was made while `stipule.yaml` gave the skill another model than
/// `setting`.
pub(super) fn supersede_all<'r>(
    rollouts: impl Iterator<Item = &'r mut Rollout>,
    setting: &ModelRef,
    now: Timestamp,
) {
    let reason = format!(
        "`stipule.yaml` gives the skill the model `{}` ({})",
        setting.name, setting.requested
    );
    for rollout in rollouts {
        if rollout.state == RolloutState::Promoted
            && let Some(models) = &rollout.models
            && models.setting != *setting
        {
            rollout.supersede_model(&reason, now.0);
        }
    }
}

fn last_edit(workspace: &Workspace) -> Option<Timestamp> {
    let dir = workspace.dir();
    let path = dir.root().join(dir.config_file()?);
    let modified = path.metadata().ok()?.modified().ok()?;
    let since_1970 = modified.duration_since(UNIX_EPOCH).ok()?;
    Some(Timestamp(since_1970.as_millis() as u64))
}
