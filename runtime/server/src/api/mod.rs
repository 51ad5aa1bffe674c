//! The routes, and what every request goes through.

mod call;
mod events;
mod inbox;
mod openapi;
mod project;
mod rollouts;
mod runs;

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use stipule_project::Right::{Approve, Feedback, Read, Rollout, Run};
use stipule_project::engine::event::Answer;
use stipule_project::engine::rollout::RolloutCommand;

use self::openapi::Api;
use crate::refusal::Refusal;
use crate::service::Service;
use crate::{mcp, ui};

const HEALTH: &str = "/healthz";

#[rustfmt::skip]
fn api() -> Api {
    Api::new()
        .get("/api/me", &[], "Get the caller and the server's state", project::me)
        .get("/api/workflows", &[Read, Run], "List workflows", project::workflows)
        .post("/api/runs", &[Run], "Start a run", runs::start)
        .header("Idempotency-Key", "Asking again with the same key gives the same run.")
        .get("/api/runs", &[Read], "List runs", runs::list)
        .get("/api/runs/{id}", &[Read], "Get a run", runs::show)
        .get("/api/runs/{id}/events", &[Read], "Follow a run's events", events::follow)
        .header("Last-Event-ID", "Leaves out the events up to this number.")
        .get("/api/runs/{id}/why", &[Read], "Get a run's decisions", runs::why)
        .get("/api/runs/{id}/trace", &[Read], "Get a run's spans", runs::trace)
        .get("/api/runs/{id}/plan", &[Read], "Get a run's graph", runs::plan)
        .post("/api/runs/{id}/cancel", &[Run], "Cancel a run", runs::cancel)
        .post("/api/runs/{id}/resume", &[Run], "Resume a failed or interrupted run", runs::resume)
        .get("/api/inbox", &[Read, Approve], "List what waits for a person", inbox::list)
        .post("/api/runs/{id}/approve", &[Approve], "Approve a step", |call| inbox::decide(call, Answer::Approve))
        .post("/api/runs/{id}/reject", &[Approve], "Reject a step", |call| inbox::decide(call, Answer::Reject))
        .post("/api/runs/{id}/resolve", &[Approve], "Resolve a write in doubt", inbox::resolve)
        .post("/api/feedback", &[Feedback], "Score a decision", rollouts::feedback)
        .get("/api/skills", &[Read], "List skills", project::skills)
        .get("/api/skills/{id}", &[Read], "Get a skill", project::skill)
        .get("/api/skills/{id}/diff", &[Read], "Compare two versions of a skill", project::diff)
        .get("/api/rollouts", &[Read, Rollout], "List rollouts", rollouts::list)
        .post("/api/rollouts", &[Rollout], "Start a rollout", rollouts::start)
        .get("/api/rollouts/{id}", &[Read, Rollout], "Get a rollout", rollouts::show)
        .post("/api/rollouts/{id}/promote", &[Rollout], "Promote the candidate", |call| rollouts::steer(call, RolloutCommand::Promote))
        .post("/api/rollouts/{id}/rollback", &[Rollout], "Roll back", |call| rollouts::steer(call, RolloutCommand::RollBack))
        .post("/api/rollouts/{id}/pause", &[Rollout], "Pause a rollout", |call| rollouts::steer(call, RolloutCommand::Pause))
        .post("/api/rollouts/{id}/resume", &[Rollout], "Resume a rollout", |call| rollouts::steer(call, RolloutCommand::Resume))
        .get("/metrics", &[Read], "Get metrics", project::metrics)
}

pub(crate) fn router(service: &Arc<Service>) -> Router {
    let lost = async || {
        Refusal::new(StatusCode::NOT_FOUND, "there is nothing here")
            .help("`/openapi.json` lists what there is")
    };
    api()
        .into_router()
        .route(HEALTH, get(async || "ok\n"))
        .route(ui::PATH, get(ui::page))
        .route("/mcp", any(mcp::over_http))
        .fallback(lost)
        .method_not_allowed_fallback(async || {
            Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this path does not take that method",
            )
        })
        .layer(middleware::from_fn_with_state(Arc::clone(service), gate))
        .with_state(Arc::clone(service))
}

async fn gate(State(service): State<Arc<Service>>, mut request: Request, next: Next) -> Response {
    let (began, route) = (
        Instant::now(),
        request.extensions().get::<MatchedPath>().cloned(),
    );
    let route = route.as_ref().map_or("other", MatchedPath::as_str);
    let mut response = match admit(&service, route, &mut request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => {
            call::discard(request.into_body());
            refusal.into_response()
        }
    };
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    service
        .metrics
        .answered(route, response.status(), began.elapsed());
    response
}

fn admit(service: &Service, route: &str, request: &mut Request) -> Result<(), Refusal> {
    service.check_origin(request.headers())?;
    match service.served().tokens.bearer(request.headers()) {
        Some(caller) => _ = request.extensions_mut().insert(caller),
        // Without a token, the page is the form that asks for one.
        None if [HEALTH, ui::PATH].contains(&route) => {}
        None => return Err(Refusal::unknown_caller()),
    }
    let length = request
        .headers()
        .get(header::CONTENT_LENGTH)
        .and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
    let most = service.options.max_body_bytes;
    if length.is_some_and(|length| length > most as u64) {
        Err(Refusal::too_large(most))
    } else {
        Ok(())
    }
}
