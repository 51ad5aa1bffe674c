//! The loop around the machine: decide, commit, and only then act.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinError, JoinSet};

use super::entries::{events_entry, read_external_events};
use super::{Committed, Driver, Handover, Interruption, LeaseGuard};
use crate::event::Event;
use crate::executor::EffectContext;
use crate::record::Run;
use crate::store::{StoreError, Subscription, Topic};
use crate::trace::Trace;
use crate::{Effect, Machine, Progress, RunId, Signal, Status, Timestamp};

/// Once a commit holds this much, further results wait for the next, so that no store has to refuse
/// it.
const FULL_COMMIT_BYTES: usize = 64 << 20;

/// How long a stopped run waits for its writes. A write that ends in this time need not be resolved
/// by a person.
const GRACE_FOR_WRITES: Duration = Duration::from_secs(3);

/// A timer that is this close may fire before the next commit.
const IMMINENT: Duration = Duration::from_secs(1);

/// A run that is stored and claimed. Dropping this leaves it interrupted.
#[must_use]
pub struct ActiveRun {
    pub(super) driver: Driver,
    pub(super) lease: LeaseGuard,
    pub(super) machine: Machine,
    pub(super) handover: Handover,
    /// Whether the plan uses any capability, so that edits to policy matter to it.
    pub(super) makes_calls: bool,
    /// Whether the run may do any work. If not, it has been released already.
    pub(super) has_turn: bool,
    /// The events of earlier drivers, which the trace starts from.
    pub(super) past: Vec<Event>,
    /// The last commit, whose effects have yet to be performed.
    pub(super) committed: Committed,
}

/// What a driver waits on between two commits.
#[derive(Default)]
struct WakeSources {
    /// Dropping the set abandons whatever is still under way.
    effects: JoinSet<Signal>,
    /// The subscription to the run's inbox. A run that never waits is spared it.
    messages: Option<Subscription>,
    /// The end of the grace for writes, once the driver has been asked to stop.
    give_up_at: Option<Timestamp>,
}

/// What a driver does after it has waited.
enum Next {
    Commit,
    Stop,
}

impl ActiveRun {
    /// Returns the run's id.
    pub fn id(&self) -> &RunId {
        self.lease.run()
    }

    /// Returns the run's record as of the last commit.
    pub fn record(&self) -> Run {
        Run::from_state(self.machine.state(), self.status())
    }

    fn status(&self) -> Status {
        let status = self.machine.state().status();
        if self.has_turn || status.has_ended() {
            status
        } else {
            Status::Queued
        }
    }

    /// Drives the run until it ends, waits or is stopped.
    pub async fn finish(mut self: Box<Self>) -> Result<Run, Interruption> {
        let status = match self.drive().await {
            Ok(status) => status,
            Err(cause) => {
                let run = self.id().clone();
                return Err(Interruption { run, cause });
            }
        };
        Ok(Run::from_state(self.machine.state(), status))
    }

    async fn drive(&mut self) -> Result<Status, StoreError> {
        if !self.has_turn {
            return Ok(self.status());
        }
        let mut trace = self.start_trace();
        let mut sources = WakeSources::default();

        loop {
            self.report_events(&mut trace);
            self.handover.take_from(&mut self.committed.transition);

            let status = self.machine.state().status();
            if self.committed.inbox.is_empty() && status != Status::Running {
                return Ok(status);
            }
            self.spawn_effects(&mut sources.effects, &mut trace);

            if let Next::Stop = self.wait(&mut sources).await? {
                self.stop().await?;
                return Ok(Status::Interrupted);
            }
            let messages = &self.committed.inbox;
            let commit = self
                .driver
                .commit(&mut self.lease, &mut self.machine, messages);
            self.committed = commit.await?;
        }
    }

    fn start_trace(&mut self) -> Option<Box<dyn Trace>> {
        let past = std::mem::take(&mut self.past);
        let tracer = self.driver.tracer.as_ref()?;
        Some(tracer.follow(self.lease.run(), &past))
    }

    /// Tells the observer and the trace of the last commit's events, and frees them.
    fn report_events(&mut self, trace: &mut Option<Box<dyn Trace>>) {
        let events = std::mem::take(&mut self.committed.transition.events);
        (self.driver.observer)(Progress::Committed {
            run: self.lease.run(),
            events: &events,
        });
        self.lease.context.report_decisions(&self.driver.observer);
        if let Some(trace) = trace {
            trace.committed(&events);
        }
    }

    fn spawn_effects(&mut self, tasks: &mut JoinSet<Signal>, trace: &mut Option<Box<dyn Trace>>) {
        for effect in std::mem::take(&mut self.committed.transition.effects) {
            let traceparent = match trace {
                Some(trace) => trace_effect(&effect, &mut **trace),
                None => None,
            };
            tasks.spawn(Box::pin(self.driver.perform(effect, traceparent)));
        }
    }

