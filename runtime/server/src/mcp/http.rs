//! MCP over streamable HTTP. The server keeps no session, so any server of the project can take any
//! request.

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, JsonRpcMessage};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use stipule_project::Right;
use tokio_util::sync::CancellationToken;

use super::{Session, cancellations};
use crate::access::{self, Caller};
use crate::refusal::Refusal;
use crate::service::Service;
use crate::trace;

const SESSION_HEADER: &str = "mcp-session-id";

pub(crate) async fn over_http(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    request: Request,
) -> Result<Response, Refusal> {
    caller.needs(&[Right::Run])?;

    let (parts, body) = request.into_parts();
    let most = service.options.max_body_bytes;
    let bytes = axum::body::to_bytes(body, most)
        .await
        .map_err(|_| Refusal::too_large(most))?;
    let id = parts
        .headers
        .get(SESSION_HEADER)
        .and_then(|id| id.to_str().ok())
        .unwrap_or_default();
    let session = Session {
        service,
        caller,
        id: id.to_owned(),
        span: trace::calling_span(&parts.headers),
        closed: CancellationToken::new(),
    };

    // Without sessions the library drops notifications. But a client of a revision before 2026
    // cancels a call with one, and leaves the call's connection open. What cannot be parsed here is
    // for the library to refuse.
    let message = serde_json::from_slice::<ClientJsonRpcMessage>(&bytes).ok();
    if let Some(request) = message.as_ref().and_then(cancellations::cancelled_by) {
        cancellations::record(&session, request);
        session.service.cancellations.stored().await;
    }
    let is_opening = message.is_some_and(|message| is_initialize(&message));

    let mut response = handle(session, Request::from_parts(parts, Body::from(bytes))).await;
    if is_opening && response.status().is_success() {
        response
            .headers_mut()
            .insert(SESSION_HEADER, new_session_id()?);
    }
    Ok(response)
}

async fn handle(session: Session, request: Request) -> Response {
    // An answer is plain JSON, unless progress comes before it.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(session.service.options.max_body_bytes)
        // They have been checked, as for every request.
        .disable_allowed_hosts();

    let handler = move || Ok(session.clone());
    let transport =
        StreamableHttpService::new(handler, Arc::new(NeverSessionManager::default()), config);
    transport.handle(request).await.into_response()
}

fn is_initialize(message: &ClientJsonRpcMessage) -> bool {
    matches!(message, JsonRpcMessage::Request(it) if matches!(it.request, ClientRequest::InitializeRequest(_)))
}

/// The id grants nothing and is stored nowhere. It only says whose request a cancellation means.
fn new_session_id() -> Result<HeaderValue, Refusal> {
    let id = access::unguessable().map_err(Refusal::conflict)?;
    HeaderValue::try_from(id)
        .map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}
