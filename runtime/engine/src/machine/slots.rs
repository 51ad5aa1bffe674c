//! Frees the slot of a loop's item while the item waits, and gets it one again afterwards.
//!
//! Work is *stalled* if all that is left of it waits. That begins at the work which has the wait,
//! and spreads up through rounds, child workflows and loops. A stalled item holds no slot. When its
//! wait ends, it queues for one, ahead of the items that have not started.
//!
//! None of this is in the log. A new driver enters the items in order, and finds the same waits.

use super::Machine;
use super::cursor::{Level, StepCursor};
use super::walk::WorkItem;

impl Machine {
    /// Notes that all that is left of some work waits, and lets the work around it go on.
    pub(super) fn stall(&mut self, cursor: &StepCursor) {
        if !self.stalled.insert(cursor.path.clone()) {
            return;
        }

        match cursor.level() {
            Level::Step => {
                if let Some(progress) = self.workflows.get_mut(&cursor.frame.path) {
                    progress.stalled += 1;
                }
                self.stall_caller_if_idle(cursor);
            }
            Level::Item(_) => {
                let path = cursor.step_path();
                if let Some(progress) = self.loops.get_mut(&path) {
                    progress.active -= 1;
                    progress.stalled += 1;
                }
                self.advance_loop(&path);
            }
            Level::Round(_) | Level::Choice => {
                if let Some(parent) = cursor.parent() {
                    self.stall(&parent);
                }
            }
        }
    }

    /// Stalls the work that runs the workflow of `step`, if all of that workflow's steps wait.
    pub(super) fn stall_caller_if_idle(&mut self, step: &StepCursor) {
        if let Some(caller) = &step.frame.caller
            && let Some(progress) = self.workflows.get(&step.frame.path)
            && progress.is_stalled()
        {
            self.stall(caller);
        }
    }

    /// Enters work whose wait has ended, or queues it if a loop around it has no free slot.
    pub(super) fn wake(&mut self, cursor: StepCursor) {
        // A loop with no free slot is not stalled, so only the outermost stalled work can be in one.
        if let Some(outermost) = self.stalled_around(&cursor).last()
            && let Level::Item(_) = outermost.level()
            && let Some(progress) = self.loops.get_mut(&outermost.step_path())
            && !progress.has_free_slot()
        {
            progress.woken.push_back(cursor);
            return;
        }

        self.unstall(&cursor);
        self.renew_caller_deadlines(&cursor);
        self.queue.push_back(WorkItem::Enter(cursor));
    }

    /// Counts some work, and all the work around it, as active again.
    fn unstall(&mut self, cursor: &StepCursor) {
        for work in self.stalled_around(cursor) {
            self.stalled.remove(&work.path);

            match work.level() {
                Level::Step => {
                    if let Some(progress) = self.workflows.get_mut(&work.frame.path) {
                        progress.stalled -= 1;
                    }
                }
                Level::Item(_) => {
                    if let Some(progress) = self.loops.get_mut(&work.step_path()) {
                        progress.stalled -= 1;
                        progress.active += 1;
                    }
                }
                Level::Round(_) | Level::Choice => {}
            }
        }
    }

    /// Returns the stalled work at a cursor and around it, from the inside out.
    fn stalled_around(&self, cursor: &StepCursor) -> Vec<StepCursor> {
        if !self.stalled.contains(&cursor.path) {
            return Vec::new();
        }
        std::iter::successors(Some(cursor.clone()), StepCursor::parent)
            .take_while(|work| self.stalled.contains(&work.path))
            .collect()
    }
}
