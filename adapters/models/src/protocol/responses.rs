//! Speaks OpenAI's Responses API, in strict mode, with nothing stored at OpenAI.

use std::collections::HashMap;

use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_contracts::file::PDF;
use stipule_engine::gateway::{Finish, GatewayError, Message, Reply, Request, Role, Tool};

use super::common::{
    arguments_object, file_label, forbids_calls, native_turn, parse_tool_call, pdf_name,
    split_at_prefix, to_native, unrecognized, wire_schema,
};
use super::fields::{ObjectBuilder, array_field_mut, items, text};
use super::finish_reason::{self, FinishReason};
use super::{Protocol, usage};
use crate::dialect::openai_function;
use crate::files::data_url;
use crate::settings::RemoteSettings;

/// These items wait for a client to act, but are not function calls. Only `extra_body` can ask for
/// such tools.
const UNSUPPORTED_CALLS: [&str; 5] = [
    "apply_patch_call",
    "computer_call",
    "custom_tool_call",
    "local_shell_call",
    "mcp_approval_request",
];
const O_SERIES: [&str; 3] = ["o1", "o3", "o4"];

pub(super) struct Responses;

impl Protocol for Responses {
    fn operation_path(&self, _: &RemoteSettings) -> Vec<String> {
        vec!["responses".into()]
    }

    fn request_body(&self, request: &Request, settings: &RemoteSettings) -> Value {
        let mut body = ObjectBuilder::default();
        body.set("model", settings.model.as_str());

        let mut input = Vec::new();
        if !request.system.is_empty() {
            // `instructions` is plain text, and so cannot hold a breakpoint.
            if uses_cache_breakpoints(&settings.model) {
                let content = [cached_text(&request.system)];
                input.push(json!({"type": "message", "role": "developer", "content": content}));
            } else {
                body.set("instructions", request.system.as_str());
            }
        }
        for index in 0..request.messages.len() {
            input.extend(encode_items(request, index, settings));
        }
        body.set("input", input);
        body.set("text", text_format(request, settings));

        let tools: Vec<_> = request
            .tools
            .iter()
            .map(|tool| encode_tool(tool, settings))
            .collect();
        body.set("tools", tools);
        if forbids_calls(request) {
            body.set("tool_choice", "none");
        }

        body.set("max_output_tokens", settings.max_tokens);
        body.set("temperature", settings.temperature);
        body.set("store", false);
        if must_ask_for_reasoning(settings) {
            body.set("include", vec!["reasoning.encrypted_content"]);
        }
        // Requests with the same key go to the same cache.
        let system_digest = Digest::of(&request.system.as_str().into());
        body.set("prompt_cache_key", system_digest.short());
        if settings.stream {
            body.set("stream", true);
        }
        body.into()
    }

    fn fold_event(&self, response: &mut Value, mut event: Value) -> String {
        match text(&event["type"]) {
            "response.output_text.delta" => return text(&event["delta"]).to_owned(),
            "response.output_item.done" => {
                array_field_mut(response, "output").push(event["item"].take());
            }
            // A gateway may close the stream with this, after the model's own ending.
            "response.completed" if response["status"] == "incomplete" => {}
            "response.completed" | "response.incomplete" | "response.failed" => {
                let streamed = std::mem::take(array_field_mut(response, "output"));
                *response = event["response"].take();
                let output = array_field_mut(response, "output");
                *output = merge_output(streamed, std::mem::take(output));
            }
            _ => {}
        }
        String::new()
    }

    fn is_finished(&self, response: &Value) -> bool {
        response["status"].is_string()
    }

    fn parse_reply(
        &self,
        response: &Value,
        settings: &RemoteSettings,
    ) -> Result<Reply, GatewayError> {
        let output = items(&response["output"]);
        let parts = answer_parts(output);
        let finish = parse_finish(response, &parts)?;

        let text_field = if has_refusal(&parts) {
            "refusal"
        } else {
            "text"
        };
        let tool_calls = output
            .iter()
            .filter(|item| item["type"] == "function_call")
            .map(|call| parse_tool_call(&call["call_id"], &call["name"], &call["arguments"]))
            .collect();

        let is_plain_message = |item: &Value| item["type"] == "message" && item["phase"].is_null();
        let native = if output.iter().all(is_plain_message) {
            None
        } else {
            Some(to_native(response["output"].clone(), settings))
        };

        Ok(Reply {
            text: parts.iter().map(|part| text(&part[text_field])).collect(),
            tool_calls,
            finish,
            model: response["model"].as_str().map(str::to_owned),
            tokens: usage::tokens(&response["usage"], "input_tokens", "output_tokens"),
            charge: usage::charge(&response["usage"]),
            native,
        })
    }
}

