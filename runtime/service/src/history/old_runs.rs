//! Indexing the decisions of the runs that an older version has stored.

use std::sync::Arc;

use futures_util::future::join_all;
use stipule_engine::event;
use stipule_engine::store::StoreError;
use stipule_engine::store::decisions::{DecisionIndexer, DecisionRow};
use stipule_engine::{RunId, RunState, Status, Store};
use stipule_workspace::Result;

/// How many runs are indexed in one commit.
const RUNS_IN_A_COMMIT: u32 = 200;

/// How many logs are read at once. Each is in memory meanwhile.
const LOGS_AT_ONCE: usize = 4;

/// What one old run adds to the index.
#[derive(Default)]
struct IndexedRun {
    rows: Vec<DecisionRow>,
    /// Whether the old version may still be adding to the log, so that it must be read again.
    is_under_way: bool,
}

/// Indexes every run that is not indexed yet. With none, this is one quick read.
pub(crate) async fn index_all(store: &Arc<dyn Store>) -> Result<()> {
    let mut before = i64::MAX;
    while let Some(lowest) = index_page(store, before).await? {
        before = lowest;
    }
    Ok(())
}

/// Indexes only the newest of those runs, for a caller that needs no more and should not wait.
pub(crate) async fn index_newest(store: &Arc<dyn Store>) -> Result<()> {
    index_page(store, i64::MAX).await?;
    Ok(())
}

/// Indexes one page of runs, and returns the lowest of their numbers.
async fn index_page(store: &Arc<dyn Store>, before: i64) -> Result<Option<i64>> {
    let runs = store.unindexed_runs(before, RUNS_IN_A_COMMIT).await?;
    let Some(oldest) = runs.last() else {
        return Ok(None);
    };

    let mut rows = Vec::new();
    let mut complete = Vec::new();
    for chunk in runs.chunks(LOGS_AT_ONCE) {
        let reads: Vec<_> = chunk.iter().map(|run| read(store, &run.id)).collect();
        for (run, result) in chunk.iter().zip(join_all(reads).await) {
            let indexed = match result {
                Ok(indexed) => indexed,
                Err(StoreError::Pruned(_)) => continue,
                // One damaged log must not keep a whole store from being reported on or pruned.
                Err(StoreError::Damaged(cause)) => {
                    tracing::warn!(run = %run.id, cause, "leaving a damaged run out of the index");
                    IndexedRun::default()
                }
                Err(error) => return Err(error.into()),
            };
            rows.extend(indexed.rows);
            if !indexed.is_under_way {
                complete.push(run.id.clone());
            }
        }
    }

    tracing::debug!(runs = runs.len(), "indexing the decisions of old runs");
    store.index_runs(rows, complete).await?;
    Ok(Some(oldest.number))
}

/// Reads a log commit by commit, as a driver would have indexed it. So the rows are the same as
/// those that this version has stored, if it has resumed the run.
async fn read(store: &Arc<dyn Store>, run: &RunId) -> Result<IndexedRun, StoreError> {
    // The status is read first. A run that was at rest then has all its events in the log below.
    let Some(summary) = store.summary(run).await? else {
        return Err(StoreError::Pruned(run.clone()));
    };

    let mut events = Vec::new();
    let mut commits = Vec::new();
    for entry in store.entries(run, 0).await? {
        let decoded = event::decode(&entry);
        let decoded = decoded.map_err(|error| StoreError::Damaged(error.to_string()))?;
        commits.push(events.len()..events.len() + decoded.len());
        events.extend(decoded);
    }
    let Some(state) = RunState::replay(&events) else {
        return Err(StoreError::Damaged("its first event is missing".to_owned()));
    };

    let mut indexer = DecisionIndexer::default();
    let mut rows = Vec::new();
    for commit in commits {
        rows.extend(indexer.index(&events[commit], &state));
    }
    Ok(IndexedRun {
        rows,
        is_under_way: summary.status == Status::Running,
    })
}
