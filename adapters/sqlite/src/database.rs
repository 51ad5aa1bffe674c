//! Connections to the database, and transactions on them.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};
use stipule_engine::store::{Health, StoreError};

use crate::fault::{Fault, RESTORE_ADVICE};
use crate::permissions;

/// Each wait is about a millisecond, so this is about a minute in all.
const MAX_BUSY_WAITS: i32 = 60_000;

/// This file is locked during a rewrite or a migration, so that other writers know to wait for as
/// long as that takes.
const REWRITE_LOCK: &str = "rewrite.lock";

/// The connection that writes.
pub(crate) struct Database {
    pub(crate) connection: Connection,
    pub(crate) file: PathBuf,
    /// The file's identity when it was opened.
    identity: Option<u64>,
}

impl Database {
    pub(crate) fn new(connection: Connection, file: PathBuf) -> Self {
        Self {
            connection,
            identity: identity(&file),
            file,
        }
    }

    /// Takes the write lock. Another process's rewrite is waited for, however long it takes.
    pub(crate) fn begin(&self) -> Result<Transaction<'_>, Fault> {
        loop {
            match Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate) {
                Ok(transaction) => return Ok(transaction),
                Err(error) if is_busy(&error) && is_being_rewritten(&self.file) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Commits, unless the file is no longer the one that was opened.
    pub(crate) fn commit(&self, transaction: Transaction<'_>) -> Result<(), Fault> {
        // SQLite would go on writing to a file that nobody can open again.
        if identity(&self.file) != self.identity {
            let message = "the file was deleted or replaced while in use; restart stipule";
            return Err(io::Error::other(message).into());
        }
        Ok(transaction.commit()?)
    }
}

/// Opens a connection with the settings that all of ours have.
pub(crate) fn connect(file: &Path) -> Result<Connection, Fault> {
    let mut connection = Connection::open(file)?;
    connection.busy_handler(Some(wait_while_busy))?;

    // On macOS, a plain `fsync` leaves data in the drive's cache, where a power cut loses it. Other
    // systems ignore these. Readers need them too, since the last connection to close makes a
    // checkpoint.
    connection.pragma_update(None, "fullfsync", "ON")?;
    connection.pragma_update(None, "checkpoint_fullfsync", "ON")?;
    Ok(connection)
}

/// Pauses, and returns whether to try again. SQLite's own handler backs off to 100 ms, and a waiter
/// that slow starves beside a busy writer.
fn wait_while_busy(earlier_waits: i32) -> bool {
    std::thread::sleep(Duration::from_micros(fastrand::u64(200..1800)));
    earlier_waits < MAX_BUSY_WAITS
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

/// Tells other processes to wait for the write lock without a limit, until the result is dropped.
pub(crate) fn announce_rewrite(folder: &Path) -> io::Result<File> {
    let lock = permissions::open(folder, &folder.join(REWRITE_LOCK))?;
    lock.lock()?;
    Ok(lock)
}

fn is_being_rewritten(file: &Path) -> bool {
    match File::open(file.with_file_name(REWRITE_LOCK)) {
        Ok(lock) => matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)),
        Err(_) => false,
    }
}

/// Returns what tells this file from another under the same name.
#[cfg(unix)]
fn identity(file: &Path) -> Option<u64> {
    use std::os::unix::fs::MetadataExt;

    Some(file.metadata().ok()?.ino())
}

/// Returns a constant for a file that exists. Only on Unix can an open file be replaced.
#[cfg(not(unix))]
fn identity(file: &Path) -> Option<u64> {
    file.exists().then_some(0)
}

/// Returns the size of the database in bytes, once its log has been copied into it.
pub(crate) fn size(db: &Connection) -> Result<u64, Fault> {
    let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    let bytes: i64 = db.query_row(sql, [], |row| row.get(0))?;
    Ok(bytes.cast_unsigned())
}

/// Reads the whole database for damage, and describes it.
pub(crate) fn check_health(db: &Connection) -> Result<Health, Fault> {
    let verdict: String = db.pragma_query_value(None, "quick_check", |row| row.get(0))?;
    if verdict != "ok" {
        let damage = verdict.replace('\n', " ");
        return Err(StoreError::Damaged(format!("{damage}; {RESTORE_ADVICE}")).into());
    }

    let runs: i64 = db.query_row("SELECT count(*) FROM runs", [], |row| row.get(0))?;
    Ok(Health::File {
        format: db.pragma_query_value(None, "user_version", |row| row.get(0))?,
        runs: runs.cast_unsigned(),
        bytes: size(db)?,
    })
}
