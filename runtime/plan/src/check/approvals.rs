//! Which approvals stand before each step.

use std::collections::BTreeSet;

use super::dependencies::Dependencies;
use crate::expression::{Expression, Names, StepPart};
use crate::workflow::WrittenStep;
use crate::{Action, Gate, OnError, Plan, Step, Workflow};

pub(super) struct Approvals<'a> {
    workflow: &'a Workflow,
    /// For each step, the steps upstream of it that can ask for approval.
    upstream: Vec<BTreeSet<usize>>,
    asking: Vec<Asking>,
    /// For each step, the gates that it hands on to the steps that need it.
    passed_on: Vec<BTreeSet<Gate>>,
    /// For each step, the gates of the loops upstream of it, also those that have not been handed
    /// on.
    loops_before: Vec<BTreeSet<Gate>>,
    /// For each step, the gates of the loops whose lists reach it as data.
    loops_read: Vec<BTreeSet<Gate>>,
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
            loops_before: vec![BTreeSet::new(); count],
            loops_read: vec![BTreeSet::new(); count],
        }
    }

    /// Returns the gates that can hold the step back.
    pub(super) fn enter(
        &mut self,
        step: usize,
        graph: &Dependencies,
        may_write: impl FnOnce() -> bool,
    ) -> Vec<Gate> {
        let mut upstream = BTreeSet::new();
        let mut gates = BTreeSet::new();
        let mut loops = BTreeSet::new();
        for need in graph.needs(step) {
            upstream.extend(&self.upstream[need]);
            if self.asking[need] != Asking::Never {
                upstream.insert(need);
            }
            gates.extend(&self.passed_on[need]);
            loops.extend(&self.loops_before[need]);
        }

        // A step that reads a loop's list sees null for each failed item, so those items hold
        // nothing back.
        let written = &self.workflow.steps[step];
        let read = if loops.is_empty() {
            BTreeSet::new()
        } else {
            self.loops_reaching(written.expressions())
        };
        gates.retain(|gate| !read.contains(gate));
        if !loops.is_empty() && may_write() {
            gates.extend(loops.difference(&self.loops_heeded_by(written)));
        }

        self.upstream[step] = upstream;
        self.passed_on[step] = gates.clone();
        self.loops_before[step] = loops;
        self.loops_read[step] = read;
        gates
            .into_iter()
            .filter(|&gate| !self.tests_status(step, gate))
            .collect()
    }

    pub(super) fn leave(&mut self, index: usize, step: Option<&Step>) {
        let Some(step) = step else { return };
        self.asking[index] = asking(step);
        if self.asking[index] != Asking::Never && step.options.on_error == OnError::Continue {
            self.passed_on[index].insert(Gate::Failed(index));
            if step.options.for_each.is_some() {
                self.loops_before[index].insert(Gate::Failed(index));
                self.loops_read[index].insert(Gate::Failed(index));
            }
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
        given.retain(|&index| {
            self.asking[index] == Asking::Always && names.has_succeeded(self.name(index))
        });
        given
    }

    /// Returns the gates of which the workflow's `output` tells its caller nothing.
    pub(super) fn unreported(&self) -> Vec<Gate> {
        let expressions: Vec<_> = self
            .workflow
            .output
            .iter()
            .flat_map(|output| output.expressions())
            .collect();
        let mut reported = self.loops_reaching(expressions.iter().copied());
        for (name, ..) in expressions
            .iter()
            .flat_map(|expression| expression.step_reads())
        {
            reported.extend(self.workflow.steps.get_index_of(name).map(Gate::Failed));
        }

        let all: BTreeSet<Gate> = self.passed_on.iter().flatten().copied().collect();
        all.difference(&reported).copied().collect()
    }

    /// Returns the gates of the loops whose lists these expressions read, directly or through other
    /// steps.
    fn loops_reaching<'e>(
        &self,
        expressions: impl IntoIterator<Item = &'e Expression>,
    ) -> BTreeSet<Gate> {
        let mut gates = BTreeSet::new();
        for (name, part, _) in expressions.into_iter().flat_map(Expression::step_reads) {
            if let (Some(read), StepPart::Output) = (self.workflow.steps.get_index_of(name), part) {
                gates.extend(&self.loops_read[read]);
            }
        }
        gates
    }

    /// Returns the loops whose failed items a step that writes cannot act on by mistake.
    ///
    /// One that pays for each of `input.orders`, and looks up `steps.ok.output[index]`, would pay a
    /// rejected order.
    fn loops_heeded_by(&self, step: &WrittenStep) -> BTreeSet<Gate> {
        let Some(each) = &step.options.for_each else {
            return self.loops_reaching(step.expressions());
        };

        let mut heeded = self.loops_reaching(&step.options.when);
        if !step
            .expressions()
            .iter()
            .any(|expression| expression.mentions("index"))
        {
            heeded.extend(self.loops_reaching(each.list.expressions()));
        }
        heeded
    }

    /// A step whose own `when` asks how the approval ended has said what it wants.
    fn tests_status(&self, step: usize, gate: Gate) -> bool {
        let (Gate::Failed(index), Some(when)) = (gate, &self.workflow.steps[step].options.when)
        else {
            return false;
        };
        when.step_reads()
            .iter()
            .any(|(name, part, _)| *name == self.name(index) && *part == StepPart::Status)
    }

    fn name(&self, step: usize) -> &'a str {
        self.workflow
            .steps
            .get_index(step)
            .map_or("", |(name, _)| name)
    }
}

fn asking(step: &Step) -> Asking {
    let own = match &step.action {
        Action::Approval(_) => Asking::Always,
        Action::Workflow(child) => asking_in(child),
        _ => Asking::Never,
    };
    // A loop over nothing asks nobody.
    if step.options.for_each.is_some() {
        own.min(Asking::Perhaps)
    } else {
        own
    }
}

fn asking_in(plan: &Plan) -> Asking {
    let mut most = Asking::Never;
    for step in plan.steps.values() {
        let limit = if step.must_succeed() {
            Asking::Always
        } else {
            Asking::Perhaps
        };
        most = most.max(asking(step).min(limit));
    }
    most
}
