//! Comparing JSON values. Texts that are instants compare by time.

use std::cmp::Ordering;

use serde_json::Value;
use stipule_contracts::instant;
use stipule_source::json;

use super::EvalError;
use super::tree::Comparison;
use super::value::as_integer;

/// Says whether a comparison holds. It fails on operands that it does not take.
pub(super) fn compare(
    comparison: Comparison,
    left: &Value,
    right: &Value,
) -> Result<bool, EvalError> {
    let holds = match comparison {
        Comparison::Equal => Some(equal(left, right)),
        Comparison::NotEqual => Some(!equal(left, right)),
        Comparison::Less => order(left, right).map(Ordering::is_lt),
        Comparison::LessOrEqual => order(left, right).map(Ordering::is_le),
        Comparison::Greater => order(left, right).map(Ordering::is_gt),
        Comparison::GreaterOrEqual => order(left, right).map(Ordering::is_ge),
        Comparison::In => contains(right, left),
        Comparison::NotIn => contains(right, left).map(|is_inside| !is_inside),
    };
    holds.ok_or_else(|| wrong_operands(comparison, left, right))
}

pub(super) fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(_), Value::Number(_)) => order(left, right) == Some(Ordering::Equal),
        (Value::String(left), Value::String(right)) => instant::same(left, right),
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(a, b)| equal(a, b))
        }
        (Value::Object(left), Value::Object(right)) => {
            let is_in_right = |(key, a): (&String, _)| right.get(key).is_some_and(|b| equal(a, b));
            left.len() == right.len() && left.iter().all(is_in_right)
        }
        _ => left == right,
    }
}

/// Orders two numbers or two strings.
fn order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::String(a), Value::String(b)) => {
            Some(instant::compare(a, b).unwrap_or_else(|| a.cmp(b)))
        }
        (Value::Number(a), Value::Number(b)) => {
            let as_floats = a.as_f64()?.partial_cmp(&b.as_f64()?)?;
            // Two integers past 2^53 can be one and the same float.
            let as_integers = as_integer(left).cmp(&as_integer(right));
            Some(as_floats.then(as_integers))
        }
        _ => None,
    }
}

/// Says whether `part in container` holds, if `in` takes such values.
fn contains(container: &Value, part: &Value) -> Option<bool> {
    match (container, part) {
        (Value::Array(items), _) => Some(items.iter().any(|item| equal(part, item))),
        (Value::String(text), Value::String(part)) => Some(text.contains(part.as_str())),
        (Value::Object(map), Value::String(key)) => Some(map.contains_key(key)),
        _ => None,
    }
}

fn wrong_operands(comparison: Comparison, left: &Value, right: &Value) -> EvalError {
    let takes = match comparison {
        Comparison::In | Comparison::NotIn => {
            "a value and a list, or a string and a string or object"
        }
        _ => "two numbers or two strings",
    };
    EvalError::Type(format!(
        "`{}` takes {takes}, not {} and {}",
        comparison.symbol(),
        json::kind(left),
        json::kind(right)
    ))
}
