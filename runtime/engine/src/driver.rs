//! The loop around the machine: decide, commit, and only then act.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use stipule_contracts::Digest;
use stipule_plan::Plan;
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet};

use crate::event::{self, Admission, Event, Fact};
use crate::executor::Setting;
use crate::record::{Run, StepResult};
use crate::rehearsal::{Shadow, Shadows};
use crate::store::{Admitted, Entry, Lease, Letter, NewRun, Request, StoreError};
use crate::trace::{Trace, Tracer};
use crate::{
    Effect, Executor, Launch, Machine, Observer, Path, Progress, RunId, RunState, Signal, Status, Store, Timestamp,
    Transition,
};

const INBOX_INTERVAL: Duration = Duration::from_millis(200);
const GRACE_FOR_WRITES: Duration = Duration::from_secs(3);

/// Tells drivers to abandon what is under way, and to leave their runs interrupted.
#[derive(Clone, Default)]
pub struct Stop(watch::Sender<bool>);

impl Stop {
    pub fn request(&self) {
        self.0.send_replace(true);
    }

    /// Lets later runs go ahead again.
    pub fn withdraw(&self) {
        self.0.send_replace(false);
    }

    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn requested(&self) {
        _ = self.0.subscribe().wait_for(|&requested| requested).await;
    }
}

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
    Ran(Box<Run>),
    /// A run with that key exists, and nothing was done.
    Known(RunId),
}

#[derive(Debug, thiserror::Error)]
pub enum DriveError {
    #[error(transparent)]
    NotStarted(#[from] StoreError),
    #[error("run {run} is interrupted: {cause}")]
    Interrupted { run: RunId, cause: StoreError },
}

impl Driver {
    /// Admits a run and drives it until it ends, waits or is stopped.
    pub async fn start(&self, launch: &Launch, input: Value, key: Option<Digest>) -> Result<Started, DriveError> {
        self.admit(launch, launch.admission(RunId::new(Timestamp::now()), input), &[], key).await
    }

    /// Starts a run with the input of `parent`, and with its results of the `kept` steps.
    pub async fn fork(&self, launch: &Launch, parent: &Run, kept: &[&str]) -> Result<Started, DriveError> {
        let admission = launch.admission(RunId::new(Timestamp::now()), parent.input.clone());
        let language = parent.language.clone().filter(|language| kept.contains(&language.step.top()));
        let kept: Vec<_> = kept.iter().filter_map(|name| Some((*name, parent.steps.get(*name)?))).collect();
        self.admit(launch, Admission { parent: Some(parent.id.clone()), language, ..admission }, &kept, None).await
    }

    async fn admit(
        &self,
        launch: &Launch,
        admission: Admission,
        kept: &[(&str, &StepResult)],
        key: Option<Digest>,
    ) -> Result<Started, DriveError> {
        let (id, now) = (admission.id.clone(), Timestamp::now());
        let mut machine = Machine::start(Arc::clone(&launch.plan), admission, kept, now);
        let first = self.take(&mut machine).await?;
        let (workflow, contents) = (launch.plan.name.clone(), Arc::clone(&launch.contents));
        let run = NewRun { id, workflow, started_at: now, key, shadow_of: None, contents };
        Ok(match self.store.admit(run, first.entry(&machine, &[])?).await? {
            Admitted::New(lease) => {
                Started::Ran(Box::new(self.drive(lease, machine, Vec::new(), first, Vec::new()).await?))
            }
            Admitted::Known(run) => Started::Known(run),
        })
    }

    /// Drives a stored run on, and gives a failed one another try. Gives nothing if it has a driver.
    pub async fn resume(
        &self,
        run: &RunId,
        plan: Arc<Plan>,
        forced_model: Option<String>,
    ) -> Result<Option<Run>, DriveError> {
        self.take_over(run, |state| Machine::resume(plan, state, forced_model, Timestamp::now())).await
    }

