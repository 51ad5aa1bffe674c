//! Recognising a tool call that reaches us as text, because the server's parser did not know the model's form.

use serde_json::Value;
use stipule_contracts::{Schema, json};

use super::{find, shape};

/// How the families of models begin a call.
const MARKERS: [&str; 10] = [
    "<tool_call>",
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
const ARGUMENTS: [&str; 2] = ["arguments", "parameters"];

pub(crate) fn is_tool_call(text: &str, schema: Option<&Schema>) -> bool {
    has_marker(text) || is_bare_call(text, schema)
}

/// A marker counts at the start of a line, or before the JSON of a call. Code blocks and JSON strings only quote it.
fn has_marker(text: &str) -> bool {
    if !MARKERS.iter().any(|marker| text.contains(marker)) || json::parse(text).is_ok() {
        return false;
    }

    let mut is_in_code = false;
    for line in text.lines().map(str::trim) {
        let starts_call = |marker: &&str| match line.split_once(marker) {
            Some((before, after)) => {
                before.is_empty() || (!before.contains(['`', '"']) && after.starts_with(['{', '[']))
            }
            None => false,
        };
        if !is_in_code && MARKERS.iter().any(starts_call) {
            return true;
        }
        is_in_code ^= line.starts_with("```");
    }
    false
}

/// Llama writes a call as `{"name": …, "parameters": {…}}` and nothing else. That is an answer only if the schema asks for it.
fn is_bare_call(text: &str, schema: Option<&Schema>) -> bool {
    let Some(key) = ARGUMENTS.into_iter().find(|key| text.contains(&format!("\"{key}\""))) else { return false };
    let Ok(Value::Object(object)) = json::parse(find::fenced(text).unwrap_or(text)) else { return false };

    let is_call = object.get("name").is_some_and(Value::is_string)
        && object.contains_key(key)
        && object.keys().all(|name| ["name", "type", "id", key].contains(&name.as_str()));
    let is_asked_for = schema.is_some_and(|schema| {
        let declared = shape::declared_names(schema);
        declared.is_empty() || declared.contains(key)
    });
    is_call && !is_asked_for
}
