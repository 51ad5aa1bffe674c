//! Showing how rollouts stand.

use stipule_contracts::{SkillId, SkillRef};
use stipule_engine::rollout::{
    AffectedWorkflow, Rollout, RolloutRouting, RolloutState, RolloutStatus,
};
use stipule_source::suggest;
use stipule_workspace::{
    Error, Notifier, ProjectChecker, RegistrySnapshot, Result, RollbackCheck, VersionChoice,
    Workspace,
};

use super::candidate::is_named_by;
use crate::registry::{load_registry, load_rolled_back_skills};
use crate::skills::lookup::Skills;

/// The operations of `stipule rollout status`.
#[derive(Clone)]
pub struct RolloutReports {
    pub(crate) skills: Skills,
    pub(crate) notifier: Notifier,
}

impl RolloutReports {
    /// Returns a skill's latest rollout, if it has had one. Fails if there is no such skill.
    pub async fn latest(&self, reference: &SkillRef) -> Result<Option<RolloutStatus>> {
        let registry = load_registry(&self.skills.backend, &[]).await?;
        if reference.range.is_none() && registry.latest_routing(&reference.id).is_none() {
            self.skills.show(reference).await?;
            return Ok(None);
        }

        let routing = latest_routing(reference, None, &registry)?;
        Ok(Some(self.with_affected_workflows(routing.number).await?))
    }

    /// Returns every rollout of a skill, newest first. With a version, `reference` selects those
    /// whose candidate has it. Fails if there is no such skill.
    pub async fn history(&self, reference: &SkillRef) -> Result<Vec<RolloutStatus>> {
        let mut rollouts = Vec::new();
        if let Some(store) = self.skills.backend.existing_store().await? {
            rollouts = store.rollouts_of(&reference.id).await?;
        }
        if rollouts.is_empty() {
            self.skills.show(reference).await?;
        }

        let mut statuses = Vec::new();
        for rollout in rollouts.iter().rev() {
            if reference.admits(rollout.candidate()) {
                statuses.push(self.own_status(rollout).await?);
            }
        }
        Ok(statuses)
    }

    /// Returns one rollout of a skill by its number.
    pub async fn numbered(&self, reference: &SkillRef, number: u32) -> Result<RolloutStatus> {
        let mut statuses = self.history(reference).await?.into_iter();
        statuses
            .find(|status| status.number == number)
            .ok_or_else(|| {
                let id = &reference.id;
                Error::not_found(format!("`{id}` has no rollout with the number {number}"))
                    .with_help(format!(
                        "list its rollouts with `stipule rollout history {id}`"
                    ))
            })
    }

    /// Returns the latest rollout of each skill that has had one, newest first.
    pub async fn list(&self) -> Result<Vec<RolloutStatus>> {
        let mut statuses: Vec<RolloutStatus> = Vec::new();
        let Some(store) = self.skills.backend.existing_store().await? else {
            return Ok(statuses);
        };

        for routing in store.routings().await?.iter().rev() {
            if !statuses.iter().any(|status| status.skill == routing.skill) {
                statuses.push(self.status(routing.number).await?);
            }
        }
        Ok(statuses)
    }

    /// Returns how one rollout stands. Its history starts with the earlier rollouts of its
    /// candidate, so that forcing a version hides no rollback.
    pub(super) async fn status(&self, number: u32) -> Result<RolloutStatus> {
        let store = self.skills.backend.store().await?;
        let rollout = store.rollout(number).await?;
        let mut status = self.own_status(&rollout).await?;

        let routings = store.routings().await?;
        let own = rollout.routing();
        let mut history = Vec::new();
        for routing in &routings {
            if routing.has_same_candidate(&own) && routing.number < number {
                history.extend(store.rollout(routing.number).await?.status().history);
            }
        }
        history.append(&mut status.history);
        status.history = history;

        let registry = RegistrySnapshot::new(Vec::new(), routings);
        self.compare_with_settings(&mut status, &own, &registry)
            .await;
        Ok(status)
    }

    /// Returns how one rollout stands, with nothing from other rollouts or from the project's files.
    async fn own_status(&self, rollout: &Rollout) -> Result<RolloutStatus> {
        let store = self.skills.backend.store().await?;
        let mut status = rollout.status();
        status.monitor_errors = store.monitor_errors(rollout.number).await?;
        Ok(status)
    }

