//! Forking a run, which runs its end again as a new run.

use std::sync::Arc;

use stipule_engine::event::RunHeader;
use stipule_engine::monitor::Monitor;
use stipule_engine::record::{Run, SkillUsed};
use stipule_engine::{Inheritance, Ledger, RunId, RunTemplate, Status};
use stipule_plan::{OnError, Plan};
use stipule_source::json;
use stipule_workspace::{Error, PlanMonitors, RegistrySnapshot, Remedy, Result, VersionChoice};

use super::accepted::Accepted;
use super::control::Runs;
use super::legacy_forks::link_old_forks;
use super::scheduler::BoundPlan;
use crate::blocking::blocking;
use crate::caller::Caller;
use crate::planner::RunOptions;
use crate::registry::{load_registry, rolled_back_versions_in};
use crate::restore::Restorer;

const MAX_LISTED_WRITES: usize = 10;

/// Starts forks.
pub struct Forks {
    pub(crate) runs: Runs,
    pub(crate) restorer: Restorer,
}

/// What a fork runs again, together with the steps downstream of it.
#[derive(Clone, Debug)]
pub enum ForkStart {
    /// It runs the top-level step with this name.
    Step(String),
    /// It runs the failed items of every loop.
    FailedItems,
}

/// Where a fork starts, and how it differs from its parent.
#[derive(Clone, Debug)]
pub struct ForkOptions {
    /// The first work to run again.
    pub start: ForkStart,
    /// Lets the fork make writes again that its family has made already.
    pub repeat_writes: bool,
    /// The model, the versions and the claim. Whatever is not set is inherited.
    pub run: RunOptions,
}

impl Forks {
    /// Starts a new run that keeps each result of `parent` that is not downstream of its start.
    pub async fn fork(
        &self,
        parent: &RunId,
        options: &ForkOptions,
        caller: &Caller,
    ) -> Result<Accepted> {
        let parent_run = self.runs.history().run(parent).await?;
        require_forkable(&parent_run)?;

        // Linking adds to the parent's log, so that is read again afterwards.
        let drivers = &self.runs.drivers;
        let store = drivers.backend.store().await?;
        let (state, _) = store.history(parent).await?;
        link_old_forks(drivers, &state.header).await?;
        let (state, events) = store.history(parent).await?;

        let bound = self.bind(&state.header, &options.run).await?;
        let inheritance = match &options.start {
            ForkStart::Step(from) => {
                let kept = kept_steps(&bound.plan, &parent_run, from)?;
                Inheritance::of_steps(&bound.plan, &state, &events, &kept)
            }
            ForkStart::FailedItems => {
                Inheritance::without_failed_items(&bound.plan, &state, &events)
                    .ok_or_else(|| no_failed_items(&parent_run))?
            }
        };
        self.refuse_rolled_back(&bound.plan).await?;
        if !options.repeat_writes {
            let mut ledger = drivers
                .without_adapters()
                .await?
                .relatives(&state)
                .await?
                .ledger;
            ledger.add(&state, &events);
            refuse_repeated_writes(&ledger, &inheritance)?;
        }

        // A claim is inherited, so that a fork cannot shake off a rule that bound the original.
        let inherited_claim = state.header.principal.claim.clone();
        let principal = caller.principal(options.run.principal.clone().or(inherited_claim));
        let template = RunTemplate::new(
            Arc::clone(&bound.plan),
            principal,
            bound.forced_model.clone(),
        );
        let mut choice = state.header.version_choice.clone();
        choice.working_copy |= options.run.versions.working_copy;
        choice
            .forced
            .extend_from_slice(&options.run.versions.forced);

        let mut fork = template
            .with_version_choice(&choice)
            .fork(&state, inheritance)
            .map_err(Error::invalid_input)?;
        fork.header.repeats_writes = options.repeat_writes;
        fork.header.monitors = self.monitors(&bound.plan).await;
        fork.header.traceparent = caller.traceparent();

        tracing::info!(%parent, fork = %fork.header.id, start = ?options.start, "forking a run");
        let accepted = self.runs.scheduler.start_fork(fork, bound.clone()).await?;
        Ok(accepted.with_waiter(self.runs.waiter().with_plan(bound)))
    }

    /// Returns the monitors that are on disk now, since a fork is a new run.
    async fn monitors(&self, plan: &Arc<Plan>) -> Vec<Arc<Monitor>> {
        let plan = Arc::clone(plan);
        let load = move |workspace| Ok(PlanMonitors::load(&workspace, &plan).bind(&plan));
        self.restorer.loader.run(load).await.unwrap_or_default()
    }

