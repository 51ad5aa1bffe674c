//! Starting runs, and looking at them.

use std::ops::ControlFlow;
use std::sync::Arc;

use axum::Json;
use axum::http::{StatusCode, Uri, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stipule_project::engine::record::{Decision, Run};
use stipule_project::engine::store::Summary;
use stipule_project::engine::{RunId, Status};
use stipule_project::plan::Outline;
use stipule_project::{Project, Right, RunFilter, RunOptions, RunTrace};

use super::call::{Call, Nothing};
use super::openapi::{Reply, response};
use crate::access::Caller;
use crate::refusal::Refusal;
use crate::service::Until;
use crate::trace;
use crate::view::RunView;

const USUAL_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Start {
    workflow: String,
    /// It must fit the workflow's `input_schema`.
    #[serde(default = "empty_object")]
    input: Value,
}

fn empty_object() -> Value {
    json!({})
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Patience {
    /// Answer only once the run ends or waits for a person.
    #[serde(default)]
    wait: bool,
}

impl Patience {
    pub(super) fn until(&self) -> Until {
        if self.wait {
            Until::AtRest
        } else {
            Until::Accepted
        }
    }
}

/// A run that a request has set going.
pub(super) struct Going(RunView);

impl Going {
    pub(super) fn new(run: Run, caller: &Caller) -> Self {
        Self(RunView::of(run, caller))
    }
}

impl IntoResponse for Going {
    fn into_response(self) -> Response {
        let is_at_rest = self.0.status().has_ended() || self.0.status() == Status::Waiting;
        let status = if is_at_rest {
            StatusCode::OK
        } else {
            StatusCode::ACCEPTED
        };
        (
            status,
            [(header::LOCATION, format!("/api/runs/{}", self.0.id()))],
            Json(self.0),
        )
            .into_response()
    }
}

impl Reply for Going {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        json!({
            "200": response::<RunView>("The run has ended, well or not, or waits for a person.", schemas),
            "202": response::<RunView>("The run is stored, and goes on.", schemas),
        })
    }
}

pub(super) async fn start(call: Call<Patience, Start>) -> Result<Going, Refusal> {
    let Call {
        service,
        served,
        caller,
        query,
        body: Start { workflow, input },
        parts,
        ..
    } = call;
    let key = match parts
        .headers
        .get("idempotency-key")
        .map(|key| str::from_utf8(key.as_bytes()))
    {
        Some(Ok("") | Err(_)) => {
            return Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                "`Idempotency-Key` is empty, or not text",
            ));
        }
        key => key.and_then(Result::ok).map(str::to_owned),
    };
    let offered = served.snapshot.workflow(&workflow);
    // First, so that a caller who asks again finds its run even if the server is full or the
    // workflow has changed.
    if let Some(key) = &key
        && let Some(mut known) = served
            .snapshot
            .project
            .run_with_key(key, &caller.principal)
            .await
            .map_err(Refusal::unfit)?
        && let run = known.run().await.map_err(Refusal::unfit)?
        && run.workflow == *offered.as_ref().map_or(&workflow, |it| &it.plan.name)
        && run.input == input
    {
        let run = if query.wait {
            known.finish().await.map_err(Refusal::unfit)?
        } else {
            run
        };
        return Ok(Going::new(run, &caller));
    }

    let runner = offered
        .map_err(Refusal::missing)?
        .runner
        .clone()
        .map_err(Refusal::conflict)?;
    let principal = caller.principal.clone();
    let span = trace::calling_span(&parts.headers);
    let accept = async move {
        runner
            .start_under(span, input, key.as_deref(), &principal)
            .await
    };
    let run = service
        .carry(service.slot_for_new_run()?, accept, query.until())
        .await?
        .map_err(Refusal::unfit)?;
    Ok(Going::new(run, &caller))
}

pub(super) async fn resume(call: Call<Patience>) -> Result<Going, Refusal> {
    let (project, run) = steerable(&call).await?;
    let accept = async move { project.begin_resuming(&run, &RunOptions::default()).await };
    let slot = call.service.slot_for_new_run()?;
    let run = call
        .service
        .carry(slot, accept, call.query.until())
        .await?
        .map_err(Refusal::conflict)?;
    Ok(Going::new(run, &call.caller))
}

pub(super) async fn cancel(call: Call) -> Result<Json<RunView>, Refusal> {
    let (project, run) = steerable(&call).await?;
    let run = call
        .service
        .detach(async move { project.cancel(&run).await })
        .await?
        .map_err(Refusal::conflict)?;
    Ok(Json(RunView::of(run, &call.caller)))
}

