//! Opening the database, and explaining what goes wrong with it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};
use stipule_engine::store::StoreError;

use crate::erasing::is_being_rewritten;
use crate::private;

pub(crate) const FILE: &str = "store.db";
/// The script at index `n` takes a store from format `n` to the next.
const MIGRATIONS: &[&str] = &[
    include_str!("format-1.sql"),
    include_str!("format-2.sql"),
    include_str!("format-3.sql"),
];
const FORMAT: u32 = MIGRATIONS.len() as u32;
/// About a minute in all.
const MOST_BUSY_WAITS: i32 = 60_000;

const MENDING: &str = "restore it from a backup, or move it away to start afresh";

const MAKING_ROOM: &str =
    "; if its disk is full, make room, and then `stipule runs prune` can make more";
const ALLOWING: &str = "; see that this user may write to it and to its folder";

/// It can be cloned, because a store that cannot be written to fails every write that waits.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    Sqlite(Arc<rusqlite::Error>),
    Io(Arc<io::Error>),
    Store(StoreError),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(Arc::new(error))
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}

impl Fault {
    pub(crate) fn explain(self, file: &Path) -> StoreError {
        let file = file.display();
        let (why, advice) = match self {
            Self::Store(error) => return error,
            Self::Io(error) => (
                error.to_string(),
                match error.kind() {
                    io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => MAKING_ROOM,
                    io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => ALLOWING,
                    _ => "",
                },
            ),
            Self::Sqlite(error) => (
                error.to_string(),
                match error.sqlite_error_code() {
                    Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                        return StoreError::Damaged(format!("`{file}`: {error}; {MENDING}"));
                    }
                    Some(ErrorCode::TooBig) => "; one commit of a run can hold at most 1 GB",
                    Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => MAKING_ROOM,
                    Some(
                        ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied,
                    ) => ALLOWING,
                    _ => "",
                },
            ),
        };
        StoreError::Unavailable(format!("cannot use the store `{file}`: {why}{advice}"))
    }
}

/// The connection that writes.
pub(crate) struct Database {
    pub connection: Connection,
    pub file: PathBuf,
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
            let error = match Transaction::new_unchecked(
                &self.connection,
                TransactionBehavior::Immediate,
            ) {
                Ok(transaction) => return Ok(transaction),
                Err(error) => error,
            };
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy)
                || !is_being_rewritten(&self.file)
            {
                return Err(error.into());
            }
        }
    }

    pub(crate) fn commit(&self, transaction: Transaction<'_>) -> Result<(), Fault> {
        // SQLite would go on writing to a file that nobody can open again.
        if identity(&self.file) != self.identity {
            return Err(io::Error::other(
                "it has been deleted or replaced while in use; start stipule again",
            )
            .into());
        }
        Ok(transaction.commit()?)
    }
}

pub(crate) fn connect(file: &Path) -> Result<Connection, Fault> {
    let mut connection = Connection::open(file)?;
    // SQLite's own handler backs off to 100 ms, and a waiter that slow starves beside a busy
    // writer.
    connection.busy_handler(Some(|waits| {
        std::thread::sleep(Duration::from_micros(fastrand::u64(200..1800)));
        waits < MOST_BUSY_WAITS
    }))?;

    // On macOS, a plain `fsync` leaves data in the drive's cache, where a power cut loses it. Other
    // systems ignore these. Readers need them too, since the last connection to close makes a
    // checkpoint.
    connection.pragma_update(None, "fullfsync", true)?;
    connection.pragma_update(None, "checkpoint_fullfsync", true)?;
    Ok(connection)
}

/// Returns the size of the database in bytes, once its log has been copied into it.
pub(crate) fn size(db: &Connection) -> Result<u64, Fault> {
    let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    Ok(db
        .query_row(size, [], |row| row.get::<_, i64>(0))?
        .cast_unsigned())
}

pub(crate) fn open(folder: &Path) -> Result<Connection, Fault> {
    let file = folder.join(FILE);
    if !file.exists() {
        create(folder)?;
    }
    let mut connection = connect(&file)?;
    if format(&connection)? < FORMAT {
        let _turn = take_turn(folder)?;
        migrate(&mut connection)?;
    }
    connection.pragma_update(None, "synchronous", "FULL")?;
    Ok(connection)
}