fn text_format(request: &Request, settings: &RemoteSettings) -> Option<Value> {
    let schema = wire_schema(request, settings)?;
    Some(json!({
        "format": {
            "type": "json_schema",
            "name": "output",
            "schema": schema,
            "strict": settings.has_strict_mode(),
        },
    }))
}

fn encode_tool(tool: &Tool, settings: &RemoteSettings) -> Value {
    let mut function = openai_function(tool, settings.dialect);
    let is_strict = function["strict"] == true;
    function["type"] = "function".into();
    function["strict"] = is_strict.into();
    function
}

/// Encodes the message at `index` as input items.
fn encode_items(request: &Request, index: usize, settings: &RemoteSettings) -> Vec<Value> {
    let message = &request.messages[index];
    if let Some(turn) = native_turn(message, settings)
        && !items(turn).iter().any(is_bare_reasoning)
    {
        return items(turn).to_vec();
    }

    if message.role == Role::Tool {
        return vec![json!({
            "type": "function_call_output",
            "call_id": message.tool_call_id,
            "output": tool_output(message),
        })];
    }
    if message.role == Role::User
        && uses_cache_breakpoints(&settings.model)
        && let Some(content) = content_with_breakpoint(request, index)
    {
        return vec![message_item(message, content)];
    }
    if !message.attachments.is_empty() {
        let mut content = file_parts(message);
        content.push(text_part(&message.content));
        return vec![message_item(message, content.into())];
    }

    let mut encoded = Vec::new();
    if !message.content.is_empty() || message.tool_calls.is_empty() {
        encoded.push(message_item(message, message.content.as_str().into()));
    }
    for call in &message.tool_calls {
        encoded.push(json!({
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": arguments_object(call).to_string(),
        }));
    }
    encoded
}

fn tool_output(message: &Message) -> Value {
    if message.attachments.is_empty() {
        return message.content.as_str().into();
    }
    let mut parts = vec![text_part(&message.content)];
    parts.extend(file_parts(message));
    parts.into()
}

fn file_parts(message: &Message) -> Vec<Value> {
    let mut parts = Vec::new();
    for file in &message.attachments {
        let url = data_url(file);
        parts.push(text_part(&file_label(file)));
        if file.media_type == PDF {
            parts.push(json!({"type": "input_file", "filename": pdf_name(file), "file_data": url}));
        } else {
            parts.push(json!({"type": "input_image", "image_url": url, "detail": "auto"}));
        }
    }
    parts
}

fn text_part(text: &str) -> Value {
    json!({"type": "input_text", "text": text})
}

fn message_item(message: &Message, content: Value) -> Value {
    json!({"type": "message", "role": message.role, "content": content})
}

/// Returns the content of the user's message at `index`, if the cacheable prefix ends in it.
fn content_with_breakpoint(request: &Request, index: usize) -> Option<Value> {
    let split = split_at_prefix(request, index);

    // Only what the user says can hold a breakpoint, so that of the examples is on their last
    // question.
    let is_last_example = request.prefix.bytes == 0 && index + 2 == request.prefix.messages;
    if is_last_example {
        return Some(json!([cached_text(split.rest)]));
    }

    if split.cacheable.is_empty() {
        return None;
    }
    let mut content = vec![cached_text(split.cacheable)];
    content.extend(file_parts(&request.messages[index]));
    content.push(text_part(split.rest));
    Some(content.into())
}

fn cached_text(text: &str) -> Value {
    json!({"type": "input_text", "text": text, "prompt_cache_breakpoint": {"mode": "explicit"}})
}

/// Returns the parts of the messages that are the answer, and not commentary on the way to it.
fn answer_parts(output: &[Value]) -> Vec<&Value> {
    output
        .iter()
        .filter(|item| item["type"] == "message" && item["phase"] != "commentary")
        .flat_map(|item| items(&item["content"]))
        .collect()
}

