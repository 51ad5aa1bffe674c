//! Listing what waits for a person, and taking their answers.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use stipule_engine::event::Answer;
use stipule_engine::record::Run;
use stipule_engine::{RunId, Timestamp, Wait};
use stipule_service::{RunFilter, RunSelector, Verdict};
use stipule_workspace::{Error, ErrorKind, Right};

use super::request::ApiRequest;
use super::responses::{Page, RunResponse, WaitQuery, page_of_runs};
use crate::access::tokens::Identity;
use crate::error::ApiError;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct InboxQuery {
    /// Only runs that are older than the one with this id.
    before: Option<String>,
    /// Only the waits of the run with this id.
    run: Option<String>,
}

/// One wait for a person, with its run.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Question")]
pub(super) struct InboxItem {
    run: RunId,
    workflow: String,
    /// Who started the run.
    principal: String,
    started_at: Timestamp,
    #[serde(flatten)]
    wait: Wait,
    /// Whether the caller may answer this wait.
    may_answer: bool,
}

pub(super) async fn list(request: ApiRequest<InboxQuery>) -> Result<Page<InboxItem>, ApiError> {
    let history = request.services().history();
    if let Some(id) = &request.query.run {
        return list_of_run(&request, id).await;
    }

    let mut before = request.query.before.clone();
    loop {
        let asking = RunFilter {
            is_asking: true,
            ..RunFilter::default()
        };
        let page = page_of_runs(&history, asking, before.as_deref(), &request.parts.uri).await?;
        let ids: Vec<_> = page.items.into_iter().map(|run| run.id).collect();

        let mut items = Vec::new();
        for run in history.runs(&ids).await? {
            add_visible_waits(run, &request.identity, &mut items);
        }

        // A page of other people's waits must not look like an empty inbox.
        if !items.is_empty() || page.next.is_none() {
            return Ok(Page {
                items,
                next: page.next,
            });
        }
        before = ids.last().map(RunId::to_string);
    }
}

async fn list_of_run(
    request: &ApiRequest<InboxQuery>,
    id: &str,
) -> Result<Page<InboxItem>, ApiError> {
    let history = request.services().history();
    let mut items = Vec::new();
    match history.find(&RunSelector::Exact(id.to_owned())).await {
        Ok(id) => add_visible_waits(history.run(&id).await?, &request.identity, &mut items),
        // This is a filter, and a caller who may not read runs must not learn which ones exist.
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error.into()),
    }
    Ok(Page { items, next: None })
}

/// Returns whether a wait is for a person, and `caller` is one of those who may answer it.
pub(super) fn may_answer(caller: &Identity, wait: &Wait) -> bool {
    wait.kind.is_for_person()
        && caller.has(Right::Approve)
        && wait.approval.admits(&caller.principal)
}

/// Adds the questions of a run that `caller` may answer, or all of them if the caller may read it.
fn add_visible_waits(run: Run, caller: &Identity, items: &mut Vec<InboxItem>) {
    for wait in run.waiting {
        if !wait.kind.is_for_person() {
            continue;
        }
        let may_answer = may_answer(caller, &wait);
        if may_answer || caller.has(Right::Read) {
            items.push(InboxItem {
                run: run.id.clone(),
                workflow: run.workflow.clone(),
                principal: run.principal.clone(),
                started_at: run.started_at,
                wait,
                may_answer,
            });
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ApprovalBody {
    /// The step to answer. It is optional if only one step is waiting.
    step: Option<String>,
    /// The `number` of the wait that was shown, so that the answer cannot go to a later one.
    number: Option<u32>,
    /// A reason, which is saved with the answer.
    note: Option<String>,
    /// The whole corrected value, if the step has `edit`. It must match `edit.schema`. Without it,
    /// the proposed value is approved.
    #[serde(
        default,
        deserialize_with = "keep_null",
        skip_serializing_if = "Option::is_none"
    )]
    value: Option<Value>,
}

pub(super) async fn approve(
    request: ApiRequest<WaitQuery, ApprovalBody>,
) -> Result<RunResponse, ApiError> {
    let body = &request.body;
    let answer = match &body.value {
        Some(value) => Answer::Correct(value.clone()),
        None => Answer::Approve,
    };

    let verdict = Verdict {
        answer,
        step: body.step.clone(),
        wait: body.number,
        note: body.note.clone(),
        principal: None,
    };
    submit(&request, verdict).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Signed")]
pub(super) struct RejectionBody {
    /// The step to answer. It is optional if only one step is waiting.
    step: Option<String>,
    /// The `number` of the wait that was shown, so that the answer cannot go to a later one.
    number: Option<u32>,
    /// A reason, which is saved with the answer.
    note: Option<String>,
}

pub(super) async fn reject(
    request: ApiRequest<WaitQuery, RejectionBody>,
) -> Result<RunResponse, ApiError> {
    let body = &request.body;
    let verdict = Verdict {
        answer: Answer::Reject,
        step: body.step.clone(),
        wait: body.number,
        note: body.note.clone(),
        principal: None,
    };
    submit(&request, verdict).await
}

/// Exactly one of `output`, `retry` and `fail`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resolution {
    /// The step to resolve. It is optional if only one step is in doubt.
    step: Option<String>,
    /// The `number` of the wait that was shown, so that the answer cannot go to a later one.
    number: Option<u32>,
    note: Option<String>,
    /// Marks the write as applied, with this result.
    #[serde(
        default,
        deserialize_with = "keep_null",
        skip_serializing_if = "Option::is_none"
    )]
    output: Option<Value>,
    /// Marks the write as not applied, and sends it again.
    #[serde(default)]
    retry: bool,
    /// Marks the write as not applied, and fails its step.
    #[serde(default)]
    fail: bool,
}

/// Reads a field that is `null` as the value null, and not as a missing field.
fn keep_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

pub(super) async fn resolve(
    request: ApiRequest<WaitQuery, Resolution>,
) -> Result<RunResponse, ApiError> {
    let body = &request.body;
    let answer = match (&body.output, body.retry, body.fail) {
        (Some(output), false, false) => Answer::Output(output.clone()),
        (None, true, false) => Answer::Retry,
        (None, false, true) => Answer::Fail,
        _ => {
            return Err(
                Error::invalid_input("set exactly one of `output`, `retry` and `fail`").into(),
            );
        }
    };

    let verdict = Verdict {
        answer,
        step: body.step.clone(),
        wait: body.number,
        note: body.note.clone(),
        principal: None,
    };
    submit(&request, verdict).await
}

async fn submit<B>(
    request: &ApiRequest<WaitQuery, B>,
    verdict: Verdict,
) -> Result<RunResponse, ApiError> {
    let id = request.run_id().await?;
    let approvals = request.services().approvals().await?;
    let caller = request.identity.caller();
    let accept = async move { approvals.submit(&id, verdict, &caller).await };

    let tasks = &request.state.tasks;
    let run = tasks
        .start(
            tasks.slot_for_stored_run()?,
            accept,
            request.query.respond_when(),
        )
        .await?;
    Ok(RunResponse::new(run, &request.identity))
}
