//! A run's family: the runs that it is a fork of, and all of their forks.
//!
//! They share one record of writes, so only one of them is driven at a time. Each driver claims its
//! own run first, and then looks at the others. Of two that start together, at least one therefore
//! sees the other and steps back.

use std::collections::HashSet;

use super::entries::unchanged_entry;
use super::{Driver, LeaseGuard};
use crate::store::{InboxRequest, StoreError};
use crate::{Ledger, RunId, RunState, Status};

/// What the other runs of a family have done.
#[derive(Debug, Default)]
pub struct Relatives {
    /// The calls that they have sent.
    pub ledger: Ledger,
    /// A relative that is being driven, so that the ledger may still grow.
    pub running: Option<RunId>,
}

impl Driver {
    /// Reads the logs of a run's relatives. For a run that has none, it reads nothing.
    pub async fn relatives(&self, state: &RunState) -> Result<Relatives, StoreError> {
        let mut relatives = Relatives::default();
        let mut seen = HashSet::from([state.header.id.clone()]);
        let mut unvisited = parent_and_forks(state);

        while let Some(run) = unvisited.pop() {
            if !seen.insert(run.clone()) {
                continue;
            }
            let Some(summary) = self.store.summary(&run).await? else {
                relatives.ledger.pruned = Some(run);
                continue;
            };

            let is_driven = match summary.status {
                Status::Running => !summary.is_pending,
                Status::Interrupted => !self.fence(&run).await?,
                _ => false,
            };
            if is_driven {
                relatives.running = Some(run.clone());
            }

            let (relative, events) = self.store.history(&run).await?;
            relatives.ledger.add(&relative, &events);
            unvisited.extend(parent_and_forks(&relative));
        }
        Ok(relatives)
    }

    /// Raises a run's epoch and leaves it as it was. Returns false if it has a driver.
    ///
    /// A driver that is taken for dead may only be paused, and would wake with a ledger that is out
    /// of date.
    async fn fence(&self, run: &RunId) -> Result<bool, StoreError> {
        let Some(mut lease) = LeaseGuard::claim(&self.store, run).await? else {
            return Ok(false);
        };
        tracing::debug!(%run, "fencing off the last driver of a related run");

        let (state, _) = self.store.history(run).await?;
        lease.release(unchanged_entry(&state)).await?;
        Ok(true)
    }

    /// Records a fork in its parent's log, unless it is there or the parent has been pruned.
    /// A fork does this before it does any work, so that all of its relatives can find it.
    pub async fn link_fork(&self, parent: &RunId, fork: &RunId) -> Result<(), StoreError> {
        if self.store.summary(parent).await?.is_none() {
            return Ok(());
        }
        let (state, _) = self.store.history(parent).await?;
        if state.forks.contains(fork) {
            return Ok(());
        }

        let request = InboxRequest::Fork { run: fork.clone() };
        self.deliver(parent, &request, Status::Interrupted).await
    }
}

fn parent_and_forks(state: &RunState) -> Vec<RunId> {
    let mut runs = state.forks.clone();
    if let Some(parent) = &state.header.parent {
        runs.push(parent.clone());
    }
    runs
}
