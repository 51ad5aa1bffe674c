//! A schema that is written as a map of its fields, such as `{name: string, age: {type: integer}}`.
//!
//! Such a map does not say which fields are required, so it is refused, and the message spells out
//! the schema.

use serde_json::{Map, Value};

use super::keywords::{constrains, is_keyword, is_type};
use crate::json;

const LONGEST_SUGGESTION: usize = 600;
/// Keywords that take text, and are also common names of fields.
const TEXT_KEYWORDS: &[&str] = &["description", "format", "id", "pattern", "title"];

/// Returns the schema for a type's name, in JSON Schema's words or a programming language's.
pub(super) fn type_named(name: &str) -> Option<String> {
    let name = name.trim_end_matches('?');
    if let Some(item) = name
        .strip_suffix("[]")
        .or_else(|| name.strip_prefix("list[")?.strip_suffix(']'))
    {
        return Some(format!(
            "{{type: array, items: {{type: {}}}}}",
            plain_type(item)?
        ));
    }
    Some(format!("{{type: {}}}", plain_type(name)?))
}

fn plain_type(name: &str) -> Option<&'static str> {
    match name {
        "string" | "str" | "text" => Some("string"),
        "integer" | "int" => Some("integer"),
        "number" | "float" => Some("number"),
        "boolean" | "bool" => Some("boolean"),
        "array" | "list" => Some("array"),
        "object" | "dict" => Some("object"),
        "date" => Some("string, format: date"),
        "datetime" => Some("string, format: date-time"),
        _ => None,
    }
}

/// Returns a key of a schema that is meant as the name of a field.
pub(super) fn stray(schema: &Map<String, Value>, is_root: bool) -> Option<&str> {
    let find = |is_stray: &dyn Fn(&str, &Value) -> bool| {
        schema
            .iter()
            .find(|(key, value)| is_stray(key, value))
            .map(|(key, _)| key.as_str())
    };

    if let Some(field) = find(&|key, value| can_name_field(key) && describes_field(value)) {
        return Some(field);
    }

    if !constrains(schema) {
        let has_keyword = schema
            .keys()
            .any(|key| is_keyword(key) || key.starts_with('$'));
        return find(&|key, value| {
            if is_keyword(key) {
                TEXT_KEYWORDS.contains(&key) && is_type(value)
            } else {
                !has_keyword || is_shorthand(value)
            }
        });
    }

    if schema.get("type").is_some_and(|name| name == "object") && !schema.contains_key("properties")
    {
        return find(&|key, value| !is_keyword(key) && is_shorthand(value));
    }

    // In `{type: string, name: string}`, the first is a field too. Code generators add hints such
    // as `tsType`.
    if schema.values().all(is_shorthand) {
        return find(&|key, value| {
            if is_keyword(key) {
                is_root && TEXT_KEYWORDS.contains(&key) && is_type(value)
            } else {
                !key.ends_with("Type")
            }
        });
    }
    None
}

/// Returns whether a schema under this key cannot be meant as the keyword of that name.
fn can_name_field(key: &str) -> bool {
    !is_keyword(key) || key == "type" || TEXT_KEYWORDS.contains(&key)
}

fn describes_field(value: &Value) -> bool {
    is_type(&value["type"])
        || value["enum"].is_array()
        || value["$ref"].is_string()
        || value["properties"].is_object()
}

/// Returns whether a value is a type's name, or a list or a map that leads to one.
fn is_shorthand(value: &Value) -> bool {
    match value {
        Value::String(name) => type_named(name).is_some(),
        Value::Array(items) => items.len() == 1 && is_shorthand(&items[0]),
        Value::Object(map) => map.values().any(is_shorthand),
        _ => false,
    }
}

/// Spells out, in YAML, the schema that a map of fields stands for.
pub(super) fn as_schema(fields: &Map<String, Value>) -> String {
    json::shorten(&object(fields), LONGEST_SUGGESTION)
}

fn object(fields: &Map<String, Value>) -> String {
    let is_declared = fields.get("type").is_some_and(|name| name == "object");
    let mut required = Vec::new();
    let mut properties = Vec::new();

    let listed = fields
        .get("properties")
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    let beside = fields.iter().filter(|(key, value)| {
        let is_field = !is_keyword(key) || is_shorthand(value) || describes_field(value);
        is_field
            && !key.starts_with('$')
            && *key != "properties"
            && !(is_declared && *key == "type")
    });
    for (key, value) in listed.chain(beside) {
        let name = flow(&key.trim_end_matches('?').into());
        let is_optional = key.ends_with('?')
            || value.as_str().is_some_and(|it| it.ends_with('?'))
            || value["required"] == false;
        properties.push(format!("{name}: {}", field(value)));
        if !is_optional {
            required.push(name);
        }
    }
    format!(
        "{{type: object, required: [{}], properties: {{{}}}}}",
        required.join(", "),
        properties.join(", ")
    )
}

fn field(value: &Value) -> String {
    match value {
        Value::String(text) => type_named(text)
            .unwrap_or_else(|| format!("{{type: string, description: {}}}", flow(value))),
        Value::Array(items) if items.len() == 1 => {
            format!("{{type: array, items: {}}}", field(&items[0]))
        }
        Value::Array(_) => format!("{{enum: {}}}", flow(value)),
        Value::Object(map) if stray(map, false).is_some() => object(map),
        Value::Object(map) => {
            let mut schema = map.clone();
            schema.retain(|key, value| key != "required" || !value.is_boolean());
            flow(&schema.into())
        }
        Value::Number(_) => "{type: number}".to_owned(),
        Value::Bool(_) => "{type: boolean}".to_owned(),
        Value::Null => "{type: string}".to_owned(),
    }
}

/// Writes a value as YAML on one line.
fn flow(value: &Value) -> String {
    let is_word = |text: &str| {
        text.starts_with(char::is_alphabetic)
            && text
                .chars()
                .all(|c| c.is_alphanumeric() || c == '_' || c == '-')
            && !["null", "true", "false"].contains(&text.to_lowercase().as_str())
    };
    match value {
        Value::String(text) if is_word(text) => text.clone(),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(flow).collect::<Vec<_>>().join(", ")
        ),
        Value::Object(map) => {
            let entries = map
                .iter()
                .map(|(key, value)| format!("{}: {}", flow(&key.as_str().into()), flow(value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}
