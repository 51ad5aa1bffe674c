//! Skills that are not written as a contract: a plain SKILL.md, and the turn of a `prompt` step.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Definition, SkillId, Terms};
use crate::{Digest, Schema};

const ARGUMENTS: &str = "$ARGUMENTS";

/// Something that went into a prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContextSource {
    pub name: String,
    /// A file, a folder or a capability.
    pub source: String,
    pub digest: Digest,
    /// Of the repository that it was fetched from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

impl ContextSource {
    pub fn of(name: &str, source: &str, text: &str) -> Self {
        Self {
            name: name.to_owned(),
            source: source.to_owned(),
            digest: Digest::of(&text.into()),
            commit: None,
        }
    }
}

/// With this, the user's turn is the input's `task` as it stands, and not JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Composed {
    pub opening: Opening,
    /// The earlier turns of a chat: a message and its answer.
    pub history: Vec<(String, String)>,
    pub sources: Vec<ContextSource>,
    /// The answer is the output's `text` as it stands.
    pub answers_in_text: bool,
    /// Absent unless the model is told of skills that it may load.
    pub loadable: Option<Loadable>,
}

/// What the `Skill` tool may reach beside the project's own skills.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Loadable {
    pub with_home: bool,
    /// Each @skills address, with another name that the model knows it by.
    pub addresses: Vec<(String, String)>,
}

/// What a message's references put before it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Opening {
    pub preface: String,
    pub invocation: Option<Invocation>,
}

/// The skill that a message starts with, as `/name`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub name: String,
    pub body: String,
}

impl Opening {
    pub fn around(&self, message: &str) -> String {
        let Some(Invocation { name, body }) = &self.invocation else {
            return format!("{}{message}", self.preface);
        };
        let turn = match message
            .trim()
            .split_once(char::is_whitespace)
            .map_or("", |(_, rest)| rest.trim())
        {
            arguments if body.contains(ARGUMENTS) => body.replace(ARGUMENTS, arguments),
            "" => body.clone(),
            arguments => format!("{body}\n\nArguments:\n{arguments}"),
        };
        format!("{}[skill: {name}]\n{turn}", self.preface)
    }
}

/// The schema of an object with one required string.
pub fn text_schema(property: &str) -> Value {
    json!({"type": "object", "required": [property], "properties": {property: {"type": "string"}}})
}

impl Definition {
    /// From `{task}` to `{text}`, unless an `output_schema` asks for JSON.
    pub fn composed(
        id: SkillId,
        terms: Terms,
        instructions: String,
        output_schema: Option<Schema>,
        composed: Composed,
    ) -> Option<Self> {
        Some(Self {
            composed: Some(Box::new(Composed {
                answers_in_text: output_schema.is_none(),
                ..composed
            })),
            input_schema: Schema::new(text_schema("task")).ok()?,
            output_schema: output_schema.or_else(|| Schema::new(text_schema("text")).ok())?,
            prompt: None,
            examples: Vec::new(),
            context: Default::default(),
            id,
            terms,
            instructions,
        })
    }
}
