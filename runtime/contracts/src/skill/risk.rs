//! How much harm a skill or a capability can do.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stipule_source::suggest;
use stipule_source::yaml::{Node, Read};

/// How much harm a skill or a capability can do, from least to most.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[expect(
    missing_docs,
    reason = "variant docs would turn OpenAPI's `enum` into `oneOf`"
)]
pub enum Risk {
    #[default]
    ReadOnly,
    Write,
    Destructive,
}

impl Risk {
    /// Every risk, with the word for it.
    pub const WORDS: &[(&str, Self)] = &[
        (Self::ReadOnly.name(), Self::ReadOnly),
        (Self::Write.name(), Self::Write),
        (Self::Destructive.name(), Self::Destructive),
    ];

    /// Reads a risk from a file.
    pub fn read(node: &Node) -> Read<Self> {
        node.word("risk", Self::WORDS)
    }

    const fn name(self) -> &'static str {
        match self {
            Self::ReadOnly => "read_only",
            Self::Write => "write",
            Self::Destructive => "destructive",
        }
    }
}

impl FromStr for Risk {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        for (word, risk) in Self::WORDS {
            if word.eq_ignore_ascii_case(text) {
                return Ok(*risk);
            }
        }

        let words = Self::WORDS.iter().map(|(word, _)| word);
        Err(suggest::advice(text, words).unwrap_or_default())
    }
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
