//! Runs a whole workflow in memory, with fixtures for the outside world and a simulated clock.
//!
//! A simulation drives the same [`Machine`] as any run, so conditions, loops, retries, budgets and
//! policy are the real ones. Each effect is answered from the [`Fixtures`], by a signal that is put
//! on an agenda. The clock jumps to the next entry of that agenda, so three days take no time.
//!
//! `turns`, `calls` and `waits` each answer one kind of request.

mod address;
mod calls;
mod fixtures;
mod turns;
mod waits;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use stipule_plan::Plan;
use stipule_source::Span;

pub use self::address::{Address, Segment};
pub use self::fixtures::{CallFixture, Fixture, Fixtures, Outcome, Response};
pub use self::turns::check_answer;
use crate::event::{Event, Fact, RunHeader};
use crate::executor::EffectContext;
use crate::{
    Effect, Executor, Failure, FailureKind, Machine, Observer, Path, RunState, Signal, Status,
    Timestamp,
};

/// A run that is to be simulated.
pub struct Simulation {
    /// The plan that the run follows.
    pub plan: Arc<Plan>,
    /// The run's id, input, files and principal.
    pub header: RunHeader,
    /// The time at which the simulated clock starts.
    pub started_at: Timestamp,
    /// What takes the place of the outside world.
    pub fixtures: Arc<Fixtures>,
    /// Whether a step that has no fixture asks its real model.
    pub asks_models: bool,
    /// Whether a wait that has no fixture stays open. Otherwise it is a [`Problem`].
    pub may_end_waiting: bool,
}

/// What has happened in a simulation.
pub struct SimulatedRun {
    /// The run's state at the end.
    pub state: RunState,
    /// The run's log.
    pub events: Vec<Event>,
    /// The calls that policy has let through, in the order in which they were sent.
    pub calls: Vec<SentCall>,
    /// Why the simulation was given up. If there is any, the run says nothing about its workflow.
    pub problems: Vec<Problem>,
}

/// A call that would have reached its capability.
#[derive(Clone, Debug, Serialize)]
pub struct SentCall {
    /// The work that has made the call.
    pub step: Path,
    /// The name of the capability.
    pub capability: String,
    /// The exact arguments of the call.
    pub args: Value,
    /// The person who has approved the call.
    pub approved_by: Option<String>,
}

/// A fixture that is missing or cannot be used. The machine is never told of it, so no
/// `on_error: continue` can hide it.
#[derive(Debug)]
pub struct Problem {
    /// What is wrong, for people to read.
    pub message: String,
    /// Where the fixture is written, if there is one.
    pub span: Option<Span>,
}

/// How the work at one path stands.
pub struct WorkResult<'a> {
    /// Its status, which is `pending` if it has not been reached.
    pub status: Status,
    /// What its latest attempt has started with.
    pub input: Option<&'a Value>,
    /// Its output, which is null unless it has succeeded.
    pub output: Value,
    /// Why it has failed.
    pub error: Option<&'a Failure>,
}

impl SimulatedRun {
    /// Returns how the step, the item or the round at `path` stands.
    ///
    /// This reads the log, since the state forgets the items of a loop that has ended.
    pub fn result_at(&self, path: &Path) -> WorkResult<'_> {
        let mut result = WorkResult {
            status: Status::Pending,
            input: None,
            output: Value::Null,
            error: None,
        };
        let mut item_count = 0;

        for event in self.events.iter().filter(|event| event.path == *path) {
            match &event.fact {
                Fact::Started(start) => {
                    result.input = Some(&start.input);
                    result.status = Status::Waiting;
                    result.error = None;
                }
                Fact::LoopStarted { items } => item_count = items.len(),
                Fact::Skipped | Fact::HeldBack(_) => result.status = Status::Skipped,
                Fact::Succeeded(output) => {
                    result.status = Status::Succeeded;
                    result.output = output.clone();
                    result.error = None;
                }
                Fact::Failed { failure, .. } => {
                    result.status = Status::Failed;
                    result.error = Some(failure);
                }
                Fact::LoopEnded { failure } => {
                    result.status = match failure {
                        Some(_) => Status::Failed,
                        None => Status::Succeeded,
                    };
                    result.output = self.item_outputs(path, item_count);
                    result.error = failure.as_ref();
                }
                _ => {}
            }
        }

        // A simulation ends only when all that is left of the run waits.
        if self
            .state
            .task(path)
            .is_some_and(|task| !task.status.has_ended())
        {
            result.status = Status::Waiting;
        }
        result
    }

    fn item_outputs(&self, path: &Path, item_count: usize) -> Value {
        let mut outputs = vec![Value::Null; item_count];
        for event in &self.events {
            if let Fact::Succeeded(output) = &event.fact
                && let Some((step, index)) = event.path.as_item()
                && step == *path
                && let Some(slot) = outputs.get_mut(index)
            {
                *slot = output.clone();
            }
        }
        Value::Array(outputs)
    }
}