    /// Binds the parent's graph for a new run, which proves it in full.
    async fn bind(&self, parent: &RunHeader, options: &RunOptions) -> Result<BoundPlan> {
        let forced_model = options
            .model
            .clone()
            .or_else(|| parent.forced_model.clone());
        let workspace = self
            .restorer
            .loader
            .load()
            .await?
            .with_model(forced_model.as_deref())?;
        let pinned = self.restorer.pinned_graph(parent).await?;

        let choice = options.versions.clone();
        require_forced_skills_are_used(parent, &choice)?;
        let mut registry = RegistrySnapshot::default();
        if choice.working_copy || !choice.forced.is_empty() {
            registry = load_registry(&self.restorer.backend, &choice.forced).await?;
        }

        let scheduler = Arc::clone(&self.runs.scheduler);
        blocking(move || {
            let plan = pinned.bind_to_choice(&workspace, &registry, &choice)?;
            Ok(BoundPlan {
                adapters: scheduler.adapters(&workspace, &plan, None)?,
                plan,
                forced_model,
            })
        })
        .await
    }

    async fn refuse_rolled_back(&self, plan: &Plan) -> Result<()> {
        let rolled_back = rolled_back_versions_in(&self.restorer.backend, plan).await?;
        let Some(SkillUsed { id, version, .. }) = rolled_back.first() else {
            return Ok(());
        };
        Err(
            Error::conflict(format!("`{id}@{version}` has been rolled back"))
                .with_remedy(Remedy::ChooseVersion(id.clone())),
        )
    }
}

fn require_forkable(run: &Run) -> Result<()> {
    if run.status == Status::Running {
        return Err(Error::conflict(format!("run {} is still running", run.id)));
    }
    if let Some(original) = &run.shadow_of {
        return Err(Error::conflict(format!("run {} is a shadow run", run.id))
            .with_help(format!("fork the original run, {original}")));
    }
    Ok(())
}

fn no_failed_items(run: &Run) -> Error {
    let error = Error::conflict(format!(
        "run {} has no failed items, so there is nothing to run again",
        run.id
    ));

    let mut steps = run.steps.iter();
    match steps.find(|(_, step)| step.status == Status::Failed) {
        Some((name, _)) => error.with_help(format!(
            "`{name}` failed as a whole; to run it again, fork the run from that step"
        )),
        None => error,
    }
}

fn require_forced_skills_are_used(parent: &RunHeader, choice: &VersionChoice) -> Result<()> {
    let used: Vec<_> = parent.skills.iter().map(|pin| &pin.id).collect();
    for forced in &choice.forced {
        if !used.contains(&&forced.id) {
            let what = "step in the run that uses the skill";
            return Err(Error::unknown_name(what, forced.id.as_str(), used));
        }
    }
    Ok(())
}

/// Returns the steps whose results a fork keeps: those that have ended for good, and are not
/// downstream of `from`.
fn kept_steps<'p>(plan: &'p Plan, parent: &Run, from: &str) -> Result<Vec<&'p str>> {
    let Some(first_rerun) = plan.steps.get_index_of(from) else {
        return Err(Error::unknown_name("step", from, plan.steps.keys()));
    };

    let mut is_kept = vec![false; plan.steps.len()];
    for &index in &plan.order {
        let Some((name, step)) = plan.steps.get_index(index) else {
            continue;
        };
        let is_final = match parent.steps.get(name).map(|result| result.status) {
            Some(Status::Succeeded | Status::Skipped) => true,
            Some(Status::Failed) => step.options.on_error == OnError::Continue,
            _ => false,
        };
        let are_needs_kept = step.needs.iter().all(|&need| is_kept[need]);
        is_kept[index] = is_final && are_needs_kept && index != first_rerun;
    }

    let mut kept = Vec::new();
    for (index, name) in plan.steps.keys().enumerate() {
        if is_kept[index] {
            kept.push(name.as_str());
        }
    }
    Ok(kept)
}

fn refuse_repeated_writes(ledger: &Ledger, inheritance: &Inheritance) -> Result<()> {
    let mut lines = Vec::new();
    if let Some(run) = &ledger.pruned {
        lines.push(format!("any write of run {run}, which has been pruned"));
    }
    for write in &ledger.writes {
        if !inheritance.includes_write(write) {
            lines.push(format!(
                "`{}` called `{}` with {} in run {}",
                write.step,
                write.call.capability,
                json::brief(&write.call.args),
                write.run
            ));
        }
    }
    if lines.is_empty() {
        return Ok(());
    }

    if lines.len() > MAX_LISTED_WRITES {
        let more = lines.len() - MAX_LISTED_WRITES;
        lines.truncate(MAX_LISTED_WRITES);
        lines.push(format!("and {more} more"));
    }
    let message = format!("this fork would repeat writes:\n  {}", lines.join("\n  "));
    Err(Error::conflict(message).with_remedy(Remedy::RepeatWrites))
}
