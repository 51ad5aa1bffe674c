//! Creating the tables, and bringing them to the current format.

use stipule_engine::store::StoreError;
use tokio_postgres::Row;

use super::fault::Fault;
use super::pins;
use super::transaction::Transaction;

/// The script at index `n` takes a store from format `n` to the next.
const MIGRATIONS: &[&str] = &[include_str!("format-1.sql"), include_str!("format-2.sql")];
pub(super) const FORMAT: u32 = MIGRATIONS.len() as u32;

pub(super) const HAS_FORMAT: &str = "SELECT to_regclass('stipule.format') IS NOT NULL";
pub(super) const READ_FORMAT: &str = "SELECT number FROM format";

/// Every commit of a driver starts at `drivers`, so none gets past this lock.
pub(super) const PAUSE_DRIVERS: &str = "LOCK drivers IN EXCLUSIVE MODE";

/// No driver could renew its lease during this transaction, so each gets that time back.
pub(super) const EXTEND_LEASES: &str = "
    UPDATE drivers SET alive_until = alive_until + (clock_timestamp() - now())
    WHERE alive_until > now()";

const SURVEY: &str = "
    SELECT current_setting('server_encoding') AS encoding,
        EXISTS (SELECT FROM pg_namespace WHERE nspname = 'stipule') AS has_schema";

/// Returns the format from the rows of [`READ_FORMAT`], unless it is too new.
pub(super) fn format(rows: &[Row]) -> Result<u32, Fault> {
    let stored: i64 = match rows.first() {
        Some(row) => row.try_get("number")?,
        None => 0,
    };
    let found = u32::try_from(stored).unwrap_or(u32::MAX);
    if found > FORMAT {
        let known = FORMAT;
        return Err(StoreError::TooNew { found, known }.into());
    }
    Ok(found)
}

/// Applies the missing migrations in one transaction, so that a crash leaves the old format whole.
/// Processes that start together take turns, and the later ones find nothing to do.
pub(super) async fn migrate(transaction: Transaction) -> Result<(), Fault> {
    transaction
        .script("SET LOCAL statement_timeout = 0")
        .await?;
    transaction.lock("format").await?;
    create_schema(&transaction).await?;

    let found = format(&transaction.query(READ_FORMAT, &[]).await?)?;
    if found == FORMAT {
        return transaction.rollback().await;
    }
    tracing::debug!(from = found, to = FORMAT, "migrating the PostgreSQL store");

    // Older processes may be driving runs. They wait until this commits, and then go on.
    if found > 0 {
        transaction.script(PAUSE_DRIVERS).await?;
    }
    for script in &MIGRATIONS[found as usize..] {
        transaction.script(script).await?;
    }
    if found > 0 {
        pins::index_old_runs(&transaction).await?;
        transaction.script(EXTEND_LEASES).await?;
    }

    let record = format!("DELETE FROM format; INSERT INTO format VALUES ({FORMAT})");
    transaction.script(&record).await?;
    transaction.commit().await
}

/// Creates the schema and the table of its format, unless they exist.
async fn create_schema(transaction: &Transaction) -> Result<(), Fault> {
    let survey = transaction.query_one(SURVEY, &[]).await?;
    if !matches!(survey.try_get("encoding")?, "UTF8" | "SQL_ASCII") {
        let message = "the database's encoding cannot store all text, and should be UTF8";
        return Err(Fault::Refused(message.to_owned()));
    }

    // `IF NOT EXISTS` would need the right to create schemas even where an administrator has made
    // this one.
    let has_schema: bool = survey.try_get("has_schema")?;
    if !has_schema {
        transaction.script("CREATE SCHEMA stipule").await?;
    }
    transaction
        .script("CREATE TABLE IF NOT EXISTS format (number bigint NOT NULL)")
        .await
}
