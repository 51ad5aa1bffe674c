//! Bringing the database to the current format.

use rusqlite::{Connection, TransactionBehavior};
use stipule_engine::store::StoreError;

use crate::fault::Fault;
use crate::pins;

/// The script at index `n` takes a store from format `n` to the next.
const MIGRATIONS: &[&str] = &[
    include_str!("format-1.sql"),
    include_str!("format-2.sql"),
    include_str!("format-3.sql"),
    include_str!("format-4.sql"),
];
const FORMAT: u32 = MIGRATIONS.len() as u32;

/// Returns whether the database needs a migration. It fails if the format is too new.
pub(crate) fn is_outdated(db: &Connection) -> Result<bool, Fault> {
    Ok(stored_format(db)? < FORMAT)
}

/// Applies the missing migrations in one transaction, so that a crash leaves the old format whole.
pub(crate) fn migrate(connection: &mut Connection) -> Result<(), Fault> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found = actual_format(&transaction)?;
    tracing::debug!(from = found, to = FORMAT, "migrating the SQLite store");

    for script in &MIGRATIONS[found as usize..] {
        transaction.execute_batch(script)?;
    }
    pins::index_old_runs(&transaction)?;
    transaction.pragma_update(None, "user_version", FORMAT)?;
    transaction.commit()?;

    connection.pragma_update(None, "journal_mode", "WAL")?;
    Ok(())
}

/// Makes a write that changes nothing.
pub(crate) fn rewrite_format(db: &Connection) -> Result<(), Fault> {
    db.pragma_update(None, "user_version", stored_format(db)?)?;
    Ok(())
}

fn stored_format(db: &Connection) -> Result<u32, Fault> {
    let found = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if found > FORMAT {
        let known = FORMAT;
        return Err(StoreError::TooNew { found, known }.into());
    }
    Ok(found)
}

/// Returns the format that the tables have. The `doctor` of a released version writes the number 3
/// without looking, and may do so just after a migration.
fn actual_format(db: &Connection) -> Result<u32, Fault> {
    let stored = stored_format(db)?;
    if stored == 3 && db.table_exists(None, "pin_sets")? {
        return Ok(4);
    }
    Ok(stored)
}
