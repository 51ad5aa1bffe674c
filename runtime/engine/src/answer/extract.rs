//! Extracts the one JSON value from a reply that has sentences or a code fence around it.

use std::ops::Range;

use serde_json::Value;
use stipule_contracts::Schema;
use stipule_contracts::schema::{Kinds, Place};
use stipule_source::json;

use super::brackets::bracketed_ranges;
use super::reasoning;

/// A JSON value in a reply that could be meant as the answer.
struct Candidate {
    value: Value,
    range: Range<usize>,
}

/// Returns the answer's JSON, or why there is not exactly one value that could be meant.
pub(super) fn json_answer(text: &str, schema: &Schema) -> Result<Value, String> {
    // Bare JSON comes first, since its strings may hold fences of their own.
    let not_json = match json::parse(text) {
        Ok(value) => return Ok(value),
        Err(error) => format!("it is not JSON ({error})"),
    };

    let mut candidates = find_candidates(text, schema)?;
    if candidates.len() > 1 {
        let count = candidates.len();
        return Err(format!("it has {count} JSON values, and must have one"));
    }

    let Some(candidate) = candidates.pop() else {
        // A string or a number has no brackets, and can only be found by its fence.
        let fenced_value = fenced_text(text).and_then(|inside| json::parse(inside).ok());
        return fenced_value.ok_or(not_json);
    };
    if reasoning::has_closing_tag(&text[candidate.range.end..]) {
        return Err("its JSON is among its thoughts".to_owned());
    }
    if is_punctuation(text, candidate.range) {
        return Err(not_json);
    }
    Ok(candidate.value)
}

/// Returns the bracketed values that could be the answer. Fails if any is broken JSON.
fn find_candidates(text: &str, schema: &Schema) -> Result<Vec<Candidate>, String> {
    let expected_kinds = expected_kinds(schema);

    let mut candidates = Vec::new();
    for range in bracketed_ranges(text) {
        let piece = &text[range.clone()];
        match json::parse(piece) {
            // A list in a sentence, such as `[1]`, does not compete with an expected object.
            Ok(value) if expected_kinds.overlaps(Kinds::of(&value)) || has_objects(&value) => {
                candidates.push(Candidate { value, range });
            }
            Err(error) if is_meant_as_json(piece) => {
                return Err(format!("it is not JSON ({error})"));
            }
            Ok(_) | Err(_) => {}
        }
    }
    Ok(candidates)
}

/// Returns whether some brackets are a citation such as `[1]`, a checkbox or an empty placeholder,
/// as opposed to a value that is set apart as the answer.
fn is_punctuation(text: &str, range: Range<usize>) -> bool {
    let line_before = text[..range.start].rsplit('\n').next().unwrap_or_default();
    let without_fence = line_before
        .trim()
        .trim_end_matches("json")
        .trim_end_matches([' ', '`']);

    let is_set_apart = without_fence.is_empty() || without_fence.ends_with(':');
    !is_set_apart && !text[range].contains('"')
}

/// Returns what lies between the first fence and the last, so that two blocks are not mistaken for
/// one answer.
fn fenced_text(text: &str) -> Option<&str> {
    let (_, after_first) = text.split_once("```")?;
    let (inside, _) = after_first.rsplit_once("```")?;
    let inside = inside.trim_matches('`');

    match inside.split_at_checked("json".len()) {
        Some((label, rest)) if label.eq_ignore_ascii_case("json") => Some(rest),
        _ => Some(inside),
    }
}

/// Returns the kinds of JSON value that the schema allows at its root.
fn expected_kinds(schema: &Schema) -> Kinds {
    let Some(alternatives) = Place::all_alternatives(&[schema.root()]) else {
        return Kinds::ANY;
    };
    alternatives
        .iter()
        .map(|alternative| Kinds::allowed_by_all(alternative))
        .fold(Kinds::NONE, Kinds::or)
}

/// Returns whether a value is an object, or a list with an object in it.
fn has_objects(value: &Value) -> bool {
    match value {
        Value::Object(_) => true,
        Value::Array(items) => items.iter().any(Value::is_object),
        _ => false,
    }
}

/// Returns whether a piece is broken JSON, which must not be ignored, as opposed to braces in a
/// sentence.
fn is_meant_as_json(piece: &str) -> bool {
    piece.contains('"') || (piece.contains('{') && piece.contains(':'))
}
