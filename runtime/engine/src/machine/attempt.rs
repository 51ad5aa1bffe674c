//! Runs one attempt at a step's action within its timeout, and schedules a retry if it fails.

use std::sync::Arc;

use serde_json::Value;
use stipule_plan::Action;

use super::cursor::StepCursor;
use super::walk::WorkItem;
use super::{Effect, Machine};
use crate::event::{Fact, StepKind};
use crate::state::Activity;
use crate::{Failure, FailureKind, Path, Timestamp};

impl Machine {
    /// Gives the attempt its deadline and proceeds with it, once the pause before it is over.
    ///
    /// The deadline counts from now, so time in which nobody drove the run, or in which the step
    /// waited, is not held against it.
    pub(super) fn enter_attempt(&mut self, cursor: &StepCursor) {
        if let Some(at) = self.next_attempt_at(&cursor.path)
            && at > self.now
        {
            self.back_off_until(cursor, at);
            return;
        }

        let mut cursor = cursor.clone();
        cursor.deadline = self.new_deadline(&cursor);
        self.queue.push_front(WorkItem::Proceed(cursor));
    }

    /// Returns when work that starts now runs out of time, by its own `timeout` or its caller's.
    pub(super) fn new_deadline(&self, cursor: &StepCursor) -> Option<Timestamp> {
        let timeout = cursor.step().options.timeout;
        let own_deadline = timeout.map(|timeout| self.now.after(timeout));

        match (own_deadline, self.caller_deadline(cursor)) {
            (Some(own), Some(of_caller)) => Some(own.min(of_caller)),
            (own, of_caller) => own.or(of_caller),
        }
    }

    /// Does whatever the state says comes next, so it can be called at any point of an attempt. An
    /// error fails the attempt.
    pub(super) fn proceed(&mut self, cursor: &StepCursor) -> Result<(), Failure> {
        self.check_rollout_keys_can_be_read(cursor)?;
        match &cursor.step().action {
            Action::Value => {
                let value = self.evaluate_input(cursor)?;
                self.succeed(cursor.clone(), value);
                Ok(())
            }
            Action::Assert(assertion) => self.run_assertion(cursor, assertion),
            Action::Skill(_) | Action::Route(_) if let Some(skill) = self.running_skill(cursor) => {
                self.continue_skill(cursor, skill)
            }
            Action::Skill(skill) => {
                let input = self.evaluate_input(cursor)?;
                self.begin_skill(cursor, skill, input)
            }
            Action::Route(route) => self.run_route(cursor, route),
            Action::Approval(review) => self.run_approval(cursor, review),
            Action::Wait(wait) => self.run_wait(cursor, wait),
            Action::Sleep(sleep) => self.run_sleep(cursor, *sleep),
            Action::Call(grant) => self.run_call_step(cursor, grant),
            Action::Workflow(child) => {
                let input = self.ensure_attempt(cursor, StepKind::Workflow)?.clone();
                if let Some(fixtures) = &self.fixtures
                    && let Some(result) = fixtures.child_result(&cursor.path, &self.state)
                {
                    self.succeed(cursor.clone(), result?);
                    return Ok(());
                }
                self.enter_workflow(Arc::clone(child), Some(cursor.clone()), input);
                Ok(())
            }
        }
    }

    /// Evaluates the step's `with`, or whatever else is its input.
    pub(super) fn evaluate_input(&self, cursor: &StepCursor) -> Result<Value, Failure> {
        if let Some(script) = &self.script {
            return Ok(script.input.clone());
        }
        Ok(cursor.step().input.evaluate(&cursor.scope(&self.state))?)
    }

    /// Starts an attempt unless one is in progress, and returns the attempt's input.
    pub(super) fn ensure_attempt(
        &mut self,
        cursor: &StepCursor,
        kind: StepKind,
    ) -> Result<&Value, Failure> {
        if !self.is_in_attempt(cursor) {
            let start = cursor.new_start(kind, self.evaluate_input(cursor)?);
            self.record(&cursor.path, Fact::Started(Box::new(start)));
        }
        match self.state.activity(&cursor.path) {
            Some(activity) => Ok(&activity.start.input),
            None => Ok(&Value::Null),
        }
    }

    pub(super) fn is_in_attempt(&self, cursor: &StepCursor) -> bool {
        let activity = self.state.activity(&cursor.path);
        activity.is_some_and(Activity::is_in_attempt)
    }

    pub(super) fn check_deadline(&self, cursor: &StepCursor) -> Result<(), Failure> {
        if cursor.deadline.is_some_and(|deadline| deadline <= self.now) {
            let message = "the step exceeded its `timeout`";
            return Err(Failure::new(FailureKind::Timeout, message));
        }
        Ok(())
    }

    /// Ends the attempt, and either schedules the next one or fails the work.
    pub(super) fn fail_attempt(&mut self, cursor: StepCursor, failure: Failure) {
        self.sample_attempt(&cursor, Some(&failure));

        let Some(retry_at) = self.retry_time(&cursor, &failure) else {
            self.fail(cursor, failure);
            return;
        };
        let scheduled = Fact::RetryScheduled {
            failure: failure.at(&cursor.path),
            at: retry_at.0,
        };
        self.record(&cursor.path, scheduled);
        self.enter_attempt(&cursor);
    }

    /// Returns when the next attempt is to begin, or `None` if there is to be none.
    fn retry_time(&self, cursor: &StepCursor, failure: &Failure) -> Option<Timestamp> {
        let retry = cursor.step().options.retry?;
        let activity = self.state.activity(&cursor.path)?;
        if activity.attempt_count >= retry.attempts || !failure.is_transient() {
            return None;
        }

        let retry_at = self.now.after(retry.delay);
        match self.caller_deadline(cursor) {
            Some(deadline) if deadline <= retry_at => None,
            _ => Some(retry_at),
        }
    }

    fn next_attempt_at(&self, path: &Path) -> Option<Timestamp> {
        self.state.activity(path)?.next_attempt_at
    }

    /// Pauses before a retry or a resend. Unlike a wait, this keeps the run's driver.
    pub(super) fn back_off_until(&mut self, cursor: &StepCursor, at: Timestamp) {
        let path = cursor.path.clone();
        self.request_effect(cursor, Effect::Wake { path, at });
    }

    /// Enters work again whose pause is over, or whose wait has reached its deadline.
    pub(super) fn on_timer_fired(&mut self, path: &Path, at: Timestamp) {
        // The timer says that this time has come, whatever the clock has done meanwhile.
        self.now = self.now.max(at);

        let is_for_retry = self.next_attempt_at(path) == Some(at);
        let is_for_resend = self.state.open_call(path).is_some();
        if !is_for_retry && !is_for_resend {
            self.resume_suspended(path);
        } else if let Some(cursor) = self.in_flight.remove(path) {
            self.queue.push_back(WorkItem::Enter(cursor));
        }
    }
}
