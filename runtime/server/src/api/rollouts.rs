//! Rollouts, and the feedback that their guards take.

use axum::Json;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use stipule_project::contracts::json;
use stipule_project::engine::rollout::{Conditions, RolloutCommand, RolloutStatus, State, Terms};
use stipule_project::{Error, Launching, Score, Scored, StartOptions};

use super::call::{Call, Nothing};
use crate::refusal::Refusal;

pub(super) async fn feedback(call: Call<Nothing, Score>) -> Result<Json<Scored>, Refusal> {
    call.named_run(&call.body.run).await?;
    call.project()
        .give_feedback(&[call.body])
        .await
        .map(Json)
        .map_err(Refusal::unfit)
}

pub(super) async fn list(call: Call) -> Result<Json<Vec<RolloutStatus>>, Refusal> {
    call.project()
        .rollouts()
        .await
        .map(Json)
        .map_err(Refusal::conflict)
}

pub(super) async fn show(call: Call) -> Result<Json<RolloutStatus>, Refusal> {
    let standing = call
        .project()
        .rollout(&call.id)
        .await
        .map_err(Refusal::missing)?;
    standing.map(Json).ok_or_else(|| {
        Refusal::new(
            StatusCode::NOT_FOUND,
            format!("`{}` has had no rollout", call.id),
        )
    })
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
    /// The state that the skill's latest rollout must be in. Otherwise the answer is 409.
    expect: Option<State>,
    /// Lets a version that has been rolled back get traffic again.
    #[serde(default)]
    force: bool,
}

pub(super) async fn start(call: Call<Nothing, NewRollout>) -> Result<Json<RolloutStatus>, Refusal> {
    let project = call.project();
    let NewRollout {
        skill,
        stages,
        min_samples,
        metrics,
        auto_promote,
        skip_eval,
        reason,
        expect,
        force,
    } = call.body;

    let mut terms = Terms {
        metrics,
        auto_promote,
        ..Terms::default()
    };
    if let Some(stages) = stages {
        let parsed = stages
            .iter()
            .map(|stage| json::to_text(stage).parse())
            .collect::<Result<_, String>>();
        terms.stages = parsed.map_err(|why| Refusal::unfit(Error::usage(why)))?;
    }
    if let Some(min_samples) = min_samples {
        terms.min_samples = min_samples;
    }

    let options = StartOptions {
        terms,
        skips_eval: skip_eval,
        reason,
        conditions: Conditions { expect, force },
    };
    project
        .start_rollout(&skill, options)
        .await
        .and_then(Launching::into_standing)
        .map(Json)
        .map_err(Refusal::unfit)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reasoned {
    /// Why, for the history.
    reason: Option<String>,
    /// The state that the skill's latest rollout must be in. Otherwise the answer is 409.
    expect: Option<State>,
    /// Lets `promote` give traffic to a version that has been rolled back.
    #[serde(default)]
    force: bool,
}

pub(super) async fn steer(
    call: Call<Nothing, Reasoned>,
    order: RolloutCommand,
) -> Result<Json<RolloutStatus>, Refusal> {
    let project = call.project();
    let Reasoned {
        reason,
        expect,
        force,
    } = call.body;
    let standing = if order == RolloutCommand::Promote {
        project
            .promote(&call.id, reason, Conditions { expect, force })
            .await
            .and_then(Launching::into_standing)
    } else {
        project.steer(&call.id, order, reason, expect).await
    };
    standing.map(Json).map_err(Refusal::missing)
}
