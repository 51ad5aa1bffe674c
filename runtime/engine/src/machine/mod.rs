//! The state machine of a run. It has no clock, no randomness and no I/O.
//!
//! Work is a tree: a workflow holds steps, a step may hold items, an item rounds, and any of them a
//! child workflow. Starting a run and resuming one are the same walk down that tree, in which work
//! that the log shows as ended settles at once.

mod arms;
mod attempt;
mod budget;
mod call;
mod doubt;
mod each;
pub(crate) mod gates;
mod graph;
mod guidance;
mod proposal;
mod rounds;
mod route;
mod site;
mod skill;
mod turn;
mod wait;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde_json::Value;
use stipule_plan::policy::{Contract, Policy, Port};
use stipule_plan::{Action, ModelId, OnError, Plan};
use stipule_rollout::{Assignment, Sample};

use self::arms::Arms;
pub use self::budget::Allowance;
use self::budget::Reservations;
use self::each::Loop;
use self::graph::Graph;
use self::site::{Level, Site};
use crate::capability::CallError;
use crate::event::{Event, Fact, RunHeader};
use crate::gateway::{Reply, Request, Tool};
use crate::rehearsal::{Script, Shadow};
use crate::state::size::MAX_RUN_BYTES;
use crate::{
    Estimate, Failure, FailureKind, Ledger, Path, RUNTIME_VERSION, RunState, Timestamp, store,
};

/// Something that happened outside the machine.
#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "the large one is also the usual one"
)]
pub enum Signal {
    Answered {
        path: Path,
        answer: Result<Answered, Failure>,
        lost: Estimate,
    },
    Called {
        path: Path,
        result: Result<Value, CallError>,
    },
    Resolved {
        path: Path,
        args: Result<Value, CallError>,
    },
    Woke {
        path: Path,
        at: Timestamp,
    },
    Asked(store::Request),
    Assigned(Assignment),
}

/// Something to be done outside the machine, once the events that come with it are durable.
#[derive(Debug)]
pub enum Effect {
    Turn(Box<Turn>),
    Call {
        path: Path,
        port: Port,
        idempotency_key: Option<String>,
        deadline: Option<Timestamp>,
    },
    Resolve {
        path: Path,
        contract: Arc<Contract>,
        args: Value,
    },
    Wake {
        path: Path,
        at: Timestamp,
    },
}

#[derive(Debug)]
pub struct Turn {
    pub path: Path,
    /// The one to ask, and then those that may stand in for it.
    pub models: Arc<[Arc<ModelId>]>,
    pub request: Request,
    /// Each comes with the arguments that the model is not to see.
    pub tools: Vec<(Arc<Contract>, Vec<String>)>,
    /// The tools as the model has seen them earlier in this conversation, in place of `tools`.
    pub earlier_tools: Option<Vec<Tool>>,
    /// How old a cached answer may be.
    pub cache: Option<Duration>,
    pub deadline: Option<Timestamp>,
    pub allowance: Allowance,
    /// How often earlier drivers asked for this turn and did not live to hear the answer.
    pub interrupted: u32,
}

#[derive(Debug, Default)]
pub struct Answered {
    pub reply: Reply,
    /// In US dollars, if it is known.
    pub cost: Option<f64>,
    pub stand_in: Option<Arc<ModelId>>,
    pub is_cached: bool,
    pub took: Duration,
    /// The tools that the model was shown.
    pub tools: Vec<Tool>,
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
    agenda: VecDeque<WorkItem>,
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
    /// The policy of this moment. Without one, the plan's own holds.
    policy: Option<Arc<Policy>>,
    ledger: Ledger,
    /// Only a rehearsal has one.
    script: Option<Script>,
    is_winding_down: bool,
}

enum WorkItem {
    Enter(Site),
    /// Go on with the attempt that is under way.
    Proceed(Site),
    Settled(Site),
}

impl Machine {
    /// `kept` are results that a fork takes over.
    pub fn start(
        plan: Arc<Plan>,
        admission: RunHeader,
        kept: &[(Path, Fact)],
        now: Timestamp,
    ) -> Self {
        let mut machine = Self::admit(admission, kept, now);
        machine.enter_run(plan);
        machine
    }

