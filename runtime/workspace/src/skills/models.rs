//! What the rollouts in a registry say of the models of skills.

use stipule_contracts::SkillId;
use stipule_engine::rollout::{ModelChange, ModelRef, RolloutState};
use stipule_plan::{ModelId, ModelTrial, PromotedModel};

use super::registry::RegistrySnapshot;

impl RegistrySnapshot {
    /// Returns the model that was last promoted for a skill, unless `stipule.yaml` has superseded
    /// it. Whether it holds under some settings is for [`PromotedModel::is_current`] to say.
    pub fn promoted_model(&self, id: &SkillId) -> Option<PromotedModel> {
        let latest = self
            .routings_of(id)
            .rfind(|routing| routing.state == RolloutState::Promoted && routing.models.is_some())?;
        let models = latest.models.as_ref()?;
        if models.is_superseded {
            return None;
        }

        Some(PromotedModel {
            rollout: latest.number,
            name: models.candidate.name.clone(),
            setting: model_id(&models.setting),
        })
    }

    /// Returns the models that a skill's latest rollout compares, if it is a rollout of a model.
    pub fn model_trial(&self, id: &SkillId) -> Option<ModelTrial> {
        let ModelChange {
            stable,
            candidate,
            setting,
            ..
        } = self.latest_routing(id)?.models.as_ref()?;

        Some(ModelTrial {
            stable: model_id(stable),
            candidate: model_id(candidate),
            setting: model_id(setting),
        })
    }
}

fn model_id(model: &ModelRef) -> ModelId {
    ModelId {
        name: model.name.clone(),
        provider: model.provider.clone(),
        requested: model.requested.clone(),
    }
}
