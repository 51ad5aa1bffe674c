//! Becoming a run's driver, by admitting it or by taking it over.

mod driving;
mod hold;
mod planless;

use std::sync::Arc;

use stipule_plan::Plan;

pub use self::driving::Driving;
use self::hold::Hold;
use crate::event::{self, Event};
use crate::rehearsal::Shadows;
use crate::store::{Admitted, Entry, Letter, StoreError};
use crate::trace::Tracer;
use crate::{Executor, Machine, Observer, Opening, RunId, Signal, Status, Stop, Store, Timestamp, Transition};

#[derive(Clone)]
pub struct Driver {
    pub store: Arc<dyn Store>,
    pub executor: Arc<Executor>,
    pub observer: Observer,
    pub tracer: Option<Arc<dyn Tracer>>,
    pub stop: Stop,
    pub shadows: Shadows,
}

pub enum Started {
    New(Box<Driving>),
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
    pub async fn start(self, opening: Opening) -> Result<Started, StoreError> {
        let run = opening.new_run();
        let mut machine = Machine::start(opening.plan, opening.admission, &opening.kept, run.started_at);
        let first = self.take(&mut machine).await?;
        Ok(match self.store.admit(run, first.entry(&machine, &[])?).await? {
            Admitted::New(lease) => {
                let (hold, past, inbox) = (Hold::new(&self.store, lease), Vec::new(), Vec::new());
                Started::New(Box::new(Driving { driver: self, hold, machine, past, committed: first, inbox }))
            }
            Admitted::Known(run) => Started::Known(run),
        })
    }

    /// Claims a stored run, and answers its letters. Gives nothing if it has a driver.
    pub async fn take_over(
        self,
        run: &RunId,
        plan: Arc<Plan>,
        forced_model: Option<String>,
        if_failed: IfFailed,
    ) -> Result<Option<Box<Driving>>, StoreError> {
        let Some(lease) = self.store.claim(run).await? else { return Ok(None) };
        let mut hold = Hold::new(&self.store, lease);
        let ((state, past), letters) = (self.store.history(run).await?, self.store.inbox(run).await?);

        let mut machine = match state.status().has_ended() && if_failed == IfFailed::Leave {
            true => Machine::new(state, Timestamp::now()),
            false => Machine::resume(plan, state, forced_model, Timestamp::now()),
        };
        let (committed, inbox) = self.commit(&mut hold, &mut machine, &letters).await?;
        Ok(Some(Box::new(Driving { driver: self, hold, machine, past, committed, inbox })))
    }

    /// Answers `letters`, and makes durable all that has been decided. Gives that, and any newer letters.
    async fn commit(
        &self,
        hold: &mut Hold,
        machine: &mut Machine,
        letters: &[Letter],
    ) -> Result<(Transition, Vec<Letter>), StoreError> {
        letters.iter().for_each(|letter| machine.decide(Signal::Asked(letter.request.clone()), Timestamp::now()));
        let transition = self.take(machine).await?;
        let inbox = hold.append(transition.entry(machine, letters)?).await?;
        Ok((transition, inbox))
    }

    /// What has been decided, once each rollout that the run has reached has picked its version.
    async fn take(&self, machine: &mut Machine) -> Result<Transition, StoreError> {
        while let Some((rollout, key)) = machine.unassigned() {
            machine.decide(Signal::Assigned(self.store.rollout(rollout).await?.assign(&key)), Timestamp::now());
        }
        Ok(machine.take())
    }
}

impl Transition {
    fn entry(&self, machine: &Machine, answered: &[Letter]) -> Result<Entry, StoreError> {
        let (status, samples) = (machine.state().status(), self.samples.clone());
        Ok(Entry { samples, wake_at: machine.state().first_expiry(), ..entry(&self.events, status, answered)? })
    }
}

fn entry(events: &[Event], status: Status, answered: &[Letter]) -> Result<Entry, StoreError> {
    let events = (!events.is_empty()).then(|| event::encode(events)).transpose()?;
    Ok(Entry { events, read_up_to: answered.last().map(|letter| letter.number), ..Entry::of(status) })
}
