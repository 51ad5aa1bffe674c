//! The position of a piece of work in the plan, and the variables that its expressions see there.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use stipule_contracts::file::FileRef;
use stipule_plan::expression::{EvalError, Scope, StepPart};
use stipule_plan::{ForEach, Plan, Step};

use crate::event::{AttemptStart, StepKind};
use crate::{Path, RunState, Timestamp};

/// One use of a workflow, like a frame on a call stack.
pub(super) struct Frame {
    pub plan: Arc<Plan>,
    /// The path at which the workflow runs.
    pub path: Path,
    /// The workflow's input, with its defaults and without undeclared properties.
    pub input: Value,
    /// The step that runs the workflow, unless it is the run's own.
    pub caller: Option<StepCursor>,
}

/// A pointer to a step of the plan, or to one of the step's items or rounds.
#[derive(Clone)]
pub(super) struct StepCursor {
    /// The workflow that the step is in.
    pub frame: Arc<Frame>,
    /// The path under which the log records this work.
    pub path: Path,
    /// When the attempt in progress runs out of time.
    pub deadline: Option<Timestamp>,
    step_index: usize,
    item: Option<usize>,
    round: Option<u32>,
    is_choice: bool,
}

/// The levels within a step, from the outermost to the innermost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Level {
    /// The step as a whole.
    Step,
    /// An item of the step's `for_each`, from 0.
    Item(usize),
    /// A round of the step's `repeat`, from 1.
    Round(u32),
    /// The work of choosing a skill for a `route` step.
    Choice,
}

impl Frame {
    /// Returns the path of the workflow's step with this index.
    pub(super) fn step_path(&self, step_index: usize) -> Path {
        let name = match self.plan.steps.get_index(step_index) {
            Some((name, _)) => name.as_str(),
            None => "",
        };
        self.path.step(name)
    }

    /// Returns a cursor at the workflow's step with this index.
    pub(super) fn cursor(self: &Arc<Self>, step_index: usize) -> StepCursor {
        StepCursor {
            frame: Arc::clone(self),
            path: self.step_path(step_index),
            deadline: None,
            step_index,
            item: None,
            round: None,
            is_choice: false,
        }
    }

    /// Returns the variables of expressions that belong to the workflow and not to a step.
    pub(super) fn scope<'a>(&'a self, state: &'a RunState) -> Variables<'a> {
        Variables {
            frame: self,
            state,
            item: None,
            index: None,
            previous: None,
        }
    }
}

// What a cursor points to.
impl StepCursor {
    pub(super) fn step(&self) -> &Step {
        &self.frame.plan.steps[self.step_index]
    }

    /// Returns the path of the step as a whole, without an item or a round.
    pub(super) fn step_path(&self) -> Path {
        self.frame.step_path(self.step_index)
    }

    pub(super) fn level(&self) -> Level {
        if self.is_choice {
            Level::Choice
        } else if let Some(round) = self.round {
            Level::Round(round)
        } else if let Some(item) = self.item {
            Level::Item(item)
        } else {
            Level::Step
        }
    }

    /// Returns the step's `for_each`, if the cursor is above its items.
    pub(super) fn for_each(&self) -> Option<&ForEach> {
        match self.level() {
            Level::Step => self.step().options.for_each.as_ref(),
            Level::Item(_) | Level::Round(_) | Level::Choice => None,
        }
    }

    /// Returns whether the step has a `repeat`, and the cursor is above its rounds.
    pub(super) fn has_rounds(&self) -> bool {
        self.step().options.repeat.is_some() && matches!(self.level(), Level::Step | Level::Item(_))
    }

    /// Returns the names of this step's workflow and of those that run it.
    pub(super) fn workflow_names(&self) -> Vec<String> {
        self.call_stack()
            .map(|cursor| cursor.frame.plan.name.clone())
            .collect()
    }

    /// Returns the run's input as its steps see it.
    pub(super) fn run_input(&self) -> &Value {
        let outermost = self.call_stack().last().unwrap_or(self);
        &outermost.frame.input
    }

    /// Returns what an attempt here starts with.
    pub(super) fn new_start(&self, kind: StepKind, input: Value) -> AttemptStart {
        let upstream = self.step().upstream.iter();
        AttemptStart {
            kind,
            input,
            upstream: upstream.map(|&step| self.frame.step_path(step)).collect(),
            scope: Map::new(),
            assignment_key: None,
            model_reason: None,
        }
    }

    /// Returns the variables of the step's expressions.
    pub(super) fn scope<'a>(&'a self, state: &'a RunState) -> Variables<'a> {
        let mut variables = self.frame.scope(state);

        if let Some(index) = self.item
            && let Some(items) = state.items(&self.step_path())
            && let Some(item) = items.get(index)
        {
            variables.item = Some(item);
            variables.index = Some(index.into());
        }

        if let Some(round) = self.round {
            let repeated = match self.item {
                Some(index) => self.step_path().item(index),
                None => self.step_path(),
            };
            let previous_round = state.task(&repeated.round(round - 1));
            variables.previous = previous_round.map(|task| &task.output);
        }
        variables
    }
}

// Moving up and down the tree of work.
impl StepCursor {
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

    /// Returns a cursor at the work of choosing this route's skill.
    pub(super) fn choice(&self) -> Self {
        Self {
            is_choice: true,
            path: self.path.step("choice"),
            ..self.clone()
        }
    }

    /// Returns the work that this is directly a part of: an outer level of its step, or the step
    /// that runs its workflow.
    pub(super) fn parent(&self) -> Option<Self> {
        let mut parent = Self {
            path: self.path.parent()?,
            ..self.clone()
        };
        match self.level() {
            Level::Choice => parent.is_choice = false,
            Level::Round(_) => parent.round = None,
            Level::Item(_) => parent.item = None,
            Level::Step => return self.frame.caller.clone(),
        }
        Some(parent)
    }

    /// Returns this cursor, then the step that runs its workflow, and so on up to a top-level step.
    pub(super) fn call_stack(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |cursor| cursor.frame.caller.as_ref())
    }
}

/// The variables that an expression can read.
pub(super) struct Variables<'a> {
    frame: &'a Frame,
    state: &'a RunState,
    item: Option<&'a Value>,
    index: Option<Value>,
    previous: Option<&'a Value>,
}

impl Scope for Variables<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        match name {
            "input" => Some(&self.frame.input),
            "run" => Some(&self.state.run_variable),
            "item" => self.item,
            "index" => self.index.as_ref(),
            "previous" => self.previous,
            _ => None,
        }
    }

    fn step(&self, name: &str, part: StepPart) -> Option<Cow<'_, Value>> {
        let path = self.frame.path.step(name);
        let task = self.state.task(&path)?;
        let value = match (part, &task.failure) {
            (StepPart::Output, _) => Cow::Borrowed(&task.output),
            (StepPart::Status, _) => Cow::Owned(task.status.name().into()),
            (StepPart::Errors, _) => {
                let summary = self.state.loop_summary(&path).unwrap_or_default();
                Cow::Owned(json!(summary.errors))
            }
            (StepPart::Error, None) => Cow::Owned(Value::Null),
            (StepPart::Error, Some(failure)) => Cow::Owned(json!({
                "kind": failure.kind,
                "message": failure.message,
                "step": failure.step,
            })),
        };
        Some(value)
    }

    fn file_text(&self, file: &FileRef) -> Result<&str, EvalError> {
        self.state.files.file_text(file)
    }
}
