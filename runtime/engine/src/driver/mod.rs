//! Becoming a run's driver, by admitting it or by taking it over.

mod driving;
mod forks;
mod hold;
mod planless;
mod takeover;

use std::sync::Arc;

use stipule_plan::policy::Policy;

pub use self::driving::ActiveRun;
pub use self::forks::Relatives;
use self::hold::LeaseGuard;
pub use self::takeover::Takeover;
use crate::event::{self, Event};
use crate::rehearsal::Shadows;
use crate::store::{Admitted, Entry, InboxMessage, StoreError};
use crate::trace::Tracer;
use crate::{
    Executor, Machine, Observer, PendingRun, RunId, Signal, Status, Stop, Store, Timestamp,
    Transition,
};

#[derive(Clone)]
pub struct Driver {
    pub store: Arc<dyn Store>,
    pub executor: Arc<Executor>,
    pub policy: Arc<dyn PolicySource>,
    pub observer: Observer,
    pub tracer: Option<Arc<dyn Tracer>>,
    pub stop: Stop,
    pub shadows: Shadows,
}

/// Keeps drivers up with edits to policy.
pub trait PolicySource: Send + Sync {
    /// Returns the policy of this moment, or nothing while every plan's own is current.
    /// It is asked before each round of decisions, so it must be quick.
    fn current(&self) -> Option<Arc<Policy>>;
}

pub enum Started {
    New(Box<ActiveRun>),
    /// A run with that key exists, and nothing was done.
    Known(RunId),
}

/// What becomes of a failed run that is taken over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfFailed {
    TryAgain,

    Leave,
}

/// A commit has failed. Whatever was committed before it stands.
#[derive(Debug, thiserror::Error)]
#[error("run {run} is interrupted: {cause}")]
pub struct Interruption {
    pub run: RunId,
    pub cause: StoreError,
}

impl Driver {
    /// Stores a run with the starts of its first steps.
    pub async fn start(self, opening: PendingRun) -> Result<Started, StoreError> {
        let run = opening.new_run();
        let mut machine = Machine::admit(opening.admission, &opening.kept, run.started_at);
        let makes_calls = !opening.plan.uses.capabilities.is_empty();
        self.refresh_policy(&mut machine, makes_calls);
        machine.enter_run(opening.plan);

        let first = self.take(&mut machine).await?;
        Ok(
            match self.store.admit(run, first.entry(&machine, &[])?).await? {
                Admitted::New(lease) => {
                    let driving = ActiveRun {
                        hold: LeaseGuard::new(&self.store, lease),
                        driver: self,
                        machine,
                        makes_calls,
                        past: Vec::new(),
                        committed: first,
                        inbox: Vec::new(),
                    };
                    Started::New(Box::new(driving))
                }
                Admitted::Known(run) => Started::Known(run),
            },
        )
    }

    /// A run that makes no calls is spared the look at the settings.
    fn refresh_policy(&self, machine: &mut Machine, makes_calls: bool) {
        if makes_calls {
            machine.set_policy(self.policy.current());
        }
    }

    /// Answers `letters`, and makes durable all that has been decided. Gives that, and any newer
    /// letters.
    async fn commit(
        &self,
        hold: &mut LeaseGuard,
        machine: &mut Machine,
        letters: &[InboxMessage],
    ) -> Result<(Transition, Vec<InboxMessage>), StoreError> {
        read_letters(machine, letters);
        let transition = self.take(machine).await?;
        let inbox = hold.append(transition.entry(machine, letters)?).await?;
        Ok((transition, inbox))
    }

    /// What has been decided, once each rollout that the run has reached has picked its version.
    async fn take(&self, machine: &mut Machine) -> Result<Transition, StoreError> {
        while let Some((rollout, key)) = machine.unassigned() {
            machine.decide(
                Signal::Assigned(self.store.rollout(rollout).await?.assign(&key)),
                Timestamp::now(),
            );
        }
        Ok(machine.take())
    }
}

impl Transition {
    fn entry(&self, machine: &Machine, answered: &[InboxMessage]) -> Result<Entry, StoreError> {
        let (status, samples) = (machine.state().status(), self.samples.clone());
        Ok(Entry {
            samples,
            wake_at: machine.state().first_expiry(),
            ..entry(&self.events, status, answered)?
        })
    }
}

fn read_letters(machine: &mut Machine, letters: &[InboxMessage]) {
    for letter in letters {
        machine.decide(Signal::Asked(letter.request.clone()), Timestamp::now());
    }
}

fn entry(events: &[Event], status: Status, answered: &[InboxMessage]) -> Result<Entry, StoreError> {
    let events = (!events.is_empty())
        .then(|| event::encode(events))
        .transpose()?;
    Ok(Entry {
        events,
        read_up_to: answered.last().map(|letter| letter.number),
        ..Entry::of(status)
    })
}
