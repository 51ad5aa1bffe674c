//! Staying with a run that will go on soon: one that sleeps briefly, or whose queue is moving.
//!
//! Such a run has no driver meanwhile. So it does not matter if the caller gives up, or if another
//! process is the first to wake the run.

use std::sync::Arc;
use std::time::Duration;

use stipule_engine::record::Run;
use stipule_engine::{RunId, Status, Timestamp, WaitKind};
use stipule_workspace::{Notifier, Result};
use tokio::time::Instant;

use super::accepted::Accepted;
use super::follower::{RunFollower, USUAL_HANDOVER};
use super::scheduler::{BoundPlan, Scheduler};
use super::turns::{QueueState, QueueWatch};
use crate::changes::{Changes, sleep_until_if_set};

/// A caller who waits for a run's result stays for a sleep that ends within this time.
const MAX_SHORT_SLEEP: Duration = Duration::from_secs(60);

/// A run stays due while a relative has a driver, and is not claimed more often than this.
const PAUSE_AFTER_LOST_CLAIM: Duration = Duration::from_millis(50);

/// A queued run is told of its own turn at once, and looks at the holder only to notice a stall.
/// The further back it is, the less often it does so. Otherwise each commit of the holder would
/// cost a read for every run in the queue.
const PAUSE_PER_PLACE: Duration = Duration::from_millis(100);
const MAX_PAUSE_IN_QUEUE: Duration = Duration::from_secs(5);

/// Waits until a run is due, and then gets it a driver.
#[derive(Clone)]
pub struct RunWaiter {
    scheduler: Arc<dyn Scheduler>,
    queues: QueueWatch,
    /// The plan that the run was started with, which spares making its adapters again.
    plan: Option<BoundPlan>,
}

/// The end of a wait for a run.
pub enum Waited {
    /// The run can go on, and has no driver.
    Due,
    /// The run has ended, has lost its driver, or waits for something that may take long.
    AtRest(Box<Run>),
}

/// What one look at a run has found.
enum Sighting {
    Over(Waited),
    /// The run has changed while it was looked at.
    Changed,
    /// Something should happen by this time, if there is one.
    Pending(Option<Instant>),
}

/// What a waiter keeps from one look at a run to the next.
struct Watch<'a> {
    /// Who is told why the caller is kept waiting.
    notifier: &'a Notifier,
    changes: Changes,
    holder: Option<Holder>,
    /// When the workers were told that the run is due, for as long as it stays so.
    handed_over_at: Option<Instant>,
}

/// The run whose turn a queued run waits for.
struct Holder {
    run: RunId,
    changes: Changes,
    /// Its changes are not heeded before this time.
    ignored_until: Instant,
}

impl RunWaiter {
    pub(crate) fn new(scheduler: &Arc<dyn Scheduler>) -> Self {
        Self {
            scheduler: Arc::clone(scheduler),
            queues: QueueWatch::default(),
            plan: None,
        }
    }

    pub(crate) fn with_plan(&self, plan: BoundPlan) -> Self {
        Self {
            plan: Some(plan),
            ..self.clone()
        }
    }

    /// Returns whether a run that its driver has just let go of is worth waiting for.
    pub fn may_go_on_soon(run: &Run) -> bool {
        run.status == Status::Queued || short_sleep_end(run).is_some()
    }

    /// Returns once the run is due or at rest, or once this process is stopped. It drives nothing,
    /// and so is safe to cancel. A run that workers drive is never returned as due.
    pub async fn wait(&self, run: &RunId) -> Result<Waited> {
        // A server's log is not the place for what each of its requests waits for.
        self.watch(run, &Notifier::default()).await
    }

    async fn watch(&self, run: &RunId, notifier: &Notifier) -> Result<Waited> {
        let follower = self.follower();
        let mut watch = Watch {
            notifier,
            changes: follower.history.subscribe(run).await,
            holder: None,
            handed_over_at: None,
        };

        loop {
            let mut look_again_at = None;
            match self.look(run, &mut watch).await {
                Ok(Sighting::Over(waited)) => return Ok(waited),
                Ok(Sighting::Changed) => continue,
                Ok(Sighting::Pending(until)) => look_again_at = until,
                Err(error) => {
                    follower.tolerate_outage(run, error)?;
                    watch.changes.retry_soon();
                }
            }

            tokio::select! {
                () = follower.next_change(&mut watch.changes) => {}
                () = next_change_of(&mut watch.holder) => {}
                () = sleep_until_if_set(look_again_at) => {}
            }
        }
    }

    /// Becomes the driver of a run that is due. Returns nothing if another process has been
    /// quicker.
    pub async fn pick_up(&self, run: &RunId) -> Result<Option<Accepted>> {
        let accepted = self.scheduler.pick_up(run, self.plan.clone()).await?;
        if accepted.is_none() {
            tokio::time::sleep(PAUSE_AFTER_LOST_CLAIM).await;
        }
        Ok(accepted)
    }

