//! Recognizes a schema that is written as a map of its fields, such as
//! `{name: string, age: {type: integer}}`.
//!
//! Such a map does not say which fields are required, so it is refused, and the message spells out
//! the schema.

use serde_json::{Map, Value};
use stipule_source::json;

use super::keywords::{constrains, is_keyword, is_type};

const MAX_SUGGESTION_CHARS: usize = 600;
/// Keywords that take text, and are also common names of fields.
const TEXT_KEYWORDS: &[&str] = &["description", "format", "id", "pattern", "title"];

/// Where a schema is in its document.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Level {
    Root,
    Nested,
}

/// Returns the schema, in YAML, for a type's name in JSON Schema or in a programming language.
pub(super) fn type_named(name: &str) -> Option<String> {
    let name = name.trim_end_matches('?');
    match list_item_type(name) {
        Some(item) => {
            let item = plain_type(item)?;
            Some(format!("{{type: array, items: {{type: {item}}}}}"))
        }
        None => Some(format!("{{type: {}}}", plain_type(name)?)),
    }
}

/// Returns the `T` of `T[]` or of `list[T]`.
fn list_item_type(name: &str) -> Option<&str> {
    if let Some(item) = name.strip_suffix("[]") {
        return Some(item);
    }
    name.strip_prefix("list[")?.strip_suffix(']')
}

/// Returns what follows `type: ` in the schema for a name.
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
pub(super) fn stray_field(schema: &Map<String, Value>, level: Level) -> Option<&str> {
    // As in `{name: {type: string}}`.
    let with_subschema = find_key(schema, |key, value| {
        can_name_field(key) && describes_field(value)
    });
    if with_subschema.is_some() {
        return with_subschema;
    }

    // As in `{name: string}`, which would accept every value.
    if !constrains(schema) {
        let has_keyword = schema
            .keys()
            .any(|key| is_keyword(key) || key.starts_with('$'));
        return find_key(schema, |key, value| {
            if is_keyword(key) {
                is_keyword_used_as_field(key, value)
            } else {
                !has_keyword || is_shorthand(value)
            }
        });
    }

    // As in `{type: object, name: string}`.
    if has_object_type(schema) && !schema.contains_key("properties") {
        return find_key(schema, |key, value| !is_keyword(key) && is_shorthand(value));
    }

    // In `{type: string, name: string}`, the first is a field too. Code generators add hints such
    // as `tsType`, which are not.
    if schema.values().all(is_shorthand) {
        return find_key(schema, |key, value| {
            if is_keyword(key) {
                level == Level::Root && is_keyword_used_as_field(key, value)
            } else {
                !key.ends_with("Type")
            }
        });
    }
    None
}

fn find_key(schema: &Map<String, Value>, matches: impl Fn(&str, &Value) -> bool) -> Option<&str> {
    let (key, _) = schema.iter().find(|(key, value)| matches(key, value))?;
    Some(key)
}

fn has_object_type(schema: &Map<String, Value>) -> bool {
    schema.get("type").is_some_and(|name| name == "object")
}

/// Returns whether an entry is one such as `title: string`.
fn is_keyword_used_as_field(key: &str, value: &Value) -> bool {
    TEXT_KEYWORDS.contains(&key) && is_type(value)
}

/// Returns whether a schema under this key cannot be meant as the keyword of that name.
fn can_name_field(key: &str) -> bool {
    !is_keyword(key) || key == "type" || TEXT_KEYWORDS.contains(&key)
}

/// Returns whether a value looks like a proper subschema.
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
        Value::Array(items) => matches!(items.as_slice(), [item] if is_shorthand(item)),
        Value::Object(map) => map.values().any(is_shorthand),
        _ => false,
    }
}

/// Spells out, in YAML, the schema that a map of fields stands for.
pub(super) fn suggest_schema(fields: &Map<String, Value>) -> String {
    json::shorten(&object_schema(fields), MAX_SUGGESTION_CHARS)
}

fn object_schema(map: &Map<String, Value>) -> String {
    let mut required = Vec::new();
    let mut properties = Vec::new();
    for (key, value) in fields_of(map) {
        let name = flow_yaml(&key.trim_end_matches('?').into());
        properties.push(format!("{name}: {}", field_schema(value)));
        if !is_optional(key, value) {
            required.push(name);
        }
    }

    let required = required.join(", ");
    let properties = properties.join(", ");
    format!("{{type: object, required: [{required}], properties: {{{properties}}}}}")
}

/// Returns the fields under `properties`, and then those beside it.
fn fields_of(map: &Map<String, Value>) -> Vec<(&String, &Value)> {
    let mut fields = Vec::new();
    if let Some(Value::Object(properties)) = map.get("properties") {
        fields.extend(properties);
    }

    for (key, value) in map {
        let is_structure =
            key.starts_with('$') || key == "properties" || (key == "type" && has_object_type(map));
        let looks_like_field = !is_keyword(key) || is_shorthand(value) || describes_field(value);
        if looks_like_field && !is_structure {
            fields.push((key, value));
        }
    }
    fields
}

fn is_optional(key: &str, value: &Value) -> bool {
    key.ends_with('?')
        || value.as_str().is_some_and(|name| name.ends_with('?'))
        || value["required"] == false
}

fn field_schema(value: &Value) -> String {
    match value {
        Value::String(text) => match type_named(text) {
            Some(schema) => schema,
            None => format!("{{type: string, description: {}}}", flow_yaml(value)),
        },
        Value::Array(items) => match items.as_slice() {
            [item] => format!("{{type: array, items: {}}}", field_schema(item)),
            _ => format!("{{enum: {}}}", flow_yaml(value)),
        },
        Value::Object(map) if stray_field(map, Level::Nested).is_some() => object_schema(map),
        Value::Object(map) => {
            let mut schema = map.clone();
            schema.retain(|key, value| key != "required" || !value.is_boolean());
            flow_yaml(&schema.into())
        }
        Value::Number(_) => "{type: number}".to_owned(),
        Value::Bool(_) => "{type: boolean}".to_owned(),
        Value::Null => "{type: string}".to_owned(),
    }
}

/// Writes a value as YAML on one line.
fn flow_yaml(value: &Value) -> String {
    match value {
        Value::String(text) if needs_no_quotes(text) => text.clone(),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(flow_yaml).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(map) => {
            let mut entries = Vec::new();
            for (key, value) in map {
                let key = flow_yaml(&key.as_str().into());
                entries.push(format!("{key}: {}", flow_yaml(value)));
            }
            format!("{{{}}}", entries.join(", "))
        }
        other => other.to_string(),
    }
}

fn needs_no_quotes(text: &str) -> bool {
    let is_word_character = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
    let is_literal = matches!(text.to_lowercase().as_str(), "null" | "true" | "false");
    text.starts_with(char::is_alphabetic) && text.chars().all(is_word_character) && !is_literal
}
