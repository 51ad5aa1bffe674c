//! Working out the two sides of a rollout from what a person has asked for.

use stipule_contracts::{SkillId, SkillRef, Version};
use stipule_engine::rollout::{ModelChange, ModelRef, RolloutRouting, RolloutState};
use stipule_plan::{ModelId, Settings};
use stipule_workspace::{Error, RegistrySnapshot, Result, exact_version, spell_reference};

use super::preconditions::UNSTORED;
use super::status::no_rollout;

/// Finds the sides of new rollouts.
pub(super) struct Candidates<'a> {
    pub registry: &'a RegistrySnapshot,
    pub settings: &'a Settings,
}

impl Candidates<'_> {
    /// Returns the routing that a new rollout of a version, a model or both would have.
    pub(super) fn new_routing(
        &self,
        reference: &SkillRef,
        model: Option<&str>,
    ) -> Result<RolloutRouting> {
        let id = &reference.id;
        let version = self.candidate_version(reference, model)?;
        self.require_no_open_rollout(id)?;

        let mut routing = RolloutRouting {
            number: UNSTORED,
            skill: id.clone(),
            versions: [version.clone(), version.clone()],
            models: None,
            state: RolloutState::Active,
            is_live: true,
        };
        if let Some(model) = model {
            routing.models = Some(self.model_change(id, model)?);
        }

        let is_stable_already = self.registry.usual_version(id) == Some(&version);
        if model.is_none() || !is_stable_already {
            routing.versions = [self.registry.displaced_by(id, &version)?, version];
        }
        Ok(routing)
    }

    /// Returns the rollout that a promotion applies to, which may be a new one.
    pub(super) fn routing_to_promote(
        &self,
        reference: &SkillRef,
        model: Option<&str>,
    ) -> Result<RolloutRouting> {
        let id = &reference.id;
        let names_a_candidate = reference.range.is_some() || model.is_some();
        let latest = match self.registry.latest_routing(id) {
            Some(latest) if is_named_by(latest, reference, model) => latest,
            _ if names_a_candidate => return self.new_routing(reference, model),
            _ => return Err(no_rollout(id, self.registry)),
        };

        let has_lapsed = model.is_some() && !self.is_usual_model(id, model);
        match latest.state {
            RolloutState::Active | RolloutState::Paused => {
                self.require_unchanged_models(id)?;
                Ok(latest.clone())
            }
            RolloutState::Promoted if has_lapsed => self.new_routing(reference, model),
            RolloutState::Promoted => Ok(latest.clone()),

            // That rollout stays as it is, with its evidence, and a new one takes its place.
            RolloutState::RolledBack if model.is_some() => self.new_routing(reference, model),
            RolloutState::RolledBack => {
                let same_version = exact_version(id, latest.candidate());
                if names_a_candidate {
                    return self.new_routing(&same_version, None);
                }
                self.new_routing(&same_version, candidate_model(latest))
            }
        }
    }

    /// Returns the version that the candidate runs. For a model alone, that is the stable one.
    fn candidate_version(&self, reference: &SkillRef, model: Option<&str>) -> Result<Version> {
        let id = &reference.id;
        let version = match (&reference.range, model) {
            (Some(_), _) => {
                let published = self.registry.highest(reference);
                published.map(|published| &published.release.version)
            }
            (None, Some(_)) => self.registry.usual_version(id),
            (None, None) => {
                let help = format!("write `{id}@VERSION`, or name a model to roll out");
                return Err(
                    Error::invalid_input(format!("`{id}` has no version number")).with_help(help),
                );
            }
        };

        version.cloned().ok_or_else(|| {
            Error::failed(format!(
                "`{}` is not published; publish it with `stipule skills publish {id}`",
                spell_reference(reference)
            ))
        })
    }

    fn model_change(&self, id: &SkillId, name: &str) -> Result<ModelChange> {
        let models = &self.settings.models;
        let Some(candidate) = models.get(name) else {
            let error = Error::unknown_name("model", name, models.keys());
            if name.contains('/') {
                return Err(error.with_help(
                    "add it under `models` in `stipule.yaml`, so that every process can ask it",
                ));
            }
            return Err(error);
        };

        let (Some(setting), Some(stable)) =
            (self.settings.configured_model(id), self.usual_model(id))
        else {
            return Err(Error::failed(format!(
                "`stipule.yaml` gives `{id}` no model to compare `{name}` with; name one under \
                 `skills`, or add a model `default`"
            )));
        };
        if stable.name == name {
            return Err(Error::failed(format!(
                "`{id}` already uses the model `{name}`"
            )));
        }

        Ok(ModelChange {
            stable: model_ref(stable),
            candidate: model_ref(&candidate.id),
            setting: model_ref(setting),
            is_superseded: false,
        })
    }

    fn usual_model(&self, id: &SkillId) -> Option<&ModelId> {
        let promoted = self.registry.promoted_model(id);
        self.settings.usual_model(id, promoted.as_ref())
    }

    fn is_usual_model(&self, id: &SkillId, name: Option<&str>) -> bool {
        self.usual_model(id).map(|model| model.name.as_str()) == name
    }

    fn require_no_open_rollout(&self, id: &SkillId) -> Result<()> {
        let is_open = |routing: &&RolloutRouting| {
            matches!(routing.state, RolloutState::Active | RolloutState::Paused)
        };
        match self.registry.routings_of(id).find(is_open) {
            Some(open) => Err(Error::failed(format!(
                "`{id}` already has a rollout of {}; end it first, with `stipule rollout promote \
                 {id}` or `stipule rollout rollback {id}`",
                open.candidate_name()
            ))),
            None => Ok(()),
        }
    }

    /// A rollout's evidence is about the models as they were defined when it started.
    fn require_unchanged_models(&self, id: &SkillId) -> Result<()> {
        if let Some(trial) = self.registry.model_trial(id)
            && let Some(mismatch) = trial.mismatch(id, self.settings)
        {
            let message = format!(
                "the model `{}` cannot be promoted, because {mismatch} since its rollout started",
                trial.candidate.name
            );
            let help =
                format!("undo that edit, or end the rollout with `stipule rollout rollback {id}`");
            return Err(Error::failed(message).with_help(help));
        }
        Ok(())
    }
}

/// Returns whether a rollout's candidate has this version and this model, as far as they are given.
pub(super) fn is_named_by(
    routing: &RolloutRouting,
    reference: &SkillRef,
    model: Option<&str>,
) -> bool {
    let has_model = model.is_none() || model == candidate_model(routing);
    has_model && reference.admits(routing.candidate())
}

/// Returns the name of the model that a rollout tries, if it tries one.
pub(super) fn candidate_model(routing: &RolloutRouting) -> Option<&str> {
    Some(&routing.models.as_ref()?.candidate.name)
}

pub(super) fn model_ref(model: &ModelId) -> ModelRef {
    ModelRef {
        name: model.name.clone(),
        provider: model.provider.clone(),
        requested: model.requested.clone(),
    }
}
