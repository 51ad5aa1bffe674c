//! Why an operation did not happen.

use stipule_contracts::{Diagnostic, suggest};
use stipule_engine::dispatch::DispatchError;
use stipule_engine::store::StoreError;
use stipule_engine::{Interruption, RunId};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A run that fails is no error: it is a run whose status is `failed`.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Mistakes in the project's files. Nothing ran.
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n\n"))]
    Files(Vec<Diagnostic>),
    /// A mistake in what was asked for. Nothing ran.
    #[error("{message}")]
    Usage {
        message: String,
        help: Option<String>,
    },
    /// It is for somebody else to ask for.
    #[error("{0}")]
    Forbidden(String),
    /// What was asked for is well formed, but could not be done.
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Temporal cannot be used. Nothing was stored.
    #[error(transparent)]
    Dispatch(#[from] DispatchError),
    /// A commit failed. Whatever was committed before it stands, and the run can be resumed.
    #[error("run {run} is interrupted: {cause}")]
    Interrupted { run: RunId, cause: StoreError },
}

impl Error {
    pub fn usage(message: impl Into<String>) -> Self {
        Self::Usage {
            message: message.into(),
            help: None,
        }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        match self {
            Self::Usage { message, .. } => Self::Usage {
                message,
                help: Some(help.into()),
            },
            other => other,
        }
    }

    pub(crate) fn unknown<S: AsRef<str>>(
        what: &str,
        typed: &str,
        names: impl IntoIterator<Item = S>,
    ) -> Self {
        Self::Usage {
            message: format!("there is no {what} `{typed}`"),
            help: suggest::advice(typed, names),
        }
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Files(vec![diagnostic])
    }
}

impl From<Interruption> for Error {
    fn from(Interruption { run, cause }: Interruption) -> Self {
        Self::Interrupted { run, cause }
    }
}

impl From<stipule_prompts::Error> for Error {
    fn from(error: stipule_prompts::Error) -> Self {
        match error {
            stipule_prompts::Error::Refused(message) => Self::usage(message),
            stipule_prompts::Error::Failed(message) => Self::Failed(message),
        }
    }
}
