//! Skills: a contract, and the instructions that fulfil it.
//!
//! A skill's folder is read in two steps. A [`Descriptor`] is only its `skill.yaml`, which is
//! enough to list and choose skills. [`Descriptor::load`] reads the other files, and gives a
//! [`Skill`]. The skill's [`Definition`] is what a run stores.

mod bundle;
mod change;
mod composed;
mod definition;
mod descriptor;
mod diff;
mod id;
mod instructions;
mod package;
mod risk;
mod schema_change;
mod version;

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use stipule_source::yaml::Node;
use stipule_source::{Excerpt, Source, Span};

pub use self::bundle::{Bundle, BundleSource, BundledFile, FileContents};
pub use self::change::Change;
pub use self::composed::{
    Composed, ContextSource, Invocation, LoadableSkills, Mention, MentionKind, MessagePrefix,
    fill_arguments,
};
pub use self::definition::{Context, Definition, Example, SkillMetadata, text_schema};
pub use self::descriptor::{Descriptor, Listing};
pub use self::diff::changes;
pub use self::id::{SkillId, SkillRef, dotted_name};
pub use self::risk::Risk;
pub use self::version::{Bump, parse_version, release_line};
use crate::{Digest, Version};

/// The file names that make a folder a skill.
pub const DESCRIPTOR_NAMES: &[&str] = &["skill.yaml", "skill.yml", "skill.json"];

/// One version of a skill, with all of its files read.
#[derive(Clone, Debug)]
pub struct Skill {
    /// The version that the descriptor states.
    pub version: Version,
    /// The digest of the definition.
    pub digest: Digest,
    /// All that shapes the skill's behaviour.
    pub definition: Definition,
    /// The descriptor as it was written, so that a diagnostic can point at its keys.
    pub descriptor: Node,
    /// The prompt's template and where it was written, if the skill has one.
    pub prompt: Option<Excerpt>,
    /// The bytes of the definition's `files`. A skill that comes from a store has none, since they
    /// are read from the store when they are asked for.
    pub contents: Arc<FileContents>,
}

impl Skill {
    /// Makes a skill that has no descriptor, and so has the version 0.0.0. Diagnostics about it
    /// point at `span`.
    pub fn unversioned(definition: Definition, span: &Span) -> Self {
        Self {
            version: Version::new(0, 0, 0),
            digest: definition.digest(),
            definition,
            descriptor: Node::from_json(&json!({}), span),
            prompt: None,
            contents: Arc::default(),
        }
    }

    /// Makes a skill of a SKILL.md that has no descriptor, and the other files of its folder.
    pub fn plain(mut definition: Definition, bundle: Bundle, span: &Span) -> Self {
        definition.files = bundle.files;
        Self {
            contents: Arc::new(bundle.contents),
            ..Self::unversioned(definition, span)
        }
    }

    /// Returns whether the skill has no descriptor, and so no version of its own.
    pub fn is_unversioned(&self) -> bool {
        self.definition.composed.is_some() && self.version == Version::new(0, 0, 0)
    }

    /// Restores a skill from the definition that a run or the registry has stored.
    pub fn restore(version: Version, digest: Digest, stored: &Value) -> serde_json::Result<Self> {
        let definition = Definition::deserialize(stored)?;
        let name = format!("{}@{version}", definition.id);

        let source = Source::stored(format!("{name} (stored)"), &name);
        let prompt = definition.prompt.as_ref().map(|template| {
            let source = Source::stored(format!("{name} (stored prompt)"), template);
            Excerpt::of(&source)
        });

        Ok(Self {
            version,
            digest,
            definition,
            descriptor: Node::from_json(stored, &source.whole()),
            prompt,
            contents: Arc::default(),
        })
    }

    /// Returns the skill's id.
    pub fn id(&self) -> &SkillId {
        &self.definition.id
    }

    /// Returns the span of `key` in the descriptor, or of the whole descriptor if it lacks the key.
    pub fn span_of(&self, key: &str) -> &Span {
        match self.descriptor.entry(key) {
            Some(entry) => &entry.key,
            None => &self.descriptor.span,
        }
    }
}

impl fmt::Display for Skill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.id(), self.version)
    }
}
