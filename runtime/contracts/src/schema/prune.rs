//! Drops the properties that a schema does not declare, so that a writer sends only what it
//! promises.

use serde_json::{Map, Value};

use super::conjunction::{self, Conjunction};
use super::{Place, Schema, alternatives};

/// Prunes a valid value at every depth, and returns whether anything was dropped.
pub(super) fn drop_undeclared(schema: &Schema, value: &mut Value) -> bool {
    prune(schema, value, &[vec![schema.root()]])
}

/// A value may fit several branches of a union, so there is a conjunction for each. Whatever one of
/// them keeps is kept.
fn prune(schema: &Schema, value: &mut Value, conjunctions: &[Conjunction<'_>]) -> bool {
    let is_unconstrained = conjunctions.iter().any(Vec::is_empty);
    if !is_container(value) || is_unconstrained {
        return false;
    }
    let Some(alternatives) = alternatives::matching(schema, value, conjunctions) else {
        return false;
    };

    match value {
        Value::Object(map) => prune_object(schema, map, &alternatives),
        Value::Array(items) => prune_list(schema, items, &alternatives),
        _ => false,
    }
}

fn prune_object(
    schema: &Schema,
    map: &mut Map<String, Value>,
    alternatives: &[Conjunction<'_>],
) -> bool {
    let mut was_pruned = false;
    map.retain(|name, child| {
        let conjunctions = kept_property(alternatives, name);
        if conjunctions.is_empty() {
            was_pruned = true;
            return false;
        }
        was_pruned |= prune(schema, child, &conjunctions);
        true
    });
    was_pruned
}

/// Returns the subschemas for a property in each alternative that keeps it.
fn kept_property<'a>(alternatives: &[Conjunction<'a>], name: &str) -> Vec<Conjunction<'a>> {
    let mut conjunctions = Vec::new();
    for alternative in alternatives {
        if !Place::is_closed(alternative) || conjunction::declares(alternative, name) {
            conjunctions.push(conjunction::property(alternative, name));
        }
    }
    conjunctions
}

fn prune_list(schema: &Schema, items: &mut [Value], alternatives: &[Conjunction<'_>]) -> bool {
    let mut was_pruned = false;
    for (index, item) in items.iter_mut().enumerate() {
        if !is_container(item) {
            continue;
        }
        let conjunctions: Vec<_> = alternatives
            .iter()
            .map(|alternative| conjunction::item(alternative, index))
            .collect();
        was_pruned |= prune(schema, item, &conjunctions);
    }
    was_pruned
}

/// Returns whether a value is an object or a list.
pub(super) fn is_container(value: &Value) -> bool {
    value.is_object() || value.is_array()
}
