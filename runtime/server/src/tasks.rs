//! Keeping runs going whatever becomes of the requests that started them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use stipule_engine::record::Run;
use stipule_engine::{Stop, Timestamp};
use stipule_service::{Accepted, RunWaiter, Services, Waited, first_deadline};
use stipule_workspace::Result;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::access::Exposure;
use crate::error::ApiError;
use crate::metrics::Metrics;

/// A deadline that is this near gets a timer of its own. Later ones are found by polling the store,
/// which is up to half a second late.
const NEAR_DEADLINE: Duration = Duration::from_secs(10);

/// The tasks that drive runs. It counts them, limits them, and waits for them at a shutdown.
#[derive(Clone)]
pub(crate) struct RunTasks(Arc<Shared>);

struct Shared {
    services: Services,
    metrics: Arc<Metrics>,
    max_runs: usize,
    active: AtomicUsize,
    tracker: TaskTracker,
    closing: CancellationToken,
    /// Whether this process takes on due runs unasked.
    recovers_runs: bool,
    /// Says that this process knows of a run that is due now.
    run_due: Notify,
}

/// Counts one run as under way, for as long as it is kept.
pub(crate) struct Slot {
    tasks: RunTasks,
    /// How many runs were under way before this one.
    ahead: usize,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.tasks.0.active.fetch_sub(1, Ordering::Relaxed);
    }
}

/// When a request that sets a run going is answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RespondWhen {
    /// As soon as the change is stored.
    Accepted,
    /// Once the run ends, or waits for something that may take long.
    AtRest,
}

impl RunTasks {
    pub(crate) fn new(
        services: &Services,
        metrics: &Arc<Metrics>,
        max_runs: usize,
        exposure: Exposure,
    ) -> Self {
        Self(Arc::new(Shared {
            services: services.clone(),
            metrics: Arc::clone(metrics),
            max_runs,
            active: AtomicUsize::new(0),
            tracker: TaskTracker::new(),
            closing: CancellationToken::new(),
            recovers_runs: exposure != Exposure::Stdio,
            run_due: Notify::new(),
        }))
    }

    /// Returns how many runs are under way.
    pub(crate) fn active(&self) -> usize {
        self.0.active.load(Ordering::Relaxed)
    }

    /// Returns the token that is cancelled when a shutdown begins.
    pub(crate) fn closing(&self) -> &CancellationToken {
        &self.0.closing
    }

    /// Takes a slot for a new run. Fails if the server is full.
    pub(crate) fn slot_for_new_run(&self) -> Result<Slot, ApiError> {
        let slot = self.slot_for_stored_run()?;
        if slot.ahead >= self.0.max_runs {
            return Err(ApiError::busy(self.0.max_runs));
        }
        Ok(slot)
    }

    /// Takes a slot even if the server is full, since a run that has been accepted must not wait
    /// for those that came after it.
    pub(crate) fn slot_for_stored_run(&self) -> Result<Slot, ApiError> {
        if self.closing().is_cancelled() {
            return Err(ApiError::closing());
        }
        Ok(Slot {
            tasks: self.clone(),
            ahead: self.0.active.fetch_add(1, Ordering::Relaxed),
        })
    }

