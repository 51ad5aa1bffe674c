//! Recognises a tool call that arrives as text, because the server's parser did not know the
//! model's format.

use serde_json::Value;
use stipule_contracts::Schema;
use stipule_source::json;

use super::{brackets, shape};

/// The markers with which the families of models begin a call.
const MARKERS: [&str; 12] = [
    "<tool_call>",
    "<minimax:tool_call>",
    "<seed:tool_call>",
    "<tool_calls>",
    "<function_call>",
    "<function_calls>",
    "<function=",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "<|tool_call",
    "<｜tool▁calls▁begin｜>",
    "```tool_code",
];

/// The keys under which a call in bare JSON has its arguments.
const ARGUMENT_KEYS: [&str; 4] = ["arguments", "parameters", "args", "input"];
/// The keys that such a call may have beside its arguments.
const OTHER_CALL_KEYS: [&str; 3] = ["name", "type", "id"];
/// The keys under which a provider's own format has its calls.
const WRAPPER_KEYS: [&str; 4] = ["tool_calls", "tool_call", "function_call", "function"];

/// Returns whether a reply's text is a tool call, and not an answer.
pub(crate) fn is_tool_call(text: &str, schema: Option<&Schema>) -> bool {
    has_call_marker(text) || is_bare_call(text, schema)
}

/// Returns whether a marker begins a call. Code blocks and JSON strings can only quote one.
fn has_call_marker(text: &str) -> bool {
    let mentions_marker = MARKERS.iter().any(|marker| text.contains(marker));
    if !mentions_marker || json::parse(text).is_ok() {
        return false;
    }

    let mut is_in_code_block = false;
    for line in text.lines().map(str::trim) {
        if !is_in_code_block && MARKERS.iter().any(|marker| begins_call(line, marker)) {
            return true;
        }
        if line.starts_with("```") {
            is_in_code_block = !is_in_code_block;
        }
    }
    false
}

/// Returns whether a marker is at the start of a line, or unquoted and right before a call.
fn begins_call(line: &str, marker: &str) -> bool {
    let Some((before, after)) = line.split_once(marker) else {
        return false;
    };
    if before.is_empty() {
        return true;
    }

    let is_quoted = before.contains(['`', '"']);
    let leads_to_call = after.is_empty()
        || after.starts_with(char::is_alphabetic)
        || after.starts_with(['{', '[', '<']);
    !is_quoted && leads_to_call
}

/// Returns whether the text ends in a call with no marker, as Llama writes one:
/// `{"name": …, "parameters": {…}}`. That is an answer only if the schema asks for it.
fn is_bare_call(text: &str, schema: Option<&Schema>) -> bool {
    let is_mentioned = |key: &&str| text.contains(&format!("\"{key}\""));
    if !ARGUMENT_KEYS.iter().any(is_mentioned) {
        return false;
    }

    // A model stops after its call, while an answer that explains one goes on.
    let Some(value) = trailing_json(text) else {
        return false;
    };
    let Some(key) = argument_key(&value) else {
        return false;
    };

    let Some(schema) = schema else {
        return true;
    };
    let declared = shape::declared_names(schema);
    !declared.is_empty() && !declared.contains(key)
}

/// Returns the JSON object or list with which a text ends, apart from a closing fence.
fn trailing_json(text: &str) -> Option<Value> {
    let is_filler = |character: char| character.is_whitespace() || character == '`';
    let text = text.trim_end_matches(is_filler);

    let last = brackets::bracketed_ranges(text).pop()?;
    if last.end != text.len() {
        return None;
    }
    json::parse(&text[last]).ok()
}

/// Returns the key that holds the arguments, if the value is a call or a list of calls.
fn argument_key(value: &Value) -> Option<&'static str> {
    let object = match value {
        Value::Array(calls) => return argument_key(calls.first()?),
        Value::Object(object) => object,
        _ => return None,
    };
    if let Some(wrapped) = WRAPPER_KEYS.iter().find_map(|key| object.get(*key)) {
        return argument_key(wrapped);
    }

    let key = *ARGUMENT_KEYS
        .iter()
        .find(|key| object.contains_key(**key))?;
    let has_name = object.get("name").is_some_and(Value::is_string);
    // Only under this key do models also write their arguments as a string.
    let has_arguments = key == "arguments" || object[key].is_object();
    let has_nothing_else = object
        .keys()
        .all(|name| name == key || OTHER_CALL_KEYS.contains(&name.as_str()));

    (has_name && has_arguments && has_nothing_else).then_some(key)
}
