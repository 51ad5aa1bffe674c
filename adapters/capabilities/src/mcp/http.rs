//! Carries an MCP session over HTTP.
//!
//! The MCP library's own client does not say which status a failed request had, and that decides
//! whether a write was applied and what a user should do. So this one posts each message itself.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderName, HeaderValue};
use reqwest::{Client, Response, StatusCode};
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, ErrorCode, ErrorData, RequestId, ServerJsonRpcMessage,
};
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};
use serde_json::{Value, json};
use sse_stream::{Sse, SseStream};
use stipule_support::http;

use super::message::{describe_unreadable, repair};
use crate::outcome::{MAX_RESULT_BYTES, is_rejection, result_too_large};
use crate::transport::{describe_media_type, media_type, read_body, read_error_text};

const SESSION_HEADER: &str = "mcp-session-id";
/// A stream has progress and log messages before its result.
const MAX_STREAM_BYTES: usize = 2 * MAX_RESULT_BYTES;

type HttpError = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;

/// How the POST of a message has failed.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum PostFailure {
    /// The message was never sent.
    #[error("{0}")]
    Unreachable(String),
    /// The message may have been sent, but no usable response came back.
    #[error("{0}")]
    Lost(String),
    /// The server has answered with a status that is no success.
    #[error("it answered {}", .0.status)]
    Status(Box<FailedResponse>),
}

/// A response whose status is no success.
#[derive(Clone, Debug)]
pub(super) struct FailedResponse {
    pub status: StatusCode,
    pub body: String,
    pub retry_after: Option<Duration>,
    /// The `Authorization` header that the request had.
    pub credential: Option<HeaderValue>,
    had_session: bool,
}

impl PostFailure {
    /// Finds the failure again, in the error that the library has made of it.
    pub(super) fn extract(error: &DynamicTransportError) -> Option<&Self> {
        let HttpError::Io(error) = error.error.downcast_ref()? else {
            return None;
        };
        error.get_ref()?.downcast_ref()
    }
}

impl FailedResponse {
    /// Returns whether the tool has certainly not run.
    pub(super) fn is_rejection(&self) -> bool {
        is_rejection(self.status) && !may_come_from_tool(self.status, &self.body)
    }

    /// Returns whether the server has forgotten the session, in which case the protocol asks for a
    /// new one.
    pub(super) fn is_expired_session(&self) -> bool {
        self.status == StatusCode::NOT_FOUND && self.had_session && self.is_rejection()
    }

    /// Returns the error with which a server of an earlier protocol version has turned the newer
    /// greeting away.
    fn as_rejected_discovery(&self) -> Option<ErrorData> {
        if self.retry_after.is_some() || matches!(self.status.as_u16(), 401 | 403 | 429) {
            return None;
        }
        match serde_json::from_str(&self.body) {
            Ok(ServerJsonRpcMessage::Error(message)) => Some(message.error),
            _ if self.status.is_client_error() => {
                Some(ErrorData::invalid_request(self.status.to_string(), None))
            }
            _ => None,
        }
    }
}

/// The official SDKs give two errors a 4xx status even if the tool raised them half-way, as when it
/// asks the client for something that the client lacks.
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

/// The `Authorization` header that a server's `auth` gave last.
///
/// Each call sets it before it sends. The transport runs in a task of its own, and if that task
/// waited for a token, it could send a write whose call has been given up meanwhile.
#[derive(Clone, Default)]
pub(super) struct SharedCredential(Arc<Mutex<Option<HeaderValue>>>);

impl SharedCredential {
    pub(super) fn set(&self, header: HeaderValue) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(header);
    }

    fn add_to(&self, mut headers: Headers) -> Headers {
        if let Some(header) = &*self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            headers.insert(AUTHORIZATION, header.clone());
        }
        headers
    }
}