/// It is made under another name, so that it needs no journal and only one sync.
/// It will hold every input and answer, so only its owner may read it, and git ignores it.
fn create(folder: &Path) -> Result<(), Fault> {
    fs::create_dir_all(folder)?;
    let _turn = take_turn(folder)?;
    if folder.join(FILE).exists() {
        return Ok(());
    }

    // A draft that was left behind may be somebody else's, and would keep its permissions.
    let draft = folder.join("draft.db");
    if draft.symlink_metadata().is_ok() {
        fs::remove_file(&draft)?;
    }
    let file = private::open(folder, &draft)?;
    private::close_own_folder(folder, &file)?;

    let ignored = folder.join(".gitignore");
    if !ignored.exists() {
        private::open(folder, &ignored)?.write_all(b"*\n")?;
    }

    let mut connection = connect(&draft)?;
    connection.execute_batch(
        "PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; PRAGMA auto_vacuum = INCREMENTAL",
    )?;
    migrate(&mut connection)?;
    drop(connection);
    file.sync_all()?;
    Ok(fs::rename(draft, folder.join(FILE))?)
}

/// Switching to WAL ignores the busy handler, so first users take turns here.
fn take_turn(folder: &Path) -> io::Result<File> {
    let turn = private::open(folder, &folder.join("setup.lock"))?;
    turn.lock()?;
    Ok(turn)
}

fn format(connection: &Connection) -> Result<u32, Fault> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        found if found > FORMAT => Err(Fault::Store(StoreError::TooNew {
            found,
            known: FORMAT,
        })),
        found => Ok(found),
    }
}

fn migrate(connection: &mut Connection) -> Result<(), Fault> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for script in &MIGRATIONS[format(&transaction)? as usize..] {
        transaction.execute_batch(script)?;
    }
    transaction.pragma_update(None, "user_version", FORMAT)?;
    transaction.commit()?;
    Ok(connection.pragma_update(None, "journal_mode", "WAL")?)
}

pub(crate) fn examine(db: &Connection) -> Result<String, Fault> {
    let verdict: String = db.pragma_query_value(None, "quick_check", |row| row.get(0))?;
    if verdict != "ok" {
        return Err(Fault::Store(StoreError::Damaged(format!(
            "{}; {MENDING}",
            verdict.replace('\n', " ")
        ))));
    }
    let size = "SELECT (SELECT count(*) FROM runs), page_count * page_size FROM pragma_page_count, pragma_page_size";
    let (runs, bytes): (i64, i64) = db.query_row(size, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(format!(
        "it is whole, in format {FORMAT}; runs: {runs}, in {:.1} MB",
        bytes as f64 / 1e6
    ))
}

/// What tells this file from another under the same name. Only on Unix can one that is open be
/// replaced.
fn identity(file: &Path) -> Option<u64> {
    #[cfg(unix)]
    return file
        .metadata()
        .ok()
        .as_ref()
        .map(std::os::unix::fs::MetadataExt::ino);
    #[cfg(not(unix))]
    file.exists().then_some(0)
}

/// A write that changes nothing.
pub(crate) fn touch(db: &Connection) -> rusqlite::Result<()> {
    db.pragma_update(None, "user_version", FORMAT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commits_and_checkpoints_ask_for_a_full_sync() {
        let folder = tempfile::tempdir().unwrap();
        let writer = open(folder.path()).unwrap();
        let reader = connect(&folder.path().join(FILE)).unwrap();
        let setting = |db: &Connection, name| {
            db.pragma_query_value(None, name, |row| row.get::<_, i64>(0))
                .unwrap()
        };

        assert_eq!(setting(&writer, "synchronous"), 2);
        for connection in [&writer, &reader] {
            assert_eq!(setting(connection, "fullfsync"), 1);
            assert_eq!(setting(connection, "checkpoint_fullfsync"), 1);
        }
    }
}
