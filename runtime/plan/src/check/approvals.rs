//! Which approvals stand before each step.
//!
//! Under `on_error: continue`, a run goes on although an approval was refused. A [`Gate`] then
//! holds back the steps after it, unless they show that they have taken the refusal into account.

use std::collections::BTreeSet;

use super::dependencies::Dependencies;
use crate::expression::{Expression, StepPart, TypeEnv};
use crate::workflow::WrittenStep;
use crate::{Action, Gate, OnError, Plan, Step, Workflow};

type Gates = BTreeSet<Gate>;

/// Tracks approvals while the checker goes through a workflow's steps in order.
pub(super) struct Approvals<'a> {
    workflow: &'a Workflow,
    steps: Vec<StepApprovals>,
}

/// What is known of the approvals in and before one step.
#[derive(Clone, Default)]
struct StepApprovals {
    /// The steps upstream of it that can ask for approval.
    upstream: BTreeSet<usize>,
    asks: Asks,
    /// The gates that it passes on to the steps that need it.
    passed_on: Gates,
    /// The gates of the loops upstream of it, including those that were not passed on.
    loops_before: Gates,
    /// The gates of the loops whose lists reach it as data.
    loops_read: Gates,
}

/// Whether a step asks for approval.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Asks {
    #[default]
    Never,
    Sometimes,
    /// It succeeds only if a person has approved.
    Always,
}

impl<'a> Approvals<'a> {
    pub(super) fn new(workflow: &'a Workflow) -> Self {
        Self {
            workflow,
            steps: vec![StepApprovals::default(); workflow.steps.len()],
        }
    }

    /// Notes what a step inherits from those that it needs, before it is checked. Returns the gates
    /// that can hold it back.
    pub(super) fn enter(
        &mut self,
        index: usize,
        dependencies: &Dependencies,
        may_write: impl FnOnce() -> bool,
    ) -> Vec<Gate> {
        let written = &self.workflow.steps[index];

        let mut step = StepApprovals::default();
        for need in dependencies.needs(index) {
            let needed = &self.steps[need];
            step.upstream.extend(&needed.upstream);
            if needed.asks != Asks::Never {
                step.upstream.insert(need);
            }
            step.passed_on.extend(&needed.passed_on);
            step.loops_before.extend(&needed.loops_before);
        }

        if !step.loops_before.is_empty() {
            // A step that reads a loop's list sees null for each failed item, so those items hold
            // nothing back.
            step.loops_read = self.loops_reaching(written.expressions());
            step.passed_on
                .retain(|gate| !step.loops_read.contains(gate));

            if may_write() {
                let safe = self.loops_safe_for(written);
                step.passed_on.extend(step.loops_before.difference(&safe));
            }
        }

        let mut gates: Vec<Gate> = step.passed_on.iter().copied().collect();
        gates.retain(|&gate| !self.tests_status(written, gate));
        self.steps[index] = step;
        gates
    }

    /// Notes the gates that a step makes itself, once it is known what the step does.
    pub(super) fn leave(&mut self, index: usize, step: &Step) {
        let state = &mut self.steps[index];
        state.asks = asks(step);

        if state.asks != Asks::Never && step.options.on_error == OnError::Continue {
            let gate = Gate::Failed(index);
            state.passed_on.insert(gate);
            if step.options.for_each.is_some() {
                state.loops_before.insert(gate);
                state.loops_read.insert(gate);
            }
        }
        if let Action::Workflow(child) = &step.action
            && !child.unreported_gates.is_empty()
        {
            state.passed_on.insert(Gate::Inside(index));
        }
    }

    /// Returns the steps upstream of a step that can ask for approval.
    pub(super) fn upstream(&self, index: usize) -> Vec<usize> {
        self.steps[index].upstream.iter().copied().collect()
    }

    /// Returns the upstream steps at which a person has certainly approved, wherever `env` holds.
    pub(super) fn given_before(&self, index: usize, env: &TypeEnv<'_>) -> Vec<usize> {
        let mut given = self.upstream(index);
        given.retain(|&upstream| {
            self.steps[upstream].asks == Asks::Always
                && env.has_succeeded(self.workflow.step_name(upstream))
        });
        given
    }

    /// Returns the gates of which the workflow's `output` says nothing to its caller.
    pub(super) fn unreported(&self) -> Vec<Gate> {
        let expressions = match &self.workflow.output {
            Some(output) => output.expressions(),
            None => Vec::new(),
        };

        let mut reported = self.loops_reaching(expressions.iter().copied());
        for read in expressions.into_iter().flat_map(Expression::step_reads) {
            if let Some(index) = self.workflow.steps.get_index_of(read.step) {
                reported.insert(Gate::Failed(index));
            }
        }

        let mut all = Gates::new();
        for step in &self.steps {
            all.extend(&step.passed_on);
        }
        all.difference(&reported).copied().collect()
    }

    /// Returns the gates of the loops whose lists these expressions read, directly or through other
    /// steps.
    fn loops_reaching<'e>(&self, expressions: impl IntoIterator<Item = &'e Expression>) -> Gates {
        let mut gates = Gates::new();
        for read in expressions.into_iter().flat_map(Expression::step_reads) {
            if read.part == StepPart::Output
                && let Some(index) = self.workflow.steps.get_index_of(read.step)
            {
                gates.extend(&self.steps[index].loops_read);
            }
        }
        gates
    }

    /// Returns the loops whose failed items a step that writes cannot act on by mistake.
    ///
    /// Reading a loop's list is not always enough. A step that pays for each of `input.orders`, and
    /// looks up `steps.ok.output[index]`, would pay a rejected order.
    fn loops_safe_for(&self, step: &WrittenStep) -> Gates {
        let expressions = step.expressions();
        let Some(for_each) = &step.options.for_each else {
            return self.loops_reaching(expressions);
        };

        let mut safe = match &step.options.when {
            Some(when) => self.loops_reaching([when]),
            None => Gates::new(),
        };
        let uses_index = expressions.iter().any(|part| part.mentions("index"));
        if !uses_index {
            safe.extend(self.loops_reaching(for_each.list.expressions()));
        }
        safe
    }

    /// Says whether a step's own `when` asks how the approval ended. Its author has then said what
    /// is to happen, and the gate does not apply.
    fn tests_status(&self, step: &WrittenStep, gate: Gate) -> bool {
        let (Gate::Failed(index), Some(when)) = (gate, &step.options.when) else {
            return false;
        };

        let approval = self.workflow.step_name(index);
        when.step_reads()
            .iter()
            .any(|read| read.step == approval && read.part == StepPart::Status)
    }
}

fn asks(step: &Step) -> Asks {
    let each_time = match &step.action {
        Action::Approval(_) => Asks::Always,
        Action::Workflow(child) => asks_inside(child),
        _ => Asks::Never,
    };

    // A loop over nothing asks nobody.
    if step.options.for_each.is_some() {
        each_time.min(Asks::Sometimes)
    } else {
        each_time
    }
}

fn asks_inside(plan: &Plan) -> Asks {
    let mut strongest = Asks::Never;
    for step in plan.steps.values() {
        let mut own = asks(step);
        if !step.must_succeed() {
            own = own.min(Asks::Sometimes);
        }
        strongest = strongest.max(own);
    }
    strongest
}
