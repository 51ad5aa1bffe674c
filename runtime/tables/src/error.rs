//! The error for a file that cannot be read at all.

use std::io;

use stipule_source::csv::CsvError;
use stipule_source::suggest;

/// Why a file cannot be read any further. The message is meant to follow the file's name.
#[derive(Debug, thiserror::Error)]
pub enum TableError {
    /// The file is malformed, is past a limit, or has no table that fits.
    #[error("{0}")]
    Invalid(String),
    /// More than one sheet of a workbook fits. These are their names.
    #[error("the sheets {} each have a table that fits", suggest::listed(.0))]
    SeveralSheets(Vec<String>),
    /// The file, or its temporary copy, could not be read or written.
    #[error("{0}")]
    Io(#[from] io::Error),
}

impl From<CsvError> for TableError {
    fn from(error: CsvError) -> Self {
        match error {
            CsvError::Io(error) => Self::Io(error),
            other => Self::Invalid(other.to_string()),
        }
    }
}

pub(crate) type Result<T, E = TableError> = std::result::Result<T, E>;

/// Returns the error for a file that is wrong in the way that `message` says.
pub(crate) fn invalid(message: impl Into<String>) -> TableError {
    TableError::Invalid(message.into())
}
