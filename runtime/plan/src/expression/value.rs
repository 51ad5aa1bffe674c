//! What JSON values mean in expressions.

use serde_json::Value;
use stipule_source::json::MAX_DEPTH;

use super::EvalError;

/// Says whether a value counts as true. Null, `false`, zero and whatever is empty do not.
pub(super) fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => !map.is_empty(),
    }
}

/// Returns a number without a fraction as an integer, however it is written.
pub(super) fn as_integer(value: &Value) -> Option<i128> {
    let number = value.as_number()?;
    if let Some(integer) = number.as_i128() {
        return Some(integer);
    }

    let float = number.as_f64()?;
    (float.fract() == 0.0).then_some(float as i128)
}

/// Returns the items of a list. Any other value has none.
pub(super) fn items_of(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        _ => &[],
    }
}

/// Refuses a value that is nested too deeply to be stored and read back.
pub(super) fn within_depth(value: Value) -> Result<Value, EvalError> {
    if depth(&value) > MAX_DEPTH {
        let message = format!("the value is nested deeper than {MAX_DEPTH} levels");
        return Err(EvalError::Limit(message));
    }
    Ok(value)
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
