//! Following a proposed value back through a run's log, to the decisions that it was copied from.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_engine::event::{Event, Fact, RunHeader, StepKind};
use stipule_engine::{Failure, Path, RunId, Status};
use stipule_plan::expression::{Formula, Origin, Origins, Scope, StepPart};
use stipule_plan::{Action, Plan, Step};
use stipule_source::json;

use super::alignment::align;

/// A value is followed back through at most this many steps, so that the stack cannot overflow.
const MAX_DEPTH: usize = 100;

/// A skill's decision. An [`Origin`] names it by its index in the list of sources.
pub(super) struct Source {
    pub run: RunId,
    pub step: Path,
    pub output: Value,
    /// The output schema of the version that made the decision.
    pub schema: Schema,
}

/// What a run's log says about its values.
pub(super) struct Provenance<'a> {
    header: &'a RunHeader,
    plan: &'a Plan,
    /// The run that this one is a fork of, which has made the decisions that this one keeps.
    parent: Option<Box<Provenance<'a>>>,
    /// The value of `run` in expressions.
    run_variable: Value,
    work: HashMap<Path, Work<'a>>,
    /// The decisions of this run and its ancestors that have been reached so far.
    sources: &'a RefCell<Vec<Source>>,
    traced: RefCell<HashMap<(Path, Part), Origin>>,
    depth: Cell<usize>,
}

/// What the log says about a step, an item or a round.
#[derive(Default)]
struct Work<'a> {
    status: Status,
    output: Cow<'a, Value>,
    failure: Option<&'a Failure>,
    /// Whether a fork has taken the result over from its parent.
    is_kept: bool,
    input: Option<&'a Value>,
    /// The reference of the pin of the skill that it ran.
    skill: Option<&'a str>,
    items: Option<&'a [Value]>,
    proposed: Option<&'a Value>,
}

/// The values of a piece of work whose origins are remembered, since every item may read them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Input,
    Items,
    Output,
}

/// The position of a piece of work in the plan.
struct Site<'a> {
    step: &'a Step,
    /// The path of the workflow that the step is in.
    frame: Path,
    /// The path of the step as a whole.
    step_path: Path,
    item: Option<usize>,
    round: Option<u32>,
}

impl<'a> Provenance<'a> {
    /// Reads a log. Returns `None` if it does not begin with a header.
    pub(super) fn new(
        events: &'a [Event],
        plan: &'a Plan,
        parent: Option<Self>,
        sources: &'a RefCell<Vec<Source>>,
    ) -> Option<Self> {
        let first = events.first()?;
        let Fact::Admitted(header) = &first.fact else {
            return None;
        };

        let mut provenance = Self {
            header,
            plan,
            parent: parent.map(Box::new),
            run_variable: json!({"id": header.id, "started_at": first.at}),
            work: HashMap::new(),
            sources,
            traced: RefCell::default(),
            depth: Cell::new(0),
        };
        for event in events {
            provenance.apply(event);
        }
        Some(provenance)
    }

    fn apply(&mut self, Event { path, fact, .. }: &'a Event) {
        let mut outputs = Vec::new();
        if let Fact::LoopEnded { .. } = fact {
            for index in 0..self.items(path).len() {
                outputs.push(self.output(&path.item(index)).clone());
            }
        }

        let work = self.work.entry(path.clone()).or_default();
        match fact {
            Fact::Started(start) => {
                work.input = Some(&start.input);
                if let StepKind::Skill(reference) = &start.kind {
                    work.skill = Some(reference);
                }
            }
            Fact::LoopStarted { items } => work.items = Some(items),
            Fact::WaitOpened(request) => {
                work.proposed = request.edit.as_ref().map(|edit| &edit.value);
            }
            Fact::Skipped | Fact::HeldBack(_) => work.status = Status::Skipped,
            Fact::Succeeded(output) => {
                work.status = Status::Succeeded;
                work.output = Cow::Borrowed(output);
                work.failure = None;
            }
            Fact::Failed { failure, .. } => {
                work.status = Status::Failed;
                work.failure = Some(failure);
            }
            Fact::LoopEnded { failure } => {
                work.status = match failure {
                    Some(_) => Status::Failed,
                    None => Status::Succeeded,
                };
                work.output = Cow::Owned(outputs.into());
                work.failure = failure.as_ref();
            }
            Fact::Kept {
                status,
                output,
                failure,
                ..
            } => {
                work.status = *status;
                work.output = Cow::Borrowed(output);
                work.failure = failure.as_ref();
                work.is_kept = true;
            }
            _ => {}
        }
    }

    /// Returns the origin of the value that the approval at `path` proposes.
    pub(super) fn of_proposal(&self, path: &Path) -> Origin {
        if let Some(site) = self.locate(path)
            && let Action::Approval(review) = &site.step.action
            && let Some(edit) = &review.edit
        {
            return self.of_formula(&edit.value, &site);
        }
        Origin::Unknown
    }