    /// Returns the run once it is at rest, and drives it whenever it is due until then.
    pub(crate) async fn see_through(&self, id: &RunId) -> Result<Run> {
        let notifier = &self.follower().notifier;
        loop {
            if let Waited::AtRest(run) = self.watch(id, notifier).await? {
                return Ok(*run);
            }
            if let Some(accepted) = self.pick_up(id).await? {
                let run = accepted.drive().await?;
                if !Self::may_go_on_soon(&run) {
                    return Ok(run);
                }
            }
        }
    }

    fn follower(&self) -> &RunFollower {
        self.scheduler.follower()
    }

    async fn look(&self, id: &RunId, watch: &mut Watch<'_>) -> Result<Sighting> {
        let follower = self.follower();

        // The inbox is read first, since a driver claims a run before it empties the inbox.
        let has_messages = follower.history.has_messages(id).await?;
        let run = follower.history.run(id).await?;
        if follower.stop.is_requested() {
            return Ok(at_rest(run));
        }

        match run.status {
            Status::Waiting if has_messages || is_overdue(&run) => self.on_due(id, watch).await,
            Status::Waiting => {
                watch.handed_over_at = None;
                if short_sleep_end(&run).is_none() {
                    return Ok(at_rest(run));
                }
                watch.notifier.waiting_for("the end of a `sleep`");
                Ok(Sighting::Pending(first_deadline(&run).map(instant_of)))
            }
            Status::Queued => self.on_queued(run, watch).await,
            Status::Running | Status::Interrupted => {
                watch.handed_over_at = None;
                let run = follower.wait_until_at_rest(id).await?;
                match run.status {
                    Status::Waiting | Status::Queued => Ok(Sighting::Changed),
                    _ => Ok(at_rest(run)),
                }
            }
            _ => Ok(at_rest(run)),
        }
    }

    async fn on_queued(&self, run: Run, watch: &mut Watch<'_>) -> Result<Sighting> {
        let follower = self.follower();
        let (holder, until, ahead) = match self.queues.state(follower, &run.id).await? {
            QueueState::HasTurn => return self.on_due(&run.id, watch).await,
            QueueState::Stalled => return Ok(at_rest(run)),
            QueueState::Moving {
                holder,
                until,
                ahead,
            } => (holder, until, ahead),
        };
        let what = "an earlier run with the same `concurrency` key";
        watch.notifier.waiting_for(what);

        let pause = PAUSE_PER_PLACE.mul_f64(ahead as f64 + 1.0);
        let ignored_until = Instant::now() + pause.min(MAX_PAUSE_IN_QUEUE);
        if let Some(known) = &mut watch.holder
            && known.run == holder
        {
            known.ignored_until = ignored_until;
            let until = until.map(|until| until.max(ignored_until));
            return Ok(Sighting::Pending(until));
        }

        // The holder may have changed before this subscription, so it needs another look.
        watch.holder = Some(Holder {
            changes: follower.history.subscribe(&holder).await,
            run: holder,
            ignored_until,
        });
        Ok(Sighting::Pending(Some(ignored_until)))
    }

    async fn on_due(&self, run: &RunId, watch: &mut Watch<'_>) -> Result<Sighting> {
        let follower = self.follower();
        if !follower.expects_workers {
            return Ok(Sighting::Over(Waited::Due));
        }

        if watch.handed_over_at.is_none() {
            self.scheduler.announce(run).await;
        }
        let explain_at = *watch.handed_over_at.get_or_insert_with(Instant::now) + USUAL_HANDOVER;
        if Instant::now() < explain_at {
            return Ok(Sighting::Pending(Some(explain_at)));
        }
        follower.explain_missing_worker();
        Ok(Sighting::Pending(None))
    }
}

fn at_rest(run: Run) -> Sighting {
    Sighting::Over(Waited::AtRest(Box::new(run)))
}

async fn next_change_of(holder: &mut Option<Holder>) {
    let Some(holder) = holder else {
        return std::future::pending().await;
    };
    tokio::time::sleep_until(holder.ignored_until).await;
    holder.changes.changed().await;
}

/// Returns the earliest deadline of a run that can do nothing but wait.
pub fn first_deadline(run: &Run) -> Option<Timestamp> {
    if run.status != Status::Waiting {
        return None;
    }
    run.waiting.iter().filter_map(|wait| wait.expires_at).min()
}

/// Returns the end of a waiting run's first sleep, if that is soon or has passed.
pub(super) fn short_sleep_end(run: &Run) -> Option<Timestamp> {
    if run.status != Status::Waiting {
        return None;
    }
    let timers = run
        .waiting
        .iter()
        .filter(|wait| wait.kind == WaitKind::Timer);
    let end = timers.filter_map(|wait| wait.expires_at).min()?;
    (end <= Timestamp::now().after(MAX_SHORT_SLEEP)).then_some(end)
}

pub(super) fn is_overdue(run: &Run) -> bool {
    first_deadline(run).is_some_and(|deadline| deadline <= Timestamp::now())
}

/// Converts a time that is near to the clock of timers. A time that has passed becomes now.
pub(super) fn instant_of(time: Timestamp) -> Instant {
    Instant::now() + time.since(Timestamp::now())
}
