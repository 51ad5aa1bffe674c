//! What can go wrong with the database, and explaining it to a person.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rusqlite::ErrorCode;
use stipule_engine::store::StoreError;

/// What the user can do about a damaged store. The message of such an error ends with it.
pub const RESTORE_ADVICE: &str =
    "restore it from a backup, or move it away to start with an empty store";
const SPACE_ADVICE: &str =
    "if the disk is full, free some space, and then run `stipule runs prune` to free more";
const PERMISSION_ADVICE: &str =
    "check that this user has permission to write to the file and its folder";
const SIZE_ADVICE: &str = "one commit of a run can be at most 1 GB";

/// An error that has yet to be put into words. It can be cloned, because a store that cannot be
/// written to fails every write that waits.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    Sqlite(Arc<rusqlite::Error>),
    Io(Arc<io::Error>),
    Store(StoreError),
}

impl Fault {
    /// Returns an error that names the database `file`, and says what to do.
    pub(crate) fn explain(self, file: &Path) -> StoreError {
        let file = file.display();
        let (cause, advice) = match self {
            Self::Store(error) => return error,
            Self::Sqlite(error) if is_damage(&error) => {
                return StoreError::Damaged(format!("`{file}`: {error}; {RESTORE_ADVICE}"));
            }
            Self::Sqlite(error) => (error.to_string(), sqlite_advice(&error)),
            Self::Io(error) => (error.to_string(), io_advice(&error)),
        };

        let message = format!("cannot use the store `{file}`: {cause}");
        StoreError::Unavailable(match advice {
            Some(advice) => format!("{message}; {advice}"),
            None => message,
        })
    }
}

fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
    )
}

fn sqlite_advice(error: &rusqlite::Error) -> Option<&'static str> {
    match error.sqlite_error_code()? {
        ErrorCode::TooBig => Some(SIZE_ADVICE),
        ErrorCode::DiskFull | ErrorCode::SystemIoFailure => Some(SPACE_ADVICE),
        ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied => {
            Some(PERMISSION_ADVICE)
        }
        _ => None,
    }
}

fn io_advice(error: &io::Error) -> Option<&'static str> {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Some(SPACE_ADVICE),
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            Some(PERMISSION_ADVICE)
        }
        _ => None,
    }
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

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Store(error.into())
    }
}
