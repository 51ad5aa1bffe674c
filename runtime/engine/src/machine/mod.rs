//! The state machine that decides everything about a run.
//!
//! # The contract
//!
//! The [`Machine`] is pure: it has no clock, no randomness and no I/O. Its driver repeats three
//! steps.
//!
//! 1. [`Machine::decide`] is given a [`Signal`], such as a model's reply, and the time.
//! 2. The driver takes a [`Transition`] from the machine: the events to append to the log, and the
//!    effects to perform.
//! 3. The driver commits the events, and only then performs the effects. Each effect ends in
//!    another signal.
//!
//! The machine changes its [`RunState`] only by recording an event. Its other fields are working
//! memory, which a crash may lose, since it can be made again from the state and the plan.
//!
//! # The tree of work
//!
//! A workflow holds steps. A step may hold items (`for_each`), a step or an item may hold rounds
//! (`repeat`), and the innermost of these makes attempts at the step's action, which may be a child
//! workflow. A [`Path`] names each node of this tree in the log, and a [`StepCursor`] points to it
//! in the plan.
//!
//! The machine walks the tree with a queue of [work items](walk::WorkItem). It *enters* a
//! node, *proceeds* with the node's attempt until that needs an effect or a wait, and in the end
//! *settles* the node, which lets its parent go on. Every function on the way reads from the state
//! what is to be done next. So starting a run and resuming one are the same walk: work that the log
//! shows as ended settles at once, and work that was in progress picks up where it was.
//!
//! # Where things are
//!
//! Each file adds the methods for one job to [`Machine`].
//!
//! - **The interface** is in this file, with the signals and effects in `protocol`.
//! - **The walk** is in `walk`, and positions in the plan are in `cursor`.
//! - **The levels of the tree** are `workflow`, `for_each`, `repeat` and `attempt`. `slots` lets
//!   an item that waits make room for another, and `kept_items` takes items over in a fork.
//! - **A skill** is chosen in `route` and `rollout`, and `skill` runs its loop. `turn` asks the
//!   model, with the help of `guidance` and `budget`, and `reply` validates what it says.
//!   `monitors` scores the answer, and `shadows` asks for a rollout's candidate to try the step.
//! - **A call** gets its arguments in `proposal`, is authorized in `policy`, is sent in `call`, and
//!   ends in `call_result`. `doubt` hands it to a person if its outcome is unknown.
//! - **Waits** of every kind are in `wait`. `approval` is the step that waits for a person, and
//!   `gates` has what an approval means for later steps. `wait_steps` has `wait` and `sleep`.
//!
//! A new kind of step is a new arm in [`Machine::proceed`]. `approval` is the smallest example.

mod approval;
mod assertion;
mod attempt;
mod budget;
mod call;
mod call_result;
mod cursor;
mod doubt;
mod file_text;
mod for_each;
pub(crate) mod gates;
mod guidance;
mod kept_items;
mod monitors;
mod other_skills;
mod policy;
mod proposal;
mod protocol;
mod repeat;
mod reply;
mod rollout;
mod route;
mod shadows;
mod skill;
mod slots;
mod turn;
mod wait;
mod wait_steps;
mod walk;
mod workflow;

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde_json::Value;
use stipule_contracts::Digest;
use stipule_plan::Plan;
use stipule_plan::policy::Policy;

use self::budget::Reservations;
use self::cursor::StepCursor;
use self::for_each::LoopProgress;
pub use self::protocol::{Allowance, Effect, Signal, ToolOffer, Transition, Turn, TurnResult};
use self::rollout::Rollouts;
use self::walk::WorkItem;
use self::workflow::WorkflowProgress;
use crate::capability::CallError;
use crate::event::{Event, Fact, RunHeader};
use crate::rehearsal::Script;
use crate::simulation::Fixtures;
use crate::{
    CallRecord, Estimate, Failure, Ledger, Path, RUNTIME_VERSION, RunId, RunState, Timestamp, store,
};

/// The pure state machine of one run. It turns [signals](Signal) into events and [effects](Effect).
pub struct Machine {
    /// The fold of every event so far, including those that have not been committed yet.
    state: RunState,
    /// The time that came with the latest signal.
    now: Timestamp,
    /// What has been decided since the driver last took it.
    transition: Transition,

    /// The work that can go on now. With a queue, a long chain of steps needs no deep stack.
    queue: VecDeque<WorkItem>,
    /// The workflows that are in progress, by the paths at which they run.
    workflows: HashMap<Path, WorkflowProgress>,
    /// The `for_each` steps that are in progress.
    loops: HashMap<Path, LoopProgress>,
    /// The work whose effect is being performed. While there is any, the run needs its driver.
    in_flight: HashMap<Path, StepCursor>,
    /// The work that has an open wait. It needs no driver.
    suspended: HashMap<Path, StepCursor>,
    /// The work, at every level, of which all that is left waits.
    stalled: HashSet<Path>,

