//! Finding the one JSON value in a reply that has sentences or a code fence around it.

use std::ops::Range;

use serde_json::Value;
use stipule_contracts::schema::{Kinds, Place};
use stipule_contracts::{Schema, json};

use super::thoughts;

/// Returns the answer's JSON, or why there is not exactly one value that could be meant.
pub(super) fn json_in(text: &str, schema: &Schema) -> Result<Value, String> {
    // Bare JSON comes first, since its strings may hold fences of their own.
    let error = match json::parse(text) {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };

    let wanted = wanted_kinds(schema);
    let mut candidates = Vec::new();
    for place in bracketed(text) {
        let piece = &text[place.clone()];
        match json::parse(piece) {
            // A list in a sentence, such as `[1]`, does not compete with the object that is wanted.
            Ok(value) if wanted.overlaps(Kinds::of(&value)) || holds_objects(&value) => {
                candidates.push((value, place))
            }
            Ok(_) => {}
            Err(error) if is_meant_as_json(piece) => {
                return Err(format!("it is not JSON ({error})"));
            }
            Err(_) => {}
        }
    }

    if candidates.len() > 1 {
        return Err(format!(
            "it has {} JSON values, and must have one",
            candidates.len()
        ));
    }

    let not_json = || format!("it is not JSON ({error})");
    match candidates.pop() {
        Some((_, place)) if thoughts::has_closing_tag(&text[place.end..]) => {
            Err("its JSON is among its thoughts".to_owned())
        }
        Some((_, place)) if is_punctuation(text, place.clone()) => Err(not_json()),
        Some((value, _)) => Ok(value),
        None => fenced(text)
            .and_then(|inside| json::parse(inside).ok())
            .ok_or_else(not_json),
    }
}

/// Tells a citation such as `[1]`, a checkbox or an empty placeholder from a value that is set
/// apart as the answer.
fn is_punctuation(text: &str, place: Range<usize>) -> bool {
    let before = text[..place.start]
        .rsplit('\n')
        .next()
        .unwrap_or_default()
        .trim()
        .trim_end_matches("json");
    let before = before.trim_end_matches([' ', '`']);
    let is_set_apart = before.is_empty() || before.ends_with(':');
    !text[place].contains('"') && !is_set_apart
}

/// Returns what lies between the first fence and the last, so that two blocks are not mistaken for
/// one answer.
pub(super) fn fenced(text: &str) -> Option<&str> {
    let (_, after_first) = text.split_once("```")?;
    let (inside, _) = after_first.rsplit_once("```")?;
    let inside = inside.trim_matches('`');
    match inside.split_at_checked(4) {
        Some((label, rest)) if label.eq_ignore_ascii_case("json") => Some(rest),
        _ => Some(inside),
    }
}

fn wanted_kinds(schema: &Schema) -> Kinds {
    let Some(readings) = Place::alternatives(&[schema.root()], &|_| None, &|_| None) else {
        return Kinds::ANY;
    };
    readings
        .iter()
        .map(|together| Kinds::allowed_by_all(together))
        .fold(Kinds::NONE, Kinds::or)
}

fn holds_objects(value: &Value) -> bool {
    value.is_object()
        || value
            .as_array()
            .is_some_and(|items| items.iter().any(Value::is_object))
}

/// Tells broken JSON, which must not be passed over, from braces in a sentence.
fn is_meant_as_json(piece: &str) -> bool {
    piece.contains('"') || (piece.contains('{') && piece.contains(':'))
}

/// Returns the outermost bracketed pieces of a text. One that is never closed runs to the end, so
/// that nothing inside an answer that broke off is taken for the whole.
pub(super) fn bracketed(text: &str) -> Vec<Range<usize>> {
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut is_escaped = false;

    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = is_in_string,
            b'"' if depth > 0 => is_in_string = !is_in_string,
            _ if is_in_string => {}
            b'{' | b'[' => {
                if depth == 0 {
                    start = at;
                }
                depth += 1;
            }
            b'}' | b']' if depth > 0 => {
                depth -= 1;
                if depth == 0 {
                    pieces.push(start..at + 1);
                }
            }
            _ => {}
        }
    }
    if depth > 0 {
        pieces.push(start..text.len());
    }
    pieces
}
