//! JSON from people and models: parsed within limits, and quoted briefly in messages.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// How deep lists and objects may nest, in any file or value.
pub const MAX_DEPTH: usize = 128;
const BRIEF_CHARS: usize = 80;

#[derive(Debug, thiserror::Error)]
#[error("{cause} at line {line}, column {column}")]
pub struct JsonError {
    pub cause: String,
    pub line: usize,
    pub column: usize,
}

pub fn parse(text: &str) -> Result<Value, JsonError> {
    if let Some(offset) = too_deep_at(text) {
        let (line, column) = (text[..=offset].lines().count(), text[..=offset].lines().last().map_or(1, str::len));
        return Err(JsonError { cause: format!("nested deeper than {MAX_DEPTH} levels"), line, column });
    }
    parse_trusted(text).map_err(|error| {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned();
        JsonError { cause, line: error.line(), column: error.column() }
    })
}

/// Parses JSON that we wrote, in which a value of the greatest depth may be wrapped a few levels more.
pub fn parse_trusted<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.disable_recursion_limit();
    let value = T::deserialize(&mut parser)?;
    parser.end()?;
    Ok(value)
}

fn too_deep_at(text: &str) -> Option<usize> {
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    text.bytes().position(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

/// A value as it reads inside other text: text as it is, anything else as JSON.
pub fn to_text(value: &Value) -> std::borrow::Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

pub fn brief(value: &Value) -> String {
    shorten(&value.to_string(), BRIEF_CHARS)
}

pub fn shorten(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The kind of a value, as a message names it.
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
    use super::*;

    #[test]
    fn nesting_is_limited_but_brackets_in_strings_are_not_nesting() {
        let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
        assert!(parse(&nested(MAX_DEPTH)).is_ok());
        assert_eq!(parse(&nested(100_000)).unwrap_err().column, MAX_DEPTH + 1);
        assert!(parse(&format!(r#"["\\", "\"{}"]"#, "[".repeat(500))).is_ok());
    }
}
