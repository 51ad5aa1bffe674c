//! Tells a failure that did nothing from one that may have had its effect.

use reqwest::StatusCode;
use stipule_contracts::file::MAX_FILE_BYTES;
use stipule_engine::capability::CallError;
use stipule_support::process::MAX_OUTPUT_BYTES;

use crate::file_values::too_large;

/// The limit on a call's result. Every kind of binding has the same one as a program's output.
pub(crate) const MAX_RESULT_BYTES: usize = MAX_OUTPUT_BYTES;

/// The limit on the size of a response's body.
#[derive(Clone, Copy)]
pub(crate) enum SizeLimit {
    /// The body becomes a value in the run's log.
    Result,
    /// The body becomes a file.
    File,
}

impl SizeLimit {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Result => MAX_RESULT_BYTES,
            Self::File => MAX_FILE_BYTES as usize,
        }
    }

    pub(crate) fn exceeded(self) -> CallError {
        match self {
            Self::Result => result_too_large(),
            Self::File => CallError::Unknown(too_large("the response")),
        }
    }
}

/// The failures that a binding's `not_applied` says have no effect.
#[derive(Clone, Debug, Default)]
pub struct HarmlessFailures {
    /// The exit codes with which a program says that it has done nothing.
    pub exit_codes: Vec<i32>,
    /// The HTTP statuses with which a server says so, beyond those that always mean it.
    pub statuses: Vec<u16>,
    /// Whether an MCP tool that reports an error has done nothing.
    pub tool_errors: bool,
}

impl HarmlessFailures {
    pub(crate) fn has_status(&self, status: StatusCode) -> bool {
        self.statuses.contains(&status.as_u16())
    }

    /// Returns whether a request that got this status has had no effect, by the binding's word or
    /// by HTTP's.
    pub(crate) fn covers(&self, status: StatusCode) -> bool {
        is_rejection(status) || self.has_status(status)
    }
}

/// Returns whether a status means by itself that the server did not act.
///
/// A redirect is how many servers say that they have acted. A proxy answers 408 or 499 while the
/// server behind it works on, and 409 or 425 can be about an earlier copy of the same request.
pub(crate) fn is_rejection(status: StatusCode) -> bool {
    status.is_client_error() && !matches!(status.as_u16(), 408 | 409 | 425 | 499)
}

/// Returns the error for a result over [`MAX_RESULT_BYTES`]. The call itself may well have worked.
pub(crate) fn result_too_large() -> CallError {
    let mebibytes = MAX_RESULT_BYTES >> 20;
    CallError::Unknown(format!("its result is larger than {mebibytes} MiB"))
}
