//! Describes a request that got no reply, with the causes that a gateway can act on.

use stipule_engine::FailureKind;
use stipule_engine::gateway::GatewayError;

use crate::rejected_schemas::RejectionScope;

/// A request that got no reply.
pub(crate) struct RequestFailure {
    /// Its message is the rest of a sentence that starts with the server's address.
    pub error: GatewayError,
    pub cause: Cause,
}

/// Why a request failed, as far as a gateway can do something about it.
pub(crate) enum Cause {
    /// The server does not accept the key.
    Key,
    /// The server does not accept the answer's schema.
    Schema(RejectionScope),
    /// The server has checked what the model wrote, and found it malformed.
    Generation { code: String, text: String },
    /// The server has nothing at this path.
    NotFound,
    /// The gateway can only report the failure.
    Other,
}

impl From<GatewayError> for RequestFailure {
    fn from(error: GatewayError) -> Self {
        Self {
            error,
            cause: Cause::Other,
        }
    }
}

/// Returns the error for a response that did not arrive whole.
pub(crate) fn broke_off(reason: &str) -> GatewayError {
    let message = format!(
        "stopped in the middle of its response: {reason}; if this keeps happening, check for a \
         proxy that closes long requests"
    );
    GatewayError::passing(message).unanswered()
}

/// Returns the error for a response that is larger than `max_bytes`.
pub(crate) fn too_large(max_bytes: usize) -> GatewayError {
    GatewayError::mistaken(format!("sent more than {} MiB", max_bytes >> 20))
        .with_kind(FailureKind::Limit)
        .unanswered()
}
