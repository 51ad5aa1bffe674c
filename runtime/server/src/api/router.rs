//! The routes, and the checks that every request goes through.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use stipule_workspace::Right::{Approve, Event, Feedback, Read, Rollout, Run};

use super::body_limit::BodyLimit;
use super::openapi::Api;
use super::{
    FILES_PATH, HEALTH_PATH, MCP_PATH, RESOLVE_PATH, RUNS_PATH, events, feedback, files, inbox,
    project, reports, request, rollouts, runs, send_event, triggers,
};
use crate::access::origin::check_origin;
use crate::error::ApiError;
use crate::state::ServerState;
use crate::{hooks, mcp, ui};

/// Lists each operation with its path, the rights that each admit a caller, and its summary.
#[rustfmt::skip]
fn api() -> Api {
    Api::new()
        .get("/api/me", &[], "Get the caller and the server's state", project::me)
        .get("/api/workflows", &[Read, Run], "List workflows", project::workflows)

        .post(RUNS_PATH, &[Run], "Start a run", runs::start)
        .header("Idempotency-Key", "Repeating a request with the same key returns the same run.")
        .get(RUNS_PATH, &[Read], "List runs", runs::list)
        .get("/api/runs/{id}", &[Read], "Get a run", runs::show)
        .get("/api/runs/{id}/events", &[Read], "Follow a run's events", events::follow)
        .header("Last-Event-ID", "Skips the events up to and including this number.")
        .get("/api/runs/{id}/why", &[Read], "Get a run's decisions", runs::why)
        .get("/api/runs/{id}/trace", &[Read], "Get a run's spans", runs::trace)
        .get("/api/runs/{id}/plan", &[Read], "Get a run's graph", runs::plan)
        .post("/api/runs/{id}/cancel", &[Run], "Cancel a run", runs::cancel)
        .post("/api/runs/{id}/resume", &[Run], "Resume a failed or interrupted run", runs::resume)

        .upload(FILES_PATH, &[Run, Approve], "Upload a file", files::upload)
        .get("/api/runs/{id}/files", &[Read], "List a run's files", files::list)
        .get(
            "/api/runs/{id}/files/{digest}",
            &[Read, Run, Approve],
            "Download a file",
            files::download,
        )

        .post("/api/events", &[Event], "Send an event", send_event::send)
        .get("/api/triggers", &[Read], "List triggers", triggers::list)

        .get("/api/inbox", &[Read, Approve], "List what waits for a person", inbox::list)
        .post("/api/runs/{id}/approve", &[Approve], "Approve a step", inbox::approve)
        .post("/api/runs/{id}/reject", &[Approve], "Reject a step", inbox::reject)
        .post(RESOLVE_PATH, &[Approve], "Resolve a write in doubt", inbox::resolve)

        .get("/api/decisions", &[Read], "List decisions", reports::decisions)
        .get("/api/report", &[Read], "Report on cost, speed and scores", reports::report)
        .post("/api/feedback", &[Feedback], "Score a decision", feedback::add)

        .get("/api/skills", &[Read], "List skills", project::skills)
        .get("/api/skills/{id}", &[Read], "Get a skill", project::skill)
        .get("/api/skills/{id}/diff", &[Read], "Compare two versions of a skill", project::diff)

        .get("/api/rollouts", &[Read, Rollout], "List rollouts", rollouts::list)
        .post("/api/rollouts", &[Rollout], "Start a rollout", rollouts::start)
        .get("/api/rollouts/{id}", &[Read, Rollout], "Get a rollout", rollouts::show)
        .get(
            "/api/rollouts/{id}/history",
            &[Read, Rollout],
            "List a skill's rollouts",
            rollouts::history,
        )
        .post("/api/rollouts/{id}/promote", &[Rollout], "Promote the candidate", rollouts::promote)
        .post("/api/rollouts/{id}/rollback", &[Rollout], "Roll back", rollouts::roll_back)
        .post("/api/rollouts/{id}/pause", &[Rollout], "Pause a rollout", rollouts::pause)
        .post("/api/rollouts/{id}/resume", &[Rollout], "Resume a rollout", rollouts::resume)

        .get("/metrics", &[Read], "Get metrics", project::metrics)
}

pub(crate) fn router(state: &Arc<ServerState>) -> Router {
    api()
        .into_router()
        .route(HEALTH_PATH, get(async || "ok\n"))
        .route(ui::PATH, get(ui::page))
        .route(MCP_PATH, any(mcp::http::handle))
        .route(hooks::PATH, post(hooks::handle))
        .route(hooks::PATH_WITH_SLASH, post(hooks::handle))
        .fallback(not_found)
        .method_not_allowed_fallback(method_not_allowed)
        .layer(middleware::from_fn_with_state(
            Arc::clone(state),
            check_and_record,
        ))
        .with_state(Arc::clone(state))
}

async fn not_found() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "there is no endpoint at this path")
        .with_help("`/openapi.json` lists the endpoints")
}

async fn method_not_allowed() -> ApiError {
    ApiError::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "this path does not accept that HTTP method",
    )
}

/// Lets a request through to its handler if it is admitted, and records how it was answered.
async fn check_and_record(
    State(state): State<Arc<ServerState>>,
    mut request: Request,
    next: Next,
) -> Response {
    let started = Instant::now();
    let method = request.method().clone();
    let matched = request.extensions().get::<MatchedPath>().cloned();
    let route = matched.as_ref().map(MatchedPath::as_str).unwrap_or("other");

    let mut response = match admit(&state, route, &mut request) {
        Ok(()) => next.run(request).await,
        Err(error) => {
            request::discard_body(request.into_body());
            error.into_response()
        }
    };
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );

    // The route is logged and not the URL, whose query may hold a token.
    let status = response.status();
    let elapsed = started.elapsed();
    tracing::debug!(%method, route, status = status.as_u16(), ?elapsed, "answered a request");
    state.metrics.record_request(route, status, elapsed);
    response
}

/// Checks a request's origin, token and size, and adds the token's holder to it.
fn admit(state: &ServerState, route: &str, request: &mut Request) -> Result<(), ApiError> {
    // A webhook is admitted by its signature, which no other site can make a browser send. So it
    // may come through a proxy or a tunnel under any host name.
    if route != hooks::PATH && route != hooks::PATH_WITH_SLASH {
        identify_caller(state, route, request)?;
    }

    let limit = BodyLimit::of_route(route, &state.options);
    if content_length(request.headers()).is_some_and(|length| length > limit.max_bytes() as u64) {
        return Err(limit.exceeded());
    }
    Ok(())
}

fn identify_caller(
    state: &ServerState,
    route: &str,
    request: &mut Request,
) -> Result<(), ApiError> {
    check_origin(request.headers(), &state.options, state.exposure)?;

    // Without a token, the web UI's page is the form that asks for one.
    let is_public = route == HEALTH_PATH || route == ui::PATH;
    if let Some(identity) = state.served().tokens.identify_bearer(request.headers()) {
        request.extensions_mut().insert(identity);
    } else if !is_public {
        return Err(ApiError::unauthorized());
    }
    Ok(())
}

fn content_length(headers: &HeaderMap) -> Option<u64> {
    headers
        .get(header::CONTENT_LENGTH)?
        .to_str()
        .ok()?
        .parse()
        .ok()
}
