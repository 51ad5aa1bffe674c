//! Doing the shadows and judges that runs have stored, in the background of this process.
//!
//! The store is the queue. One task, the [`Pump`](pump::Pump), leases a few follow-ups at a time,
//! so a backlog holds no memory here and no run ever waits for it. The task exists only while there
//! is work.

mod judges;
mod pump;
mod state;
mod task;

use std::time::Duration;

use stipule_engine::store::{Feedback, FollowUpRequest, Topic};
use stipule_engine::{FollowUpWorker, RunId, ShadowOrigin, Timestamp};

pub(crate) use self::state::FollowUpState;
use self::state::Scope;
use super::scheduler::local::LocalScheduler;
use crate::changes::Changes;
use crate::services::Services;

/// A driver that has stored a follow-up hands it over itself within this time.
const HEAD_START: Duration = Duration::from_millis(100);

impl FollowUpWorker for LocalScheduler {
    fn note_shadow(&self, run: &RunId, origin: ShadowOrigin) {
        self.drivers.follow_ups.add_origin(run, origin);
    }

    fn note_error(&self, feedback: &Feedback) {
        let Feedback { run, step, .. } = feedback;
        let name = &feedback.metric;

        // The error may quote the run's data, which does not belong in a server's log.
        if self.drivers.follow_ups.should_warn_of(name) {
            self.drivers.notifier.warn(&format!(
                "the monitor `{name}` failed, and gave no score; `stipule why {run} {step}` shows \
                 the error"
            ));
        }
    }

    fn wake(&self) {
        self.drivers.follow_ups.wake(self, Scope::Own);
    }
}

/// Shadows and judges.
impl Services {
    /// Does the follow-ups of this process, and those that a dead process has left. On a cluster,
    /// the workers take up the latter.
    pub async fn finish_follow_ups(&self) {
        let mut scope = Scope::OwnAndAbandoned;
        if self.has_workers().await {
            scope = Scope::Own;
        }

        let scheduler = self.local_scheduler();
        let state = &scheduler.drivers.follow_ups;
        if state.is_working() || self.has_follow_ups(scope).await {
            state.wake(&scheduler, scope);
            scheduler.drivers.wait_for_follow_ups().await;
        }
    }

    /// Waits for the follow-ups of this process, and takes up no others.
    pub async fn wait_for_follow_ups(&self) {
        self.local_scheduler().drivers.wait_for_follow_ups().await;
    }

    /// Takes up the follow-ups of dead processes as they appear, under the settings of the
    /// services that `current` returns. It never returns.
    pub async fn adopt_follow_ups(&self, current: impl Fn() -> Self) {
        let mut changes = Changes::subscribe(self.backend(), Topic::FollowUps).await;
        loop {
            if let Ok(Some(_)) = self.backend().existing_store().await {
                let scheduler = current().local_scheduler();
                let state = &scheduler.drivers.follow_ups;
                state.wake(&scheduler, Scope::OwnAndAbandoned);
            }
            changes.changed().await;
            tokio::time::sleep(HEAD_START).await;
        }
    }

    /// Returns whether runs are left to Temporal's workers.
    pub async fn has_workers(&self) -> bool {
        !matches!(self.backend().dispatcher().await, Ok(None))
    }

    /// Looks without starting a task, since nearly every command finds nothing.
    async fn has_follow_ups(&self, scope: Scope) -> bool {
        if self.stop().is_requested() {
            return false;
        }
        let Ok(Some(store)) = self.backend().existing_store().await else {
            return false;
        };
        let request = FollowUpRequest {
            limit: 1,
            adopts: scope == Scope::OwnAndAbandoned,
            now: Timestamp::now(),
        };
        let leases = store.lease_follow_ups(request).await;
        leases.is_ok_and(|leases| !leases.is_empty())
    }
}
