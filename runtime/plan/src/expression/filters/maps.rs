//! The filters that make an object: `merge` and `count_by`.

use indexmap::IndexMap;
use serde_json::{Map, Value};
use stipule_source::json;

use super::Invocation;
use crate::expression::EvalError;
use crate::expression::eval::weight;
use crate::expression::value::items_of;

/// Of two properties with one name, that of the later object wins.
pub(super) fn merge(call: &Invocation<'_>) -> Result<Value, EvalError> {
    let is_recursive = call.is_set("recursive");
    call.charge(weight(call.subject))?;
    let mut merged = call.subject.as_object().cloned().unwrap_or_default();

    for argument in call.arguments {
        if let Value::Object(other) = argument.value {
            call.charge(weight(argument.value))?;
            merge_into(&mut merged, other, is_recursive);
        }
    }
    Ok(merged.into())
}

fn merge_into(merged: &mut Map<String, Value>, other: &Map<String, Value>, is_recursive: bool) {
    for (name, value) in other {
        if is_recursive
            && let Value::Object(inner) = value
            && let Some(Value::Object(earlier)) = merged.get_mut(name)
        {
            merge_into(earlier, inner, is_recursive);
        } else {
            merged.insert(name.clone(), value.clone());
        }
    }
}

/// Counts the items by their text, in the order in which each first occurs.
pub(super) fn count_by(call: &Invocation<'_>) -> Result<Value, EvalError> {
    call.charge(weight(call.subject))?;

    let mut counts = IndexMap::new();
    for item in items_of(call.subject) {
        *counts.entry(json::to_text(item)).or_insert(0_u64) += 1;
    }
    Ok(counts.into_iter().collect())
}
