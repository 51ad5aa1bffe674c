//! Calls a tool of an MCP server, over standard input and output or over Streamable HTTP.

mod duplicates;
mod error;
mod file_arguments;
mod file_blocks;
mod http;
mod message;
mod result;
mod server;
mod stdio;

use std::sync::Arc;

use async_trait::async_trait;
use rmcp::model::{CallToolRequestParams, CallToolResult, Tool};
use serde_json::{Value, json};
use stipule_engine::Capability;
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_engine::capability::{Description, Envelope};
use stipule_source::suggest;
use tokio::time::timeout;

use self::error::ServerError;
use self::file_arguments::FileEncoder;
use self::http::PostFailure;
use self::result::ToolResult;
pub use self::result::with_attachments_declared;
use self::server::Session;
pub use self::server::{McpServer, McpTransport};
use crate::file_values::{CallFolder, FileStore, GivenFiles, is_list_of_files};
use crate::options::{CallOptions, OutputFormat};
use crate::program::no_path;
use crate::quote::{quote, quote_after_colon};
use crate::wait_budget::WaitBudget;

/// A capability that calls one tool of an MCP server.
pub struct McpCapability {
    /// The server, which all of its tools share.
    pub server: Arc<McpServer>,
    /// The name by which the server knows the tool.
    pub tool: String,
    /// How to read the tool's results and failures.
    pub options: CallOptions,
}

#[async_trait]
impl Capability for McpCapability {
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError> {
        let mut budget = self.options.wait_budget(envelope);
        let arguments = self.encode_files(args, envelope, &mut budget).await?;
        let request = self.build_request(&arguments.value, envelope)?;

        let mut result = json!(self.send(request, &mut budget).await?);
        drop(arguments.folder);

        if result["isError"] == true {
            return Err(self.tool_error(&ToolResult::new(result)));
        }
        if self.options.output == Some(OutputFormat::Text) {
            return Ok(ToolResult::new(result).into_value(&self.options));
        }

        let returns_file = self.options.returns_file();
        let returns_list = self.options.output_schema().is_some_and(is_list_of_files);
        let store = FileStore::new(envelope, self.server.environment.redactor());
        file_blocks::store_all(&mut result, store, returns_file || returns_list)
            .await
            .map_err(Unknown)?;

        let result = ToolResult::new(result);
        if returns_file {
            self.only_file(&result)
        } else if returns_list {
            Ok(result.files().into())
        } else {
            Ok(result.into_value(&self.options))
        }
    }

    async fn probe(&self) -> Result<String, CallError> {
        let mut budget = WaitBudget::new(self.options.timeout);
        let session = self.server.session(&mut budget).await?;
        let tool = self.find_tool(&session)?;
        Ok(format!("its server has the tool `{}`", tool.name))
    }

    async fn describe(&self) -> Result<Description, CallError> {
        let session = self.server.session(&mut WaitBudget::new(None)).await?;
        let tool = self.find_tool(&session)?;
        Ok(Description {
            text: tool.description.as_deref().map(str::to_owned),
            input_schema: Some(json!(tool.input_schema)),
        })
    }
}

/// The arguments of a call as the tool takes them.
struct Arguments {
    value: Value,
    /// The copies of the files that the arguments have as paths.
    folder: Option<CallFolder>,
}

impl McpCapability {
    async fn encode_files(
        &self,
        args: &Value,
        envelope: Envelope<'_>,
        budget: &mut WaitBudget,
    ) -> Result<Arguments, CallError> {
        let files = GivenFiles::open(args, envelope).await?;
        if files.is_empty() {
            return Ok(Arguments {
                value: args.clone(),
                folder: None,
            });
        }

        let session = self.session_in_time(budget).await?;
        let schema = json!(self.find_tool(&session)?.input_schema);

        let mut folder = None;
        if file_arguments::needs_paths(args, &schema) {
            if !self.server.is_local() {
                return Err(NotApplied(format!(
                    "the tool `{}` takes a file as a path, but only a server with a `command` can \
                     read a file on this machine",
                    self.tool
                )));
            }
            folder = Some(CallFolder::with_copies(files.clone()).await?);
        }

        let encoder = FileEncoder {
            files: &files,
            path_of: &|file| match &folder {
                Some(folder) => folder.path_of(file),
                None => no_path(file),
            },
        };
        let value = encoder.encode(args, &schema).map_err(NotApplied)?;
        Ok(Arguments { value, folder })
    }

