//! Making the tables, and bringing them to the current format.

use stipule_engine::store::StoreError;
use tokio_postgres::Row;

use super::fault::Fault;
use super::transaction::Transaction;

/// The script at index `n` takes a store from format `n` to the next.
const MIGRATIONS: &[&str] = &[include_str!("format-1.sql")];
pub(super) const FORMAT: u32 = MIGRATIONS.len() as u32;

pub(super) const HAS_FORMAT: &str = "SELECT to_regclass('stipule.format') IS NOT NULL";
pub(super) const READ_FORMAT: &str = "SELECT number FROM format";

/// Returns the format from the rows of [`READ_FORMAT`], unless it is too new.
pub(super) fn format(rows: &[Row]) -> Result<u32, Fault> {
    let found: i64 = rows.first().map_or(Ok(0), |row| row.try_get(0))?;
    let found = u32::try_from(found).unwrap_or(u32::MAX);
    if found > FORMAT {
        return Err(Fault::Store(StoreError::TooNew {
            found,
            known: FORMAT,
        }));
    }
    Ok(found)
}

pub(super) async fn migrate(transaction: Transaction) -> Result<(), Fault> {
    transaction.take_turn("format").await?;

    let survey = "SELECT current_setting('server_encoding'), EXISTS (SELECT FROM pg_namespace WHERE nspname = 'stipule')";
    let found = transaction.query_one(survey, &[]).await?;
    if !matches!(found.try_get(0)?, "UTF8" | "SQL_ASCII") {
        return Err(Fault::Refused(
            "its encoding cannot hold all text, and should be UTF8".to_owned(),
        ));
    }
    // `IF NOT EXISTS` would need the right to create schemas even where an administrator has made
    // this one.
    let has_schema: bool = found.try_get(1)?;
    if !has_schema {
        transaction.script("CREATE SCHEMA stipule").await?;
    }

    transaction
        .script("CREATE TABLE IF NOT EXISTS format (number bigint NOT NULL)")
        .await?;
    let current = format(&transaction.query(READ_FORMAT, &[]).await?)?;
    for script in &MIGRATIONS[current as usize..] {
        transaction.script(script).await?;
    }
    transaction
        .script(&format!(
            "DELETE FROM format; INSERT INTO format VALUES ({FORMAT})"
        ))
        .await?;
    transaction.commit().await
}
