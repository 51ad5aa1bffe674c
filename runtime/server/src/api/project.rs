//! The project that is being served: its workflows and skills, and how the server is doing.

use axum::Json;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stipule_project::contracts::Schema;
use stipule_project::engine::RUNTIME_VERSION;
use stipule_project::plan::Outline;
use stipule_project::{Diff, ListedSkill, Offered, Right, SkillDetails, SkillFilter};

use super::call::Call;
use super::openapi::Reply;
use crate::access::Caller;
use crate::refusal::Refusal;

#[derive(Serialize, JsonSchema)]
pub(super) struct Me {
    #[serde(flatten)]
    caller: Caller,
    /// The name of its folder.
    project: String,
    runtime_version: &'static str,
    /// Why the files as they are now are not the ones being served.
    problem: Option<String>,
}

pub(super) async fn me(Call { caller, served, .. }: Call) -> Result<Json<Me>, Refusal> {
    let project = served
        .snapshot
        .project
        .root()
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let problem = served
        .problem
        .clone()
        .filter(|_| caller.may.contains(&Right::Read));
    Ok(Json(Me {
        caller: Caller::clone(&caller),
        project,
        runtime_version: RUNTIME_VERSION,
        problem,
    }))
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Workflow {
    name: String,
    description: Option<String>,
    #[schemars(with = "Option<Value>")]
    input_schema: Option<Schema>,
    #[schemars(with = "Option<Value>")]
    output_schema: Option<Schema>,
    /// Why it cannot run, if it cannot.
    problem: Option<String>,
    plan: Outline,
}

pub(super) async fn workflows(call: Call) -> Result<Json<Vec<Workflow>>, Refusal> {
    let listed = |Offered {
                      name, plan, runner, ..
                  }: &Offered| Workflow {
        name: name.clone(),
        description: plan.description.clone(),
        input_schema: plan.input_schema.clone(),
        output_schema: plan.output_schema.clone(),
        problem: runner.as_ref().err().map(ToString::to_string),
        plan: Outline::of(plan),
    };
    Ok(Json(
        call.served.snapshot.workflows.iter().map(listed).collect(),
    ))
}

pub(super) async fn skills(call: Call) -> Result<Json<Vec<ListedSkill>>, Refusal> {
    call.project()
        .skills(&SkillFilter::default())
        .await
        .map(|(skills, _)| Json(skills))
        .map_err(Refusal::conflict)
}

pub(super) async fn skill(call: Call) -> Result<Json<SkillDetails>, Refusal> {
    call.project()
        .skill(&call.id)
        .await
        .map(Json)
        .map_err(Refusal::missing)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Sides {
    /// A version.
    old: String,
    /// A version. Without one, the highest on disk.
    new: Option<String>,
}

pub(super) async fn diff(call: Call<Sides>) -> Result<Json<Diff>, Refusal> {
    let (id, Sides { old, new }) = (&call.id, &call.query);
    let (old, new) = (
        format!("{id}@{old}"),
        new.as_ref()
            .map_or_else(|| id.clone(), |new| format!("{id}@{new}")),
    );
    call.project()
        .diff_versions(&old, &new)
        .await
        .map(Json)
        .map_err(Refusal::missing)
}

pub(super) struct OpenMetrics(String);

impl IntoResponse for OpenMetrics {
    fn into_response(self) -> Response {
        (
            [(
                header::CONTENT_TYPE,
                "application/openmetrics-text; version=1.0.0; charset=utf-8",
            )],
            self.0,
        )
            .into_response()
    }
}

impl Reply for OpenMetrics {
    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({"200": {"description": "For Prometheus.", "content": {"application/openmetrics-text": {}}}})
    }
}

pub(super) async fn metrics(
    Call {
        service, served, ..
    }: Call,
) -> Result<OpenMetrics, Refusal> {
    Ok(OpenMetrics(
        service
            .metrics
            .text(service.active(), served.problem.is_some()),
    ))
}
