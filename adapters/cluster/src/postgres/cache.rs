//! The statements behind the answer cache.

use stipule_contracts::Digest;
use stipule_engine::Timestamp;
use stipule_engine::store::{NewAnswer, StoreError};

use super::database::Database;
use super::values::{Values, millis};

const PUT: &str = "
    WITH expired AS (
        DELETE FROM answers WHERE key IN (
            SELECT key FROM answers WHERE expires_at < $3 AND key <> $1 FOR UPDATE SKIP LOCKED
        )
    )
    INSERT INTO answers (key, answer, stored_at, expires_at) VALUES ($1, $2, $3, $4)
    ON CONFLICT (key) DO UPDATE SET answer = $2, stored_at = $3, expires_at = $4";

pub(super) async fn get(
    database: &Database,
    key: &Digest,
    since: Timestamp,
) -> Result<Option<String>, StoreError> {
    let sql = "SELECT answer FROM answers WHERE key = $1 AND stored_at >= $2";
    let values: &Values<'_> = &[&key.as_str(), &millis(since)];
    database.read_value(sql, values).await
}

pub(super) async fn put(database: &Database, new: &NewAnswer) -> Result<(), StoreError> {
    let values: &Values<'_> = &[
        &new.key.as_str(),
        &new.answer,
        &millis(new.stored_at),
        &millis(new.expires_at),
    ];
    database.write(PUT, values).await?;
    Ok(())
}