    /// Starts work that a shutdown waits for.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.0.tracker.spawn(work);
    }

    /// Does work that must not stop half-way when its caller hangs up.
    pub(crate) async fn run_detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T, ApiError> {
        match self.0.tracker.spawn(work).await {
            Ok(result) => Ok(result?),
            Err(_) => Err(ApiError::crashed()),
        }
    }

    /// Sets a run going with `accept`, and returns it at the moment that `respond` says.
    pub(crate) async fn start(
        &self,
        slot: Slot,
        accept: impl Future<Output = Result<Accepted>> + Send + 'static,
        respond: RespondWhen,
    ) -> Result<Run, ApiError> {
        let (sender, receiver) = oneshot::channel();
        let tasks = self.clone();
        self.spawn(async move {
            match accept.await {
                Ok(accepted) => {
                    tasks
                        .respond_and_drive(accepted, slot, respond, sender)
                        .await
                }
                Err(error) => send_response(slot, sender, Err(error)),
            }
        });

        match receiver.await {
            Ok(run) => Ok(run?),
            Err(_) => Err(ApiError::crashed()),
        }
    }

    /// Drives a run until it ends or waits, if this process is its driver.
    pub(crate) async fn drive_if_here(&self, mut accepted: Accepted) {
        self.count_if_queued(&mut accepted).await;
        if accepted.is_driven_here() {
            // A failure has been reported, and nobody else waits for the result.
            _ = self.drive(accepted).await;
        }
    }

    /// Drives a run whose driver this process is, until it ends or waits.
    pub(crate) async fn drive(&self, accepted: Accepted) -> Result<Run> {
        let result = accepted.drive().await;
        match &result {
            Ok(run) => {
                self.0.metrics.record_run(run);
                self.on_rest(run);
            }
            Err(error) => self.0.services.notifier().warn(error.message()),
        }
        result
    }

    /// Sees to it that what a run's end or next deadline makes due is taken at that moment.
    pub(crate) fn on_rest(&self, run: &Run) {
        if run.status.has_ended() && run.concurrency.is_some() {
            self.0.run_due.notify_one();
        }

        let Some(deadline) = first_deadline(run) else {
            return;
        };
        let time_left = deadline.since(Timestamp::now());
        if time_left <= NEAR_DEADLINE {
            let shared = Arc::clone(&self.0);
            tokio::spawn(async move {
                tokio::time::sleep(time_left).await;
                shared.run_due.notify_one();
            });
        }
    }

    /// Returns once this process knows of a run that is due now.
    pub(crate) async fn run_due(&self) {
        self.0.run_due.notified().await;
    }

    /// Refuses new runs, and waits at most `limit` for the others. The rest are left interrupted.
    pub(crate) async fn drain(&self, limit: Duration) {
        let Shared {
            services,
            tracker,
            closing,
            ..
        } = &*self.0;
        closing.cancel();
        tracker.close();

        let all_ended = async {
            tracker.wait().await;
            services.wait_for_follow_ups().await;
        };
        if timeout(limit, all_ended).await.is_err() {
            services
                .notifier()
                .note("the runs that are still in progress are left interrupted");
        }

        services.stop().request();
        _ = timeout(Stop::MAX_DELAY, tracker.wait()).await;
    }

    async fn respond_and_drive(
        &self,
        mut accepted: Accepted,
        slot: Slot,
        respond: RespondWhen,
        mut sender: oneshot::Sender<Result<Run>>,
    ) {
        // An answer that did not count is reported at once, but its run may still need a driver.
        if let Some(refusal) = accepted.take_refusal() {
            _ = sender.send(Err(refusal));
            return self.drive_if_here(accepted).await;
        }
        if respond == RespondWhen::Accepted {
            _ = sender.send(accepted.run().await);
            return self.drive_if_here(accepted).await;
        }

        self.count_if_queued(&mut accepted).await;
        if let Some(run) = self.bring_to_rest(accepted, &mut sender).await.transpose() {
            send_response(slot, sender, run);
        }
    }

    /// Stays with a run through its short sleeps and until its turn. Returns nothing if the caller
    /// has gone, and the run needs this task no longer.
    async fn bring_to_rest(
        &self,
        mut accepted: Accepted,
        caller: &mut oneshot::Sender<Result<Run>>,
    ) -> Result<Option<Run>> {
        let waiter = accepted.take_waiter();
        let Some(mut run) = self.drive_or_watch(accepted, caller).await? else {
            return Ok(None);
        };
        let Some(waiter) = waiter else {
            return Ok(Some(run));
        };

        while RunWaiter::may_go_on_soon(&run) {
            let waited = tokio::select! {
                waited = waiter.wait(&run.id) => waited?,
                () = caller.closed(), if self.0.recovers_runs => return Ok(None),
                () = self.closing().cancelled() => {
                    return Ok(Some(self.0.services.history().run(&run.id).await?));
                }
            };
            if let Waited::AtRest(run) = waited {
                return Ok(Some(*run));
            }

            if let Some(accepted) = waiter.pick_up(&run.id).await? {
                let Some(driven) = self.drive_or_watch(accepted, caller).await? else {
                    return Ok(None);
                };
                run = driven;
            }
        }
        Ok(Some(run))
    }

    async fn drive_or_watch(
        &self,
        accepted: Accepted,
        caller: &mut oneshot::Sender<Result<Run>>,
    ) -> Result<Option<Run>> {
        if accepted.is_driven_here() {
            return self.drive(accepted).await.map(Some);
        }

        // Another process drives the run, so there is no need to watch it once the caller has gone.
        tokio::select! {
            run = accepted.drive() => run.map(Some),
            () = caller.closed() => Ok(None),
        }
    }

    async fn count_if_queued(&self, accepted: &mut Accepted) {
        if accepted.is_queued()
            && let Ok(run) = accepted.run().await
        {
            self.0.metrics.record_queued(&run.workflow);
        }
    }
}

fn send_response(slot: Slot, sender: oneshot::Sender<Result<Run>>, response: Result<Run>) {
    // A caller that asks again at once must find its slot free.
    drop(slot);
    _ = sender.send(response);
}
