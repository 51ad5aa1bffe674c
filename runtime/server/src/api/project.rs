//! Showing the project that is being served: its workflows, its skills and the server's state.

use axum::Json;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_engine::RUNTIME_VERSION;
use stipule_plan::Outline;
use stipule_service::{SkillDetails, SkillSource};
use stipule_workspace::{Diff, ListedSkill, Right, SkillFilter};

use super::openapi::Reply;
use super::request::{ApiRequest, parse_path_reference};
use crate::access::tokens::Identity;
use crate::error::ApiError;

#[derive(Serialize, JsonSchema)]
pub(super) struct Me {
    #[serde(flatten)]
    identity: Identity,
    /// The name of the project's folder.
    project: String,
    runtime_version: &'static str,
    /// The errors that keep the project's current files from being served.
    problem: Option<String>,
}

pub(super) async fn me(request: ApiRequest) -> Result<Json<Me>, ApiError> {
    // The problem quotes the project's files.
    let mut problem = None;
    if request.identity.has(Right::Read) {
        problem = request.served.problem.clone();
    }

    let folder = request
        .services()
        .dir()
        .root()
        .file_name()
        .unwrap_or_default();
    Ok(Json(Me {
        identity: Identity::clone(&request.identity),
        project: folder.to_string_lossy().into_owned(),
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
    /// The error that keeps the workflow from running, if there is one.
    problem: Option<String>,
    plan: Outline,
}

pub(super) async fn workflows(request: ApiRequest) -> Result<Json<Vec<Workflow>>, ApiError> {
    let mut workflows = Vec::new();
    for served in &request.served.snapshot.workflows {
        let plan = &served.plan;
        workflows.push(Workflow {
            name: served.name.clone(),
            description: plan.description.clone(),
            input_schema: plan.input_schema.clone(),
            output_schema: plan.output_schema.clone(),
            problem: served.runner.as_ref().err().map(ToString::to_string),
            plan: Outline::of(plan),
        });
    }
    Ok(Json(workflows))
}

pub(super) async fn skills(request: ApiRequest) -> Result<Json<Vec<ListedSkill>>, ApiError> {
    let list = request
        .services()
        .skills()
        .list(SkillFilter::default())
        .await?;
    Ok(Json(list.skills))
}

pub(super) async fn skill(request: ApiRequest) -> Result<Json<SkillDetails>, ApiError> {
    Ok(Json(
        request.services().skills().show(&request.skill()?).await?,
    ))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DiffQuery {
    /// A version.
    old: String,
    /// A version. The default is the highest version on disk.
    new: Option<String>,
}

pub(super) async fn diff(request: ApiRequest<DiffQuery>) -> Result<Json<Diff>, ApiError> {
    let id = &request.id;
    let old = parse_path_reference(&format!("{id}@{}", request.query.old))?;
    let new = match &request.query.new {
        Some(version) => parse_path_reference(&format!("{id}@{version}"))?,
        None => request.skill()?,
    };

    let skills = request.services().skills();
    Ok(Json(
        skills
            .diff(SkillSource::Reference(old), SkillSource::Reference(new))
            .await?,
    ))
}

pub(super) struct OpenMetrics(String);

impl IntoResponse for OpenMetrics {
    fn into_response(self) -> Response {
        let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        ([(header::CONTENT_TYPE, content_type)], self.0).into_response()
    }
}

impl Reply for OpenMetrics {
    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({
            "200": {
                "description": "Metrics in the OpenMetrics format, for Prometheus.",
                "content": {"application/openmetrics-text": {}},
            },
        })
    }
}

pub(super) async fn metrics(request: ApiRequest) -> Result<OpenMetrics, ApiError> {
    let state = &request.state;
    let project_is_stale = request.served.problem.is_some();
    Ok(OpenMetrics(
        state.metrics.encode(state.tasks.active(), project_is_stale),
    ))
}
