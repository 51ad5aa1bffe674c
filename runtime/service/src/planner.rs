//! Checking and planning workflows against what is published now.

use stipule_plan::Outline;
use stipule_prompts::message::ReferenceAccess;
use stipule_workspace::{
    CheckReport, CheckedWorkflow, Notifier, ProjectChecker, Remarks, Result, VersionChoice,
    Workspace, check_project,
};

use crate::backend::Backend;
use crate::blocking::blocking;
use crate::loader::WorkspaceLoader;
use crate::registry::load_registry;
use crate::rollouts::supersede::OutdatedPromotions;

/// How a workflow is to be run.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// A model that answers in place of every other: its name in the project, or `PROVIDER/MODEL`.
    pub model: Option<String>,
    /// Departures from the usual versions of skills.
    pub versions: VersionChoice,
    /// The name that the caller asks to act as. It is recorded as a claim, beside the caller's own.
    pub principal: Option<String>,
}

/// The operations of `stipule check` and `stipule plan`.
#[derive(Clone)]
pub struct Planner {
    pub(crate) backend: Backend,
    pub(crate) loader: WorkspaceLoader,
    pub(crate) notifier: Notifier,
}

impl Planner {
    /// Checks the named workflows and what they use. If none is named, it checks everything.
    pub async fn check(&self, names: &[String], choice: &VersionChoice) -> Result<CheckReport> {
        let registry = load_registry(&self.backend, &choice.forced).await?;
        let dir = self.loader.dir().clone();
        let notifier = self.notifier.clone();
        let choice = choice.clone();
        let names = names.to_vec();
        blocking(move || check_project(&dir, &notifier, &registry, &choice, &names)).await
    }

    /// Returns what a run of the workflow would do, without running it.
    pub async fn outline(
        &self,
        workflow: &str,
        options: &RunOptions,
    ) -> Result<(Outline, Remarks)> {
        self.plan(workflow, options, ReferenceAccess::Check, |_, checked| {
            Ok((Outline::of(&checked.plan), checked.remarks))
        })
        .await
    }

    /// Plans a workflow, and then calls `finish` on the same blocking thread.
    pub(crate) async fn plan<T: Send + 'static>(
        &self,
        workflow: &str,
        options: &RunOptions,
        access: ReferenceAccess,
        finish: impl FnOnce(&Workspace, CheckedWorkflow) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let registry = load_registry(&self.backend, &options.versions.forced).await?;
        let workflow = workflow.to_owned();
        let options = options.clone();

        // Only a run ends a promotion. `check` and `plan` may be trying an edit out.
        let is_live = matches!(self.loader, WorkspaceLoader::Live { .. });
        let starts_runs = is_live && access == ReferenceAccess::Read;

        let plan = move |workspace: Workspace| {
            let mut outdated = OutdatedPromotions::default();
            if starts_runs {
                outdated = OutdatedPromotions::find(&workspace, &registry);
            }

            let workspace = workspace.with_model(options.model.as_deref())?;
            let checker = ProjectChecker {
                workspace: &workspace,
                registry: &registry,
                choice: &options.versions,
            };
            let planned = finish(&workspace, checker.plan(&workflow, access)?)?;
            Ok((planned, outdated))
        };
        let (planned, outdated) = self.loader.run(plan).await?;
        outdated.supersede(&self.backend, &self.notifier).await?;
        Ok(planned)
    }
}
