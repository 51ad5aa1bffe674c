//! Deleting the events, the firings and the notices that are no longer needed.
//!
//! Every server does this, so a statement skips the rows that another has locked.

use serde_json::json;
use stipule_engine::Timestamp;
use stipule_engine::store::{EVENT_RETENTION, NOTICE_RETENTION, PRUNED_FIRING, StoreError};

use super::database::Database;
use super::values::millis;

/// Gives the number up to which no unfinished run can get an event.
const LAST_UNNEEDED_EVENT: &str = "
    SELECT min(events_after) FROM runs
    WHERE status IN ('pending', 'running', 'waiting', 'interrupted') OR status = 'queued'";

const DELETE_FIRINGS: &str = "
    DELETE FROM firings WHERE number = ANY(ARRAY(
        SELECT number FROM firings WHERE forget_at <= $1 AND payload IS NULL
        LIMIT 2000 FOR UPDATE SKIP LOCKED
    ))
    RETURNING number";

const DELETE_NOTICES: &str = "
    DELETE FROM notices WHERE number = ANY(ARRAY(
        SELECT number FROM notices WHERE created_at < $1 LIMIT 2000 FOR UPDATE SKIP LOCKED
    ))
    RETURNING number";

const DELETE_EVENTS: &str = "
    WITH deleted AS (
        DELETE FROM events WHERE number = ANY(ARRAY(
            SELECT number FROM events WHERE sent_at < $1 AND number + 0 <= $2
            LIMIT 2000 FOR UPDATE SKIP LOCKED
        ))
        RETURNING id
    ), deleted_takers AS (
        DELETE FROM taken_events WHERE event IN (SELECT id FROM deleted)
    )
    SELECT FROM deleted";

const ERASE_ORPHANED_EVENTS: &str = "
    UPDATE events SET name = NULL, key = NULL, request = NULL
    WHERE number IN (
        SELECT number FROM events
        WHERE id IN (SELECT event FROM taken_events WHERE run = '')
            AND request IS NOT NULL AND number + 0 <= $1
        ORDER BY number FOR UPDATE
    )";

const FORGET_TAKERS_OF_ERASED_EVENTS: &str = "
    DELETE FROM taken_events
    WHERE run = '' AND NOT EXISTS (SELECT FROM events WHERE id = event AND request IS NOT NULL)";

const ERASE_OLD_EVENTS: &str = "
    UPDATE events SET name = NULL, key = NULL, request = NULL
    WHERE number IN (
        SELECT number FROM events
        WHERE request IS NOT NULL AND sent_at <= $1
            AND number <= (SELECT coalesce(min(events_after), $2) FROM runs)
            AND NOT EXISTS (SELECT FROM firings WHERE state = 'pending' AND fired_at <= sent_at)
        ORDER BY number FOR UPDATE
    )";

const ERASE_FAILED_FIRINGS: &str = "
    WITH erased AS (
        UPDATE firings SET state = 'skipped', reason = $2, payload = NULL
        WHERE state = 'failed' AND fired_at <= $1
        RETURNING number
    )
    DELETE FROM firing_blobs WHERE firing IN (SELECT number FROM erased)";

/// Deletes everything whose time is up by `now`.
pub(super) async fn expire(database: &Database, now: Timestamp) -> Result<(), StoreError> {
    while !database
        .write(DELETE_FIRINGS, &[&millis(now)])
        .await?
        .is_empty()
    {}

    let oldest_notice = millis(now.before(NOTICE_RETENTION));
    while !database
        .write(DELETE_NOTICES, &[&oldest_notice])
        .await?
        .is_empty()
    {}

    delete_old_events(database, now).await?;
    erase_orphaned_events(database).await
}

async fn delete_old_events(database: &Database, now: Timestamp) -> Result<(), StoreError> {
    let oldest = millis(now.before(EVENT_RETENTION));
    let any_old = "SELECT FROM events WHERE sent_at < $1 ORDER BY sent_at LIMIT 1";
    if database.read(any_old, &[&oldest]).await?.is_empty() {
        return Ok(());
    }

    let last = last_unneeded_event(database).await?;
    while !database
        .write(DELETE_EVENTS, &[&oldest, &last])
        .await?
        .is_empty()
    {}
    Ok(())
}

/// Erases the events that deleted runs have taken, unless an unfinished run can still get them.
pub(super) async fn erase_orphaned_events(database: &Database) -> Result<(), StoreError> {
    let any_orphan = "SELECT FROM taken_events WHERE run = '' LIMIT 1";
    if database.read(any_orphan, &[]).await?.is_empty() {
        return Ok(());
    }

    let last = last_unneeded_event(database).await?;
    database.write(ERASE_ORPHANED_EVENTS, &[&last]).await?;
    database.write(FORGET_TAKERS_OF_ERASED_EVENTS, &[]).await?;
    Ok(())
}

/// Erases the events that were sent by `time` and that no remaining run can get, and the payloads
/// of the failed firings of that age.
pub(super) async fn erase_old_payloads(database: &Database, time: i64) -> Result<(), StoreError> {
    database
        .write(ERASE_OLD_EVENTS, &[&time, &i64::MAX])
        .await?;
    let reason = json!(PRUNED_FIRING).to_string();
    database
        .write(ERASE_FAILED_FIRINGS, &[&time, &reason])
        .await?;
    Ok(())
}

async fn last_unneeded_event(database: &Database) -> Result<i64, StoreError> {
    let oldest: Option<Option<i64>> = database.read_value(LAST_UNNEEDED_EVENT, &[]).await?;
    Ok(oldest.flatten().unwrap_or(i64::MAX))
}
