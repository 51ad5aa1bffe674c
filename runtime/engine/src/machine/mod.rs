//! The state machine of a run. It has no clock, no randomness and no I/O.
//!
//! Work is a tree: a workflow holds steps, a step may hold items, an item rounds, and any of them a child workflow.
//! Starting a run and resuming one are the same walk down that tree, in which work that the log shows as ended
//! settles at once.

pub(crate) mod answer;
mod arms;
mod attempt;
mod budget;
mod call;
mod each;
mod graph;
mod guidance;
mod proposal;
mod rounds;
mod route;
mod site;
mod skill;
mod wait;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde_json::Value;
use stipule_plan::policy::{Contract, Port};
use stipule_plan::{ModelId, OnError, Plan};
use stipule_rollout::{Assignment, Sample};

use self::arms::Arms;
use self::budget::Reservations;
use self::each::Loop;
use self::graph::Graph;
use self::site::{Level, Site};
use crate::capability::CallError;
use crate::event::{Admission, Event, Fact};
use crate::gateway::{Reply, Request};
use crate::record::StepResult;
use crate::rehearsal::{Script, Shadow};
use crate::{Failure, Path, RUNTIME_VERSION, RunState, Timestamp, store};

/// Something that happened outside the machine.
#[derive(Debug)]
pub enum Signal {
    Answered { path: Path, answer: Result<Answered, Failure> },
    Called { path: Path, result: Result<Value, CallError> },
    Resolved { path: Path, args: Result<Value, CallError> },
    Woke { path: Path, at: Timestamp },
    Asked(store::Request),
    Assigned(Assignment),
}

/// Something to be done outside the machine, once the events that come with it are durable.
#[derive(Debug)]
pub enum Effect {
    Turn(Box<Turn>),
    Call { path: Path, port: Port, idempotency_key: Option<String>, deadline: Option<Timestamp> },
    Resolve { path: Path, contract: Arc<Contract>, args: Value },
    Wake { path: Path, at: Timestamp },
}

#[derive(Debug)]
pub struct Turn {
    pub path: Path,
    /// The one to ask, and then those that may stand in for it.
    pub models: Arc<[Arc<ModelId>]>,
    pub request: Request,
    /// Each comes with the arguments that the model is not to see.
    pub tools: Vec<(Arc<Contract>, Vec<String>)>,
    /// How old a cached answer may be.
    pub cache: Option<Duration>,
    pub deadline: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct Answered {
    pub reply: Reply,
    /// In US dollars, if it is known.
    pub cost: Option<f64>,
    pub stand_in: Option<Arc<ModelId>>,
    pub is_cached: bool,
    pub took: Duration,
}

#[derive(Debug, Default)]
pub struct Transition {
    pub events: Vec<Event>,
    pub effects: Vec<Effect>,
    pub samples: Vec<Sample>,
    pub shadows: Vec<Shadow>,
}

pub struct Machine {
    state: RunState,
    now: Timestamp,
    decided: Transition,
    /// A queue instead of recursion, so that a long chain of steps needs no stack.
    agenda: VecDeque<Agendum>,
    graphs: HashMap<Path, Graph>,
    loops: HashMap<Path, Loop>,
    /// Work whose effect is under way.
    awaited: HashMap<Path, Site>,
    /// Work that waits for a person.
    waiting: HashMap<Path, Site>,
    /// What adapters have made of the arguments of calls that are about to be proposed.
    resolved_arguments: HashMap<Path, Result<Value, CallError>>,
    reservations: Reservations,
    arms: Arms,
    /// Only a rehearsal has one.
    script: Option<Script>,
    is_winding_down: bool,
}

enum Agendum {
    Enter(Site),
    /// Go on with the attempt that is under way.
    Proceed(Site),
    Settled(Site),
}

impl Machine {
    /// `kept` are results that a fork takes over.
    pub fn start(plan: Arc<Plan>, admission: Admission, kept: &[(String, StepResult)], now: Timestamp) -> Self {
        let mut machine = Self::admit(admission, kept, now);
        machine.enter_run(plan);
        machine
    }

    pub(crate) fn admit(admission: Admission, kept: &[(String, StepResult)], now: Timestamp) -> Self {
        let mut machine = Self::new(RunState::new(admission.clone(), now), now);
        machine.record(&Path::root(), Fact::Admitted(Box::new(admission)));
        for (name, StepResult { status, output, error }) in kept {
            machine.record(
                &Path::root().step(name),
                Fact::Kept { status: *status, output: output.clone(), failure: error.clone() },
            );
        }

        machine
    }

    pub(crate) fn rehearse(plan: Arc<Plan>, admission: Admission, script: Script, now: Timestamp) -> Self {
        let mut machine = Self { script: Some(script), ..Self::admit(admission, &[], now) };
        machine.enter_run(plan);
        machine
    }

    /// Goes on from a log. What was under way when it ended is asked for again, unless it may have written.
    pub fn resume(plan: Arc<Plan>, state: RunState, forced_model: Option<String>, now: Timestamp) -> Self {
        let mut machine = Self::new(state, now);
        if machine.reopen(forced_model) {
            machine.enter_run(plan);
        }
        machine
    }

    /// Says whether the run can go on.
    pub(crate) fn reopen(&mut self, forced_model: Option<String>) -> bool {
        let can_go_on = self.state.can_go_on();
        if can_go_on {
            self.record(&Path::root(), Fact::Resumed { runtime_version: RUNTIME_VERSION.to_owned(), forced_model });
        }
        can_go_on
    }

