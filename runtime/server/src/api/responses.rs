//! The responses that several handlers share: a run that has been set going, and a page of a list.

use std::fmt::Display;
use std::ops::ControlFlow;

use axum::Json;
use axum::http::{StatusCode, Uri, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stipule_engine::record::Run;
use stipule_engine::store::Summary;
use stipule_engine::{RunId, Status};
use stipule_service::{History, RunFilter, RunSelector};
use stipule_workspace::ErrorKind;

use super::openapi::{Reply, describe_response};
use crate::access::tokens::Identity;
use crate::error::ApiError;
use crate::run_view::RunView;
use crate::tasks::RespondWhen;

const DEFAULT_PAGE_SIZE: usize = 100;
pub(super) const MAX_PAGE_SIZE: usize = 1000;

/// The query of a request that sets a run going.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WaitQuery {
    /// Delays the response until the run ends, or waits for a person, an event or a long sleep.
    #[serde(default)]
    pub wait: bool,
}

impl WaitQuery {
    pub(super) fn respond_when(&self) -> RespondWhen {
        if self.wait {
            RespondWhen::AtRest
        } else {
            RespondWhen::Accepted
        }
    }
}

/// A run that a request has set going. Its status is 202 while the run goes on.
pub(super) struct RunResponse(RunView);

impl RunResponse {
    pub(super) fn new(run: Run, caller: &Identity) -> Self {
        Self(RunView::new(run, caller))
    }
}

impl IntoResponse for RunResponse {
    fn into_response(self) -> Response {
        let Self(run) = self;
        let is_at_rest = run.status().has_ended() || run.status() == Status::Waiting;
        let status = if is_at_rest {
            StatusCode::OK
        } else {
            StatusCode::ACCEPTED
        };
        let location = format!("/api/runs/{}", run.id());
        (status, [(header::LOCATION, location)], Json(run)).into_response()
    }
}

impl Reply for RunResponse {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        let at_rest = "The run has succeeded, failed or been cancelled, or is waiting.";
        json!({
            "200": describe_response::<RunView>(at_rest, schemas),
            "202": describe_response::<RunView>(
                "The run is stored, and is queued or continues in the background.", schemas),
        })
    }
}

/// One page of a list, newest first.
pub(super) struct Page<T> {
    pub items: Vec<T>,
    /// The address of the next page, which goes into the `Link` header.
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
        let mut page = describe_response::<Vec<T>>("One page, newest first.", schemas);
        page["headers"]["Link"] = json!({
            "description": "The next page, if there is one.",
            "schema": {"type": "string"},
        });
        json!({"200": page})
    }
}

/// Returns one page of the runs that `filter` admits, starting after the run that `before` names.
pub(super) async fn page_of_runs(
    history: &History,
    mut filter: RunFilter,
    before: Option<&str>,
    uri: &Uri,
) -> Result<Page<Summary>, ApiError> {
    let size = page_size(filter.limit)?;
    if let Some(before) = before {
        filter.before = Some(find_cursor(history, before).await?);
    }

    // One run more than the page holds shows whether there is a next page.
    filter.limit = Some(size + 1);
    let mut items = Vec::new();
    let collect = |run| {
        items.push(run);
        ControlFlow::Continue(())
    };
    history.list(&filter, collect).await?;

    let mut next = None;
    if items.len() > size {
        items.truncate(size);
        next = items.last().map(|last| address_after(uri, &last.id));
    }
    Ok(Page { items, next })
}

/// Returns the size of a page, given the request's `limit`.
pub(super) fn page_size(limit: Option<usize>) -> Result<usize, ApiError> {
    let size = limit.unwrap_or(DEFAULT_PAGE_SIZE);
    if !(1..=MAX_PAGE_SIZE).contains(&size) {
        return Err(ApiError::bad_request(format!(
            "`limit` must be from 1 to {MAX_PAGE_SIZE}"
        )));
    }
    Ok(size)
}

async fn find_cursor(history: &History, before: &str) -> Result<RunId, ApiError> {
    match history.find(&RunSelector::from(before)).await {
        Ok(run) => Ok(run),
        // The list exists, and it is the parameter that is wrong.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(error.with_kind(ErrorKind::InvalidInput).into())
        }
        Err(error) => Err(error.into()),
    }
}

/// Returns `uri` with its `before` parameter set to `last`.
pub(super) fn address_after(uri: &Uri, last: &impl Display) -> String {
    let mut address = format!("{}?", uri.path());
    for parameter in uri.query().unwrap_or_default().split('&') {
        if !parameter.is_empty() && !parameter.starts_with("before=") {
            address += &format!("{parameter}&");
        }
    }
    address + &format!("before={last}")
}
