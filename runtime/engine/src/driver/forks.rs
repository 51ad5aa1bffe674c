//! A run's family: the runs that it is a fork of, and all of their forks.
//!
//! They share one record of writes, so only one of them is driven at a time. Each driver claims its
//! own run first, and then looks at the others. Of two that start together, at least one therefore
//! sees the other and steps back.

use std::collections::HashSet;

use super::takeover::as_it_stands;
use super::{Driver, LeaseGuard};
use crate::store::{Request, StoreError};
use crate::{Ledger, Machine, RunId, RunState, Status, Timestamp};

/// What the other runs of a family have done.
#[derive(Debug, Default)]
pub struct Relatives {
    pub ledger: Ledger,
    /// One that is being driven, so that the ledger may still grow.
    pub running: Option<RunId>,
}

impl Driver {
    /// Reads the logs of a run's relatives. For a run that has none, it reads nothing.
    pub async fn relatives(&self, state: &RunState) -> Result<Relatives, StoreError> {
        let mut relatives = Relatives::default();
        let mut seen = HashSet::from([state.admission.id.clone()]);
        let mut next = neighbours(state);

        while let Some(run) = next.pop() {
            if !seen.insert(run.clone()) {
                continue;
            }
            let Some(summary) = self.store.summary(&run).await? else {
                relatives.ledger.pruned = Some(run);
                continue;
            };
            if summary.status == Status::Running && !summary.is_pending {
                relatives.running = Some(run.clone());
            }
            if summary.status == Status::Interrupted && !self.fence(&run).await? {
                relatives.running = Some(run.clone());
            }
            let (relative, events) = self.store.history(&run).await?;
            relatives.ledger.add(&relative, &events);
            next.extend(neighbours(&relative));
        }
        Ok(relatives)
    }

    /// Raises a run's epoch and leaves it as it was. Returns false if it has a driver.
    ///
    /// A driver that is taken for dead may only be paused, and would wake with a ledger that is out
    /// of date.
    async fn fence(&self, run: &RunId) -> Result<bool, StoreError> {
        let Some(lease) = self.store.claim(run).await? else {
            return Ok(false);
        };
        let mut hold = LeaseGuard::new(&self.store, lease);
        let (state, _) = self.store.history(run).await?;
        hold.release(as_it_stands(&Machine::new(state, Timestamp::now())))
            .await?;
        Ok(true)
    }

    /// Records a fork in its parent's log, unless it is there or the parent has been pruned.
    /// A fork does this before it does any work, so that all of its relatives can find it.
    pub async fn link_fork(&self, parent: &RunId, fork: &RunId) -> Result<(), StoreError> {
        if self.store.summary(parent).await?.is_none()
            || self.store.history(parent).await?.0.forks.contains(fork)
        {
            return Ok(());
        }
        self.tell(
            parent,
            &Request::Fork { run: fork.clone() },
            Status::Interrupted,
        )
        .await
    }
}

fn neighbours(state: &RunState) -> Vec<RunId> {
    state
        .forks
        .iter()
        .chain(&state.admission.parent)
        .cloned()
        .collect()
}
