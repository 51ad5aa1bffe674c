//! How skills and their versions are named.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use semver::{Version, VersionReq};
use serde::{Deserialize, Serialize};

/// Checks the name of a skill or a capability: words joined by dots.
pub fn dotted_name(text: &str) -> Result<&str, String> {
    let is_word = |word: &str| {
        !word.is_empty()
            && word
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
    };
    if text.len() <= 128 && text.split('.').all(is_word) {
        return Ok(text);
    }
    Err(format!(
        "`{text}` is not a name: use letters, digits, `_` and `-`, in words joined by dots"
    ))
}

/// Reads a version, in which `2.1` is 2.1.0.
pub fn parse_version(text: &str) -> Result<Version, String> {
    let bare = text.strip_prefix(['v', 'V']).unwrap_or(text);
    let (numbers, suffix) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
    let padding = ".0".repeat(2_usize.saturating_sub(numbers.matches('.').count()));
    Version::parse(&format!("{numbers}{padding}{suffix}"))
        .map_err(|_| format!("`{text}` is not a version such as `2.1.0`"))
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct SkillId(Arc<str>);

impl SkillId {
    /// A plain skill's, which is whatever its SKILL.md says.
    pub fn plain(name: &str) -> Self {
        Self(name.into())
    }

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

/// `id`, or `id@range` with a range in Cargo's syntax.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SkillRef {
    pub id: SkillId,
    pub range: Option<VersionReq>,
}

impl SkillRef {
    /// On the command line, `id@2.1.0` means that very version, where Cargo's syntax would admit
    /// later ones.
    pub fn exact_or_range(text: &str) -> Result<Self, String> {
        match text.split_once('@').and_then(|(id, version)| {
            Some((
                id,
                parse_version(version)
                    .ok()
                    .filter(|_| version.contains('.'))?,
            ))
        }) {
            Some((id, version)) => format!("{id}@={version}").parse(),
            None => text.parse(),
        }
    }

    pub fn admits(&self, version: &Version) -> bool {
        self.range
            .as_ref()
            .is_none_or(|range| range.matches(version))
    }
}

impl FromStr for SkillRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let id_of = |id: &str| {
            let is_plain = id.starts_with(char::is_alphanumeric)
                && !id.contains(|c: char| c.is_control() || "${}".contains(c));
            id.parse().or_else(|why| {
                if is_plain {
                    Ok(SkillId::plain(id))
                } else {
                    Err(why)
                }
            })
        };
        let Some((id, range)) = text.split_once('@') else {
            return Ok(Self {
                id: id_of(text)?,
                range: None,
            });
        };
        let parsed = range.parse().map_err(|_| {
            format!("`{range}` is not a version range such as `^2`, `~2.1` or `=2.1.0`")
        })?;
        Ok(Self {
            id: id_of(id.trim_end())?,
            range: Some(parsed),
        })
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
