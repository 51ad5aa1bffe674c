//! The filters and methods that we run ourselves, and not through minijinja.
//!
//! minijinja lacks Python's methods and Jinja's `truncate`. Of the filters that it has, some would
//! copy a whole list to read one item, and some would print `None` and `True`.

use serde_json::Value;
use stipule_source::json;

use super::{Invocation, argument};
use crate::expression::EvalError;
use crate::expression::compare::equal;
use crate::expression::value::{as_integer, is_true, items_of};

/// The indexes of the parameters of `truncate`, and their defaults.
pub(in crate::expression) mod truncation {
    pub(in crate::expression) const LENGTH: usize = 0;
    pub(super) const KILLWORDS: usize = 1;
    pub(super) const END: usize = 2;
    pub(in crate::expression) const LEEWAY: usize = 3;

    pub(in crate::expression) const DEFAULT_LENGTH: usize = 255;
    pub(in crate::expression) const DEFAULT_LEEWAY: usize = 5;
}

pub(super) fn length(subject: &Value, _: Option<&Value>) -> Value {
    match subject {
        Value::Array(items) => items.len().into(),
        Value::Object(map) => map.len().into(),
        text => json::to_text(text).chars().count().into(),
    }
}

pub(super) fn first(subject: &Value, _: Option<&Value>) -> Value {
    if let Value::Array(items) = subject {
        return items.first().cloned().into();
    }
    let character = json::to_text(subject).chars().next();
    character.map(String::from).into()
}

pub(super) fn last(subject: &Value, _: Option<&Value>) -> Value {
    if let Value::Array(items) = subject {
        return items.last().cloned().into();
    }
    let character = json::to_text(subject).chars().next_back();
    character.map(String::from).into()
}

pub(super) fn join(subject: &Value, separator: Option<&Value>) -> Value {
    let items: Vec<_> = items_of(subject).iter().map(json::to_text).collect();
    items.join(text_of(separator)).into()
}

pub(super) fn tojson(subject: &Value, indent: Option<&Value>) -> Value {
    if indent.is_some_and(is_true) {
        format!("{subject:#}").into()
    } else {
        subject.to_string().into()
    }
}

pub(super) fn keys(subject: &Value, _: Option<&Value>) -> Value {
    match subject {
        Value::Object(map) => map.keys().cloned().collect(),
        _ => Value::Array(Vec::new()),
    }
}

pub(super) fn values(subject: &Value, _: Option<&Value>) -> Value {
    match subject {
        Value::Object(map) => map.values().cloned().collect(),
        _ => Value::Array(Vec::new()),
    }
}

pub(super) fn lstrip(subject: &Value, characters: Option<&Value>) -> Value {
    json::to_text(subject)
        .trim_start_matches(|character| is_stripped(character, characters))
        .into()
}

pub(super) fn rstrip(subject: &Value, characters: Option<&Value>) -> Value {
    json::to_text(subject)
        .trim_end_matches(|character| is_stripped(character, characters))
        .into()
}

/// Says whether a character is among those that are listed, or is white space if none are.
fn is_stripped(character: char, listed: Option<&Value>) -> bool {
    match listed {
        Some(Value::String(listed)) => listed.contains(character),
        _ => character.is_whitespace(),
    }
}

pub(super) fn removeprefix(subject: &Value, prefix: Option<&Value>) -> Value {
    let text = json::to_text(subject);
    text.strip_prefix(text_of(prefix)).unwrap_or(&text).into()
}

pub(super) fn removesuffix(subject: &Value, suffix: Option<&Value>) -> Value {
    let text = json::to_text(subject);
    text.strip_suffix(text_of(suffix)).unwrap_or(&text).into()
}

/// Returns the position in characters, or -1.
pub(super) fn find(subject: &Value, part: Option<&Value>) -> Value {
    let text = json::to_text(subject);
    match text.find(text_of(part)) {
        Some(offset) => text[..offset].chars().count().into(),
        None => (-1).into(),
    }
}

pub(super) fn count(subject: &Value, wanted: Option<&Value>) -> Value {
    let wanted = wanted.unwrap_or(&Value::Null);
    let count = match subject {
        Value::Array(items) => items.iter().filter(|item| equal(item, wanted)).count(),
        text => json::to_text(text).matches(&*json::to_text(wanted)).count(),
    };
    count.into()
}

pub(super) fn isdigit(subject: &Value, _: Option<&Value>) -> Value {
    is_all(subject, |character| character.is_ascii_digit())
}

pub(super) fn isalpha(subject: &Value, _: Option<&Value>) -> Value {
    is_all(subject, char::is_alphabetic)
}

pub(super) fn isalnum(subject: &Value, _: Option<&Value>) -> Value {
    is_all(subject, char::is_alphanumeric)
}

pub(super) fn isspace(subject: &Value, _: Option<&Value>) -> Value {
    is_all(subject, char::is_whitespace)
}

/// Says whether a text has characters, and each passes a test.
fn is_all(subject: &Value, test: fn(char) -> bool) -> Value {
    let text = json::to_text(subject);
    (!text.is_empty() && text.chars().all(test)).into()
}

fn text_of(argument: Option<&Value>) -> &str {
    argument.and_then(Value::as_str).unwrap_or_default()
}

pub(super) fn truncate(call: &Invocation<'_>) -> Result<Value, EvalError> {
    let subject = call.subject;
    let given = |parameter| argument(call.arguments, parameter).copied();
    let length = size(given(truncation::LENGTH), truncation::DEFAULT_LENGTH)?;
    let cuts_words = given(truncation::KILLWORDS).is_some_and(is_true);
    let end = given(truncation::END)
        .and_then(Value::as_str)
        .unwrap_or("...");
    let leeway = size(given(truncation::LEEWAY), truncation::DEFAULT_LEEWAY)?;

    let Some(room) = length.checked_sub(end.chars().count()) else {
        let message = format!("`truncate` has no room for `{end}` in a length of {length}");
        return Err(EvalError::Value(message));
    };

    let text = json::to_text(subject);
    let is_short_enough = text.chars().nth(length.saturating_add(leeway)).is_none();
    if is_short_enough {
        return Ok(subject.clone());
    }

    let mut kept: String = text.chars().take(room).collect();
    if !cuts_words && let Some(last_space) = kept.rfind(' ') {
        kept.truncate(last_space);
    }
    Ok((kept + end).into())
}

/// Reads an argument of `truncate` that counts characters.
fn size(given: Option<&Value>, default: usize) -> Result<usize, EvalError> {
    let Some(size) = given.and_then(as_integer) else {
        return Ok(default);
    };
    usize::try_from(size).map_err(|_| EvalError::Value(format!("`truncate` cannot take {size}")))
}
