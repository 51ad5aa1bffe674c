//! Reads the run that is being forked, including what its state has dropped of ended loops.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use stipule_contracts::Digest;

use crate::event::{Event, Fact, KeptDetails};
use crate::state::Task;
use crate::{Path, RunState, Status};

/// The run that is being forked.
pub(super) struct Parent<'a> {
    pub state: &'a RunState,
    /// The list of each loop that has started.
    lists: HashMap<&'a Path, &'a [Value]>,
    /// The input of each piece of work that has run.
    inputs: HashMap<&'a Path, &'a Value>,
    /// The digest of the input of each item that the run has kept from its own parent.
    kept_inputs: HashMap<&'a Path, &'a Digest>,
    failed_items: HashSet<Path>,
    /// The failed items, and all the work around them.
    around_failed_items: HashSet<Path>,
}

impl<'a> Parent<'a> {
    pub(super) fn new(state: &'a RunState, events: &'a [Event]) -> Self {
        let mut parent = Self {
            state,
            lists: HashMap::new(),
            inputs: HashMap::new(),
            kept_inputs: HashMap::new(),
            failed_items: HashSet::new(),
            around_failed_items: HashSet::new(),
        };
        for event in events {
            parent.read(event);
        }

        for (path, summary) in state.loops_with_failures() {
            for error in &summary.errors {
                let item = path.item(error.index);
                parent.around_failed_items.extend(item.ancestors());
                parent.failed_items.insert(item);
            }
        }
        parent
    }

    fn read(&mut self, event: &'a Event) {
        match &event.fact {
            Fact::LoopStarted { items } => {
                self.lists.insert(&event.path, items);
            }
            Fact::Started(start) => {
                self.inputs.insert(&event.path, &start.input);
            }
            Fact::Kept {
                details: Some(details),
                ..
            } => {
                if let Some(list) = &details.list {
                    self.lists.insert(&event.path, list);
                }
                for (item, input) in &details.inputs {
                    self.kept_inputs.insert(item, input);
                }
            }
            _ => {}
        }
    }

    /// Returns whether the work at `path` is a failed item, or has one among its parts.
    pub(super) fn has_failed_items(&self, path: &Path) -> bool {
        self.around_failed_items.contains(path)
    }

    /// Returns whether the work at `path` is a failed item, or a part of one.
    pub(super) fn is_in_failed_item(&self, path: &Path) -> bool {
        path.ancestors()
            .any(|work| self.failed_items.contains(&work))
    }

    pub(super) fn list(&self, path: &Path) -> Option<&'a [Value]> {
        self.lists.get(path).copied()
    }

    pub(super) fn input_digest(&self, path: &Path) -> Option<Digest> {
        match self.inputs.get(path) {
            Some(input) => Some(Digest::of(input)),
            None => self.kept_inputs.get(path).copied().cloned(),
        }
    }

    /// Returns the output of an item, if it has succeeded and no item inside it has failed.
    pub(super) fn item_output(&self, step: &Path, index: usize) -> Option<&'a Value> {
        let path = step.item(index);
        if self.has_failed_items(&path) {
            return None;
        }

        // A loop that has come to its end has the outputs, and its items have no tasks any more.
        if let Value::Array(outputs) = &self.state.task(step)?.output {
            return outputs.get(index);
        }
        let item = self.state.task(&path)?;
        (item.status == Status::Succeeded).then_some(&item.output)
    }

    /// Returns what a fork reports of a kept step, if that is a loop.
    pub(super) fn details(&self, path: &Path) -> Option<KeptDetails> {
        Some(KeptDetails {
            summary: Some(self.state.loop_summary(path)?.into_owned()),
            ..KeptDetails::default()
        })
    }

    /// Returns the same, together with what a repair needs to know of the loop.
    pub(super) fn full_details(&self, path: &Path) -> Option<KeptDetails> {
        let mut details = self.details(path)?;
        let Some(list) = self.list(path) else {
            return Some(details);
        };

        details.list = Some(list.to_vec());
        for index in 0..list.len() {
            let item = path.item(index);
            if let Some(input) = self.input_digest(&item) {
                details.inputs.push((item, input));
            }
        }
        Some(details)
    }
}

/// Returns the fact by which a fork takes over the result of a task.
pub(super) fn kept(
    task: &Task,
    refused_inside: Option<Path>,
    details: Option<KeptDetails>,
) -> Fact {
    Fact::Kept {
        status: task.status,
        output: task.output.clone(),
        failure: task.failure.clone(),
        held_back_by: task.held_back_by.clone(),
        refused_inside,
        details: details.map(Box::new),
    }
}
