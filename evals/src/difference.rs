//! Finds where two JSON values differ, field by field.

use serde::Serialize;
use serde_json::{Map, Value};
use stipule_contracts::instant;

/// One field whose value has changed. An absent value is given as null.
#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    /// The path of the field, such as `output.items[2].price`.
    pub field: String,
    /// The old or the expected value.
    pub before: Value,
    /// The new or the actual value.
    pub after: Value,
}

/// Which fields of two objects are compared.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// The fields of both are compared, and an absent one equals null.
    Symmetric,
    /// Only the fields of the first are compared, and the second must have them.
    Subset,
}

/// Returns every field in which two values differ. Their paths start with `field`.
pub fn differences(field: &str, before: &Value, after: &Value) -> Vec<Difference> {
    compare(field, before, after, Mode::Symmetric)
}

/// Returns the fields of `expected` that `actual` lacks, or has another value for.
pub(crate) fn mismatches(field: &str, expected: &Value, actual: &Value) -> Vec<Difference> {
    compare(field, expected, actual, Mode::Subset)
}

fn compare(field: &str, before: &Value, after: &Value, mode: Mode) -> Vec<Difference> {
    match (before, after) {
        (Value::Object(before), Value::Object(after)) => {
            compare_objects(field, before, after, mode)
        }
        (Value::Array(before), Value::Array(after)) if before.len() == after.len() => {
            let mut differences = Vec::new();
            for (index, (before, after)) in before.iter().zip(after).enumerate() {
                differences.extend(compare(&format!("{field}[{index}]"), before, after, mode));
            }
            differences
        }
        _ if is_equivalent(before, after) => Vec::new(),
        _ => vec![Difference {
            field: field.to_owned(),
            before: before.clone(),
            after: after.clone(),
        }],
    }
}

fn compare_objects(
    field: &str,
    before: &Map<String, Value>,
    after: &Map<String, Value>,
    mode: Mode,
) -> Vec<Difference> {
    let mut differences = Vec::new();

    for (name, old) in before {
        let field = format!("{field}.{name}");
        match after.get(name) {
            Some(new) => differences.extend(compare(&field, old, new, mode)),
            None if mode == Mode::Symmetric && old.is_null() => {}
            // An expected null must be present too, or a misspelled field would satisfy it.
            None => differences.push(Difference {
                field,
                before: old.clone(),
                after: Value::Null,
            }),
        }
    }

    if mode == Mode::Symmetric {
        for (name, new) in after {
            if !before.contains_key(name) {
                differences.extend(compare(&format!("{field}.{name}"), &Value::Null, new, mode));
            }
        }
    }
    differences
}

/// Returns whether two values are equal, or are two spellings of one number or one instant.
fn is_equivalent(before: &Value, after: &Value) -> bool {
    if before == after {
        return true;
    }
    match (before, after) {
        // `29` is `29.0`, but two long ids that a float cannot tell apart still differ.
        (Value::Number(before), Value::Number(after)) => {
            before.is_f64() != after.is_f64() && before.as_f64() == after.as_f64()
        }
        (Value::String(before), Value::String(after)) => instant::same(before, after),
        _ => false,
    }
}
