//! Operators on JSON values.

use std::cmp::Ordering;

use serde_json::{Number, Value};
use stipule_contracts::{instant, json};

use super::EvalError;
use super::tree::{Comparison, Operator};

/// A number without a fraction, however it is written.
pub(super) fn integer(value: &Value) -> Option<i128> {
    let number = value.as_number()?;
    number.as_i128().or_else(|| {
        number
            .as_f64()
            .filter(|float| float.fract() == 0.0)
            .map(|float| float as i128)
    })
}

pub(super) fn calculate(
    operator: Operator,
    left: &Number,
    right: &Number,
) -> Result<Value, EvalError> {
    let refuse =
        |why: &str| EvalError::Value(format!("{left} {} {right} {why}", operator.symbol()));
    let a = left.as_f64().unwrap_or_default();
    let b = right.as_f64().unwrap_or_default();
    if b == 0.0
        && matches!(
            operator,
            Operator::Divide | Operator::FloorDivide | Operator::Remainder
        )
    {
        return Err(EvalError::Value("division by zero".into()));
    }

    let exact = exactly(operator, left, right).and_then(Number::from_i128);
    let stays_whole = operator != Operator::Divide && (operator != Operator::Power || b >= 0.0);
    if stays_whole && !left.is_f64() && !right.is_f64() {
        return exact
            .map(Value::Number)
            .ok_or_else(|| refuse("is out of range: integers have 64 bits"));
    }

    // A float would round these, so `id * 1.0` and `id / 1` are worked out as integers.
    let is_long = |number: &Number| {
        number
            .as_i128()
            .is_some_and(|integer| integer.abs() > json::EXACT_FLOATS as i128)
    };
    let has_long_operand = is_long(left) || is_long(right);
    if let Some(exact) = exact
        && (has_long_operand || is_long(&exact))
    {
        return Ok(exact.into());
    }
    if has_long_operand && matches!(operator, Operator::FloorDivide | Operator::Remainder) {
        return Err(refuse("cannot be worked out exactly"));
    }

    let result =
        Number::from_f64(approximately(operator, a, b)).ok_or_else(|| refuse("is out of range"))?;
    match json::whole_float(&result) {
        Some(integer) if operator == Operator::FloorDivide => Ok(integer.into()),
        _ => Ok(result.into()),
    }
}

/// Returns the result if it and both operands are integers, however they are written.
fn exactly(operator: Operator, left: &Number, right: &Number) -> Option<i128> {
    let whole = |number: &Number| {
        number
            .as_i128()
            .or_else(|| json::whole_float(number).map(i128::from))
    };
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

/// With the sign of the divisor, as in Jinja.
fn floored_remainder(a: i128, b: i128) -> i128 {
    (a % b + b) % b
}

pub(super) fn compare(how: Comparison, left: &Value, right: &Value) -> Result<bool, EvalError> {
    let refuse = |takes: &str| {
        EvalError::Type(format!(
            "`{}` takes {takes}, not {} and {}",
            how.symbol(),
            json::kind(left),
            json::kind(right)
        ))
    };
    let ordering = || order(left, right).ok_or_else(|| refuse("two numbers or two strings"));
    let contained = || match (left, right) {
        (_, Value::Array(items)) => Ok(items.iter().any(|item| equal(left, item))),
        (Value::String(part), Value::String(text)) => Ok(text.contains(part.as_str())),
        (Value::String(key), Value::Object(map)) => Ok(map.contains_key(key)),
        _ => Err(refuse(
            "a value and a list, or a string and a string or object",
        )),
    };
    Ok(match how {
        Comparison::Equal => equal(left, right),
        Comparison::NotEqual => !equal(left, right),
        Comparison::Less => ordering()?.is_lt(),
        Comparison::LessOrEqual => ordering()?.is_le(),
        Comparison::Greater => ordering()?.is_gt(),
        Comparison::GreaterOrEqual => ordering()?.is_ge(),
        Comparison::In => contained()?,
        Comparison::NotIn => !contained()?,
    })
}

fn order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::String(a), Value::String(b)) => {
            Some(instant::compare(a, b).unwrap_or_else(|| a.cmp(b)))
        }
        // Integers past 2^53 can be one and the same float.
        (Value::Number(a), Value::Number(b)) => Some(
            a.as_f64()?
                .partial_cmp(&b.as_f64()?)?
                .then(integer(left).cmp(&integer(right))),
        ),
        _ => None,
    }
}

pub(crate) fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(_), Value::Number(_)) => order(left, right) == Some(Ordering::Equal),
        (Value::String(a), Value::String(b)) => instant::same(a, b),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equal(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len()
                && a.iter()
                    .all(|(key, a)| b.get(key).is_some_and(|b| equal(a, b)))
        }
        _ => left == right,
    }
}

/// The positions that Python's `[start:stop:stride]` picks from a sequence. The stride is not zero.
pub(super) fn slice_positions(
    length: usize,
    start: Option<i128>,
    stop: Option<i128>,
    stride: i128,
) -> Vec<usize> {
    let length = length as i128;
    let (lowest, highest) = if stride > 0 {
        (0, length)
    } else {
        (-1, length - 1)
    };
    let place = |bound: i128| if bound < 0 { bound + length } else { bound }.clamp(lowest, highest);
    let (from, to) = if stride > 0 {
        (lowest, highest)
    } else {
        (highest, lowest)
    };
    let (from, to) = (start.map_or(from, place), stop.map_or(to, place));
    let positions = std::iter::successors(Some(from), |position| position.checked_add(stride));
    positions
        .take_while(|&position| {
            if stride > 0 {
                position < to
            } else {
                position > to
            }
        })
        .map(|position| position as usize)
        .collect()
}