    fn only_file(&self, result: &ToolResult) -> Result<Value, CallError> {
        match &result.files()[..] {
            [file] => Ok(file.clone()),
            [] => Err(Unknown(format!(
                "the tool returned no file{}",
                quote_after_colon(&result.to_text(), self.server.environment.redactor())
            ))),
            files => Err(Unknown(format!(
                "the tool returned {} files; to get them all, write `output_schema: {{type: array, \
                 items: {{type: file}}}}`",
                files.len()
            ))),
        }
    }

    fn build_request(
        &self,
        args: &Value,
        envelope: Envelope<'_>,
    ) -> Result<CallToolRequestParams, CallError> {
        let mut request = json!({"name": self.tool, "arguments": args});
        if let Some(key) = envelope.idempotency_key {
            request["_meta"]["stipule/idempotencyKey"] = key.into();
        }
        if let Some(parent) = envelope.traceparent {
            request["_meta"]["traceparent"] = parent.into();
        }
        serde_json::from_value(request)
            .map_err(|_| NotApplied("its arguments must be an object".to_owned()))
    }

    fn find_tool<'s>(&self, session: &'s Session) -> Result<&'s Tool, CallError> {
        if let Some(tool) = session.tools.iter().find(|tool| tool.name == self.tool) {
            return Ok(tool);
        }

        let names = session.tools.iter().map(|tool| &tool.name);
        let advice = suggest::advice(&self.tool, names);
        Err(NotApplied(format!(
            "the MCP server `{}` has no tool `{}`; {}",
            self.server.name,
            self.tool,
            advice.as_deref().unwrap_or("it has no tools")
        )))
    }

    /// Sends a call, and sends it again only if the server has turned it away for a reason that can
    /// be removed.
    async fn send(
        &self,
        request: CallToolRequestParams,
        budget: &mut WaitBudget,
    ) -> Result<CallToolResult, CallError> {
        let mut has_renewed_session = false;
        let mut has_renewed_token = false;

        loop {
            let session = self.session_in_time(budget).await?;
            self.find_tool(&session)?;

            // The peer's own method sends once, where the service's would go round again for a
            // server that asks.
            let error = match session.client.peer().call_tool(request.clone()).await {
                Ok(result) => return Ok(result),
                Err(error) => ServerError::from_request(error),
            };
            let Some(response) = error.failed_response() else {
                return Err(self.to_call_error(&error));
            };

            if !has_renewed_session && response.is_expired_session() {
                self.server.forget_session(&session).await;
                has_renewed_session = true;
                continue;
            }
            if !has_renewed_token && self.server.invalidate_token(response) {
                has_renewed_token = true;
                continue;
            }

            let is_harmless = self.is_harmless(&error);
            let should_resend = self
                .options
                .wait_to_resend(response.status, is_harmless, response.retry_after, budget)
                .await;
            if !should_resend {
                return Err(self.to_call_error(&error));
            }
        }
    }

    /// Returns a session before the call's time is up. If the engine had to end this wait, it could
    /// not know that nothing has been sent.
    async fn session_in_time(&self, budget: &mut WaitBudget) -> Result<Arc<Session>, CallError> {
        let time_left = budget.time_left();
        if let Ok(result) = timeout(time_left, self.server.session(budget)).await {
            return result;
        }

        let error = ServerError::Other("it was not ready within the call's `timeout`".to_owned());
        Err(NotApplied(self.server.explain("cannot be reached", &error)))
    }

    /// Returns whether the tool has certainly had no effect.
    fn is_harmless(&self, error: &ServerError) -> bool {
        let harmless = &self.options.harmless;
        match error {
            ServerError::Post(PostFailure::Unreachable(_)) => true,
            ServerError::Post(PostFailure::Status(response)) => {
                response.is_rejection() || harmless.has_status(response.status)
            }
            // These codes look like rejections, but a tool can raise any of them after it has
            // acted.
            _ => harmless.tool_errors && error.has_rejection_code(),
        }
    }

    fn to_call_error(&self, error: &ServerError) -> CallError {
        if self.is_harmless(error) {
            NotApplied(self.server.explain("did not accept the call", error))
        } else {
            Unknown(self.server.explain("did not finish the call", error))
        }
    }

    /// Converts a result that the tool has marked as an error.
    fn tool_error(&self, result: &ToolResult) -> CallError {
        let mut message = quote(&result.to_text(), self.server.environment.redactor());
        if message.is_empty() {
            message = "the tool reported an error without a message".to_owned();
        }

        // The official SDKs turn any exception into such a result, however far the tool had come.
        if self.options.harmless.tool_errors {
            NotApplied(message)
        } else {
            Unknown(message)
        }
    }
}
