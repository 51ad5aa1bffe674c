//! Runs a step once for each item of a list, a bounded number at a time.

use std::collections::VecDeque;
use std::ops::Range;

use serde_json::Value;
use stipule_plan::{ForEach, OnError};
use stipule_source::json;

use super::Machine;
use super::cursor::StepCursor;
use super::walk::WorkItem;
use crate::event::Fact;
use crate::ledger::ListChange;
use crate::{Failure, FailureKind, Path};

const MAX_ITEMS: usize = 1_000_000;

/// How far a `for_each` step has come.
pub(super) struct LoopProgress {
    /// The step as a whole.
    cursor: StepCursor,
    /// The items that have yet to be entered.
    remaining: Range<usize>,
    concurrency: usize,
    /// How many items hold a slot.
    pub active: usize,
    /// How many items have been entered and only wait, so that they hold no slot.
    pub stalled: usize,
    /// The work in those items whose wait has ended, and that needs a slot to go on.
    pub woken: VecDeque<StepCursor>,
    /// How the list differs from the items for which related runs have written.
    pub list_change: ListChange,
    /// The earliest item that has failed.
    failed_item: Option<FailedItem>,
    /// Whether an item has met the limit on the run's size, which `on_error: continue` does not
    /// tolerate.
    has_hit_size_limit: bool,
}

struct FailedItem {
    index: usize,
    failure: Failure,
}

impl LoopProgress {
    /// Returns the failure that keeps further items from starting, if there is one.
    pub(super) fn fatal_failure(&self) -> Option<&Failure> {
        let failed_item = self.failed_item.as_ref()?;
        let on_error = self.cursor.step().options.on_error;
        let is_fatal = self.has_hit_size_limit || on_error == OnError::Fail;
        is_fatal.then_some(&failed_item.failure)
    }

    pub(super) fn has_free_slot(&self) -> bool {
        self.active < self.concurrency
    }

    /// Returns the next item to enter, unless it must wait for the one before it.
    fn next_item(&mut self) -> Option<StepCursor> {
        // With one slot, the author asks for the items strictly one after another.
        if self.concurrency == 1 && self.stalled > 0 {
            return None;
        }
        let index = self.remaining.next()?;
        Some(self.cursor.with_item(index))
    }
}

impl Machine {
    pub(super) fn enter_loop(
        &mut self,
        cursor: &StepCursor,
        for_each: &ForEach,
    ) -> Result<(), Failure> {
        let item_count;
        let mut failed_item = None;
        if let Some(items) = self.state.items(&cursor.path) {
            item_count = items.len();
            failed_item = self.first_failed_item(&cursor.path, item_count);
        } else {
            let items = self.evaluate_items(cursor, for_each)?;
            item_count = items.len();
            let kept = self.kept_items(cursor, &items)?;
            self.record(&cursor.path, Fact::LoopStarted { items });
            for (path, fact) in kept {
                self.record(&path, fact);
            }
        }

        let items = self.state.items(&cursor.path).unwrap_or_default();
        let progress = LoopProgress {
            cursor: cursor.clone(),
            remaining: 0..item_count,
            concurrency: for_each.concurrency,
            active: 0,
            stalled: 0,
            woken: VecDeque::new(),
            list_change: self.ledger.compare_list(&cursor.path, items),
            failed_item,
            has_hit_size_limit: false,
        };
        self.loops.insert(cursor.path.clone(), progress);
        self.advance_loop(&cursor.path);
        Ok(())
    }

    fn evaluate_items(
        &self,
        cursor: &StepCursor,
        for_each: &ForEach,
    ) -> Result<Vec<Value>, Failure> {
        if let Some(carried) = self.state.carried_loops.get(&cursor.path)
            && let Some(list) = &carried.list
        {
            return Ok(list.clone());
        }

        let list = for_each.list.evaluate(&cursor.scope(&self.state))?;
        let Value::Array(items) = list else {
            let message = format!("`for_each` needs a list, not {}", json::brief(&list));
            return Err(Failure::new(FailureKind::Expression, message));
        };

        if items.len() > MAX_ITEMS {
            let message = format!(
                "`for_each` accepts at most {MAX_ITEMS} items, and this list has {}",
                items.len()
            );
            return Err(Failure::new(FailureKind::Limit, message));
        }
        Ok(items)
    }

    /// Returns the earliest item that the log shows to have failed.
    fn first_failed_item(&self, path: &Path, item_count: usize) -> Option<FailedItem> {
        (0..item_count).find_map(|index| {
            let failure = self.state.failure(&path.item(index))?.clone();
            Some(FailedItem { index, failure })
        })
    }

    pub(super) fn on_item_settled(&mut self, item: &StepCursor, index: usize) {
        let path = item.step_path();
        let is_too_large = self.is_too_large();
        let Some(progress) = self.loops.get_mut(&path) else {
            return;
        };
        progress.active -= 1;

        // The size limit is the reason to report, even if an earlier item has failed too.
        if !progress.has_hit_size_limit
            && let Some(task) = self.state.task(&item.path)
            && let Some(failure) = &task.failure
        {
            progress.has_hit_size_limit = !task.tolerated && is_too_large;
            let is_earliest = match &progress.failed_item {
                Some(earliest) => index < earliest.index,
                None => true,
            };
            if progress.has_hit_size_limit || is_earliest {
                let failure = failure.clone();
                progress.failed_item = Some(FailedItem { index, failure });
            }
        }
        self.advance_loop(&path);
    }

    /// Fills the loop's free slots, or ends the step if no item is left.
    pub(super) fn advance_loop(&mut self, path: &Path) {
        while let Some(progress) = self.loops.get_mut(path)
            && progress.has_free_slot()
        {
            if let Some(woken) = progress.woken.pop_front() {
                self.wake(woken);
            } else if let Some(item) = progress.next_item() {
                progress.active += 1;
                self.queue.push_back(WorkItem::Enter(item));
            } else {
                break;
            }
        }

        let Some(progress) = self.loops.get(path) else {
            return;
        };
        if progress.active > 0 {
            return;
        }
        if progress.stalled > 0 {
            let step = progress.cursor.clone();
            self.stall(&step);
        } else if let Some(progress) = self.loops.remove(path) {
            self.end_loop(progress);
        }
    }

    fn end_loop(&mut self, progress: LoopProgress) {
        if let Some(failure) = progress.fatal_failure().cloned() {
            self.fail(progress.cursor, failure);
        } else {
            let failure = progress.failed_item.map(|item| item.failure);
            self.settle(progress.cursor, Fact::LoopEnded { failure });
        }
    }
}
