//! Answering the MCP methods: listing the tools, and calling one.

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use stipule_engine::RUNTIME_VERSION;

use super::call::ToolCall;
use super::session::Session;
use super::{LOOKUP_TOOL, lookup, results, tools};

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
        let served = self.state.served();

        let mut listed = Vec::new();
        for (name, workflow) in tools::by_tool_name(&served.snapshot) {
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
        let served = self.state.served();
        let call = ToolCall::new(self, &served.snapshot.services, context);
        let arguments = request.arguments.unwrap_or_default();

        let result = if request.name == LOOKUP_TOOL {
            lookup::answer(&call, &arguments).await
        } else {
            let workflows = tools::by_tool_name(&served.snapshot);
            let Some((_, workflow)) = workflows.iter().find(|(name, _)| *name == request.name)
            else {
                let message = format!("there is no tool `{}`", request.name);
                return Err(ErrorData::invalid_params(message, None));
            };
            call.answer(workflow, arguments).await
        };

        let result = result.unwrap_or_else(|error| results::error(error.to_text()));
        Ok(result.into())
    }
}
