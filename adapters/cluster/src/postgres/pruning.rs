//! Deleting old runs.

use stipule_engine::Timestamp;
use stipule_engine::store::{Pruned, StoreError};
use tokio_postgres::Row;

use super::database::Database;
use super::fault::Fault;
use super::transaction::Transaction;
use super::{contents, erasing, millis};

const SOME_RUNS: &str = "WITH old AS (
        SELECT number FROM runs WHERE number > $1 AND shadow_of IS NULL AND driver IS NULL
        AND status IN ('succeeded', 'failed', 'cancelled') AND coalesce(left_at, started_at) <= $2
        ORDER BY number LIMIT 2000 FOR UPDATE SKIP LOCKED
    ), gone AS (
        DELETE FROM runs WHERE number = ANY(ARRAY(SELECT number FROM old)) RETURNING number, id
    ), its_entries AS (
        DELETE FROM entries WHERE run IN (SELECT number FROM gone) RETURNING pg_column_size(events) AS bytes
    ), its_letters AS (
        DELETE FROM inbox WHERE run IN (SELECT id FROM gone)
    ) SELECT max(number), count(*), (SELECT coalesce(sum(bytes), 0) FROM its_entries) FROM old";

/// A cached answer does not name its run, but was stored before that run ended. A shadow ends after
/// its original.
const SHADOWS_AND_ANSWERS: &str = "WITH gone AS (
        DELETE FROM runs AS shadow WHERE shadow_of IS NOT NULL
        AND NOT EXISTS (SELECT FROM runs WHERE id = shadow.shadow_of) RETURNING left_at
    ) DELETE FROM answers WHERE expires_at < $1 OR stored_at <= greatest($2, (SELECT max(coalesce(left_at, $1)) FROM gone))";

/// This is a statement of its own, so that it sees what a shadow appended just before it was
/// deleted.
const STRAY_ENTRIES: &str = "WITH gone AS (
        DELETE FROM entries WHERE NOT EXISTS (SELECT FROM runs WHERE runs.number = entries.run)
        RETURNING pg_column_size(events) AS bytes
    ) SELECT coalesce(sum(bytes), 0) FROM gone";

/// A live rollout keeps the hash of each sample's key, or that key would count again.
const LEFTOVERS: [&str; 5] = [
    "DELETE FROM inbox WHERE NOT EXISTS (SELECT FROM runs WHERE id = run)",
    "DELETE FROM feedback WHERE NOT EXISTS (SELECT FROM runs WHERE id = run)",
    "DELETE FROM samples WHERE NOT EXISTS (SELECT FROM runs WHERE id = run)
     AND rollout IN (SELECT number FROM rollouts WHERE NOT (course::json ->> 'is_live')::boolean)",
    "UPDATE samples SET run = '', step = '', shadow_run = NULL, observed = ''
     WHERE run <> '' AND NOT EXISTS (SELECT FROM runs WHERE id = run)",
    "DELETE FROM drivers WHERE alive_until < now() - interval '1 day'",
];

/// The digests in `$1` that no release uses, and no run after the number `$2`. A run's first entry
/// names all that it is pinned to.
const NOT_IN_USE: &str = r#"SELECT unnest($1::text[]) EXCEPT SELECT digest FROM releases EXCEPT SELECT word FROM runs,
    unnest(string_to_array((SELECT events FROM entries WHERE run = runs.number ORDER BY number LIMIT 1), '"')) AS word
    WHERE runs.number > $2 AND length(word) = 64"#;

pub(super) async fn prune(database: &Database, before: Timestamp) -> Result<Pruned, StoreError> {
    let mut pruned = Pruned::default();
    let mut after = 0_i64;
    while let Some(row) = database
        .write(SOME_RUNS, &[&after, &millis(before)])
        .await?
        .pop()
        && let Some(last) = row.get(0)
    {
        after = last;
        pruned.runs += row.get::<_, i64>(1).cast_unsigned();
        pruned.freed_bytes += row.get::<_, i64>(2).cast_unsigned();
    }

    database
        .write(
            SHADOWS_AND_ANSWERS,
            &[&millis(Timestamp::now()), &millis(before)],
        )
        .await?;
    for row in database.write(STRAY_ENTRIES, &[]).await? {
        pruned.freed_bytes += row.get::<_, i64>(0).cast_unsigned();
    }
    for statement in LEFTOVERS {
        database.write(statement, &[]).await?;
    }
    delete_unused_contents(database).await?;

    // This is done even if no run was deleted, so that it finishes the work of an earlier prune.
    if let Err(why) = erasing::erase(database).await {
        return Err(StoreError::Unavailable(format!(
            "the runs are deleted, but their text may still be in the tables' files, so prune again: {why}"
        )));
    }
    Ok(pruned)
}

/// New runs wait only while the few that came during the long search are searched too.
async fn delete_unused_contents(database: &Database) -> Result<(), StoreError> {
    let stock = database.with(take_stock).await?;
    let last_run: i64 = stock.get(0);
    let all: Vec<String> = stock.get(1);

    let unused = digests(&database.read(NOT_IN_USE, &[&all, &0_i64]).await?);
    database
        .with(|transaction| delete_if_still_unused(transaction, &unused, last_run))
        .await
}

/// Returns the number of the last run and every digest, from a moment at which no run is being
/// admitted.
async fn take_stock(transaction: Transaction) -> Result<Row, Fault> {
    transaction.take_turn(contents::TURN).await?;
    let stock =
        "SELECT (SELECT coalesce(max(number), 0) FROM runs), ARRAY(SELECT digest FROM contents)";
    let stock = transaction.query_one(stock, &[]).await?;
    transaction.rollback().await?;
    Ok(stock)
}

async fn delete_if_still_unused(
    transaction: Transaction,
    candidates: &[String],
    last_run: i64,
) -> Result<(), Fault> {
    transaction.take_turn(contents::TURN).await?;
    let unused = digests(
        &transaction
            .query(NOT_IN_USE, &[&candidates.to_vec(), &last_run])
            .await?,
    );
    transaction
        .query("DELETE FROM contents WHERE digest = ANY($1)", &[&unused])
        .await?;
    transaction.commit().await
}

fn digests(rows: &[Row]) -> Vec<String> {
    rows.iter().map(|row| row.get(0)).collect()
}
