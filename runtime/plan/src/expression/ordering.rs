//! Making the filters that order or group values go by time where the values are instants.
//!
//! minijinja still does the work, on a copy in which each instant is replaced by its sort key.
//! Every value then has one fixed key, so the order is total even among instants and other text.

use serde_json::{Value, json};
use stipule_contracts::instant;

use super::EvalError;
use super::filters::Filter;

/// Returns whether a value is an instant or has one in it.
pub(super) fn has_instant(value: &Value) -> bool {
    match value {
        Value::String(text) => instant::sort_key(text).is_some(),
        Value::Array(items) => items.iter().any(has_instant),
        Value::Object(map) => map.values().any(has_instant),
        _ => false,
    }
}

fn sort_key(value: &Value) -> Value {
    match value {
        Value::String(text) => instant::sort_key(text).map_or_else(|| value.clone(), Value::from),
        Value::Array(items) => items.iter().map(sort_key).collect(),
        Value::Object(map) => map
            .iter()
            .map(|(name, value)| (name.as_str(), sort_key(value)))
            .collect(),
        _ => value.clone(),
    }
}

/// Runs `sort`, `min`, `max`, `unique`, `groupby` or `dictsort`. The result has the values as they
/// were written.
pub(super) fn run(
    filter: &Filter,
    subject: &Value,
    arguments: &[(usize, &Value)],
) -> Result<Value, EvalError> {
    let Value::Array(items) = subject else {
        return sort_entries(filter, subject, arguments);
    };

    let parameter = filter
        .parameters
        .iter()
        .position(|parameter| parameter.name == "attribute")
        .unwrap_or_default();
    let attribute = arguments
        .iter()
        .find(|(index, _)| *index == parameter)
        .and_then(|(_, value)| value.as_str());
    let keyed_attribute = Value::from(under_key(filter, attribute));
    let mut keyed_arguments = vec![(parameter, &keyed_attribute)];
    keyed_arguments.extend(arguments.iter().filter(|(index, _)| *index != parameter));

    let keyed = items
        .iter()
        .enumerate()
        .map(|(index, item)| json!({"key": sort_key(item), "index": index}))
        .collect();
    let result = filter.run_in_library(&keyed, &keyed_arguments)?;

    let original = |keyed: &Value| {
        keyed["index"]
            .as_u64()
            .map(|index| subject[index as usize].clone())
            .unwrap_or_default()
    };
    let originals = |keyed: &Value| {
        keyed
            .as_array()
            .into_iter()
            .flatten()
            .map(original)
            .collect::<Value>()
    };
    Ok(match filter.name {
        "min" | "max" => original(&result),
        "groupby" => {
            let groups = result.as_array().into_iter().flatten();
            groups
                .map(|group| {
                    regroup(
                        &group[0],
                        originals(&group[1]),
                        attribute.unwrap_or_default(),
                    )
                })
                .collect()
        }
        _ => originals(&result),
    })
}

/// Returns the `attribute` that finds in a keyed item what `attribute` finds in the item itself.
fn under_key(filter: &Filter, attribute: Option<&str>) -> String {
    match attribute {
        None => "key".to_owned(),
        // Only `sort` takes several attributes.
        Some(paths) if filter.name == "sort" => {
            let paths = paths
                .split(',')
                .map(str::trim)
                .filter(|path| !path.is_empty());
            paths
                .map(|path| format!("key.{path}"))
                .collect::<Vec<_>>()
                .join(",")
        }
        Some(path) => format!("key.{path}"),
    }
}

/// Names a group as its first member writes the attribute, in place of the sort key.
fn regroup(key: &Value, members: Value, attribute: &str) -> Value {
    let written =
        attribute
            .split('.')
            .try_fold(&members[0], |value, part| match part.parse::<usize>() {
                Ok(index) => value.get(index),
                Err(_) => value.get(part),
            });
    let name = written
        .filter(|written| has_instant(written))
        .unwrap_or(key)
        .clone();
    json!([name, members])
}

fn sort_entries(
    filter: &Filter,
    object: &Value,
    arguments: &[(usize, &Value)],
) -> Result<Value, EvalError> {
    let sorted = filter.run_in_library(&sort_key(object), arguments)?;
    let names = sorted
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|entry| entry[0].as_str());
    Ok(names.map(|name| json!([name, object[name]])).collect())
}
