//! Keeping a runner's versions and models in step with the rollouts, so that a rollback reaches the
//! rest of a batch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use stipule_contracts::SkillRef;
use stipule_engine::RunTemplate;
use stipule_engine::rollout::{RolloutRouting, RolloutState, rollback_of};
use stipule_plan::policy::Principal;
use stipule_plan::{Arm, Plan};
use stipule_workspace::{
    CheckedWorkflow, EditedCopies, Error, ErrorKind, PinnedGraph, RegistrySnapshot, Result,
    Workspace,
};
use tokio::sync::Mutex;

use super::control::Runs;
use super::drivers::RunAdapters;
use crate::blocking::blocking;
use crate::planner::RunOptions;
use crate::registry::load_registry;

/// How soon a runner learns of a rollout that starts. Within a live rollout, every run asks the
/// store itself.
const MAX_AGE: Duration = Duration::from_millis(250);

/// What a runner's next run starts from.
#[derive(Clone)]
pub(super) struct CurrentPlan {
    pub template: Arc<RunTemplate>,
    pub adapters: RunAdapters,
    /// The rollouts of the plan's skills, as they stood when it was bound.
    routings: Arc<[RolloutRouting]>,
    /// When those were last compared with the store's, if they ever were.
    checked_at: Option<Instant>,
}

/// Holds a runner's plan, and binds it again whenever a rollout of one of its skills changes.
pub(super) struct PlanRefresher {
    runs: Runs,
    /// The settings that the workflow was checked with. Later edits to the file do not reach it.
    workspace: Workspace,
    principal: Principal,
    options: RunOptions,
    current: Mutex<CurrentPlan>,
}

impl PlanRefresher {
    pub(super) fn new(
        runs: Runs,
        workspace: &Workspace,
        checked: &CheckedWorkflow,
        adapters: RunAdapters,
        principal: Principal,
        options: RunOptions,
    ) -> Self {
        let plan = Arc::clone(&checked.plan);
        let template = RunTemplate::new(plan, principal.clone(), options.model.clone())
            .with_version_choice(&options.versions);
        let current = CurrentPlan {
            template: Arc::new(template),
            adapters,
            routings: routings_for(&checked.plan, checked.routings.clone()).into(),
            checked_at: Some(Instant::now()),
        };
        Self {
            runs,
            workspace: workspace.rescan(),
            principal,
            options,
            current: Mutex::new(current),
        }
    }

    /// Returns the plan for the next run. Fails while the workflow needs a rolled-back version.
    pub(super) async fn current(&self) -> Result<CurrentPlan> {
        let asked_at = Instant::now();
        let mut current = self.current.lock().await;
        if current.needs_check(asked_at) {
            Box::pin(self.refresh(&mut current)).await?;
        }
        Ok(current.clone())
    }

    /// Returns the adapters of the last plan, without looking at the store.
    pub(super) async fn adapters(&self) -> RunAdapters {
        self.current.lock().await.adapters.clone()
    }

    /// Makes the next run look at the rollouts, however new the plan is.
    pub(super) fn invalidate(&mut self) {
        self.current.get_mut().checked_at = None;
    }

    /// Reports each live rollout that has been promoted or rolled back since the last run started.
    pub(super) async fn announce_ended_rollouts(&self) -> Result<()> {
        let current = self.current.lock().await;
        if current.routings.iter().any(|routing| routing.is_live) {
            let routings = self.stored_routings(&current).await?;
            self.announce(&newly_ended(&current.routings, &routings))
                .await?;
        }
        Ok(())
    }

    /// A failure leaves `current` as it was, so each later run tries again and none starts from the
    /// old plan.
    async fn refresh(&self, current: &mut CurrentPlan) -> Result<()> {
        let checked_at = Instant::now();
        let routings = self.stored_routings(current).await?;
        if *routings != *current.routings {
            let ended = newly_ended(&current.routings, &routings);
            self.rebind(current, &ended).await?;
            current.routings = routings.into();
            self.announce(&ended).await?;
        }
        current.checked_at = Some(checked_at);
        Ok(())
    }

    async fn rebind(&self, current: &mut CurrentPlan, ended: &[RolloutRouting]) -> Result<()> {
        let old_plan = Arc::clone(&current.template.plan);
        tracing::info!(
            workflow = old_plan.name,
            "a rollout has changed, so the plan is bound again"
        );

        let workspace = self.workspace.rescan();
        let registry = load_registry(&self.runs.drivers.backend, &[]).await?;
        let bind = {
            let pinned = PinnedGraph::of(&old_plan);
            let workspace = workspace.clone();
            let registry = registry.clone();
            blocking(move || pinned.bind_to_stable(&workspace, &registry))
        };
        let plan = match bind.await {
            Ok(plan) => plan,
            Err(error) => return Err(self.blame_rollback(error, &old_plan, ended).await?),
        };
        if let Some(rollback) = self.rollback_behind_working_copy(&old_plan, &plan, &registry) {
            return Err(self.refusal(&plan, rollback).await?);
        }

        let scheduler = Arc::clone(&self.runs.scheduler);
        let old_adapters = current.adapters.clone();
        let template = RunTemplate::new(
            Arc::clone(&plan),
            self.principal.clone(),
            self.options.model.clone(),
        );
        let template = Arc::new(template.with_version_choice(&self.options.versions));
        current.adapters =
            blocking(move || scheduler.adapters(&workspace, &plan, Some(&old_adapters))).await?;
        current.template = template;
        Ok(())
    }