fn has_refusal(answer_parts: &[&Value]) -> bool {
    answer_parts.iter().any(|part| part["type"] == "refusal")
}

fn parse_finish(response: &Value, answer_parts: &[&Value]) -> Result<Finish, GatewayError> {
    let status = text(&response["status"]);
    if matches!(status, "failed" | "cancelled" | "queued" | "in_progress") {
        let message = format!("returned a response with the status `{status}`");
        return Err(GatewayError::passing(message));
    }

    let reason = &response["incomplete_details"]["reason"];
    if has_refusal(answer_parts) || FinishReason::parse(reason) == FinishReason::Refused {
        return Ok(Finish::Refused);
    }

    let output = items(&response["output"]);
    if status == "incomplete" || output.iter().any(is_cut_off) {
        return Ok(Finish::CutOff);
    }
    if !response["output"].is_array() {
        return Err(unrecognized(response));
    }
    for item in output {
        let kind = text(&item["type"]);
        if UNSUPPORTED_CALLS.contains(&kind) {
            return Ok(Finish::Withdrawn(kind.to_owned()));
        }
    }

    let most_severe = std::cmp::max_by_key(reason, &response["status"], |word| {
        FinishReason::parse(word)
    });
    let has_calls = output.iter().any(|item| item["type"] == "function_call");
    finish_reason::to_finish(most_severe, has_calls)
}

fn is_cut_off(item: &Value) -> bool {
    matches!(text(&item["type"]), "message" | "function_call") && item["status"] == "incomplete"
}

/// Merges the two copies that a stream has of its items: one as each item is finished, and one in
/// its last event.
///
/// OpenAI may give the encrypted reasoning only in the first, and Azure only in the second.
fn merge_output(streamed: Vec<Value>, repeated: Vec<Value>) -> Vec<Value> {
    let mut output = streamed;
    let mut other = repeated;
    if output.len() < other.len() {
        std::mem::swap(&mut output, &mut other);
    }

    let mut encrypted = HashMap::new();
    for item in &other {
        if has_encrypted_reasoning(item) {
            encrypted.insert(text(&item["id"]), &item["encrypted_content"]);
        }
    }

    for item in &mut output {
        if item["type"] == "reasoning"
            && !has_encrypted_reasoning(item)
            && let Some(&content) = encrypted.get(text(&item["id"]))
        {
            item["encrypted_content"] = content.clone();
        }
    }
    output
}

fn has_encrypted_reasoning(item: &Value) -> bool {
    !text(&item["encrypted_content"]).is_empty()
}

/// Returns whether an item only points at stored reasoning. Nothing is stored, so a server would
/// reject a request that has such an item.
fn is_bare_reasoning(item: &Value) -> bool {
    item["type"] == "reasoning"
        && !has_encrypted_reasoning(item)
        && items(&item["content"]).is_empty()
}

/// OpenAI sends encrypted reasoning unasked. Azure is asked for it, but only for a model that is
/// known to reason, since others reject the request.
fn must_ask_for_reasoning(settings: &RemoteSettings) -> bool {
    let model = &settings.model;
    let is_o_series = O_SERIES.iter().any(|series| model.starts_with(series));
    let is_gpt_5_or_later = gpt_version(model).is_some_and(|version| version >= (5, 0));
    settings.is_azure() && (is_o_series || is_gpt_5_or_later) && !model.contains("-chat")
}

/// From gpt-5.6, a prefix is cached up to a breakpoint. Earlier models find it by themselves, and
/// know no such field.
fn uses_cache_breakpoints(model: &str) -> bool {
    gpt_version(model).is_some_and(|version| version >= (5, 6))
}

/// Returns the major and minor version of a GPT model.
fn gpt_version(model: &str) -> Option<(u32, u32)> {
    let version = model.strip_prefix("gpt-")?.split('-').next()?;
    // This is how Azure spells 3.5.
    if version == "35" {
        return Some((3, 5));
    }

    let (major, minor) = version.split_once('.').unwrap_or((version, "0"));
    Some((major.parse().ok()?, minor.parse().ok()?))
}
