//! A capability behind a tool of an MCP server, over standard input and output or Streamable HTTP.

mod http;

use std::sync::{Arc, Mutex as SyncMutex, PoisonError};

use async_trait::async_trait;
use rmcp::RoleClient;
use rmcp::model::{CallToolRequestParams, CallToolResult, ErrorCode, ProtocolVersion, Tool};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService, ServiceError};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransport, StreamableHttpClientTransportConfig};
use serde_json::{Value, json};
use stipule_contracts::json;
use stipule_engine::Capability;
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_engine::capability::{Description, Envelope};
use stipule_models::root_cause;
use stipule_plan::expression::Formula;
use tokio::sync::Mutex;

use self::http::{HttpClient, PostFailure};
use crate::http::{client_for_writes, header_map, web_address};
use crate::outcome::failure;
use crate::process::{Process, drain};
use crate::{Environment, HarmlessFailures, MAX_RESULT_BYTES, Program};

const MOST_PAGES: usize = 1000;
const REFUSAL_CODES: [ErrorCode; 3] =
    [ErrorCode::INVALID_PARAMS, ErrorCode::METHOD_NOT_FOUND, ErrorCode::INVALID_REQUEST];

#[derive(Clone, Debug)]
pub enum McpTransport {
    Stdio(Program),
    Http { url: Formula, headers: Option<Formula> },
}

/// It is started on first use, shared by its tools, and started again if it has gone.
pub struct McpServer {
    name: String,
    transport: McpTransport,
    environment: Arc<Environment>,
    session: Mutex<Option<Arc<Session>>>,
    /// The end of what it has written to standard error.
    complaints: Arc<SyncMutex<Vec<u8>>>,
}

struct Session {
    client: RunningService<RoleClient, ()>,
    tools: Vec<Tool>,
    _process: Option<Process>,
}

pub struct Mcp {
    pub server: Arc<McpServer>,
    pub tool: String,
    pub harmless: HarmlessFailures,
}

impl McpServer {
    pub fn new(name: &str, transport: McpTransport, environment: &Arc<Environment>) -> Arc<Self> {
        let (name, environment) = (name.to_owned(), Arc::clone(environment));
        Arc::new(Self { name, transport, environment, session: Mutex::default(), complaints: Arc::default() })
    }

    pub async fn probe(&self) -> Result<String, CallError> {
        Ok(format!("it answers; tools: {}", self.session().await?.tools.len()))
    }

    async fn session(&self) -> Result<Arc<Session>, CallError> {
        let mut session = self.session.lock().await;
        if let Some(live) = session.as_ref().filter(|it| !it.client.is_transport_closed()) {
            return Ok(Arc::clone(live));
        }
        Ok(Arc::clone(session.insert(Arc::new(self.connect().await?))))
    }

    /// Makes the next call start a new session, unless another call has started one already.
    async fn forget(&self, expired: &Arc<Session>) {
        self.session.lock().await.take_if(|session| Arc::ptr_eq(session, expired));
    }

    async fn connect(&self) -> Result<Session, CallError> {
        // Servers of either generation are met: the current one is tried first.
        let lifecycle =
            ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::LATEST], legacy_version: None };
        let (client, process) = match &self.transport {
            McpTransport::Stdio(program) => {
                let mut process = program.start(&self.environment, &Value::Null, Envelope::default())?;
                let complaints = Arc::clone(&self.complaints);
                tokio::spawn(drain(process.0.stderr.take(), move |last| {
                    last.clone_into(&mut complaints.lock().unwrap_or_else(PoisonError::into_inner))
                }));
                let (output, input) = process
                    .0
                    .stdout
                    .take()
                    .zip(process.0.stdin.take())
                    .ok_or_else(|| NotApplied("it has no pipes".to_owned()))?;
                let transport = AsyncRwTransport::new_client(output, input).with_max_line_length(MAX_RESULT_BYTES);
                (().serve_with_lifecycle(transport, lifecycle).await, Some(process))
            }
            McpTransport::Http { url, headers } => {
                let url = web_address(&json::to_text(&self.environment.evaluate(url, &Value::Null)?))?;
                let headers = header_map(self.environment.pairs(headers.as_ref(), &Value::Null)?)?;
                let client = client_for_writes(&url)
                    .default_headers(headers)
                    .build()
                    .map_err(|error| NotApplied(root_cause(&error)))?;
                // Left to itself, the library would send a call again after any 404, and cut other calls short.
                let config =
                    StreamableHttpClientTransportConfig::with_uri(url.as_str()).reinit_on_expired_session(false);
                let transport = StreamableHttpClientTransport::with_client(HttpClient(client), config);
                (().serve_with_lifecycle(transport, lifecycle).await, None)
            }
        };
        let client = client.map_err(|error| NotApplied(self.explain("cannot be reached", &error)))?;
        let tools = client
            .list_all_tools_with_max_pages(MOST_PAGES)
            .await
            .map_err(|error| NotApplied(self.explain("does not list its tools", &error)))?;
        Ok(Session { tools: tools.items, client, _process: process })
    }

    fn explain(&self, what: &str, error: &dyn std::fmt::Display) -> String {
        let complaints = self.environment.quote_end(&self.complaints.lock().unwrap_or_else(PoisonError::into_inner));
        let said = if complaints.is_empty() { complaints } else { format!("; it said: {complaints}") };
        format!("the MCP server `{}` {what}: {}{said}", self.name, self.environment.quote(error.to_string().as_bytes()))
    }
}

