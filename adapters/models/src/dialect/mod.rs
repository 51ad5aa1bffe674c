//! The parts of JSON Schema that each provider enforces.
//!
//! A lowered schema admits whatever the original declares, and may admit more: every answer is
//! validated against the original afterwards.

mod lower;
mod placeholders;
mod tools;

use serde::Serialize;
use serde_json::Value;
use stipule_contracts::schema::{Kinds, Place};

pub(crate) use self::placeholders::without_placeholders;
pub(crate) use self::tools::{function, plain_parameters};

const FORMATS: &[&str] = &[
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uuid",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Dialect {
    /// For servers that take any schema, and enforce what they can of it.
    AsWritten,
    /// Strict mode.
    Openai,
    /// Strict mode, smaller and without constraints, which is also what OpenAI's fine-tuned models
    /// take.
    Azure,
    Anthropic,
    Gemini,
}

impl Dialect {
    /// Gives nothing if the provider cannot express the schema.
    pub fn lower(self, schema: &Value) -> Option<Value> {
        if self == Self::AsWritten {
            Some(schema.clone()).filter(Value::is_object)
        } else {
            lower::schema(schema, self, false)
        }
    }

    /// In strict mode every property is required, and a null stands in for one that is absent.
    pub(crate) fn is_strict(self) -> bool {
        matches!(self, Self::Openai | Self::Azure)
    }

    fn enforces(self, keyword: &str, value: &Value) -> bool {
        let is_simple = |pattern: &str| {
            !["(?", "\\b", "\\B", "\\k", "\\1", "\\2", "\\3"]
                .iter()
                .any(|it| pattern.contains(it))
        };
        match (self, keyword) {
            (Self::Openai | Self::Anthropic, "pattern") => value.as_str().is_some_and(is_simple),
            (Self::Anthropic, "format") if value == "uri" => true,
            (Self::Openai | Self::Anthropic, "format") => {
                FORMATS.iter().any(|format| value == format)
            }
            (Self::Gemini, "format") => FORMATS[..3].iter().any(|format| value == format),
            (Self::Anthropic, "minItems") => value == 0 || value == 1,
            (Self::Openai | Self::Gemini, "minimum" | "maximum" | "minItems" | "maxItems") => true,
            (Self::Openai, "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf") => {
                value.is_number()
            }
            _ => false,
        }
    }
}

/// The value of `strict`, for the servers that know the field.
pub(crate) fn strictness(dialect: Option<Dialect>) -> Option<bool> {
    dialect.filter(|dialect| dialect.is_strict()).map(|_| true)
}

/// Subschemas that all hold of one value.
type Together<'a> = Vec<Place<'a>>;

fn readings<'a>(places: &[Place<'a>]) -> Option<Vec<Together<'a>>> {
    Place::alternatives(places, &|_| None, &|_| None)
}

fn kinds(together: &[Place<'_>]) -> Kinds {
    together.iter().fold(Kinds::ANY, |kinds, place| {
        kinds.and(Kinds::allowed_by(place.schema))
    })
}

/// The only values that `const` and `enum` leave, if either is there.
fn literals<'a>(together: &[Place<'a>]) -> Option<Vec<&'a Value>> {
    let listed = |place: &Place<'a>| -> Option<Vec<&'a Value>> {
        place
            .schema
            .get("const")
            .map(|only| vec![only])
            .or_else(|| Some(place.schema.get("enum")?.as_array()?.iter().collect()))
    };
    together
        .iter()
        .filter_map(listed)
        .reduce(|known, more| known.into_iter().filter(|it| more.contains(it)).collect())
}

fn property<'a>(together: &[Place<'a>], name: &str) -> Together<'a> {
    together
        .iter()
        .filter_map(|place| place.property(name))
        .collect()
}

fn is_required(together: &[Place<'_>], name: &str) -> bool {
    together
        .iter()
        .flat_map(Place::required)
        .any(|required| required == name)
}
