//! Giving back the space of deleted rows, and making them unreadable in the store's files.
//!
//! SQLite leaves old bytes in free pages, in the unused parts of live pages and in the write-ahead
//! log. Its `secure_delete` does not reach the copies that were left behind while it was off, so
//! the database is rewritten.

use std::time::{Duration, Instant};

use rusqlite::Connection;
use stipule_engine::store::StoreError;

use crate::database::{self, Database};
use crate::fault::Fault;
use crate::writer::Writer;

/// This many pages are freed in one commit, which is few enough that other processes hardly wait.
const PAGES_IN_A_BATCH: u32 = 4000;

/// No process can write while a checkpoint waits for readers, so each try is short.
const CHECKPOINT_TIMEOUT: Duration = Duration::from_millis(200);

/// How long a process that is still reading the old pages is waited for.
const READER_TIMEOUT: Duration = Duration::from_secs(30);
const READER_INTERVAL: Duration = Duration::from_millis(200);

/// Erases all deleted rows, and returns by how many bytes the database has shrunk.
pub(crate) async fn reclaim_space(writer: &Writer) -> Result<u64, StoreError> {
    // This comes first because it needs no room, and so makes some for the rewrite.
    let mut freed_bytes = 0;
    loop {
        let bytes = writer.write(shrink).await?;
        if bytes == 0 {
            break;
        }
        freed_bytes += bytes;
    }

    match erase(writer).await {
        Ok(bytes) => Ok(freed_bytes + bytes),
        Err(StoreError::Unavailable(cause)) => Err(StoreError::Unavailable(format!(
            "the runs were deleted, but their text may still be in the store's files, so prune \
             again: {cause}"
        ))),
        Err(other) => Err(other),
    }
}

/// Cuts some free pages off the file, and returns their bytes.
fn shrink(db: &Connection) -> Result<u64, Fault> {
    let before = database::size(db)?;
    db.pragma(None, "incremental_vacuum", PAGES_IN_A_BATCH, |_| Ok(()))?;
    Ok(before.saturating_sub(database::size(db)?))
}

async fn erase(writer: &Writer) -> Result<u64, StoreError> {
    writer.exclusive(empty_log).await?;
    let freed_bytes = writer.exclusive(rewrite).await?;

    let started = Instant::now();
    while !writer.exclusive(empty_log).await? {
        if started.elapsed() > READER_TIMEOUT {
            let file = writer.file().display();
            let message = format!("another process keeps a transaction open on `{file}`");
            return Err(StoreError::Unavailable(message));
        }
        tokio::time::sleep(READER_INTERVAL).await;
    }
    Ok(freed_bytes)
}

/// Rewrites the database from its live rows alone. Returns by how many bytes it has shrunk.
fn rewrite(database: &Database) -> Result<u64, Fault> {
    let folder = database.file.with_file_name("");
    let _rewrite_lock = database::announce_rewrite(&folder)?;

    let before = database::size(&database.connection)?;
    database.connection.execute_batch("VACUUM")?;
    Ok(before.saturating_sub(database::size(&database.connection)?))
}

/// Copies the write-ahead log over the database's old pages, and cuts it to nothing. Returns false
/// if another connection is still reading from it.
fn empty_log(database: &Database) -> Result<bool, Fault> {
    let connection = database::connect(&database.file)?;
    connection.busy_timeout(CHECKPOINT_TIMEOUT)?;

    let checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)";
    let is_busy: bool = connection.query_row(checkpoint, [], |row| row.get(0))?;
    Ok(!is_busy)
}
