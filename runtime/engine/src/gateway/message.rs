//! The messages of a conversation with a model.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_contracts::file::FileRef;

use crate::serialization::{group_unit_variants, is_default};

/// One message of a conversation with a model.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Message {
    /// The author of the message.
    pub role: Role,
    /// The text of the message.
    pub content: String,
    /// The files that go with the text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<FileRef>,
    /// The tools that the model calls in this message.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The id of the call whose result this message is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// Whether that call has failed.
    #[serde(skip_serializing_if = "is_default")]
    pub is_error: bool,
    /// The model's turn in its provider's own form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub native: Option<NativeTurn>,
}

impl Message {
    /// Tells the model why it is not shown a file that the message names.
    pub fn note_missing_file(&mut self, file: &FileRef, cause: &str) {
        let name = Value::from(file.name.as_str());
        self.content += &format!("\n\nThe file {name} cannot be shown: {cause}");
    }
}

/// The author of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(transform = group_unit_variants(&[]))]
pub enum Role {
    /// The message is the system prompt.
    System,
    /// The message is a step's input, or a request to repair an answer.
    User,
    /// The model wrote the message.
    Assistant,
    /// The message is the result of a tool call.
    Tool,
}

impl Role {
    /// Returns a message from this author that has only text.
    pub fn message(self, content: impl Into<String>) -> Message {
        Message {
            role: self,
            content: content.into(),
            attachments: Vec::new(),
            tool_calls: Vec::new(),
            tool_call_id: None,
            is_error: false,
            native: None,
        }
    }
}

/// A model's request to call a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    /// The id that the call's result refers to.
    pub id: String,
    /// The name of the tool.
    pub name: String,
    /// The arguments as the model wrote them, which may not be JSON.
    pub arguments: String,
}

/// A turn in its provider's own form, with its reasoning and signatures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Native")]
pub struct NativeTurn {
    /// The model that wrote the turn. Only that model can be sent the turn again.
    pub author: String,
    /// The turn as the provider sent it.
    pub turn: Value,
}
