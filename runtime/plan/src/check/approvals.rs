//! Which approvals stand before each step.

use std::collections::BTreeSet;

use super::graph::Graph;
use crate::expression::{Names, StepPart};
use crate::{Action, OnError, Plan, Step, Workflow};

pub(super) struct Approvals<'a> {
    workflow: &'a Workflow,
    /// For each step, the steps upstream of it that can ask for approval.
    upstream: Vec<BTreeSet<usize>>,
    asking: Vec<Asking>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Asking {
    Never,
    Perhaps,
    /// It succeeds only if a person has approved.
    Always,
}

impl<'a> Approvals<'a> {
    pub(super) fn new(workflow: &'a Workflow) -> Self {
        Self {
            workflow,
            upstream: vec![BTreeSet::new(); workflow.steps.len()],
            asking: vec![Asking::Never; workflow.steps.len()],
        }
    }

    /// Gives the step's gates: the approvals that may fail without failing the run, unless its `when` asks about them.
    pub(super) fn enter(&mut self, step: usize, graph: &Graph) -> Vec<(usize, &'a str)> {
        let inherited = |need: usize| {
            self.upstream[need].iter().copied().chain((self.asking[need] != Asking::Never).then_some(need))
        };
        self.upstream[step] = graph.needs(step).flat_map(inherited).collect();
        let steps = &self.workflow.steps;
        let reads = steps[step].options.when.as_ref().map(|when| when.step_reads()).unwrap_or_default();
        let gate = |&index: &usize| {
            let (name, approval) = steps.get_index(index)?;
            let is_handled = reads.iter().any(|(read, part, _)| read == name && *part == StepPart::Status);
            (approval.options.on_error == OnError::Continue && !is_handled).then_some((index, name.as_str()))
        };
        self.upstream[step].iter().filter_map(gate).collect()
    }

    pub(super) fn leave(&mut self, index: usize, step: Option<&Step>) {
        self.asking[index] = step.map_or(Asking::Never, asking);
    }

    /// Whether a person has approved something upstream wherever `names` holds.
    pub(super) fn precede(&self, step: usize, names: &Names<'_>) -> bool {
        let has_succeeded =
            |index: usize| self.workflow.steps.get_index(index).is_some_and(|(name, _)| names.has_succeeded(name));
        self.upstream[step].iter().any(|&index| self.asking[index] == Asking::Always && has_succeeded(index))
    }
}

fn asking(step: &Step) -> Asking {
    let own = match &step.action {
        Action::Approval(_) => Asking::Always,
        Action::Workflow(child) => asking_in(child),
        _ => Asking::Never,
    };
    // A loop over nothing asks nobody.
    if step.options.for_each.is_some() { own.min(Asking::Perhaps) } else { own }
}

fn asking_in(plan: &Plan) -> Asking {
    let is_sure =
        |step: &Step| step.options.when.is_none() && step.options.on_error == OnError::Fail && step.gates.is_empty();
    plan.steps
        .values()
        .map(|step| if is_sure(step) { asking(step) } else { asking(step).min(Asking::Perhaps) })
        .max()
        .unwrap_or(Asking::Never)
}
