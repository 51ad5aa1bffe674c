//! Approvals as they bear on later steps: which were not given, and which stand before a write.

use stipule_plan::policy::Approval;
use stipule_plan::{Action, Gate, Plan, Step};

use super::site::Site;
use crate::{Path, RunState, Status};

/// Returns the first of `gates` that is shut, as the path of the approval that was not given.
/// `workflow` is the path at which `plan` runs.
pub(super) fn refused(state: &RunState, plan: &Plan, workflow: &Path, gates: &[Gate]) -> Option<Path> {
    for &gate in gates {
        let (name, step) = plan.steps.get_index(gate.step())?;
        let path = workflow.step(name);
        let found = match gate {
            Gate::Failed(_) => state.task(&path).and_then(|task| task.failure.as_ref()).map(|_| path),
            Gate::Inside(_) => refused_inside(state, step, &path),
        };
        if found.is_some() {
            return found;
        }
    }
    None
}

/// Returns an approval that a step's child workflow went on without, and that its output does not report.
pub(crate) fn refused_inside(state: &RunState, step: &Step, path: &Path) -> Option<Path> {
    let Action::Workflow(child) = &step.action else { return None };
    let task = state.task(path)?;
    if task.refused_inside.is_some() || child.unreported_gates.is_empty() {
        return task.refused_inside.clone();
    }

    let mut uses = vec![path.clone()];
    if step.options.for_each.is_some() {
        let count = task.output.as_array().map_or(0, Vec::len);
        uses = (0..count).map(|item| path.item(item)).collect();
    }
    for mut used in uses {
        // The last round is the one whose output stands.
        if step.options.repeat.is_some() {
            let rounds = (1..).take_while(|&round| state.task(&used.round(round)).is_some());
            used = used.round(rounds.last().unwrap_or(1));
        }
        if let Some(approval) = refused(state, child, &used, &child.unreported_gates) {
            return Some(approval);
        }
    }
    None
}

/// Returns the `approval` steps that have come before a site, in its own workflow and in those around it.
pub(super) fn approvals_before(state: &RunState, site: &Site) -> Vec<(Path, Approval)> {
    let mut found = Vec::new();
    for layer in site.callers() {
        for &index in &layer.step().approvals {
            collect(state, &layer.frame.plan.steps[index], layer.frame.step_path(index), &mut found);
        }
    }
    found
}

fn collect(state: &RunState, step: &Step, path: Path, found: &mut Vec<(Path, Approval)>) {
    if state.task(&path).is_some_and(|task| task.status == Status::Skipped) {
        return;
    }
    match &step.action {
        Action::Approval(approval) => found.push((path, approval.clone())),
        Action::Workflow(child) => {
            for (name, inner) in &child.steps {
                collect(state, inner, path.step(name), found);
            }
        }
        _ => {}
    }
}
