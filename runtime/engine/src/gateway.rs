//! The way to a model.

use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_contracts::Schema;

use crate::FailureKind;
use crate::event::is_default;

/// One provider's protocol. It tries once, and judges no answer.
#[async_trait]
pub trait Gateway: Send + Sync {
    /// Takes one turn. Dropping the future abandons it.
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError>;

    /// Finds out, without spending a token, whether a turn could be taken. Says what it has found.
    async fn probe(&self) -> Result<String, GatewayError> {
        Ok("it has no check of its own".to_owned())
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub system: String,
    /// They start with the user's, and end with that, a tool's, or a turn that is paused.
    pub messages: Vec<Message>,
    /// The shape that the answer must have. Without one, it is plain text.
    pub schema: Option<Schema>,
    pub tools: Vec<Tool>,
    /// The model has tried to answer, and is to answer again without calling a tool.
    pub is_repair: bool,
    pub prefix: Prefix,
}

/// What, after the system prompt and the tools, is the same whatever the input. Providers can cache
/// it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prefix {
    pub messages: usize,
    /// Of the message after those.
    pub bytes: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    pub description: Option<String>,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Message {
    pub role: Role,
    pub content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The call that a tool's message answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// Whether that call has failed.
    #[serde(skip_serializing_if = "is_default")]
    pub is_error: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub native: Option<Native>,
}

/// A turn in its provider's own form, with its reasoning and signatures. Only its author can read
/// it again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Native {
    pub author: String,
    pub turn: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
}

impl Role {
    pub fn says(self, content: impl Into<String>) -> Message {
        let (tool_calls, tool_call_id, is_error, native) = Default::default();
        Message {
            role: self,
            content: content.into(),
            tool_calls,
            tool_call_id,
            is_error,
            native,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub finish: Finish,
    /// The model that the provider says has answered.
    pub model: Option<String>,
    /// Absent if the provider did not say.
    pub tokens: Option<Tokens>,
    /// In US dollars, from the few providers that say.
    #[serde(skip)]
    pub charge: Option<f64>,
    /// Absent if `text` and `tool_calls` are all that there is to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub native: Option<Native>,
}

impl Reply {
    pub fn message(&self) -> Message {
        Message {
            tool_calls: self.tool_calls.clone(),
            native: self.native.clone(),
            ..Role::Assistant.says(&self.text)
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    #[default]
    Complete,
    CutOff,
    /// The model has more to say. Its next reply is the whole turn, with this part in it.
    Paused,
    /// The text says why, if the provider has.
    Refused,
    /// The provider disowns the reply, with this word. It is paid for, but none of it may be used.
    Spoiled(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tokens {
    /// Those read from a cache or written to one included.
    pub input: u64,
    /// Reasoning included.
    pub output: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub cache_read: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write: u64,
    /// Those of them that are kept for an hour, and not for minutes.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write_hour: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning: u64,
}

/// Its message is stored and shown, so it must hold no credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct GatewayError {
    pub kind: FailureKind,
    pub message: String,
    pub outlook: ErrorClass,
    /// Whether the request reached the provider, and its answer did not come back whole.
    pub is_unanswered: bool,
}

/// What could come of asking again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// The configuration is wrong, and somebody has to see that.
    Mistaken,
    /// The provider will not take this very request.
    Rejected,
    /// Waiting will not help, as with an empty account, but another model may.
    Exhausted,
    /// It may pass, perhaps after a wait that the provider has asked for.
    Passing(Option<Duration>),
    /// A rate limit was hit, and the provider does not say for how long.
    Throttled,
}

impl GatewayError {
    pub fn mistaken(message: impl Into<String>) -> Self {
        Self {
            kind: FailureKind::Provider,
            message: message.into(),
            outlook: ErrorClass::Mistaken,
            is_unanswered: false,
        }
    }

    pub fn passing(message: impl Into<String>) -> Self {
        Self {
            outlook: ErrorClass::Passing(None),
            ..Self::mistaken(message)
        }
    }

    /// Marks a request that was sent and whose answer was lost. Budgets count an estimate for it.
    pub fn unanswered(self) -> Self {
        Self {
            is_unanswered: true,
            ..self
        }
    }

    pub(crate) fn may_be_charged(&self) -> bool {
        self.is_unanswered || self.kind == FailureKind::Timeout
    }

    pub fn of_kind(self, kind: FailureKind) -> Self {
        Self { kind, ..self }
    }
}
