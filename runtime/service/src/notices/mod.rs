//! Sending the notices in the outbox, and showing those that have not been delivered.

mod courier;
mod message;
mod retries;
mod sender;

use futures_util::future::join_all;
use serde::Serialize;
use serde_json::Value;
use stipule_engine::Timestamp;
use stipule_engine::store::{NoticeKind, OutboxRow};
use stipule_workspace::{Notifier, NotifyConfig, ProjectDir, Result, Workspace};

use self::courier::{Courier, Pass};
pub use self::sender::NoticeSender;
use crate::backend::Backend;
use crate::blocking::blocking;

/// The operations of `stipule notices`. They read only `notify`, so they work while the rest of
/// `stipule.yaml` has mistakes.
#[derive(Clone)]
pub struct Notices {
    pub(crate) backend: Backend,
    pub(crate) dir: ProjectDir,
    pub(crate) notifier: Notifier,
}

/// A notice that has not reached its destination.
#[derive(Debug, Serialize)]
pub struct UndeliveredNotice {
    /// The id that the receiver gets as `webhook-id`.
    pub id: String,
    /// What has happened.
    #[serde(rename = "type")]
    pub kind: NoticeKind,
    /// The ids of the run or the rollout, as in a webhook's `data`.
    pub data: Value,
    /// The name of the destination, which holds no secret.
    pub destination: String,
    /// The time at which the notice was stored.
    pub created_at: Timestamp,
    /// How many attempts have been made.
    pub attempts: u32,
    /// The time from which a sender tries again. A notice that was given up has none.
    pub next_at: Option<Timestamp>,
    /// Why it has not been delivered, if that is known.
    pub error: Option<String>,
}

/// What one round of sending has done.
#[derive(Debug, Default, Serialize)]
pub struct SentNotices {
    /// How many notices were delivered.
    pub delivered: usize,
    /// The destinations that did not take all of their notices.
    pub failures: Vec<FailedDestination>,
}

/// A destination that still has notices after a round of sending.
#[derive(Debug, Serialize)]
pub struct FailedDestination {
    /// The name of the destination.
    pub destination: String,
    /// The first thing that went wrong.
    pub error: String,
}

impl Notices {
    /// Returns at most `limit` of the notices that have not been delivered, newest first.
    pub async fn undelivered(&self, limit: u32) -> Result<Vec<UndeliveredNotice>> {
        let Some(store) = self.backend.existing_store().await? else {
            return Ok(Vec::new());
        };
        let settings = self.settings().await?;
        let rows = store.undelivered_notices(limit).await?;
        Ok(rows
            .into_iter()
            .map(|row| self.describe(row, &settings))
            .collect())
    }

    /// Makes one attempt at every undelivered notice, also at those that were given up.
    pub async fn send_all(&self) -> Result<SentNotices> {
        self.send(Pass::Forced).await
    }

    /// Makes one attempt at each notice that is new, or whose next attempt is due.
    pub async fn send_due(&self) -> Result<SentNotices> {
        self.send(Pass::Once).await
    }

    /// Returns whether any notice is due.
    pub async fn has_due(&self) -> Result<bool> {
        let Some(store) = self.backend.existing_store().await? else {
            return Ok(false);
        };
        Ok(!store.due_destinations(Timestamp::now()).await?.is_empty())
    }

    /// Returns the sender of a process that serves. `own_url` is its address, if it has one.
    pub fn sender(&self, workspace: &Workspace, own_url: Option<&str>) -> NoticeSender {
        NoticeSender::new(self.clone(), workspace, own_url)
    }

    async fn send(&self, pass: Pass) -> Result<SentNotices> {
        let Some(store) = self.backend.existing_store().await? else {
            return Ok(SentNotices::default());
        };
        let settings = self.settings().await?;
        if pass == Pass::Forced {
            for destination in &settings.destinations {
                let courier = Courier::new(self, &settings, &destination.id, None);
                courier.lift_hold().await?;
            }
            store.make_notices_due(Timestamp::now()).await?;
        }

        let mut couriers = Vec::new();
        for label in store.due_destinations(Timestamp::now()).await? {
            let mut courier = Courier::new(self, &settings, &label, None);
            if pass == Pass::Forced {
                courier.follow_rewrite(&settings);
            }
            couriers.push(courier);
        }
        let tallies = join_all(couriers.iter().map(|courier| courier.deliver(pass))).await;

        let mut sent = SentNotices::default();
        for (courier, tally) in couriers.into_iter().zip(tallies) {
            let tally = tally?;
            sent.delivered += tally.delivered;
            if let Some(error) = tally.first_error {
                let destination = courier.name;
                sent.failures.push(FailedDestination { destination, error });
            }
        }
        Ok(sent)
    }

    fn describe(&self, row: OutboxRow, settings: &NotifyConfig) -> UndeliveredNotice {
        let courier = Courier::new(self, settings, &row.destination, None);
        UndeliveredNotice {
            id: message::id_of(&row),
            kind: row.notice.kind,
            data: message::ids_of(&row.notice.topic),
            created_at: row.created_at,
            attempts: row.attempts,
            next_at: row.next_at,
            error: row.last_error.or(courier.problem().map(str::to_owned)),
            destination: courier.name,
        }
    }

    async fn settings(&self) -> Result<NotifyConfig> {
        let dir = self.dir.clone();
        blocking(move || Ok(NotifyConfig::load(&dir))).await
    }
}
