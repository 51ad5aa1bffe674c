//! Python's methods that no filter of minijinja's stands for, and Jinja's `truncate`.

use serde_json::Value;
use stipule_contracts::json;

use super::EvalError;
use super::arithmetic::{equal, integer};

pub(super) const TRUNCATE_LENGTH: usize = 255;
pub(super) const TRUNCATE_LEEWAY: usize = 5;

pub(super) fn keys(subject: &Value, _: Option<&Value>) -> Value {
    subject
        .as_object()
        .into_iter()
        .flat_map(|map| map.keys().cloned())
        .collect()
}

pub(super) fn values(subject: &Value, _: Option<&Value>) -> Value {
    subject
        .as_object()
        .into_iter()
        .flat_map(|map| map.values().cloned())
        .collect()
}

pub(super) fn lstrip(subject: &Value, characters: Option<&Value>) -> Value {
    json::to_text(subject)
        .trim_start_matches(stripped(characters))
        .into()
}

pub(super) fn rstrip(subject: &Value, characters: Option<&Value>) -> Value {
    json::to_text(subject)
        .trim_end_matches(stripped(characters))
        .into()
}

fn stripped(characters: Option<&Value>) -> impl Fn(char) -> bool {
    let listed = characters.and_then(Value::as_str);
    move |character| {
        listed.map_or(character.is_whitespace(), |listed| {
            listed.contains(character)
        })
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
    match subject {
        Value::Array(items) => items
            .iter()
            .filter(|item| equal(item, wanted))
            .count()
            .into(),
        text => json::to_text(text)
            .matches(&*json::to_text(wanted))
            .count()
            .into(),
    }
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

fn is_all(subject: &Value, test: fn(char) -> bool) -> Value {
    let text = json::to_text(subject);
    (!text.is_empty() && text.chars().all(test)).into()
}

fn text_of(argument: Option<&Value>) -> &str {
    argument.and_then(Value::as_str).unwrap_or_default()
}

/// The arguments are `length`, `killwords`, `end` and `leeway`, each with its position in that
/// list.
pub(super) fn truncate(subject: &Value, arguments: &[(usize, &Value)]) -> Result<Value, EvalError> {
    let argument = |position| {
        arguments
            .iter()
            .find(|(index, _)| *index == position)
            .map(|(_, value)| *value)
    };
    let size = |position, default| match argument(position).and_then(integer) {
        None => Ok(default),
        Some(given) => usize::try_from(given)
            .map_err(|_| EvalError::Value(format!("`truncate` cannot take {given}"))),
    };
    let length = size(0, TRUNCATE_LENGTH)?;
    let cuts_words = argument(1).is_some_and(super::is_true);
    let end = argument(2).and_then(Value::as_str).unwrap_or("...");
    let leeway = size(3, TRUNCATE_LEEWAY)?;

    let Some(room) = length.checked_sub(end.chars().count()) else {
        return Err(EvalError::Value(format!(
            "`truncate` has no room for `{end}` in a length of {length}"
        )));
    };

    let text = json::to_text(subject);
    if text.chars().nth(length.saturating_add(leeway)).is_none() {
        return Ok(subject.clone());
    }

    let mut kept: String = text.chars().take(room).collect();
    if !cuts_words && let Some(last_space) = kept.rfind(' ') {
        kept.truncate(last_space);
    }
    Ok((kept + end).into())
}
