//! Deleting runs, and whatever only they have used.

use stipule_engine::store::{Deletion, Pruned, StoreError};
use stipule_engine::{RunId, Timestamp};
use tokio_postgres::Row;

use super::database::Database;
use super::fault::Fault;
use super::transaction::Transaction;
use super::values::millis;
use super::{expiry, pins};

/// Deletes some of the runs after the number `$1` that had ended by the time `$2`.
const DELETE_BATCH: &str = "
    WITH old AS (
        SELECT number FROM runs
        WHERE number > $1 AND shadow_of IS NULL AND driver IS NULL
            AND status IN ('succeeded', 'failed', 'cancelled')
            AND coalesce(left_at, started_at) <= $2
        ORDER BY number LIMIT 2000 FOR UPDATE SKIP LOCKED
    ), deleted_runs AS (
        DELETE FROM runs WHERE number = ANY(ARRAY(SELECT number FROM old)) RETURNING number, id
    ), deleted_entries AS (
        DELETE FROM entries WHERE run IN (SELECT number FROM deleted_runs)
        RETURNING pg_column_size(events) AS bytes
    ), deleted_messages AS (
        DELETE FROM inbox WHERE run IN (SELECT id FROM deleted_runs)
    )
    SELECT max(number) AS last_number, count(*) AS runs,
        (SELECT coalesce(sum(bytes), 0) FROM deleted_entries) AS bytes
    FROM old";

/// A cached answer does not name its run, but was stored before that run ended. A shadow ends after
/// its original. `$1` is the present time, and `$2` the time by which the pruned runs had ended.
const DELETE_STRAY_SHADOWS_AND_ANSWERS: &str = "
    WITH deleted AS (
        DELETE FROM runs AS shadow
        WHERE shadow_of IS NOT NULL AND NOT EXISTS (SELECT FROM runs WHERE id = shadow.shadow_of)
        RETURNING left_at
    )
    DELETE FROM answers
    WHERE expires_at < $1
        OR stored_at <= greatest($2, (SELECT max(coalesce(left_at, $1)) FROM deleted))";

/// This is a statement of its own, so that it sees what a shadow appended just before it was
/// deleted.
const DELETE_STRAY_ENTRIES: &str = "
    WITH deleted AS (
        DELETE FROM entries WHERE NOT EXISTS (SELECT FROM runs WHERE runs.number = entries.run)
        RETURNING pg_column_size(events) AS bytes
    )
    SELECT coalesce(sum(bytes), 0) AS bytes FROM deleted";

/// A follow-up that is being finished is waited for, so that its result is deleted with its run.
const LOCK_FOLLOW_UPS: &str = "
    SELECT FROM follow_ups WHERE run IN (SELECT id FROM runs WHERE id = $1 OR shadow_of = $1)
    ORDER BY number FOR UPDATE";

/// This comes before whatever deletes a follow-up's result, so that no more can be stored.
const DELETE_STRAY_FOLLOW_UPS: &str = "
    DELETE FROM follow_ups WHERE number = ANY(ARRAY(
        SELECT number FROM follow_ups WHERE NOT EXISTS (SELECT FROM runs WHERE id = run)
        ORDER BY number FOR UPDATE
    ))";

const LOCK_RUN: &str = "
    SELECT driver IS NULL AND status IN ('succeeded', 'failed', 'cancelled') AS has_ended
    FROM runs WHERE id = $1 FOR UPDATE";

/// Deletes the run `$1` and its shadows, and the answers that were cached while they ran. `$2` is
/// the present time.
const DELETE_RUN: &str = "
    WITH deleted AS (
        DELETE FROM runs WHERE id = $1 OR shadow_of = $1 RETURNING number, id, started_at, left_at
    ), deleted_follow_ups AS (
        DELETE FROM follow_ups WHERE run IN (SELECT id FROM deleted)
    ), deleted_entries AS (
        DELETE FROM entries WHERE run IN (SELECT number FROM deleted)
    )
    DELETE FROM answers WHERE stored_at
    BETWEEN (SELECT min(started_at) FROM deleted)
    AND (SELECT max(coalesce(left_at, $2)) FROM deleted)";

/// Each is a transaction of its own, so that its locks are short. A live rollout keeps the hash of
/// each sample's key, or that key would count again.
const DELETE_ORPHANS: &[&str] = &[
    DELETE_STRAY_FOLLOW_UPS,
    "DELETE FROM inbox WHERE NOT EXISTS (SELECT FROM runs WHERE id = run)",
    "DELETE FROM feedback WHERE NOT EXISTS (SELECT FROM runs WHERE id = run)",
    "DELETE FROM run_blobs WHERE NOT EXISTS (SELECT FROM runs WHERE id = run)",
    "DELETE FROM listeners WHERE NOT EXISTS (SELECT FROM runs WHERE id = run)",
    "DELETE FROM notices
     WHERE run IS NOT NULL AND NOT EXISTS (SELECT FROM runs WHERE runs.id = run)",
    "UPDATE firings SET run = NULL
     WHERE run IS NOT NULL AND NOT EXISTS (SELECT FROM runs WHERE runs.id = run)",
    "WITH orphans AS (
         DELETE FROM taken_events WHERE run <> '' AND NOT EXISTS (SELECT FROM runs WHERE id = run)
         RETURNING event, queue
     )
     INSERT INTO taken_events SELECT event, '', queue FROM orphans ON CONFLICT DO NOTHING",
    "DELETE FROM samples WHERE number IN (
         SELECT number FROM samples
         WHERE NOT EXISTS (SELECT FROM runs WHERE id = run) AND rollout IN (
             SELECT number FROM rollouts WHERE NOT (course::json ->> 'is_live')::boolean
         )
         ORDER BY number FOR UPDATE
     )",
    "UPDATE samples SET run = '', step = '', shadow_run = NULL, observed = '' WHERE number IN (
         SELECT number FROM samples WHERE run <> '' AND NOT EXISTS (SELECT FROM runs WHERE id = run)
         ORDER BY number FOR UPDATE
     )",
    // The index keeps a deleted run's rows for reports, but not the way back to it. The position is
    // random, since it is a part of the key.
    "UPDATE decisions SET run = '', step = '', position = (random() * 9e18)::bigint
     WHERE run > '' AND NOT EXISTS (SELECT FROM runs WHERE runs.id = decisions.run)",
    "DELETE FROM drivers WHERE alive_until < now() - interval '1 day'",
];

