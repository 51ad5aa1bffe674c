//! Runs a step in rounds, until a condition holds of its output.

use stipule_plan::expression::{EvalError, With};

use super::Machine;
use super::cursor::StepCursor;
use super::walk::WorkItem;
use crate::{Failure, FailureKind};

impl Machine {
    /// Starts the next round, or ends the step or the item that is being repeated.
    pub(super) fn on_round_settled(&mut self, cursor: &StepCursor, round: u32) {
        let Some(repeated) = cursor.parent() else {
            return;
        };
        let Some(repeat) = &cursor.step().options.repeat else {
            return;
        };
        let Some(task) = self.state.task(&cursor.path) else {
            return;
        };
        if let Some(failure) = &task.failure {
            self.fail(repeated, failure.clone());
            return;
        }

        let scope = cursor.scope(&self.state);
        let is_done = match repeat.until.holds(&With(&scope, "output", &task.output)) {
            Ok(is_done) => is_done,
            Err(EvalError::FileNotRead(file)) => {
                self.await_text(file, WorkItem::Settled(cursor.clone()));
                return;
            }
            Err(error) => {
                self.fail(repeated, error.into());
                return;
            }
        };

        if !is_done && round < repeat.max {
            let next_round = repeated.with_round(round + 1);
            self.queue.push_back(WorkItem::Enter(next_round));
        } else if is_done || repeat.keeps_last {
            self.succeed(repeated, task.output.clone());
        } else {
            let condition = repeat.until.text().trim();
            let message = format!("`{condition}` is still false after {round} rounds");
            self.fail(repeated, Failure::new(FailureKind::Limit, message));
        }
    }
}