    /// The same, for the sake of a letter: a run that has meanwhile failed stays failed.
    pub async fn deliver(
        &self,
        run: &RunId,
        plan: Arc<Plan>,
        forced_model: Option<String>,
    ) -> Result<Option<Run>, DriveError> {
        let open = |state: RunState| match state.status().has_ended() {
            true => Machine::new(state, Timestamp::now()),
            false => Machine::resume(plan, state, forced_model, Timestamp::now()),
        };
        self.take_over(run, open).await
    }

    async fn take_over(&self, run: &RunId, open: impl FnOnce(RunState) -> Machine) -> Result<Option<Run>, DriveError> {
        let Some(lease) = self.store.claim(run).await? else { return Ok(None) };
        let opened = async {
            let (state, past) = self.store.history(run).await?;
            let mut machine = open(state);
            let (first, inbox) = self.commit(&lease, &mut machine, self.store.inbox(run).await?).await?;
            Ok((machine, past, first, inbox))
        };
        match opened.await {
            Ok((machine, past, first, inbox)) => self.drive(lease, machine, past, first, inbox).await.map(Some),
            Err(cause) => Err(self.abandon(lease, cause).await),
        }
    }

    /// Asks for a run to be cancelled. If nobody drives it, that is done here, and needs no plan.
    pub async fn cancel(&self, run: &RunId, by: &str) -> Result<(), StoreError> {
        self.store.post(run, &Request::Cancel { by: by.to_owned() }).await?;
        while !self.store.inbox(run).await?.is_empty() {
            let Some(lease) = self.store.claim(run).await? else {
                tokio::time::sleep(INBOX_INTERVAL / 4).await;
                continue;
            };
            let (mut status, mut events) = (self.store.history(run).await?.0.status(), Vec::new());
            if !status.has_ended() {
                status = Status::Cancelled;
                events.push(Event {
                    at: Timestamp::now(),
                    path: Path::root(),
                    fact: Fact::Cancelled { by: by.to_owned() },
                });
            }
            let mut inbox = self.store.append(&lease, entry(&events, status, &[])?).await?;
            while !inbox.is_empty() {
                inbox = self.store.append(&lease, entry(&[], status, &inbox)?).await?;
            }
        }
        Ok(())
    }

    async fn drive(
        &self,
        lease: Lease,
        mut machine: Machine,
        past: Vec<Event>,
        committed: Transition,
        inbox: Vec<Letter>,
    ) -> Result<Run, DriveError> {
        let trace = self.tracer.as_ref().map(|tracer| tracer.follow(&lease.run, &past));
        drop(past);
        let mut shadows = Vec::new();
        let status = match self.carry_on(&lease, &mut machine, trace, committed, inbox, &mut shadows).await {
            Ok(status) => status,
            Err(cause) => return Err(self.abandon(lease, cause).await),
        };
        // Only now, so that they take no model's turn from the run.
        for shadow in shadows {
            self.cast(&lease.run, shadow).await;
        }
        Ok(Run::of(machine.state(), status))
    }

    async fn carry_on(
        &self,
        lease: &Lease,
        machine: &mut Machine,
        mut trace: Option<Box<dyn Trace>>,
        mut committed: Transition,
        mut inbox: Vec<Letter>,
        shadows: &mut Vec<Shadow>,
    ) -> Result<Status, StoreError> {
        // Dropping the set abandons whatever is still under way.
        let (mut under_way, mut give_up_at) = (JoinSet::new(), None);
        loop {
            (self.observer)(Progress::Committed { run: &lease.run, events: &committed.events });
            trace.iter_mut().for_each(|trace| trace.committed(&committed.events));
            shadows.append(&mut committed.shadows);
            let status = machine.state().status();
            if inbox.is_empty() && status != Status::Running {
                return Ok(status);
            }
            for effect in committed.effects.drain(..) {
                let (driver, traceparent) =
                    (self.clone(), trace.as_mut().and_then(|trace| introduce(&effect, &mut **trace)));
                under_way.spawn(async move {
                    let setting = Setting { observer: &driver.observer, cache: Some(&*driver.store) };
                    driver.executor.perform(effect, traceparent, setting).await
                });
            }
            while inbox.is_empty() {
                // A write that is given a moment to end need not be resolved by a person.
                if self.stop.is_requested() {
                    machine.wind_down();
                    if !machine.is_writing()
                        || *give_up_at.get_or_insert_with(|| Timestamp::now().after(GRACE_FOR_WRITES))
                            < Timestamp::now()
                    {
                        inbox = self.store.append(lease, Entry::of(Status::Interrupted)).await?;
                        if inbox.is_empty() {
                            return Ok(Status::Interrupted);
                        }
                        break;
                    }
                }
                if self.hear(machine, &mut under_way, give_up_at.is_none()).await? {
                    break;
                }
                inbox = self.store.inbox(&lease.run).await?;
            }
            (committed, inbox) = self.commit(lease, machine, inbox).await?;
        }
    }

