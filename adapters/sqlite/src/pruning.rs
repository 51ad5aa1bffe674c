//! Deleting old runs, and giving their space back.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rusqlite::{Connection, params};
use stipule_engine::Timestamp;
use stipule_engine::store::{Pruned, StoreError};

use crate::database::{self, Fault};
use crate::{SqliteStore, erasing};

/// Few enough that other processes hardly wait.
const RUNS_AT_ONCE: u32 = 2000;
const PAGES_AT_ONCE: u32 = 4000;
const DIGEST_LENGTH: usize = 64;

/// How long a process that is still reading the old pages is waited for.
const READER_PATIENCE: Duration = Duration::from_secs(30);
const READER_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) async fn prune(store: &SqliteStore, before: Timestamp) -> Result<Pruned, StoreError> {
    let mut pruned = Pruned::default();
    let mut after = 0;
    while let Some(deleted) = store
        .write(move |db, _| some_runs(db, before, after))
        .await?
    {
        pruned.runs += deleted.runs;
        after = deleted.last_number;
    }
    store.write(move |db, _| leftovers(db, before)).await?;

    // This comes first because it needs no room, and so makes some for the rewrite.
    while let bytes @ 1.. = store.write(|db, _| shrink(db)).await? {
        pruned.freed_bytes += bytes;
    }

    match erase(store).await {
        Ok(bytes) => pruned.freed_bytes += bytes,
        Err(StoreError::Unavailable(why)) => {
            return Err(StoreError::Unavailable(format!(
                "the runs are deleted, but their text may still be in the store's files, so prune again: {why}"
            )));
        }
        Err(other) => return Err(other),
    }
    Ok(pruned)
}

/// This is done even if no run was deleted, so that it finishes the work of an earlier prune.
async fn erase(store: &SqliteStore) -> Result<u64, StoreError> {
    store.alone(erasing::empty_log).await?;
    let freed_bytes = store.alone(erasing::rewrite).await?;

    let started = Instant::now();
    while !store.alone(erasing::empty_log).await? {
        if started.elapsed() > READER_PATIENCE {
            let why = format!(
                "another process keeps a transaction open on `{}`",
                store.file.display()
            );
            return Err(StoreError::Unavailable(why));
        }
        tokio::time::sleep(READER_INTERVAL).await;
    }
    Ok(freed_bytes)
}

struct Deleted {
    runs: u64,
    last_number: i64,
}

/// Deletes some of the runs after the number `after`. Returns nothing once none is left.
fn some_runs(db: &Connection, before: Timestamp, after: i64) -> Result<Option<Deleted>, Fault> {
    let mut old = db.prepare_cached(
        "SELECT number, id FROM runs WHERE number > ? AND shadow_of IS NULL AND driver IS NULL
           AND status IN ('succeeded', 'failed', 'cancelled') AND coalesce(left_at, started_at) <= ?
         ORDER BY number LIMIT ?",
    )?;
    let values = params![after, before.0.cast_signed(), RUNS_AT_ONCE];
    let rows = old.query_map(values, |row| Ok((row.get(0)?, row.get(1)?)))?;
    let found: Vec<(i64, String)> = rows.collect::<Result<_, _>>()?;

    let mut delete_entries = db.prepare_cached("DELETE FROM entries WHERE run = ?")?;
    let mut delete_run = db.prepare_cached("DELETE FROM runs WHERE number = ?")?;
    let mut delete_letters = db.prepare_cached("DELETE FROM inbox WHERE run = ?")?;
    let mut delete_feedback = db.prepare_cached("DELETE FROM feedback WHERE run = ?")?;
    for (number, id) in &found {
        delete_entries.execute([number])?;
        delete_run.execute([number])?;
        delete_letters.execute([id])?;
        delete_feedback.execute([id])?;
    }
    Ok(found.last().map(|&(last_number, _)| Deleted {
        runs: found.len() as u64,
        last_number,
    }))
}

/// Deletes whatever belongs to a run that is gone, whether this prune or an earlier one deleted
/// that run.
fn leftovers(db: &Connection, before: Timestamp) -> Result<(), Fault> {
    const STRAY_SHADOWS: &str =
        "FROM runs WHERE shadow_of IS NOT NULL AND shadow_of NOT IN (SELECT id FROM runs)";

    // A cached answer does not name its run, but was stored before that run ended. A shadow ends
    // after its original.
    let stale_answers = format!(
        "DELETE FROM answers WHERE expires_at < ?1 OR stored_at <= ?2
         OR stored_at <= (SELECT max(coalesce(left_at, ?1)) {STRAY_SHADOWS})"
    );
    db.execute(
        &stale_answers,
        [Timestamp::now().0.cast_signed(), before.0.cast_signed()],
    )?;

    // A live rollout keeps the hash of each sample's key, or that key would count again.
    db.execute_batch(&format!(
        "DELETE FROM entries WHERE run IN (SELECT number {STRAY_SHADOWS});
         DELETE {STRAY_SHADOWS};
         DELETE FROM inbox WHERE run NOT IN (SELECT id FROM runs);
         DELETE FROM feedback WHERE run NOT IN (SELECT id FROM runs);
         DELETE FROM samples WHERE run NOT IN (SELECT id FROM runs)
           AND rollout IN (SELECT number FROM rollouts WHERE NOT course ->> 'is_live');
         UPDATE samples SET run = '', step = '', shadow_run = NULL, observed = ''
           WHERE run <> '' AND run NOT IN (SELECT id FROM runs);"
    ))?;
    unused_contents(db)
}

fn unused_contents(db: &Connection) -> Result<(), Fault> {
    let mut unpublished = db
        .prepare("SELECT digest FROM contents WHERE digest NOT IN (SELECT digest FROM releases)")?;
    let mut unused: HashSet<String> = unpublished
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;

    // A run's first entry names all the content that it is pinned to.
    let mut firsts = db.prepare(
        "SELECT events FROM entries WHERE number IN (SELECT min(number) FROM entries GROUP BY run)",
    )?;
    let mut firsts = firsts.query([])?;
    while !unused.is_empty()
        && let Some(first) = firsts.next()?
    {
        let text: String = first.get(0)?;
        for digest in text.split('"').filter(|word| word.len() == DIGEST_LENGTH) {
            unused.remove(digest);
        }
    }

    for digest in &unused {
        db.execute("DELETE FROM contents WHERE digest = ?", [digest])?;
    }
    Ok(())
}

/// Cuts some free pages off the file, and returns their bytes.
fn shrink(db: &Connection) -> Result<u64, Fault> {
    let before = database::size(db)?;
    db.pragma(None, "incremental_vacuum", PAGES_AT_ONCE, |_| Ok(()))?;
    Ok(before.saturating_sub(database::size(db)?))
}
