//! MCP over streamable HTTP.
//!
//! The server keeps no session, so any server of the project can take any request.

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, JsonRpcMessage};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use stipule_workspace::Right;
use tokio_util::sync::CancellationToken;

use super::cancellations::cancelled_by;
use super::session::Session;
use crate::access::tokens::{Identity, random_token};
use crate::api::MCP_PATH;
use crate::api::body_limit::BodyLimit;
use crate::api::request::read_body;
use crate::error::ApiError;
use crate::state::ServerState;
use crate::trace::calling_span;

const SESSION_HEADER: &str = "mcp-session-id";

/// Answers one request to `/mcp`.
pub(crate) async fn handle(
    State(state): State<Arc<ServerState>>,
    Extension(identity): Extension<Arc<Identity>>,
    request: Request,
) -> Result<Response, ApiError> {
    identity.require_any(&[Right::Run])?;

    let (parts, body) = request.into_parts();
    let limit = BodyLimit::of_route(MCP_PATH, &state.options);
    let bytes = read_body(body, limit).await?;
    let session_id = parts
        .headers
        .get(SESSION_HEADER)
        .and_then(|id| id.to_str().ok());
    let session = Session {
        state,
        identity,
        id: session_id.unwrap_or_default().to_owned(),
        span: calling_span(&parts.headers),
        closed: CancellationToken::new(),
    };

    // Without sessions the library drops notifications. But a client of a revision before 2026
    // cancels a call with one, and leaves the call's connection open. What cannot be parsed here
    // is for the library to refuse.
    let message = serde_json::from_slice::<ClientJsonRpcMessage>(&bytes).ok();
    if let Some(cancelled) = message.as_ref().and_then(cancelled_by) {
        session.record_cancellation(cancelled);
        session.state.cancellations.wait_until_stored().await;
    }
    let opens_session = message.is_some_and(|message| is_initialize(&message));

    let mut response = pass_to_library(
        session,
        Request::from_parts(parts, Body::from(bytes)),
        limit,
    )
    .await;
    if opens_session && response.status().is_success() {
        response
            .headers_mut()
            .insert(SESSION_HEADER, new_session_id()?);
    }
    Ok(response)
}

async fn pass_to_library(session: Session, request: Request, limit: BodyLimit) -> Response {
    // An answer is plain JSON, unless progress comes before it. The host has been checked already,
    // as it is for every request.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(limit.max_bytes())
        .disable_allowed_hosts();

    let make_handler = move || Ok(session.clone());
    let transport = StreamableHttpService::new(
        make_handler,
        Arc::new(NeverSessionManager::default()),
        config,
    );
    transport.handle(request).await.into_response()
}

fn is_initialize(message: &ClientJsonRpcMessage) -> bool {
    let JsonRpcMessage::Request(message) = message else {
        return false;
    };
    matches!(message.request, ClientRequest::InitializeRequest(_))
}

/// The id grants nothing and is stored nowhere. It only says whose request a cancellation means.
fn new_session_id() -> Result<HeaderValue, ApiError> {
    HeaderValue::try_from(random_token()?)
        .map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}
