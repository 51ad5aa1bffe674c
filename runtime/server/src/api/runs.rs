//! Starting runs, steering them, and looking at them.

use axum::Json;
use axum::http::HeaderMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stipule_engine::record::{Decision, Run};
use stipule_engine::store::Summary;
use stipule_engine::{RunId, Status};
use stipule_plan::Outline;
use stipule_service::{Condition, RunFilter, RunTrace, is_same_input};
use stipule_workspace::Right;

use super::request::ApiRequest;
use super::responses::{MAX_PAGE_SIZE, Page, RunResponse, WaitQuery, page_of_runs};
use crate::error::ApiError;
use crate::run_view::RunView;
use crate::tasks::RespondWhen;
use crate::trace::calling_span;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Start")]
pub(super) struct StartBody {
    workflow: String,
    /// The run's input, which must match the workflow's `input_schema`. A file is the value that an
    /// upload has returned, or `{"$file": "data:TYPE;base64,DATA", "name": NAME}`.
    #[serde(default = "empty_object")]
    input: Value,
}

fn empty_object() -> Value {
    json!({})
}

pub(super) async fn start(
    request: ApiRequest<WaitQuery, StartBody>,
) -> Result<RunResponse, ApiError> {
    // This comes first, so that a caller who asks again finds its run even if the server is full
    // or the workflow has changed.
    let key = idempotency_key(&request.parts.headers)?;
    if let Some(key) = &key
        && let Some(run) = find_repeated(&request, key).await?
    {
        return Ok(RunResponse::new(run, &request.identity));
    }

    let workflow = request.served.snapshot.workflow(&request.body.workflow)?;
    let runner = workflow.runner.clone()?;
    let caller = request
        .identity
        .caller()
        .in_span(calling_span(&request.parts.headers));
    let input = request.body.input;
    let accept = async move { runner.start(input, key.as_deref(), &caller).await };

    let tasks = &request.state.tasks;
    let run = tasks
        .start(
            tasks.slot_for_new_run()?,
            accept,
            request.query.respond_when(),
        )
        .await?;
    Ok(RunResponse::new(run, &request.identity))
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, ApiError> {
    let Some(value) = headers.get("idempotency-key") else {
        return Ok(None);
    };
    match str::from_utf8(value.as_bytes()) {
        Ok(key) if !key.is_empty() => Ok(Some(key.to_owned())),
        _ => Err(ApiError::bad_request(
            "`Idempotency-Key` is empty, or not text",
        )),
    }
}

/// Returns the run that the same caller has started with this key, workflow and input, if any.
async fn find_repeated(
    request: &ApiRequest<WaitQuery, StartBody>,
    key: &str,
) -> Result<Option<Run>, ApiError> {
    let runs = request.services().runs().await?;
    let Some(mut earlier) = runs.find_by_key(key, &request.identity.caller()).await? else {
        return Ok(None);
    };

    let name = match request.served.snapshot.workflow(&request.body.workflow) {
        Ok(workflow) => &workflow.plan.name,
        Err(_) => &request.body.workflow,
    };
    let run = earlier.run().await?;
    if run.workflow != *name || !is_same_input(&run.input, &request.body.input) {
        return Ok(None);
    }

    if request.query.wait && !run.status.has_ended() {
        let tasks = &request.state.tasks;
        let slot = tasks.slot_for_stored_run()?;
        let run = tasks.start(slot, async { Ok(earlier) }, RespondWhen::AtRest);
        return Ok(Some(run.await?));
    }
    Ok(Some(run))
}

pub(super) async fn resume(request: ApiRequest<WaitQuery>) -> Result<RunResponse, ApiError> {
    let id = run_to_steer(&request).await?;
    let runs = request.services().runs().await?;
    let accept = async move { runs.resume(&id, None).await };

    let tasks = &request.state.tasks;
    let run = tasks
        .start(
            tasks.slot_for_new_run()?,
            accept,
            request.query.respond_when(),
        )
        .await?;
    Ok(RunResponse::new(run, &request.identity))
}

pub(super) async fn cancel(request: ApiRequest) -> Result<Json<RunView>, ApiError> {
    let id = run_to_steer(&request).await?;
    let runs = request.services().runs().await?;
    let caller = request.identity.caller();
    let cancel = async move { runs.cancel(&id, &caller).await };

    let run = request.state.tasks.run_detached(cancel).await?;
    request.state.tasks.on_rest(&run);
    Ok(Json(RunView::new(run, &request.identity)))
}

/// Returns the run that the path names. Steering another caller's run takes the right to read it.
async fn run_to_steer<Q>(request: &ApiRequest<Q>) -> Result<RunId, ApiError> {
    let id = request.run_id().await?;
    let run = request.services().history().run(&id).await?;
    if run.user != request.identity.principal {
        request.identity.require_any(&[Right::Read])?;
    }
    Ok(id)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListQuery {
    status: Option<Status>,
    workflow: Option<String>,
    /// An expression over a run's fields, such as `input.customer == 'acme'`.
    #[serde(rename = "where")]
    condition: Option<String>,
    /// Only runs that are older than the one with this id.
    before: Option<String>,
    /// The maximum number of results. The default is 100.
    #[schemars(range(min = 1, max = MAX_PAGE_SIZE))]
    limit: Option<usize>,
}

pub(super) async fn list(request: ApiRequest<ListQuery>) -> Result<Page<Summary>, ApiError> {
    let history = request.services().history();
    let query = request.query;
    let filter = RunFilter {
        status: query.status,
        workflow: query.workflow,
        condition: query.condition.map(|text| Condition {
            origin: "where",
            text,
        }),
        limit: query.limit,
        ..RunFilter::default()
    };
    page_of_runs(
        &history,
        filter,
        query.before.as_deref(),
        &request.parts.uri,
    )
    .await
}

pub(super) async fn show(request: ApiRequest) -> Result<Json<Run>, ApiError> {
    let id = request.run_id().await?;
    Ok(Json(request.services().history().run(&id).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WhyQuery {
    /// Only this step, or one item of it, such as `draft[3]`.
    step: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Why {
    /// The run's decisions, oldest first.
    decisions: Vec<Decision>,
}

pub(super) async fn why(request: ApiRequest<WhyQuery>) -> Result<Json<Why>, ApiError> {
    let id = request.run_id().await?;
    let step = request.query.step.as_deref();
    let explained = request.services().decisions().explain(&id, step).await?;
    Ok(Json(Why {
        decisions: explained.decisions,
    }))
}

pub(super) async fn trace(request: ApiRequest) -> Result<Json<RunTrace>, ApiError> {
    let id = request.run_id().await?;
    let (_, trace) = request.services().history().trace(&id).await?;
    Ok(Json(trace))
}

pub(super) async fn plan(request: ApiRequest) -> Result<Json<Outline>, ApiError> {
    let id = request.run_id().await?;
    Ok(Json(request.services().history().outline(&id).await?))
}
