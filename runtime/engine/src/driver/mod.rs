//! Becoming a run's driver, by admitting it or by taking it over.

mod active_run;
mod control;
mod entries;
mod follow_ups;
mod forks;
mod lease;
mod listeners;
mod notices;
mod shadows;
mod takeover;

use std::sync::Arc;

use stipule_plan::policy::Policy;

pub use self::active_run::ActiveRun;
use self::entries::{EntryContext, if_busy, read_messages, transition_entry};
use self::follow_ups::Handover;
pub use self::follow_ups::{FollowUpWorker, ShadowOrigin};
pub use self::forks::Relatives;
use self::lease::LeaseGuard;
pub use self::shadows::ShadowError;
pub use self::takeover::{IfFailed, Takeover};
use crate::store::{Admitted, InboxMessage, StoreError, admit_run};
use crate::trace::Tracer;
use crate::{
    Executor, Machine, Observer, PendingRun, RunId, Signal, Status, Stop, Store, Timestamp,
    Transition,
};

/// All that a process needs to drive runs. It is cheap to clone.
#[derive(Clone)]
pub struct Driver {
    /// The store that runs are committed to.
    pub store: Arc<dyn Store>,
    /// The executor that performs their effects.
    pub executor: Arc<Executor>,
    /// The source of edits to policy.
    pub policy: Arc<dyn PolicySource>,
    /// The function that is told of each commit.
    pub observer: Observer,
    /// The tracer that turns runs into spans, if there is one.
    pub tracer: Option<Arc<dyn Tracer>>,
    /// The signal to stop all runs.
    pub stop: Stop,
    /// The worker that is told of shadows and judges. Without one, they wait in the store.
    pub follow_ups: Option<Arc<dyn FollowUpWorker>>,
}

/// Keeps drivers up to date with edits to policy.
pub trait PolicySource: Send + Sync {
    /// Returns the policy of this moment, or nothing while every plan's own is current.
    /// It is asked before each round of decisions, so it must be quick.
    fn current(&self) -> Option<Arc<Policy>>;
}

/// The outcome of starting a run.
pub enum Started {
    /// The run is stored, and this process is its driver.
    New(Box<ActiveRun>),
    /// The run is stored, and waits for its turn without a driver.
    Queued(RunId),
    /// This run has the same key, so nothing was done.
    Known(RunId),
}

/// A commit has failed. Whatever was committed before it stands.
#[derive(Debug, thiserror::Error)]
#[error("run {run} is interrupted: {cause}")]
pub struct Interruption {
    /// The run whose commit has failed.
    pub run: RunId,
    /// The store's reason.
    pub cause: StoreError,
}

/// The result of a commit.
#[derive(Default)]
struct Committed {
    /// What is now durable. Its effects have yet to be performed.
    transition: Transition,
    /// The messages that have arrived meanwhile.
    inbox: Vec<InboxMessage>,
}

impl Driver {
    /// Stores a run with the starts of its first steps, or with none if it must wait for its turn.
    pub async fn start(self, pending: PendingRun) -> Result<Started, StoreError> {
        self.start_as_of(pending, None).await
    }

    /// Does the same as [`start`](Self::start). The run gets the events after the one numbered
    /// `events_after`, if that is given.
    pub async fn start_as_of(
        self,
        pending: PendingRun,
        events_after: Option<i64>,
    ) -> Result<Started, StoreError> {
        let mut run = pending.new_run();
        let makes_calls = !pending.plan.uses.capabilities.is_empty();
        let mut machine = Machine::admit(pending.header, &pending.kept, run.started_at);
        if makes_calls {
            self.refresh_policy(&mut machine);
        }
        let handover = Handover::new(&self, &pending.plan);
        machine.enter_run(pending.plan);

        let transition = self.take_transition(&mut machine).await?;
        let state = machine.state();
        // The events begin with the header and with what a fork keeps.
        let admission = &transition.events[..=pending.kept.len()];
        run.if_busy = if_busy(&state.header, admission)?;

        let mut context = EntryContext::default();
        let mut entry = transition_entry(&transition, state, &[], &mut context)?;
        entry.listening.events_after = events_after;

        // An admission returns no messages. So a run that may have some already is held until a
        // second entry has either fetched them or released it.
        let mut second_entry = None;
        if events_after.is_some() && !entry.listening.started.is_empty() {
            let nothing = Transition::default();
            second_entry = Some(transition_entry(&nothing, state, &[], &mut context)?);
            entry.status = Status::Running;
        }

        let lease = match admit_run(&*self.store, run, entry).await? {
            Admitted::New(lease) => lease,
            Admitted::Queued(run) => return Ok(Started::Queued(run)),
            Admitted::Known(run) => return Ok(Started::Known(run)),
        };
        let mut inbox = Ok(Vec::new());
        if let Some(entry) = second_entry {
            inbox = self.store.append(&lease, entry).await;
        }
        let status = match &inbox {
            Ok(messages) if messages.is_empty() => state.status(),
            _ => Status::Running,
        };
        let mut lease = LeaseGuard::new(&self.store, lease, status);
        lease.context = context;
        let inbox = inbox?;

        Ok(Started::New(Box::new(ActiveRun {
            lease,
            driver: self,
            handover,
            machine,
            makes_calls,
            has_turn: true,
            past: Vec::new(),
            committed: Committed { transition, inbox },
        })))
    }

    /// Gives the machine the current policy. This may look at the settings, so callers spare a run
    /// that makes no calls.
    fn refresh_policy(&self, machine: &mut Machine) {
        machine.set_policy(self.policy.current());
    }

    /// Answers `messages`, and makes all that has been decided durable.
    async fn commit(
        &self,
        lease: &mut LeaseGuard,
        machine: &mut Machine,
        messages: &[InboxMessage],
    ) -> Result<Committed, StoreError> {
        read_messages(machine, messages);
        let transition = self.take_transition(machine).await?;
        let entry = transition_entry(&transition, machine.state(), messages, &mut lease.context)?;
        let inbox = lease.append(entry).await?;
        Ok(Committed { transition, inbox })
    }

    /// Takes what has been decided, once each rollout that the run has reached has picked its
    /// version.
    async fn take_transition(&self, machine: &mut Machine) -> Result<Transition, StoreError> {
        while let Some((rollout, key)) = machine.pending_assignment() {
            let rollout = self.store.rollout(rollout).await?;
            let assignment = self.executor.assign(&rollout, &key);
            machine.decide(Signal::Assigned(assignment), Timestamp::now());
        }
        Ok(machine.take_transition())
    }
}