    /// Adds what `stipule.yaml` has made of the models that the skill's rollouts name.
    async fn compare_with_settings(
        &self,
        status: &mut RolloutStatus,
        routing: &RolloutRouting,
        registry: &RegistrySnapshot,
    ) {
        let id = &routing.skill;
        if registry.routings_of(id).all(|other| other.models.is_none()) {
            return;
        }
        // The status must be readable even while the file is broken.
        let Ok(workspace) = self.skills.loader.load().await else {
            return;
        };
        let settings = workspace.settings();

        if routing.is_live
            && let Some(trial) = registry.model_trial(id)
            && let Some(mismatch) = trial.mismatch(id, settings)
        {
            let remedy = if routing.state == RolloutState::Promoted {
                format!("end its holdback with `stipule rollout promote {id}`")
            } else {
                format!("end it with `stipule rollout rollback {id}`")
            };
            status.warnings.push(format!(
                "The rollout gets no traffic, because {mismatch}. Undo that edit, or {remedy}."
            ));
        }

        let Some(promoted) = registry.promoted_model(id) else {
            return;
        };
        let name = &promoted.name;
        if !promoted.is_current(id, settings) {
            status.warnings.push(format!(
                "The promotion of `{name}` no longer holds, because `stipule.yaml` has changed the \
                 skill's model."
            ));
        } else if !settings.models.contains_key(name) {
            status.warnings.push(format!(
                "`stipule.yaml` no longer has the promoted model `{name}`, so `{}` answers.",
                promoted.setting.name
            ));
        } else if promoted.rollout != routing.number {
            status.promoted_model = Some(promoted.name);
        }
    }

    /// Returns how one rollout stands. After a rollback, that includes the workflows it affects.
    pub(super) async fn with_affected_workflows(&self, number: u32) -> Result<RolloutStatus> {
        let mut status = self.status(number).await?;
        let changes_version = status.candidate != status.previous;
        if status.state != RolloutState::RolledBack || !changes_version {
            return Ok(status);
        }

        // A rollback must work even while `stipule.yaml` is broken.
        match self.affected_workflows(&status).await {
            Ok(affected) => status.affected_workflows = affected,
            Err(_) => self.notifier.warn(
                "the workflows could not be checked against the rollback; run `stipule check`",
            ),
        }
        Ok(status)
    }

    async fn affected_workflows(&self, rollback: &RolloutStatus) -> Result<Vec<AffectedWorkflow>> {
        let backend = &self.skills.backend;
        let registry = load_registry(backend, &[]).await?;
        let rolled_back = load_rolled_back_skills(backend, &registry).await?;
        let skill = rollback.skill.clone();
        let version = rollback.candidate.clone();

        let find = move |workspace: Workspace| {
            let check = RollbackCheck {
                checker: ProjectChecker {
                    workspace: &workspace,
                    registry: &registry,
                    choice: &VersionChoice::default(),
                },
                rolled_back: &rolled_back,
            };
            Ok(check.affected_workflows(&skill, &version))
        };
        self.skills.loader.run(find).await
    }
}

/// Returns a skill's latest rollout. A version or a model that is given must be its candidate's.
pub(super) fn latest_routing<'r>(
    reference: &SkillRef,
    model: Option<&str>,
    registry: &'r RegistrySnapshot,
) -> Result<&'r RolloutRouting> {
    let id = &reference.id;
    let routing = registry
        .latest_routing(id)
        .ok_or_else(|| no_rollout(id, registry))?;

    if !is_named_by(routing, reference, model) {
        let candidate = routing.candidate_name();
        return Err(Error::not_found(format!(
            "the latest rollout of `{id}` is of {candidate}"
        )));
    }
    Ok(routing)
}

pub(super) fn no_rollout(id: &SkillId, registry: &RegistrySnapshot) -> Error {
    let help = match suggest::closest(id.as_str(), registry.ids()) {
        Some(meant) if meant != id => format!("did you mean `{meant}`?"),
        _ => format!("start one with `stipule rollout start {id}@VERSION`"),
    };
    Error::not_found(format!("`{id}` has had no rollout")).with_help(help)
}