    /// Records a new run, and starts no work.
    pub fn admit(admission: RunHeader, kept: &[(Path, Fact)], now: Timestamp) -> Self {
        let mut machine = Self::new(RunState::new(admission.clone(), now), now);
        machine.record(&Path::root(), Fact::Admitted(Box::new(admission)));
        for (path, fact) in kept {
            machine.record(path, fact.clone());
        }
        machine
    }

    pub(crate) fn for_rehearsal(admission: RunHeader, script: Script, now: Timestamp) -> Self {
        Self {
            script: Some(script),
            ..Self::admit(admission, &[], now)
        }
    }

    /// Goes on from a log. What was under way when it ended is asked for again, unless it may have
    /// written.
    pub fn resume(
        plan: Arc<Plan>,
        state: RunState,
        forced_model: Option<String>,
        now: Timestamp,
    ) -> Self {
        let mut machine = Self::new(state, now);
        if machine.reopen(forced_model) {
            machine.enter_run(plan);
        }
        machine
    }

    /// Records that a new driver has taken over. Says whether the run can go on.
    pub fn reopen(&mut self, forced_model: Option<String>) -> bool {
        let can_go_on = self.state.can_go_on();
        if can_go_on {
            self.record(
                &Path::root(),
                Fact::Resumed {
                    runtime_version: RUNTIME_VERSION.to_owned(),
                    forced_model,
                },
            );
        }
        can_go_on
    }

