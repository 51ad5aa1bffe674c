//! Showing how rollouts stand.

use stipule_contracts::{SkillId, SkillRef};
use stipule_engine::rollout::{AffectedWorkflow, RolloutRouting, RolloutState, RolloutStatus};
use stipule_source::suggest;
use stipule_workspace::{
    Error, Notifier, ProjectChecker, RegistrySnapshot, Result, RollbackCheck, VersionChoice,
    Workspace,
};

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

        let routing = latest_routing(reference, &registry)?;
        Ok(Some(self.with_affected_workflows(routing.number).await?))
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
        let mut status = store.rollout(number).await?.status();

        let mut history = Vec::new();
        for routing in store.routings().await? {
            let is_same_candidate =
                routing.skill == status.skill && *routing.candidate() == status.candidate;
            if is_same_candidate && routing.number < number {
                history.extend(store.rollout(routing.number).await?.status().history);
            }
        }
        history.append(&mut status.history);
        status.history = history;
        Ok(status)
    }

    /// Returns how one rollout stands. After a rollback, that includes the workflows it affects.
    pub(super) async fn with_affected_workflows(&self, number: u32) -> Result<RolloutStatus> {
        let mut status = self.status(number).await?;
        if status.state != RolloutState::RolledBack {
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

/// Returns a skill's latest rollout. If `reference` has a version, that must be its candidate.
pub(super) fn latest_routing<'r>(
    reference: &SkillRef,
    registry: &'r RegistrySnapshot,
) -> Result<&'r RolloutRouting> {
    let id = &reference.id;
    let routing = registry
        .latest_routing(id)
        .ok_or_else(|| no_rollout(id, registry))?;

    let candidate = routing.candidate();
    if !reference.admits(candidate) {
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
