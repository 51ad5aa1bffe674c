//! The statements behind the registry of published skills.

use rusqlite::{Connection, Row, params};
use stipule_engine::Timestamp;
use stipule_engine::store::{Release, StoreError};

use crate::database::Fault;
use crate::runs::keep_content;

pub(crate) fn all(db: &Connection) -> Result<Vec<Release>, Fault> {
    let mut rows = db.prepare_cached(
        "SELECT skill, version, digest, owner, published_at, published_by, is_stable FROM releases ORDER BY number",
    )?;
    let release = |row: &Row<'_>| {
        Ok(Release {
            id: parsed(row, 0)?,
            version: parsed(row, 1)?,
            digest: parsed(row, 2)?,
            owner: row.get(3)?,
            published_at: Timestamp(row.get::<_, i64>(4)?.cast_unsigned()),
            published_by: row.get(5)?,
            is_stable: row.get(6)?,
        })
    };
    rows.query_and_then([], release)?.collect()
}

fn parsed<T: serde::de::DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T, Fault> {
    serde_json::from_value(row.get::<_, String>(column)?.into())
        .map_err(|error| Fault::Store(StoreError::from(error)))
}

pub(crate) fn publish(
    db: &Connection,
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
    let count: u32 = db.query_row(
        "SELECT count(*) FROM releases WHERE skill = ?",
        [id.as_str()],
        |row| row.get(0),
    )?;
    if count as usize != earlier {
        return Ok(false);
    }
    keep_content(db, digest, definition)?;
    db.execute(
        "INSERT INTO releases (skill, version, digest, owner, published_at, published_by, is_stable) VALUES (?, ?, ?, ?, ?, ?, ?)",
        params![id.as_str(), version.to_string(), digest.as_str(), owner, published_at.0.cast_signed(), published_by, is_stable],
    )?;
    Ok(true)
}
