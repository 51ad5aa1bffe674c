//! The errors that a gateway returns, which tell the engine whether to try again.

use std::time::Duration;

use crate::FailureKind;

/// The reason why one try at a model failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct GatewayError {
    /// The kind of failure that the step gets if no other try succeeds.
    pub kind: FailureKind,
    /// What went wrong. It is stored and shown, so it must hold no credential.
    pub message: String,
    /// What the user can do about it. The message ends with this text too.
    pub advice: Option<String>,
    /// Whether a retry or another model could help.
    pub class: ErrorClass,
    /// Whether the request reached the provider, and its answer did not come back whole.
    pub is_unanswered: bool,
}

/// The classes of error, by what could come of asking again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// The configuration is wrong. No fallback is tried, because somebody has to notice.
    Misconfigured,
    /// The provider will not take this particular request. No fallback is tried.
    Rejected,
    /// Waiting will not help, as with an empty account, but another model may.
    Exhausted,
    /// The error is transient. The provider may have said how long to wait.
    Transient(Option<Duration>),
    /// A rate limit was hit, and the provider does not say for how long.
    Throttled,
}

impl GatewayError {
    /// Creates an error that no retry can fix.
    pub fn mistaken(message: impl Into<String>) -> Self {
        Self {
            kind: FailureKind::Provider,
            message: message.into(),
            advice: None,
            class: ErrorClass::Misconfigured,
            is_unanswered: false,
        }
    }

    /// Creates a transient error, after which the engine tries again.
    pub fn passing(message: impl Into<String>) -> Self {
        Self {
            class: ErrorClass::Transient(None),
            ..Self::mistaken(message)
        }
    }

    /// Creates the error for an input that this model cannot take, such as a file over its limits.
    /// The engine does not try again, but does ask a fallback, which may take that input.
    pub fn unsuitable_input(message: impl Into<String>) -> Self {
        Self {
            kind: FailureKind::InvalidInput,
            class: ErrorClass::Exhausted,
            ..Self::mistaken(message)
        }
    }

    /// Marks a request that was sent and whose answer was lost. Budgets count an estimate for it.
    pub fn unanswered(self) -> Self {
        Self {
            is_unanswered: true,
            ..self
        }
    }

    /// Says what the user can do, both at the end of the message and as [`Self::advice`].
    pub fn with_advice(self, advice: impl Into<String>) -> Self {
        let advice = advice.into();
        Self {
            message: format!("{}; {advice}", self.message),
            advice: Some(advice),
            ..self
        }
    }

    /// Sets the kind of failure that the step gets.
    pub fn with_kind(self, kind: FailureKind) -> Self {
        Self { kind, ..self }
    }

    /// Returns whether the provider may have charged for the request.
    pub(crate) fn may_be_charged(&self) -> bool {
        self.is_unanswered || self.kind == FailureKind::Timeout
    }
}