    /// What adapters have made of the arguments of calls that are about to be proposed.
    resolved_args: HashMap<Path, Result<Value, CallError>>,
    /// The work that waits for the text of a file, by the file's digest.
    awaited_texts: HashMap<Digest, Vec<WorkItem>>,
    reservations: Reservations,
    rollouts: Rollouts,
    /// The current policy. Without one, the policy that the plan was checked with applies.
    policy: Option<Arc<Policy>>,
    /// What the run's parents and forks have sent.
    ledger: Ledger,
    /// What takes the place of the outside world, if this is a rehearsal.
    script: Option<Script>,
    /// What may take the place of child workflows, if this is a simulation.
    fixtures: Option<Arc<Fixtures>>,
    /// Whether the driver is about to stop, so that nothing new may be sent.
    is_winding_down: bool,
}

// Creating a machine.
impl Machine {
    /// Creates a machine for a stored run. It can record messages to the run, but starts no work
    /// until it is given [a plan](Self::enter_run).
    pub fn new(state: RunState, now: Timestamp) -> Self {
        Self {
            state,
            now,
            transition: Transition::default(),
            queue: VecDeque::new(),
            workflows: HashMap::default(),
            loops: HashMap::default(),
            in_flight: HashMap::default(),
            suspended: HashMap::default(),
            stalled: HashSet::default(),
            resolved_args: HashMap::default(),
            awaited_texts: HashMap::default(),
            reservations: Reservations::default(),
            rollouts: Rollouts::default(),
            policy: None,
            ledger: Ledger::default(),
            script: None,
            fixtures: None,
            is_winding_down: false,
        }
    }

    /// Records a new run, and starts no work. `kept` has the results that a fork takes over.
    pub fn admit(header: RunHeader, kept: &[(Path, Fact)], now: Timestamp) -> Self {
        let mut machine = Self::new(RunState::new(header.clone(), now), now);
        machine.record(&Path::root(), Fact::Admitted(Box::new(header)));
        for (path, fact) in kept {
            machine.record(path, fact.clone());
        }
        machine
    }

    /// Records a new run, and starts its first steps.
    ///
    /// This and [`resume`](Self::resume) are for simulations. A driver takes the two steps apart, to
    /// set the policy between them.
    pub fn start(
        plan: Arc<Plan>,
        header: RunHeader,
        kept: &[(Path, Fact)],
        now: Timestamp,
    ) -> Self {
        let mut machine = Self::admit(header, kept, now);
        machine.enter_run(plan);
        machine
    }

    /// Goes on from a log. The effects that were in flight when the log ended are requested again,
    /// unless they may have written.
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

    /// Records a new run whose calls a script answers, and starts no work.
    pub(crate) fn for_rehearsal(header: RunHeader, script: Script, now: Timestamp) -> Self {
        Self {
            script: Some(script),
            ..Self::admit(header, &[], now)
        }
    }
}

// Driving a machine.
impl Machine {
    /// Returns the run's state, with everything that has been decided so far.
    pub fn state(&self) -> &RunState {
        &self.state
    }

    /// Sets the policy that authorizes every call from now on.
    pub fn set_policy(&mut self, policy: Option<Arc<Policy>>) {
        self.policy = policy;
    }

    /// Lets the fixtures of a simulation take the place of child workflows.
    pub(crate) fn set_fixtures(&mut self, fixtures: Arc<Fixtures>) {
        self.fixtures = Some(fixtures);
    }

    /// Sets what the run's forks, and the runs that it is a fork of, have sent.
    pub fn set_ledger(&mut self, ledger: Ledger) {
        self.ledger = ledger;
    }

    /// Records that a new driver has taken over, if the run can go on. Returns whether it can.
    pub fn reopen(&mut self, forced_model: Option<String>) -> bool {
        if !self.state.can_resume() {
            return false;
        }
        let resumed = Fact::Resumed {
            runtime_version: RUNTIME_VERSION.to_owned(),
            forced_model,
        };
        self.record(&Path::root(), resumed);
        true
    }

    /// Starts whatever work the log leaves open.
    pub fn enter_run(&mut self, plan: Arc<Plan>) {
        let input = self.state.header.input.clone();
        self.enter_workflow(plan, None, input);
        self.run_queue();
    }

