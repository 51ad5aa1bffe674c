//! Runs the steps of a workflow, each as soon as the steps that it needs have ended.

use std::sync::Arc;

use serde_json::Value;
use stipule_plan::Plan;

use super::cursor::{Frame, StepCursor};
use super::walk::WorkItem;
use super::{Machine, gates};
use crate::event::Fact;
use crate::state::Task;
use crate::{Failure, FailureKind, Path, Timestamp};

/// How far one use of a workflow has come.
pub(super) struct WorkflowProgress {
    frame: Arc<Frame>,
    /// For each step, how many of the steps that it needs have yet to end.
    unmet_needs: Vec<usize>,
    /// How many steps have been entered, and have not settled.
    running: usize,
    /// How many of those only wait.
    pub stalled: usize,
    failure: Option<Failure>,
    /// When the step that runs this workflow runs out of time.
    deadline: Option<Timestamp>,
}

impl WorkflowProgress {
    /// Returns the first failure that was not tolerated. Once there is one, no new step starts.
    pub(super) fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// Returns whether every step that has been entered, and has not settled, only waits.
    pub(super) fn is_stalled(&self) -> bool {
        self.stalled == self.running
    }

    /// Counts a step as running, and returns the work item that enters it.
    fn start_step(&mut self, step_index: usize) -> WorkItem {
        self.running += 1;
        WorkItem::Enter(self.frame.cursor(step_index))
    }
}

impl Machine {
    /// Starts a workflow, either as the run's own or as the action of the step `caller`.
    pub(super) fn enter_workflow(
        &mut self,
        plan: Arc<Plan>,
        caller: Option<StepCursor>,
        input: Value,
    ) {
        let input = match validate_input(&plan, input) {
            Ok(input) => input,
            Err(failure) => {
                self.leave_workflow(caller, Err(failure));
                return;
            }
        };
        let path = match &caller {
            Some(caller) => caller.path.clone(),
            None => Path::root(),
        };
        let frame = Arc::new(Frame {
            plan,
            path: path.clone(),
            input,
            caller,
        });

        let steps = &frame.plan.steps;
        let mut progress = WorkflowProgress {
            frame: Arc::clone(&frame),
            unmet_needs: steps.values().map(|step| step.needs.len()).collect(),
            running: 0,
            stalled: 0,
            failure: self.recorded_failure(&frame),
            deadline: frame.caller.as_ref().and_then(|caller| caller.deadline),
        };
        for (step_index, step) in steps.values().enumerate() {
            if step.needs.is_empty() {
                self.queue.push_back(progress.start_step(step_index));
            }
        }

        if progress.running == 0 {
            self.finish_workflow(progress);
        } else {
            self.workflows.insert(path, progress);
        }
    }

    /// Returns the deadline of the step that runs the workflow which `cursor` is in.
    pub(super) fn caller_deadline(&self, cursor: &StepCursor) -> Option<Timestamp> {
        self.workflows.get(&cursor.frame.path)?.deadline
    }

    /// Starts the `timeout` of each child workflow around `cursor` anew, as resuming the run would.
    /// A wait then has the same outcome whether or not other steps have kept the run's driver.
    pub(super) fn renew_caller_deadlines(&mut self, cursor: &StepCursor) {
        let callers: Vec<_> = cursor.call_stack().skip(1).collect();
        for caller in callers.into_iter().rev() {
            let deadline = self.new_deadline(caller);
            if let Some(progress) = self.workflows.get_mut(&caller.path) {
                progress.deadline = deadline;
            }
        }
    }

    /// Returns the first failure that the log shows to have stopped a workflow.
    fn recorded_failure(&self, frame: &Frame) -> Option<Failure> {
        (0..frame.plan.steps.len())
            .filter_map(|step_index| self.state.task(&frame.step_path(step_index)))
            .find_map(Task::fatal_failure)
            .cloned()
    }

