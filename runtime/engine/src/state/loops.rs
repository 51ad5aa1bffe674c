//! What the state of a run says about its loops and their failed items.

use std::borrow::Cow;

use super::{RunState, Task};
use crate::event::{ItemError, LoopSummary};
use crate::{Failure, Path, Status};

impl RunState {
    /// Returns what has become of the items of the loop at `path`, if one has started there.
    pub(crate) fn loop_summary(&self, path: &Path) -> Option<Cow<'_, LoopSummary>> {
        let task = self.task(path)?;
        if let Some(summary) = &task.summary {
            return Some(Cow::Borrowed(&**summary));
        }

        let total = task.items.as_ref()?.len();
        let mut errors = Vec::new();
        for index in 0..total {
            if let Some(failure) = self.failure(&path.item(index)) {
                errors.push(item_error(index, failure));
            }
        }
        Some(Cow::Owned(LoopSummary { total, errors }))
    }

    /// Returns the loops at any depth that have failed items, ordered by their paths.
    pub(crate) fn loops_with_failures(&self) -> Vec<(&Path, Cow<'_, LoopSummary>)> {
        let mut loops = Vec::new();
        for (path, task) in &self.tasks {
            let is_loop = task.summary.is_some() || task.items.is_some();
            if is_loop
                && let Some(summary) = self.loop_summary(path)
                && !summary.errors.is_empty()
            {
                loops.push((path, summary));
            }
        }
        loops.sort_by_key(|(path, _)| *path);
        loops
    }

    /// Frees what a fork has carried for a loop, since the loop now has its items.
    pub(super) fn start_loop(&mut self, path: &Path) {
        if let Some(carried) = self.carried_loops.get_mut(path) {
            *carried = Default::default();
        }
    }

    /// Replaces the tasks of a loop's items with the list of their outputs.
    pub(super) fn end_loop(&mut self, path: &Path, failure: Option<Failure>) {
        let total = self.items(path).unwrap_or_default().len();
        let mut outputs = Vec::with_capacity(total);
        let mut errors = Vec::new();

        for index in 0..total {
            let item_path = path.item(index);
            let item = self.tasks.remove(&item_path).unwrap_or_default();
            if let Some(failure) = &item.failure {
                errors.push(item_error(index, failure));
            }
            // Nothing else in a fork says that such an item holds later steps back.
            if item.refused_inside.is_some() {
                let reminder = Task {
                    status: item.status,
                    refused_inside: item.refused_inside,
                    ..Task::default()
                };
                self.tasks.insert(item_path, reminder);
            }
            outputs.push(item.output);
        }

        let status = match failure {
            Some(_) => Status::Failed,
            None => Status::Succeeded,
        };
        if failure.is_some() {
            self.failed_paths.insert(path.clone());
        }
        let task = self.tasks.entry(path.clone()).or_default();
        task.finish(status, outputs.into(), failure);
        task.summary = Some(Box::new(LoopSummary { total, errors }));
    }
}

fn item_error(index: usize, failure: &Failure) -> ItemError {
    ItemError {
        index,
        kind: failure.kind,
        message: failure.message.clone(),
    }
}
