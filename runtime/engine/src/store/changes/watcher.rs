//! Finding the changes that other processes make.
//!
//! The watcher polls, and reads only what the store keeps anyway. So commits cost nothing more,
//! the commits of older versions are found too, and no database session has to stay open, which a
//! pooler would not allow.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;

use super::Topic;
use super::subscribers::{Kind, Subscribers};
use crate::store::StoreError;
use crate::{RunId, Timestamp};

/// Followed runs are looked at often just after a change, since most work is short.
const MIN_RUN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_RUN_INTERVAL: Duration = Duration::from_millis(50);
const INBOX_INTERVAL: Duration = Duration::from_millis(150);
const REGISTRY_INTERVAL: Duration = Duration::from_millis(200);
const DUE_INTERVAL: Duration = Duration::from_millis(500);
const OUTAGE_INTERVAL: Duration = Duration::from_secs(1);

/// A value that differs after each change of the thing that it marks. Only equality has a meaning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark(pub String);

/// The reads with which a watcher polls a store.
#[async_trait]
pub trait Probe: Send + Sync {
    /// Returns a mark for all runs together. It must be cheap, and may differ without a reason.
    async fn activity_mark(&self) -> Result<Mark, StoreError>;

    /// Returns a mark for each of these runs that exists. It covers the run's entries, its inbox,
    /// its status, its epoch, its turn, and whether its driver lives.
    async fn run_marks(&self, runs: Vec<RunId>) -> Result<HashMap<RunId, Mark>, StoreError>;

    /// Returns the runs that have unread messages.
    async fn runs_with_messages(&self) -> Result<Vec<RunId>, StoreError>;

    /// Returns whether any run is due.
    async fn has_due_runs(&self, now: Timestamp) -> Result<bool, StoreError>;

    /// Returns whether any firing is pending.
    async fn has_pending_firings(&self) -> Result<bool, StoreError>;

    /// Returns whether any notice is due.
    async fn has_due_notices(&self, now: Timestamp) -> Result<bool, StoreError>;

    /// Returns whether any follow-up has no living owner, and is not postponed beyond `now`.
    async fn has_adoptable_follow_ups(&self, now: Timestamp) -> Result<bool, StoreError>;

    /// Returns a mark for the releases and the rollouts' routings.
    async fn registry_mark(&self) -> Result<Mark, StoreError>;
}

/// The task that polls for all subscribers to one kind of topic, for as long as there are any.
pub(super) struct Watcher {
    kind: Kind,
    subscribers: Arc<Subscribers>,
    probe: Weak<dyn Probe>,
    seen: Seen,
    run_interval: Duration,
}

/// What the last look has found. Whatever is unknown counts as changed.
#[derive(Default)]
struct Seen {
    activity: Option<Mark>,
    runs: HashMap<RunId, Mark>,
    registry: Option<Mark>,
    nothing_was_due: bool,
}

impl Watcher {
    pub(super) fn new(kind: Kind, subscribers: Arc<Subscribers>, probe: Weak<dyn Probe>) -> Self {
        Self {
            kind,
            subscribers,
            probe,
            seen: Seen::default(),
            run_interval: MIN_RUN_INTERVAL,
        }
    }

    /// It pauses first, so that a short run is over before anything is read for it.
    pub(super) async fn run(mut self) {
        loop {
            self.pause().await;
            if self.subscribers.is_empty(self.kind) {
                return;
            }

            if let Err(error) = self.look().await {
                tracing::debug!(kind = ?self.kind, %error, "cannot look for changes");
                self.seen = Seen::default();
                self.subscribers.wake_all(self.kind);
                tokio::time::sleep(OUTAGE_INTERVAL).await;
            }
        }
    }

    async fn pause(&mut self) {
        match self.kind {
            Kind::Run => self.pause_for_runs().await,
            Kind::Inbox => tokio::time::sleep(INBOX_INTERVAL).await,
            Kind::Due | Kind::Firings | Kind::Notices | Kind::FollowUps => {
                tokio::time::sleep(DUE_INTERVAL).await;
            }
            Kind::Registry => tokio::time::sleep(REGISTRY_INTERVAL).await,
        }
    }

