//! Says what has gone wrong with an MCP server in plain words, and what to do about it.

use reqwest::StatusCode;
use rmcp::model::{ErrorCode, ErrorData, ProtocolVersion};
use rmcp::service::{ClientInitializeError, ServiceError};
use rmcp::transport::DynamicTransportError;
use stipule_source::json;
use stipule_support::Redactor;
use stipule_support::http::root_cause;

use super::http::{FailedResponse, PostFailure};
use crate::auth::Auth;
use crate::outcome::result_too_large;
use crate::quote::{quote, quote_after_colon};
use crate::wait_budget::describe_skipped_wait;

/// A failure to get an answer from an MCP server, whatever the transport.
#[derive(Debug)]
pub(super) enum ServerError {
    /// The HTTP request that carried a message has failed.
    Post(PostFailure),
    /// The server has answered with a JSON-RPC error.
    Rpc(ErrorData),
    /// The connection has ended, or the program has.
    Closed,
    /// Any other failure, described for the user.
    Other(String),
}

impl ServerError {
    pub(super) fn from_handshake(error: ClientInitializeError) -> Self {
        match error {
            // An older server refuses the newer greeting as a matter of course, so the second
            // failure is the one to report.
            ClientInitializeError::LegacyFallbackFailed { fallback, .. } => {
                Self::from_handshake(*fallback)
            }
            ClientInitializeError::TransportError { error, .. } => Self::from_transport(&error),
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
                    "it supports only the protocol versions [{}], and stipule supports none of \
                     them",
                    versions.join(", ")
                ))
            }
            _ => Self::Other(
                "it did not complete the MCP handshake; check that it is an MCP server".to_owned(),
            ),
        }
    }

    pub(super) fn from_request(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(error) => Self::Rpc(error),
            ServiceError::TransportSend(error) => Self::from_transport(&error),
            ServiceError::TransportClosed | ServiceError::Cancelled { .. } => Self::Closed,
            ServiceError::ResponseTooLarge { .. } => Self::Other(result_too_large().to_string()),
            ServiceError::ListPaginationExceeded { max_pages } => {
                Self::Other(format!("its list of tools has more than {max_pages} pages"))
            }
            ServiceError::ResponseDecode { path, .. } if !path.is_empty() => {
                Self::Other(format!("its response is not valid MCP at `{path}`"))
            }
            _ => {
                let message = "it answered with something that stipule cannot use, \
                               such as a question for a person or a new kind of content";
                Self::Other(message.to_owned())
            }
        }
    }

    fn from_transport(error: &DynamicTransportError) -> Self {
        if let Some(failure) = PostFailure::extract(error) {
            return Self::Post(failure.clone());
        }

        // This is a write to the standard input of a program that has ended.
        if error.error.is::<std::io::Error>() {
            return Self::Closed;
        }
        Self::Other(root_cause(&*error.error))
    }

    /// Returns whether the server's error has one of the codes for a call that it did not accept.
    pub(super) fn has_rejection_code(&self) -> bool {
        let codes = [
            ErrorCode::INVALID_PARAMS,
            ErrorCode::METHOD_NOT_FOUND,
            ErrorCode::INVALID_REQUEST,
        ];
        matches!(self, Self::Rpc(error) if codes.contains(&error.code))
    }

    /// Returns the response, if the server has answered a POST with a status that is no success.
    pub(super) fn failed_response(&self) -> Option<&FailedResponse> {
        match self {
            Self::Post(PostFailure::Status(response)) => Some(response),
            _ => None,
        }
    }

    pub(super) fn explain(&self, auth: Option<&Auth>, redactor: &Redactor) -> String {
        match self {
            Self::Post(PostFailure::Unreachable(cause)) => {
                format!("{cause}; check its `url`, and that it is running")
            }
            Self::Post(PostFailure::Status(response)) => explain_status(response, auth, redactor),
            Self::Rpc(error) => explain_rpc_error(error, redactor),
            Self::Closed => "it closed the connection without a response".to_owned(),
            Self::Post(PostFailure::Lost(cause)) | Self::Other(cause) => quote(cause, redactor),
        }
    }
}

fn explain_status(response: &FailedResponse, auth: Option<&Auth>, redactor: &Redactor) -> String {
    let body = json::parse(&response.body).unwrap_or_default();
    let detail = body["error"]["message"].as_str().unwrap_or(&response.body);
    let detail = quote_after_colon(detail, redactor);

    let mut message = format!("it answered {}{detail}", response.status);
    if let Some(advice) = advice(response.status, auth) {
        message += &format!("; {advice}");
    }
    message + &describe_skipped_wait(response.retry_after)
}

fn explain_rpc_error(error: &ErrorData, redactor: &Redactor) -> String {
    let mut detail = error.message.to_string();
    if let Some(data) = &error.data
        && !data.is_null()
        && data != ""
    {
        detail += &format!(" ({})", json::to_text(data));
    }

    let detail = quote_after_colon(&detail, redactor);
    format!("it answered with the error {}{detail}", error.code.0)
}

fn advice(status: StatusCode, auth: Option<&Auth>) -> Option<&'static str> {
    let advice = match status.as_u16() {
        300..=399 => "redirects are not followed, so set `url` to the final address",
        401 => match auth {
            Some(auth) => auth.advice(),
            None => "give the server valid credentials, in `auth` or in `headers`",
        },
        403 => "check that the credentials have the required permission or `scope`",
        404 | 405 => {
            "check that its `url` is the Streamable HTTP endpoint, which often ends in `/mcp`, \
             and not an older `/sse` one"
        }
        429 => "make fewer calls at once, or give the step a `retry`",
        500.. => "the error is on the server's side, so check its logs",
        _ => return None,
    };
    Some(advice)
}
