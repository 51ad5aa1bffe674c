//! Exit statuses.

use std::process::ExitCode;

use stipule::Error;
use stipule::engine::Status;

/// Of two outcomes in one batch, the greater is the batch's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exit {
    Done,
    Waiting,
    Failed,
    /// Bad usage, files or input. Nothing ran.
    Refused,
    Interrupted,
}

impl From<Status> for Exit {
    fn from(status: Status) -> Self {
        match status {
            Status::Succeeded | Status::Skipped => Self::Done,
            Status::Waiting => Self::Waiting,
            Status::Failed | Status::Cancelled => Self::Failed,
            Status::Pending | Status::Running | Status::Interrupted => Self::Interrupted,
        }
    }
}

impl From<&Error> for Exit {
    fn from(error: &Error) -> Self {
        match error {
            Error::Files(_)
            | Error::Usage { .. }
            | Error::Forbidden(_)
            | Error::Store(_)
            | Error::Dispatch(_) => Self::Refused,
            Error::Interrupted { .. } | Error::Failed(_) => Self::Failed,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Done => 0,
            Exit::Failed => 1,
            Exit::Refused => 2,
            Exit::Waiting => 3,
            Exit::Interrupted => 130,
        })
    }
}
