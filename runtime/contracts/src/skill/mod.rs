//! Skills: a contract, and the instructions that fulfil it.

mod change;
mod composed;
mod descriptor;
mod id;
mod instructions;
mod package;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::change::{Bump, Change, changes, line};
pub use self::composed::{Composed, ContextSource, Invocation, Loadable, Opening, text_schema};
pub use self::descriptor::{Descriptor, Listing};
pub use self::id::{SkillId, SkillRef, dotted_name, parse_version};
use crate::yaml::{Node, Read};
use crate::{Digest, Excerpt, Schema, Source, Span, Version};

/// The file names that make a folder a skill.
pub const DESCRIPTOR_NAMES: &[&str] = &["skill.yaml", "skill.yml", "skill.json"];

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Risk {
    #[default]
    ReadOnly,
    Write,
    Destructive,
}

impl Risk {
    pub const WORDS: &[(&str, Self)] = &[
        ("read_only", Self::ReadOnly),
        ("write", Self::Write),
        ("destructive", Self::Destructive),
    ];

    pub fn read(node: &Node) -> Read<Self> {
        node.word("risk", Self::WORDS)
    }
}

impl std::str::FromStr for Risk {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::read(&Node::from_json(&text.into(), &Source::new("", "").whole()))
            .map_err(|error| error.help.unwrap_or(error.message))
    }
}

impl std::fmt::Display for Risk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(Self::WORDS[*self as usize].0)
    }
}

/// One version of a skill, whole.
#[derive(Clone, Debug)]
pub struct Skill {
    pub version: Version,
    pub digest: Digest,
    pub definition: Definition,
    /// The descriptor, for pointing at its keys.
    pub written: Node,
    pub prompt: Option<Excerpt>,
}

/// All that shapes a skill's behaviour, with every file read in. Runs store it under its digest.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Definition {
    pub id: SkillId,
    #[serde(flatten)]
    pub terms: Terms,
    #[schemars(with = "Value")]
    pub input_schema: Schema,
    #[schemars(with = "Value")]
    pub output_schema: Schema,
    pub instructions: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<Example>,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub context: IndexMap<String, Context>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    pub composed: Option<Box<Composed>>,
}

/// The part of a contract that a descriptor states without another file.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Terms {
    pub description: Option<String>,
    pub risk: Risk,
    pub required_capabilities: Vec<String>,
    pub requires_approval: Vec<String>,
    pub tools: Option<Vec<String>>,
    pub model_features: Vec<String>,
    pub cost_hint: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Example {
    pub input: Value,
    pub output: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Context {
    File {
        file: String,
        text: String,
    },
    /// `with` holds expressions over the skill's input.
    Call {
        call: String,
        with: Value,
    },
}

impl Skill {
    /// One that has no descriptor, and so the version 0.0.0.
    pub fn unversioned(definition: Definition, place: &Span) -> Self {
        let (version, written) = (Version::new(0, 0, 0), Node::from_json(&json!({}), place));
        Self {
            version,
            digest: definition.digest(),
            definition,
            written,
            prompt: None,
        }
    }

    /// A skill as a run or the registry stored it.
    pub fn restore(version: Version, digest: Digest, stored: &Value) -> serde_json::Result<Self> {
        let definition = Definition::deserialize(stored)?;
        let name = format!("{}@{version}", definition.id);
        let written = Node::from_json(
            stored,
            &Source::stored(format!("{name} (stored)"), &name).whole(),
        );
        let prompt = definition
            .prompt
            .as_ref()
            .map(|text| Excerpt::of(&Source::stored(format!("{name} (stored prompt)"), text)));
        Ok(Self {
            version,
            digest,
            definition,
            written,
            prompt,
        })
    }

    pub fn id(&self) -> &SkillId {
        &self.definition.id
    }

    /// Where the descriptor gives `key`.
    pub fn place(&self, key: &str) -> &Span {
        self.written
            .entry(key)
            .map_or(&self.written.span, |entry| &entry.key)
    }
}

impl std::fmt::Display for Skill {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}@{}", self.id(), self.version)
    }
}

impl Definition {
    pub fn to_json(&self) -> Value {
        json!(self)
    }

    /// A model sees properties, examples and context in the order written, so that order counts.
    fn digest(&self) -> Digest {
        let properties: Vec<Vec<&str>> = [&self.input_schema, &self.output_schema]
            .iter()
            .flat_map(|schema| schema.root().descendants())
            .map(|place| {
                place
                    .named("properties")
                    .into_iter()
                    .map(|(name, _)| name)
                    .collect::<Vec<_>>()
            })
            .filter(|names| names.len() > 1)
            .collect();
        let context: Vec<_> = self.context.keys().collect();
        Digest::of(&json!([
            self,
            properties,
            json!(self.examples).to_string(),
            context
        ]))
    }
}
