//! The requests whose answers a client has given up on.
//!
//! They are kept in the store, since a cancellation can reach another server than its request did,
//! or cross the answer.

use rmcp::model::{ClientJsonRpcMessage, ClientNotification, JsonRpcMessage, RequestId};
use serde::{Deserialize, Serialize};
use stipule_project::contracts::Digest;
use stipule_project::engine::Timestamp;
use stipule_project::{Project, Result};
use tokio::sync::watch;

use super::Session;
use super::repeats::LONGEST_WINDOW;

/// One request of one client.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Request {
    name: Digest,
    /// A client may use an id again, and an earlier cancellation is then not about this request.
    received_at: u64,
}

impl Request {
    pub(super) fn received(session: &Session, id: &RequestId) -> Self {
        Self {
            name: session.request_name(id),
            received_at: Timestamp::now().0,
        }
    }

    pub(super) async fn is_cancelled(&self, project: &Project) -> Result<bool> {
        let memo = project
            .read_memo::<()>(&memo_name(&self.name), Timestamp(self.received_at))
            .await?;
        Ok(memo.is_some())
    }
}

/// Counts the cancellations that this process has received and has yet to store.
#[derive(Default)]
pub(crate) struct Cancellations(watch::Sender<usize>);

impl Cancellations {
    /// Returns once they are all stored, so that a call which follows a cancellation finds it.
    pub(super) async fn stored(&self) {
        _ = self.0.subscribe().wait_for(|unstored| *unstored == 0).await;
    }
}

/// Returns the request that a message cancels, if it is a cancellation.
pub(super) fn cancelled_by(message: &ClientJsonRpcMessage) -> Option<&RequestId> {
    let JsonRpcMessage::Notification(message) = message else {
        return None;
    };
    let ClientNotification::CancelledNotification(cancelled) = &message.notification else {
        return None;
    };
    cancelled.params.request_id.as_ref()
}

/// Stores, in the background, that the answer to a request has not arrived and will not.
pub(super) fn record(session: &Session, request: &RequestId) {
    let name = memo_name(&session.request_name(request));
    let project = session.service.source.clone();
    let unstored = session.service.cancellations.0.clone();

    unstored.send_modify(|count| *count += 1);
    drop(session.service.detach(async move {
        if let Err(error) = project.write_memo(&name, &(), LONGEST_WINDOW).await {
            project.warn(&format!(
                "the cancellation of an MCP call could not be stored: {error}"
            ));
        }
        unstored.send_modify(|count| *count -= 1);
    }));
}

fn memo_name(request: &Digest) -> String {
    format!("mcp cancelled {request}")
}
