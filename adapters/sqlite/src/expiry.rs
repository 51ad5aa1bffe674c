//! Deleting the events, the firings and the notices that are no longer needed.

use rusqlite::{Connection, params};
use serde_json::json;
use stipule_engine::Timestamp;
use stipule_engine::store::{EVENT_RETENTION, NOTICE_RETENTION, PRUNED_FIRING, StoreError};

use crate::columns::millis;
use crate::fault::Fault;
use crate::query::UNFINISHED;
use crate::writer::Writer;

/// This many rows of a table are deleted in one commit, so that other processes hardly wait.
const ROWS_IN_A_BATCH: u32 = 2000;

const ERASE_EVENTS: &str = "
    UPDATE events SET name = NULL, key = NULL, request = NULL WHERE request IS NOT NULL";

/// Deletes everything whose time is up by `now`.
pub(crate) async fn expire(writer: &Writer, now: Timestamp) -> Result<(), StoreError> {
    while writer.write(move |db| delete_batch(db, now)).await? > 0 {}
    writer.write(erase_orphaned_events).await
}

/// Deletes some expired rows, and returns how many.
fn delete_batch(db: &Connection, now: Timestamp) -> Result<usize, Fault> {
    let firings = db.execute(
        "DELETE FROM firings WHERE number IN (
             SELECT number FROM firings WHERE forget_at <= ? AND payload IS NULL LIMIT ?
         )",
        params![millis(now), ROWS_IN_A_BATCH],
    )?;
    let notices = db.execute(
        "DELETE FROM notices WHERE number IN (
             SELECT number FROM notices WHERE created_at < ? LIMIT ?
         )",
        params![millis(now.before(NOTICE_RETENTION)), ROWS_IN_A_BATCH],
    )?;
    Ok(firings + notices + delete_old_events(db, now)?)
}

fn delete_old_events(db: &Connection, now: Timestamp) -> Result<usize, Fault> {
    let oldest = millis(now.before(EVENT_RETENTION));
    let mut any_old = db.prepare("SELECT 1 FROM events WHERE sent_at < ?")?;
    if !any_old.exists([oldest])? {
        return Ok(0);
    }

    let deleted: Vec<String> = db
        .prepare(
            "DELETE FROM events WHERE number IN (
                 SELECT number FROM events WHERE sent_at < ? AND +number <= ? LIMIT ?
             )
             RETURNING id",
        )?
        .query_map(
            params![oldest, last_unneeded_event(db)?, ROWS_IN_A_BATCH],
            |row| row.get(0),
        )?
        .collect::<Result<_, _>>()?;
    for event in &deleted {
        db.prepare_cached("DELETE FROM taken_events WHERE event = ?")?
            .execute([event])?;
    }
    Ok(deleted.len())
}

/// Erases the events that deleted runs have taken, unless an unfinished run can still get them.
pub(crate) fn erase_orphaned_events(db: &Connection) -> Result<(), Fault> {
    let orphans = "SELECT event FROM taken_events WHERE run = ''";
    if !db.prepare(orphans)?.exists([])? {
        return Ok(());
    }

    let erase = format!("{ERASE_EVENTS} AND id IN ({orphans}) AND +number <= ?");
    db.execute(&erase, [last_unneeded_event(db)?])?;
    db.execute_batch(
        "DELETE FROM taken_events
         WHERE run = ''
             AND NOT EXISTS (SELECT 1 FROM events WHERE id = event AND request IS NOT NULL)",
    )?;
    Ok(())
}

/// Erases the events that were sent by `time` and that no remaining run or pending firing can get,
/// and the payloads of the failed firings of that age.
pub(crate) fn erase_old_payloads(db: &Connection, time: Timestamp) -> Result<(), Fault> {
    let erase = format!(
        "{ERASE_EVENTS} AND sent_at <= ?
             AND number <= (SELECT coalesce(min(events_after), ?) FROM runs)
             AND NOT EXISTS (SELECT 1 FROM firings WHERE state = 'pending' AND fired_at <= sent_at)"
    );
    db.execute(&erase, [millis(time), i64::MAX])?;

    db.execute(
        "UPDATE firings SET state = 'skipped', reason = ?, payload = NULL
         WHERE state = 'failed' AND fired_at <= ?",
        params![json!(PRUNED_FIRING).to_string(), millis(time)],
    )?;
    db.execute_batch(
        "DELETE FROM firing_blobs
         WHERE NOT EXISTS (SELECT 1 FROM firings WHERE number = firing AND payload IS NOT NULL)",
    )?;
    Ok(())
}

/// Returns the number up to which no unfinished run can get an event.
fn last_unneeded_event(db: &Connection) -> Result<i64, Fault> {
    let sql = format!(
        "SELECT coalesce(min(events_after), ?) FROM (
             SELECT events_after FROM runs WHERE {UNFINISHED}
             UNION ALL SELECT events_after FROM runs WHERE status = 'queued'
         )"
    );
    Ok(db.query_row(&sql, [i64::MAX], |row| row.get(0))?)
}