/// Every run must be indexed before this.
const DELETE_UNUSED: &str = "
    DELETE FROM pin_sets
    WHERE NOT EXISTS (SELECT FROM runs WHERE pin_set = pin_sets.number)
        AND NOT EXISTS (SELECT FROM releases WHERE pin_set = pin_sets.number);
    DELETE FROM pins WHERE NOT EXISTS (SELECT FROM pin_sets WHERE number = pin_set);

    DELETE FROM contents
    WHERE NOT EXISTS (SELECT FROM pins WHERE kind = 'content' AND name = contents.digest)
        AND NOT EXISTS (SELECT FROM releases WHERE digest = contents.digest);
    DELETE FROM blobs
    WHERE NOT EXISTS (SELECT FROM pins WHERE kind = 'blob' AND name = blobs.digest)
        AND NOT EXISTS (SELECT FROM run_blobs WHERE digest = blobs.digest)
        AND NOT EXISTS (SELECT FROM firing_blobs WHERE digest = blobs.digest)
        AND NOT EXISTS (SELECT FROM blob_holds WHERE digest = blobs.digest)";

/// Deletes the runs that had ended by `before`.
pub(super) async fn delete_old_runs(
    database: &Database,
    before: Timestamp,
) -> Result<Pruned, StoreError> {
    let before = millis(before);
    let mut pruned = Pruned::default();
    let mut after = 0_i64;
    while let Some(batch) = database
        .write(DELETE_BATCH, &[&after, &before])
        .await?
        .pop()
        && let Some(last_number) = batch.get("last_number")
    {
        after = last_number;
        pruned.runs += count(&batch, "runs");
        pruned.freed_bytes += count(&batch, "bytes");
    }

    database.write(DELETE_STRAY_FOLLOW_UPS, &[]).await?;
    let now = millis(Timestamp::now());
    database
        .write(DELETE_STRAY_SHADOWS_AND_ANSWERS, &[&now, &before])
        .await?;
    if let Some(strays) = database.write(DELETE_STRAY_ENTRIES, &[]).await?.pop() {
        pruned.freed_bytes += count(&strays, "bytes");
    }

    expiry::erase_old_payloads(database, before).await?;
    delete_orphans(database).await?;
    expiry::expire(database, Timestamp::now()).await?;
    Ok(pruned)
}

fn count(row: &Row, column: &str) -> u64 {
    row.get::<_, i64>(column).cast_unsigned()
}

/// Deletes one run if it has ended.
pub(super) async fn delete_run(database: &Database, run: &RunId) -> Result<Deletion, StoreError> {
    let deletion = database
        .transact(|transaction| delete_if_ended(transaction, run))
        .await?;
    if deletion == Deletion::Deleted {
        delete_orphans(database).await?;
    }
    Ok(deletion)
}

async fn delete_if_ended(transaction: Transaction, run: &RunId) -> Result<Deletion, Fault> {
    transaction.query(LOCK_FOLLOW_UPS, &[&run.0]).await?;
    let deletion = match transaction.query(LOCK_RUN, &[&run.0]).await?.pop() {
        None => Deletion::NotFound,
        Some(row) if row.get("has_ended") => Deletion::Deleted,
        Some(_) => Deletion::Unfinished,
    };
    if deletion == Deletion::Deleted {
        let now = millis(Timestamp::now());
        transaction.query(DELETE_RUN, &[&run.0, &now]).await?;
    }
    transaction.commit().await?;
    Ok(deletion)
}

/// Deletes whatever belongs only to runs that are gone.
async fn delete_orphans(database: &Database) -> Result<(), StoreError> {
    for statement in DELETE_ORPHANS {
        database.write(statement, &[]).await?;
    }
    expiry::erase_orphaned_events(database).await?;

    // Most of the indexing is done here, where new runs need not wait for it.
    database.transact(pins::catch_up).await?;
    database.transact(delete_unused).await
}

/// Deletes the contents, the sets of pins and the blobs that nothing uses. The lock makes new runs
/// wait, also those of older versions.
async fn delete_unused(transaction: Transaction) -> Result<(), Fault> {
    transaction.lock(pins::CONTENTS_LOCK).await?;
    pins::index_old_runs(&transaction).await?;

    let expired_holds = "DELETE FROM blob_holds WHERE held_until < $1";
    let now = millis(Timestamp::now());
    transaction.query(expired_holds, &[&now]).await?;
    transaction.script(DELETE_UNUSED).await?;
    transaction.commit().await
}
