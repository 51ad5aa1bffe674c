//! A project as it was when it passed `check`, for a server that outlives edits to its files.

mod fingerprint;
mod workflows;

use std::collections::HashMap;
use std::sync::Arc;

use stipule_source::{Diagnostic, FileTimes};
use stipule_workspace::{
    CheckedWorkflow, Error, ErrorKind, PinnedGraph, Result, TokenConfig, TriggerConfig, Workspace,
};
use tokio::sync::Mutex;

use self::fingerprint::FileState;
pub use self::fingerprint::Fingerprint;
use self::workflows::WorkflowPlanner;
pub use self::workflows::{ServedVersions, ServedWorkflow};
use crate::blocking::blocking;
use crate::caller::Caller;
use crate::planner::RunOptions;
use crate::registry::{load_registry, load_rolled_back_skills};
use crate::rollouts::supersede::OutdatedPromotions;
use crate::runs::runner::{Runner, RunnerFactory};
use crate::services::Services;
use crate::triggers::TriggeredWorkflow;

/// A checked project, with a runner for each workflow.
pub struct Snapshot {
    /// The services, which keep the settings that passed the check.
    pub services: Services,
    /// The workflows, in order of their paths.
    pub workflows: Vec<ServedWorkflow>,
    /// The checker's warnings.
    pub warnings: Vec<Diagnostic>,
    /// A task holds this while it launches firings, so that no other does the same work again.
    pub launching: Mutex<()>,
    /// The workflow of each trigger that starts one, by the trigger's name.
    triggered: HashMap<String, TriggeredWorkflow>,
    workspace: Workspace,
    versions: ServedVersions,
}

/// An attempt at making a snapshot.
pub struct LoadedSnapshot {
    /// The snapshot, or why there is none.
    pub snapshot: Result<Snapshot>,
    /// Says when another attempt is due, whether or not this one has succeeded.
    pub fingerprint: Fingerprint,
}

impl Snapshot {
    /// Checks the files as they are now, and readies every workflow.
    pub async fn load(services: &Services, versions: ServedVersions) -> Result<LoadedSnapshot> {
        let times = Arc::new(FileTimes::default());
        let dir = services.dir().tracking(&times);
        let notifier = services.notifier().clone();
        let read_times = Arc::clone(&times);
        let (workspace, files) = blocking(move || {
            let workspace = Workspace::load(&dir, &notifier);
            let files = FileState::new(&dir, workspace.as_ref().ok(), &read_times);
            Ok((workspace, files))
        })
        .await?;

        let fingerprint = Fingerprint::new(services.backend(), files).await;
        let snapshot = match workspace {
            Ok(workspace) => Self::check(services, workspace, versions).await,
            Err(error) => Err(error),
        };
        times.close();
        Ok(LoadedSnapshot {
            snapshot,
            fingerprint,
        })
    }

    /// Returns the tokens that the server accepts.
    pub fn tokens(&self) -> &[TokenConfig] {
        self.workspace.tokens()
    }

    /// Returns the triggers.
    pub fn triggers(&self) -> &[TriggerConfig] {
        self.workspace.triggers()
    }

    /// Finds a trigger by its name.
    pub fn trigger(&self, name: &str) -> Result<&TriggerConfig> {
        self.workspace.trigger(name)
    }

    /// Returns the workflow that a trigger starts.
    pub(crate) fn workflow_of(&self, trigger: &TriggerConfig) -> Result<&TriggeredWorkflow> {
        let name = &trigger.name;
        let workflow = self.triggered.get(name);
        workflow.ok_or_else(|| Error::not_found(format!("the trigger `{name}` starts no workflow")))
    }