/// Steering another caller's run takes the right to read it.
async fn steerable<Q>(call: &Call<Q>) -> Result<(Project, RunId), Refusal> {
    let ((project, run), caller) = (call.run().await?, Arc::clone(&call.caller));
    if project.run(&run).await.map_err(Refusal::missing)?.user != caller.principal {
        caller.needs(&[Right::Read])?;
    }
    Ok((project, run))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Listing {
    status: Option<Status>,
    workflow: Option<String>,
    /// An expression over a run's fields, such as `input.customer == 'acme'`.
    #[serde(rename = "where")]
    condition: Option<String>,
    /// Only runs that are older than the one with this id.
    before: Option<String>,
    /// 100, unless it is given.
    #[schemars(range(min = 1, max = LARGEST_PAGE))]
    limit: Option<usize>,
}

/// Newest first. While there are more, the `Link` header has the address of the next.
pub(super) struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

impl<T: Serialize> IntoResponse for Page<T> {
    fn into_response(self) -> Response {
        let link = self
            .next
            .map(|next| (header::LINK, format!("<{next}>; rel=\"next\"")));
        (AppendHeaders(link), Json(self.items)).into_response()
    }
}

impl<T: Serialize + JsonSchema + 'static> Reply for Page<T> {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        let mut page = response::<Vec<T>>("One page, newest first.", schemas);
        page["headers"]["Link"] =
            json!({"description": "The next page, if there is one.", "schema": {"type": "string"}});
        json!({"200": page})
    }
}

pub(super) async fn list(call: Call<Listing>) -> Result<Page<Summary>, Refusal> {
    let (
        project,
        Listing {
            status,
            workflow,
            condition,
            before,
            limit,
        },
    ) = (call.project(), call.query);
    page(
        &project,
        RunFilter {
            status,
            workflow,
            condition,
            limit,
            ..RunFilter::default()
        },
        before,
        &call.parts.uri,
    )
    .await
}

pub(super) async fn page(
    project: &Project,
    mut filter: RunFilter,
    before: Option<String>,
    asked: &Uri,
) -> Result<Page<Summary>, Refusal> {
    let (limit, mut items) = (filter.limit.unwrap_or(USUAL_PAGE), Vec::new());
    if !(1..=LARGEST_PAGE).contains(&limit) {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            format!("`limit` is from 1 to {LARGEST_PAGE}"),
        ));
    } else if let Some(before) = before {
        filter.before = Some(project.find_run(&before).await.map_err(Refusal::unfit)?);
    }
    filter.limit = Some(limit + 1);
    let keep = |run| {
        items.push(run);
        ControlFlow::Continue(())
    };
    project.runs(&filter, keep).await.map_err(Refusal::unfit)?;
    let next = (items.len() > limit).then(|| {
        let kept = asked
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !pair.is_empty() && !pair.starts_with("before="));
        format!(
            "{}?{}before={}",
            asked.path(),
            kept.map(|pair| format!("{pair}&")).collect::<String>(),
            items[limit - 1].id
        )
    });
    items.truncate(limit);
    Ok(Page { items, next })
}

pub(super) async fn show(call: Call) -> Result<Json<Run>, Refusal> {
    let (project, run) = call.run().await?;
    project.run(&run).await.map(Json).map_err(Refusal::missing)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Part {
    /// Only this step, or one item of it, such as `draft[3]`.
    step: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Why {
    /// Oldest first.
    decisions: Vec<Decision>,
}

pub(super) async fn why(call: Call<Part>) -> Result<Json<Why>, Refusal> {
    let (project, run) = call.run().await?;
    let (_, decisions) = project
        .why(&run, call.query.step.as_deref())
        .await
        .map_err(Refusal::missing)?;
    Ok(Json(Why { decisions }))
}

pub(super) async fn trace(call: Call<Nothing>) -> Result<Json<RunTrace>, Refusal> {
    let (project, run) = call.run().await?;
    project
        .trace(&run)
        .await
        .map(|(_, trace)| Json(trace))
        .map_err(Refusal::missing)
}

pub(super) async fn plan(call: Call) -> Result<Json<Outline>, Refusal> {
    let (project, run) = call.run().await?;
    project
        .run_outline(&run)
        .await
        .map(Json)
        .map_err(Refusal::conflict)
}
