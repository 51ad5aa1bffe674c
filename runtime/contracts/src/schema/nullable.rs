//! Rewrites OpenAPI 3.0's `nullable: true` as JSON Schema, so that the validator, the checker and
//! models all understand it.

use std::cmp::Reverse;

use serde_json::{Map, Value, json};

use super::Place;

/// Keywords other than `type` and `enum` that can refuse null.
const APPLY_TO_NULL: &[&str] = &[
    "$ref", "allOf", "anyOf", "const", "else", "if", "not", "oneOf", "then",
];

/// Rewrites every subschema in use that has `nullable: true`.
pub(super) fn rewrite_all(document: &mut Value) {
    let mut pointers = Vec::new();
    for place in Place::all_in_use(document) {
        if place.schema["nullable"] == true {
            pointers.push(place.pointer().to_owned());
        }
    }

    // Rewriting a schema may move those inside it, so they come first.
    pointers.sort_by_key(|pointer| Reverse(pointer.len()));
    for pointer in pointers {
        if let Some(Value::Object(schema)) = document.pointer_mut(&pointer) {
            rewrite(schema);
        }
    }
}

fn rewrite(schema: &mut Map<String, Value>) {
    schema.shift_remove("nullable");

    if let Some(names) = schema.get_mut("type") {
        if names.is_string() {
            *names = json!([names.take()]);
        }
        include(names, "null".into());
    }
    if let Some(options) = schema.get_mut("enum") {
        include(options, Value::Null);
    }

    let mut others = Map::new();
    for keyword in APPLY_TO_NULL {
        if let Some((keyword, value)) = schema.shift_remove_entry(*keyword) {
            others.insert(keyword, value);
        }
    }
    if !others.is_empty() {
        schema.insert("anyOf".to_owned(), json!([others, {"type": "null"}]));
    }
}

/// Adds an item to a list that lacks it.
fn include(list: &mut Value, item: Value) {
    if let Value::Array(items) = list
        && !items.contains(&item)
    {
        items.push(item);
    }
}
