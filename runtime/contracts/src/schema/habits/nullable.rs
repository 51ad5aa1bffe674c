//! OpenAPI 3.0's `nullable: true`, written out as JSON Schema so that the validator, the checker
//! and models all read it.

use serde_json::{Map, Value, json};

/// Keywords other than `type` and `enum` that can refuse null.
const APPLY_TO_NULL: &[&str] = &[
    "$ref", "allOf", "anyOf", "const", "else", "if", "not", "oneOf", "then",
];

pub(in crate::schema) fn allow_null(document: &mut Value) {
    let places = super::in_use(document);
    let nullable = places
        .iter()
        .filter(|place| place.schema["nullable"] == true);
    let mut pointers: Vec<_> = nullable.map(|place| place.pointer().to_owned()).collect();

    // Rewriting a schema may move those inside it, so they come first.
    pointers.sort_by_key(|pointer| std::cmp::Reverse(pointer.len()));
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
        others.extend(schema.shift_remove_entry(*keyword));
    }
    if !others.is_empty() {
        schema.insert("anyOf".to_owned(), json!([others, {"type": "null"}]));
    }
}

fn include(list: &mut Value, item: Value) {
    if let Value::Array(items) = list
        && !items.contains(&item)
    {
        items.push(item);
    }
}
