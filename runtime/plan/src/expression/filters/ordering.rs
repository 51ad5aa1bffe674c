//! Making the filters that order or group values go by time where the values are instants.
//!
//! minijinja still does the work, on a copy in which each instant is replaced by its sort key.
//! Every value then has one fixed key, so the order is total even among instants and other text.

use serde_json::{Value, json};
use stipule_contracts::instant;

use super::{Argument, Filter, FilterId, Parameter, argument, library};
use crate::expression::EvalError;
use crate::expression::value::items_of;

/// Says whether a value is an instant or has one in it.
pub(in crate::expression) fn has_instant(value: &Value) -> bool {
    match value {
        Value::String(text) => instant::sort_key(text).is_some(),
        Value::Array(items) => items.iter().any(has_instant),
        Value::Object(map) => map.values().any(has_instant),
        _ => false,
    }
}

/// Runs `sort`, `min`, `max`, `unique`, `groupby` or `dictsort`. The result has the values as they
/// were written.
pub(super) fn run(
    filter: &Filter,
    subject: &Value,
    arguments: &[Argument<&Value>],
) -> Result<Value, EvalError> {
    match subject {
        Value::Array(items) => order_items(filter, items, arguments),
        object => sort_entries(filter, object, arguments),
    }
}

/// Runs the filter on a `{key, index}` for each item, and then puts the items in their places.
fn order_items(
    filter: &Filter,
    items: &[Value],
    arguments: &[Argument<&Value>],
) -> Result<Value, EvalError> {
    let mut parameters = filter.parameters.iter();
    let parameter = parameters.position(Parameter::is_attribute).unwrap_or(0);
    let attribute = argument(arguments, parameter).and_then(|path| path.as_str());

    let keyed_attribute = Value::from(under_key(filter, attribute));
    let mut keyed_arguments = vec![Argument {
        parameter,
        value: &keyed_attribute,
    }];
    keyed_arguments.extend(
        arguments
            .iter()
            .filter(|other| other.parameter != parameter),
    );

    let keyed_items = items
        .iter()
        .enumerate()
        .map(|(index, item)| json!({"key": sort_key(item), "index": index}))
        .collect();
    let result = library::run(filter, &keyed_items, &keyed_arguments)?;

    Ok(match filter.id {
        FilterId::Min | FilterId::Max => original(&result, items),
        FilterId::GroupBy => items_of(&result)
            .iter()
            .map(|group| original_group(group, items, attribute.unwrap_or_default()))
            .collect(),
        _ => originals(&result, items),
    })
}

fn sort_entries(
    filter: &Filter,
    object: &Value,
    arguments: &[Argument<&Value>],
) -> Result<Value, EvalError> {
    let sorted = library::run(filter, &sort_key(object), arguments)?;

    let mut entries = Vec::new();
    for entry in items_of(&sorted) {
        if let [Value::String(name), ..] = items_of(entry) {
            entries.push(json!([name, object[name]]));
        }
    }
    Ok(Value::Array(entries))
}

/// Returns a copy of a value in which each instant is replaced by its sort key.
fn sort_key(value: &Value) -> Value {
    match value {
        Value::String(text) => match instant::sort_key(text) {
            Some(key) => Value::from(key),
            None => value.clone(),
        },
        Value::Array(items) => items.iter().map(sort_key).collect(),
        Value::Object(map) => map
            .iter()
            .map(|(name, value)| (name.as_str(), sort_key(value)))
            .collect(),
        _ => value.clone(),
    }
}

/// Returns the `attribute` that finds in a keyed item what `attribute` finds in the item itself.
fn under_key(filter: &Filter, attribute: Option<&str>) -> String {
    let Some(attribute) = attribute else {
        return "key".to_owned();
    };
    // Only `sort` takes several attributes.
    if filter.id != FilterId::Sort {
        return format!("key.{attribute}");
    }

    let paths: Vec<_> = attribute
        .split(',')
        .map(str::trim)
        .filter(|path| !path.is_empty())
        .map(|path| format!("key.{path}"))
        .collect();
    paths.join(",")
}

/// Returns the item that a keyed item stands for.
fn original(keyed: &Value, items: &[Value]) -> Value {
    let index = keyed["index"].as_u64();
    let item = index.and_then(|index| items.get(index as usize));
    item.cloned().unwrap_or_default()
}

fn originals(keyed_list: &Value, items: &[Value]) -> Value {
    let keyed_items = items_of(keyed_list).iter();
    keyed_items.map(|keyed| original(keyed, items)).collect()
}

/// Returns a `[name, members]` of `groupby` with its original members. A name that is an instant is
/// written as its first member writes it, and not as the sort key.
fn original_group(group: &Value, items: &[Value], attribute: &str) -> Value {
    let [key, keyed_members] = items_of(group) else {
        return group.clone();
    };

    let members = originals(keyed_members, items);
    let name = match value_at(&members[0], attribute) {
        Some(written) if has_instant(written) => written,
        _ => key,
    };
    json!([name, members])
}

/// Follows a dotted path of properties and indexes.
fn value_at<'a>(mut value: &'a Value, path: &str) -> Option<&'a Value> {
    for part in path.split('.') {
        value = match part.parse::<usize>() {
            Ok(index) => value.get(index)?,
            Err(_) => value.get(part)?,
        };
    }
    Some(value)
}
