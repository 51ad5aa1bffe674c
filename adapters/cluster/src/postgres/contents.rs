//! What runs are pinned to, and the published versions of skills.

use std::collections::BTreeMap;

use futures::future::try_join;
use serde::de::DeserializeOwned;
use stipule_engine::store::{Release, StoreError};
use tokio_postgres::Row;

use super::database::Database;
use super::fault::Fault;
use super::transaction::Transaction;
use super::{millis, moment};

/// Pruning takes this turn alone, or it could delete what a run that has yet to commit has found
/// there.
pub(super) const TURN: &str = "contents";

/// Stores the contents that are new, by digest.
pub(super) async fn keep(
    transaction: &Transaction,
    contents: BTreeMap<&str, &str>,
) -> Result<(), Fault> {
    if contents.is_empty() {
        return Ok(());
    }
    let (digests, bodies): (Vec<_>, Vec<_>) = contents.into_iter().unzip();

    // Both are sent at once, so that they are ahead of whatever the caller sends next.
    let share_turn = "SELECT pg_advisory_xact_lock_shared(hashtext('stipule'), hashtext($1))";
    let insert =
        "INSERT INTO contents SELECT * FROM unnest($1::text[], $2::text[]) ON CONFLICT DO NOTHING";
    try_join(
        transaction.query(share_turn, &[&TURN]),
        transaction.query(insert, &[&digests, &bodies]),
    )
    .await?;
    Ok(())
}

pub(super) async fn releases(database: &Database) -> Result<Vec<Release>, StoreError> {
    let all = "SELECT skill, version, digest, owner, published_at, published_by, is_stable FROM releases ORDER BY number";
    let release = |row: &Row| {
        Ok(Release {
            id: typed(row, 0)?,
            version: typed(row, 1)?,
            digest: typed(row, 2)?,
            owner: row.get(3),
            published_at: moment(row.get(4)),
            published_by: row.get(5),
            is_stable: row.get(6),
        })
    };
    database.read(all, &[]).await?.iter().map(release).collect()
}

fn typed<T: DeserializeOwned>(row: &Row, column: usize) -> serde_json::Result<T> {
    serde_json::from_value(row.get::<_, String>(column).into())
}

pub(super) async fn publish(
    transaction: Transaction,
    release: &Release,
    definition: &str,
    earlier: usize,
) -> Result<bool, Fault> {
    let Release {
        id,
        version,
        digest,
        owner,
        published_at,
        published_by,
        is_stable,
    } = release;
    transaction.take_turn(&format!("releases of {id}")).await?;
    if transaction
        .query("SELECT FROM releases WHERE skill = $1", &[&id.as_str()])
        .await?
        .len()
        != earlier
    {
        transaction.rollback().await?;
        return Ok(false);
    }

    keep(&transaction, [(digest.as_str(), definition)].into()).await?;
    let insert = "INSERT INTO releases (skill, version, digest, owner, published_at, published_by, is_stable) VALUES ($1, $2, $3, $4, $5, $6, $7)";
    transaction
        .query(
            insert,
            &[
                &id.as_str(),
                &version.to_string(),
                &digest.as_str(),
                owner,
                &millis(*published_at),
                published_by,
                is_stable,
            ],
        )
        .await?;
    transaction.commit().await.map(|()| true)
}
