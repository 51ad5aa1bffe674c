//! The providers' wire formats. They are pure: JSON in, JSON out.

mod chat_completions;
mod content;
mod ending;
mod gemini;
mod messages;
mod responses;
mod usage;

use serde_json::{Value, json};
use stipule_contracts::json;
use stipule_engine::gateway::{GatewayError, Message, Native, Reply, Request, ToolCall};

pub(crate) use self::messages::{VERSION_HEADER, anthropic_version};
use crate::{Api, Settings};

/// The start of the id that a call gets if its provider gave it none.
pub(crate) const MADE_UP_ID: &str = "unnamed_";

pub(crate) trait Protocol: Sync {
    /// The segments that follow `base_url`.
    fn operation(&self, settings: &Settings) -> Vec<String>;

    fn body(&self, request: &Request, settings: &Settings) -> Value;

    /// Adds a stream's event to what becomes the very reply that a plain request gets. Gives the
    /// answer's new text.
    fn fold(&self, whole: &mut Value, event: Value) -> String;

    fn is_whole(&self, whole: &Value) -> bool;

    fn read(&self, whole: &Value, settings: &Settings) -> Result<Reply, GatewayError>;

    /// Puts the part of a turn that came before a pause in front of the rest.
    fn rejoin(&self, _whole: &mut Value, _earlier: &[Value]) {}
}

pub(crate) fn of(api: Api) -> &'static dyn Protocol {
    match api {
        Api::Responses => &responses::Responses,
        Api::ChatCompletions => &chat_completions::ChatCompletions,
        Api::Messages => &messages::Messages,
        Api::Gemini => &gemini::Gemini,
    }
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// An object without its nulls and empty lists, which providers do not take for absent.
fn compact(mut object: Value) -> Value {
    object
        .as_object_mut()
        .into_iter()
        .for_each(|map| map.retain(|_, value| is_given(value)));
    object
}

/// The same, from values that are moved in. `json!` would copy each of them whole, at every level.
fn object<const N: usize>(entries: [(&str, Value); N]) -> Value {
    entries
        .into_iter()
        .filter(|(_, value)| is_given(value))
        .collect()
}

fn is_given(value: &Value) -> bool {
    !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
}

/// A property to write to. Unlike indexing, it cannot panic on what a server has sent.
fn slot<'v>(object: &'v mut Value, name: &str) -> &'v mut Value {
    if !object.is_object() {
        *object = json!({});
    }
    &mut object[name]
}

fn list(value: &mut Value) -> &mut Vec<Value> {
    match value {
        Value::Array(items) => items,
        other => {
            *other = json!([]);
            list(other)
        }
    }
}

/// Applies a stream's delta: the texts named in `joined` grow, and all else that is given is
/// replaced.
fn absorb(whole: &mut Value, delta: &Value, joined: &[&str]) {
    for (name, value) in delta
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
    {
        match (slot(whole, name), value) {
            (Value::String(so_far), Value::String(more))
                if joined.contains(&name.as_str()) || more.is_empty() =>
            {
                so_far.push_str(more)
            }
            (inner, Value::Object(_)) if inner.is_object() => absorb(inner, value, joined),
            (old, _) => *old = value.clone(),
        }
    }
}

fn unrecognised(whole: &Value) -> GatewayError {
    GatewayError::mistaken(format!(
        "sent no answer, but {}; check `provider` and `base_url`",
        json::brief(whole)
    ))
}

/// Whether this turn is to be held to the answer's shape, at all.
fn shapes_answer(request: &Request, settings: &Settings) -> bool {
    let may_call = !request.tools.is_empty() && !request.is_repair;
    request.schema.is_some()
        && settings.dialect.is_some()
        && (settings.schema_with_tools || !may_call)
}

/// The answer's schema, if it is to be sent and the provider can express it. The instructions
/// always have it.
fn wire_schema(request: &Request, settings: &Settings) -> Option<Value> {
    settings
        .dialect
        .filter(|_| shapes_answer(request, settings))?
        .lower(request.schema.as_ref()?.document())
}

fn forbids_calls(request: &Request) -> bool {
    request.is_repair && !request.tools.is_empty()
}

pub(crate) fn own_turn<'m>(message: &'m Message, settings: &Settings) -> Option<&'m Value> {
    message
        .native
        .as_ref()
        .filter(|native| native.author == settings.author())
        .map(|native| &native.turn)
}

fn native(turn: &Value, settings: &Settings) -> Native {
    Native {
        author: settings.author(),
        turn: turn.clone(),
    }
}

/// Servers parse the history, and would refuse all of it for one malformed call.
fn arguments(call: &ToolCall) -> Value {
    json::parse(&call.arguments)
        .ok()
        .filter(Value::is_object)
        .unwrap_or_else(|| json!({}))
}

fn tool_call(id: &Value, name: &Value, arguments: &Value) -> ToolCall {
    let arguments = if arguments.is_null() {
        String::new()
    } else {
        json::to_text(arguments).into_owned()
    };
    ToolCall {
        id: text(id).to_owned(),
        name: text(name).to_owned(),
        arguments,
    }
}

/// Some providers refuse a turn without text.
fn nonblank(content: &str) -> &str {
    if content.trim().is_empty() {
        "(nothing)"
    } else {
        content
    }
}

/// A message's text in its part that never changes and the rest. Either may be empty.
fn split_at_prefix(request: &Request, index: usize) -> (&str, &str) {
    let bytes = if index == request.prefix.messages {
        request.prefix.bytes
    } else {
        0
    };
    let content = nonblank(&request.messages[index].content);
    content.split_at_checked(bytes).unwrap_or(("", content))
}
