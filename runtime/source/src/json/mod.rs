//! Parses JSON from people and models within limits, and quotes values briefly in messages.

mod integer;
mod scan;

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde_json::{Map, Number, Value};

pub use self::integer::{EXACT_FLOATS, LongInteger, oversized_integer, whole_float};
use self::scan::Scan;

/// How deep lists and objects may nest, in any file or value.
pub const MAX_DEPTH: usize = 128;
const BRIEF_CHARS: usize = 80;

/// Why a text could not be read as JSON, and where.
#[derive(Debug, thiserror::Error)]
#[error("{cause} at line {line}, column {column}")]
pub struct JsonError {
    /// The kind of error, for programs to match on.
    pub kind: JsonErrorKind,
    /// What is wrong, without the position.
    pub cause: String,
    /// The line of the error, counted from 1.
    pub line: usize,
    /// The column of the error, counted in bytes from 1.
    pub column: usize,
}

/// The kinds of [`JsonError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonErrorKind {
    /// The text is not JSON, or is nested too deeply.
    Malformed,
    /// The text is JSON, but has an integer that no number can hold.
    OversizedInteger,
}

impl JsonError {
    fn at(kind: JsonErrorKind, cause: String, text: &str, offset: usize) -> Self {
        let before = &text[..offset];
        let line_so_far = before.rsplit('\n').next().unwrap_or_default();
        Self {
            kind,
            cause,
            line: before.matches('\n').count() + 1,
            column: line_so_far.len() + 1,
        }
    }

    fn malformed(error: &serde_json::Error) -> Self {
        let message = error.to_string();
        let cause = match message.rsplit_once(" at line ") {
            Some((cause, _position)) => cause,
            None => &message,
        };
        Self {
            kind: JsonErrorKind::Malformed,
            cause: cause.to_owned(),
            line: error.line(),
            column: error.column(),
        }
    }

    /// Returns the words that go between the text's name and the cause.
    pub fn summary(&self) -> &'static str {
        match self.kind {
            JsonErrorKind::Malformed => "is not JSON",
            JsonErrorKind::OversizedInteger => "cannot be read exactly",
        }
    }
}

/// Parses what a model, a service or a program has answered.
///
/// Such an answer cannot be had again for free, so one odd value does not lose the rest. A lone
/// surrogate becomes U+FFFD. An integer that needs more than 64 bits becomes a string of its
/// digits, which a schema can still refuse.
pub fn parse(text: &str) -> Result<Value, JsonError> {
    parse_scanned(text, &Scan::of(text))
}

/// Parses what a caller has sent. A caller can send it again, so an integer that needs more than 64
/// bits is refused.
pub fn parse_input(text: &str) -> Result<Value, JsonError> {
    let scan = Scan::of(text);
    let value = parse_scanned(text, &scan)?;
    refuse_oversized(text, &scan)?;
    Ok(value)
}

/// Rewrites JSON text so that any parser reads it as [`parse_input`] does.
pub fn repair_input(text: &str) -> Result<Cow<'_, str>, JsonError> {
    let scan = Scan::of(text);
    refuse_oversized(text, &scan)?;
    Ok(scan.repaired())
}

fn refuse_oversized(text: &str, scan: &Scan<'_>) -> Result<(), JsonError> {
    let Some((offset, digits)) = scan.first_oversized_integer() else {
        return Ok(());
    };
    let kind = JsonErrorKind::OversizedInteger;
    Err(JsonError::at(kind, oversized_integer(digits), text, offset))
}

fn parse_scanned(text: &str, scan: &Scan<'_>) -> Result<Value, JsonError> {
    if let Some(offset) = scan.too_deep_at {
        let cause = format!("nested deeper than {MAX_DEPTH} levels");
        return Err(JsonError::at(JsonErrorKind::Malformed, cause, text, offset));
    }

    parse_trusted(&scan.repaired()).map_err(|error| {
        // Quotes around an integer move what follows, so the place is taken from a text without
        // them.
        let in_place = parse_trusted::<Value>(&scan.with_whole_characters()).err();
        JsonError::malformed(&in_place.unwrap_or(error))
    })
}

/// Rewrites JSON text so that any parser reads it as [`parse`] does. Text that needs no repair is
/// not copied.
pub fn repair(text: &str) -> Cow<'_, str> {
    Scan::of(text).repaired()
}

/// Parses text with no repair, so that a long integer is a float.
///
/// A store may keep a text in place of the value that this gives, so what it gives must never
/// change.
pub fn parse_unrepaired(text: &str) -> Option<Value> {
    if Scan::of(text).too_deep_at.is_some() {
        return None;
    }
    parse_trusted(text).ok()
}

/// Parses JSON that we wrote, in which a value of the greatest depth may be wrapped a few levels
/// more.
pub fn parse_trusted<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.disable_recursion_limit();
    let value = T::deserialize(&mut parser)?;
    parser.end()?;
    Ok(value)
}

