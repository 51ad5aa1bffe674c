//! Deleting runs, and whatever only they have used.

use rusqlite::{Connection, OptionalExtension, named_params, params};
use stipule_engine::store::{Deletion, StoreError};
use stipule_engine::{RunId, Timestamp};

use crate::columns::millis;
use crate::fault::Fault;
use crate::writer::Writer;
use crate::{expiry, pins, runs};

/// This many runs are deleted in one commit, which is few enough that other processes hardly wait.
const RUNS_IN_A_BATCH: u32 = 2000;

const HAS_ENDED: &str = "driver IS NULL AND status IN ('succeeded', 'failed', 'cancelled')";
const IS_STRAY_SHADOW: &str = "shadow_of IS NOT NULL AND shadow_of NOT IN (SELECT id FROM runs)";

/// The index keeps a deleted run's rows for reports, but not the way back to it. The position is
/// random, since it is a part of the key.
const ANONYMIZE_DECISIONS: &str = "UPDATE decisions SET run = '', step = '', position = random()";

/// A live rollout keeps the hash of each sample's key, or that key would count again.
const DELETE_ORPHANS: &str = "
    DELETE FROM inbox WHERE run NOT IN (SELECT id FROM runs);
    DELETE FROM feedback WHERE run NOT IN (SELECT id FROM runs);
    DELETE FROM follow_ups WHERE run NOT IN (SELECT id FROM runs);
    DELETE FROM run_blobs WHERE run NOT IN (SELECT id FROM runs);
    DELETE FROM listeners WHERE run NOT IN (SELECT id FROM runs);
    DELETE FROM notices WHERE run NOT NULL AND run NOT IN (SELECT id FROM runs);
    UPDATE firings SET run = NULL WHERE run NOT NULL AND run NOT IN (SELECT id FROM runs);
    UPDATE OR REPLACE taken_events SET run = ''
    WHERE run <> '' AND run NOT IN (SELECT id FROM runs);

    DELETE FROM samples
    WHERE run NOT IN (SELECT id FROM runs)
        AND rollout IN (SELECT number FROM rollouts WHERE NOT course ->> 'is_live');
    UPDATE samples SET run = '', step = '', shadow_run = NULL, observed = ''
    WHERE run <> '' AND run NOT IN (SELECT id FROM runs);";

/// Every run must be indexed before this.
const DELETE_UNUSED: &str = "
    DELETE FROM pin_sets WHERE number NOT IN (
        SELECT pin_set FROM runs
        UNION SELECT pin_set FROM releases WHERE pin_set IS NOT NULL
    );
    DELETE FROM pins WHERE pin_set NOT IN (SELECT number FROM pin_sets);

    DELETE FROM contents WHERE digest NOT IN (
        SELECT name FROM pins WHERE kind = 'content'
        UNION SELECT digest FROM releases
    );
    DELETE FROM blobs WHERE digest NOT IN (
        SELECT name FROM pins WHERE kind = 'blob'
        UNION SELECT digest FROM run_blobs
        UNION SELECT digest FROM firing_blobs
        UNION SELECT digest FROM blob_holds
    );";

/// Deletes the runs that had ended by `before`, and returns how many there were.
pub(crate) async fn delete_old_runs(writer: &Writer, before: Timestamp) -> Result<u64, StoreError> {
    let mut count = 0;
    let mut after = 0;
    loop {
        let deleted = writer
            .write(move |db| delete_batch(db, before, after))
            .await?;
        let Some(&last) = deleted.last() else { break };
        count += deleted.len() as u64;
        after = last;
    }

    // This is done even if no run was deleted, so that it finishes the work of an earlier prune.
    let leftovers = writer.write(move |db| {
        delete_stale_answers(db, before)?;
        delete_stray_shadows(db)?;
        expiry::erase_old_payloads(db, before)?;
        delete_orphans(db)
    });
    leftovers.await?;
    expiry::expire(writer, Timestamp::now()).await?;
    Ok(count)
}

