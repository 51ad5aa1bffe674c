//! Indexing and slicing JSON values, as Python does.

use std::borrow::Cow;

use serde_json::Value;
use stipule_contracts::schema::Kinds;
use stipule_source::json;

use super::EvalError;
use super::value::as_integer;

/// The bounds of `[start:stop:stride]`. The stride is not zero.
pub(super) struct Slice {
    pub start: Option<i128>,
    pub stop: Option<i128>,
    pub stride: i128,
}

impl Slice {
    /// Returns the positions that it picks from a sequence of this length.
    pub(super) fn positions(&self, length: usize) -> Vec<usize> {
        let length = length as i128;
        let is_forward = self.stride > 0;

        // A slice that goes backward ends just before the first item.
        let lowest = if is_forward { 0 } else { -1 };
        let highest = lowest + length;
        let resolve = |bound: i128| counted_from_start(bound, length).clamp(lowest, highest);
        let start = self.start.map(resolve);
        let stop = self.stop.map(resolve);

        let step = usize::try_from(self.stride.unsigned_abs()).unwrap_or(usize::MAX);
        let to_usize = |position: i128| position as usize;
        if is_forward {
            let range = start.unwrap_or(lowest)..stop.unwrap_or(highest);
            range.step_by(step).map(to_usize).collect()
        } else {
            let range = stop.unwrap_or(lowest) + 1..=start.unwrap_or(highest);
            range.rev().step_by(step).map(to_usize).collect()
        }
    }
}

/// Returns `subject[key]`. A part that is absent is null, and so is any part of null.
pub(super) fn index<'a>(subject: Cow<'a, Value>, key: &Value) -> Result<Cow<'a, Value>, EvalError> {
    match subject {
        Cow::Borrowed(subject) => part_of(subject, key),
        Cow::Owned(subject) => {
            let part = part_of(&subject, key)?;
            Ok(Cow::Owned(part.into_owned()))
        }
    }
}

fn part_of<'a>(subject: &'a Value, key: &Value) -> Result<Cow<'a, Value>, EvalError> {
    let found = match (subject, key) {
        (Value::Null, _) => None,
        (Value::Object(map), Value::String(name)) => map.get(name).map(Cow::Borrowed),
        (Value::Array(items), _) if Kinds::INTEGER.admits(key) => {
            item_at(items, key).map(Cow::Borrowed)
        }
        (Value::String(text), _) if Kinds::INTEGER.admits(key) => {
            char_at(text, key).map(Cow::Owned)
        }
        _ => {
            let message = format!(
                "{} cannot be indexed with {}",
                json::kind(subject),
                json::brief(key)
            );
            return Err(EvalError::Type(message));
        }
    };
    Ok(found.unwrap_or_default())
}

fn item_at<'a>(items: &'a [Value], key: &Value) -> Option<&'a Value> {
    items.get(position(key, items.len())?)
}

fn char_at(text: &str, key: &Value) -> Option<Value> {
    let position = position(key, text.chars().count())?;
    let character = text.chars().nth(position)?;
    Some(Value::String(character.to_string()))
}

fn position(key: &Value, length: usize) -> Option<usize> {
    let position = counted_from_start(as_integer(key)?, length as i128);
    usize::try_from(position).ok()
}

/// A negative position counts from the end.
fn counted_from_start(position: i128, length: i128) -> i128 {
    if position < 0 {
        position + length
    } else {
        position
    }
}
