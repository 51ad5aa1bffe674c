//! Which approvals stand before each step.

use std::collections::BTreeSet;

use super::graph::Graph;
use crate::expression::{Names, StepPart};
use crate::{Action, Gate, OnError, Plan, Step, Workflow};

pub(super) struct Approvals<'a> {
    workflow: &'a Workflow,
    /// For each step, the steps upstream of it that can ask for approval.
    upstream: Vec<BTreeSet<usize>>,
    asking: Vec<Asking>,
    /// For each step, the gates that it hands on to the steps that need it.
    passed_on: Vec<BTreeSet<Gate>>,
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
        let count = workflow.steps.len();
        Self {
            workflow,
            upstream: vec![BTreeSet::new(); count],
            asking: vec![Asking::Never; count],
            passed_on: vec![BTreeSet::new(); count],
        }
    }

    /// Returns the gates that can hold the step back.
    pub(super) fn enter(&mut self, step: usize, graph: &Graph) -> Vec<Gate> {
        let mut upstream = BTreeSet::new();
        let mut gates = BTreeSet::new();
        for need in graph.needs(step) {
            upstream.extend(&self.upstream[need]);
            if self.asking[need] != Asking::Never {
                upstream.insert(need);
            }
            gates.extend(&self.passed_on[need]);
        }

        // A step that reads a loop's list sees null for each failed item, so those items hold nothing back.
        gates.retain(|&gate| !self.reads_list(step, gate));
        self.upstream[step] = upstream;
        self.passed_on[step] = gates.clone();

        gates.into_iter().filter(|&gate| !self.tests_status(step, gate)).collect()
    }

    pub(super) fn leave(&mut self, index: usize, step: Option<&Step>) {
        let Some(step) = step else { return };
        self.asking[index] = asking(step);
        if self.asking[index] != Asking::Never && step.options.on_error == OnError::Continue {
            self.passed_on[index].insert(Gate::Failed(index));
        }
        if matches!(&step.action, Action::Workflow(child) if !child.unreported_gates.is_empty()) {
            self.passed_on[index].insert(Gate::Inside(index));
        }
    }

    pub(super) fn upstream(&self, step: usize) -> Vec<usize> {
        self.upstream[step].iter().copied().collect()
    }

    /// Returns the upstream steps at which a person has certainly approved, wherever `names` holds.
    pub(super) fn given_before(&self, step: usize, names: &Names<'_>) -> Vec<usize> {
        let mut given = self.upstream(step);
        given.retain(|&index| self.asking[index] == Asking::Always && names.has_succeeded(self.name(index)));
        given
    }

    /// Returns the gates of which the workflow's `output` tells its caller nothing.
    pub(super) fn unreported(&self) -> Vec<Gate> {
        let mut read_by_output = BTreeSet::new();
        for expression in self.workflow.output.iter().flat_map(|output| output.expressions()) {
            read_by_output.extend(expression.step_reads().into_iter().map(|(name, ..)| name));
        }

        let mut gates: BTreeSet<Gate> = self.passed_on.iter().flatten().copied().collect();
        gates.retain(|&gate| match gate {
            Gate::Failed(index) => {
                let has_reader = (0..self.workflow.steps.len()).any(|step| self.reads_list(step, gate));
                !has_reader && !read_by_output.contains(self.name(index))
            }
            Gate::Inside(_) => true,
        });
        gates.into_iter().collect()
    }

    fn reads_list(&self, reader: usize, gate: Gate) -> bool {
        let Gate::Failed(index) = gate else { return false };
        if self.workflow.steps[index].options.for_each.is_none() {
            return false;
        }
        let mut reads = self.workflow.steps[reader].expressions().flat_map(|expression| expression.step_reads());
        reads.any(|(name, part, _)| name == self.name(index) && part == StepPart::Output)
    }

    /// A step whose own `when` asks how the approval ended has said what it wants.
    fn tests_status(&self, step: usize, gate: Gate) -> bool {
        let (Gate::Failed(index), Some(when)) = (gate, &self.workflow.steps[step].options.when) else { return false };
        when.step_reads().iter().any(|(name, part, _)| *name == self.name(index) && *part == StepPart::Status)
    }

    fn name(&self, step: usize) -> &'a str {
        self.workflow.steps.get_index(step).map_or("", |(name, _)| name)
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
    let mut most = Asking::Never;
    for step in plan.steps.values() {
        let limit = if step.must_succeed() { Asking::Always } else { Asking::Perhaps };
        most = most.max(asking(step).min(limit));
    }
    most
}
