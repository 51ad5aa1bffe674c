//! Finding out what other versions of skills would do to the workflows.

use std::path::Path;
use std::sync::Arc;

use stipule_plan::{Plan, Prepared};
use stipule_source::{Diagnostic, Report};

use super::triggers::check_triggers_of;
use crate::compiler::Compiler;
use crate::skills::registry::RegistrySnapshot;
use crate::workspace::Workspace;

/// What a change would do to one workflow.
pub struct WorkflowImpact {
    /// The workflow's name.
    pub workflow: String,
    /// Its plan after the change, if it would have one.
    pub plan: Option<Arc<Plan>>,
    /// The errors that it would have after the change, and does not have before.
    pub new_errors: Vec<Diagnostic>,
}

/// Returns the impact on each workflow if the registry were `after` in place of `before`.
pub fn impact_of_registry(
    workspace: &Workspace,
    before: &RegistrySnapshot,
    after: &RegistrySnapshot,
) -> Vec<WorkflowImpact> {
    let before = Compiler::new(workspace, before);
    let after = Compiler::new(workspace, after);
    compare(workspace, &before, &after)
}

/// Returns the impact on each workflow if it got the skills `after` in place of `before`.
pub(crate) fn impact_of_skills(
    workspace: &Workspace,
    registry: &RegistrySnapshot,
    before: &[Arc<Prepared>],
    after: &[Arc<Prepared>],
) -> Vec<WorkflowImpact> {
    let before = Compiler::new(workspace, registry).with_substitutes(before);
    let after = Compiler::new(workspace, registry).with_substitutes(after);
    compare(workspace, &before, &after)
}

fn compare(
    workspace: &Workspace,
    before: &Compiler<'_>,
    after: &Compiler<'_>,
) -> Vec<WorkflowImpact> {
    let workflows = workspace.workflows();
    let mut impacts = Vec::new();
    for path in workflows.paths() {
        let (_, old_errors) = compile(workspace, before, path);
        let (plan, mut new_errors) = compile(workspace, after, path);
        new_errors.retain(|error| !old_errors.iter().any(|old| is_same_mistake(old, error)));

        impacts.push(WorkflowImpact {
            workflow: workflows.name_of(path),
            plan,
            new_errors,
        });
    }
    impacts
}

/// Returns a workflow's plan and its errors, with those of its triggers and without its warnings.
fn compile(
    workspace: &Workspace,
    compiler: &Compiler<'_>,
    path: &Path,
) -> (Option<Arc<Plan>>, Vec<Diagnostic>) {
    let report = Report::default();
    let plan = compiler.compile(path, &report);
    if let Some(plan) = &plan {
        check_triggers_of(workspace, path, plan, &report);
    }

    let mut errors = report.finish();
    errors.retain(Diagnostic::is_error);
    (plan, errors)
}

fn is_same_mistake(old: &Diagnostic, new: &Diagnostic) -> bool {
    old.code == new.code && old.span.to_string() == new.span.to_string()
}
