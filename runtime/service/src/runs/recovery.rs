//! Finding the runs that need a driver, without insisting on one that cannot go on.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use stipule_engine::store::Topic;
use stipule_engine::{RunId, Timestamp};
use stipule_workspace::{Error, Notifier, Result};

use crate::backend::Backend;
use crate::changes::Changes;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// A run that is not due again this soon after its backoff has passed did not stay due.
const BACKOFF_MEMORY: Duration = Duration::from_secs(5);

/// Whoever makes a run due, by answering it, usually takes it over within this time.
const HEAD_START: Duration = Duration::from_millis(100);

/// Finds the runs that are due.
///
/// A run is due if nobody drives it, and it is interrupted, has a message in its inbox, has waited
/// past a deadline, or has got its turn.
pub struct DueRuns {
    backend: Backend,
    notifier: Notifier,
    changes: Changes,
    backoffs: HashMap<RunId, Backoff>,
    is_failing: bool,
}

/// When a run was last returned, and how long it is left alone from then.
struct Backoff {
    since: Instant,
    length: Duration,
}

impl DueRuns {
    pub(crate) async fn new(backend: &Backend, notifier: &Notifier) -> Self {
        Self {
            backend: backend.clone(),
            notifier: notifier.clone(),
            changes: Changes::subscribe(backend, Topic::Due).await,
            backoffs: HashMap::new(),
            is_failing: false,
        }
    }

    /// Returns at most `limit` due runs, oldest first. A run that stays due is returned ever more
    /// rarely.
    pub async fn take(&mut self, limit: usize) -> Result<Vec<RunId>> {
        let Some(store) = self.backend.existing_store().await? else {
            return Ok(Vec::new());
        };
        let mut due = store.due(Timestamp::now()).await?;

        self.backoffs
            .retain(|_, backoff| backoff.since.elapsed() < backoff.length + BACKOFF_MEMORY);
        due.retain(|run| self.backoffs.get(run).is_none_or(Backoff::has_passed));
        due.truncate(limit);
        for run in &due {
            self.back_off(run);
        }
        Ok(due)
    }

    /// Takes note that a run has been driven to rest, so that it is returned at once when it is
    /// next due.
    pub fn settle(&mut self, run: &RunId) {
        self.backoffs.remove(run);
    }

    /// Returns once a run may be due. While any run stays due, it returns about twice a second.
    pub async fn changed(&mut self) {
        self.changes.changed().await;
        tokio::time::sleep(HEAD_START).await;
    }

    /// Takes note of how a round of recovery has ended. Of failures in a row, it warns of the
    /// first.
    pub fn report(&mut self, failure: Option<&Error>) {
        if let Some(error) = failure
            && !self.is_failing
        {
            self.notifier.warn(error.message());
        }
        self.is_failing = failure.is_some();
    }

    fn back_off(&mut self, run: &RunId) {
        let length = match self.backoffs.get(run) {
            Some(last) => MAX_BACKOFF.min(last.length * 2),
            None => FIRST_BACKOFF,
        };
        let since = Instant::now();
        self.backoffs.insert(run.clone(), Backoff { since, length });
    }
}

impl Backoff {
    fn has_passed(&self) -> bool {
        self.since.elapsed() >= self.length
    }
}
