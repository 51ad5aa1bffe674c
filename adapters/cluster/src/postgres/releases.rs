//! The statements behind the published versions of skills.

use serde::de::DeserializeOwned;
use serde_json::Value;
use stipule_engine::store::{NewRelease, Publishing, Release, StoreError};
use tokio_postgres::Row;

use super::database::Database;
use super::fault::Fault;
use super::pins;
use super::transaction::Transaction;
use super::values::{Values, millis, timestamp};

const ALL: &str = "
    SELECT skill, version, digest, owner, published_at, published_by, is_stable
    FROM releases ORDER BY number";

const INSERT: &str = "
    INSERT INTO releases (
        skill, version, digest, owner, published_at, published_by, is_stable, pin_set
    ) VALUES ($1, $2, $3, $4, $5, $6, $7, (SELECT number FROM pin_sets WHERE digest = $8))";

pub(super) async fn all(database: &Database) -> Result<Vec<Release>, StoreError> {
    let rows = database.read(ALL, &[]).await?;
    rows.iter().map(read_release).collect()
}

fn read_release(row: &Row) -> Result<Release, StoreError> {
    Ok(Release {
        id: parse(row.get("skill"))?,
        version: parse(row.get("version"))?,
        digest: parse(row.get("digest"))?,
        owner: row.get("owner"),
        published_at: timestamp(row.get("published_at")),
        published_by: row.get("published_by"),
        is_stable: row.get("is_stable"),
    })
}

fn parse<T: DeserializeOwned>(text: String) -> serde_json::Result<T> {
    serde_json::from_value(Value::String(text))
}

pub(super) async fn add(transaction: Transaction, new: &NewRelease) -> Result<Publishing, Fault> {
    let release = &new.release;
    let skill = release.id.as_str();
    transaction.lock(&format!("releases of {skill}")).await?;

    let find = "SELECT FROM releases WHERE skill = $1";
    let versions = transaction.query(find, &[&skill]).await?;
    if versions.len() != new.earlier_versions {
        transaction.rollback().await?;
        return Ok(Publishing::Conflict);
    }

    let pins = new.pins();
    pins::store(&transaction, &[&pins]).await?;
    let values: &Values<'_> = &[
        &skill,
        &release.version.to_string(),
        &release.digest.as_str(),
        &release.owner,
        &millis(release.published_at),
        &release.published_by,
        &release.is_stable,
        &pins.digest().as_str(),
    ];
    transaction.query(INSERT, values).await?;
    transaction.commit().await?;
    Ok(Publishing::Stored)
}
