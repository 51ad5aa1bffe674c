//! Checking a whole project, and making a runner for each of its workflows.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stipule_plan::{Arm, Plan, Prepared};
use stipule_source::{Diagnostic, Files, suggest};
use stipule_workspace::{
    CheckedWorkflow, Error, ProjectChecker, RegistrySnapshot, Remedy, Result, RollbackCheck,
    StrandedWorkflow, Workspace, with_report,
};

use crate::runs::runner::{Runner, RunnerFactory};
use crate::triggers::TriggeredWorkflow;

/// Which versions of skills a server runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ServedVersions {
    /// The stable version, or else what is on disk.
    #[default]
    Usual,
    /// What is on disk, even where a version is published.
    WorkingCopy,
    /// Only published versions. A workflow that would get any other is a mistake.
    PublishedOnly,
}

/// A workflow that a server offers.
#[derive(Clone)]
pub struct ServedWorkflow {
    /// Its name, or its path where two workflows have the same name.
    pub name: String,
    /// Its plan, which describes it even if it cannot run.
    pub plan: Arc<Plan>,
    /// Its runner, or why it cannot run here, such as a key that is not set.
    pub runner: Result<Arc<Runner>>,
    pub(super) path: PathBuf,
    /// There is none if a rollback has left the workflow without a version to run.
    pub(super) checked: Option<CheckedWorkflow>,
}

/// Plans every workflow of a workspace. Its methods may block.
#[derive(Clone)]
pub(super) struct WorkflowPlanner {
    pub workspace: Workspace,
    pub registry: RegistrySnapshot,
    pub runners: RunnerFactory,
    pub versions: ServedVersions,
}

impl WorkflowPlanner {
    /// Checks the whole project.
    pub(super) fn check_all(&self) -> Result<Vec<Diagnostic>> {
        Ok(self.checker().check_all()?.diagnostics)
    }

    /// Returns the workflows with the warnings among `diagnostics`. Fails if there are errors that
    /// the versions in `rolled_back` do not explain. The latest rollback comes first there.
    pub(super) fn plan_all(
        &self,
        mut diagnostics: Vec<Diagnostic>,
        rolled_back: &[Arc<Prepared>],
    ) -> Result<(Vec<ServedWorkflow>, Vec<Diagnostic>)> {
        // A rollback can happen by itself at any time, and must not take the other workflows down.
        let mut stranded = Vec::new();
        if diagnostics.iter().any(Diagnostic::is_error) {
            stranded = self.stranded_workflows(rolled_back);
            diagnostics.retain(|found| !stranded.iter().any(|workflow| workflow.explains(found)));
        }
        if diagnostics.iter().any(Diagnostic::is_error) {
            return Err(Error::invalid_project(diagnostics));
        }

        let mut workflows = Vec::new();
        for path in self.workspace.workflows().paths() {
            if let Some(workflow) = stranded.iter().find(|workflow| workflow.path == *path)
                && let Some(plan) = &workflow.former_plan
            {
                workflows.push(ServedWorkflow::refused(
                    plan,
                    path,
                    workflow.refusal(&plan.name),
                ));
            } else {
                workflows.push(self.plan(path)?);
            }
        }

        name_duplicates_by_path(&mut workflows);
        Ok((workflows, diagnostics))
    }

    /// Finds each trigger's workflow among `workflows`, and checks the trigger against the very
    /// plan that it will run. Returns them by the names of the triggers.
    pub(super) fn plan_triggers(
        &self,
        workflows: &[ServedWorkflow],
    ) -> Result<HashMap<String, TriggeredWorkflow>> {
        let mut triggered = HashMap::new();
        for trigger in self.workspace.triggers() {
            let path = trigger.workflow_path(self.workspace.workflows());
            let is_its_own = |workflow: &ServedWorkflow| Some(workflow.path.as_path()) == path;
            let Some(index) = workflows.iter().position(is_its_own) else {
                continue;
            };

            let plan = &workflows[index].plan;
            let flows_needing_approval = with_report(|report| {
                report.if_clean(|| Some(trigger.check_against(plan, report)))
            })?;
            let workflow = TriggeredWorkflow {
                index,
                flows_needing_approval,
            };
            triggered.insert(trigger.name.clone(), workflow);
        }
        Ok(triggered)
    }

