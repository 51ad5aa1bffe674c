//! Reports on decisions, and lists of them across runs.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::ControlFlow;

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stipule_engine::record::Decision;
use stipule_service::{
    Condition, DecisionFilter, ListedDecision, ReportQuery, ReportRow, Writes, parse_arm,
    parse_score_range,
};
use stipule_workspace::{ErrorKind, parse_reference};

use super::request::ApiRequest;
use super::responses::{MAX_PAGE_SIZE, Page, address_after, page_size};
use crate::error::ApiError;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReportParameters {
    /// The start of the period: a duration such as `7d`, a date, or an RFC 3339 time. The default
    /// is a week before its end.
    since: Option<String>,
    /// The end of the period, in the same forms. The default is now.
    until: Option<String>,
    /// What to group by, separated by commas: `skill`, `version`, `model`, `workflow`, `arm` or
    /// `day`. The default is `skill,version,model`.
    by: Option<String>,
}

pub(super) async fn report(
    request: ApiRequest<ReportParameters>,
) -> Result<Json<Vec<ReportRow>>, ApiError> {
    let given = &request.query;
    let parse_keys = |text: &str| text.split(',').map(str::parse).collect();
    let query = ReportQuery {
        since: parameter("since", given.since.as_deref(), str::parse)?,
        until: parameter("until", given.until.as_deref(), str::parse)?,
        by: parameter("by", given.by.as_deref(), parse_keys)?.unwrap_or_default(),
    };

    let report = request.services().reports().report(&query).await?;
    Ok(Json(report.rows))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DecisionParameters {
    /// A skill that went into the decision, as `ID` or `ID@VERSION`.
    skill: Option<String>,
    /// The workflow of the decision's run.
    workflow: Option<String>,
    /// The name in the project of the model that answered.
    model: Option<String>,
    /// `stable`, `canary`, `shadow`, `holdback`, `working_copy` or `forced`.
    arm: Option<String>,
    /// A score that the decision has, as `METRIC`, `METRIC=SCORE` or `METRIC=MIN..MAX`.
    score: Option<String>,
    /// An expression over the decision's fields, such as `repairs > 0`.
    #[serde(rename = "where")]
    condition: Option<String>,
    /// The earliest time: a duration such as `7d`, a date, or an RFC 3339 time.
    since: Option<String>,
    /// The latest time, in the same forms.
    until: Option<String>,
    /// Where the page starts. The `Link` header of the previous page has it.
    before: Option<String>,
    /// The size of the page. The default is 100.
    #[schemars(range(min = 1, max = MAX_PAGE_SIZE))]
    limit: Option<usize>,
}

/// A decision with its scores and the writes that came of it.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ListedDecision")]
pub(super) struct DecisionItem {
    #[serde(flatten)]
    decision: Decision,
    /// Its own writes, and those of the steps that it fed, however indirectly.
    writes: Vec<Writes>,
    /// Its score for each metric, which is the mean of each scorer's latest.
    scores: BTreeMap<String, f64>,
    /// Whether anybody's latest feedback says what the output should have been.
    corrected: bool,
}

pub(super) async fn decisions(
    request: ApiRequest<DecisionParameters>,
) -> Result<Page<DecisionItem>, ApiError> {
    let size = page_size(request.query.limit)?;
    let filter = read_filter(&request.query)?;

    let mut items = Vec::new();
    let mut last = None;
    let mut next = None;
    let collect = |listed: ListedDecision<'_>| {
        // One decision more than the page holds shows that there is a next page.
        if items.len() == size {
            next = last.map(|cursor| address_after(&request.parts.uri, &cursor));
            return ControlFlow::Break(());
        }

        last = Some(listed.cursor);
        items.push(DecisionItem {
            decision: listed.decision.clone(),
            writes: listed.writes,
            scores: listed.scores,
            corrected: listed.corrected,
        });
        ControlFlow::Continue(())
    };
    request
        .services()
        .decisions()
        .list(&filter, collect)
        .await?;
    Ok(Page { items, next })
}

fn read_filter(given: &DecisionParameters) -> Result<DecisionFilter, ApiError> {
    let skill = given.skill.as_deref().map(parse_reference).transpose();
    let condition = given.condition.clone().map(|text| Condition {
        origin: "where",
        text,
    });
    Ok(DecisionFilter {
        skill: skill.map_err(|error| error.with_kind(ErrorKind::InvalidInput))?,
        workflow: given.workflow.clone(),
        model: given.model.clone(),
        arm: parameter("arm", given.arm.as_deref(), parse_arm)?,
        score: parameter("score", given.score.as_deref(), parse_score_range)?,
        condition,
        since: parameter("since", given.since.as_deref(), str::parse)?,
        until: parameter("until", given.until.as_deref(), str::parse)?,
        before: parameter("before", given.before.as_deref(), str::parse)?,
        ..DecisionFilter::default()
    })
}

/// Parses a parameter, if the request has it.
fn parameter<T, E: Display>(
    name: &str,
    text: Option<&str>,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, ApiError> {
    text.map(parse)
        .transpose()
        .map_err(|cause| ApiError::bad_request(format!("`{name}` is invalid: {cause}")))
}
