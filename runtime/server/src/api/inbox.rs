//! What waits for a person, and their answers.

use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_project::engine::event::Answer;
use stipule_project::engine::{RunId, Timestamp, Wait};
use stipule_project::{Right, RunFilter, Verdict};

use super::call::Call;
use super::runs::{Going, Page, Patience, page};
use crate::refusal::Refusal;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Paging {
    /// Only runs that are older than the one with this id.
    before: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Question {
    run: RunId,
    workflow: String,
    /// Who started the run.
    principal: String,
    started_at: Timestamp,
    #[serde(flatten)]
    wait: Wait,
    /// Whether it is the caller's to answer.
    may_answer: bool,
}

pub(super) async fn list(call: Call<Paging>) -> Result<Page<Question>, Refusal> {
    let (
        project,
        Call {
            caller,
            query: Paging { mut before },
            parts,
            ..
        },
    ) = (call.project(), call);
    let mut items = Vec::new();
    let mut approvers = project.approvers();
    loop {
        let asking = RunFilter {
            is_asking: true,
            ..RunFilter::default()
        };
        let Page { items: runs, next } = page(&project, asking, before, &parts.uri).await?;
        for listed in &runs {
            let run = approvers.run(&listed.id).await.map_err(Refusal::conflict)?;
            for wait in run.waiting {
                let may_answer =
                    caller.may.contains(&Right::Approve) && wait.approval.admits(&caller.principal);
                let (id, workflow, principal) =
                    (run.id.clone(), run.workflow.clone(), run.principal.clone());
                let question = Question {
                    run: id,
                    workflow,
                    principal,
                    started_at: run.started_at,
                    wait,
                    may_answer,
                };
                items.extend((may_answer || caller.may.contains(&Right::Read)).then_some(question));
            }
        }
        // A page of other people's questions must not look like an empty inbox.
        if !items.is_empty() || next.is_none() {
            return Ok(Page { items, next });
        }
        before = runs.last().map(|run| run.id.to_string());
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Signed {
    /// It may be left out if only one step waits.
    step: Option<String>,
    /// The `number` of the wait that was shown, so that the answer cannot go to a later one.
    number: Option<u32>,
    /// A reason, for the record.
    note: Option<String>,
}

/// Exactly one of `output`, `retry` and `fail`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resolution {
    /// It may be left out if only one step is in doubt.
    step: Option<String>,
    /// The `number` of the wait that was shown, so that the answer cannot go to a later one.
    number: Option<u32>,
    note: Option<String>,
    /// It was applied, and this is its result.
    #[serde(
        default,
        deserialize_with = "even_null",
        skip_serializing_if = "Option::is_none"
    )]
    output: Option<Value>,
    /// It was not applied: send it again.
    #[serde(default)]
    retry: bool,
    /// It was not applied: fail its step.
    #[serde(default)]
    fail: bool,
}

fn even_null<'de, D: serde::Deserializer<'de>>(given: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(given).map(Some)
}

pub(super) async fn decide(call: Call<Patience, Signed>, answer: Answer) -> Result<Going, Refusal> {
    let Signed { step, number, note } = &call.body;
    give(
        &call,
        Verdict {
            answer,
            step: step.clone(),
            wait: *number,
            note: note.clone(),
            principal: None,
        },
    )
    .await
}

pub(super) async fn resolve(call: Call<Patience, Resolution>) -> Result<Going, Refusal> {
    let Resolution {
        step,
        number,
        note,
        output,
        retry,
        fail,
    } = &call.body;
    let answer = match (output, retry, fail) {
        (Some(output), false, false) => Answer::Output(output.clone()),
        (None, true, false) => Answer::Retry,
        (None, false, true) => Answer::Fail,
        _ => {
            return Err(Refusal::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "give exactly one of `output`, `retry` and `fail`",
            ));
        }
    };
    give(
        &call,
        Verdict {
            answer,
            step: step.clone(),
            wait: *number,
            note: note.clone(),
            principal: None,
        },
    )
    .await
}

async fn give<B>(call: &Call<Patience, B>, verdict: Verdict) -> Result<Going, Refusal> {
    let (project, run) = call.run().await?;
    let accept = async move { project.give_answer(&run, verdict).await };
    let run = call
        .service
        .carry(call.service.slot()?, accept, call.query.until())
        .await?
        .map_err(Refusal::conflict)?;
    Ok(Going::new(run, &call.caller))
}
