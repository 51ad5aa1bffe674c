//! The web UI. It is one page with nothing of the project in it, and asks the API for all that it
//! shows.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};

use crate::access::tokens::{Identity, random_token};
use crate::error::ApiError;
use crate::state::ServerState;

pub(crate) const PATH: &str = "/";

const SHELL: &str = include_str!("../ui/index.html");
const STYLE: &str = include_str!("../ui/style.css");
/// They share one scope. A browser sends no token with the request for a script, so they go inside
/// the page.
const SCRIPT: &str = concat!(
    include_str!("../ui/dom.js"),
    include_str!("../ui/api.js"),
    include_str!("../ui/format.js"),
    include_str!("../ui/runs.js"),
    include_str!("../ui/form.js"),
    include_str!("../ui/files.js"),
    include_str!("../ui/graph.js"),
    include_str!("../ui/waterfall.js"),
    include_str!("../ui/decision.js"),
    include_str!("../ui/run.js"),
    include_str!("../ui/inbox.js"),
    include_str!("../ui/skills.js"),
    include_str!("../ui/rollouts.js"),
    include_str!("../ui/app.js"),
);

/// Serves the page. Without a valid token its status is 401, and it shows the sign-in form.
pub(crate) async fn page(
    State(state): State<Arc<ServerState>>,
    identity: Option<Extension<Arc<Identity>>>,
    Query(query): Query<HashMap<String, String>>,
) -> Result<Response, ApiError> {
    let link_is_valid = match query.get("token") {
        Some(token) => state.served().tokens.identify(token).is_some(),
        None => false,
    };
    let status = if identity.is_some() || link_is_valid {
        StatusCode::OK
    } else {
        StatusCode::UNAUTHORIZED
    };

    let nonce = random_token()?;
    let policy = content_security_policy(&nonce);
    let headers = [
        (header::CONTENT_SECURITY_POLICY, policy.as_str()),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::WWW_AUTHENTICATE, "Bearer"),
    ];

    let end_of_head = format!(
        "<style nonce=\"{nonce}\">{STYLE}</style>\
         <script type=\"module\" nonce=\"{nonce}\">{SCRIPT}</script></head>"
    );
    let html = SHELL.replacen("</head>", &end_of_head, 1);
    Ok((status, headers, Html(html)).into_response())
}

/// Trusted types make it an error for any script to turn text into markup.
fn content_security_policy(nonce: &str) -> String {
    format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
}