impl Executor {
    /// Simulates a run until it ends, or until all that is left of it waits for good.
    ///
    /// The executor reads files and runs the built-in capabilities. It calls no other capability.
    pub async fn simulate(&self, simulation: Simulation, observer: &Observer) -> SimulatedRun {
        let now = simulation.started_at;
        let mut machine = Machine::admit(simulation.header.clone(), &[], now);
        machine.set_fixtures(Arc::clone(&simulation.fixtures));
        machine.enter_run(Arc::clone(&simulation.plan));

        let simulator = Simulator {
            simulation: &simulation,
            executor: self,
            observer,
            machine,
            now,
            agenda: BTreeMap::new(),
            scheduled_count: 0,
            attempts: HashMap::new(),
            left_open: HashSet::new(),
            calls: Vec::new(),
            problems: Vec::new(),
        };
        simulator.run().await
    }
}

/// A simulation that is under way.
struct Simulator<'a> {
    simulation: &'a Simulation,
    executor: &'a Executor,
    observer: &'a Observer,
    machine: Machine,
    now: Timestamp,
    /// The signals that are yet to come, by their times and then in the order of scheduling.
    agenda: BTreeMap<(Timestamp, usize), Scheduled<'a>>,
    scheduled_count: usize,
    /// How many attempts have begun at each path.
    attempts: HashMap<Path, usize>,
    /// The waits that nothing ends, not even their deadlines.
    left_open: HashSet<Path>,
    calls: Vec<SentCall>,
    problems: Vec<Problem>,
}

/// An entry of the agenda.
struct Scheduled<'a> {
    signal: Signal,
    /// The work whose final answer the signal brings from a fixture, and that fixture.
    answer_of: Option<(Path, &'a Fixture)>,
}

impl<'a> Simulator<'a> {
    async fn run(mut self) -> SimulatedRun {
        let mut events = Vec::new();
        let mut answer_of = None;
        loop {
            let transition = self.machine.take_transition();
            if let Some((path, fixture)) = answer_of {
                self.check_answer_was_taken(&path, fixture, &transition.events);
            }
            if !self.problems.is_empty() {
                break;
            }

            for event in &transition.events {
                self.observe(event);
            }
            events.extend(transition.events);
            for effect in transition.effects {
                self.answer(effect).await;
            }

            if !self.problems.is_empty() || self.machine.state().status().has_ended() {
                break;
            }
            let Some(((at, _), scheduled)) = self.agenda.pop_first() else {
                break;
            };
            self.now = self.now.max(at);
            self.machine.decide(scheduled.signal, self.now);
            answer_of = scheduled.answer_of;
        }

        SimulatedRun {
            state: self.machine.state().clone(),
            events,
            calls: self.calls,
            problems: self.problems,
        }
    }

    fn observe(&mut self, event: &Event) {
        let path = &event.path;
        match &event.fact {
            Fact::Started(_) => *self.attempts.entry(path.clone()).or_default() += 1,
            Fact::WaitOpened(_) => self.answer_request(path),
            Fact::EventAwaited {
                subject,
                expires_at,
                ..
            } => self.send_event(path, subject, Timestamp(*expires_at)),
            _ => {}
        }
    }

    async fn answer(&mut self, effect: Effect) {
        match effect {
            Effect::Turn(turn) => self.answer_turn(turn).await,
            Effect::Call { .. } => self.answer_call(effect).await,
            Effect::ReadText(_) | Effect::Resolve { .. } => self.perform(effect).await,
            Effect::Wake { path, at } => {
                if !self.left_open.contains(&path) {
                    self.schedule(at, Signal::TimerFired { path, at });
                }
            }
        }
    }

    /// Performs an effect for real. That takes no simulated time.
    async fn perform(&mut self, effect: Effect) {
        let context = EffectContext {
            observer: self.observer,
            cache: None,
        };
        let signal = Box::pin(self.executor.perform(effect, None, context)).await;

        // An outage would otherwise pass for a failure of the workflow, which a case may expect.
        if let Signal::TurnFinished {
            path,
            result: Err(failure),
            ..
        } = &signal
            && failure.kind == FailureKind::Provider
        {
            let message = format!("the model of `{path}` cannot be asked: {}", failure.message);
            self.report(message, None);
        }
        self.schedule(self.now, signal);
    }

    /// Returns the real time that is as far from now as a simulated deadline is.
    fn on_real_clock(&self, deadline: Option<Timestamp>) -> Option<Timestamp> {
        deadline.map(|deadline| Timestamp::now().after(deadline.since(self.now)))
    }

    fn schedule(&mut self, at: Timestamp, signal: Signal) {
        let answer_of = None;
        self.add_to_agenda(at, Scheduled { signal, answer_of });
    }

    fn add_to_agenda(&mut self, at: Timestamp, scheduled: Scheduled<'a>) {
        self.scheduled_count += 1;
        self.agenda.insert((at, self.scheduled_count), scheduled);
    }

    /// Returns the fixture of the attempt that is in progress at `path`.
    fn step_fixture(&self, path: &Path) -> Option<&'a Fixture> {
        let attempt = self.attempts.get(path).copied().unwrap_or_default();
        self.simulation.fixtures.of_step(path, attempt)
    }

    fn report_no_wait(&mut self, path: &Path, fixture: &Fixture) {
        let message = format!("the fixture of `{path}` says `waiting`, but no approval is needed");
        self.report(message, Some(fixture));
    }

    fn report(&mut self, message: String, fixture: Option<&Fixture>) {
        let span = fixture.map(|fixture| fixture.span.clone());
        self.problems.push(Problem { message, span });
    }
}
