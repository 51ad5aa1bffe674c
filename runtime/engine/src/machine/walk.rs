//! The queue that walks the tree of work: entering a node, proceeding with it, and settling it.

use std::sync::Arc;

use serde_json::Value;
use stipule_plan::{Action, OnError};

use super::Machine;
use super::cursor::{Frame, Level, StepCursor};
use crate::event::Fact;
use crate::state::size::MAX_RUN_BYTES;
use crate::{Failure, FailureKind, Path};

/// Something that the machine can do next without a signal.
pub(super) enum WorkItem {
    /// Starts the work, or picks it up where the log has left it.
    Enter(StepCursor),
    /// Goes on with the attempt that is in progress, under the deadline that it has.
    Proceed(StepCursor),
    /// Tells the surrounding work that this part has ended, or will not start.
    Settled(StepCursor),
    /// Evaluates the output of a workflow whose steps have all ended, and leaves the workflow.
    Finish(Arc<Frame>),
}

impl Machine {
    /// Works until everything that is left needs a signal.
    pub(super) fn run_queue(&mut self) {
        while let Some(item) = self.queue.pop_front() {
            match item {
                WorkItem::Enter(cursor) if self.has_nothing_to_do(&cursor) => {
                    self.on_settled(&cursor);
                }
                WorkItem::Enter(cursor) | WorkItem::Proceed(cursor)
                    if self.must_stop_growing(&cursor) =>
                {
                    self.fail(cursor, run_too_large());
                }
                WorkItem::Enter(cursor) => match self.enter(&cursor) {
                    Ok(()) => {}
                    Err(failure) => match Self::unread_file(&failure) {
                        Some(file) => self.await_text(file, WorkItem::Enter(cursor)),
                        None => self.fail(cursor, failure),
                    },
                },
                WorkItem::Proceed(cursor) => match self.proceed(&cursor) {
                    Ok(()) => {}
                    Err(failure) => match Self::unread_file(&failure) {
                        Some(file) => self.await_text(file, WorkItem::Proceed(cursor)),
                        None => self.fail_attempt(cursor, failure),
                    },
                },
                WorkItem::Settled(cursor) => self.on_settled(&cursor),
                WorkItem::Finish(frame) => self.return_output(frame),
            }
        }
    }

    /// Goes one level down from a node: to its items, its first round, or its attempt.
    fn enter(&mut self, cursor: &StepCursor) -> Result<(), Failure> {
        if cursor.level() == Level::Step
            && let Some(skipped) = self.reason_to_skip(cursor)?
        {
            self.settle(cursor.clone(), skipped);
            return Ok(());
        }

        if let Some(for_each) = cursor.for_each() {
            self.enter_loop(cursor, for_each)?;
        } else if cursor.has_rounds() {
            self.queue.push_back(WorkItem::Enter(cursor.with_round(1)));
        } else {
            self.enter_attempt(cursor);
        }
        Ok(())
    }

    fn on_settled(&mut self, cursor: &StepCursor) {
        match cursor.level() {
            Level::Step => self.on_step_settled(cursor),
            Level::Item(index) => self.on_item_settled(cursor, index),
            Level::Round(round) => self.on_round_settled(cursor, round),
            Level::Choice => self.on_choice_settled(cursor),
        }
    }

    /// Records how a piece of work ended, and lets the work around it go on.
    pub(super) fn settle(&mut self, cursor: StepCursor, ending: Fact) {
        self.record(&cursor.path, ending);
        // This goes to the front, so that a failure is known before another step starts.
        self.queue.push_front(WorkItem::Settled(cursor));
    }

    pub(super) fn succeed(&mut self, cursor: StepCursor, output: Value) {
        self.settle(cursor, Fact::Succeeded(output));
    }

    /// Fails a piece of work with no further attempt.
    pub(super) fn fail(&mut self, cursor: StepCursor, failure: Failure) {
        let tolerated = cursor.step().options.on_error == OnError::Continue
            && matches!(cursor.level(), Level::Step | Level::Item(_))
            && !self.is_too_large();
        let failure = failure.at(&cursor.path);
        self.settle(cursor, Fact::Failed { failure, tolerated });
    }

    pub(super) fn fail_run(&mut self, failure: Failure) {
        let failed = Fact::Failed {
            failure,
            tolerated: false,
        };
        self.record(&Path::root(), failed);
    }

    /// Returns whether the work has ended already, or must not start because a sibling has failed.
    fn has_nothing_to_do(&self, cursor: &StepCursor) -> bool {
        match self.state.task(&cursor.path) {
            Some(task) => task.status.has_ended(),
            None => self.sibling_failure(cursor).is_some(),
        }
    }

    /// Returns the failure that stops the workflow or the loop that this work is directly in.
    pub(super) fn sibling_failure(&self, cursor: &StepCursor) -> Option<&Failure> {
        match cursor.level() {
            Level::Step => self.workflows.get(&cursor.frame.path)?.failure(),
            Level::Item(_) => self.loops.get(&cursor.step_path())?.fatal_failure(),
            Level::Round(_) | Level::Choice => None,
        }
    }

    /// Returns whether the work has begun an attempt, a loop, a round or a route's choice.
    pub(super) fn has_begun(&self, cursor: &StepCursor) -> bool {
        let Some(task) = self.state.task(&cursor.path) else {
            return false;
        };
        task.activity.is_some()
            || task.items.is_some()
            || self.state.task(&cursor.path.round(1)).is_some()
            || self.state.task(&cursor.choice().path).is_some()
    }

    pub(super) fn is_too_large(&self) -> bool {
        self.state.size > MAX_RUN_BYTES
    }

    /// Returns whether the work must fail because the run holds too much data.
    ///
    /// An open call may be a write in doubt, so it is still taken to its end, and the work around
    /// it is still entered.
    fn must_stop_growing(&self, cursor: &StepCursor) -> bool {
        if !self.is_too_large() {
            return false;
        }
        let holds_other_work = cursor.for_each().is_some()
            || cursor.has_rounds()
            || matches!(cursor.step().action, Action::Workflow(_));
        let may_hold_open_call = holds_other_work && self.has_begun(cursor);
        !may_hold_open_call && self.state.open_call(&cursor.path).is_none()
    }
}

fn run_too_large() -> Failure {
    let message = format!(
        "the run has more than {} MiB of data; pass less to each step, or split the work with \
         `--batch`",
        MAX_RUN_BYTES >> 20
    );
    Failure::new(FailureKind::Limit, message)
}
