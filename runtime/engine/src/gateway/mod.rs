//! The trait that a model adapter implements, with its requests, replies and errors.

mod context;
mod error;
mod message;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_contracts::file::FileRef;
use stipule_contracts::{Digest, Schema};

pub use self::context::{DeltaSink, DeltaSource, TurnContext};
pub use self::error::{ErrorClass, GatewayError};
pub use self::message::{Message, NativeTurn, Role, ToolCall};
use crate::serialization::{group_unit_variants, is_default};

/// An adapter for one provider's protocol.
///
/// A gateway tries once, and does not validate the answer. The engine retries, falls back to other
/// models, and asks for repairs.
#[async_trait]
pub trait Gateway: Send + Sync {
    /// Asks the model for one turn. Dropping the future abandons the turn.
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError>;

    /// Returns whether the gateway can send a file of this media type to its model.
    ///
    /// The engine puts the text of any other file into its message, or else fails the turn. So a
    /// gateway never has to drop a file. It is not asked about text files.
    fn accepts(&self, _media_type: &str) -> bool {
        false
    }

    /// Checks whether a turn could be taken, without spending a token. Returns what it has found.
    async fn probe(&self) -> Result<String, GatewayError> {
        Ok("it was not checked, because its gateway has no check".to_owned())
    }
}

/// Everything that a model is given for one turn.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The system prompt.
    pub system: String,
    /// The conversation. It starts with a user's message, and ends with a user's message, a tool's
    /// result, or a turn that is paused.
    pub messages: Vec<Message>,
    /// The bytes of the messages' attachments, by their digests.
    pub files: HashMap<Digest, Arc<Vec<u8>>>,
    /// The schema that the answer must fit. Without one, the answer is plain text.
    pub schema: Option<Schema>,
    /// The tools that the model may call.
    pub tools: Vec<Tool>,
    /// Whether the model gave an invalid answer, and is to answer again without calling a tool.
    pub is_repair: bool,
    /// The start of the conversation that a provider can cache.
    pub prefix: Prefix,
    /// Which turn this is, and where its text can be streamed. The model is not shown it.
    pub context: TurnContext,
}

impl Request {
    /// Returns the files of all messages, in order.
    pub fn attachments(&self) -> impl Iterator<Item = &FileRef> {
        self.messages
            .iter()
            .flat_map(|message| &message.attachments)
    }
}

/// The start of a conversation that is the same for every input, as the system prompt and the tools
/// are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prefix {
    /// The number of whole messages in the prefix.
    pub messages: usize,
    /// The number of bytes of the next message that belong to the prefix too.
    pub bytes: usize,
}

/// A capability as it is described to a model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tool {
    /// The name by which the model calls the tool.
    pub name: String,
    /// What the tool does.
    pub description: Option<String>,
    /// The JSON Schema of the tool's arguments.
    pub parameters: Value,
}

/// A model's response to one turn.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    /// The text that the model wrote.
    pub text: String,
    /// The tools that the model wants to have called.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// Why the model stopped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finish: Finish,
    /// The model that the provider says has answered.
    pub model: Option<String>,
    /// The tokens that the turn used, if the provider has reported them.
    pub tokens: Option<Tokens>,
    /// The turn's cost in US dollars. Only a few providers report it.
    #[serde(skip)]
    pub charge: Option<f64>,
    /// The turn in the provider's own form, if it has more to it than `text` and `tool_calls`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub native: Option<NativeTurn>,
}

impl Reply {
    /// Returns the reply as the assistant's message in a conversation.
    pub fn message(&self) -> Message {
        Message {
            tool_calls: self.tool_calls.clone(),
            native: self.native.clone(),
            ..Role::Assistant.message(&self.text)
        }
    }

    /// Returns whether the model has finished, and means its text as the answer.
    pub(crate) fn is_final(&self) -> bool {
        self.finish == Finish::Complete && self.tool_calls.is_empty()
    }
}

/// The reason why a model stopped writing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(transform = group_unit_variants(&["paused", "refused"]))]
pub enum Finish {
    /// The model finished its answer or its tool calls.
    #[default]
    Complete,
    /// The model reached the token limit.
    CutOff,
    /// The model has more to say. Its next reply is the whole turn, with this part in it.
    Paused,
    /// The model refused to answer. The text gives the reason, if the provider has one.
    Refused,
    /// The provider withdrew the reply, with this code. It is paid for, but none of it may be used.
    #[serde(rename = "spoiled")]
    Withdrawn(String),
}

/// The tokens that one turn used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tokens {
    /// All input tokens, including those that were read from a cache or written to one.
    pub input: u64,
    /// All output tokens, including those for reasoning.
    pub output: u64,
    /// The input tokens that were read from the provider's cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_read: u64,
    /// The input tokens that were written to the provider's cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write: u64,
    /// The part of `cache_write` that is kept for an hour, and not for minutes.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write_hour: u64,
    /// The output tokens that the model spent on reasoning.
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning: u64,
}
