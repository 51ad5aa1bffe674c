//! The statements behind the answer cache.

use rusqlite::{Connection, OptionalExtension, params};
use stipule_contracts::Digest;
use stipule_engine::Timestamp;
use stipule_engine::store::NewAnswer;

use crate::columns::millis;
use crate::fault::Fault;

pub(crate) fn get(
    db: &Connection,
    key: &Digest,
    since: Timestamp,
) -> Result<Option<String>, Fault> {
    let answer = db
        .prepare_cached("SELECT answer FROM answers WHERE key = ? AND stored_at >= ?")?
        .query_row(params![key.as_str(), millis(since)], |row| row.get(0))
        .optional()?;
    Ok(answer)
}

pub(crate) fn put(db: &Connection, new: &NewAnswer) -> Result<(), Fault> {
    let stored_at = millis(new.stored_at);
    let expires_at = millis(new.expires_at);

    db.prepare_cached("DELETE FROM answers WHERE expires_at < ?")?
        .execute([stored_at])?;
    db.prepare_cached(
        "INSERT OR REPLACE INTO answers (key, answer, stored_at, expires_at) VALUES (?, ?, ?, ?)",
    )?
    .execute(params![new.key.as_str(), new.answer, stored_at, expires_at])?;
    Ok(())
}
