//! Deleting old runs. PostgreSQL's own vacuum then reuses their space.

use deadpool_postgres::{Client, GenericClient};
use stipule_engine::Timestamp;
use stipule_engine::store::{Pruned, StoreError};

use super::database::{Database, Fault, commit, query, take_turn};
use super::{contents, millis};

const SOME_RUNS: &str = "WITH old AS (
        SELECT number, id FROM runs WHERE number > $1 AND shadow_of IS NULL AND driver IS NULL
        AND status IN ('succeeded', 'failed', 'cancelled') AND coalesce(left_at, started_at) <= $2
        ORDER BY number LIMIT 2000 FOR UPDATE SKIP LOCKED
    ), gone AS (
        DELETE FROM runs WHERE id = ANY(ARRAY(SELECT id FROM old)) OR shadow_of = ANY(ARRAY(SELECT id FROM old)) RETURNING number, id
    ), its_entries AS (
        DELETE FROM entries WHERE run IN (SELECT number FROM gone) RETURNING pg_column_size(events) AS bytes
    ), its_feedback AS (
        DELETE FROM feedback WHERE run IN (SELECT id FROM gone)
    ), its_letters AS (
        DELETE FROM inbox WHERE run IN (SELECT id FROM gone)
    ) SELECT max(number), count(*), (SELECT coalesce(sum(bytes), 0) FROM its_entries) FROM old";

/// A live rollout's samples stay, or their keys would count again.
const LEFTOVERS: &str = "WITH expired AS (DELETE FROM answers WHERE expires_at < $1),
    long_dead AS (DELETE FROM drivers WHERE alive_until < now() - interval '1 day')
    DELETE FROM samples WHERE NOT EXISTS (SELECT FROM runs WHERE id = run)
    AND rollout IN (SELECT number FROM rollouts WHERE NOT (course::json ->> 'is_live')::boolean)";

pub(super) async fn prune(database: &Database, before: Timestamp) -> Result<Pruned, StoreError> {
    let (mut pruned, mut after) = (Pruned::default(), 0_i64);
    while let Some(row) = database.query(SOME_RUNS, &[&after, &millis(before)]).await?.pop()
        && let Some(last) = row.get(0)
    {
        after = last;
        pruned.runs += row.get::<_, i64>(1).cast_unsigned();
        pruned.freed_bytes += row.get::<_, i64>(2).cast_unsigned();
    }
    database.query(LEFTOVERS, &[&millis(Timestamp::now())]).await?;
    database.with(unused_contents).await.map(|()| pruned)
}

/// New runs wait only while the few that came during the long search are searched too.
async fn unused_contents(mut client: Client) -> Result<(), Fault> {
    let transaction = client.transaction().await?;
    take_turn(&transaction, contents::TURN).await?;
    let now = "SELECT (SELECT coalesce(max(number), 0) FROM runs), ARRAY(SELECT digest FROM contents)";
    let now = transaction.query_one(now, &[]).await?;
    transaction.rollback().await?;
    let unused = not_in_use(&client, now.get(1), 0).await?;
    let transaction = client.transaction().await?;
    take_turn(&transaction, contents::TURN).await?;
    let unused = not_in_use(&transaction, unused, now.get(0)).await?;
    query(&transaction, "DELETE FROM contents WHERE digest = ANY($1)", &[&unused]).await?;
    commit(transaction).await
}

/// By a release, or by a run after the number `after`. A run's first entry names all that it is pinned to.
async fn not_in_use(client: &impl GenericClient, digests: Vec<String>, after: i64) -> Result<Vec<String>, Fault> {
    let unused = r#"SELECT unnest($1::text[]) EXCEPT SELECT digest FROM releases EXCEPT SELECT word FROM runs,
        unnest(string_to_array((SELECT events FROM entries WHERE run = runs.number ORDER BY number LIMIT 1), '"')) AS word
        WHERE runs.number > $2 AND length(word) = 64"#;
    Ok(query(client, unused, &[&digests, &after]).await?.iter().map(|row| row.get(0)).collect())
}