/// Deletes some of the old runs after the number `after`, and returns their numbers in order.
fn delete_batch(db: &Connection, before: Timestamp, after: i64) -> Result<Vec<i64>, Fault> {
    let old_runs: Vec<(i64, String)> = db
        .prepare_cached(&format!(
            "SELECT number, id FROM runs
             WHERE number > ? AND shadow_of IS NULL AND {HAS_ENDED}
                 AND coalesce(left_at, started_at) <= ?
             ORDER BY number LIMIT ?"
        ))?
        .query_map(params![after, millis(before), RUNS_IN_A_BATCH], |row| {
            Ok((row.get("number")?, row.get("id")?))
        })?
        .collect::<Result<_, _>>()?;

    let mut numbers = Vec::new();
    for (number, id) in old_runs {
        delete_rows(db, number, &id)?;
        numbers.push(number);
    }
    Ok(numbers)
}

/// Deletes one run if it has ended.
pub(crate) fn delete_run(db: &Connection, run: &RunId) -> Result<Deletion, Fault> {
    let find = format!("SELECT 1 FROM runs WHERE id = ? AND {HAS_ENDED}");
    let ended = db.query_row(&find, [&run.0], |_| Ok(())).optional()?;
    if ended.is_none() {
        if runs::exists(db, run)? {
            return Ok(Deletion::Unfinished);
        }
        return Ok(Deletion::NotFound);
    }

    db.execute(
        "DELETE FROM answers WHERE stored_at
         BETWEEN (SELECT started_at FROM runs WHERE id = :run)
         AND (SELECT max(coalesce(left_at, :now)) FROM runs WHERE id = :run OR shadow_of = :run)",
        named_params! {":run": run.0, ":now": millis(Timestamp::now())},
    )?;

    let run_and_shadows = "FROM runs WHERE id = ?1 OR shadow_of = ?1";
    let entries = format!("DELETE FROM entries WHERE run IN (SELECT number {run_and_shadows})");
    db.execute(&entries, [&run.0])?;
    let decisions = format!("{ANONYMIZE_DECISIONS} WHERE run IN (SELECT id {run_and_shadows})");
    db.execute(&decisions, [&run.0])?;
    db.execute(&format!("DELETE {run_and_shadows}"), [&run.0])?;
    delete_orphans(db)?;
    Ok(Deletion::Deleted)
}

fn delete_rows(db: &Connection, number: i64, id: &str) -> Result<(), Fault> {
    db.prepare_cached("DELETE FROM entries WHERE run = ?")?
        .execute([number])?;
    db.prepare_cached("DELETE FROM runs WHERE number = ?")?
        .execute([number])?;
    db.prepare_cached("DELETE FROM inbox WHERE run = ?")?
        .execute([id])?;
    db.prepare_cached("DELETE FROM feedback WHERE run = ?")?
        .execute([id])?;
    db.prepare_cached(&format!("{ANONYMIZE_DECISIONS} WHERE run = ?"))?
        .execute([id])?;
    Ok(())
}

/// A cached answer does not name its run, but was stored before that run ended. A shadow ends after
/// its original.
fn delete_stale_answers(db: &Connection, before: Timestamp) -> Result<(), Fault> {
    let sql = format!(
        "DELETE FROM answers
         WHERE expires_at < :now
             OR stored_at <= :before
             OR stored_at <= (
                 SELECT max(coalesce(left_at, :now)) FROM runs WHERE {IS_STRAY_SHADOW}
             )"
    );
    let now = millis(Timestamp::now());
    db.execute(&sql, named_params! {":now": now, ":before": millis(before)})?;
    Ok(())
}

fn delete_stray_shadows(db: &Connection) -> Result<(), Fault> {
    db.execute_batch(&format!(
        "DELETE FROM entries WHERE run IN (SELECT number FROM runs WHERE {IS_STRAY_SHADOW});
         {ANONYMIZE_DECISIONS} WHERE run IN (SELECT id FROM runs WHERE {IS_STRAY_SHADOW});
         DELETE FROM runs WHERE {IS_STRAY_SHADOW};"
    ))?;
    Ok(())
}

/// Deletes whatever belongs only to runs that are gone.
fn delete_orphans(db: &Connection) -> Result<(), Fault> {
    db.execute_batch(DELETE_ORPHANS)?;
    expiry::erase_orphaned_events(db)?;
    let now = millis(Timestamp::now());
    db.execute("DELETE FROM blob_holds WHERE held_until < ?", [now])?;

    pins::index_old_runs(db)?;
    db.execute_batch(DELETE_UNUSED)?;
    Ok(())
}
