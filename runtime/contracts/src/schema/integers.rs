//! Makes integers of the numbers that a schema calls integers. JSON Schema also accepts `42.0` as
//! one.

use serde_json::{Number, Value};
use stipule_source::json::{self, LongInteger};

use super::conjunction::{self, Conjunction};
use super::{Kinds, Place, Schema, Violation, alternatives, pointer};

/// Drops the fraction of each integer in a valid value. Refuses one that is so large that it may
/// have been rounded.
pub(super) fn normalize(schema: &Schema, value: &mut Value) -> Result<(), Violation> {
    normalize_at(schema, value, &[vec![schema.root()]])
}

fn normalize_at(
    schema: &Schema,
    value: &mut Value,
    conjunctions: &[Conjunction<'_>],
) -> Result<(), Violation> {
    if !has_whole_float(value) {
        return Ok(());
    }
    let Some(alternatives) = alternatives::matching(schema, value, conjunctions) else {
        return Ok(());
    };

    match value {
        Value::Object(map) => {
            for (name, child) in map {
                let conjunctions: Vec<_> = alternatives
                    .iter()
                    .map(|alternative| conjunction::property(alternative, name))
                    .collect();
                normalize_at(schema, child, &conjunctions)
                    .map_err(|violation| nest_under(name, violation))?;
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                let conjunctions: Vec<_> = alternatives
                    .iter()
                    .map(|alternative| conjunction::item(alternative, index))
                    .collect();
                normalize_at(schema, item, &conjunctions)
                    .map_err(|violation| nest_under(&index.to_string(), violation))?;
            }
        }
        Value::Number(number) => normalize_number(number, &alternatives)?,
        _ => {}
    }
    Ok(())
}

/// Normalizes a float that has no fraction.
fn normalize_number(
    number: &mut Number,
    alternatives: &[Conjunction<'_>],
) -> Result<(), Violation> {
    if let Some(integer) = json::whole_float(number) {
        let wants_integer =
            |places: &Conjunction<'_>| requires_integer(places) || lists_integer(places, integer);
        if alternatives.iter().any(wants_integer) {
            *number = integer.into();
        }
        return Ok(());
    }

    if alternatives.iter().all(|places| requires_integer(places)) {
        return Err(Violation {
            pointer: String::new(),
            message: format!(
                "{number} may have been rounded; \
                 write every digit of an integer, or send it as a string"
            ),
        });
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

fn requires_integer(places: &[Place<'_>]) -> bool {
    !Kinds::allowed_by_all(places).contains(Kinds::FRACTION)
}

/// Returns whether a `const` or an `enum` has this integer.
fn lists_integer(places: &[Place<'_>], integer: i64) -> bool {
    let mut constants = places.iter().filter_map(Place::constants).flatten();
    constants.any(|constant| constant.as_i64() == Some(integer))
}

/// Makes the pointer of a child's violation relative to its parent.
fn nest_under(key: &str, mut violation: Violation) -> Violation {
    violation.pointer = format!("/{}{}", pointer::escape(key), violation.pointer);
    violation
}

/// Makes floats again of the oversized integers that [`json::parse`] kept as strings and the schema
/// refuses as such.
///
/// JavaScript writes the float 1e20 with all of its zeros. Only an integer whose digits a float
/// gives back is changed.
pub(super) fn restore_floats(schema: &Schema, value: &mut Value) {
    let mut floats = Vec::new();
    for error in schema.0.validator.iter_errors(value) {
        if let Some(text) = error.instance().as_str()
            && let Some(LongInteger::Oversized(digits)) = LongInteger::read(text)
            && let Ok(float) = digits.parse::<f64>()
            && float.to_string() == digits
        {
            floats.push((error.instance_path().to_string(), float));
        }
    }

    for (pointer, float) in floats {
        if let Some(string) = value.pointer_mut(&pointer) {
            *string = float.into();
        }
    }
}
