//! A piece of work's place in the plan, and what its expressions see there.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Value, json};
use stipule_plan::expression::{Scope, StepPart};
use stipule_plan::{Plan, Step};

use crate::event::{Start, StepKind};
use crate::{Path, RunState, Timestamp};

/// One use of a workflow.
pub(super) struct Frame {
    pub plan: Arc<Plan>,
    pub path: Path,
    pub input: Value,
    /// The step that runs it, unless it is the run's own.
    pub caller: Option<Site>,
}

#[derive(Clone)]
pub(super) struct Site {
    pub frame: Arc<Frame>,
    pub index: usize,
    pub path: Path,
    /// When the attempt under way runs out of time.
    pub deadline: Option<Timestamp>,
    item: Option<usize>,
    round: Option<u32>,
    is_choice: bool,
}

/// The innermost of a step's layers that a site is at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Level {
    Step,
    Item(usize),
    /// From 1.
    Round(u32),
    /// A route's choice of a skill.
    Choice,
}

impl Frame {
    pub(super) fn step_path(&self, index: usize) -> Path {
        self.path.step(
            self.plan
                .steps
                .get_index(index)
                .map_or("", |(name, _)| name),
        )
    }

    pub(super) fn site(self: &Arc<Self>, index: usize) -> Site {
        Site {
            frame: Arc::clone(self),
            index,
            path: self.step_path(index),
            deadline: None,
            item: None,
            round: None,
            is_choice: false,
        }
    }

    pub(super) fn scope<'a>(&'a self, state: &'a RunState) -> View<'a> {
        View {
            frame: self,
            state,
            item: None,
            previous: None,
        }
    }
}

impl Site {
    pub(super) fn step(&self) -> &Step {
        &self.frame.plan.steps[self.index]
    }

    pub(super) fn level(&self) -> Level {
        self.is_choice
            .then_some(Level::Choice)
            .or(self.round.map(Level::Round))
            .or(self.item.map(Level::Item))
            .unwrap_or(Level::Step)
    }

    pub(super) fn start(&self, doer: StepKind, input: Value) -> Start {
        let upstream = self
            .step()
            .upstream
            .iter()
            .map(|&step| self.frame.step_path(step))
            .collect();
        Start {
            doer,
            input,
            upstream,
            scope: Default::default(),
            lot: None,
        }
    }

    pub(super) fn with_item(&self, item: usize) -> Self {
        Self {
            item: Some(item),
            path: self.path.item(item),
            ..self.clone()
        }
    }

    pub(super) fn with_round(&self, round: u32) -> Self {
        Self {
            round: Some(round),
            path: self.path.round(round),
            ..self.clone()
        }
    }

    pub(super) fn choice(&self) -> Self {
        Self {
            is_choice: true,
            path: self.path.step("choice"),
            ..self.clone()
        }
    }

    /// The work that this is directly a part of: an outer layer of its step, or the step that runs
    /// its workflow.
    pub(super) fn outer(&self) -> Option<Self> {
        let peeled = Self {
            path: self.path.parent()?,
            is_choice: false,
            ..self.clone()
        };
        match self.level() {
            Level::Choice => Some(peeled),
            Level::Round(_) => Some(Self {
                round: None,
                ..peeled
            }),
            Level::Item(_) => Some(Self {
                item: None,
                ..peeled
            }),
            Level::Step => self.frame.caller.clone(),
        }
    }

    /// This step, and each that runs the workflow around the one before.
    pub(super) fn callers(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |site| site.frame.caller.as_ref())
    }

    /// Returns the names of this step's workflow and of those that run it.
    pub(super) fn workflows(&self) -> Vec<String> {
        self.callers()
            .map(|site| site.frame.plan.name.clone())
            .collect()
    }

    /// Returns the run's input as its steps see it: with its defaults, and without what is
    /// undeclared.
    pub(super) fn run_input(&self) -> &Value {
        &self.callers().last().unwrap_or(self).frame.input
    }

    pub(super) fn scope<'a>(&'a self, state: &'a RunState) -> View<'a> {
        let step = || self.frame.step_path(self.index);
        let item = self
            .item
            .and_then(|index| Some((state.items(&step())?.get(index)?, index.into())));
        let previous = self.round.and_then(|round| {
            state.task(
                &self
                    .item
                    .map_or_else(step, |item| step().item(item))
                    .round(round - 1),
            )
        });
        View {
            item,
            previous: previous.map(|task| &task.output),
            ..self.frame.scope(state)
        }
    }
}

pub(super) struct View<'a> {
    frame: &'a Frame,
    state: &'a RunState,
    /// `item` and `index`.
    item: Option<(&'a Value, Value)>,
    previous: Option<&'a Value>,
}

impl Scope for View<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        match name {
            "input" => Some(&self.frame.input),
            "item" => self.item.as_ref().map(|(item, _)| *item),
            "index" => self.item.as_ref().map(|(_, index)| index),
            "previous" => self.previous,
            _ => None,
        }
    }

    fn step(&self, name: &str, part: StepPart) -> Option<Cow<'_, Value>> {
        let task = self.state.task(&self.frame.path.step(name))?;
        Some(match part {
            StepPart::Output => Cow::Borrowed(&task.output),
            StepPart::Status => Cow::Owned(task.status.name().into()),
            StepPart::Error => {
                Cow::Owned(json!(task.failure.as_ref().map(
                    |it| json!({"kind": it.kind, "message": it.message, "step": it.step})
                )))
            }
        })
    }
}
