//! What is stored for a skill that is not written as a contract: a plain SKILL.md, or the turn of a
//! `prompt` step.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SkillId;
use crate::Digest;

/// The placeholder in a skill's body for the words that follow `/name`.
const ARGUMENTS: &str = "$ARGUMENTS";

/// Something that went into a prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContextSource {
    /// The name that it has in the prompt.
    pub name: String,
    /// The file, folder or capability that it came from.
    pub source: String,
    /// The digest of its content.
    pub digest: Digest,
    /// The commit of the repository that it was fetched from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

impl ContextSource {
    /// Describes a text that was not fetched from a repository.
    pub fn of(name: &str, source: &str, text: &str) -> Self {
        Self {
            name: name.to_owned(),
            source: source.to_owned(),
            digest: Digest::of(&text.into()),
            commit: None,
        }
    }
}

/// How a skill's prompt was composed. The user's message of such a skill is the input's `task` as
/// plain text, and not JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Composed {
    /// What is put before the user's message.
    #[serde(rename = "opening")]
    pub prefix: MessagePrefix,
    /// The earlier turns of a chat, each as a message and its answer.
    pub history: Vec<(String, String)>,
    /// What went into the prompt.
    pub sources: Vec<ContextSource>,
    /// Whether the model's answer is taken as the output's `text`, and not parsed as JSON.
    pub answers_in_text: bool,
    /// The skills that the model may load, if it is told of any.
    pub loadable: Option<LoadableSkills>,
    /// The skills that the message names, from which `prefix` was made.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mentions: Vec<Mention>,
    /// All that is above the body in the SKILL.md of a versioned skill. Its address sends that too.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub frontmatter: String,
}

/// A skill that a message names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mention {
    /// The name or the address that the model knows it by.
    pub name: String,
    /// The id that it is resolved by. A collection of @skills has none.
    pub id: Option<SkillId>,
    /// The digest of the version that the prefix was made from.
    pub digest: Option<Digest>,
    /// How it is named.
    pub kind: MentionKind,
}

/// The ways in which a message names a skill.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MentionKind {
    /// The skill's instructions come before the message, as for `$name`.
    Named,
    /// The skill's instructions take the place of the message, as for `/name`.
    Invoked,
    /// The skill's whole SKILL.md comes before the message, as for an address with versions.
    Addressed,
    /// This text comes before the message, as for an address without versions.
    Quoted(String),
    /// An earlier message of the chat has named it, so only its files are needed.
    Earlier,
}

/// What the `Skill` tool may load beside the project's own skills.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadableSkills {
    /// Whether it may load the skills in the user's home folder.
    pub with_home: bool,
    /// Each @skills address, with another name that the model knows it by.
    pub addresses: Vec<(String, String)>,
    /// The patterns that a name must match, if the step narrows its catalog.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patterns: Option<Vec<String>>,
}

/// The text that a message's references put before it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MessagePrefix {
    /// The text that comes first.
    pub preface: String,
    /// The skill that the message invokes, if it starts with `/name`.
    pub invocation: Option<Invocation>,
}

/// The skill that a message starts with, as `/name`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invocation {
    /// The skill's name.
    pub name: String,
    /// The skill's instructions, which take the place of the message.
    pub body: String,
}

impl MessagePrefix {
    /// Adds a skill that the message names. `body` is the instructions of the version that it gets.
    pub fn add(&mut self, mention: &Mention, body: &str) {
        let name = &mention.name;
        let text = match &mention.kind {
            MentionKind::Named | MentionKind::Addressed => body,
            MentionKind::Quoted(text) => text,
            MentionKind::Earlier => return,
            MentionKind::Invoked => {
                self.invocation = Some(Invocation {
                    name: name.clone(),
                    body: body.to_owned(),
                });
                return;
            }
        };
        self.preface += &format!("[skill: {name}]\n{}\n\n", text.trim_end());
    }

    /// Returns the text that the model gets for a message.
    pub fn apply(&self, message: &str) -> String {
        let preface = &self.preface;
        match &self.invocation {
            Some(invocation) => {
                let expanded = invocation.expand(message);
                format!("{preface}[skill: {}]\n{expanded}", invocation.name)
            }
            None => format!("{preface}{message}"),
        }
    }
}

impl Invocation {
    /// Returns the skill's body with the words that follow `/name` in the message.
    fn expand(&self, message: &str) -> String {
        let arguments = match message.trim().split_once(char::is_whitespace) {
            Some((_name, rest)) => rest.trim(),
            None => "",
        };

        match fill_arguments(&self.body, arguments) {
            Some(filled) => filled,
            None if arguments.is_empty() => self.body.clone(),
            None => format!("{}\n\nArguments:\n{arguments}", self.body),
        }
    }
}

/// Replaces `$ARGUMENTS` with the arguments, and `$ARGUMENTS[0]` with their first word. Returns
/// nothing if the body has no such placeholder.
pub fn fill_arguments(body: &str, arguments: &str) -> Option<String> {
    let (start, rest) = body.split_once(ARGUMENTS)?;

    let mut filled = start.to_owned();
    for after_placeholder in rest.split(ARGUMENTS) {
        match leading_index(after_placeholder) {
            Some((index, after_index)) => {
                filled += arguments.split_whitespace().nth(index).unwrap_or_default();
                filled += after_index;
            }
            None => {
                filled += arguments;
                filled += after_placeholder;
            }
        }
    }
    Some(filled)
}

/// Returns the `N` of a text that starts with `[N]`, and the rest of the text.
fn leading_index(text: &str) -> Option<(usize, &str)> {
    let (digits, rest) = text.strip_prefix('[')?.split_once(']')?;
    Some((digits.parse().ok()?, rest))
}
