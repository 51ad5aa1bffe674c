//! The names of events, and the keys by which events and runs are matched.
//!
//! Senders, waits and queues all use these rules, so that they agree on what is the same key.

use serde_json::Value;
use stipule_source::json;

const MAX_NAME_CHARS: usize = 100;
const MAX_KEY_BYTES: usize = 500;

/// Checks the name of an event, such as `customer.replied`.
pub fn validate_event_name(name: &str) -> Result<(), String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-:/".contains(c);
    if !name.is_empty() && name.len() <= MAX_NAME_CHARS && name.chars().all(is_allowed) {
        return Ok(());
    }
    Err(format!(
        "{} is not a valid event name; use 1 to {MAX_NAME_CHARS} letters, digits and `._-:/`, as \
         in `customer.replied`",
        json::brief(&name.into())
    ))
}

/// Returns the text of a key. A number and its text are the same key.
///
/// The error never quotes the key, which may be private.
pub fn key_text(key: &Value) -> Result<String, String> {
    let text = match key {
        Value::String(text) => text.clone(),
        Value::Number(number) => match json::whole_float(number) {
            Some(whole) => whole.to_string(),
            None => number.to_string(),
        },
        other => {
            let kind = json::kind(other);
            return Err(format!("a key must be a string or a number, not {kind}"));
        }
    };

    // Runs whose key is missing would otherwise get each other's events.
    if text.trim().is_empty() {
        return Err("a key must not be empty".to_owned());
    }
    if text.len() > MAX_KEY_BYTES {
        return Err(format!(
            "a key must not be longer than {MAX_KEY_BYTES} bytes"
        ));
    }
    if text.chars().any(char::is_control) {
        return Err("a key must not contain line breaks or other control characters".to_owned());
    }
    Ok(text)
}