    /// Waits until an effect has ended, a message has arrived, or the run is to stop.
    async fn wait(&mut self, sources: &mut WakeSources) -> Result<Next, StoreError> {
        while self.committed.inbox.is_empty() {
            let mut grace = None;
            if self.driver.stop.is_requested() {
                self.machine.wind_down();
                let now = Timestamp::now();
                let give_up_at = *sources
                    .give_up_at
                    .get_or_insert(now.after(GRACE_FOR_WRITES));
                if !self.machine.is_writing() || give_up_at <= now {
                    return Ok(Next::Stop);
                }
                grace = Some(give_up_at.since(now));
            }

            if let Some(first) = self
                .driver
                .next_result(self.lease.run(), sources, grace)
                .await
            {
                self.refresh_policy();
                self.read_events_before_deadline().await?;
                self.apply_results(first, &mut sources.effects)?;
                return Ok(Next::Commit);
            }

            // An error is ignored, because a write's result is worth waiting for, and the next
            // commit will tell if the store has gone.
            let inbox = self.driver.store.inbox(self.lease.run()).await;
            self.committed.inbox = inbox.unwrap_or_default();
        }

        self.refresh_policy();
        Ok(Next::Commit)
    }

    /// Reads the inbox if a wait for an event may be about to time out. Another process may have
    /// sent the event in time, and this one not have noticed yet.
    async fn read_events_before_deadline(&mut self) -> Result<(), StoreError> {
        if self.lease.context.listeners.is_empty() {
            return Ok(());
        }
        let soon = Timestamp::now().after(IMMINENT);
        if self.machine.state().wake_at().is_some_and(|at| at <= soon) {
            self.committed.inbox = self.driver.store.inbox(self.lease.run()).await?;
            read_external_events(&mut self.machine, &self.committed.inbox);
        }
        Ok(())
    }

    /// Gives the machine the result of every effect that has ended, so that they share a commit.
    fn apply_results(
        &mut self,
        first: Result<Signal, JoinError>,
        effects: &mut JoinSet<Signal>,
    ) -> Result<(), StoreError> {
        let size_before = self.machine.state().size;
        let mut next = Some(first);
        while let Some(result) = next {
            let signal = result.map_err(|error| {
                StoreError::Unavailable(format!("a task of the run stopped unexpectedly: {error}"))
            })?;
            self.machine.decide(signal, Timestamp::now());

            if self.machine.state().size - size_before > FULL_COMMIT_BYTES {
                break;
            }
            next = effects.try_join_next();
        }
        Ok(())
    }

    /// Records that the run was stopped, and releases it.
    async fn stop(&mut self) -> Result<(), StoreError> {
        tracing::debug!(run = %self.id(), "stopping a run");
        self.machine.stop();
        let events = self.machine.take_events();
        let state = self.machine.state();
        let context = &mut self.lease.context;
        let entry = events_entry(&events, state, Status::Interrupted, &[], context)?;
        self.lease.append(entry).await?;
        Ok(())
    }

    fn refresh_policy(&mut self) {
        if self.makes_calls {
            self.driver.refresh_policy(&mut self.machine);
        }
    }
}

impl Driver {
    fn perform(
        &self,
        effect: Effect,
        traceparent: Option<String>,
    ) -> impl Future<Output = Signal> + use<> {
        let executor = Arc::clone(&self.executor);
        let observer = Arc::clone(&self.observer);
        let store = Arc::clone(&self.store);
        async move {
            let context = EffectContext {
                observer: &observer,
                cache: Some(&*store),
            };
            executor.perform(effect, traceparent, context).await
        }
    }

    /// Waits for an effect to end. Returns nothing if there may be a message, if the run is asked
    /// to stop, or if a stopping run's `grace` is over.
    async fn next_result(
        &self,
        run: &RunId,
        sources: &mut WakeSources,
        grace: Option<Duration>,
    ) -> Option<Result<Signal, JoinError>> {
        let subscribe = || self.store.subscribe(Topic::Inbox(run.clone()));
        let messages = sources.messages.get_or_insert_with(subscribe);
        let stop = async {
            match grace {
                Some(grace) => tokio::time::sleep(grace).await,
                None => self.stop.requested().await,
            }
        };
        tokio::select! {
            biased;
            Some(result) = sources.effects.join_next() => Some(result),
            () = stop => None,
            () = messages.changed() => None,
        }
    }
}

/// Tells the trace of an effect, and returns the `traceparent` to send with it.
fn trace_effect(effect: &Effect, trace: &mut dyn Trace) -> Option<String> {
    match effect {
        Effect::Turn(turn) => {
            trace.turn_starting(&turn.path, &turn.request);
            None
        }
        Effect::Call { path, .. } => trace.traceparent(path),
        Effect::Resolve { .. } | Effect::ReadText(_) | Effect::Wake { .. } => None,
    }
}
