//! Saying what has gone wrong with an MCP server in plain words, and what to do about it.

use reqwest::StatusCode;
use rmcp::model::{ErrorCode, ErrorData, ProtocolVersion};
use rmcp::service::{ClientInitializeError, ServiceError};
use rmcp::transport::DynamicTransportError;
use stipule_contracts::json;
use stipule_models::root_cause;

use super::http::PostFailure;
use crate::patience::unmet_wait;
use crate::{Auth, Environment, flooded};

#[derive(Debug)]
pub(super) enum Fault {
    Post(PostFailure),
    /// The server has answered with a JSON-RPC error.
    Rpc(ErrorData),
    Closed,
    Other(String),
}

impl Fault {
    pub(super) fn of_start(error: ClientInitializeError) -> Self {
        match error {
            // An older server refuses the newer greeting as a matter of course, so the second
            // failure is the one to tell.
            ClientInitializeError::LegacyFallbackFailed { fallback, .. } => {
                Self::of_start(*fallback)
            }
            ClientInitializeError::TransportError { error, .. } => Self::of_transport(&error),
            ClientInitializeError::JsonRpcError(error) => Self::Rpc(error),
            ClientInitializeError::ConnectionClosed(_) | ClientInitializeError::Cancelled => {
                Self::Closed
            }
            ClientInitializeError::NoCompatibleProtocolVersion {
                server_supported, ..
            } => {
                let versions: Vec<_> = server_supported
                    .iter()
                    .map(ProtocolVersion::as_str)
                    .collect();
                Self::Other(format!(
                    "it speaks only the protocol versions [{}], which stipule does not",
                    versions.join(", ")
                ))
            }
            _ => Self::Other(
                "it did not answer the greeting as MCP prescribes; check that it is an MCP server"
                    .to_owned(),
            ),
        }
    }

    pub(super) fn of_request(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(error) => Self::Rpc(error),
            ServiceError::TransportSend(error) => Self::of_transport(&error),
            ServiceError::TransportClosed | ServiceError::Cancelled { .. } => Self::Closed,
            ServiceError::ResponseTooLarge { .. } => Self::Other(flooded().to_string()),
            ServiceError::ListPaginationExceeded { max_pages } => {
                Self::Other(format!("its list does not end within {max_pages} pages"))
            }
            ServiceError::ResponseDecode { path, .. } if !path.is_empty() => {
                Self::Other(format!("its answer does not follow MCP at `{path}`"))
            }
            _ => Self::Other(
                "it answered with something that stipule cannot use, such as a question for a person or a new kind of content".to_owned(),
            ),
        }
    }

    fn of_transport(error: &DynamicTransportError) -> Self {
        if let Some(failure) = PostFailure::within(error) {
            return Self::Post(failure.clone());
        }

        // This is a write to the standard input of a program that has ended.
        if error.error.is::<std::io::Error>() {
            return Self::Closed;
        }
        Self::Other(root_cause(&*error.error))
    }

    /// Says whether the server's error has one of the codes for a call that it did not accept.
    pub(super) fn has_refusal_code(&self) -> bool {
        let codes = [
            ErrorCode::INVALID_PARAMS,
            ErrorCode::METHOD_NOT_FOUND,
            ErrorCode::INVALID_REQUEST,
        ];
        matches!(self, Self::Rpc(error) if codes.contains(&error.code))
    }

    pub(super) fn explain(&self, auth: Option<&Auth>, environment: &Environment) -> String {
        match self {
            Self::Post(PostFailure::Unreachable(cause)) => {
                format!("{cause}; check its `url`, and that it is running")
            }
            Self::Post(PostFailure::Status(answer)) => {
                let body = json::parse(&answer.body).unwrap_or_default();
                let words = environment
                    .quote_after_colon(body["error"]["message"].as_str().unwrap_or(&answer.body));
                let advice = advice(answer.status, auth)
                    .map(|advice| format!("; {advice}"))
                    .unwrap_or_default();
                format!(
                    "it answered {}{words}{advice}{}",
                    answer.status,
                    unmet_wait(answer.retry_after)
                )
            }
            Self::Rpc(error) => {
                let mut words = error.message.to_string();
                if let Some(data) = error
                    .data
                    .as_ref()
                    .filter(|data| !data.is_null() && *data != "")
                {
                    words += &format!(" ({})", json::to_text(data));
                }
                format!(
                    "it answered with the error {}{}",
                    error.code.0,
                    environment.quote_after_colon(&words)
                )
            }
            Self::Closed => "it ended the connection without an answer".to_owned(),
            Self::Post(PostFailure::Lost(cause)) | Self::Other(cause) => {
                environment.quote(cause.as_bytes())
            }
        }
    }
}

fn advice(status: StatusCode, auth: Option<&Auth>) -> Option<&'static str> {
    Some(match status.as_u16() {
        300..=399 => "redirects are not followed, so give the final address as its `url`",
        401 => auth.map_or(
            "give the server valid credentials, in `auth` or in `headers`",
            Auth::advice,
        ),
        403 => "check that its credentials have the permission or `scope` for this",
        404 | 405 => {
            "check that its `url` is the Streamable HTTP endpoint, which often ends in `/mcp`, and not an older `/sse` one"
        }
        429 => "make fewer calls at once, or give the step a `retry`",
        500.. => "the fault is on the server's side, so look at its logs",
        _ => return None,
    })
}
