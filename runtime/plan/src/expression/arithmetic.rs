//! Arithmetic on JSON numbers.
//!
//! A result that is made of integers is exact, or else an error. Any other result is the number
//! that is nearest to the exact result on the [decimals](Decimal) as they are written.

use serde_json::{Number, Value};
use stipule_source::json;

use super::EvalError;
use super::decimal::Decimal;
use super::tree::Operator;

pub(super) fn calculate(
    operator: Operator,
    left: &Number,
    right: &Number,
) -> Result<Value, EvalError> {
    let symbol = operator.symbol();
    let refuse = |reason: &str| EvalError::Value(format!("{left} {symbol} {right} {reason}"));
    let b = right.as_f64().unwrap_or_default();

    let is_floored = matches!(operator, Operator::FloorDivide | Operator::Remainder);
    if b == 0.0 && (is_floored || operator == Operator::Divide) {
        return Err(EvalError::Value("division by zero".into()));
    }

    let exact = exactly(operator, left, right).and_then(Number::from_i128);
    let stays_whole = match operator {
        Operator::Divide => false,
        Operator::Power => b >= 0.0,
        _ => true,
    };
    if stays_whole && !left.is_f64() && !right.is_f64() {
        return exact
            .map(Value::Number)
            .ok_or_else(|| refuse("is out of range: integers have 64 bits"));
    }

    // A float would round these, so `id * 1.0` and `id / 1` are worked out as integers.
    let has_long_operand = is_long(left) || is_long(right);
    if let Some(exact) = exact
        && (has_long_operand || is_long(&exact))
    {
        return Ok(exact.into());
    }
    if has_long_operand && is_floored {
        return Err(refuse("cannot be worked out exactly"));
    }

    let result = nearest(operator, left, right);
    let result = Number::from_f64(result).ok_or_else(|| refuse("is out of range"))?;
    match json::whole_float(&result) {
        Some(integer) if operator == Operator::FloorDivide => Ok(integer.into()),
        _ => Ok(result.into()),
    }
}

/// Returns what an operator gives for one end of each operand's interval, which may be infinite.
///
/// It rounds as [`calculate`] does, and rounding keeps the order of results. So a result for
/// operands within two intervals is within the results for their ends.
pub(super) fn calculate_bound(operator: Operator, a: f64, b: f64) -> f64 {
    if let Some(left) = Number::from_f64(a)
        && let Some(right) = Number::from_f64(b)
        && b != 0.0
    {
        return nearest(operator, &left, &right);
    }
    approximately(operator, a, b)
}

/// Returns the float that is nearest to the exact result. A divisor must not be zero.
fn nearest(operator: Operator, left: &Number, right: &Number) -> f64 {
    let a = Decimal::of(left);
    let b = Decimal::of(right);

    match operator {
        Operator::Add => a.plus(&b).to_f64(),
        Operator::Subtract => a.minus(&b).to_f64(),
        Operator::Multiply => a.times(&b).to_f64(),
        Operator::Divide => a.nearest_quotient(&b),
        Operator::FloorDivide => a.floored_quotient(&b).to_f64(),
        Operator::Remainder => a.minus(&a.floored_quotient(&b).times(&b)).to_f64(),
        Operator::Power => {
            let exact = whole(right).and_then(|exponent| a.nearest_power(exponent));
            exact.unwrap_or_else(|| approximately(operator, a.to_f64(), b.to_f64()))
        }
    }
}

/// Returns a number as an integer if it is exactly one, however it is written.
pub(super) fn whole(number: &Number) -> Option<i128> {
    number
        .as_i128()
        .or_else(|| json::whole_float(number).map(i128::from))
}

/// Says whether a number is an integer that a float would round.
pub(super) fn is_long(number: &Number) -> bool {
    number
        .as_i128()
        .is_some_and(|integer| integer.abs() > json::EXACT_FLOATS as i128)
}

/// Returns the result if it and both operands are integers, however they are written.
fn exactly(operator: Operator, left: &Number, right: &Number) -> Option<i128> {
    let a = whole(left)?;
    let b = whole(right)?;

    match operator {
        Operator::Add => a.checked_add(b),
        Operator::Subtract => a.checked_sub(b),
        Operator::Multiply => a.checked_mul(b),
        Operator::Divide => (a % b == 0).then_some(a / b),
        Operator::FloorDivide => Some((a - floored_remainder(a, b)) / b),
        Operator::Remainder => Some(floored_remainder(a, b)),
        Operator::Power => a.checked_pow(u32::try_from(b).ok()?),
    }
}

fn approximately(operator: Operator, a: f64, b: f64) -> f64 {
    match operator {
        Operator::Add => a + b,
        Operator::Subtract => a - b,
        Operator::Multiply => a * b,
        Operator::Divide => a / b,
        Operator::FloorDivide => (a / b).floor(),
        Operator::Remainder => (a % b + b) % b,
        Operator::Power => a.powf(b),
    }
}

/// Returns the remainder with the sign of the divisor, as in Jinja.
fn floored_remainder(a: i128, b: i128) -> i128 {
    (a % b + b) % b
}
