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

/// This script makes at once what all migrations together make.
const SCHEMA: &str = include_str!("schema.sql");

/// Returns whether the database needs a migration. It fails if the format is too new.
pub(crate) fn is_outdated(db: &Connection) -> Result<bool, Fault> {
    Ok(stored_format(db)? < FORMAT)
}

/// Creates the tables or applies the missing migrations. It is one transaction, so that a crash
/// leaves the old format whole.
pub(crate) fn migrate(connection: &mut Connection) -> Result<(), Fault> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found = actual_format(&transaction)?;
    tracing::debug!(from = found, to = FORMAT, "migrating the SQLite store");

    if found == 0 {
        transaction.execute_batch(SCHEMA)?;
    } else {
        for script in &MIGRATIONS[found as usize..] {
            transaction.execute_batch(script)?;
        }
        pins::index_old_runs(&transaction)?;
    }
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
    use super::*;

    /// Returns the statement of each table and index, without comments and white space.
    fn definitions(scripts: &[&str]) -> Vec<String> {
        let db = Connection::open_in_memory().unwrap();
        for script in scripts {
            db.execute_batch(script).unwrap();
        }

        let sql = "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY name";
        let mut statement = db.prepare(sql).unwrap();
        let rows = statement.query_map([], |row| row.get::<_, String>(0));
        rows.unwrap().map(|sql| compact(&sql.unwrap())).collect()
    }

    fn compact(sql: &str) -> String {
        let code = sql.lines().filter(|line| !line.trim().starts_with("--"));
        code.flat_map(str::split_whitespace).collect()
    }

    #[test]
    fn a_new_store_has_the_same_tables_as_a_migrated_one() {
        assert_eq!(definitions(&[SCHEMA]), definitions(MIGRATIONS));
    }
}
