//! The statements behind the response cache.

use rusqlite::{Connection, OptionalExtension, params};
use stipule_contracts::Digest;
use stipule_engine::Timestamp;

use crate::database::Fault;

pub(crate) fn find(
    db: &Connection,
    key: &Digest,
    since: Timestamp,
) -> Result<Option<String>, Fault> {
    let mut answer =
        db.prepare_cached("SELECT answer FROM answers WHERE key = ? AND stored_at >= ?")?;
    Ok(answer
        .query_row(params![key.as_str(), since.0.cast_signed()], |row| {
            row.get(0)
        })
        .optional()?)
}

pub(crate) fn keep(
    db: &Connection,
    key: &Digest,
    answer: &str,
    now: Timestamp,
    expiry: Timestamp,
) -> Result<(), Fault> {
    db.prepare_cached("DELETE FROM answers WHERE expires_at < ?")?
        .execute([now.0.cast_signed()])?;
    db.prepare_cached(
        "INSERT OR REPLACE INTO answers (key, answer, stored_at, expires_at) VALUES (?, ?, ?, ?)",
    )?
    .execute(params![
        key.as_str(),
        answer,
        now.0.cast_signed(),
        expiry.0.cast_signed()
    ])?;
    Ok(())
}