    /// Waits a while for effects to end, and tells the machine of all that have, so that they share a commit.
    /// Says whether any had.
    async fn hear(
        &self,
        machine: &mut Machine,
        under_way: &mut JoinSet<Signal>,
        heeds_stop: bool,
    ) -> Result<bool, StoreError> {
        let first = tokio::select! {
            Some(ended) = under_way.join_next() => ended,
            () = self.stop.requested(), if heeds_stop => return Ok(false),
            () = tokio::time::sleep(INBOX_INTERVAL) => return Ok(false),
        };
        let crashed = |error: JoinError| StoreError::Unavailable(format!("an adapter crashed: {error}"));
        for ended in [first].into_iter().chain(std::iter::from_fn(|| under_way.try_join_next())) {
            machine.decide(ended.map_err(crashed)?, Timestamp::now());
        }
        Ok(true)
    }

    /// Answers `letters`, and makes durable all that has been decided. Gives that, and any newer letters.
    async fn commit(
        &self,
        lease: &Lease,
        machine: &mut Machine,
        letters: Vec<Letter>,
    ) -> Result<(Transition, Vec<Letter>), StoreError> {
        letters.iter().for_each(|letter| machine.decide(Signal::Asked(letter.request.clone()), Timestamp::now()));
        let transition = self.take(machine).await?;
        let inbox = self.store.append(lease, transition.entry(machine, &letters)?).await?;
        Ok((transition, inbox))
    }

    /// What has been decided, once each rollout that the run has reached has picked its version.
    async fn take(&self, machine: &mut Machine) -> Result<Transition, StoreError> {
        while let Some((rollout, key)) = machine.unassigned() {
            machine.decide(Signal::Assigned(self.store.rollout(rollout).await?.assign(&key)), Timestamp::now());
        }
        Ok(machine.take())
    }

    async fn abandon(&self, lease: Lease, cause: StoreError) -> DriveError {
        // If this fails too, the run shows as interrupted once the process has gone.
        _ = self.store.append(&lease, Entry::of(Status::Interrupted)).await;
        DriveError::Interrupted { run: lease.run, cause }
    }
}

/// Tells the trace of an effect, and gives the `traceparent` to send with it.
fn introduce(effect: &Effect, trace: &mut dyn Trace) -> Option<String> {
    match effect {
        Effect::Turn(turn) => trace.asking(&turn.path, &turn.request),
        Effect::Call { path, .. } => return trace.traceparent(path),
        Effect::Wake { .. } => {}
    }
    None
}

impl Transition {
    fn entry(&self, machine: &Machine, answered: &[Letter]) -> Result<Entry, StoreError> {
        Ok(Entry { samples: self.samples.clone(), ..entry(&self.events, machine.state().status(), answered)? })
    }
}

fn entry(events: &[Event], status: Status, answered: &[Letter]) -> Result<Entry, StoreError> {
    let events = (!events.is_empty()).then(|| event::encode(events)).transpose()?;
    Ok(Entry { events, status, read_up_to: answered.last().map(|letter| letter.number), samples: Vec::new() })
}
