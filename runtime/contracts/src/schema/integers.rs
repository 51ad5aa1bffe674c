//! Making integers of the numbers that a schema calls integers. JSON Schema also takes `42.0` for
//! one.

use serde_json::{Number, Value};

use super::prune::{Together, expand};
use super::{Kinds, Schema, Violation};
use crate::json::{self, LongInteger};

/// Drops the fraction of each integer in a valid value. Refuses one that is so large that it may
/// have been rounded.
pub(super) fn settle(schema: &Schema, value: &mut Value) -> Result<(), Violation> {
    settle_at(schema, value, &[vec![schema.root()]])
}

fn settle_at(
    schema: &Schema,
    value: &mut Value,
    readings: &[Together<'_>],
) -> Result<(), Violation> {
    if !has_whole_float(value) {
        return Ok(());
    }
    let Some(readings) = expand(schema, value, readings) else {
        return Ok(());
    };

    match value {
        Value::Object(map) => {
            for (name, child) in map {
                let below = readings.iter().map(|all| {
                    all.iter()
                        .filter_map(|place| place.property(name))
                        .collect()
                });
                settle_at(schema, child, &below.collect::<Vec<_>>())
                    .map_err(|violation| under(name, violation))?;
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                let below = readings
                    .iter()
                    .map(|all| all.iter().filter_map(|place| place.item(index)).collect());
                settle_at(schema, item, &below.collect::<Vec<_>>())
                    .map_err(|violation| under(&index.to_string(), violation))?;
            }
        }
        Value::Number(number) => match json::whole_float(number) {
            Some(integer)
                if readings
                    .iter()
                    .any(|all| says_integer(all) || lists(all, integer)) =>
            {
                *value = integer.into()
            }
            None if readings.iter().all(says_integer) => {
                let message = format!(
                    "{number} may have been rounded; write every digit of an integer, or send it as a string"
                );
                return Err(Violation {
                    pointer: String::new(),
                    message,
                });
            }
            _ => {}
        },
        _ => {}
    }
    Ok(())
}

fn has_whole_float(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.is_f64() && Kinds::of(value) == Kinds::INTEGER,
        Value::Array(items) => items.iter().any(has_whole_float),
        Value::Object(map) => map.values().any(has_whole_float),
        _ => false,
    }
}

fn says_integer(together: &Together<'_>) -> bool {
    !Kinds::allowed_by_all(together).contains(Kinds::FRACTION)
}

fn lists(together: &Together<'_>, integer: i64) -> bool {
    together
        .iter()
        .filter_map(|place| place.constants())
        .flatten()
        .any(|constant| constant.as_i64() == Some(integer))
}

fn under(token: &str, violation: Violation) -> Violation {
    let token = token.replace('~', "~0").replace('/', "~1");
    Violation {
        pointer: format!("/{token}{}", violation.pointer),
        ..violation
    }
}

/// Makes floats again of the oversized integers that [`json::parse`] kept as strings and the schema
/// refuses as such.
///
/// JavaScript writes the float 1e20 with all of its zeros. Only an integer whose digits a float
/// gives back is changed.
pub(super) fn restore_floats(schema: &Schema, value: &mut Value) {
    let mut floats = Vec::new();
    for error in schema.0.validator.iter_errors(value) {
        if let Some(digits) = oversized(error.instance())
            && let Ok(float) = digits.parse::<f64>()
            && float.to_string() == digits
        {
            floats.push((error.instance_path().to_string(), Number::from_f64(float)));
        }
    }

    for (pointer, float) in floats {
        if let Some(place) = value.pointer_mut(&pointer) {
            *place = float.into();
        }
    }
}

/// Returns the digits of a string that spells an integer too large for a number.
pub(super) fn oversized(value: &Value) -> Option<&str> {
    match LongInteger::read(value.as_str()?)? {
        LongInteger::Oversized(digits) => Some(digits),
        LongInteger::Fits(_) => None,
    }
}
