//! Runs a step once for each item of a list, a bounded number at a time.

use std::ops::Range;

use serde_json::Value;
use stipule_plan::{ForEach, OnError};
use stipule_source::json;

use super::Machine;
use super::cursor::StepCursor;
use super::walk::WorkItem;
use crate::event::Fact;
use crate::{Failure, FailureKind, Path};

const MAX_ITEMS: usize = 1_000_000;

/// How far a `for_each` step has come.
pub(super) struct LoopProgress {
    /// The step as a whole.
    cursor: StepCursor,
    /// The items that have yet to be entered.
    remaining: Range<usize>,
    concurrency: usize,
    /// How many items have been entered, and have not settled.
    running: usize,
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
            self.record(&cursor.path, Fact::LoopStarted { items });
        }

        self.advance_loop(LoopProgress {
            cursor: cursor.clone(),
            remaining: 0..item_count,
            concurrency: for_each.concurrency,
            running: 0,
            failed_item,
            has_hit_size_limit: false,
        });
        Ok(())
    }

    fn evaluate_items(
        &self,
        cursor: &StepCursor,
        for_each: &ForEach,
    ) -> Result<Vec<Value>, Failure> {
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
        let Some(mut progress) = self.loops.remove(&item.step_path()) else {
            return;
        };
        progress.running -= 1;

        // The size limit is the reason to report, even if an earlier item has failed too.
        if !progress.has_hit_size_limit
            && let Some(task) = self.state.task(&item.path)
            && let Some(failure) = &task.failure
        {
            progress.has_hit_size_limit = !task.tolerated && self.is_too_large();
            let is_earliest = match &progress.failed_item {
                Some(earliest) => index < earliest.index,
                None => true,
            };
            if progress.has_hit_size_limit || is_earliest {
                let failure = failure.clone();
                progress.failed_item = Some(FailedItem { index, failure });
            }
        }
        self.advance_loop(progress);
    }

    /// Enters as many items as there is room for, or ends the step if none is left.
    fn advance_loop(&mut self, mut progress: LoopProgress) {
        while progress.running < progress.concurrency
            && let Some(index) = progress.remaining.next()
        {
            progress.running += 1;
            let item = progress.cursor.with_item(index);
            self.queue.push_back(WorkItem::Enter(item));
        }

        if progress.running > 0 {
            self.loops.insert(progress.cursor.path.clone(), progress);
        } else if let Some(failure) = progress.fatal_failure().cloned() {
            self.fail(progress.cursor, failure);
        } else {
            let failure = progress.failed_item.map(|item| item.failure);
            self.settle(progress.cursor, Fact::LoopEnded { failure });
        }
    }
}
