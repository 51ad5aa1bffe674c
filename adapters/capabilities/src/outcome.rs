//! Telling a failure that did nothing from one that may have had its effect.

use reqwest::StatusCode;
use stipule_engine::capability::CallError;

/// The failures that a binding's `not_applied` says have no effect.
#[derive(Clone, Debug, Default)]
pub struct HarmlessFailures {
    pub exit_codes: Vec<i32>,
    pub statuses: Vec<u16>,
    pub tool_errors: bool,
}

impl HarmlessFailures {
    pub(crate) fn has_status(&self, status: StatusCode) -> bool {
        self.statuses.contains(&status.as_u16())
    }

    /// Says whether a request that got this status has had no effect, by the binding's word or by
    /// HTTP's.
    pub(crate) fn covers(&self, status: StatusCode) -> bool {
        is_refusal(status) || self.has_status(status)
    }
}

/// Says whether a status means by itself that the server did not act.
///
/// A redirect is how many servers say that they have acted. A proxy answers 408 or 499 while the
/// server behind it works on, and 409 or 425 can be about an earlier copy of the same request.
pub(crate) fn is_refusal(status: StatusCode) -> bool {
    status.is_client_error() && !matches!(status.as_u16(), 408 | 409 | 425 | 499)
}

pub(crate) fn failure(is_harmless: bool, message: String) -> CallError {
    if is_harmless {
        CallError::NotApplied(message)
    } else {
        CallError::Unknown(message)
    }
}
