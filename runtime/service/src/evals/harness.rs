//! Running one skill by itself, with a script in place of the world.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use stipule_engine::record::Decision;
use stipule_engine::rehearsal::Script;
use stipule_engine::{Executor, Progress};
use stipule_plan::{Placement, Plan, Prepared, Settings};
use stipule_workspace::{Adapters, Error, Notifier, Result, Workspace};

/// How many tries are under way at once. A model's own `concurrency` holds too.
pub(super) const CONCURRENCY: usize = 8;

/// A plan of one step, with real models and none of the project's capabilities.
pub(crate) struct EvalHarness {
    pub plan: Arc<Plan>,
    pub executor: Executor,
    notifier: Notifier,
}

/// Makes harnesses for the models of one workspace. Its methods may block.
#[derive(Clone)]
pub(crate) struct HarnessFactory {
    pub adapters: Adapters,
    pub notifier: Notifier,
}

impl HarnessFactory {
    /// Sets a skill up as if it were the step that `placement` describes, under `settings`.
    pub(crate) fn build(
        &self,
        workspace: &Workspace,
        settings: &Settings,
        skill: &Arc<Prepared>,
        placement: &Placement,
    ) -> Result<EvalHarness> {
        let plan =
            Plan::single_skill(skill, placement, settings).map_err(Error::invalid_project)?;
        Ok(EvalHarness {
            executor: self.adapters.sandboxed_executor(workspace, &plan)?,
            plan,
            notifier: self.notifier.clone(),
        })
    }
}

impl EvalHarness {
    /// Has the skill make one decision. `script` gives its input and answers its calls.
    pub(crate) async fn decide(&self, script: Script) -> Result<Decision> {
        let plan = Arc::clone(&self.plan);
        let decision = self
            .executor
            .rehearse_step(plan, script, &self.notifier.observer())
            .await;
        decision.ok_or_else(|| Error::failed("the skill could not be started"))
    }
}

/// Returns the settings of a workspace. A model that it forces has no fallback in them, since an
/// answer of another model says nothing about that one.
pub(super) fn settings_without_fallback(workspace: &Workspace) -> Settings {
    let mut settings = workspace.settings().clone();
    if let Some(name) = &settings.forced_model
        && let Some(profile) = settings.models.get_mut(name)
    {
        profile.fallback.clear();
    }
    settings
}

/// Checks the names of the models that are to be compared.
pub(super) fn check_model_names(models: &[String]) -> Result<()> {
    for (index, name) in models.iter().enumerate() {
        if name.is_empty() {
            return Err(Error::invalid_input("the list of models has an empty name"));
        }
        if models[..index].contains(name) {
            return Err(Error::invalid_input(format!(
                "the model `{name}` is named twice"
            )));
        }
    }
    Ok(())
}

/// Reports how many of a number of tries have ended.
pub(super) struct TryCounter<'a> {
    notifier: &'a Notifier,
    done: AtomicU64,
    total: u64,
}

impl<'a> TryCounter<'a> {
    pub(super) fn start(notifier: &'a Notifier, total: usize) -> Self {
        let total = total as u64;
        notifier.progress(Progress::Trials { done: 0, total });
        Self {
            notifier,
            done: AtomicU64::new(0),
            total,
        }
    }

    pub(super) fn count(&self) {
        let done = self.done.fetch_add(1, Ordering::Relaxed) + 1;
        self.notifier.progress(Progress::Trials {
            done,
            total: self.total,
        });
    }
}
