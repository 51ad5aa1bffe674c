//! One MCP client's view of the server.

use std::sync::Arc;

use rmcp::model::RequestId;
use serde_json::json;
use stipule_contracts::Digest;
use stipule_engine::trace::TraceParent;
use tokio_util::sync::CancellationToken;

use crate::access::tokens::Identity;
use crate::state::ServerState;

/// One client.
#[derive(Clone)]
pub(super) struct Session {
    pub state: Arc<ServerState>,
    pub identity: Arc<Identity>,
    /// Tells this client from others of the same principal, which all number their requests alike.
    pub id: String,
    /// The span that the transport has named.
    pub span: Option<TraceParent>,
    /// It is cancelled once the client has closed its end, and so may no longer be reading.
    pub closed: CancellationToken,
}

impl Session {
    /// Returns a name for one of the client's requests that every process agrees on.
    pub(super) fn request_name(&self, id: &RequestId) -> Digest {
        Digest::of(&json!([self.identity.principal, self.id, id]))
    }

    /// Records that the answer to a request has not arrived, and will not.
    pub(super) fn record_cancellation(&self, id: &RequestId) {
        self.state.cancellations.record(&self.request_name(id));
    }
}
