//! Removes the nulls that strict mode makes a model write for optional properties that it leaves
//! out.

use serde_json::{Map, Value};
use stipule_contracts::schema::Place;
use stipule_source::json;

use super::conjunction::{
    Conjunction, allowed_kinds, allowed_literals, alternatives, is_declared, is_required, property,
};

/// Removes the placeholders from a JSON text. A text that is not JSON, or has none, stays as it is.
pub(crate) fn strip_placeholders(text: &mut String, schema: &Value) {
    if !text.contains("null") {
        return;
    }
    let Ok(mut value) = json::parse(text) else {
        return;
    };

    let root = vec![Place::root(schema)];
    if strip(&mut value, &[root]) {
        *text = value.to_string();
    }
}

/// Removes the placeholders from a value that fits one of `schemas`. Returns whether it had any.
///
/// A null that any of those schemas accepts is meant, and stays.
fn strip(value: &mut Value, schemas: &[Conjunction<'_>]) -> bool {
    if !value.is_object() && !value.is_array() {
        return false;
    }

    let candidates = candidates(value, schemas);
    match value {
        Value::Object(object) => strip_object(object, &candidates),
        Value::Array(items) => strip_array(items, &candidates),
        _ => false,
    }
}

/// Returns the branches of the schemas that the value may have been written for.
fn candidates<'a>(value: &Value, schemas: &[Conjunction<'a>]) -> Vec<Conjunction<'a>> {
    let mut candidates = Vec::new();
    for schema in schemas {
        for branch in alternatives(schema).unwrap_or_default() {
            if may_fit(value, &branch) && !candidates.contains(&branch) {
                candidates.push(branch);
            }
        }
    }
    candidates
}

fn strip_object(object: &mut Map<String, Value>, candidates: &[Conjunction<'_>]) -> bool {
    let mut has_changed = false;

    object.retain(|name, child| {
        let declaring: Vec<_> = candidates
            .iter()
            .filter(|candidate| is_declared(candidate, name))
            .collect();
        let schemas: Vec<_> = declaring
            .iter()
            .map(|candidate| property(candidate, name))
            .collect();

        let is_placeholder = child.is_null()
            && declaring
                .iter()
                .any(|candidate| !is_required(candidate, name))
            && !schemas.iter().any(|schema| admits(schema, child));
        if is_placeholder {
            has_changed = true;
            return false;
        }

        has_changed |= strip(child, &schemas);
        true
    });
    has_changed
}

fn strip_array(items: &mut [Value], candidates: &[Conjunction<'_>]) -> bool {
    let mut has_changed = false;
    for (index, item) in items.iter_mut().enumerate() {
        let mut schemas = Vec::new();
        for candidate in candidates {
            schemas.push(
                candidate
                    .iter()
                    .filter_map(|place| place.item(index))
                    .collect(),
            );
        }
        has_changed |= strip(item, &schemas);
    }
    has_changed
}

/// Tells the branches of a union apart, by their required properties and their tags.
fn may_fit(value: &Value, branch: &[Place<'_>]) -> bool {
    if !allowed_kinds(branch).admits(value) {
        return false;
    }
    let Value::Object(object) = value else {
        return true;
    };

    let mut required = branch.iter().flat_map(Place::required);
    required.all(|name| match object.get(name) {
        Some(child) => admits(&property(branch, name), child),
        None => false,
    })
}

/// Returns whether a schema admits a value, judging by types and literals alone.
fn admits(schema: &[Place<'_>], value: &Value) -> bool {
    let Some(branches) = alternatives(schema) else {
        return true;
    };
    branches.iter().any(|branch| {
        allowed_kinds(branch).admits(value)
            && allowed_literals(branch).is_none_or(|literals| literals.contains(&value))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn tagged_branch(tag: &str, note_type: Value) -> Value {
        json!({
            "required": ["tag"],
            "properties": {"tag": {"const": tag}, "note": {"type": note_type}},
        })
    }

    #[test]
    fn a_null_is_removed_only_where_the_values_own_branch_does_not_admit_it() {
        let plain = tagged_branch("plain", json!("string"));
        let nullable = tagged_branch("nullable", json!(["string", "null"]));
        let schema = json!({"items": {"oneOf": [plain, nullable]}});
        let answer = json!([
            {"tag": "plain", "note": null},
            {"tag": "nullable", "note": null},
            {"tag": null},
        ]);
        let mut text = answer.to_string();

        strip_placeholders(&mut text, &schema);

        let expected = json!([{"tag": "plain"}, {"tag": "nullable", "note": null}, {"tag": null}]);
        assert_eq!(text, expected.to_string());
    }
}