    /// Pauses ever longer while nothing happens. A new subscriber cuts the pause short.
    async fn pause_for_runs(&mut self) {
        tokio::time::sleep(MIN_RUN_INTERVAL).await;

        let rest = self.run_interval - MIN_RUN_INTERVAL;
        let new_subscriber = self.subscribers.has_unconfirmed.notified();
        _ = tokio::time::timeout(rest, new_subscriber).await;
        self.run_interval = MAX_RUN_INTERVAL.min(self.run_interval.mul_f64(1.25));
    }

    async fn look(&mut self) -> Result<(), StoreError> {
        let Some(probe) = self.probe.upgrade() else {
            return Err(StoreError::Unavailable("the store is closed".to_owned()));
        };
        match self.kind {
            Kind::Run => self.look_at_runs(&*probe).await,
            Kind::Inbox => self.look_at_inboxes(&*probe).await,
            Kind::Due => self.look_at_due_runs(&*probe).await,
            Kind::Registry => self.look_at_registry(&*probe).await,
            Kind::Firings => self.look_at_firings(&*probe).await,
            Kind::Notices => self.look_at_notices(&*probe).await,
            Kind::FollowUps => self.look_at_follow_ups(&*probe).await,
        }
    }

    /// While the store is at rest, this is one small read however many runs are followed. After a
    /// commit, one more read covers them all.
    async fn look_at_runs(&mut self, probe: &dyn Probe) -> Result<(), StoreError> {
        let unconfirmed = self.subscribers.take_unconfirmed();
        for run in &unconfirmed {
            self.seen.runs.remove(run);
        }

        // This is read before the runs, so that a commit in between shows at the next look.
        let activity = Some(probe.activity_mark().await?);
        let mut earlier = HashMap::new();
        let runs: Vec<RunId> = if activity == self.seen.activity {
            unconfirmed.into_iter().collect()
        } else {
            earlier = std::mem::take(&mut self.seen.runs);
            self.subscribers.followed_runs()
        };
        self.seen.activity = activity;
        if runs.is_empty() {
            return Ok(());
        }

        let mut marks = probe.run_marks(runs.clone()).await?;
        for run in runs {
            let mark = marks.remove(&run).unwrap_or(Mark(String::new()));
            if earlier.get(&run) != Some(&mark) {
                self.subscribers.wake_run(&run);
                self.run_interval = MIN_RUN_INTERVAL;
            }
            self.seen.runs.insert(run, mark);
        }
        Ok(())
    }

    async fn look_at_inboxes(&self, probe: &dyn Probe) -> Result<(), StoreError> {
        for run in probe.runs_with_messages().await? {
            self.subscribers.wake(&Topic::Inbox(run));
        }
        Ok(())
    }

    async fn look_at_due_runs(&mut self, probe: &dyn Probe) -> Result<(), StoreError> {
        let has_due_runs = probe.has_due_runs(Timestamp::now()).await?;
        if has_due_runs || !self.seen.nothing_was_due {
            self.subscribers.wake_all(Kind::Due);
        }
        self.seen.nothing_was_due = !has_due_runs;
        Ok(())
    }

    async fn look_at_firings(&self, probe: &dyn Probe) -> Result<(), StoreError> {
        if probe.has_pending_firings().await? {
            self.subscribers.wake_all(Kind::Firings);
        }
        Ok(())
    }

    async fn look_at_notices(&self, probe: &dyn Probe) -> Result<(), StoreError> {
        if probe.has_due_notices(Timestamp::now()).await? {
            self.subscribers.wake_all(Kind::Notices);
        }
        Ok(())
    }

    async fn look_at_follow_ups(&self, probe: &dyn Probe) -> Result<(), StoreError> {
        if probe.has_adoptable_follow_ups(Timestamp::now()).await? {
            self.subscribers.wake_all(Kind::FollowUps);
        }
        Ok(())
    }

    async fn look_at_registry(&mut self, probe: &dyn Probe) -> Result<(), StoreError> {
        let mark = Some(probe.registry_mark().await?);
        if mark != self.seen.registry {
            self.subscribers.wake_all(Kind::Registry);
        }
        self.seen.registry = mark;
        Ok(())
    }
}

/// This also covers a watcher whose runtime is shut down while another runtime has subscribers.
impl Drop for Watcher {
    fn drop(&mut self) {
        self.subscribers.stop_watching(self.kind);
    }
}
