//! Rollouts, and the feedback that their guards take.

use axum::Json;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use stipule_project::contracts::json;
use stipule_project::engine::rollout::{Order, Standing, Terms};
use stipule_project::{Error, Launching, Score, Scored, StartOptions};

use super::call::{Call, Nothing};
use crate::refusal::Refusal;

pub(super) async fn feedback(call: Call<Nothing, Score>) -> Result<Json<Scored>, Refusal> {
    call.named_run(&call.body.run).await?;
    call.project().give_feedback(&[call.body]).await.map(Json).map_err(Refusal::unfit)
}

pub(super) async fn list(call: Call) -> Result<Json<Vec<Standing>>, Refusal> {
    call.project().rollouts().await.map(Json).map_err(Refusal::conflict)
}

pub(super) async fn show(call: Call) -> Result<Json<Standing>, Refusal> {
    let standing = call.project().rollout(&call.id).await.map_err(Refusal::missing)?;
    standing.map(Json).ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, format!("`{}` has had no rollout", call.id)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRollout {
    /// `ID@VERSION`, which must be published.
    skill: String,
    /// `"shadow"`, and then rising percentages of the traffic.
    stages: Option<Vec<Value>>,
    /// How many samples of the candidate end a stage.
    min_samples: Option<u64>,
    /// The names of the scores that are guarded too.
    #[serde(default)]
    metrics: Vec<String>,
    #[serde(default)]
    auto_promote: bool,
    #[serde(default)]
    skip_eval: bool,
    reason: Option<String>,
}

pub(super) async fn start(call: Call<Nothing, NewRollout>) -> Result<Json<Standing>, Refusal> {
    let (project, NewRollout { skill, stages, min_samples, metrics, auto_promote, skip_eval, reason }) =
        (call.project(), call.body);
    let stages = stages.map(|all| all.iter().map(|stage| json::to_text(stage).parse()).collect::<Result<_, String>>());
    let usual = Terms::default();
    let stages = stages.transpose().map_err(|why| Refusal::unfit(Error::usage(why)))?.unwrap_or(usual.stages);
    let terms = Terms { stages, min_samples: min_samples.unwrap_or(usual.min_samples), metrics, auto_promote };
    let options = StartOptions { terms, skips_eval: skip_eval, reason };
    project.start_rollout(&skill, options).await.and_then(Launching::into_standing).map(Json).map_err(Refusal::unfit)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reasoned {
    /// Why, for the history.
    reason: Option<String>,
}

pub(super) async fn steer(call: Call<Nothing, Reasoned>, order: Order) -> Result<Json<Standing>, Refusal> {
    let (project, reason) = (call.project(), call.body.reason);
    let standing = match order {
        Order::Promote => project.promote(&call.id, reason).await.and_then(Launching::into_standing),
        order => project.steer(&call.id, order, reason).await,
    };
    standing.map(Json).map_err(Refusal::missing)
}