    /// What a machine without a plan has recorded. It has started no work, and another is to resume
    /// the run.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.decided.events)
    }

    /// Such a machine can record what people say. It starts no work until it is given [a
    /// plan](Self::enter_run).
    pub fn new(state: RunState, now: Timestamp) -> Self {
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
            policy: None,
            ledger: Ledger::default(),
            script: None,
            is_winding_down: false,
        }
    }

    /// Every call from now on is judged by this policy.
    pub fn set_policy(&mut self, policy: Option<Arc<Policy>>) {
        self.policy = policy;
    }

    /// Tells a run what its forks, and the runs that it is a fork of, have sent.
    pub fn set_ledger(&mut self, ledger: Ledger) {
        self.ledger = ledger;
    }

    /// Starts whatever work the log leaves open.
    pub fn enter_run(&mut self, plan: Arc<Plan>) {
        self.enter_workflow(plan, None, self.state.admission.input.clone());
        self.work_through_agenda();
    }

    pub fn decide(&mut self, signal: Signal, now: Timestamp) {
        let is_news_of_fork = matches!(signal, Signal::Asked(store::Request::Fork { .. }));
        if self.state.status().has_ended() && !is_news_of_fork {
            return;
        }
        self.now = now;
        match signal {
            Signal::Answered { path, answer, lost } => {
                if let Some(site) = self.awaited.remove(&path) {
                    self.hear_model(site, answer, lost);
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
            Signal::Asked(store::Request::Answer {
                path,
                wait,
                response,
            }) => self.hear_person(&path, wait, response),
            Signal::Asked(store::Request::Cancel { by }) => self.cancel(by),
            Signal::Asked(store::Request::Fork { run }) => {
                if !self.state.forks.contains(&run) {
                    self.record(&Path::root(), Fact::Forked(run));
                }
            }
        }
        self.work_through_agenda();
    }

    /// What has been decided since the last call.
    pub fn take(&mut self) -> Transition {
        self.pause_if_idle();
        self.arms.confirmed.clear();
        std::mem::take(&mut self.decided)
    }

    /// From now on, results are recorded but nothing new is sent.
    pub fn wind_down(&mut self) {
        self.is_winding_down = true;
    }

    /// Records that the driver lets the run go because it was asked to.
    pub(crate) fn stop(&mut self) {
        self.record(&Path::root(), Fact::Stopped);
    }

    /// Fails the run as it stands. Resuming it takes up whatever was under way.
    pub(crate) fn abandon(&mut self, failure: Failure) {
        self.record(
            &Path::root(),
            Fact::Failed {
                failure,
                tolerated: false,
            },
        );
    }

    pub fn is_writing(&self) -> bool {
        self.awaited.keys().any(|path| {
            self.state
                .open_call(path)
                .is_some_and(|call| call.may_have_written())
        })
    }

    pub fn state(&self) -> &RunState {
        &self.state
    }

    fn cancel(&mut self, by: String) {
        let mut unanswered: HashMap<Path, u32> = self
            .state
            .unanswered_turns()
            .map(|(path, turns)| (path.clone(), turns))
            .collect();
        for effect in std::mem::take(&mut self.decided.effects) {
            match effect {
                Effect::Call { path, .. } => self.withdraw_call(&path),
                Effect::Turn(turn) => _ = unanswered.insert(turn.path, turn.interrupted),
                Effect::Resolve { .. } | Effect::Wake { .. } => {}
            }
        }

        for (path, turns) in unanswered {
            if turns > 0 {
                self.record(
                    &path,
                    Fact::RequestsLost(Estimate {
                        requests: turns.into(),
                        tokens: 0,
                        usd: None,
                    }),
                );
            }
        }
        self.arms = Arms::default();
        self.record(&Path::root(), Fact::Cancelled { by });
    }

    fn work_through_agenda(&mut self) {
        while let Some(agendum) = self.agenda.pop_front() {
            match agendum {
                WorkItem::Enter(site) if self.has_ended(&site.path) || self.is_stopped(&site) => {
                    self.agenda.push_front(WorkItem::Settled(site))
                }
                WorkItem::Enter(site) | WorkItem::Proceed(site)
                    if self.must_stop_growing(&site) =>
                {
                    let message = format!(
                        "the run holds more than {} MiB of data; pass less to each step, or split the work with `--batch`",
                        MAX_RUN_BYTES >> 20
                    );
                    self.fail(site, Failure::new(FailureKind::Limit, message));
                }
                WorkItem::Enter(site) => self
                    .enter(&site)
                    .unwrap_or_else(|failure| self.fail(site, failure)),
                WorkItem::Proceed(site) => self
                    .proceed(&site)
                    .unwrap_or_else(|failure| self.fail_attempt(site, failure)),
                WorkItem::Settled(site) => match site.level() {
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
        if site.level() == Level::Step
            && let Some(skipped) = self.reason_to_skip(site)?
        {
            self.settle(site.clone(), skipped);
            return Ok(());
        }
        match (site.level(), &options.for_each, &options.repeat) {
            (Level::Step, Some(each), _) => self.enter_loop(site, each)?,
            (Level::Step | Level::Item(_), _, Some(_)) => {
                self.agenda.push_back(WorkItem::Enter(site.with_round(1)))
            }
            _ => self.enter_attempt(site),
        }
        Ok(())
    }

    fn is_too_large(&self) -> bool {
        self.state.size > MAX_RUN_BYTES
    }

    /// An open call is seen to its end, and the work around it is entered for that, since it may be
    /// a write in doubt.
    fn must_stop_growing(&self, site: &Site) -> bool {
        if !self.is_too_large() {
            return false;
        }
        let holds_other_work = match site.level() {
            Level::Step if site.step().options.for_each.is_some() => true,
            Level::Step | Level::Item(_) if site.step().options.repeat.is_some() => true,
            _ => matches!(site.step().action, Action::Workflow(_)),
        };
        let is_resumed_container = holds_other_work && self.has_begun(site);
        !is_resumed_container && self.state.open_call(&site.path).is_none()
    }

    fn has_ended(&self, path: &Path) -> bool {
        self.state
            .task(path)
            .is_some_and(|task| task.status.has_ended())
    }

    fn record(&mut self, path: &Path, fact: Fact) {
        let event = Event {
            at: self.now,
            path: path.clone(),
            fact,
        };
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
        self.agenda.push_front(WorkItem::Settled(site));
    }

    fn succeed(&mut self, site: Site, output: Value) {
        self.settle(site, Fact::Succeeded(output));
    }

    fn fail(&mut self, site: Site, failure: Failure) {
        let may_continue =
            site.step().options.on_error == OnError::Continue && !self.is_too_large();
        let tolerated = may_continue && matches!(site.level(), Level::Step | Level::Item(_));
        let ending = Fact::Failed {
            failure: failure.at(&site.path),
            tolerated,
        };
        self.settle(site, ending);
    }
}
