//! Describes the parts of JSON Schema that each provider enforces.
//!
//! A lowered schema admits whatever the original declares, and may admit more: every answer is
//! validated against the original afterwards.

mod conjunction;
mod lower;
mod placeholders;
mod tools;

use serde::Serialize;
use serde_json::Value;

use self::lower::AmbiguousNulls;
pub(crate) use self::placeholders::strip_placeholders;
pub(crate) use self::tools::{flatten_parameters, openai_function};

/// Gemini enforces only these formats.
const DATE_FORMATS: &[&str] = &["date-time", "time", "date"];
/// OpenAI and Anthropic enforce these too.
const OTHER_FORMATS: &[&str] = &["duration", "email", "hostname", "ipv4", "ipv6", "uuid"];
/// No provider takes lookarounds, word boundaries or backreferences in a `pattern`.
const UNSUPPORTED_REGEX_SYNTAX: &[&str] = &["(?", "\\b", "\\B", "\\k", "\\1", "\\2", "\\3"];

/// The subset of JSON Schema that a server accepts as the shape of an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Dialect {
    /// The server takes any schema, and enforces what it can of it.
    AsWritten,
    /// The server has OpenAI's strict mode.
    Openai,
    /// The server has strict mode with lower limits and without constraints, as Azure and OpenAI's
    /// fine-tuned models do.
    Azure,
    /// The server has Anthropic's structured outputs.
    Anthropic,
    /// The server has Gemini's `responseJsonSchema`.
    Gemini,
}

impl Dialect {
    /// Rewrites a schema in this dialect. Returns `None` if the dialect cannot express it.
    pub fn lower(self, schema: &Value) -> Option<Value> {
        match self {
            Self::AsWritten if schema.is_object() => Some(schema.clone()),
            Self::AsWritten => None,
            _ => lower::lower(schema, self, AmbiguousNulls::Allow),
        }
    }

    /// Returns whether every property must be required, with a null standing in for an absent one.
    pub(crate) fn is_strict(self) -> bool {
        matches!(self, Self::Openai | Self::Azure)
    }

    /// Returns whether the provider accepts a constraint, such as `minimum`, with this value.
    fn enforces(self, keyword: &str, value: &Value) -> bool {
        let is_one_of = |formats: &[&str]| formats.iter().any(|format| value == format);

        match (self, keyword) {
            (Self::Openai | Self::Anthropic, "pattern") => {
                value.as_str().is_some_and(is_simple_regex)
            }
            (Self::Anthropic, "format") if value == "uri" => true,
            (Self::Openai | Self::Anthropic, "format") => {
                is_one_of(DATE_FORMATS) || is_one_of(OTHER_FORMATS)
            }
            (Self::Gemini, "format") => is_one_of(DATE_FORMATS),
            (Self::Anthropic, "minItems") => value == 0 || value == 1,
            (Self::Openai | Self::Gemini, "minimum" | "maximum" | "minItems" | "maxItems") => true,
            (Self::Openai, "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf") => {
                value.is_number()
            }
            _ => false,
        }
    }
}

fn is_simple_regex(pattern: &str) -> bool {
    !UNSUPPORTED_REGEX_SYNTAX
        .iter()
        .any(|syntax| pattern.contains(syntax))
}
