//! The keywords of JSON Schema and OpenAPI, and what is typed in their place.

use serde_json::{Map, Value};
use stipule_source::suggest;

/// The names that the `type` keyword takes.
pub(in crate::schema) const TYPES: &[&str] = &[
    "string", "number", "integer", "boolean", "object", "array", "null",
];

/// Keywords that decide which values are admitted.
const CONSTRAINTS: &[&str] = &[
    "$dynamicRef",
    "$recursiveRef",
    "$ref",
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "const",
    "contains",
    "default",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "else",
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "if",
    "items",
    "maxContains",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minContains",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "multipleOf",
    "not",
    "nullable",
    "oneOf",
    "pattern",
    "patternProperties",
    "prefixItems",
    "properties",
    "propertyNames",
    "required",
    "then",
    "type",
    "unevaluatedItems",
    "unevaluatedProperties",
    "uniqueItems",
];

/// Keywords that describe a schema or serve references.
const ANNOTATIONS: &[&str] = &[
    "$anchor",
    "$comment",
    "$defs",
    "$dynamicAnchor",
    "$id",
    "$recursiveAnchor",
    "$schema",
    "$vocabulary",
    "contentEncoding",
    "contentMediaType",
    "contentSchema",
    "definitions",
    "deprecated",
    "description",
    "discriminator",
    "example",
    "examples",
    "externalDocs",
    "id",
    "readOnly",
    "title",
    "writeOnly",
    "xml",
];

/// Other validators' words for a keyword.
const SYNONYMS: &[(&str, &str)] = &[
    ("allowed", "enum"),
    ("choices", "enum"),
    ("fields", "properties"),
    ("ge", "minimum"),
    ("gt", "exclusiveMinimum"),
    ("le", "maximum"),
    ("lt", "exclusiveMaximum"),
    ("max", "maximum"),
    ("min", "minimum"),
    ("options", "enum"),
    ("props", "properties"),
    ("regex", "pattern"),
    ("values", "enum"),
];

/// Returns whether a key is a keyword, or is marked as an extension.
pub(super) fn is_keyword(key: &str) -> bool {
    CONSTRAINTS.contains(&key) || is_annotation(key) || key.starts_with("x-")
}

pub(super) fn is_annotation(key: &str) -> bool {
    ANNOTATIONS.contains(&key)
}

/// Returns whether a value is the name of one of JSON Schema's types.
pub(super) fn is_type(value: &Value) -> bool {
    value.as_str().is_some_and(|name| TYPES.contains(&name))
}

/// Returns whether a schema has a keyword that rules some value out.
pub(super) fn constrains(schema: &Map<String, Value>) -> bool {
    schema.iter().any(|(key, value)| match key.as_str() {
        "default" => false,
        "format" | "pattern" => value.is_string() && !is_type(value),
        key => CONSTRAINTS.contains(&key) && takes(key, value),
    })
}

/// Returns the keyword that an unknown key resembles, if that keyword could have this value.
pub(in crate::schema) fn intended_keyword(key: &str, value: &Value) -> Option<&'static str> {
    if is_keyword(key) {
        return None;
    }

    let keyword = match SYNONYMS.iter().find(|(synonym, _)| *synonym == key) {
        Some((_, keyword)) => *keyword,
        None => *suggest::closest(key, CONSTRAINTS.iter().chain(ANNOTATIONS))?,
    };
    takes(keyword, value).then_some(keyword)
}

/// Returns whether a keyword with this value makes a likely schema by itself.
pub(super) fn could_stand_alone(keyword: &str, value: &Value) -> bool {
    match keyword {
        "type" => is_type(value),
        "enum" => value.as_array().is_some_and(|options| options.len() > 1),
        "$ref" => value
            .as_str()
            .is_some_and(|reference| reference.contains(['#', '.'])),
        "allOf" | "anyOf" | "oneOf" => true,
        _ => false,
    }
}

/// Returns whether a value has roughly the shape that a keyword takes, so that `note: text` is no
/// misspelled `not`.
fn takes(keyword: &str, value: &Value) -> bool {
    match keyword {
        "not" | "if" | "then" | "else" | "contains" | "properties" => value.is_object(),
        "allOf" | "anyOf" | "oneOf" | "enum" => value.is_array(),
        "$ref" | "format" | "pattern" => value.is_string(),
        "type" => value.is_string() || value.is_array(),
        _ if keyword.starts_with("min") || keyword.starts_with("max") => value.is_number(),
        _ => true,
    }
}