impl Mcp {
    fn find<'s>(&self, session: &'s Session) -> Result<&'s Tool, CallError> {
        session.tools.iter().find(|tool| tool.name == self.tool).ok_or_else(|| {
            let advice = stipule_contracts::suggest::advice(&self.tool, session.tools.iter().map(|tool| &tool.name));
            NotApplied(format!(
                "the MCP server `{}` has no tool `{}`; {}",
                self.server.name,
                self.tool,
                advice.as_deref().unwrap_or("it has none")
            ))
        })
    }

    async fn send(&self, request: CallToolRequestParams) -> Result<CallToolResult, CallError> {
        let mut session = self.server.session().await?;
        self.find(&session)?;

        // The peer's own method sends once, where the service's would go round again for a server that asks.
        let mut outcome = session.client.peer().call_tool(request.clone()).await;

        // A server that has forgotten the session has not looked at the call.
        if outcome.as_ref().err().and_then(PostFailure::within).is_some_and(PostFailure::is_expired_session) {
            self.server.forget(&session).await;
            session = self.server.session().await?;
            outcome = session.client.peer().call_tool(request).await;
        }
        outcome.map_err(|error| self.judge(&error))
    }

    fn judge(&self, error: &ServiceError) -> CallError {
        let post = PostFailure::within(error);
        let is_harmless = match (post, error) {
            (Some(PostFailure::Status { status, .. }), _) if self.harmless.has_status(*status) => true,
            (Some(post), _) => post.is_refusal(),
            // These codes look like refusals, but a tool can raise any of them after it has acted.
            (None, ServiceError::McpError(error)) => self.harmless.tool_errors && REFUSAL_CODES.contains(&error.code),
            (None, _) => false,
        };

        let cause = post.map_or_else(|| error.to_string(), ToString::to_string);
        if is_harmless {
            NotApplied(self.server.explain("did not take the call", &cause))
        } else {
            Unknown(self.server.explain("did not finish the call", &cause))
        }
    }
}

#[async_trait]
impl Capability for Mcp {
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError> {
        let mut request = json!({"name": self.tool, "arguments": args});
        if let Some(key) = envelope.idempotency_key {
            request["_meta"]["stipule/idempotencyKey"] = key.into();
        }
        if let Some(parent) = envelope.traceparent {
            request["_meta"]["traceparent"] = parent.into();
        }
        let request =
            serde_json::from_value(request).map_err(|_| NotApplied("its arguments must be an object".to_owned()))?;

        let result = json!(self.send(request).await?);
        let parts = result["content"].as_array().into_iter().flatten();
        let text = parts.filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n");

        // The official SDKs turn any exception into this, however far the tool had come.
        if result["isError"] == true {
            return Err(failure(self.harmless.tool_errors, self.server.environment.quote(text.as_bytes())));
        }
        if let Some(structured) = result.get("structuredContent") {
            return Ok(structured.clone());
        }
        match json::parse(&text) {
            Ok(value @ (Value::Object(_) | Value::Array(_))) => Ok(value),
            _ => Ok(json!({"text": text})),
        }
    }

    async fn probe(&self) -> Result<String, CallError> {
        self.find(&*self.server.session().await?).map(|tool| format!("its server has the tool `{}`", tool.name))
    }

    async fn describe(&self) -> Result<Description, CallError> {
        let session = self.server.session().await?;
        let tool = self.find(&session)?;
        Ok(Description {
            text: tool.description.as_deref().map(str::to_owned),
            input_schema: Some(json!(tool.input_schema)),
        })
    }
}
