//! Making deleted rows unreadable in the store's files.
//!
//! SQLite leaves old bytes in free pages, in the unused parts of live pages and in the write-ahead
//! log. Its `secure_delete` does not reach the copies that were left behind while it was off, so
//! the database is rewritten.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use crate::database::{self, Database, Fault};
use crate::private;

/// It is locked during a rewrite, so that other writers know to wait for as long as that takes.
const LOCK_FILE: &str = "rewrite.lock";

/// No process can write while a checkpoint waits for readers, so each try is short.
const CHECKPOINT_PATIENCE: Duration = Duration::from_millis(200);

/// Rewrites the database from its live rows alone. Returns by how many bytes it has shrunk.
pub(crate) fn rewrite(database: &Database) -> Result<u64, Fault> {
    let state = database.file.with_file_name("");
    let lock = private::open(&state, &state.join(LOCK_FILE))?;
    lock.lock()?;

    let before = database::size(&database.connection)?;
    database.connection.execute_batch("VACUUM")?;
    Ok(before.saturating_sub(database::size(&database.connection)?))
}

pub(crate) fn is_being_rewritten(file: &Path) -> bool {
    match File::open(file.with_file_name(LOCK_FILE)) {
        Ok(lock) => matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)),
        Err(_) => false,
    }
}

/// Copies the write-ahead log over the database's old pages, and cuts it to nothing. Returns false
/// if another connection is still reading from it.
pub(crate) fn empty_log(database: &Database) -> Result<bool, Fault> {
    let connection = database::connect(&database.file)?;
    connection.busy_timeout(CHECKPOINT_PATIENCE)?;
    let is_busy: bool =
        connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
    Ok(!is_busy)
}
