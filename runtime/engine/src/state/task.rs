//! The state of one piece of work: the run, a step, an item or a round.

use serde_json::Value;

use super::activity::Activity;
use super::call::CallRecord;
use crate::event::{Fact, LoopSummary};
use crate::{Failure, Path, Status, Usage};

/// The state of the work at one path.
#[derive(Clone, Debug, Default)]
pub(crate) struct Task {
    pub status: Status,
    pub output: Value,
    pub failure: Option<Failure>,
    /// Whether the work around this task goes on despite its failure.
    pub tolerated: bool,
    /// The approval that was not given, if that is why the task was skipped.
    pub held_back_by: Option<Path>,
    /// An approval that was not given inside the child workflow of a step that a fork has kept. The
    /// fork has no log of that workflow in which to look for it.
    pub refused_inside: Option<Path>,
    /// What the task and all of its parts have spent, in every attempt.
    pub usage: Usage,
    /// The items of a `for_each` that is in progress.
    pub items: Option<Vec<Value>>,
    /// What became of the items of a `for_each` that has ended for good.
    pub summary: Option<Box<LoopSummary>>,
    /// The task's attempts. They are dropped when it succeeds, to save memory.
    pub activity: Option<Box<Activity>>,
}

impl Task {
    /// Returns the task's failure, if it is one that stops the work around it.
    pub(crate) fn fatal_failure(&self) -> Option<&Failure> {
        if self.tolerated {
            return None;
        }
        self.failure.as_ref()
    }

    pub(super) fn apply(&mut self, fact: &Fact) {
        match fact {
            Fact::Succeeded(output) => self.finish(Status::Succeeded, output.clone(), None),
            Fact::Failed { failure, tolerated } => {
                self.status = Status::Failed;
                self.failure = Some(failure.clone());
                self.tolerated = *tolerated;
            }
            Fact::Kept {
                status,
                output,
                failure,
                held_back_by,
                refused_inside,
                details,
            } => {
                self.finish(*status, output.clone(), failure.clone());
                self.held_back_by.clone_from(held_back_by);
                self.refused_inside.clone_from(refused_inside);
                if let Some(details) = details {
                    self.summary = details.summary.clone().map(Box::new);
                }
            }
            Fact::Skipped => self.status = Status::Skipped,
            Fact::HeldBack(approval) => {
                self.status = Status::Skipped;
                self.held_back_by = Some(approval.clone());
            }
            Fact::Paused => self.status = Status::Waiting,
            Fact::LoopStarted { items } => self.items = Some(items.clone()),
            Fact::Started(start) if self.activity.is_none() => {
                self.activity = Some(Box::new(Activity::new((**start).clone())));
            }
            _ => {
                if let Some(activity) = &mut self.activity {
                    activity.apply(fact);
                }
            }
        }
    }

    /// Ends the task for good, and keeps only its result and its usage.
    pub(super) fn finish(&mut self, status: Status, output: Value, failure: Option<Failure>) {
        *self = Self {
            status,
            output,
            failure,
            tolerated: true,
            usage: self.usage,
            ..Self::default()
        };
    }

    /// Makes a failed task ready for a new attempt. It keeps its finished parts and its writes.
    pub(super) fn reopen(&mut self) {
        self.status = Status::Running;
        self.failure = None;
        if let Some(activity) = &mut self.activity {
            activity.reopen();
        }
    }

    pub(super) fn last_call_mut(&mut self) -> Option<&mut CallRecord> {
        self.activity.as_mut()?.calls.last_mut()
    }
}
