//! `sum` and `round`, which work on decimals as they are written.

use serde_json::{Number, Value};
use stipule_source::json;

use super::Invocation;
use crate::expression::EvalError;
use crate::expression::arithmetic::is_long;
use crate::expression::decimal::{Decimal, Rounding};
use crate::expression::value::{as_integer, items_of};

/// Adds the items exactly, and rounds only the total, so that their order does not matter.
pub(super) fn sum(call: &Invocation<'_>) -> Result<Value, EvalError> {
    let mut total = Decimal::default();
    let mut has_floats = false;

    for item in items_of(call.subject) {
        let Value::Number(number) = item else {
            let list = json::brief(call.subject);
            let message = format!("`sum` takes a list of numbers, not {list}");
            return Err(EvalError::Type(message));
        };
        has_floats |= number.is_f64();
        total = total.plus(&Decimal::of(number));
        call.charge(1 + total.weight())?;
    }

    match total.to_integer() {
        Some(integer) if !has_floats || is_long(&integer) => Ok(integer.into()),
        None if !has_floats => Err(too_long("the sum")),
        _ => to_float(&total, "the sum").map(Value::Number),
    }
}

/// A number that is rounded to no decimal places becomes an integer.
pub(super) fn round(call: &Invocation<'_>) -> Result<Value, EvalError> {
    let places = call.given("precision").and_then(as_integer).unwrap_or(0);
    let rounding = match call.given_text("method") {
        None | Some("common") => Rounding::Nearest,
        Some("ceil") => Rounding::Ceiling,
        Some("floor") => Rounding::Floor,
        Some(other) => {
            return Err(EvalError::Value(format!(
                "the `method` of `round` must be `common`, `ceil` or `floor`, not `{other}`"
            )));
        }
    };
    let Value::Number(number) = call.subject else {
        return Ok(call.subject.clone());
    };

    let rounded = Decimal::of(number).rounded(places, rounding);
    if !number.is_f64() {
        let integer = rounded.to_integer().map(Value::Number);
        return integer.ok_or_else(|| too_long("the rounded number"));
    }

    let float = to_float(&rounded, "the rounded number")?;
    match json::whole_float(&float) {
        Some(integer) if places <= 0 => Ok(integer.into()),
        _ => Ok(float.into()),
    }
}

fn to_float(exact: &Decimal, what: &str) -> Result<Number, EvalError> {
    Number::from_f64(exact.to_f64())
        .ok_or_else(|| EvalError::Value(format!("{what} is out of range")))
}

fn too_long(what: &str) -> EvalError {
    EvalError::Value(format!("{what} is out of range: integers have 64 bits"))
}
