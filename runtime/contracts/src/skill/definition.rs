//! The stored form of a skill, and its digest.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{BundledFile, Composed, Risk, SkillId};
use crate::{Digest, Schema};

/// All that shapes a skill's behaviour, with its instructions, schemas and context read in. Runs
/// store it under its digest.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Definition {
    /// The skill's id.
    pub id: SkillId,
    /// What the descriptor states by itself.
    #[serde(flatten)]
    pub metadata: SkillMetadata,
    /// The JSON Schema of the skill's input.
    #[schemars(with = "Value")]
    pub input_schema: Schema,
    /// The JSON Schema of the skill's output.
    #[schemars(with = "Value")]
    pub output_schema: Schema,
    /// What the model is told whatever the input is.
    pub instructions: String,
    /// The template that turns an input into the user's message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// The examples that the model is shown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<Example>,
    /// The files and calls whose results the model is given, by name.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub context: IndexMap<String, Context>,
    /// The other files of the skill's folder, by their paths. A store keeps their bytes apart.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, BundledFile>,
    /// How the prompt was composed. Only a skill that takes its task as text has this: a plain
    /// SKILL.md, a skill with `mode: text`, and the turn of a `prompt` step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    pub composed: Option<Box<Composed>>,
}

/// The part of a contract that a descriptor states without another file.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Terms")]
pub struct SkillMetadata {
    /// What the skill is for.
    pub description: Option<String>,
    /// How much harm the skill can do.
    pub risk: Risk,
    /// The capabilities that the skill may call.
    pub required_capabilities: Vec<String>,
    /// The required capabilities whose calls a person must approve.
    pub requires_approval: Vec<String>,
    /// The required capabilities that the model is offered as tools, if the skill lists them.
    pub tools: Option<Vec<String>>,
    /// The features that the skill's model must have.
    pub model_features: Vec<String>,
    /// How expensive the skill is: `low`, `medium` or `high`.
    pub cost_hint: Option<String>,
}

/// An input, and the output that it should get.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Example {
    /// The input, as the descriptor gives it.
    pub input: Value,
    /// The output for that input.
    pub output: Value,
}

/// Something that the model is given beside the input.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Context {
    /// The text of a file.
    File {
        /// The file's path, from the skill's folder.
        file: String,
        /// The file's text.
        text: String,
    },
    /// The result of a call.
    Call {
        /// The capability that is called.
        call: String,
        /// The arguments, which may hold expressions over the skill's input.
        with: Value,
    },
}

impl Definition {
    /// Makes the definition of a composed skill. It takes `{task}`, and gives `{text}` unless an
    /// `output_schema` asks for JSON.
    pub fn composed(
        id: SkillId,
        metadata: SkillMetadata,
        instructions: String,
        output_schema: Option<Schema>,
        mut composed: Composed,
    ) -> Option<Self> {
        composed.answers_in_text = output_schema.is_none();
        let output_schema = match output_schema {
            Some(schema) => schema,
            None => Schema::new(text_schema("text")).ok()?,
        };

        Some(Self {
            id,
            metadata,
            input_schema: Schema::new(text_schema("task")).ok()?,
            output_schema,
            instructions,
            prompt: None,
            examples: Vec::new(),
            context: IndexMap::new(),
            files: BTreeMap::new(),
            composed: Some(Box::new(composed)),
        })
    }

    /// Returns the definition as it is stored.
    pub fn to_json(&self) -> Value {
        json!(self)
    }

    /// Computes the digest that the definition is stored under.
    ///
    /// A digest ignores the order of keys. But a model sees properties, examples and context in the
    /// order in which they are written, so that order is added.
    pub(super) fn digest(&self) -> Digest {
        let mut property_order = property_names(&self.input_schema);
        property_order.extend(property_names(&self.output_schema));
        let examples_as_text = json!(self.examples).to_string();
        let context_order: Vec<_> = self.context.keys().collect();

        let content = json!([self, property_order, examples_as_text, context_order]);
        Digest::of(&content)
    }
}

/// Returns the names under each `properties` of a schema that has more than one.
fn property_names(schema: &Schema) -> Vec<Vec<&str>> {
    let mut lists = Vec::new();
    for place in schema.root().descendants() {
        let properties = place.named("properties");
        if properties.len() > 1 {
            lists.push(properties.into_iter().map(|(name, _)| name).collect());
        }
    }
    lists
}

/// Returns the schema of an object with one required string.
pub fn text_schema(property: &str) -> Value {
    json!({
        "type": "object",
        "required": [property],
        "properties": {property: {"type": "string"}},
    })
}