/// The client that the MCP library sends its messages through.
#[derive(Clone)]
pub(super) struct HttpClient {
    pub client: Client,
    pub credential: SharedCredential,
}

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let headers = self.credential.add_to(headers);
        let credential = headers.get(&AUTHORIZATION).cloned();

        let mut request = self
            .client
            .post(uri.as_ref())
            .header(ACCEPT, "text/event-stream, application/json")
            .headers(headers.into_iter().collect())
            .json(&message);
        if let Some(session) = &session {
            request = request.header(SESSION_HEADER, session.as_ref());
        }
        let response = http::send(request).await.map_err(transport_failure)?;

        let status = response.status();
        if status.is_success() {
            return match message {
                ClientJsonRpcMessage::Request(request) => {
                    Ok(read_response(response, request.id).await?)
                }
                _ => Ok(StreamableHttpPostResponse::Accepted),
            };
        }

        let failed = FailedResponse {
            status,
            retry_after: http::retry_after(response.headers()),
            body: read_error_text(response).await,
            credential,
            had_session: session.is_some(),
        };

        // An older server's error lacks the request's id, which the library needs in order to try
        // `initialize`.
        if let ClientJsonRpcMessage::Request(request) = message
            && matches!(request.request, ClientRequest::DiscoverRequest(_))
            && let Some(error) = failed.as_rejected_discovery()
        {
            let message = ServerJsonRpcMessage::error(error, Some(request.id));
            return Ok(StreamableHttpPostResponse::Json(message, None));
        }
        Err(PostFailure::Status(Box::new(failed)).into())
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.client
            .delete_session(uri, session, token, self.credential.add_to(headers))
            .await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events, HttpError> {
        let headers = self.credential.add_to(headers);
        let events = self.client.get_stream_with_max_sse_event_size(
            uri,
            session,
            last_event,
            token,
            headers,
            MAX_RESULT_BYTES,
        );
        Ok(events.await?.map(|event| event.map(repair_event)).boxed())
    }
}

/// Reads a successful response to the request with this id.
async fn read_response(
    response: Response,
    id: RequestId,
) -> Result<StreamableHttpPostResponse, PostFailure> {
    let status = response.status();
    if matches!(status, StatusCode::ACCEPTED | StatusCode::NO_CONTENT) {
        return Ok(StreamableHttpPostResponse::Accepted);
    }

    let session = session_id(&response);
    let media_type = media_type(response.headers());
    let media_type = describe_media_type(media_type.as_ref());
    if media_type == "text/event-stream" {
        let events = read_events(response, id);
        return Ok(StreamableHttpPostResponse::Sse(events, session));
    }

    let body = read_body(response)
        .await
        .map_err(|error| PostFailure::Lost(error.to_string()))?;
    let body = repair(body);
    if let Ok(message) = serde_json::from_str(&body) {
        return Ok(StreamableHttpPostResponse::Json(message, session));
    }

    if let Some(cause) = describe_unreadable(&body) {
        return Err(PostFailure::Lost(cause));
    }
    Err(PostFailure::Lost(format!(
        "it answered {status} with {media_type} that is not JSON-RPC; \
         check that its `url` is an MCP endpoint"
    )))
}

fn session_id(response: &Response) -> Option<String> {
    let header = response.headers().get(SESSION_HEADER)?;
    header.to_str().ok().map(str::to_owned)
}

fn transport_failure(error: reqwest::Error) -> PostFailure {
    if http::may_have_been_sent(&error) {
        PostFailure::Lost(http::describe_error(error))
    } else {
        PostFailure::Unreachable(http::describe_error(error))
    }
}

/// Returns the events that answer the request with this id.
fn read_events(response: Response, id: RequestId) -> Events {
    let mut received = 0;
    let chunks = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(transport_failure)?;
        received += chunk.len();
        if received > MAX_STREAM_BYTES {
            return Err(PostFailure::Lost(result_too_large().to_string()));
        }
        Ok(chunk)
    });

    SseStream::from_bytes_stream(chunks)
        .map(move |event| Ok(report_if_unreadable(repair_event(event?), &id)))
        .boxed()
}

/// Replaces a response that cannot be parsed with an error for the request. The library would skip
/// such a response, and go on waiting for it.
fn report_if_unreadable(mut event: Sse, id: &RequestId) -> Sse {
    if let Some(data) = &event.data
        && let Some(cause) = describe_unreadable(data)
    {
        let error = ErrorData::parse_error(cause, None);
        let message = ServerJsonRpcMessage::error(error, Some(id.clone()));
        event.data = Some(json!(message).to_string());
    }
    event
}

fn repair_event(mut event: Sse) -> Sse {
    event.data = event.data.map(|data| repair(data.into_bytes()));
    event
}