    /// The workflow and the settings have not changed, so a new rollback caused any error.
    async fn blame_rollback(
        &self,
        error: Error,
        plan: &Plan,
        ended: &[RolloutRouting],
    ) -> Result<Error> {
        let rollback = ended
            .iter()
            .rfind(|routing| routing.state == RolloutState::RolledBack);
        match rollback {
            Some(rollback) if error.kind() == ErrorKind::InvalidProject => {
                self.refusal(plan, rollback).await
            }
            _ => Ok(error),
        }
    }

    /// Returns the rollback that forbids a working copy in the `new` plan, if there is one.
    ///
    /// A runner keeps the working copies that it began with, unless they have been rolled back. It
    /// takes no working copy in place of a published version.
    fn rollback_behind_working_copy<'r>(
        &self,
        old: &Plan,
        new: &Plan,
        registry: &'r RegistrySnapshot,
    ) -> Option<&'r RolloutRouting> {
        let was_published = |reference: &SkillRef| {
            let resolved = old.uses.skills.get(reference);
            resolved.is_some_and(|resolved| resolved.arm == Arm::Stable)
        };

        for (reference, resolved) in &new.uses.skills {
            if resolved.arm != Arm::WorkingCopy {
                continue;
            }
            let version = if was_published(reference) {
                registry.highest_rolled_back(reference)
            } else {
                let edits = EditedCopies::under(&self.options.versions);
                registry.rolled_back_original(&resolved.prepared.skill, edits)
            };
            if let Some(version) = version
                && let Some(rollback) = rollback_of(registry.routings_of(&reference.id), version)
            {
                return Some(rollback);
            }
        }
        None
    }

    async fn refusal(&self, plan: &Plan, rollback: &RolloutRouting) -> Result<Error> {
        let cause = self.describe(rollback).await?;
        Ok(Error::failed(format!(
            "the workflow `{}` can no longer run, because {cause}",
            plan.name
        )))
    }

    async fn stored_routings(&self, current: &CurrentPlan) -> Result<Vec<RolloutRouting>> {
        let all = self.runs.drivers.backend.store().await?.routings().await?;
        Ok(routings_for(&current.template.plan, all))
    }

    async fn announce(&self, ended: &[RolloutRouting]) -> Result<()> {
        for routing in ended {
            self.runs
                .drivers
                .notifier
                .note(&self.describe(routing).await?);
        }
        Ok(())
    }

    async fn describe(&self, ended: &RolloutRouting) -> Result<String> {
        let store = self.runs.drivers.backend.store().await?;
        let reason = store.rollout(ended.number).await?.status().reason;
        let outcome = if ended.state == RolloutState::Promoted {
            "promoted"
        } else {
            "rolled back"
        };
        let skill = &ended.skill;
        let version = ended.candidate();
        let candidate = match &ended.models {
            None => format!("`{skill}@{version}`"),
            Some(models) if ended.changes_version() => {
                format!(
                    "`{skill}@{version}` on the model `{}`",
                    models.candidate.name
                )
            }
            Some(models) => format!("the model `{}` for `{skill}`", models.candidate.name),
        };
        Ok(format!("{candidate} has been {outcome}: {reason}"))
    }
}

impl CurrentPlan {
    fn needs_check(&self, asked_at: Instant) -> bool {
        let Some(checked_at) = self.checked_at else {
            return true;
        };

        // A rollback must hold for the very next run. Runs that ask together share one check.
        let may_miss_rollback = checked_at < asked_at && self.uses_promoted_candidate();
        may_miss_rollback || checked_at.elapsed() >= MAX_AGE
    }

    /// Returns whether its runs get a rollout's candidate without asking that rollout.
    fn uses_promoted_candidate(&self) -> bool {
        let skills = &self.template.plan.uses.skills;
        if skills
            .values()
            .any(|resolved| resolved.models.promoted.is_some())
        {
            return true;
        }

        for routing in self.routings.iter() {
            if !routing.changes_version() {
                continue;
            }
            for resolved in skills.values() {
                let skill = &resolved.prepared.skill;
                let is_candidate =
                    *skill.id() == routing.skill && skill.version == *routing.candidate();
                if is_candidate && resolved.arm != Arm::Forced {
                    return true;
                }
            }
        }
        false
    }
}

/// Returns the rollouts that have been promoted or rolled back since they were `known`.
fn newly_ended(known: &[RolloutRouting], now: &[RolloutRouting]) -> Vec<RolloutRouting> {
    let mut ended = Vec::new();
    for routing in now {
        let has_ended = matches!(
            routing.state,
            RolloutState::Promoted | RolloutState::RolledBack
        );
        let is_known = known
            .iter()
            .any(|old| old.number == routing.number && old.state == routing.state);
        if has_ended && !is_known {
            ended.push(routing.clone());
        }
    }
    ended
}

/// Keeps the routings of the skills that a plan uses.
fn routings_for(plan: &Plan, mut routings: Vec<RolloutRouting>) -> Vec<RolloutRouting> {
    routings.retain(|routing| {
        plan.uses
            .skills
            .keys()
            .any(|reference| reference.id == routing.skill)
    });
    routings
}
