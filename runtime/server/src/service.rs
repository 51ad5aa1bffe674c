//! What all requests share: the last good project, and the runs that are under way.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use stipule_project::engine::record::Run;
use stipule_project::{Accepted, Fingerprint, Project, Result, Serving, Snapshot};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Options;
use crate::access::{self, Exposure, Tokens};
use crate::mcp::Cancellations;
use crate::metrics::Metrics;
use crate::refusal::Refusal;

pub(crate) struct Service {
    /// It reads the files as they are now.
    pub source: Project,
    pub options: Options,
    pub serving: Serving,
    /// Absent over standard input, which needs no token.
    pub exposure: Option<Exposure>,
    pub made_token: Option<String>,
    pub metrics: Arc<Metrics>,
    pub closing: CancellationToken,
    pub cancellations: Cancellations,
    served: RwLock<Arc<Served>>,
    active: Arc<AtomicUsize>,
    tasks: TaskTracker,
}

pub(crate) struct Served {
    pub snapshot: Arc<Snapshot>,
    pub tokens: Tokens,
    /// Why the files as they are now are not the ones being served.
    pub problem: Option<String>,
}

/// Counts one run as under way, for as long as it is kept.
pub(crate) struct Slot {
    active: Arc<AtomicUsize>,
    /// How many were under way before it.
    ahead: usize,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.active.fetch_sub(1, Ordering::Relaxed);
    }
}

/// When a request that sets a run going is answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Until {
    Accepted,
    AtRest,
}

impl Service {
    pub(crate) async fn open(
        project: Project,
        options: Options,
        serving: Serving,
        exposure: Option<Exposure>,
    ) -> Result<(Arc<Self>, Fingerprint)> {
        let metrics = Arc::new(Metrics::new());
        let counting = Arc::clone(&metrics);
        let source = project.observed_by(Arc::new(move |progress| counting.observe(progress)));
        source.reach().await?;

        let (snapshot, edition) = source.snapshot(serving).await;
        let snapshot = Arc::new(snapshot?);
        let made_token = access::make_token(&snapshot.tokens, exposure)?;
        let (tokens, faults) = Tokens::read(&snapshot.tokens, made_token.as_deref(), exposure);
        if let Some(fault) = faults.into_iter().next() {
            return Err(fault);
        }
        crate::upkeep::warn_of(&snapshot);

        let service = Self {
            source,
            options,
            serving,
            exposure,
            made_token,
            metrics,
            closing: CancellationToken::new(),
            cancellations: Cancellations::default(),
            served: RwLock::new(Arc::new(Served {
                snapshot,
                tokens,
                problem: None,
            })),
            active: Arc::default(),
            tasks: TaskTracker::new(),
        };
        Ok((Arc::new(service), edition))
    }

    pub(crate) fn served(&self) -> Arc<Served> {
        Arc::clone(&self.served.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// A token that is amiss lets nobody in, and does not keep the others out.
    pub(crate) fn serve(&self, snapshot: Arc<Snapshot>, problem: Option<String>) {
        let (tokens, faults) =
            Tokens::read(&snapshot.tokens, self.made_token.as_deref(), self.exposure);
        faults
            .iter()
            .for_each(|fault| self.source.warn(&fault.to_string()));
        *self.served.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(Served {
            snapshot,
            tokens,
            problem,
        });
    }

    pub(crate) fn active(&self) -> usize {
        self.active.load(Ordering::Relaxed)
    }

    pub(crate) fn slot_for_new_run(&self) -> Result<Slot, Refusal> {
        let (slot, most) = (self.slot()?, self.options.max_runs);
        if slot.ahead < most {
            Ok(slot)
        } else {
            Err(Refusal::busy(most))
        }
    }

    /// A run that has been accepted is not kept waiting by those that came after it.
    pub(crate) fn slot(&self) -> Result<Slot, Refusal> {
        if self.closing.is_cancelled() {
            return Err(Refusal::closing());
        }
        Ok(Slot {
            active: Arc::clone(&self.active),
            ahead: self.active.fetch_add(1, Ordering::Relaxed),
        })
    }

    /// For work that must not stop half-way when its caller hangs up.
    pub(crate) fn detach<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> impl Future<Output = Result<T, Refusal>> + 'static {
        let task = self.tasks.spawn(work);
        async { task.await.map_err(|_| Refusal::crashed()) }
    }

    /// Sets a run going, and keeps it going whatever becomes of the request.
    pub(crate) async fn carry(
        self: &Arc<Self>,
        slot: Slot,
        accept: impl Future<Output = Result<Accepted>> + Send + 'static,
        until: Until,
    ) -> Result<Result<Run>, Refusal> {
        let (service, (mut tell, told)) = (Arc::clone(self), oneshot::channel());
        self.tasks.spawn(async move {
            let run = match accept.await {
                Ok(mut accepted) if until == Until::Accepted || accepted.is_refused() => {
                    _ = tell.send(accepted.run().await);
                    return service.see_through(accepted.without_refusal()).await;
                }
                Ok(accepted) if accepted.is_driven_here() => service.drive(accepted).await,
                Ok(accepted) => tokio::select! {
                    run = accepted.finish() => run,
                    () = tell.closed() => return,
                },
                Err(error) => Err(error),
            };
            // A caller that asks again at once must find its slot free.
            drop(slot);
            _ = tell.send(run);
        });
        told.await.map_err(|_| Refusal::crashed())
    }

    pub(crate) async fn see_through(&self, accepted: Accepted) {
        if accepted.is_driven_here() {
            _ = self.drive(accepted).await;
        }
    }

    async fn drive(&self, accepted: Accepted) -> Result<Run> {
        let run = accepted.finish().await;
        run.inspect(|run| self.metrics.came_to_rest(run))
            .inspect_err(|error| self.source.warn(&error.to_string()))
    }

    pub(crate) async fn drain(&self) {
        self.closing.cancel();
        self.tasks.close();
        let ended = async {
            self.tasks.wait().await;
            self.source.finish_shadows().await;
        };
        if tokio::time::timeout(self.options.drain, ended)
            .await
            .is_err()
        {
            self.source
                .note("the runs that are still under way are left interrupted");
        }
        self.source.stopper().request();
        _ = tokio::time::timeout(stipule_project::engine::Stop::TAKES, self.tasks.wait()).await;
    }
}
