//! Workflows as MCP tools. No tool answers a wait, so a model cannot approve anything.

mod arguments;
mod call;
mod cancellations;
mod http;
mod lookup;
mod repeats;
mod results;
mod stdio;
mod tools;

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, RequestId, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::json;
use stipule_project::contracts::Digest;
use stipule_project::engine::RUNTIME_VERSION;
use stipule_project::engine::trace::TraceParent;
use tokio_util::sync::CancellationToken;

use self::call::Call;
pub(crate) use self::cancellations::Cancellations;
pub(crate) use self::http::over_http;
pub use self::stdio::serve_mcp;
use crate::access::Caller;
use crate::service::Service;

/// The server, as one client has it.
#[derive(Clone)]
struct Session {
    service: Arc<Service>,
    caller: Arc<Caller>,
    /// Tells this client from others of the same principal, since they all number their requests
    /// alike.
    id: String,
    /// The span that the transport has named.
    span: Option<TraceParent>,
    /// It is cancelled once the client has closed its end, and may no longer be reading.
    closed: CancellationToken,
}

impl Session {
    /// Returns a name for one of the client's requests that every process agrees on.
    fn request_name(&self, id: &RequestId) -> Digest {
        Digest::of(&json!([self.caller.principal, self.id, id]))
    }
}

impl ServerHandler for Session {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("stipule", RUNTIME_VERSION))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let served = self.service.served();

        let mut listed = Vec::new();
        for (name, workflow) in tools::named(&served.snapshot) {
            listed.push(tools::describe(name, &workflow.plan));
        }
        listed.push(lookup::describe());
        Ok(ListToolsResult::with_all_items(listed))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let served = self.service.served();
        let call = Call::new(self, &served.snapshot.project, context);
        let arguments = request.arguments.unwrap_or_default();

        let result = if request.name == lookup::NAME {
            lookup::answer(&call, &arguments).await
        } else {
            let found = tools::named(&served.snapshot)
                .into_iter()
                .find(|(name, _)| *name == request.name);
            let Some((_, workflow)) = found else {
                return Err(ErrorData::invalid_params(
                    format!("there is no tool `{}`", request.name),
                    None,
                ));
            };
            call.answer(workflow, arguments).await
        };
        Ok(result
            .unwrap_or_else(|refusal| results::error(refusal.to_text()))
            .into())
    }
}
