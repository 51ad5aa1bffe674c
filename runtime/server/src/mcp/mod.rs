//! Workflows as MCP tools. No tool answers a wait, so a model cannot approve anything.

mod tools;

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use stipule_project::engine::RUNTIME_VERSION;
use stipule_project::{Error, Project, Result, Right, Serving, current_user};

use crate::access::Caller;
use crate::refusal::Refusal;
use crate::service::{Service, Until};
use crate::{Options, upkeep};

/// Serves over standard input and output, until that is closed or until `shutdown`.
pub async fn serve_mcp(project: Project, working_copy: bool, shutdown: impl Future<Output = ()>) -> Result<()> {
    let serving = if working_copy { Serving::WorkingCopy } else { Serving::Usual };
    let (service, edition) = Service::open(project, Options::default(), serving, None).await?;
    tokio::spawn(upkeep::follow_files(Arc::clone(&service), edition));
    let caller = Caller { principal: current_user(), may: vec![Right::Run, Right::Read] };
    let handler = Workflows { service: Arc::clone(&service), caller: Arc::new(caller) };
    let served = async {
        let session = handler.serve(rmcp::transport::stdio()).await;
        _ = session.map_err(|error| Error::usage(format!("no MCP session came about: {error}")))?.waiting().await;
        Ok(())
    };
    let ended = tokio::select! {
        ended = served => ended,
        () = shutdown => Ok(()),
    };
    service.drain().await;
    ended
}

/// There are no sessions, so each request is its token's own, and any server can take it.
pub(crate) async fn over_http(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    request: Request,
) -> Result<Response, Refusal> {
    caller.needs(&[Right::Run])?;
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(service.options.max_body_bytes)
        // They have been checked, as for every request.
        .disable_allowed_hosts();
    let handler = move || Ok(Workflows { service: Arc::clone(&service), caller: Arc::clone(&caller) });
    let transport = StreamableHttpService::new(handler, Arc::new(NeverSessionManager::default()), config);
    Ok(transport.handle(request).await.into_response())
}

struct Workflows {
    service: Arc<Service>,
    caller: Arc<Caller>,
}

impl ServerHandler for Workflows {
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
        Ok(ListToolsResult::with_all_items(
            tools::named(&served.snapshot).map(|(name, it)| tools::describe(name, it)).collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let served = self.service.served();
        let found = tools::named(&served.snapshot).find(|(name, _)| *name == request.name);
        let (_, workflow) =
            found.ok_or_else(|| ErrorData::invalid_params(format!("there is no tool `{}`", request.name), None))?;
        let (input, runner) =
            (tools::input(&workflow.plan, request.arguments.unwrap_or_default()), workflow.runner.clone());
        let principal = self.caller.principal.clone();
        let accept = async move { runner?.start(input?, None, &principal).await };
        let carried = async { self.service.carry(self.service.slot_for_new_run()?, accept, Until::AtRest).await };
        let result = match carried.await {
            Ok(Ok(run)) => tools::result(run, &self.caller),
            Ok(Err(error)) => tools::failure(&error.to_string()),
            Err(refusal) => tools::failure(refusal.message()),
        };
        Ok(result.into())
    }
}
