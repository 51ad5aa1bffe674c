//! Dropping the properties that a schema does not declare, so that a writer sends only what it
//! promises.

use serde_json::Value;

use super::{Place, Schema};

/// Subschemas that hold together.
pub(super) type Together<'a> = Vec<Place<'a>>;

/// Prunes a valid value at every depth, and says whether anything was dropped.
pub(super) fn undeclared(schema: &Schema, value: &mut Value) -> bool {
    prune(schema, value, &[vec![schema.root()]])
}

/// A value may fit several branches of a union. Whatever one of them keeps is kept.
fn prune(schema: &Schema, value: &mut Value, readings: &[Together<'_>]) -> bool {
    if !(value.is_object() || value.is_array()) || readings.iter().any(Vec::is_empty) {
        return false;
    }
    let Some(readings) = expand(schema, value, readings) else {
        return false;
    };
    let mut dropped = false;
    match value {
        Value::Object(map) => map.retain(|name, child| {
            let keeping = readings.iter().filter(|together| {
                !Place::closes(together)
                    || together
                        .iter()
                        .any(|place| place.declared().any(|declared| declared == name))
            });
            let below: Vec<Together> = keeping
                .map(|all| {
                    all.iter()
                        .filter_map(|place| place.property(name))
                        .collect()
                })
                .collect();
            dropped |= below.is_empty() || prune(schema, child, &below);
            !below.is_empty()
        }),
        Value::Array(items) => {
            for (index, item) in items
                .iter_mut()
                .enumerate()
                .filter(|(_, item)| item.is_object() || item.is_array())
            {
                let below = readings
                    .iter()
                    .map(|all| all.iter().filter_map(|place| place.item(index)).collect());
                dropped |= prune(schema, item, &below.collect::<Vec<_>>());
            }
        }
        _ => {}
    }
    dropped
}

pub(super) fn expand<'a>(
    schema: &Schema,
    value: &Value,
    readings: &[Together<'a>],
) -> Option<Vec<Together<'a>>> {
    let mut expanded = Vec::new();
    for together in readings {
        let holds = |branch: &Place<'_>| schema.accepts_at(branch, value);
        for reading in
            Place::alternatives(together, &holds, &|name| Some(value.get(name).is_some()))?
        {
            if !expanded.contains(&reading) {
                expanded.push(reading);
            }
        }
    }
    Some(expanded).filter(|expanded| !expanded.is_empty())
}
