//! The way to a model.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use stipule_contracts::Schema;

/// One provider's protocol. It retries what is worth retrying, and judges no answer.
#[async_trait]
pub trait Gateway: Send + Sync {
    /// Takes one turn. Dropping the future abandons it.
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError>;
}

#[derive(Clone, Debug)]
pub struct Request {
    pub system: String,
    /// They start with the user's, and end with that or a tool's.
    pub messages: Vec<Message>,
    /// The shape that the answer must have.
    pub schema: Schema,
    pub tools: Vec<Tool>,
    /// The model has tried to answer, and is to answer again without calling a tool.
    pub is_repair: bool,
}

#[derive(Clone, Debug)]
pub struct Tool {
    pub name: String,
    pub description: Option<String>,
    /// The JSON Schema of its arguments.
    pub parameters: serde_json::Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Message {
    pub role: Role,
    pub content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The call that a tool's message answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
}

impl Role {
    pub fn says(self, content: impl Into<String>) -> Message {
        Message { role: self, content: content.into(), tool_calls: Vec::new(), tool_call_id: None }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "crate::event::is_default")]
    pub finish: Finish,
    /// The model that the provider says has answered.
    pub model: Option<String>,
    /// Absent if the provider did not say.
    pub tokens: Option<Tokens>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    #[default]
    Complete,
    CutOff,
    Refused,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    /// Cached ones included.
    pub input: u64,
    /// Reasoning included.
    pub output: u64,
    #[serde(default, skip_serializing_if = "crate::event::is_default")]
    pub cache_read: u64,
}

/// Its text is stored and shown, so it must hold no credential.
#[derive(Clone, Debug, thiserror::Error)]
pub enum GatewayError {
    #[error("{0}")]
    Provider(String),
    #[error("{0}")]
    Timeout(String),
    /// The request or the reply is too large.
    #[error("{0}")]
    Limit(String),
}
