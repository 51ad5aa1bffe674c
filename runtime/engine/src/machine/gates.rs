//! Approvals as they bear on later steps: which were not given, and which stand before a write.

use std::collections::HashSet;

use stipule_plan::policy::Approval;
use stipule_plan::{Action, Gate, Plan, Step};

use super::site::Site;
use crate::{Path, RunState, Status};

/// Returns the first of `gates` that is shut, as the path of the approval that was not given.
/// `workflow` is the path at which `plan` runs.
pub(super) fn refused(
    state: &RunState,
    plan: &Plan,
    workflow: &Path,
    gates: &[Gate],
) -> Option<Path> {
    for &gate in gates {
        let (name, step) = plan.steps.get_index(gate.step())?;
        let path = workflow.step(name);
        let found = match gate {
            Gate::Failed(_) => state
                .task(&path)
                .and_then(|task| task.failure.as_ref())
                .map(|_| path),
            Gate::Inside(_) => refused_inside(state, step, &path),
        };
        if found.is_some() {
            return found;
        }
    }
    None
}

/// Returns an approval that a step's child workflow went on without, and that its output does not
/// report.
pub(crate) fn refused_inside(state: &RunState, step: &Step, path: &Path) -> Option<Path> {
    let Action::Workflow(child) = &step.action else {
        return None;
    };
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

/// Returns the `approval` steps that have come before a site. Of those that name approvers, only
/// the nearest count.
pub(super) fn approvals_before(state: &RunState, site: &Site) -> Vec<(Path, Approval)> {
    let mut found = Vec::new();
    for layer in site.callers() {
        found.extend(nearest(
            state,
            &layer.frame.plan,
            &layer.frame.path,
            &layer.step().approvals,
        ));
        if names_approvers(&found) {
            break;
        }
    }
    found
}

/// Returns the approvals in `steps`, less those that come before another that names approvers.
fn nearest(
    state: &RunState,
    plan: &Plan,
    workflow: &Path,
    steps: &[usize],
) -> Vec<(Path, Approval)> {
    let mut by_step = Vec::new();
    let mut superseded = HashSet::new();
    for &index in steps {
        let Some((name, step)) = plan.steps.get_index(index) else {
            continue;
        };
        let path = workflow.step(name);
        let approvals = match &step.action {
            _ if state
                .task(&path)
                .is_some_and(|task| task.status == Status::Skipped) =>
            {
                continue;
            }
            Action::Approval(approval) => vec![(path, approval.clone())],
            Action::Workflow(child) => nearest(state, child, &path, &child.order),
            _ => continue,
        };
        if names_approvers(&approvals) {
            superseded.extend(step.approvals.iter().copied());
        }
        by_step.push((index, approvals));
    }

    by_step.retain(|(index, _)| !superseded.contains(index));
    by_step
        .into_iter()
        .flat_map(|(_, approvals)| approvals)
        .collect()
}

fn names_approvers(approvals: &[(Path, Approval)]) -> bool {
    approvals
        .iter()
        .any(|(_, approval)| approval.approvers.is_some())
}
