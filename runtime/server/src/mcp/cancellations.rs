//! Recording the requests whose answers a client has given up on.
//!
//! They are kept in the store, since a cancellation can reach another server than its request did,
//! or cross the answer.

use rmcp::model::{ClientJsonRpcMessage, ClientNotification, JsonRpcMessage, RequestId};
use serde::{Deserialize, Serialize};
use stipule_contracts::Digest;
use stipule_engine::Timestamp;
use stipule_service::{Memos, Services};
use stipule_workspace::{Notifier, Result};
use tokio::sync::watch;

use super::MAX_JOIN_WINDOW;
use crate::tasks::RunTasks;

/// One request of one client.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ClientRequest {
    name: Digest,
    /// A client may use an id again, and an earlier cancellation is then not about this request.
    received_at: u64,
}

impl ClientRequest {
    pub(super) fn received_now(name: Digest) -> Self {
        Self {
            name,
            received_at: Timestamp::now().0,
        }
    }

    pub(super) async fn is_cancelled(&self, memos: &Memos) -> Result<bool> {
        let memo = memos
            .read::<()>(&memo_name(&self.name), Timestamp(self.received_at))
            .await?;
        Ok(memo.is_some())
    }
}

/// Stores the cancellations that this process receives.
pub(crate) struct Cancellations {
    memos: Memos,
    notifier: Notifier,
    tasks: RunTasks,
    /// How many have been received and are not stored yet.
    unstored: watch::Sender<usize>,
}

impl Cancellations {
    pub(crate) fn new(services: &Services, tasks: &RunTasks) -> Self {
        Self {
            memos: services.memos(),
            notifier: services.notifier().clone(),
            tasks: tasks.clone(),
            unstored: watch::Sender::new(0),
        }
    }

    /// Stores the cancellation of the request with this name, in the background.
    pub(super) fn record(&self, request: &Digest) {
        let name = memo_name(request);
        let memos = self.memos.clone();
        let notifier = self.notifier.clone();
        let unstored = self.unstored.clone();

        unstored.send_modify(|count| *count += 1);
        self.tasks.spawn(async move {
            if let Err(error) = memos.write(&name, &(), MAX_JOIN_WINDOW).await {
                notifier.warn(&format!(
                    "the cancellation of an MCP call could not be stored: {error}"
                ));
            }
            unstored.send_modify(|count| *count -= 1);
        });
    }

    /// Returns once they are all stored, so that a call which follows a cancellation finds it.
    pub(super) async fn wait_until_stored(&self) {
        _ = self
            .unstored
            .subscribe()
            .wait_for(|count| *count == 0)
            .await;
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

fn memo_name(request: &Digest) -> String {
    format!("mcp cancelled {request}")
}
