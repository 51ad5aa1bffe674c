//! Errors, which stop an operation, and notices, which do not.

use stipule_source::Diagnostic;

/// The result of an operation of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The reason why an operation failed, as a message for people.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request is malformed.
    #[error("{0}")]
    Refused(String),
    /// The request is well formed, but could not be carried out.
    #[error("{0}")]
    Failed(String),
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Refused(format!("{}: {}", diagnostic.span, diagnostic.summary()))
    }
}

/// A message for the user that does not stop the operation.
#[derive(Clone, Debug)]
pub enum Notice {
    /// Nothing is wrong, but the user may want to know.
    Note(String),
    /// Something was skipped, or may be out of date.
    Warning(String),
}

/// A callback that receives the notices of an operation.
pub type Notify<'a> = &'a dyn Fn(Notice);
