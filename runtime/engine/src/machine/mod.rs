//! The state machine of a run. It has no clock, no randomness and no I/O.
//!
//! Work is a tree: the workflow holds steps, and a step may hold items. Starting a run and resuming
//! one are the same walk down that tree, in which work that the log shows as ended settles at once.

mod answer;
mod each;
mod graph;
mod site;
mod skill;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use serde_json::Value;
use stipule_plan::{Action, ModelId, OnError, Plan};

use self::each::Loop;
use self::graph::Graph;
use self::site::Site;
use crate::event::{Admission, Event, Fact};
use crate::gateway::{GatewayError, Reply, Request};
use crate::{Failure, Path, RUNTIME_VERSION, RunState, Timestamp};

/// Something that happened outside the machine.
#[derive(Debug)]
pub enum Signal {
    Answered { path: Path, reply: Result<Reply, GatewayError>, cost: Option<f64> },
    Cancel { by: String },
}

/// Something to be done outside the machine, once the events that come with it are durable.
#[derive(Debug)]
pub enum Effect {
    Turn { path: Path, model: Arc<ModelId>, request: Request },
}

#[derive(Debug, Default)]
pub struct Transition {
    pub events: Vec<Event>,
    pub effects: Vec<Effect>,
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
}

enum Agendum {
    Enter(Site),
    Settled(Site),
}

impl Machine {
    pub fn start(plan: Arc<Plan>, admission: Admission, now: Timestamp) -> Self {
        let fact = Fact::Admitted(Box::new(admission.clone()));
        Self::open(plan, RunState::new(admission, now), fact, now)
    }

    /// Goes on from a log. Effects that were under way when it ended are asked for again.
    pub fn resume(plan: Arc<Plan>, state: RunState, forced_model: Option<String>, now: Timestamp) -> Self {
        Self::open(plan, state, Fact::Resumed { runtime_version: RUNTIME_VERSION.to_owned(), forced_model }, now)
    }

    fn open(plan: Arc<Plan>, state: RunState, first: Fact, now: Timestamp) -> Self {
        let (graphs, loops, awaited) = Default::default();
        let mut machine =
            Self { state, now, decided: Transition::default(), agenda: VecDeque::new(), graphs, loops, awaited };
        if machine.state.can_go_on() {
            machine.record(&Path::root(), first);
            let input = machine.state.admission.input.clone();
            machine.enter_workflow(plan, Path::root(), input);
            machine.work_through_agenda();
        }
        machine
    }

    pub fn decide(&mut self, signal: Signal, now: Timestamp) {
        if self.state.status().has_ended() {
            return;
        }
        self.now = now;
        match signal {
            Signal::Answered { path, reply, cost } => {
                if let Some(site) = self.awaited.remove(&path) {
                    self.hear_answer(site, reply, cost);
                }
            }
            Signal::Cancel { by } => {
                self.record(&Path::root(), Fact::Cancelled { by });
                self.decided.effects.clear();
            }
        }
        self.work_through_agenda();
    }

    /// What has been decided since the last call.
    pub fn take(&mut self) -> Transition {
        std::mem::take(&mut self.decided)
    }

    pub fn state(&self) -> &RunState {
        &self.state
    }

    pub fn into_state(self) -> RunState {
        self.state
    }

    fn work_through_agenda(&mut self) {
        while let Some(agendum) = self.agenda.pop_front() {
            match agendum {
                Agendum::Enter(site) if self.has_ended(&site.path) || self.is_stopped(&site) => {
                    self.agenda.push_front(Agendum::Settled(site))
                }
                Agendum::Enter(site) => self.enter(&site).unwrap_or_else(|failure| self.fail(site, failure)),
                Agendum::Settled(site) if site.item.is_some() => self.item_settled(&site),
                Agendum::Settled(site) => self.step_settled(&site),
            }
        }
    }

    fn enter(&mut self, site: &Site) -> Result<(), Failure> {
        let step = site.step();
        if site.item.is_none() {
            if let (Some(when), None) = (&step.when, self.state.task(&site.path))
                && !when.holds(&site.scope(&self.state))?
            {
                self.settle(site.clone(), Fact::Skipped);
                return Ok(());
            }
            if let Some(each) = &step.for_each {
                return self.enter_loop(site, each);
            }
        }
        match &step.action {
            Action::Value(formula) => self.succeed(site.clone(), formula.evaluate(&site.scope(&self.state))?),
            Action::Skill(call) => self.enter_skill(site, call)?,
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
        let ending =
            Fact::Failed { failure: failure.at(&site.path), tolerated: site.step().on_error == OnError::Continue };
        self.settle(site, ending);
    }
}
