//! Driving the runs that Temporal places on this process.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt, stream};
use stipule_engine::dispatch::RunWorker;
use stipule_engine::record::Run;
use stipule_engine::{RunId, Status, Stop, Timestamp};
use stipule_source::FileTimes;
use stipule_workspace::{Error, ErrorKind, Result, Workspace};
use tokio::sync::Notify;

use crate::blocking::blocking;
use crate::events::expiry::expire_old_records;
use crate::notices::NoticeSender;
use crate::runs::claim_backoff::ClaimBackoff;
use crate::runs::control::Runs;
use crate::runs::follower::has_driver;
use crate::runs::recovery::DueRuns;
use crate::runs::waiter::first_deadline;
use crate::services::Services;

/// How often `stipule.yaml` is looked at.
const SETTINGS_INTERVAL: Duration = Duration::from_secs(1);
/// How long Temporal waits before it places a run again whose commit has failed here.
const RETRY_AFTER_INTERRUPTION: Duration = Duration::from_secs(1);
/// The same for a run that this worker cannot drive, because it lacks a key, say.
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(4);
const MAX_DUE_RUNS_AT_ONCE: usize = 256;
const CONCURRENT_HANDOVERS: usize = 8;

/// How a worker runs.
#[derive(Clone, Copy, Debug)]
pub struct WorkerOptions {
    /// How many runs it drives at once.
    pub max_runs: usize,
    /// How long runs may go on once a shutdown has begun. Other workers then take them over.
    pub drain: Duration,
}

impl Default for WorkerOptions {
    fn default() -> Self {
        Self {
            max_runs: 256,
            drain: Duration::from_secs(5),
        }
    }
}

/// Drives runs until `shutdown`. It reads `stipule.yaml`, and takes workflows and skills from the
/// store.
pub async fn run_worker(
    services: &Services,
    options: WorkerOptions,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let Some(dispatcher) = services.backend().dispatcher().await? else {
        let message = "a worker needs Temporal, and `stipule.yaml` names no `engine`";
        return Err(Error::not_configured(message).with_help(
            "add `engine: {temporal: {address: \"127.0.0.1:7233\"}}`, or use `stipule serve` to \
             run workflows on one machine",
        ));
    };

    let settings_times = Arc::default();
    let workspace = load_settings(services, &settings_times).await?;
    let worker = Arc::new(Worker {
        frozen: RwLock::new(services.frozen_on(&workspace)),
        notices: services.notices().sender(&workspace, None),
        services: services.clone(),
        turn_freed: Notify::new(),
    });
    let cluster_runs = services.runs().await?;
    services.backend().check_reachable().await?;
    services.notifier().note(&format!(
        "taking runs from {}",
        dispatcher.check_connection().await?
    ));

    let shutdown = shutdown.shared();
    let work = async {
        let closing = Box::pin(shutdown.clone());
        dispatcher
            .work(worker.clone(), options.max_runs, closing)
            .await?;
        services.wait_for_follow_ups().await;
        Ok(())
    };
    let upkeep_then_drain = async {
        tokio::select! {
            () = shutdown.clone() => services.notifier().note("draining"),
            () = worker.follow_settings(settings_times) => {}
            () = hand_over_due_runs(services, &cluster_runs, &worker.turn_freed) => {}
            () = expire_old_records(services) => {}
            () = services.adopt_follow_ups(|| worker.frozen()) => {}
        }
        tokio::time::sleep(options.drain).await;
        services.stop().request();
        tokio::time::sleep(Stop::MAX_DELAY).await;
    };

    tokio::select! {
        result = work => result,
        () = upkeep_then_drain => Ok(()),
        () = worker.notices.run() => Ok(()),
    }
}

struct Worker {
    services: Services,
    /// The services under the last `stipule.yaml` that had no mistakes.
    frozen: RwLock<Services>,
    notices: NoticeSender,
    /// Says that a run has ended here which may have had others queued behind it.
    turn_freed: Notify,
}

impl Worker {
    fn frozen(&self) -> Services {
        let frozen = self.frozen.read().unwrap_or_else(PoisonError::into_inner);
        frozen.clone()
    }

    /// Reloads `stipule.yaml` whenever it changes. It never returns.
    async fn follow_settings(&self, mut times: Arc<FileTimes>) {
        loop {
            tokio::time::sleep(SETTINGS_INTERVAL).await;
            let last_times = Arc::clone(&times);
            if !blocking(move || Ok(last_times.have_changed()))
                .await
                .unwrap_or(false)
            {
                continue;
            }

            times = Arc::default();
            match load_settings(&self.services, &times).await {
                Ok(workspace) => {
                    let frozen = self.services.frozen_on(&workspace);
                    *self.frozen.write().unwrap_or_else(PoisonError::into_inner) = frozen;
                    self.notices.configure(&workspace);
                }
                Err(error) => self.services.notifier().warn(&format!(
                    "`stipule.yaml` has errors, so its last valid version is still used:\n{error}"
                )),
            }
        }
    }

