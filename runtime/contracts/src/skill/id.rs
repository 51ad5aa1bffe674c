//! The ids of skills, and references to a range of a skill's versions.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use semver::{Version, VersionReq};
use serde::{Deserialize, Serialize};

use super::parse_version;

const MAX_NAME_BYTES: usize = 128;

/// Validates the name of a skill or a capability, which is words joined by dots, and returns it.
pub fn dotted_name(text: &str) -> Result<&str, String> {
    if text.len() <= MAX_NAME_BYTES && text.split('.').all(is_word) {
        return Ok(text);
    }
    Err(format!(
        "`{text}` is not a valid name: use letters, digits, `_` and `-`, with dots between words"
    ))
}

fn is_word(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    !text.is_empty() && text.chars().all(is_allowed)
}

/// The name of a skill, which all of its versions share.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct SkillId(Arc<str>);

impl SkillId {
    /// Makes the id of a plain skill. It is whatever the SKILL.md says, and is not validated.
    pub fn plain(name: &str) -> Self {
        Self(name.into())
    }

    /// Returns the id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for SkillId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        dotted_name(text).map(|name| Self(name.into()))
    }
}

impl AsRef<str> for SkillId {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for SkillId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A reference to a skill, written as `id` or as `id@range` with a range in Cargo's syntax.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SkillRef {
    /// The skill.
    pub id: SkillId,
    /// The versions that will do. Without a range, any will.
    pub range: Option<VersionReq>,
}

impl SkillRef {
    /// Parses a reference from the command line. There `id@2.1.0` means that very version, where
    /// Cargo's syntax would admit later ones.
    pub fn exact_or_range(text: &str) -> Result<Self, String> {
        if let Some((id, version)) = text.split_once('@')
            && version.contains('.')
            && let Ok(version) = parse_version(version)
        {
            return format!("{id}@={version}").parse();
        }
        text.parse()
    }

    /// Returns whether a version is in the range.
    pub fn admits(&self, version: &Version) -> bool {
        match &self.range {
            Some(range) => range.matches(version),
            None => true,
        }
    }
}

impl FromStr for SkillRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((id, range)) = text.split_once('@') else {
            return Ok(Self {
                id: parse_referenced_id(text)?,
                range: None,
            });
        };

        let Ok(range) = range.parse() else {
            return Err(format!(
                "`{range}` is not a version range such as `^2`, `~2.1` or `=2.1.0`"
            ));
        };
        Ok(Self {
            id: parse_referenced_id(id.trim_end())?,
            range: Some(range),
        })
    }
}

/// Parses the id in a reference. That may be a plain skill's, which can be almost any text that
/// does not look like an expression.
fn parse_referenced_id(text: &str) -> Result<SkillId, String> {
    let could_be_plain = text.starts_with(char::is_alphanumeric)
        && !text.contains(|c: char| c.is_control() || "${}".contains(c));
    if could_be_plain {
        Ok(SkillId::plain(text))
    } else {
        text.parse()
    }
}

impl fmt::Display for SkillRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.range {
            Some(range) => write!(f, "{}@{range}", self.id),
            None => self.id.fmt(f),
        }
    }
}
