//! Uses a program as a model, with the prompt on standard input and the answer on standard output.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use stipule_engine::gateway::{ErrorClass, GatewayError, Message, Reply, Request, Role, ToolCall};
use stipule_engine::{FailureKind, Gateway};
use stipule_source::json;
use stipule_support::Redactor;
use stipule_support::process::{self, CommandTemplate, Output};
use tokio::time::timeout;

use crate::files::{FileCopies, FileFeatures};
use crate::protocol::fields::items;

/// The only key of an answer that calls tools.
const CALLS_KEY: &str = "$calls";

/// The gateway to an agent's command line. It starts the program once for each turn.
pub struct CommandGateway {
    command: Box<dyn CommandTemplate>,
    redactor: Redactor,
    timeout: Duration,
    file_features: FileFeatures,
}

impl CommandGateway {
    /// Makes a gateway whose program has `timeout` for each turn.
    ///
    /// `redactor` is applied only to the output that an error quotes, so the gateway must still be
    /// sealed.
    pub fn new(
        command: impl CommandTemplate + 'static,
        redactor: Redactor,
        timeout: Duration,
    ) -> Self {
        Self {
            command: Box::new(command),
            redactor,
            timeout,
            file_features: FileFeatures::default(),
        }
    }

    /// Lets the program have these kinds of file. It is given the path of a copy of each.
    pub fn with_file_features(mut self, file_features: FileFeatures) -> Self {
        self.file_features = file_features;
        self
    }

    async fn run(&self, prompt: &str) -> Result<Output, GatewayError> {
        let command = self.command.render().map_err(unusable)?;

        let Ok(result) = timeout(self.timeout, command.run(prompt)).await else {
            let message = format!(
                "its command did not finish within {:?}; raise the model's `timeout` if it needs \
                 longer",
                self.timeout
            );
            return Err(GatewayError::passing(message).with_kind(FailureKind::Timeout));
        };
        let output = result.map_err(|error| unusable(error.to_string()))?;

        if !output.status.success() {
            return Err(GatewayError::passing(format!(
                "its command ended with {}: {}",
                output.status,
                output.error_excerpt(&self.redactor)
            )));
        }
        Ok(output)
    }
}

#[async_trait]
impl Gateway for CommandGateway {
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError> {
        let copies = FileCopies::write(request)
            .await
            .map_err(|error| unusable(format!("its files cannot be written: {error}")))?;
        let output = self.run(&render_prompt(request, copies.as_ref())).await?;
        let (printed, _, _) = encoding_rs::UTF_8.decode(&output.stdout);
        let answer = printed.trim();

        let mut reply = Reply::default();
        if !request.tools.is_empty() {
            reply.tool_calls = parse_tool_calls(answer, request.messages.len());
        }
        if reply.tool_calls.is_empty() {
            reply.text = answer.to_owned();
        }
        Ok(reply)
    }

    fn accepts(&self, media_type: &str) -> bool {
        self.file_features.cover(media_type)
    }

    async fn probe(&self) -> Result<String, GatewayError> {
        let program = self.command.program().map_err(unusable)?;
        process::probe(program, self.command.folder())
            .await
            .map_err(|problem| unusable(problem).with_advice(process::INSTALL_ADVICE))
    }
}

/// Returns an error for which a retry is of no use, but a fallback model may be.
fn unusable(message: String) -> GatewayError {
    let mut error = GatewayError::mistaken(message);
    error.class = ErrorClass::Exhausted;
    error
}

/// Writes a request as one text, since a command has no roles.
///
/// The messages before the last question are JSON, so that nothing in them can pass for a heading.
fn render_prompt(request: &Request, copies: Option<&FileCopies>) -> String {
    let mut sections = vec![request.system.clone()];

    if !request.tools.is_empty() && !request.is_repair {
        let form = json!({CALLS_KEY: [{"name": "NAME", "arguments": {}}]});
        sections.push(format!(
            "# Tools\n\nTo call any of these, answer with only {form}. You will be asked again, \
             with the results.\n\n{}",
            json!(request.tools)
        ));
    }

    if let Some(copies) = copies {
        sections.push(copies.prompt_section.clone());
    }

    let mut history = request.messages.as_slice();
    let mut task = "Go on from those results.";
    if let Some((last, earlier)) = history.split_last()
        && last.role == Role::User
    {
        history = earlier;
        task = &last.content;
    }

    if !history.is_empty() {
        let lines: Vec<_> = history.iter().map(history_line).collect();
        sections.push(format!("# The conversation so far\n\n{}", lines.join("\n")));
    }
    sections.push(format!("# Task\n\n{task}\n"));
    sections.join("\n\n")
}

fn history_line(message: &Message) -> String {
    let mut message = message.clone();
    message.native = None;
    json!(message).to_string()
}

/// Returns the calls in an answer, or none if it is an ordinary one. `turn` makes their ids unique.
fn parse_tool_calls(answer: &str, turn: usize) -> Vec<ToolCall> {
    let unfenced = answer.trim_start_matches("```json").trim_matches('`');
    let document: Value = json::parse(unfenced).unwrap_or_default();

    let mut calls = Vec::new();
    for (index, call) in items(&document[CALLS_KEY]).iter().enumerate() {
        let arguments = call.get("arguments").map(json::to_text).unwrap_or_default();
        calls.push(ToolCall {
            id: format!("call_{turn}_{index}"),
            name: json::to_text(&call["name"]).into_owned(),
            arguments: arguments.into_owned(),
        });
    }
    calls
}