    fn plan(&self, path: &Path) -> Result<ServedWorkflow> {
        let checked = self.checker().plan_file(path)?;
        let plan = Arc::clone(&checked.plan);

        if self.versions == ServedVersions::PublishedOnly
            && let Err(unpublished) = require_published(&plan)
        {
            return match lost_to_rollback(&plan, &self.registry) {
                Some(refusal) => Ok(ServedWorkflow::refused(&plan, path, refusal)),
                None => Err(unpublished),
            };
        }

        Ok(ServedWorkflow {
            name: plan.name.clone(),
            plan,
            runner: self
                .runners
                .build(&self.workspace, checked.clone())
                .map(Arc::new),
            path: path.to_owned(),
            checked: Some(checked),
        })
    }

    /// Returns the workflows whose only mistakes are those that a rollback has caused.
    fn stranded_workflows(&self, rolled_back: &[Arc<Prepared>]) -> Vec<StrandedWorkflow> {
        let check = RollbackCheck {
            checker: self.checker(),
            rolled_back,
        };
        let mut stranded = check.stranded_workflows();
        stranded.retain(|workflow| workflow.former_plan.is_some());
        stranded
    }

    fn checker(&self) -> ProjectChecker<'_> {
        ProjectChecker {
            workspace: &self.workspace,
            registry: &self.registry,
            choice: &self.runners.options.versions,
        }
    }
}

impl ServedWorkflow {
    fn refused(plan: &Arc<Plan>, path: &Path, refusal: Error) -> Self {
        Self {
            name: plan.name.clone(),
            plan: Arc::clone(plan),
            runner: Err(refusal),
            path: path.to_owned(),
            checked: None,
        }
    }
}

/// Names each workflow that shares its name by its path below `workflows/`.
fn name_duplicates_by_path(workflows: &mut [ServedWorkflow]) {
    let mut counts: HashMap<String, usize> = HashMap::new();
    for workflow in workflows.iter() {
        *counts.entry(workflow.name.clone()).or_default() += 1;
    }

    for workflow in workflows {
        if counts[&workflow.name] > 1 {
            let relative: PathBuf = workflow.path.with_extension("").iter().skip(1).collect();
            workflow.name = Files::show(&relative);
        }
    }
}

fn require_published(plan: &Plan) -> Result<()> {
    let mut unpublished = Vec::new();
    for (reference, resolved) in &plan.uses.skills {
        // A plain skill that a prompt names cannot be published, and is a part of that prompt.
        if resolved.prepared.skill.is_unversioned() && !plan.uses.run_by_steps.contains(reference) {
            continue;
        }

        // The runtime's own skills, such as that of a `prompt` step, are a part of their workflow.
        let id = resolved.prepared.skill.id();
        if resolved.arm == Arm::WorkingCopy && !id.as_str().starts_with("stipule.") {
            unpublished.push(id);
        }
    }
    let Some(&first) = unpublished.first() else {
        return Ok(());
    };

    let message = format!(
        "a server on a non-loopback address serves only published skills, but `{}` uses the \
         unpublished {}",
        plan.name,
        suggest::listed(&unpublished)
    );
    Err(Error::conflict(message).with_remedy(Remedy::PublishOrServeWorkingCopy(first.clone())))
}

/// Returns why a workflow is refused, if it gets a working copy only because of a rollback.
fn lost_to_rollback(plan: &Plan, registry: &RegistrySnapshot) -> Option<Error> {
    for (reference, resolved) in &plan.uses.skills {
        if resolved.arm == Arm::WorkingCopy
            && let Some(version) = registry.highest_rolled_back(reference)
        {
            return Some(Error::failed(format!(
                "the workflow `{}` can no longer run, because `{}@{version}` has been rolled back \
                 and no stable version matches `{reference}`",
                plan.name, reference.id
            )));
        }
    }
    None
}
