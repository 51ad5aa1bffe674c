//! Doing one follow-up, and storing its result.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use stipule_engine::store::decisions::{DecisionRow, RowKind};
use stipule_engine::store::{
    Finishing, FollowUp, FollowUpKind, FollowUpLease, FollowUpResult, JudgeCost, StoreError,
    finish_follow_up,
};
use stipule_engine::{FollowUpWorker, Progress, ShadowOrigin, Store, Timestamp, Usage};

use super::judges::{Judges, record_lost_judge};
use crate::runs::scheduler::local::LocalScheduler;

/// A follow-up that so many processes have taken up in vain may be what kills them.
const MAX_ADOPTIONS: u32 = 5;

/// How long a shadow that this process cannot run is left to others.
const POSTPONEMENT: Duration = Duration::from_secs(30);

/// The position of the row for a shadow's lost request. No event and no judge has it.
const LOST_REQUEST_POSITION: i64 = i64::MIN;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(8);

/// All that follow-ups are done with. It is cheap to clone.
#[derive(Clone)]
pub(super) struct FollowUpContext {
    pub scheduler: Arc<LocalScheduler>,
    pub judges: Arc<Judges>,
}

impl FollowUpContext {
    /// Does a follow-up. `origin` is known if this process has driven its run.
    pub(super) async fn run(self, lease: FollowUpLease, origin: Option<ShadowOrigin>) {
        let work = AssertUnwindSafe(Box::pin(self.work_on(&lease, origin)));

        // A lease that is dropped unfinished comes back at once, and would be paid for again.
        let is_settled = match work.catch_unwind().await {
            Ok(Ok(mut result)) => {
                if lease.adoptions > 0 {
                    count_lost_request(&mut result);
                }
                self.store_result(&lease, result).await
            }
            Ok(Err(obstacle)) => self.postpone(&lease, &obstacle).await,
            Err(_) => false,
        };
        if !is_settled && !self.store_result(&lease, FollowUpResult::default()).await {
            std::mem::forget(lease);
        }
    }

    /// Returns the follow-up's result, or why this process cannot do it.
    async fn work_on(
        &self,
        lease: &FollowUpLease,
        origin: Option<ShadowOrigin>,
    ) -> Result<FollowUpResult, String> {
        let work = &lease.work;
        let is_hopeless = lease.adoptions > MAX_ADOPTIONS;
        let feedback = match work.kind {
            FollowUpKind::Shadow(_) if is_hopeless => None,
            FollowUpKind::Shadow(_) => return self.run_shadow(work, origin).await,
            FollowUpKind::Judge if is_hopeless => record_lost_judge(work),
            FollowUpKind::Judge => self.judges.score(&self.scheduler, work).await,
        };
        Ok(FollowUpResult {
            shadow: None,
            feedback: feedback.into_iter().collect(),
        })
    }

    async fn run_shadow(
        &self,
        work: &FollowUp,
        origin: Option<ShadowOrigin>,
    ) -> Result<FollowUpResult, String> {
        let driver = self.scheduler.drivers.without_adapters().await;
        let mut driver = driver.map_err(|error| error.to_string())?;

        let plan = match origin {
            Some(mut origin) => {
                origin.wait_for_rest().await;
                driver.executor = origin.executor;
                origin.plan
            }
            None => {
                let bound = self.scheduler.bind_stored(&work.run).await;
                let bound = bound.map_err(|error| error.to_string())?;
                driver.executor = Arc::clone(bound.adapters.executor());
                bound.plan
            }
        };
        let result = driver.run_shadow(&plan, work).await;
        result.map_err(|error| error.to_string())
    }

    /// Returns whether the follow-up is gone from the store.
    async fn store_result(&self, lease: &FollowUpLease, result: FollowUpResult) -> bool {
        let stored = self.with_store(|store| {
            let result = result.clone();
            async move { finish_follow_up(&*store, lease, result).await }
        });
        match stored.await {
            Some(Finishing::Stored) => {}
            Some(Finishing::Gone) => return true,
            None => return false,
        }

        if let Some((_, entry)) = &result.shadow {
            let notifier = &self.scheduler.drivers.notifier;
            notifier.progress(Progress::Indexed(&entry.decisions));
        }
        let of_shadow = result.shadow.iter().flat_map(|(_, entry)| &entry.feedback);
        for feedback in result.feedback.iter().chain(of_shadow) {
            if feedback.error.is_some() {
                self.scheduler.note_error(feedback);
            }
        }
        true
    }

    /// Leaves a shadow to other processes, and returns whether the store has taken note.
    async fn postpone(&self, lease: &FollowUpLease, obstacle: &str) -> bool {
        let warning = format!("a shadow cannot run here, and is left for later: {obstacle}");
        if self.scheduler.drivers.follow_ups.should_warn_of(&warning) {
            self.scheduler.drivers.notifier.warn(&warning);
        }

        let until = Timestamp::now().after(POSTPONEMENT);
        let postponed =
            self.with_store(|store| async move { store.postpone_follow_up(lease, until).await });
        postponed.await.is_some()
    }

    /// Asks the store until it is available, since a result that has been paid for must not be
    /// lost. Any other error is warned of, and gives nothing.
    pub(super) async fn with_store<T, F>(&self, ask: impl Fn(Arc<dyn Store>) -> F) -> Option<T>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let drivers = &self.scheduler.drivers;
        let store = Arc::clone(drivers.backend.store().await.ok()?);

        let mut backoff = FIRST_BACKOFF;
        loop {
            let error = match ask(Arc::clone(&store)).await {
                Ok(value) => {
                    if backoff == MAX_BACKOFF {
                        drivers.follow_ups.set_stalled(false);
                    }
                    return Some(value);
                }
                Err(error) => error,
            };

            let is_transient = matches!(error, StoreError::Unavailable(_));
            if !is_transient || backoff == MAX_BACKOFF {
                let warning = format!("shadows and judges cannot use the store: {error}");
                if drivers.follow_ups.should_warn_of(&warning) {
                    drivers.notifier.warn(&warning);
                }
            }
            if !is_transient {
                return None;
            }
            if backoff == MAX_BACKOFF {
                drivers.follow_ups.set_stalled(true);
            }
            tokio::time::sleep(backoff).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }
}

/// Makes the cost of an adopted follow-up unknown, since its earlier owner may have sent a request
/// that was paid for and never answered.
fn count_lost_request(result: &mut FollowUpResult) {
    for feedback in &mut result.feedback {
        feedback.cost = JudgeCost::Unknown;
    }

    // A row of its own leaves the cost of the answered request known.
    if let Some((_, entry)) = &mut result.shadow
        && let Some(first) = entry.decisions.first()
    {
        let mut usage = Usage::default();
        usage.cost_usd = None;
        let lost = DecisionRow {
            position: LOST_REQUEST_POSITION,
            kind: RowKind::Turn,
            millis: None,
            usage,
            ..first.clone()
        };
        entry.decisions.push(lost);
    }
}