    /// Drives a run as far as it goes. Returns how soon it needs a driver again, if it will
    /// unasked.
    async fn drive_to_rest(&self, id: &RunId) -> Result<Option<Duration>> {
        let runs = self.frozen().local_runs();
        let history = runs.history();
        let store = self.services.backend().store().await?;
        let mut changes = history.subscribe(id).await;
        let mut backoff = ClaimBackoff::default();

        while !self.services.stop().is_requested() {
            // The inbox is read first, since a driver claims a run before it empties the inbox.
            let has_messages = !store.inbox(id).await?.is_empty();
            let Some(summary) = store.summary(id).await? else {
                // The workers of its own project will find it.
                self.services.notifier().warn(&format!(
                    "run {id} is not in this store; if it belongs to another project, give each \
                     project its own `task_queue`"
                ));
                return Ok(None);
            };
            if summary.status.has_ended() && !has_messages {
                return Ok(None);
            }
            if summary.status == Status::Queued && !has_messages {
                let place = history.queue_place(id).await?;
                if place.is_some_and(|place| !place.has_turn) {
                    return Ok(None);
                }
            }
            if summary.status == Status::Waiting && !has_messages {
                let run = history.run(id).await?;
                let time_left = time_to_deadline(&run);
                if run.status == Status::Waiting && time_left != Some(Duration::ZERO) {
                    return Ok(time_left);
                }
            }

            // Its driver is alive, or has not been silent for long enough to count as dead.
            if has_driver(&summary) {
                runs.scheduler.follower().next_change(&mut changes).await;
                continue;
            }
            let Some(accepted) = runs.pick_up(id).await? else {
                backoff.pause().await;
                continue;
            };

            // The run's own commits would keep the subscription busy.
            drop(changes);
            let run = accepted.drive().await?;
            if run.status.has_ended() && run.concurrency.is_some() {
                self.turn_freed.notify_one();
            }
            if run.status == Status::Interrupted {
                return Ok(Some(Duration::ZERO));
            }
            return Ok(time_to_deadline(&run));
        }
        Ok(Some(Duration::ZERO))
    }
}

#[async_trait]
impl RunWorker for Worker {
    async fn drive(&self, run: RunId) -> Option<Duration> {
        tracing::debug!(%run, "Temporal has placed a run here");
        let error = match self.drive_to_rest(&run).await {
            Ok(next) => return next,
            Err(error) => error,
        };

        let notifier = self.services.notifier();
        match error.kind() {
            ErrorKind::Interrupted => {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                notifier.warn(&format!("this worker released run {run}: {cause}"));
                Some(RETRY_AFTER_INTERRUPTION)
            }
            _ => {
                notifier.warn(&format!(
                    "run {run} cannot be resumed on this worker: {error}"
                ));
                Some(RETRY_AFTER_ERROR)
            }
        }
    }
}

/// Reads `stipule.yaml`, and notes its time in `times`.
async fn load_settings(services: &Services, times: &Arc<FileTimes>) -> Result<Workspace> {
    let dir = services.dir().tracking(times);
    let services = services.clone();
    blocking(move || {
        let workspace = Workspace::load(&dir, services.notifier())?;
        for error in services.adapters().inventory(&workspace).errors() {
            services
                .notifier()
                .warn(&format!("{error}, so runs that use it will wait"));
        }
        Ok(workspace)
    })
    .await
}

/// Tells Temporal of the runs whose turn has come, and of those whose starters or wakers died
/// before they could tell it. It never returns.
async fn hand_over_due_runs(services: &Services, runs: &Runs, turn_freed: &Notify) {
    let mut due_runs = services.due_runs().await;
    loop {
        let result = hand_over_once(&mut due_runs, runs).await;
        due_runs.report(result.err().as_ref());
        tokio::select! {
            () = due_runs.changed() => {}
            () = turn_freed.notified() => {}
        }
    }
}

async fn hand_over_once(due_runs: &mut DueRuns, runs: &Runs) -> Result<()> {
    let due = due_runs.take(MAX_DUE_RUNS_AT_ONCE).await?;
    let mut handovers = stream::iter(&due)
        .map(|run| runs.pick_up(run))
        .buffer_unordered(CONCURRENT_HANDOVERS);
    while let Some(handover) = handovers.next().await {
        drop(handover?);
    }
    Ok(())
}

fn time_to_deadline(run: &Run) -> Option<Duration> {
    Some(first_deadline(run)?.since(Timestamp::now()))
}
