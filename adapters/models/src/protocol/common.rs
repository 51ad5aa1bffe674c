//! Holds the rules for requests and replies that are the same in every protocol.

use serde_json::{Value, json};
use stipule_contracts::file::FileRef;
use stipule_engine::gateway::{GatewayError, Message, NativeTurn, Request, ToolCall};
use stipule_source::json;

use super::fields::text;
use crate::settings::RemoteSettings;

/// The start of the id that a call gets if its provider gave it none.
pub(crate) const GENERATED_ID_PREFIX: &str = "unnamed_";

/// A message's text, split where the prefix that providers can cache ends. Either part may be
/// empty.
pub(super) struct SplitText<'a> {
    pub cacheable: &'a str,
    pub rest: &'a str,
}

/// Returns whether the provider is to be told that this turn's answer is JSON.
pub(super) fn wants_json(request: &Request, settings: &RemoteSettings) -> bool {
    let may_call_tools = !request.tools.is_empty() && !request.is_repair;
    request.schema.is_some()
        && settings.dialect.is_some()
        && (settings.schema_with_tools || !may_call_tools)
}

/// Returns the answer's schema, if it is to be sent and the provider can express it. The
/// instructions always have it.
pub(super) fn wire_schema(request: &Request, settings: &RemoteSettings) -> Option<Value> {
    if !wants_json(request, settings) {
        return None;
    }
    let schema = request.schema.as_ref()?;
    settings.dialect?.lower(schema.document())
}

/// Returns whether the request has tools that the model may not call in this turn.
pub(super) fn forbids_calls(request: &Request) -> bool {
    request.is_repair && !request.tools.is_empty()
}

/// Returns a message in its provider's own form, if this very model has written it.
pub(crate) fn native_turn<'m>(
    message: &'m Message,
    settings: &RemoteSettings,
) -> Option<&'m Value> {
    match &message.native {
        Some(native) if native.author == settings.author() => Some(&native.turn),
        _ => None,
    }
}

/// Keeps a turn in its provider's own form, so that it can be sent back to this model.
pub(super) fn to_native(turn: Value, settings: &RemoteSettings) -> NativeTurn {
    NativeTurn {
        author: settings.author(),
        turn,
    }
}

/// Returns the arguments of an earlier call as an object. Malformed ones become an empty object,
/// since servers parse the history, and would reject all of it for one such call.
pub(super) fn arguments_object(call: &ToolCall) -> Value {
    match json::parse(&call.arguments) {
        Ok(arguments) if arguments.is_object() => arguments,
        _ => json!({}),
    }
}

/// Makes a call from the fields of a response. The arguments may be JSON, or a string that has it.
pub(super) fn parse_tool_call(id: &Value, name: &Value, arguments: &Value) -> ToolCall {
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

/// Returns a stand-in for a blank text, since some providers reject a turn without text.
pub(super) fn nonblank(content: &str) -> &str {
    if content.trim().is_empty() {
        "(nothing)"
    } else {
        content
    }
}

/// Returns the text that goes before a file. An image has no name in any protocol, and the model
/// has to know which of the input's files it sees.
pub(super) fn file_label(file: &FileRef) -> String {
    format!("The file {}:", json!(file.name))
}

/// Returns the name under which OpenAI is sent a PDF. It goes by the extension.
pub(super) fn pdf_name(file: &FileRef) -> String {
    if file.name.ends_with(".pdf") {
        file.name.clone()
    } else {
        format!("{}.pdf", file.name)
    }
}

/// Splits the text of the message at `index`. Only one message of a request has a cacheable part.
pub(super) fn split_at_prefix(request: &Request, index: usize) -> SplitText<'_> {
    let content = nonblank(&request.messages[index].content);

    if index == request.prefix.messages
        && let Some((cacheable, rest)) = content.split_at_checked(request.prefix.bytes)
    {
        return SplitText { cacheable, rest };
    }
    SplitText {
        cacheable: "",
        rest: content,
    }
}

/// Returns the error for a response that is not in this protocol.
pub(super) fn unrecognized(response: &Value) -> GatewayError {
    GatewayError::mistaken(format!(
        "sent {} instead of an answer; check `provider` and `base_url`",
        json::brief(response)
    ))
}
