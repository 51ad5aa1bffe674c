//! The outbox: notices that are stored with the change that causes them, and sent afterwards.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use stipule_contracts::{SkillId, Version};
use stipule_rollout::{Rollout, RolloutState};

use super::StoreError;
use crate::{Path, RunId, Timestamp};

/// A notice that has not been delivered is kept for this long. One that has is deleted at once.
pub const NOTICE_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

/// The part of a store that holds the notices that have yet to be delivered.
#[async_trait]
pub trait Outbox: Send + Sync {
    /// Returns what decides where the notices of this handle's commits go.
    fn notice_router(&self) -> &NoticeRouter;

    /// Returns the destinations that have a notice which is due by `now`, in order.
    async fn due_destinations(&self, now: Timestamp) -> Result<Vec<String>, StoreError>;

    /// Takes some of a destination's due notices, oldest first, and counts an attempt at each.
    async fn lease_notices(&self, request: NoticeLease) -> Result<Vec<OutboxRow>, StoreError>;

    /// Records how an attempt at a leased notice has ended. A failure is ignored if another sender
    /// has leased the notice since.
    async fn settle_notice(
        &self,
        row: &OutboxRow,
        outcome: NoticeOutcome,
    ) -> Result<(), StoreError>;

    /// Returns at most `limit` of the notices that have not been delivered, newest first.
    async fn undelivered_notices(&self, limit: u32) -> Result<Vec<OutboxRow>, StoreError>;

    /// Makes every notice due at `now` that is not leased, also those that were given up.
    async fn make_notices_due(&self, now: Timestamp) -> Result<(), StoreError>;
}

/// The changes that people can be told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoticeKind {
    /// A step or a call waits for approval.
    Approval,
    /// Somebody has to find out whether a write was applied.
    InDoubt,
    /// A run has failed.
    RunFailed,
    /// A run has succeeded.
    RunSucceeded,
    /// A rollout has been rolled back.
    Rollback,
}

/// What people are told. It has names and ids, and no data of a run. This type is part of the
/// stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// What has happened.
    pub kind: NoticeKind,
    /// What it has happened to.
    pub topic: NoticeTopic,
}

/// The run or the rollout that a notice is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoticeTopic {
    /// The notice is about a run.
    Run {
        /// The run's id.
        run: RunId,
        /// The name of the run's workflow.
        workflow: String,
        /// The step that waits for a person, if the notice is about one.
        step: Option<Path>,
    },
    /// The notice is about a rollout.
    Rollout {
        /// The rollout's number.
        rollout: u32,
        /// The skill that was rolled out.
        skill: SkillId,
        /// The version that was rolled back.
        candidate: Version,
        /// The version that gets its traffic.
        stable: Version,
        /// The model that was rolled back, if one was. The versions may then be the same.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        model: Option<String>,
    },
}

/// One notice for one destination.
#[derive(Clone, Debug, PartialEq)]
pub struct OutboxRow {
    /// The id by which the receiver knows a repeat. No other row of any store has it.
    pub id: String,
    /// The id of the destination, as in [`NoticeRoute::destination`].
    pub destination: String,
    /// What the destination is told.
    pub notice: Notice,
    /// The time at which the notice was stored.
    pub created_at: Timestamp,
    /// How often the notice has been leased.
    pub attempts: u32,
    /// The time of the next attempt, or the end of the lease. One that was given up has none.
    pub next_at: Option<Timestamp>,
    /// Why the last attempt has failed.
    pub last_error: Option<String>,
}

/// A sender's request for notices to send.
#[derive(Clone, Debug)]
pub struct NoticeLease {
    /// The destination whose notices are taken.
    pub destination: String,
    /// The notices must be due by this time.
    pub now: Timestamp,
    /// No other sender gets them before this time.
    pub until: Timestamp,
    /// The largest number of notices to take.
    pub limit: u32,
}

/// How an attempt at sending a notice has ended.
#[derive(Clone, Debug)]
pub enum NoticeOutcome {
    /// The destination has accepted the notice.
    Delivered,
    /// The attempt has failed.
    Failed {
        /// The cause, without any secret.
        error: String,
        /// The time of the next attempt. Without one, the notice is given up.
        retry_at: Option<Timestamp>,
    },
}

/// One destination, and the notices that it gets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NoticeRoute {
    /// The destination's id. It is stored, so it must hold no secret.
    pub destination: String,
    /// The kinds of notice that go there.
    pub kinds: Vec<NoticeKind>,
}

/// Turns notices into rows of the outbox. Each handle on a store has one, which starts with no
/// routes and then makes no rows.
#[derive(Debug, Default)]
pub struct NoticeRouter {
    routes: RwLock<Vec<NoticeRoute>>,
    has_routed: AtomicBool,
}

impl Notice {
    /// Returns the notice for a rollout whose routing has just changed, if that was a rollback.
    pub fn of_rerouted(rollout: &Rollout) -> Option<Self> {
        let routing = rollout.routing();
        if routing.state != RolloutState::RolledBack {
            return None;
        }
        Some(Self {
            kind: NoticeKind::Rollback,
            topic: NoticeTopic::Rollout {
                rollout: rollout.number,
                candidate: routing.candidate().clone(),
                stable: routing.stable().clone(),
                model: routing.models.map(|models| models.candidate.name),
                skill: routing.skill,
            },
        })
    }

    /// Returns the run that the notice is about.
    pub fn run(&self) -> Option<&RunId> {
        match &self.topic {
            NoticeTopic::Run { run, .. } => Some(run),
            NoticeTopic::Rollout { .. } => None,
        }
    }
}

impl NoticeRouter {
    /// Sets the routes for all later commits.
    pub fn set_routes(&self, routes: Vec<NoticeRoute>) {
        *self.routes.write().unwrap_or_else(PoisonError::into_inner) = routes;
    }

    /// Returns whether this handle may have stored a notice.
    pub fn has_stored_notices(&self) -> bool {
        self.has_routed.load(Ordering::Relaxed)
    }

    /// Returns whether any of these notices has a destination.
    pub fn routes_any(&self, notices: &[Notice]) -> bool {
        let routes = self.routes.read().unwrap_or_else(PoisonError::into_inner);
        let is_routed = |kind| routes.iter().any(|route| route.kinds.contains(kind));
        notices.iter().any(|notice| is_routed(&notice.kind))
    }

    /// Returns the rows to store for some notices, one for each destination.
    #[expect(clippy::disallowed_methods, reason = "a row has a time and a new id")]
    pub fn address<'n>(&self, notices: impl IntoIterator<Item = &'n Notice>) -> Vec<OutboxRow> {
        let routes = self.routes.read().unwrap_or_else(PoisonError::into_inner);
        let mut rows = Vec::new();
        for notice in notices {
            let mut destinations = Vec::new();
            for route in routes.iter() {
                if route.kinds.contains(&notice.kind) && !destinations.contains(&&route.destination)
                {
                    destinations.push(&route.destination);
                }
            }

            for destination in destinations {
                let now = Timestamp::now();
                rows.push(OutboxRow {
                    id: format!("{:032x}", fastrand::u128(..)),
                    destination: destination.clone(),
                    notice: notice.clone(),
                    created_at: now,
                    attempts: 0,
                    next_at: Some(now),
                    last_error: None,
                });
            }
        }

        if !rows.is_empty() {
            self.has_routed.store(true, Ordering::Relaxed);
        }
        rows
    }
}
