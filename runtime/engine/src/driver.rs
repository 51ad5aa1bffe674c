//! The loop around the machine: decide, commit, and only then act.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use stipule_contracts::Digest;
use stipule_plan::Plan;
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet};

use crate::event::{self, Event, Fact};
use crate::record::Run;
use crate::store::{Admitted, Entry, Lease, Letter, NewRun, Request, StoreError};
use crate::{Executor, Launch, Machine, Observer, Path, Progress, RunId, Signal, Status, Store, Timestamp, Transition};

const INBOX_INTERVAL: Duration = Duration::from_millis(200);

/// Tells drivers to abandon what is under way, and to leave their runs interrupted.
#[derive(Clone, Default)]
pub struct Stop(watch::Sender<bool>);

impl Stop {
    pub fn request(&self) {
        self.0.send_replace(true);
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
    pub stop: Stop,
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
    /// Admits a run and drives it until it ends or is stopped.
    pub async fn start(&self, launch: &Launch, input: Value, key: Option<Digest>) -> Result<Started, DriveError> {
        let now = Timestamp::now();
        let mut machine = Machine::start(Arc::clone(&launch.plan), launch.admission(input), now);
        let first = machine.take();
        let (workflow, contents) = (launch.plan.name.clone(), Arc::clone(&launch.contents));
        let run = NewRun { id: RunId::new(now), workflow, started_at: now, key, contents };
        Ok(match self.store.admit(run, entry(&first.events, machine.state().status(), &[])?).await? {
            Admitted::New(lease) => Started::Ran(Box::new(self.drive(lease, machine, first, Vec::new()).await?)),
            Admitted::Known(run) => Started::Known(run),
        })
    }

    /// Drives a stored run on. Gives nothing if it has a driver.
    pub async fn resume(
        &self,
        run: &RunId,
        plan: Arc<Plan>,
        forced_model: Option<String>,
    ) -> Result<Option<Run>, DriveError> {
        let Some(lease) = self.store.claim(run).await? else { return Ok(None) };
        let opened = async {
            let (state, _) = self.store.history(run).await?;
            let mut machine = Machine::resume(plan, state, forced_model, Timestamp::now());
            let (first, inbox) = self.commit(&lease, &mut machine, self.store.inbox(run).await?).await?;
            Ok((machine, first, inbox))
        };
        match opened.await {
            Ok((machine, first, inbox)) => self.drive(lease, machine, first, inbox).await.map(Some),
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
        committed: Transition,
        inbox: Vec<Letter>,
    ) -> Result<Run, DriveError> {
        match self.carry_on(&lease, &mut machine, committed, inbox).await {
            Ok(status) => Ok(Run::of(lease.run, machine.state(), status)),
            Err(cause) => Err(self.abandon(lease, cause).await),
        }
    }

    async fn carry_on(
        &self,
        lease: &Lease,
        machine: &mut Machine,
        mut committed: Transition,
        mut inbox: Vec<Letter>,
    ) -> Result<Status, StoreError> {
        // Dropping the set abandons whatever is still under way.
        let mut under_way = JoinSet::new();
        loop {
            (self.observer)(Progress::Committed { run: &lease.run, events: &committed.events });
            let status = machine.state().status();
            if inbox.is_empty() {
                if status != Status::Running {
                    return Ok(status);
                }
                if self.stop.is_requested() {
                    inbox = self.store.append(lease, entry(&[], Status::Interrupted, &[])?).await?;
                    if inbox.is_empty() {
                        return Ok(Status::Interrupted);
                    }
                }
            }
            for effect in committed.effects {
                under_way.spawn(Arc::clone(&self.executor).perform(effect));
            }
            while inbox.is_empty() && !self.hear(machine, &mut under_way).await? {
                inbox = self.store.inbox(&lease.run).await?;
            }
            (committed, inbox) = self.commit(lease, machine, inbox).await?;
        }
    }

    /// Waits a while for effects to end, and tells the machine of all that have, so that they share a commit.
    /// Says whether there is now something to act on.
    async fn hear(&self, machine: &mut Machine, under_way: &mut JoinSet<Signal>) -> Result<bool, StoreError> {
        let first = tokio::select! {
            Some(ended) = under_way.join_next() => ended,
            () = self.stop.requested() => return Ok(true),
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
        for Letter { request: Request::Cancel { by }, .. } in &letters {
            machine.decide(Signal::Cancel { by: by.clone() }, Timestamp::now());
        }
        let transition = machine.take();
        let inbox = self.store.append(lease, entry(&transition.events, machine.state().status(), &letters)?).await?;
        Ok((transition, inbox))
    }

    async fn abandon(&self, lease: Lease, cause: StoreError) -> DriveError {
        // If this fails too, the run shows as interrupted once the process has gone.
        _ = self.store.append(&lease, Entry { events: None, status: Status::Interrupted, read_up_to: None }).await;
        DriveError::Interrupted { run: lease.run, cause }
    }
}

fn entry(events: &[Event], status: Status, answered: &[Letter]) -> Result<Entry, StoreError> {
    let events = (!events.is_empty()).then(|| event::encode(events)).transpose()?;
    Ok(Entry { events, status, read_up_to: answered.last().map(|letter| letter.number) })
}