    fn output(&self, path: &Path) -> &Value {
        match self.work.get(path) {
            Some(work) => &work.output,
            None => &Value::Null,
        }
    }

    fn items(&self, path: &Path) -> &'a [Value] {
        let items = self.work.get(path).and_then(|work| work.items);
        items.unwrap_or_default()
    }

    fn origin(&self, path: &Path, part: Part) -> Origin {
        let key = (path.clone(), part);
        if let Some(origin) = self.traced.borrow().get(&key) {
            return origin.clone();
        }
        let depth = self.depth.get();
        if depth == MAX_DEPTH {
            return Origin::Unknown;
        }

        self.depth.set(depth + 1);
        let origin = self.trace(path, part).unwrap_or_default();
        self.depth.set(depth);
        self.traced.borrow_mut().insert(key, origin.clone());
        origin
    }

    fn trace(&self, path: &Path, part: Part) -> Option<Origin> {
        let site = self.locate(path)?;
        match part {
            Part::Input => Some(self.of_formula(&site.step.input, &site)),
            Part::Items => {
                let for_each = site.step.options.for_each.as_ref()?;
                Some(self.of_formula(&for_each.list, &site))
            }
            Part::Output => self.trace_output(path, &site),
        }
    }

    fn trace_output(&self, path: &Path, site: &Site<'_>) -> Option<Origin> {
        let work = self.work.get(path)?;
        if work.is_kept {
            // A fork may have been given another output, or have its items in another order.
            let parent = self.parent.as_ref()?;
            let is_same = parent.output(path) == &*work.output;
            return is_same.then(|| parent.origin(path, Part::Output));
        }
        if let Some(items) = work.items {
            let items = (0..items.len()).map(|index| self.origin(&path.item(index), Part::Output));
            return Some(Origin::List(items.collect()));
        }
        if work.status != Status::Succeeded {
            return None;
        }
        if site.step.options.repeat.is_some() && site.round.is_none() {
            let rounds = (1..).map(|number| path.round(number));
            let last = rounds
                .take_while(|round| self.work.contains_key(round))
                .last()?;
            return Some(self.origin(&last, Part::Output));
        }

        match &site.step.action {
            Action::Skill(_) | Action::Route(_) => self.add_source(path, work),
            Action::Value => Some(self.origin(path, Part::Input)),
            Action::Workflow(child) => {
                let variables = self.variables(child, path);
                Some(child.output.as_ref()?.origin(&variables, &variables))
            }
            Action::Approval(_) => {
                let proposal = self.of_proposal(path);
                let value = unchanged_parts(proposal, work.proposed?, &work.output["value"]);
                let properties = HashMap::from([("value".to_owned(), value)]);
                Some(Origin::Object(Arc::new(properties)))
            }
            Action::Call(_) | Action::Assert(_) | Action::Wait(_) | Action::Sleep(_) => None,
        }
    }

    fn add_source(&self, path: &Path, work: &Work<'_>) -> Option<Origin> {
        let pin = self.header.pin(work.skill?)?;
        let site = self.locate(path)?;
        let mut versions = site.step.action.versions();
        let call = versions.find(|call| call.resolved.prepared.skill.digest == pin.digest)?;
        let definition = &call.resolved.prepared.skill.definition;

        let mut sources = self.sources.borrow_mut();
        sources.push(Source {
            run: self.header.id.clone(),
            step: path.clone(),
            output: work.output.clone().into_owned(),
            schema: definition.output_schema.clone(),
        });
        Some(Origin::Copy {
            source: sources.len() - 1,
            keys: Vec::new(),
        })
    }

    fn of_formula(&self, formula: &Formula, site: &Site<'_>) -> Origin {
        let plan = self.workflow_at(&site.frame).unwrap_or(self.plan);
        let mut variables = self.variables(plan, &site.frame);

        let mut repeated = site.step_path.clone();
        if let Some(index) = site.item {
            variables.item = Some((site.step_path.clone(), index));
            variables.index = index.into();
            repeated = repeated.item(index);
        }
        if let Some(round) = site.round {
            variables.previous = Some(repeated.round(round.saturating_sub(1)));
        }
        formula.origin(&variables, &variables)
    }

    fn variables(&self, plan: &Plan, frame: &Path) -> Variables<'_, 'a> {
        let mut input = &self.header.input;
        if !frame.is_root() {
            let work = self.work.get(frame);
            input = work.and_then(|work| work.input).unwrap_or(&Value::Null);
        }

        Variables {
            provenance: self,
            frame: frame.clone(),
            given_input: input,
            input_schema: plan.input_schema.clone(),
            input: OnceCell::new(),
            item: None,
            index: Value::Null,
            previous: None,
        }
    }

    /// Returns the workflow that runs at a path.
    fn workflow_at(&self, frame: &Path) -> Option<&'a Plan> {
        let mut plan = self.plan;
        if frame.is_root() {
            return Some(plan);
        }
        for name in frame.step_names() {
            let Action::Workflow(child) = &plan.steps.get(name)?.action else {
                return None;
            };
            plan = child;
        }
        Some(plan)
    }

    fn locate(&self, path: &Path) -> Option<Site<'a>> {
        let mut step_path = path.clone();
        let mut round = None;
        if let Some((_, number)) = path.as_str().rsplit_once('#')
            && let Ok(number) = number.parse()
        {
            round = Some(number);
            step_path = path.parent()?;
        }
        let mut item = None;
        if let Some((whole, index)) = step_path.as_item() {
            item = Some(index);
            step_path = whole;
        }

        let frame = step_path.parent()?;
        let name = path.step_names().last()?;
        Some(Site {
            step: self.workflow_at(&frame)?.steps.get(name)?,
            frame,
            step_path,
            item,
            round,
        })
    }
}