    /// Enters the steps that were waiting only for this one, or ends the workflow.
    pub(super) fn on_step_settled(&mut self, cursor: &StepCursor) {
        let workflow_path = &cursor.frame.path;
        let Some(progress) = self.workflows.get_mut(workflow_path) else {
            return;
        };
        progress.running -= 1;

        if progress.failure.is_none() {
            let task = self.state.task(&cursor.path);
            progress.failure = task.and_then(Task::fatal_failure).cloned();
        }

        for &dependent in &cursor.step().dependents {
            progress.unmet_needs[dependent] -= 1;
            if progress.unmet_needs[dependent] == 0 {
                self.queue.push_back(progress.start_step(dependent));
            }
        }

        if progress.running > 0 {
            self.stall_caller_if_idle(cursor);
        } else if let Some(progress) = self.workflows.remove(workflow_path) {
            self.finish_workflow(progress);
        }
    }

    /// Returns the fact that skips a step, if an approval upstream was not given or the step's
    /// `when` is false.
    pub(super) fn reason_to_skip(&self, cursor: &StepCursor) -> Result<Option<Fact>, Failure> {
        let step = cursor.step();
        let is_unconditional = step.gates.is_empty() && step.options.when.is_none();
        // A step that has begun may have a wait or a write open, so a later driver must not skip
        // it.
        if is_unconditional || self.has_begun(cursor) {
            return Ok(None);
        }

        let frame = &cursor.frame;
        if let Some(approval) =
            gates::first_missing_approval(&self.state, &frame.plan, &frame.path, &step.gates)
        {
            return Ok(Some(Fact::HeldBack(approval)));
        }
        if let Some(when) = &step.options.when
            && !when.holds(&cursor.scope(&self.state))?
        {
            return Ok(Some(Fact::Skipped));
        }
        Ok(None)
    }

    fn finish_workflow(&mut self, progress: WorkflowProgress) {
        match progress.failure {
            Some(failure) => self.leave_workflow(progress.frame.caller.clone(), Err(failure)),
            None => self.return_output(progress.frame),
        }
    }

    /// Leaves a workflow whose steps have all ended without a fatal failure.
    pub(super) fn return_output(&mut self, frame: Arc<Frame>) {
        let result = self.evaluate_output(&frame);
        match result.as_ref().err().and_then(Self::unread_file) {
            Some(file) => self.await_text(file, WorkItem::Finish(frame)),
            None => self.leave_workflow(frame.caller.clone(), result),
        }
    }

    fn evaluate_output(&self, frame: &Frame) -> Result<Value, Failure> {
        let output = match &frame.plan.output {
            Some(formula) => formula.evaluate(&frame.scope(&self.state))?,
            None => Value::Null,
        };
        let Some(schema) = &frame.plan.output_schema else {
            return Ok(output);
        };
        schema.admit(output).map_err(|violations| {
            let message =
                format!("the workflow's output does not match its `output_schema`: {violations}");
            Failure::new(FailureKind::InvalidOutput, message)
        })
    }

    /// Hands a workflow's result to the step that runs it, or ends the run with it.
    fn leave_workflow(&mut self, caller: Option<StepCursor>, result: Result<Value, Failure>) {
        match (caller, result) {
            (Some(caller), Ok(output)) => self.succeed(caller, output),
            (Some(caller), Err(failure)) => self.fail_attempt(caller, failure),
            (None, Ok(output)) => self.record(&Path::root(), Fact::Succeeded(output)),
            (None, Err(failure)) => self.fail_run(failure),
        }
    }
}

/// Validates a workflow's input, and drops what is undeclared, since `check` has proved things only
/// about the declared input.
fn validate_input(plan: &Plan, input: Value) -> Result<Value, Failure> {
    let Some(schema) = &plan.input_schema else {
        return Ok(input);
    };
    schema.admit_input(input).map_err(|violations| {
        let name = &plan.name;
        let message = format!("the input does not match the workflow `{name}`: {violations}");
        Failure::new(FailureKind::InvalidInput, message)
    })
}
