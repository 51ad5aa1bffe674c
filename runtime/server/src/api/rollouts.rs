//! Starting, steering and showing rollouts.

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use stipule_engine::rollout::{
    Conditions, RolloutCommand, RolloutConfig, RolloutState, RolloutStatus, Stage,
};
use stipule_service::{ChangeOptions, StartOptions};
use stipule_source::json;
use stipule_workspace::{Error, parse_reference};

use super::request::{ApiRequest, Nothing};
use crate::error::ApiError;

type StatusResult = Result<Json<RolloutStatus>, ApiError>;

pub(super) async fn list(request: ApiRequest) -> Result<Json<Vec<RolloutStatus>>, ApiError> {
    Ok(Json(request.services().rollout_reports().list().await?))
}

pub(super) async fn show(request: ApiRequest) -> StatusResult {
    match request
        .services()
        .rollout_reports()
        .latest(&request.skill()?)
        .await?
    {
        Some(status) => Ok(Json(status)),
        None => Err(Error::not_found(format!("`{}` has had no rollout", request.id)).into()),
    }
}

pub(super) async fn history(request: ApiRequest) -> Result<Json<Vec<RolloutStatus>>, ApiError> {
    let reports = request.services().rollout_reports();
    Ok(Json(reports.history(&request.skill()?).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRollout {
    /// `ID@VERSION`, which must be published. With a `model`, the id alone keeps the stable version.
    skill: String,
    /// The name of a model in `stipule.yaml`, which the candidate runs on.
    model: Option<String>,
    /// An optional `"shadow"`, followed by increasing percentages of the traffic.
    stages: Option<Vec<Value>>,
    /// The number of samples of the candidate that each stage needs.
    min_samples: Option<u64>,
    /// The names of the monitors or feedback scores that also get a guard.
    #[serde(default)]
    metrics: Vec<String>,
    #[serde(default)]
    auto_promote: bool,
    #[serde(default)]
    skip_eval: bool,
    reason: Option<String>,
    /// The state that the skill's latest rollout must be in. Otherwise the answer is 409.
    expect: Option<RolloutState>,
    /// Lets a candidate that has been rolled back get traffic again.
    #[serde(default)]
    force: bool,
}

pub(super) async fn start(request: ApiRequest<Nothing, NewRollout>) -> StatusResult {
    let rollouts = request.services().rollouts();
    let body = request.body;

    let mut config = RolloutConfig {
        metrics: body.metrics,
        auto_promote: body.auto_promote,
        ..RolloutConfig::default()
    };
    if let Some(stages) = &body.stages {
        config.stages = parse_stages(stages)?;
    }
    if let Some(min_samples) = body.min_samples {
        config.min_samples = min_samples;
    }

    let options = StartOptions {
        config,
        skip_eval: body.skip_eval,
        change: ChangeOptions {
            model: body.model,
            reason: body.reason,
            conditions: Conditions {
                expect: body.expect,
                force: body.force,
            },
        },
    };
    let candidate = parse_reference(&body.skill)?;
    let outcome = rollouts
        .start(&candidate, options, &request.identity.caller())
        .await?;
    Ok(Json(outcome.into_status()?))
}

fn parse_stages(stages: &[Value]) -> Result<Vec<Stage>, Error> {
    let mut parsed = Vec::new();
    for stage in stages {
        parsed.push(json::to_text(stage).parse().map_err(Error::invalid_input)?);
    }
    Ok(parsed)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Reasoned")]
pub(super) struct CommandBody {
    /// The candidate's model. Only `promote` may name another than that of the latest rollout.
    model: Option<String>,
    /// A reason, which is saved in the rollout's history.
    reason: Option<String>,
    /// The state that the skill's latest rollout must be in. Otherwise the answer is 409.
    expect: Option<RolloutState>,
    /// Lets `promote` give traffic to a candidate that has been rolled back.
    #[serde(default)]
    force: bool,
}

type CommandRequest = ApiRequest<Nothing, CommandBody>;

pub(super) async fn promote(request: CommandRequest) -> StatusResult {
    apply(request, RolloutCommand::Promote).await
}

pub(super) async fn roll_back(request: CommandRequest) -> StatusResult {
    apply(request, RolloutCommand::RollBack).await
}

pub(super) async fn pause(request: CommandRequest) -> StatusResult {
    apply(request, RolloutCommand::Pause).await
}

pub(super) async fn resume(request: CommandRequest) -> StatusResult {
    apply(request, RolloutCommand::Resume).await
}

async fn apply(request: CommandRequest, command: RolloutCommand) -> StatusResult {
    let skill = request.skill()?;
    let rollouts = request.services().rollouts();
    let CommandBody {
        model,
        reason,
        expect,
        force,
    } = request.body;
    let options = ChangeOptions {
        model,
        reason,
        conditions: Conditions { expect, force },
    };

    let outcome = rollouts
        .apply(&skill, command, options, &request.identity.caller())
        .await?;
    Ok(Json(outcome.into_status()?))
}
