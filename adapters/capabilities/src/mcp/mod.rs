//! A capability behind a tool of an MCP server, over standard input and output or Streamable HTTP.

mod fault;
mod http;
mod message;
mod repetition;
mod result;
mod server;
mod stdio;

use std::sync::Arc;

use async_trait::async_trait;
use rmcp::model::{CallToolRequestParams, CallToolResult, Tool};
use serde_json::{Value, json};
use stipule_contracts::suggest;
use stipule_engine::Capability;
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_engine::capability::{Description, Envelope};
use tokio::time::timeout;

use self::fault::Fault;
use self::http::PostFailure;
use self::result::ToolResult;
pub use self::result::declaring_attachments;
use self::server::Session;
pub use self::server::{McpServer, McpTransport};
use crate::CallOptions;
use crate::outcome::failure;
use crate::patience::Patience;

pub struct Mcp {
    pub server: Arc<McpServer>,
    pub tool: String,
    pub options: CallOptions,
}

impl Mcp {
    fn find<'s>(&self, session: &'s Session) -> Result<&'s Tool, CallError> {
        session
            .tools
            .iter()
            .find(|tool| tool.name == self.tool)
            .ok_or_else(|| {
                let advice =
                    suggest::advice(&self.tool, session.tools.iter().map(|tool| &tool.name));
                NotApplied(format!(
                    "the MCP server `{}` has no tool `{}`; {}",
                    self.server.name,
                    self.tool,
                    advice.as_deref().unwrap_or("it has none")
                ))
            })
    }

    /// Sends a call, and sends it again only if the server has turned it away for a reason that can
    /// be removed.
    async fn send(
        &self,
        request: CallToolRequestParams,
        patience: &mut Patience,
    ) -> Result<CallToolResult, CallError> {
        let mut has_new_session = false;
        let mut has_new_token = false;

        loop {
            // If the engine had to end this wait, it could not know that nothing has been sent.
            let Ok(session) = timeout(patience.time_left(), self.server.session(patience)).await
            else {
                let fault = Fault::Other("it was not ready within the call's `timeout`".to_owned());
                return Err(NotApplied(self.server.explain("cannot be reached", &fault)));
            };
            let session = session?;
            self.find(&session)?;

            // The peer's own method sends once, where the service's would go round again for a
            // server that asks.
            let fault = match session.client.peer().call_tool(request.clone()).await {
                Ok(result) => return Ok(result),
                Err(error) => Fault::of_request(error),
            };
            let Fault::Post(PostFailure::Status(answer)) = &fault else {
                return Err(self.judge(&fault));
            };

            let is_harmless = self.is_harmless(&fault);
            if !has_new_session && answer.is_expired_session() {
                self.server.forget(&session).await;
                has_new_session = true;
            } else if !has_new_token && self.server.discard_token(answer) {
                has_new_token = true;
            } else if !self
                .options
                .wait_to_resend(answer.status, is_harmless, answer.retry_after, patience)
                .await
            {
                return Err(self.judge(&fault));
            }
        }
    }

    fn is_harmless(&self, fault: &Fault) -> bool {
        let harmless = &self.options.harmless;
        match fault {
            Fault::Post(PostFailure::Unreachable(_)) => true,
            Fault::Post(PostFailure::Status(answer)) => {
                answer.is_refusal() || harmless.has_status(answer.status)
            }
            // These codes look like refusals, but a tool can raise any of them after it has acted.
            _ => harmless.tool_errors && fault.has_refusal_code(),
        }
    }

    fn judge(&self, fault: &Fault) -> CallError {
        if self.is_harmless(fault) {
            NotApplied(self.server.explain("did not take the call", fault))
        } else {
            Unknown(self.server.explain("did not finish the call", fault))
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
        let request = serde_json::from_value(request)
            .map_err(|_| NotApplied("its arguments must be an object".to_owned()))?;

        let result = self
            .send(request, &mut self.options.patience(envelope))
            .await?;
        let result = ToolResult::new(json!(result));

        // The official SDKs turn any exception into this, however far the tool had come.
        if result.is_error {
            let mut words = self.server.environment.quote(result.words().as_bytes());
            if words.is_empty() {
                words = "the tool reported an error, and gave no reason".to_owned();
            }
            return Err(failure(self.options.harmless.tool_errors, words));
        }
        Ok(result.into_value(&self.options))
    }

    async fn probe(&self) -> Result<String, CallError> {
        let session = self
            .server
            .session(&mut Patience::new(self.options.timeout))
            .await?;
        Ok(format!(
            "its server has the tool `{}`",
            self.find(&session)?.name
        ))
    }

    async fn describe(&self) -> Result<Description, CallError> {
        let session = self.server.session(&mut Patience::new(None)).await?;
        let tool = self.find(&session)?;
        Ok(Description {
            text: tool.description.as_deref().map(str::to_owned),
            input_schema: Some(json!(tool.input_schema)),
        })
    }
}