    /// Finds a workflow by its name, or else by the name of its file.
    pub fn workflow(&self, name: &str) -> Result<&ServedWorkflow> {
        if let Some(workflow) = self.workflows.iter().find(|workflow| workflow.name == name) {
            return Ok(workflow);
        }

        let by_file: Vec<_> = self
            .workflows
            .iter()
            .filter(|workflow| workflow.path.with_extension("").ends_with(name))
            .collect();
        match by_file[..] {
            [only] if !name.is_empty() => Ok(only),
            _ => {
                let names = self.workflows.iter().map(|workflow| &workflow.name);
                Err(Error::unknown_name("workflow", name, names))
            }
        }
    }

    /// Returns the same workflows and skills under the policy and the tokens that the files of
    /// `live` have now.
    ///
    /// Revoking a grant makes `check` fail, so no new snapshot is made. It must take effect all
    /// the same.
    pub async fn with_current_access_rules(&self, live: &Services) -> Result<Self> {
        let workspace = self
            .workspace
            .clone()
            .with_access_rules_of(&live.workspace().await?);
        let services = live.frozen_on(&workspace);
        let runners = runner_factory(&services, self.versions).await?;

        let mut workflows = self.workflows.clone();
        for workflow in &mut workflows {
            if let Some(checked) = &workflow.checked {
                workflow.runner = rebind(&runners, &workspace, checked).await.map(Arc::new);
            }
        }

        Ok(Self {
            services,
            workflows,
            warnings: Vec::new(),
            launching: Mutex::default(),
            triggered: self.triggered.clone(),
            workspace,
            versions: self.versions,
        })
    }

    async fn check(
        live: &Services,
        workspace: Workspace,
        versions: ServedVersions,
    ) -> Result<Self> {
        let services = live.frozen_on(&workspace);
        let registry = load_registry(services.backend(), &[]).await?;
        let planner = WorkflowPlanner {
            runners: runner_factory(&services, versions).await?,
            workspace: workspace.clone(),
            registry,
            versions,
        };
        let checker = planner.clone();
        let diagnostics = blocking(move || checker.check_all()).await?;

        let mut rolled_back = Vec::new();
        if diagnostics.iter().any(Diagnostic::is_error) {
            rolled_back = load_rolled_back_skills(services.backend(), &planner.registry).await?;
        }
        let (workflows, warnings, triggered, outdated) = blocking(move || {
            let (workflows, warnings) = planner.plan_all(diagnostics, &rolled_back)?;
            let triggered = planner.plan_triggers(&workflows)?;
            let outdated = OutdatedPromotions::find(&planner.workspace, &planner.registry);
            Ok((workflows, warnings, triggered, outdated))
        })
        .await?;
        outdated
            .supersede(services.backend(), services.notifier())
            .await?;

        tracing::info!(workflows = workflows.len(), "checked the project");
        Ok(Self {
            services,
            workflows,
            warnings,
            launching: Mutex::default(),
            triggered,
            workspace: workspace.rescan(),
            versions,
        })
    }
}

async fn runner_factory(services: &Services, versions: ServedVersions) -> Result<RunnerFactory> {
    let mut options = RunOptions::default();
    options.versions.working_copy = versions == ServedVersions::WorkingCopy;
    Ok(services.runner_factory(services.runs().await?, options, Caller::process_user()))
}

/// Makes a runner from an earlier plan, under the settings of `workspace` and the rollouts as they
/// are now.
async fn rebind(
    runners: &RunnerFactory,
    workspace: &Workspace,
    checked: &CheckedWorkflow,
) -> Result<Runner> {
    let runners = runners.clone();
    let workspace = workspace.clone();
    let mut checked = checked.clone();
    let mut runner = blocking(move || {
        checked.plan = PinnedGraph::of(&checked.plan).bind(&workspace)?;
        runners.build(&workspace, checked)
    })
    .await?;

    // `Failed` means that a rollback refuses the workflow, which shows in the list of workflows at
    // once. After any other error, such as an outage of the store, the first run tries again.
    match runner.refresh().await {
        Err(refusal) if refusal.kind() == ErrorKind::Failed => Err(refusal),
        _ => Ok(runner),
    }
}
