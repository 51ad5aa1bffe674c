//! Recognising a tool call that reaches us as text, because the server's parser did not know the
//! model's form.

use serde_json::Value;
use stipule_contracts::{Schema, json};

use super::{find, shape};

/// How the families of models begin a call.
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
const ARGUMENTS: [&str; 4] = ["arguments", "parameters", "args", "input"];
/// The keys under which a provider's own format has its calls.
const WRAPPERS: [&str; 4] = ["tool_calls", "tool_call", "function_call", "function"];

pub(crate) fn is_tool_call(text: &str, schema: Option<&Schema>) -> bool {
    has_marker(text) || is_bare_call(text, schema)
}

/// A marker counts at the start of a line, or right before a call. Sentences, code blocks and JSON
/// strings only quote it.
fn has_marker(text: &str) -> bool {
    if !MARKERS.iter().any(|marker| text.contains(marker)) || json::parse(text).is_ok() {
        return false;
    }

    let mut is_in_code = false;
    for line in text.lines().map(str::trim) {
        let starts_call = |marker: &&str| match line.split_once(marker) {
            Some((before, after)) => {
                let is_quoted = before.contains(['`', '"']);
                let leads_to_call = after
                    .chars()
                    .next()
                    .is_none_or(|next| next.is_alphabetic() || "{[<".contains(next));
                before.is_empty() || (!is_quoted && leads_to_call)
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

/// Llama writes a call as `{"name": …, "parameters": {…}}`, with no marker. That is an answer only
/// if the schema asks for it.
fn is_bare_call(text: &str, schema: Option<&Schema>) -> bool {
    if !ARGUMENTS
        .iter()
        .any(|key| text.contains(&format!("\"{key}\"")))
    {
        return false;
    }

    // A model stops after its call. An answer that explains one goes on.
    let text =
        text.trim_end_matches(|character: char| character.is_whitespace() || character == '`');
    let Some(last) = find::bracketed(text)
        .pop()
        .filter(|piece| piece.end == text.len())
    else {
        return false;
    };
    let Some(key) = json::parse(&text[last])
        .ok()
        .as_ref()
        .and_then(arguments_key)
    else {
        return false;
    };

    let Some(schema) = schema else { return true };
    let declared = shape::declared_names(schema);
    !declared.is_empty() && !declared.contains(key)
}

/// Returns the key that holds the arguments, if the value is a call or a list of calls.
fn arguments_key(value: &Value) -> Option<&'static str> {
    match value {
        Value::Array(calls) => arguments_key(calls.first()?),
        Value::Object(object) => {
            if let Some(inner) = WRAPPERS.iter().find_map(|key| object.get(*key)) {
                return arguments_key(inner);
            }

            let key = ARGUMENTS
                .into_iter()
                .find(|key| object.contains_key(*key))?;
            let is_call = object.get("name").is_some_and(Value::is_string)
                && (key == "arguments" || object[key].is_object())
                && object
                    .keys()
                    .all(|name| ["name", "type", "id", key].contains(&name.as_str()));
            is_call.then_some(key)
        }
        _ => None,
    }
}