/// Returns a value as it reads inside other text: text as it is, `42.0` as `42`, and anything else
/// as JSON.
pub fn to_text(value: &Value) -> Cow<'_, str> {
    if let Some(integer) = value.as_number().and_then(whole_float) {
        return integer.to_string().into();
    }
    match value {
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

/// Returns a value as JSON that is short enough to quote in a message.
pub fn brief(value: &Value) -> String {
    shorten(&value.to_string(), BRIEF_CHARS)
}

/// Returns whether two values are equal, however their whole numbers are spelled.
pub fn is_same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => is_same_number(left, right),
        (Value::Array(left), Value::Array(right)) => is_same_list(left, right),
        (Value::Object(left), Value::Object(right)) => is_same_object(left, right),
        _ => left == right,
    }
}

fn is_same_number(left: &Number, right: &Number) -> bool {
    if left == right {
        return true;
    }
    match (as_integer(left), as_integer(right)) {
        (Some(left), Some(right)) => left == right,
        _ => false,
    }
}

fn as_integer(number: &Number) -> Option<i64> {
    whole_float(number).or_else(|| number.as_i64())
}

fn is_same_list(left: &[Value], right: &[Value]) -> bool {
    let mut pairs = left.iter().zip(right);
    left.len() == right.len() && pairs.all(|(left, right)| is_same(left, right))
}

fn is_same_object(left: &Map<String, Value>, right: &Map<String, Value>) -> bool {
    if left.len() != right.len() {
        return false;
    }
    left.iter().all(|(key, value)| match right.get(key) {
        Some(other) => is_same(value, other),
        None => false,
    })
}

/// Cuts a text after `max_chars` characters, and marks the cut with an ellipsis.
pub fn shorten(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Returns the kind of a value as a message names it, such as "a list".
pub fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nesting_is_limited_but_brackets_in_strings_are_not_nesting() {
        let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
        assert!(parse(&nested(MAX_DEPTH)).is_ok());
        assert_eq!(parse(&nested(100_000)).unwrap_err().column, MAX_DEPTH + 1);
        assert!(parse(&format!(r#"["\\", "\"{}"]"#, "[".repeat(500))).is_ok());
    }

    #[test]
    fn a_lone_surrogate_is_the_replacement_character() {
        let text = r#"{"\udc00": [
            "\ud83d", "\ud83d\ud83d\ude00", "\uDE00\uD83Dx", "\\ud83d", "\ud83d\n"
        ]}"#;
        let expected = json!({
            "\u{fffd}": ["\u{fffd}", "\u{fffd}😀", "\u{fffd}\u{fffd}x", "\\ud83d", "\u{fffd}\n"],
        });

        assert_eq!(parse(text).unwrap(), expected);
        assert_eq!(parse_input(text).unwrap(), expected);
        assert_eq!(
            serde_json::from_str::<Value>(&repair(text)).unwrap(),
            expected
        );
        assert!(parse(r#""\ud83"#).is_err());
        assert!(parse(r#""\é\u00é""#).is_err());
    }

    #[test]
    fn an_answer_keeps_every_digit_of_an_integer() {
        let text = "[18446744073709551615, 18446744073709551616, -9223372036854775809, \
                    9007199254740993.0, 1e30]";
        let expected = json!([
            u64::MAX,
            "18446744073709551616",
            "-9223372036854775809",
            9007199254740993_u64,
            1e30
        ]);
        assert_eq!(parse(text).unwrap(), expected);
        assert_eq!(
            parse("0.12345678901234567890123").unwrap(),
            json!(0.123_456_789_012_345_68)
        );
        assert_eq!(
            parse_unrepaired("89470000000123456789").unwrap(),
            json!(8.947_000_000_012_346e19)
        );
    }

    #[test]
    fn an_input_with_an_oversized_integer_is_refused_at_its_place() {
        let text = "{\"a\": \"89470000000123456789\",\n \"b\": 89470000000123456789}";

        let error = parse_input(text).unwrap_err();

        assert_eq!(error.kind, JsonErrorKind::OversizedInteger);
        assert_eq!(error.line, 2);
        assert_eq!(error.column, 7);
    }

    #[test]
    fn repair_neither_hides_nor_moves_a_syntax_error() {
        assert!(parse("{89470000000123456789 : 1}").is_err());
        assert!(parse("089470000000123456789").is_err());
        assert_eq!(parse("[89470000000123456789, x]").unwrap_err().column, 24);
    }

    #[test]
    fn an_integer_is_written_without_a_fraction() {
        assert_eq!(to_text(&json!(42.0)), "42");
        assert_eq!(to_text(&json!(-0.0)), "0");
        assert_eq!(to_text(&json!(42.5)), "42.5");
    }
}