/// Returns the origin of an approved value, in which a reviewer's own values have none.
fn unchanged_parts(origin: Origin, proposed: &Value, approved: &Value) -> Origin {
    if json::is_same(proposed, approved) {
        return origin;
    }

    match (proposed, approved) {
        (Value::Object(proposed), Value::Object(approved)) => {
            let mut properties = HashMap::new();
            for (name, value) in approved {
                if let Some(old) = proposed.get(name) {
                    let part = unchanged_parts(origin.property(name), old, value);
                    properties.insert(name.clone(), part);
                }
            }
            Origin::Object(Arc::new(properties))
        }
        (Value::Array(proposed), Value::Array(approved)) => {
            let mut items = vec![Origin::Unknown; approved.len()];
            let positions = align(proposed, approved);
            for (old, position) in positions.into_iter().enumerate() {
                if let Some(new) = position {
                    items[new] = unchanged_parts(origin.item(old), &proposed[old], &approved[new]);
                }
            }
            Origin::List(items.into())
        }
        _ => Origin::Unknown,
    }
}

/// The variables that an expression has read, with their origins.
struct Variables<'p, 'a> {
    provenance: &'p Provenance<'a>,
    frame: Path,
    given_input: &'a Value,
    input_schema: Option<Schema>,
    /// The input with its defaults. It is made only if an expression's value depends on it.
    input: OnceCell<Value>,
    /// The path of the loop, and the index in it.
    item: Option<(Path, usize)>,
    index: Value,
    /// The path of the round before.
    previous: Option<Path>,
}

impl Variables<'_, '_> {
    fn admit_input(&self) -> Value {
        let given = self.given_input.clone();
        match &self.input_schema {
            Some(schema) => schema.admit_input(given).unwrap_or_default(),
            None => given,
        }
    }
}

impl Scope for Variables<'_, '_> {
    fn get(&self, name: &str) -> Option<&Value> {
        match name {
            "input" => Some(self.input.get_or_init(|| self.admit_input())),
            "run" => Some(&self.provenance.run_variable),
            "item" => {
                let (path, index) = self.item.as_ref()?;
                self.provenance.items(path).get(*index)
            }
            "index" => Some(&self.index),
            "previous" => Some(self.provenance.output(self.previous.as_ref()?)),
            _ => None,
        }
    }

    fn step(&self, name: &str, part: StepPart) -> Option<Cow<'_, Value>> {
        let path = self.frame.step(name);
        let work = self.provenance.work.get(&path)?;
        let value = match part {
            StepPart::Output => return Some(Cow::Borrowed(&*work.output)),
            StepPart::Status => work.status.name().into(),
            StepPart::Error => {
                let failure = work.failure?;
                json!({"kind": failure.kind, "message": failure.message, "step": failure.step})
            }
            StepPart::Errors => {
                let mut errors = Vec::new();
                for index in 0..self.provenance.items(&path).len() {
                    if let Some(item) = self.provenance.work.get(&path.item(index))
                        && let Some(Failure { kind, message, .. }) = item.failure
                    {
                        errors.push(json!({"index": index, "kind": kind, "message": message}));
                    }
                }
                errors.into()
            }
        };
        Some(Cow::Owned(value))
    }
}

impl Origins for Variables<'_, '_> {
    fn of_name(&self, name: &str) -> Origin {
        let provenance = self.provenance;
        match name {
            "input" if !self.frame.is_root() => provenance.origin(&self.frame, Part::Input),
            "item" if let Some((path, index)) = &self.item => {
                provenance.origin(path, Part::Items).item(*index)
            }
            "previous" if let Some(path) = &self.previous => provenance.origin(path, Part::Output),
            _ => Origin::Unknown,
        }
    }

    fn of_output(&self, step: &str) -> Origin {
        self.provenance.origin(&self.frame.step(step), Part::Output)
    }
}
