//! `POST /hooks/NAME`, which takes the deliveries of a webhook trigger.
//!
//! A sender has no bearer token. Its signature admits it, and nothing is parsed or stored before
//! that has been verified.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use stipule_webhooks::{Delivery, Received, Refusal, Scheme, Verifier};
use stipule_workspace::WebhookConfig;

use crate::access::tokens::random_token;
use crate::api::body_limit::BodyLimit;
use crate::api::request::{discard_body, read_body};
use crate::error::ApiError;
use crate::state::ServerState;
use crate::triggers;

pub(crate) const PATH: &str = "/hooks/{name}";
/// People paste URLs with a slash at the end, and senders follow no redirect.
pub(crate) const PATH_WITH_SLASH: &str = "/hooks/{name}/";
/// What to do about a secret that cannot be used.
pub(crate) const RESTART_ADVICE: &str =
    "set it and restart the server, which reads the environment and `.env` only when it starts";

/// A webhook that is ready to verify requests.
struct Hook {
    name: String,
    scheme: Scheme,
    verifier: Verifier,
}

/// Verifies a request, and answers with 2xx once its delivery is stored.
pub(crate) async fn handle(
    State(state): State<Arc<ServerState>>,
    name: Result<Path<String>, PathRejection>,
    request: Request,
) -> Result<Response, ApiError> {
    let (parts, body) = request.into_parts();
    let name = name.map(|Path(name)| name).unwrap_or_default();
    let hook = match find_hook(&state, name) {
        Ok(hook) => hook,
        Err(error) => {
            discard_body(body);
            return Err(error);
        }
    };

    let body = read_body(body, BodyLimit::of_route(PATH, &state.options)).await?;
    let received = hook
        .verifier
        .receive(&parts.headers, &body, SystemTime::now())
        .map_err(|refusal| refuse(&hook, &refusal))?;

    match received {
        Received::Delivery(delivery) => store(&state, &hook, delivery).await,
        Received::Ping => Ok(Json(json!({"ok": true})).into_response()),
        Received::Challenge(text) => Ok(Json(json!({"challenge": text})).into_response()),
    }
}

/// Anybody can ask, so the errors name neither other triggers nor environment variables.
fn find_hook(state: &ServerState, name: String) -> Result<Hook, ApiError> {
    let served = state.served();
    let mut triggers = served.snapshot.triggers().iter();
    let trigger = triggers.find(|trigger| trigger.name == name);
    let Some(webhook) = trigger.and_then(|trigger| trigger.webhook()) else {
        let message = "there is no webhook with this name";
        return Err(ApiError::new(StatusCode::NOT_FOUND, message)
            .with_help("on the server, `stipule triggers list` shows the names"));
    };

    Ok(Hook {
        scheme: webhook.scheme,
        verifier: verifier(state, &name, webhook)?,
        name,
    })
}

/// A webhook without its secret admits nobody. The status tells senders to try again later.
fn verifier(state: &ServerState, name: &str, hook: &WebhookConfig) -> Result<Verifier, ApiError> {
    hook.verifier().map_err(|error| {
        let cause = error.message();
        let warning =
            format!("the webhook `{name}` has refused a request: {cause}; {RESTART_ADVICE}");
        state.live.notifier().warn(&warning);

        let message = "the server has no usable secret for this webhook, and nothing was stored";
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message)
            .with_help("the server's log names the variable; set it, and restart the server")
    })
}

fn refuse(hook: &Hook, refusal: &Refusal) -> ApiError {
    let scheme = hook.scheme.name();
    let help = match refusal {
        Refusal::MalformedBody(message) => {
            tracing::info!(webhook = hook.name, "refused a malformed body");
            return ApiError::bad_request(message)
                .with_help("send JSON, or a form as `application/x-www-form-urlencoded`");
        }
        Refusal::MissingHeader(_) | Refusal::MalformedHeader { .. } => {
            format!("this webhook has `verify: {scheme}`")
        }
        Refusal::WrongSignature => {
            "check that both sides have the same secret, and that no proxy changes the body".into()
        }
        Refusal::WrongToken => "check that both sides have the same secret".into(),
        Refusal::TooOld { .. } | Refusal::TooNew { .. } => {
            "sign each attempt with the current time in seconds, and check both clocks".into()
        }
    };

    tracing::info!(webhook = hook.name, %refusal, "refused a request");
    ApiError::new(StatusCode::UNAUTHORIZED, refusal.to_string()).with_help(help)
}

async fn store(
    state: &Arc<ServerState>,
    hook: &Hook,
    delivery: Delivery,
) -> Result<Response, ApiError> {
    // Two equal requests without an id may be two real changes, so each is a new delivery.
    let id = match delivery.id {
        Some(id) => id,
        None => random_token()?,
    };
    let payload = json!({"body": delivery.body, "headers": delivery.headers});
    let delivered = triggers::deliver(state, &hook.name, id, payload).await?;

    // Slack shows any body to the person who typed the command, and takes only 200 for success.
    if hook.scheme == Scheme::Slack {
        return Ok(StatusCode::OK.into_response());
    }
    let receipt = json!({
        "ok": true,
        "id": delivered.firing.id,
        "state": delivered.firing.state,
        "run": delivered.firing.run,
        "repeat": delivered.is_repeat,
    });
    Ok(Json(receipt).into_response())
}
