//! The HTTP client under an MCP session.
//!
//! The MCP library's own client does not say which status a failed request had, and that decides whether a write was
//! applied. So this one posts tool calls itself, and leaves every other message to the library.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ErrorCode};
use rmcp::service::ServiceError;
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse, StreamableHttpResponseLimits,
};
use serde_json::Value;
use sse_stream::{Sse, SseStream};
use stipule_models::root_cause;

use crate::MAX_RESULT_BYTES;
use crate::outcome::is_refusal;

const SESSION_HEADER: &str = "mcp-session-id";
/// A stream has progress and log messages before its result.
const MAX_STREAM_BYTES: usize = 2 * MAX_RESULT_BYTES;

type HttpError = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;

/// How the POST of a tool call has failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum PostFailure {
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Lost(String),
    #[error("it answered {status}: {body}")]
    Status { status: StatusCode, body: String, had_session: bool },
}

impl PostFailure {
    /// Finds the failure again, in the error that the library has made of it.
    pub(super) fn within(error: &ServiceError) -> Option<&Self> {
        let ServiceError::TransportSend(error) = error else { return None };
        let HttpError::Io(error) = error.error.downcast_ref()? else { return None };
        error.get_ref()?.downcast_ref()
    }

    /// Says whether the tool has certainly not run.
    pub(super) fn is_refusal(&self) -> bool {
        match self {
            Self::Unreachable(_) => true,
            Self::Lost(_) => false,
            Self::Status { status, body, .. } => is_refusal(*status) && !may_come_from_tool(*status, body),
        }
    }

    /// Says whether the server has forgotten the session, in which case the protocol asks for a new one.
    pub(super) fn is_expired_session(&self) -> bool {
        matches!(self, Self::Status { status: StatusCode::NOT_FOUND, had_session: true, .. }) && self.is_refusal()
    }
}

/// The official SDKs give two errors a 4xx status even if the tool raised them half-way, as when it asks the client for
/// something that the client lacks.
fn may_come_from_tool(status: StatusCode, body: &str) -> bool {
    let code = match status {
        StatusCode::BAD_REQUEST => ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY,
        StatusCode::NOT_FOUND => ErrorCode::METHOD_NOT_FOUND,
        _ => return false,
    };
    serde_json::from_str::<Value>(body).is_ok_and(|answer| answer["error"]["code"] == code.0)
}

impl From<PostFailure> for HttpError {
    fn from(failure: PostFailure) -> Self {
        Self::Io(io::Error::other(failure))
    }
}

#[derive(Clone)]
pub(super) struct HttpClient(pub Client);

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        if !is_tool_call(&message) {
            let mut limits = StreamableHttpResponseLimits::default();
            limits.max_json_response_size = MAX_RESULT_BYTES;
            limits.max_sse_event_size = MAX_RESULT_BYTES;
            return self.0.post_message_with_response_limits(uri, message, session, token, headers, limits).await;
        }

        let mut request = self
            .0
            .post(uri.as_ref())
            .header(ACCEPT, "text/event-stream, application/json")
            .headers(headers.into_iter().collect())
            .json(&message);
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        if let Some(session) = &session {
            request = request.header(SESSION_HEADER, session.as_ref());
        }
        post_tool_call(request, session.is_some()).await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.0.delete_session(uri, session, token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<BoxStream<'static, Result<Sse, SseError>>, HttpError> {
        self.0.get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, MAX_RESULT_BYTES).await
    }
}

fn is_tool_call(message: &ClientJsonRpcMessage) -> bool {
    let ClientJsonRpcMessage::Request(message) = message else { return false };
    matches!(message.request, ClientRequest::CallToolRequest(_))
}

async fn post_tool_call(request: RequestBuilder, had_session: bool) -> Result<StreamableHttpPostResponse, HttpError> {
    let response = request.send().await.map_err(transport_failure)?;

    let status = response.status();
    if matches!(status, StatusCode::ACCEPTED | StatusCode::NO_CONTENT) {
        return Ok(StreamableHttpPostResponse::Accepted);
    }
    if !status.is_success() {
        let body = String::from_utf8_lossy(&read_body(response).await?).into_owned();
        return Err(PostFailure::Status { status, body, had_session }.into());
    }

    let content_type = response.headers().get(CONTENT_TYPE);
    if content_type.is_some_and(|kind| kind.as_bytes().to_ascii_lowercase().starts_with(b"text/event-stream")) {
        return Ok(StreamableHttpPostResponse::Sse(events(response), None));
    }

    let answer = serde_json::from_slice(&read_body(response).await?)
        .map_err(|error| PostFailure::Lost(format!("its answer is not JSON-RPC ({error})")))?;
    Ok(StreamableHttpPostResponse::Json(answer, None))
}

fn transport_failure(error: reqwest::Error) -> PostFailure {
    let error = error.without_url();
    if error.is_connect() || error.is_builder() {
        PostFailure::Unreachable(root_cause(&error))
    } else {
        PostFailure::Lost(root_cause(&error))
    }
}

async fn read_body(mut response: Response) -> Result<Vec<u8>, PostFailure> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(transport_failure)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_RESULT_BYTES {
            return Err(PostFailure::Lost(crate::flooded().to_string()));
        }
    }
    Ok(body)
}

fn events(response: Response) -> BoxStream<'static, Result<Sse, SseError>> {
    let mut received = 0;
    let chunks = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(transport_failure)?;
        received += chunk.len();
        if received > MAX_STREAM_BYTES {
            return Err(PostFailure::Lost(crate::flooded().to_string()));
        }
        Ok(chunk)
    });
    SseStream::from_bytes_stream(chunks).boxed()
}
