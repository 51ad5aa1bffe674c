//! Finds the approvals that bear on a later step: those that were not given, which hold the step
//! back, and those that came before its write, whose approvers may resolve a doubt about it.
//!
//! A *gate* is an upstream approval that the run can go on without. It is *shut* if the approval
//! was not given.

use std::collections::HashSet;

use stipule_plan::policy::Approval;
use stipule_plan::{Action, Gate, Plan, Step};

use super::cursor::StepCursor;
use crate::state::Task;
use crate::{Path, RunState, Status};

/// An `approval` step that has come before some other work.
pub(super) struct EarlierApproval {
    pub path: Path,
    pub approval: Approval,
}

/// Returns the path of the approval that was not given, for the first of `gates` that is shut.
/// `workflow` is the path at which `plan` runs.
pub(super) fn first_missing_approval(
    state: &RunState,
    plan: &Plan,
    workflow: &Path,
    gates: &[Gate],
) -> Option<Path> {
    for &gate in gates {
        let (name, step) = plan.steps.get_index(gate.step())?;
        let path = workflow.step(name);
        match gate {
            Gate::Failed(_) => {
                if state.failure(&path).is_some() {
                    return Some(path);
                }
            }
            Gate::Inside(_) => {
                if let Some(approval) = refused_inside(state, step, &path) {
                    return Some(approval);
                }
            }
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
    if let Some(approval) = &task.refused_inside {
        return Some(approval.clone());
    }
    if child.unreported_gates.is_empty() {
        return None;
    }

    let parts = item_paths(step, task, path);
    parts
        .iter()
        .find_map(|part| refused_in_part(state, step, part))
}

/// Like [`refused_inside`], for one item or one round of a step.
pub(crate) fn refused_in_part(state: &RunState, step: &Step, path: &Path) -> Option<Path> {
    let Action::Workflow(child) = &step.action else {
        return None;
    };
    if let Some(task) = state.task(path)
        && task.refused_inside.is_some()
    {
        return task.refused_inside.clone();
    }

    // The last round is the one whose output stands.
    if step.options.repeat.is_some() && state.task(&path.round(1)).is_some() {
        return refused_in_part(state, step, &last_round(state, path));
    }
    first_missing_approval(state, child, path, &child.unreported_gates)
}

/// Returns the path of each item of a step that has ended, or its own path if it does not loop.
fn item_paths(step: &Step, task: &Task, path: &Path) -> Vec<Path> {
    if step.options.for_each.is_none() {
        return vec![path.clone()];
    }
    let item_count = task.output.as_array().map(Vec::len).unwrap_or_default();
    (0..item_count).map(|index| path.item(index)).collect()
}

fn last_round(state: &RunState, path: &Path) -> Path {
    let mut round = 1;
    while state.task(&path.round(round + 1)).is_some() {
        round += 1;
    }
    path.round(round)
}

/// Returns the `approval` steps that have come before some work. Of those that name approvers, only
/// the nearest count.
pub(super) fn approvals_before(state: &RunState, cursor: &StepCursor) -> Vec<EarlierApproval> {
    let mut found = Vec::new();
    for caller in cursor.call_stack() {
        let frame = &caller.frame;
        let steps = &caller.step().approvals;
        found.extend(nearest_approvals(state, &frame.plan, &frame.path, steps));
        if names_approvers(&found) {
            break;
        }
    }
    found
}

/// Returns the approvals in the steps with these indexes, apart from those that come before another
/// that names approvers.
fn nearest_approvals(
    state: &RunState,
    plan: &Plan,
    workflow: &Path,
    step_indexes: &[usize],
) -> Vec<EarlierApproval> {
    let mut by_step = Vec::new();
    let mut superseded_steps = HashSet::new();

    for &index in step_indexes {
        let Some((name, step)) = plan.steps.get_index(index) else {
            continue;
        };
        let path = workflow.step(name);
        let task = state.task(&path);
        if task.is_some_and(|task| task.status == Status::Skipped) {
            continue;
        }

        let approvals = match &step.action {
            Action::Approval(review) => {
                let approval = review.approval.clone();
                vec![EarlierApproval { path, approval }]
            }
            Action::Workflow(child) => nearest_approvals(state, child, &path, &child.order),
            _ => continue,
        };
        if names_approvers(&approvals) {
            superseded_steps.extend(step.approvals.iter().copied());
        }
        by_step.push((index, approvals));
    }

    let mut nearest = Vec::new();
    for (index, approvals) in by_step {
        if !superseded_steps.contains(&index) {
            nearest.extend(approvals);
        }
    }
    nearest
}

fn names_approvers(approvals: &[EarlierApproval]) -> bool {
    approvals
        .iter()
        .any(|earlier| earlier.approval.approvers.is_some())
}
