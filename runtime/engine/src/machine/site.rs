//! A piece of work's place in the plan, and what its expressions see there.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Value, json};
use stipule_plan::expression::{Scope, StepPart};
use stipule_plan::{Plan, Step};

use crate::{Path, RunState};

/// One use of a workflow.
pub(super) struct Frame {
    pub plan: Arc<Plan>,
    pub path: Path,
    pub input: Value,
}

#[derive(Clone)]
pub(super) struct Site {
    pub frame: Arc<Frame>,
    pub index: usize,
    pub item: Option<usize>,
    pub path: Path,
}

impl Frame {
    pub(super) fn step_path(&self, index: usize) -> Path {
        self.path.step(self.plan.steps.get_index(index).map_or("", |(name, _)| name))
    }

    pub(super) fn site(self: &Arc<Self>, index: usize) -> Site {
        Site { frame: Arc::clone(self), index, item: None, path: self.step_path(index) }
    }

    pub(super) fn scope<'a>(&'a self, state: &'a RunState) -> View<'a> {
        View { frame: self, state, item: None }
    }
}

impl Site {
    pub(super) fn step(&self) -> &Step {
        &self.frame.plan.steps[self.index]
    }

    pub(super) fn with_item(&self, item: usize) -> Self {
        Self { item: Some(item), path: self.path.item(item), ..self.clone() }
    }

    pub(super) fn scope<'a>(&'a self, state: &'a RunState) -> View<'a> {
        let item = self
            .item
            .and_then(|index| Some((state.items(&self.frame.step_path(self.index))?.get(index)?, index.into())));
        View { item, ..self.frame.scope(state) }
    }
}

pub(super) struct View<'a> {
    frame: &'a Frame,
    state: &'a RunState,
    /// `item` and `index`.
    item: Option<(&'a Value, Value)>,
}

impl Scope for View<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        match name {
            "input" => Some(&self.frame.input),
            "item" => self.item.as_ref().map(|(item, _)| *item),
            "index" => self.item.as_ref().map(|(_, index)| index),
            _ => None,
        }
    }

    fn step(&self, name: &str, part: StepPart) -> Option<Cow<'_, Value>> {
        let task = self.state.task(&self.frame.path.step(name))?;
        Some(match part {
            StepPart::Output => Cow::Borrowed(&task.output),
            StepPart::Status => Cow::Owned(task.status.name().into()),
            StepPart::Error => Cow::Owned(json!(task.failure)),
        })
    }
}
