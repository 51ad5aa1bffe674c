//! Telling a call that is repeated for want of an answer from one that asks for new work.
//!
//! The runs of identical calls form a chain: each one's idempotency key is made of the call and of
//! the run before it. So the store admits one run for any number of calls that race, and any
//! process can find the newest. A call moves past a run only on evidence that its result has
//! arrived, or is stale. A lost memo thus joins a run and starts none.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stipule_project::contracts::Digest;
use stipule_project::engine::record::Run;
use stipule_project::engine::{RunId, Timestamp};
use stipule_project::{Offered, Project, Result};

use super::cancellations::Request;
use super::tools;

/// How long after its end a run that may have written is joined. An approval can come hours after
/// the call.
pub(super) const LONGEST_WINDOW: Duration = Duration::from_secs(24 * 60 * 60);
/// The same for a run that only reads, where a stale result does more harm than a second run.
const READ_ONLY_WINDOW: Duration = Duration::from_secs(10 * 60);
/// A bookmark is kept until the runs around it are pruned.
const BOOKMARK_LIFETIME: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
const ANY_TIME: Timestamp = Timestamp(0);

/// All the calls of one workflow that one principal makes with one input.
pub(super) struct Chain<'a> {
    project: &'a Project,
    principal: &'a str,
    call: Digest,
    window: Duration,
}

pub(super) enum Next {
    Join(RunId),
    /// A run is to be started under this idempotency key.
    Start(String),
}

/// The last request for a run's result. The client has given up on any earlier one, even if that is
/// still open.
#[derive(Serialize, Deserialize)]
struct Delivery {
    request: Request,
    is_answered: bool,
}

impl<'a> Chain<'a> {
    pub(super) fn of(
        project: &'a Project,
        principal: &'a str,
        workflow: &Offered,
        input: &Value,
    ) -> Self {
        let call = Digest::of(&json!([principal, workflow.name, input]));
        let window = if tools::is_read_only(&workflow.plan) {
            READ_ONLY_WINDOW
        } else {
            LONGEST_WINDOW
        };
        Self {
            project,
            principal,
            call,
            window,
        }
    }

    /// Decides what one more of these calls does.
    pub(super) async fn next(&self) -> Result<Next> {
        // The bookmark spares the walk from the chain's start, which may also have been pruned.
        let bookmark = format!("mcp bookmark {}", self.call);
        let mut previous: Option<RunId> = self.project.read_memo(&bookmark, ANY_TIME).await?;

        let next = loop {
            let key = json!(["mcp", self.call, previous]).to_string();
            let Some(mut known) = self.project.run_with_key(&key, self.principal).await? else {
                break Next::Start(key);
            };

            let run = known.run().await?;
            if !self.is_stale(&run) && !has_arrived(self.project, &run).await? {
                break Next::Join(run.id);
            }
            previous = Some(run.id);
        };

        // It is written even if it has not moved, since pruning deletes memos by their age.
        if let Some(previous) = &previous {
            self.project
                .write_memo(&bookmark, previous, BOOKMARK_LIFETIME)
                .await?;
        }
        Ok(next)
    }

    fn is_stale(&self, run: &Run) -> bool {
        run.status.has_ended()
            && run
                .ended_at
                .is_some_and(|ended_at| Timestamp::now().since(ended_at) > self.window)
    }
}

/// Returns whether the client has the result of a run. An answer that says that the run waits is no
/// result.
async fn has_arrived(project: &Project, run: &Run) -> Result<bool> {
    if !run.status.has_ended() {
        return Ok(false);
    }

    match project
        .read_memo::<Delivery>(&delivery_name(&run.id), ANY_TIME)
        .await?
    {
        Some(delivery) if delivery.is_answered => {
            Ok(!delivery.request.is_cancelled(project).await?)
        }
        _ => Ok(false),
    }
}

/// Records that `request` is now the one whose answer counts, and that it has had none.
pub(super) async fn expect_answer(project: &Project, run: &RunId, request: &Request) -> Result<()> {
    let delivery = Delivery {
        request: request.clone(),
        is_answered: false,
    };
    project
        .write_memo(&delivery_name(run), &delivery, LONGEST_WINDOW)
        .await
}

/// Records that `request` is answered with the result of a run, unless a later request has joined
/// the run.
pub(super) async fn record_answer(project: &Project, run: &RunId, request: &Request) -> Result<()> {
    let last = project
        .read_memo::<Delivery>(&delivery_name(run), ANY_TIME)
        .await?;
    if last.is_some_and(|last| last.request != *request) || request.is_cancelled(project).await? {
        return Ok(());
    }

    record_seen(project, run, request).await
}

/// Records that `request` is answered with the result of a run, whichever other requests wait for
/// it.
pub(super) async fn record_seen(project: &Project, run: &RunId, request: &Request) -> Result<()> {
    let delivery = Delivery {
        request: request.clone(),
        is_answered: true,
    };
    project
        .write_memo(&delivery_name(run), &delivery, LONGEST_WINDOW)
        .await
}

fn delivery_name(run: &RunId) -> String {
    format!("mcp delivery {run}")
}
