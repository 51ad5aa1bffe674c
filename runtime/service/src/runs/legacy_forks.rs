//! Linking the forks that stipule 0.1.0 made to their parents.
//!
//! A run and its forks share one record of writes, and find each other through their logs. That
//! release recorded a fork only in the fork's own log.

use stipule_engine::event::RunHeader;
use stipule_engine::store::Query;
use stipule_workspace::Result;

use super::drivers::Drivers;

const MAX_FORKS_OF_A_RUN: u32 = u16::MAX as u32;

/// Records each fork in the family of a run in its parent's log, if that release started the run.
pub(super) async fn link_old_forks(drivers: &Drivers, run: &RunHeader) -> Result<()> {
    if !run.is_of_first_release() {
        return Ok(());
    }
    let store = drivers.backend.store().await?;

    let mut root = run.id.clone();
    let mut parent = run.parent.clone();
    while let Some(ancestor) = parent
        && store.summary(&ancestor).await?.is_some()
    {
        let (state, _) = store.history(&ancestor).await?;
        parent = state.header.parent;
        root = ancestor;
    }

    let driver = drivers.without_adapters().await?;
    let mut pending = vec![root];
    while let Some(parent) = pending.pop() {
        let query = Query {
            parent: Some(parent.clone()),
            limit: MAX_FORKS_OF_A_RUN,
            ..Query::default()
        };
        for fork in store.runs(query).await? {
            driver.link_fork(&parent, &fork.id).await?;
            pending.push(fork.id);
        }
    }
    Ok(())
}
