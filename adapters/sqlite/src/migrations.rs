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

/// A database in the current format, with no rows. Copying it is quicker than running the
/// migrations. A test says when it is out of date, and how to make it again.
pub(crate) const EMPTY_DATABASE: &[u8] = include_bytes!("empty.db");

/// Returns whether the database needs a migration. It fails if the format is too new.
pub(crate) fn is_outdated(db: &Connection) -> Result<bool, Fault> {
    Ok(stored_format(db)? < FORMAT)
}

/// Applies the missing migrations. It is one transaction, so that a crash
/// leaves the old format whole.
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

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    /// Returns the settings that a database keeps in its file, and its definitions.
    fn describe(file: &Path) -> Vec<String> {
        let sql = "SELECT 'format ' || user_version FROM pragma_user_version
                   UNION SELECT 'auto_vacuum ' || auto_vacuum FROM pragma_auto_vacuum
                   UNION SELECT 'journal_mode ' || journal_mode FROM pragma_journal_mode
                   UNION SELECT coalesce(sql, name) FROM sqlite_schema
                   ORDER BY 1";
        let db = Connection::open(file).unwrap();
        let mut statement = db.prepare(sql).unwrap();
        let rows = statement.query_map([], |row| row.get(0)).unwrap();
        rows.map(Result::unwrap).collect()
    }

    #[test]
    fn the_empty_database_is_what_the_migrations_make() {
        let folder = tempfile::tempdir().unwrap();
        let migrated = folder.path().join("migrated.db");
        let mut db = Connection::open(&migrated).unwrap();
        db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")
            .unwrap();
        migrate(&mut db).unwrap();
        drop(db);

        if std::env::var_os("UPDATE_EMPTY_DATABASE").is_some() {
            let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/empty.db");
            fs::copy(&migrated, source).unwrap();
            return;
        }

        let copied = folder.path().join("copied.db");
        fs::write(&copied, EMPTY_DATABASE).unwrap();
        assert_eq!(
            describe(&copied),
            describe(&migrated),
            "run `UPDATE_EMPTY_DATABASE=1 cargo test -p stipule-sqlite --lib`"
        );
    }
}
