//! The exit statuses.

use std::process::ExitCode;

use stipule_engine::Status;
use stipule_workspace::Error;

/// How a command has ended. Of two outcomes in one batch, the later variant is the batch's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exit {
    Done,
    /// The run waits for a person, an event, a time or its turn.
    Waiting,
    Failed,
    /// The arguments, the files or the input have a mistake, and nothing ran.
    Refused,
    Interrupted,
}

impl Exit {
    /// Returns `Done` if a check has passed, and otherwise `Failed`.
    pub(crate) fn of_check(has_passed: bool) -> Self {
        if has_passed { Self::Done } else { Self::Failed }
    }

    pub(crate) fn status(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Failed => 1,
            Self::Refused => 2,
            Self::Waiting => 3,
            Self::Interrupted => 130,
        }
    }
}

impl From<Status> for Exit {
    fn from(status: Status) -> Self {
        match status {
            Status::Succeeded | Status::Skipped => Self::Done,
            Status::Waiting | Status::Queued => Self::Waiting,
            Status::Failed | Status::Cancelled => Self::Failed,
            Status::Pending | Status::Running | Status::Interrupted => Self::Interrupted,
        }
    }
}

impl From<&Error> for Exit {
    fn from(error: &Error) -> Self {
        if error.kind().exit_status() == Self::Failed.status() {
            Self::Failed
        } else {
            Self::Refused
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit.status())
    }
}