    /// Records a signal, and goes on with the run as far as it can without another.
    pub fn decide(&mut self, signal: Signal, now: Timestamp) {
        if !self.accepts(&signal) {
            return;
        }
        self.now = now;

        match signal {
            Signal::TurnFinished { path, result, lost } => {
                if let Some(cursor) = self.in_flight.remove(&path) {
                    self.on_turn_finished(cursor, result, lost);
                }
            }
            Signal::TextRead { digest, text } => self.on_text_read(digest, text),
            Signal::CallFinished {
                path,
                result,
                files,
            } => {
                if let Some(cursor) = self.in_flight.remove(&path) {
                    if result.is_ok() && !files.is_empty() {
                        self.record(&Path::root(), Fact::FilesAdded(files));
                    }
                    self.on_call_finished(cursor, result);
                }
            }
            Signal::ArgsResolved { path, args } => {
                if let Some(cursor) = self.in_flight.remove(&path) {
                    self.on_args_resolved(cursor, args);
                }
            }
            Signal::TimerFired { path, at } => self.on_timer_fired(&path, at),
            Signal::Assigned(assignment) => self.on_assigned(assignment),
            Signal::Inbox(request) => self.on_request(request),
        }
        self.run_queue();
    }

    /// Takes what has been decided since the last call. If all the remaining work waits, this also
    /// pauses the run.
    pub fn take_transition(&mut self) -> Transition {
        self.pause_if_idle();
        self.rollouts.forget_confirmations();
        std::mem::take(&mut self.transition)
    }

    /// Takes only the events, and does not pause the run. This is for a machine that has started no
    /// work, or is about to be dropped.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.transition.events)
    }

    /// Stops sending anything new. The results of effects that are in flight are still recorded.
    pub fn wind_down(&mut self) {
        self.is_winding_down = true;
    }

    /// Returns whether a write is in flight, which would be in doubt if the driver stopped now.
    pub fn is_writing(&self) -> bool {
        self.in_flight
            .keys()
            .filter_map(|path| self.state.open_call(path))
            .any(CallRecord::may_have_written)
    }

    /// Records that the driver releases the run because it was asked to.
    pub(crate) fn stop(&mut self) {
        self.record(&Path::root(), Fact::Stopped);
    }

    /// Fails the run as it stands. Resuming it takes up whatever was in progress.
    pub(crate) fn abandon(&mut self, failure: Failure) {
        self.fail_run(failure);
    }
}

// Handling signals that concern the whole run.
impl Machine {
    /// Returns whether a signal still matters. Most do not once the run has ended.
    fn accepts(&self, signal: &Signal) -> bool {
        match signal {
            Signal::Inbox(store::InboxRequest::Fork { .. }) => true,
            // A failed run may be resumed, and may then wait for the event.
            Signal::Inbox(store::InboxRequest::Event(_)) => self.state.can_resume(),
            _ => !self.state.status().has_ended(),
        }
    }

    fn on_request(&mut self, request: store::InboxRequest) {
        match request {
            store::InboxRequest::Answer {
                path,
                wait,
                response,
            } => self.on_answer(&path, wait, response),
            store::InboxRequest::Cancel { by } => self.cancel(by),
            store::InboxRequest::Fork { run } => self.on_forked(run),
            store::InboxRequest::Event(event) => self.on_external_event(event),
        }
    }

    fn on_forked(&mut self, fork: RunId) {
        if !self.state.forks.contains(&fork) {
            self.record(&Path::root(), Fact::Forked(fork));
        }
    }

    fn cancel(&mut self, by: String) {
        let mut unanswered_turns = self.state.unanswered_turns();

        // The driver has not taken these effects yet, so they are never performed.
        for effect in std::mem::take(&mut self.transition.effects) {
            match effect {
                Effect::Call { path, .. } => self.withdraw_call(&path),
                Effect::Turn(turn) => {
                    unanswered_turns.insert(turn.path, turn.interrupted_requests);
                }
                Effect::Resolve { .. } | Effect::ReadText(_) | Effect::Wake { .. } => {}
            }
        }

        // The provider may charge for the turns that are abandoned.
        for (path, turns) in unanswered_turns {
            if turns > 0 {
                let lost = Estimate {
                    requests: turns.into(),
                    tokens: 0,
                    usd: None,
                };
                self.record(&path, Fact::RequestsLost(lost));
            }
        }

        self.rollouts = Rollouts::default();
        self.record(&Path::root(), Fact::Cancelled { by });
    }
}

// Recording facts and requesting effects.
impl Machine {
    /// Applies a fact to the state, and adds it to the next commit.
    fn record(&mut self, path: &Path, fact: Fact) {
        let event = Event {
            at: self.now,
            path: path.clone(),
            fact,
        };
        self.state.apply(&event);
        self.transition.events.push(event);
    }

    /// Requests an effect, and sets the work aside until the effect's signal arrives.
    fn request_effect(&mut self, cursor: &StepCursor, effect: Effect) {
        self.transition.effects.push(effect);
        self.in_flight.insert(cursor.path.clone(), cursor.clone());
    }
}
