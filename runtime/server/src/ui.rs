//! The web UI. It is one page with nothing of the project in it, and asks the API for all that it
//! shows.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};

use crate::access::{Caller, unguessable};
use crate::refusal::Refusal;
use crate::service::Service;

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
    include_str!("../ui/graph.js"),
    include_str!("../ui/waterfall.js"),
    include_str!("../ui/decision.js"),
    include_str!("../ui/run.js"),
    include_str!("../ui/inbox.js"),
    include_str!("../ui/skills.js"),
    include_str!("../ui/rollouts.js"),
    include_str!("../ui/app.js"),
);

pub(crate) async fn page(
    State(service): State<Arc<Service>>,
    caller: Option<Extension<Arc<Caller>>>,
    Query(query): Query<HashMap<String, String>>,
) -> Result<Response, Refusal> {
    let is_known = caller.is_some()
        || query
            .get("token")
            .is_some_and(|token| service.served().tokens.caller(token).is_some());
    let nonce = unguessable().map_err(Refusal::conflict)?;
    // Trusted types make it an error for any script to turn text into markup.
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    let inside = format!(
        "<style nonce=\"{nonce}\">{STYLE}</style><script type=\"module\" nonce=\"{nonce}\">{SCRIPT}</script></head>"
    );
    let headers = [
        (header::CONTENT_SECURITY_POLICY, &*policy),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::WWW_AUTHENTICATE, "Bearer"),
    ];
    let status = if is_known {
        StatusCode::OK
    } else {
        StatusCode::UNAUTHORIZED
    };
    Ok((status, headers, Html(SHELL.replacen("</head>", &inside, 1))).into_response())
}
