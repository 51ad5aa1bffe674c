//! An agent's command line as a model: the prompt on standard input, the answer on standard output.
//!
//! It is a gateway, and lives here because it is started as a command is.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use stipule_contracts::json;
use stipule_engine::capability::{CallError, Envelope};
use stipule_engine::gateway::{ErrorClass, GatewayError, Message, Reply, Request, Role, ToolCall};
use stipule_engine::{FailureKind, Gateway};

use crate::{Charset, Environment, Program};

/// The one key of a reply that calls tools.
const CALLS: &str = "$calls";

pub struct Agent {
    pub program: Program,
    pub environment: Arc<Environment>,
    pub timeout: Duration,
}

#[async_trait]
impl Gateway for Agent {
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError> {
        let prompt = prompt(request);
        let running = self.program.run(
            &self.environment,
            &Value::Null,
            Envelope::default(),
            &prompt,
        );
        let late = |_| {
            GatewayError::passing(format!(
                "its command did not end within {:?}; its `timeout` can be raised",
                self.timeout
            ))
            .of_kind(FailureKind::Timeout)
        };
        let ended = tokio::time::timeout(self.timeout, running)
            .await
            .map_err(late)?
            .map_err(unusable)?;
        if !ended.status.success() {
            return Err(GatewayError::passing(format!(
                "its command ended with {}: {}",
                ended.status, ended.complaint
            )));
        }
        let text = Charset::utf8()
            .decode_lossy(&ended.printed)
            .trim()
            .to_owned();
        let tool_calls = if request.tools.is_empty() {
            Vec::new()
        } else {
            calls(&text, request.messages.len())
        };
        Ok(Reply {
            text: if tool_calls.is_empty() {
                text
            } else {
                String::new()
            },
            tool_calls,
            ..Reply::default()
        })
    }

    async fn probe(&self) -> Result<String, GatewayError> {
        self.program.find(&self.environment).map_err(unusable)
    }
}

fn unusable(error: CallError) -> GatewayError {
    GatewayError {
        outlook: ErrorClass::Exhausted,
        ..GatewayError::mistaken(error.to_string())
    }
}

/// A command has no roles. What came before the last question is JSON, so that none of it can pass
/// for a heading.
fn prompt(request: &Request) -> String {
    let mut parts = vec![request.system.clone()];
    if !request.tools.is_empty() && !request.is_repair {
        let form = json!({CALLS: [{"name": "NAME", "arguments": {}}]});
        parts.push(format!(
            "# Tools\n\nTo call any of these, answer with only {form}. You will be asked again, with the results.\n\n{}",
            json!(request.tools)
        ));
    }
    let (earlier, last) = match request.messages.split_last() {
        Some((
            Message {
                role: Role::User,
                content,
                ..
            },
            earlier,
        )) => (earlier, content.as_str()),
        _ => (request.messages.as_slice(), "Go on from those results."),
    };
    if !earlier.is_empty() {
        let lines: Vec<_> = earlier
            .iter()
            .map(|message| {
                json!(Message {
                    native: None,
                    ..message.clone()
                })
                .to_string()
            })
            .collect();
        parts.push(format!("# The conversation so far\n\n{}", lines.join("\n")));
    }
    parts.push(format!("# Task\n\n{last}\n"));
    parts.join("\n\n")
}

fn calls(text: &str, turn: usize) -> Vec<ToolCall> {
    let bare = text.trim_start_matches("```json").trim_matches('`');
    let call = |(index, call): (usize, &Value)| ToolCall {
        id: format!("call_{turn}_{index}"),
        name: json::to_text(&call["name"]).into_owned(),
        arguments: call
            .get("arguments")
            .map(|it| json::to_text(it).into_owned())
            .unwrap_or_default(),
    };
    json::parse(bare).unwrap_or_default()[CALLS]
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .map(call)
        .collect()
}
