//! Leasing follow-ups from the store, a few at a time, until none is left.

use std::sync::Arc;

use stipule_engine::Timestamp;
use stipule_engine::store::{FollowUpLease, FollowUpRequest};
use tokio::task::JoinSet;

use super::judges::Judges;
use super::state::{FollowUpState, Request, Scope};
use super::task::FollowUpContext;

/// How many follow-ups are under way at once. A model's own `concurrency` holds too.
const MAX_UNDER_WAY: usize = 128;

/// The one task of a process that leases follow-ups.
pub(super) struct Pump {
    state: FollowUpState,
    context: FollowUpContext,
    scope: Scope,
    tasks: JoinSet<()>,
    has_rested: bool,
}

impl Pump {
    pub(super) fn new(state: FollowUpState, request: Request) -> Self {
        Self {
            state,
            context: FollowUpContext {
                scheduler: request.scheduler,
                judges: Arc::new(Judges::default()),
            },
            scope: request.scope,
            tasks: JoinSet::new(),
            has_rested: false,
        }
    }

    /// Works until nothing is left, or until the process is stopped. What is cut short stays in
    /// the store.
    pub(super) async fn run(mut self) {
        let stop = self.context.scheduler.drivers.stop.clone();
        tokio::select! {
            biased;
            () = stop.requested() => {}
            () = self.work() => {}
        }
    }

    async fn work(&mut self) {
        loop {
            if let Some(request) = self.state.take_request() {
                self.context.scheduler = request.scheduler;
                self.scope = self.scope.max(request.scope);
            }
            while self.tasks.try_join_next().is_some() {}
            self.start_more().await;

            if self.tasks.is_empty() {
                self.has_rested = self.state.try_to_rest();
                if self.has_rested {
                    return;
                }
                continue;
            }

            // A task that ends leaves room, and a shadow may have left a judge.
            tokio::select! {
                _ = self.tasks.join_next() => {}
                () = self.state.requested() => {}
            }
        }
    }

    async fn start_more(&mut self) {
        let room = MAX_UNDER_WAY - self.tasks.len();
        if room == 0 {
            return;
        }

        let at_rest = self.state.origins_at_rest();
        let leases = self.lease(room).await;
        let is_drained = leases.len() < room;
        for lease in leases {
            let origin = self.state.origin(&lease.work.run);
            self.tasks.spawn(self.context.clone().run(lease, origin));
        }

        // Each shadow of those runs has now been leased, or the store has dropped it.
        if is_drained {
            self.state.forget_origins(&at_rest);
            self.scope = Scope::Own;
        }
    }

    async fn lease(&self, limit: usize) -> Vec<FollowUpLease> {
        let adopts = self.scope == Scope::OwnAndAbandoned;
        let leases = self.context.with_store(|store| async move {
            let request = FollowUpRequest {
                limit: limit as u32,
                adopts,
                now: Timestamp::now(),
            };
            store.lease_follow_ups(request).await
        });
        leases.await.unwrap_or_default()
    }
}

/// Without this, a pump that is stopped or dropped would be waited for for ever.
impl Drop for Pump {
    fn drop(&mut self) {
        if !self.has_rested {
            self.state.give_up();
        }
    }
}
