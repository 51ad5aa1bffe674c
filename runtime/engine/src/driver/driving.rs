//! The loop around the machine: decide, commit, and only then act.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinError, JoinSet};

use super::{Driver, Interruption, LeaseGuard, entry};
use crate::event::Event;
use crate::executor::Setting;
use crate::record::Run;
use crate::rehearsal::Shadow;
use crate::store::{InboxMessage, StoreError};
use crate::trace::Trace;
use crate::{Effect, Machine, Progress, RunId, Signal, Status, Timestamp, Transition};

const INBOX_INTERVAL: Duration = Duration::from_millis(200);
/// Once a commit holds this much, further results wait for the next, so that no store has to refuse
/// it.
const FULL_COMMIT_BYTES: usize = 64 << 20;
const GRACE_FOR_WRITES: Duration = Duration::from_secs(3);

/// A run that is stored and claimed. Dropping this leaves it interrupted.
#[must_use]
pub struct ActiveRun {
    pub(super) driver: Driver,
    pub(super) hold: LeaseGuard,
    pub(super) machine: Machine,
    /// Whether the plan uses any capability, so that edits to policy matter to it.
    pub(super) makes_calls: bool,
    pub(super) past: Vec<Event>,
    /// The last commit, whose effects have yet to be performed.
    pub(super) committed: Transition,
    pub(super) inbox: Vec<InboxMessage>,
}

impl ActiveRun {
    pub fn id(&self) -> &RunId {
        self.hold.run()
    }

    /// The run as it stands.
    pub fn run(&self) -> Run {
        Run::of(self.machine.state(), self.machine.state().status())
    }

    /// Drives the run until it ends, waits or is stopped.
    pub async fn finish(mut self: Box<Self>) -> Result<Run, Interruption> {
        let mut shadows = Vec::new();
        let status = self
            .carry_on(&mut shadows)
            .await
            .map_err(|cause| Interruption {
                run: self.id().clone(),
                cause,
            })?;
        // Only now, so that they take no model's turn from the run.
        for shadow in shadows {
            self.driver.cast(self.hold.run(), shadow).await;
        }
        Ok(Run::of(self.machine.state(), status))
    }

    async fn carry_on(&mut self, shadows: &mut Vec<Shadow>) -> Result<Status, StoreError> {
        let Self {
            driver,
            hold,
            machine,
            makes_calls,
            past,
            committed,
            inbox,
        } = self;
        let mut trace = driver
            .tracer
            .as_ref()
            .map(|tracer| tracer.follow(hold.run(), past));
        *past = Vec::new();
        // Dropping the set abandons whatever is still under way.
        let (mut under_way, mut give_up_at) = (JoinSet::new(), None);
        loop {
            let Transition {
                events,
                effects,
                shadows: mut cast,
                ..
            } = std::mem::take(committed);
            (driver.observer)(Progress::Committed {
                run: hold.run(),
                events: &events,
            });
            trace.iter_mut().for_each(|trace| trace.committed(&events));
            drop(events);
            shadows.append(&mut cast);
            let status = machine.state().status();
            if inbox.is_empty() && status != Status::Running {
                return Ok(status);
            }
            for effect in effects {
                let traceparent = trace
                    .as_mut()
                    .and_then(|trace| introduce(&effect, &mut **trace));
                under_way.spawn(Box::pin(driver.perform(effect, traceparent)));
            }
            while inbox.is_empty() {
                // A write that is given a moment to end need not be resolved by a person.
                if driver.stop.is_requested() {
                    machine.wind_down();
                    let deadline =
                        *give_up_at.get_or_insert_with(|| Timestamp::now().after(GRACE_FOR_WRITES));
                    if !machine.is_writing() || deadline < Timestamp::now() {
                        machine.stop();
                        hold.append(entry(&machine.take_events(), Status::Interrupted, &[])?)
                            .await?;
                        return Ok(Status::Interrupted);
                    }
                }
                if let Some(first) = driver
                    .next_signal(&mut under_way, give_up_at.is_none())
                    .await
                {
                    driver.refresh_policy(machine, *makes_calls);
                    hear(machine, first, &mut under_way)?;
                    break;
                }
                // A write's result is worth waiting for, and the next commit will tell if the store
                // has gone.
                *inbox = driver.store.inbox(hold.run()).await.unwrap_or_default();
            }
            if !inbox.is_empty() {
                driver.refresh_policy(machine, *makes_calls);
            }
            (*committed, *inbox) = driver.commit(hold, machine, inbox).await?;
        }
    }
}

impl Driver {
    fn perform(
        &self,
        effect: Effect,
        traceparent: Option<String>,
    ) -> impl Future<Output = Signal> + use<> {
        let (executor, observer, store) = (
            Arc::clone(&self.executor),
            Arc::clone(&self.observer),
            Arc::clone(&self.store),
        );
        async move {
            executor
                .perform(
                    effect,
                    traceparent,
                    Setting {
                        observer: &observer,
                        cache: Some(&*store),
                    },
                )
                .await
        }
    }

    /// Waits a while for an effect to end.
    async fn next_signal(
        &self,
        under_way: &mut JoinSet<Signal>,
        heeds_stop: bool,
    ) -> Option<Result<Signal, JoinError>> {
        tokio::select! {
            biased;
            Some(ended) = under_way.join_next() => Some(ended),
            () = self.stop.requested(), if heeds_stop => None,
            () = tokio::time::sleep(INBOX_INTERVAL) => None,
        }
    }
}

/// Tells the machine of every effect that has ended, so that they share a commit.
fn hear(
    machine: &mut Machine,
    first: Result<Signal, JoinError>,
    under_way: &mut JoinSet<Signal>,
) -> Result<(), StoreError> {
    let size_before = machine.state().size;
    let mut next = Some(first);
    while let Some(ended) = next {
        let signal = ended
            .map_err(|error| StoreError::Unavailable(format!("an effect was lost: {error}")))?;
        machine.decide(signal, Timestamp::now());
        if machine.state().size - size_before > FULL_COMMIT_BYTES {
            break;
        }
        next = under_way.try_join_next();
    }
    Ok(())
}

/// Tells the trace of an effect, and gives the `traceparent` to send with it.
fn introduce(effect: &Effect, trace: &mut dyn Trace) -> Option<String> {
    match effect {
        Effect::Turn(turn) => trace.asking(&turn.path, &turn.request),
        Effect::Call { path, .. } => return trace.traceparent(path),
        Effect::Resolve { .. } | Effect::Wake { .. } => {}
    }
    None
}
