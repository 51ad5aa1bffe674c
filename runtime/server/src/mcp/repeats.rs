//! Telling a call that is repeated for want of an answer from one that asks for new work.
//!
//! The runs of identical calls form a chain: each one's idempotency key is made of the call and of
//! the run before it. So the store admits one run for any number of calls that race, and any
//! process can find the newest. A call moves past a run only on evidence that its result has
//! arrived, or is stale. A lost memo thus joins a run and starts none.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_engine::record::Run;
use stipule_engine::{RunId, Timestamp};
use stipule_service::{Caller, Memos, ServedWorkflow, Services};
use stipule_workspace::Result;

use super::cancellations::ClientRequest;
use super::{MAX_JOIN_WINDOW, tools};

/// How long after its end a run that only reads is joined. There, a stale result does more harm
/// than a second run.
const READ_ONLY_JOIN_WINDOW: Duration = Duration::from_secs(10 * 60);
/// A bookmark is kept until the runs around it are pruned.
const BOOKMARK_LIFETIME: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
const ANY_TIME: Timestamp = Timestamp(0);

/// All the calls of one workflow that one principal makes with one input.
pub(super) struct CallChain<'a> {
    services: &'a Services,
    caller: Caller,
    call: Digest,
    join_window: Duration,
}

/// What one more call of a chain does.
pub(super) enum NextStep {
    Join(RunId),
    /// It starts a run under this idempotency key.
    Start {
        key: String,
    },
}

/// The last request for a run's result. The client has given up on any earlier one, even if that
/// is still open.
#[derive(Serialize, Deserialize)]
struct Delivery {
    request: ClientRequest,
    is_answered: bool,
}

impl<'a> CallChain<'a> {
    pub(super) fn new(
        services: &'a Services,
        caller: Caller,
        workflow: &ServedWorkflow,
        input: &Value,
    ) -> Self {
        let join_window = if tools::is_read_only(&workflow.plan) {
            READ_ONLY_JOIN_WINDOW
        } else {
            MAX_JOIN_WINDOW
        };
        Self {
            services,
            call: Digest::of(&json!([caller.user, workflow.name, input])),
            caller,
            join_window,
        }
    }

    pub(super) async fn next_step(&self) -> Result<NextStep> {
        let runs = self.services.runs().await?;
        let memos = self.services.memos();

        // The bookmark spares the walk from the chain's start, which may also have been pruned.
        let bookmark = format!("mcp bookmark {}", self.call);
        let mut previous: Option<RunId> = memos.read(&bookmark, ANY_TIME).await?;

        let next = loop {
            let key = json!(["mcp", self.call, previous]).to_string();
            let Some(mut known) = runs.find_by_key(&key, &self.caller).await? else {
                break NextStep::Start { key };
            };

            let run = known.run().await?;
            if !self.is_stale(&run) && !has_arrived(&memos, &run).await? {
                break NextStep::Join(run.id);
            }
            previous = Some(run.id);
        };

        // It is written even if it has not moved, since pruning deletes memos by their age.
        if let Some(previous) = &previous {
            memos.write(&bookmark, previous, BOOKMARK_LIFETIME).await?;
        }
        Ok(next)
    }

    fn is_stale(&self, run: &Run) -> bool {
        let Some(ended_at) = run.ended_at else {
            return false;
        };
        run.status.has_ended() && Timestamp::now().since(ended_at) > self.join_window
    }
}

/// Returns whether the client has the result of a run. An answer that says that the run waits is
/// no result.
async fn has_arrived(memos: &Memos, run: &Run) -> Result<bool> {
    if !run.status.has_ended() {
        return Ok(false);
    }

    match read_delivery(memos, &run.id).await? {
        Some(delivery) if delivery.is_answered => Ok(!delivery.request.is_cancelled(memos).await?),
        _ => Ok(false),
    }
}

/// Records that `request` is now the one whose answer counts, and that it has had none.
pub(super) async fn expect_answer(
    memos: &Memos,
    run: &RunId,
    request: &ClientRequest,
) -> Result<()> {
    let delivery = Delivery {
        request: request.clone(),
        is_answered: false,
    };
    memos
        .write(&delivery_name(run), &delivery, MAX_JOIN_WINDOW)
        .await
}

/// Records that `request` is answered with the result of a run, unless a later request has joined
/// the run.
pub(super) async fn record_answer(
    memos: &Memos,
    run: &RunId,
    request: &ClientRequest,
) -> Result<()> {
    let last = read_delivery(memos, run).await?;
    let is_superseded = last.is_some_and(|last| last.request != *request);
    if is_superseded || request.is_cancelled(memos).await? {
        return Ok(());
    }
    record_seen(memos, run, request).await
}

/// Records that `request` is answered with the result of a run, whichever other requests wait for
/// it.
pub(super) async fn record_seen(memos: &Memos, run: &RunId, request: &ClientRequest) -> Result<()> {
    let delivery = Delivery {
        request: request.clone(),
        is_answered: true,
    };
    memos
        .write(&delivery_name(run), &delivery, MAX_JOIN_WINDOW)
        .await
}

async fn read_delivery(memos: &Memos, run: &RunId) -> Result<Option<Delivery>> {
    memos.read(&delivery_name(run), ANY_TIME).await
}

fn delivery_name(run: &RunId) -> String {
    format!("mcp delivery {run}")
}