    /// What a machine without a plan has recorded. It has started no work, and another is to resume the run.
    pub(crate) fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.decided.events)
    }

    pub(crate) fn new(state: RunState, now: Timestamp) -> Self {
        Self {
            state,
            now,
            decided: Transition::default(),
            agenda: VecDeque::new(),
            graphs: HashMap::default(),
            loops: HashMap::default(),
            awaited: HashMap::default(),
            waiting: HashMap::default(),
            resolved_arguments: HashMap::default(),
            reservations: Reservations::default(),
            arms: Arms::default(),
            script: None,
            is_winding_down: false,
        }
    }

    fn enter_run(&mut self, plan: Arc<Plan>) {
        self.enter_workflow(plan, None, self.state.admission.input.clone());
        self.work_through_agenda();
    }

    pub fn decide(&mut self, signal: Signal, now: Timestamp) {
        if self.state.status().has_ended() {
            return;
        }
        self.now = now;
        match signal {
            Signal::Answered { path, answer } => {
                if let Some(site) = self.awaited.remove(&path) {
                    self.hear_model(site, answer);
                }
            }
            Signal::Called { path, result } => {
                if let Some(site) = self.awaited.remove(&path) {
                    self.hear_capability(site, result);
                }
            }
            Signal::Resolved { path, args } => {
                if let Some(site) = self.awaited.remove(&path) {
                    self.hear_resolution(site, args);
                }
            }
            Signal::Assigned(assignment) => self.hear_rollout(assignment),
            Signal::Woke { path, at } => self.wake(&path, at),
            Signal::Asked(store::Request::Answer { path, wait, response }) => self.hear_person(&path, wait, response),
            Signal::Asked(store::Request::Cancel { by }) => self.cancel(by),
        }
        self.work_through_agenda();
    }

    /// What has been decided since the last call.
    pub fn take(&mut self) -> Transition {
        self.pause_if_idle();
        std::mem::take(&mut self.decided)
    }

    /// From now on, results are recorded but nothing new is sent.
    pub fn wind_down(&mut self) {
        self.is_winding_down = true;
    }

    pub fn is_writing(&self) -> bool {
        self.awaited.keys().any(|path| self.state.open_call(path).is_some_and(|call| call.may_have_written()))
    }

    pub fn state(&self) -> &RunState {
        &self.state
    }

    fn cancel(&mut self, by: String) {
        for effect in std::mem::take(&mut self.decided.effects) {
            if let Effect::Call { path, .. } = effect {
                self.withdraw_call(&path);
            }
        }
        self.arms = Arms::default();
        self.record(&Path::root(), Fact::Cancelled { by });
    }

    fn work_through_agenda(&mut self) {
        while let Some(agendum) = self.agenda.pop_front() {
            match agendum {
                Agendum::Enter(site) if self.has_ended(&site.path) || self.is_stopped(&site) => {
                    self.agenda.push_front(Agendum::Settled(site))
                }
                Agendum::Enter(site) => self.enter(&site).unwrap_or_else(|failure| self.fail(site, failure)),
                Agendum::Proceed(site) => {
                    self.proceed(&site).unwrap_or_else(|failure| self.fail_attempt(site, failure))
                }
                Agendum::Settled(site) => match site.level() {
                    Level::Step => self.step_settled(&site),
                    Level::Item(item) => self.item_settled(&site, item),
                    Level::Round(round) => self.round_settled(&site, round),
                    Level::Choice => self.choice_settled(&site),
                },
            }
        }
    }

    fn enter(&mut self, site: &Site) -> Result<(), Failure> {
        let options = &site.step().options;
        if site.level() == Level::Step && self.is_skipped(site)? {
            self.settle(site.clone(), Fact::Skipped);
            return Ok(());
        }
        match (site.level(), &options.for_each, &options.repeat) {
            (Level::Step, Some(each), _) => self.enter_loop(site, each)?,
            (Level::Step | Level::Item(_), _, Some(_)) => self.agenda.push_back(Agendum::Enter(site.with_round(1))),
            _ => self.enter_attempt(site),
        }
        Ok(())
    }

    fn has_ended(&self, path: &Path) -> bool {
        self.state.task(path).is_some_and(|task| task.status.has_ended())
    }

    fn record(&mut self, path: &Path, fact: Fact) {
        let event = Event { at: self.now, path: path.clone(), fact };
        self.state.apply(&event);
        self.decided.events.push(event);
    }

    /// Asks for an effect, and sets the work aside until it is heard of.
    fn await_effect(&mut self, site: &Site, effect: Effect) {
        self.decided.effects.push(effect);
        self.awaited.insert(site.path.clone(), site.clone());
    }

    fn is_awaited(&self, site: &Site) -> bool {
        self.awaited.contains_key(&site.path)
    }

    /// Records how a piece of work ended, and lets the work around it go on.
    fn settle(&mut self, site: Site, ending: Fact) {
        self.record(&site.path, ending);
        // At the front, so that a failure is known before another step starts.
        self.agenda.push_front(Agendum::Settled(site));
    }

    fn succeed(&mut self, site: Site, output: Value) {
        self.settle(site, Fact::Succeeded(output));
    }

    fn fail(&mut self, site: Site, failure: Failure) {
        let tolerated =
            site.step().options.on_error == OnError::Continue && matches!(site.level(), Level::Step | Level::Item(_));
        let ending = Fact::Failed { failure: failure.at(&site.path), tolerated };
        self.settle(site, ending);
    }
}
