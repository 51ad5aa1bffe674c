//! Speaks OpenAI's Chat Completions, as Azure, OpenRouter, Ollama, vLLM and llama.cpp do.

use serde_json::{Value, json};
use stipule_contracts::file::PDF;
use stipule_engine::gateway::{Finish, GatewayError, Message, Reply, Request, Role, ToolCall};
use stipule_source::json;

use super::common::{
    file_label, forbids_calls, native_turn, nonblank, parse_tool_call, pdf_name, to_native,
    unrecognized, wire_schema,
};
use super::fields::{
    ObjectBuilder, apply_delta, array_field_mut, field_mut, items, take_field, text,
};
use super::finish_reason::{self, FinishReason};
use super::{Protocol, content, usage};
use crate::dialect::openai_function;
use crate::files::data_url;
use crate::settings::RemoteSettings;

/// One server or another puts the model's reasoning in each of these.
const REASONING_FIELDS: [&str; 3] = ["reasoning", "reasoning_content", "reasoning_details"];
/// A fragment is matched against only this many of the latest entries, so that folding a stream
/// takes linear time.
const MAX_OPEN_ENTRIES: usize = 256;

pub(super) struct ChatCompletions;

impl Protocol for ChatCompletions {
    fn operation_path(&self, _: &RemoteSettings) -> Vec<String> {
        vec!["chat".into(), "completions".into()]
    }

    fn request_body(&self, request: &Request, settings: &RemoteSettings) -> Value {
        let response_format = response_format(request, settings);
        let has_schema = response_format.is_some();

        let mut body = ObjectBuilder::default();
        body.set("model", settings.model.as_str());
        body.set("messages", encode_messages(request, settings));
        body.set("response_format", response_format);
        body.set("tools", encode_tools(request, settings));
        if forbids_calls(request) {
            body.set("tool_choice", "none");
        }
        body.set(settings.max_tokens_field, settings.max_tokens);
        body.set("temperature", settings.temperature);
        if settings.stream {
            body.set("stream", true);
            body.set("stream_options", json!({"include_usage": true}));
        }
        // Otherwise OpenRouter may pick a route that ignores the schema.
        if has_schema && settings.base_url.host_str() == Some("openrouter.ai") {
            body.set("provider", json!({"require_parameters": true}));
        }
        body.into()
    }

    fn fold_event(&self, response: &mut Value, event: Value) -> String {
        // Groq has a place of its own for a stream's usage.
        apply_delta(response, &json!({"usage": event["x_groq"]["usage"]}), &[]);
        let metadata = json!({"model": event["model"], "usage": event["usage"]});
        apply_delta(response, &metadata, &[]);

        let choices = array_field_mut(response, "choices");
        choices.resize(1, json!({"message": {}}));
        let choice = &mut choices[0];
        let update = &event["choices"][0];

        finish_reason::update(
            field_mut(choice, "finish_reason"),
            update["finish_reason"].clone(),
        );
        fold_message(field_mut(choice, "message"), update["delta"].clone())
    }

    fn is_finished(&self, response: &Value) -> bool {
        FinishReason::parse(&response["choices"][0]["finish_reason"]) != FinishReason::Missing
    }

    fn parse_reply(
        &self,
        response: &Value,
        settings: &RemoteSettings,
    ) -> Result<Reply, GatewayError> {
        let choice = &response["choices"][0];
        let message = &choice["message"];
        let reason = &choice["finish_reason"];

        // A filter may leave no message at all.
        if !message.is_object() && FinishReason::parse(reason) != FinishReason::Refused {
            return Err(unrecognized(response));
        }

        let mut reply = Reply {
            tool_calls: parse_tool_calls(message),
            model: response["model"].as_str().map(str::to_owned),
            tokens: usage::tokens(&response["usage"], "prompt_tokens", "completion_tokens"),
            charge: usage::charge(&response["usage"]),
            ..Reply::default()
        };

        let refusal = text(&message["refusal"]);
        if refusal.is_empty() {
            let has_calls = !reply.tool_calls.is_empty();
            reply.finish = finish_reason::to_finish(reason, has_calls)?;
            reply.text = content::answer_text(&message["content"]);
        } else {
            reply.finish = Finish::Refused;
            reply.text = refusal.to_owned();
        }

        if has_reasoning(message) {
            reply.native = Some(to_native(message.clone(), settings));
        }
        Ok(reply)
    }
}

fn response_format(request: &Request, settings: &RemoteSettings) -> Option<Value> {
    let schema = wire_schema(request, settings)?;

    let mut json_schema = ObjectBuilder::default();
    json_schema.set("name", "output");
    json_schema.set("schema", schema);
    // Other servers may not know the field.
    if settings.has_strict_mode() {
        json_schema.set("strict", true);
    }

    let mut format = ObjectBuilder::default();
    format.set("type", "json_schema");
    format.set("json_schema", json_schema);
    Some(format.into())
}

fn encode_tools(request: &Request, settings: &RemoteSettings) -> Vec<Value> {
    let mut tools = Vec::new();
    for tool in &request.tools {
        let function = openai_function(tool, settings.dialect);
        tools.push(json!({"type": "function", "function": function}));
    }
    tools
}

fn encode_messages(request: &Request, settings: &RemoteSettings) -> Vec<Value> {
    let mut messages = Vec::with_capacity(request.messages.len() + 1);
    if !request.system.is_empty() {
        messages.push(json!({"role": "system", "content": request.system}));
    }

    // A tool's message takes only text, and nothing may come between the results of one turn. So
    // their files follow the last of them, in a user's message.
    let both_are_results =
        |first: &Message, second: &Message| first.role == Role::Tool && second.role == Role::Tool;
    for group in request.messages.chunk_by(both_are_results) {
        let mut result_files = Vec::new();
        for message in group {
            messages.push(encode_message(message, settings));
            if message.role == Role::Tool {
                result_files.extend(file_parts(message));
            }
        }
        if !result_files.is_empty() {
            messages.push(json!({"role": "user", "content": result_files}));
        }
    }
    messages
}

fn file_parts(message: &Message) -> Vec<Value> {
    let mut parts = Vec::new();
    for file in &message.attachments {
        parts.push(text_part(&file_label(file)));
        if file.media_type == PDF {
            let pdf = json!({"filename": pdf_name(file), "file_data": data_url(file)});
            parts.push(json!({"type": "file", "file": pdf}));
        } else {
            parts.push(json!({"type": "image_url", "image_url": {"url": data_url(file)}}));
        }
    }
    parts
}

fn text_part(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn encode_message(message: &Message, settings: &RemoteSettings) -> Value {
    let native = native_turn(message, settings).unwrap_or(&Value::Null);

    let mut calls = Vec::new();
    for (index, call) in message.tool_calls.iter().enumerate() {
        let extra_content = &native["tool_calls"][index]["extra_content"];
        calls.push(encode_tool_call(call, extra_content));
    }

    let mut encoded = ObjectBuilder::default();
    encoded.set("role", json!(message.role));
    if message.role == Role::User && !message.attachments.is_empty() {
        let mut parts = file_parts(message);
        parts.push(text_part(nonblank(&message.content)));
        encoded.set("content", parts);
    } else {
        encoded.set("content", encode_content(&message.content, native));
    }
    encoded.set("tool_calls", calls);
    encoded.set("tool_call_id", message.tool_call_id.as_deref());
    for name in REASONING_FIELDS {
        encoded.set(name, native[name].clone());
    }
    encoded.into()
}

/// Returns a message's text, behind the thinking chunks of its native form if that has any.
fn encode_content(text: &str, native: &Value) -> Value {
    let mut chunks: Vec<Value> = content::thinking_chunks(&native["content"])
        .cloned()
        .collect();
    if chunks.is_empty() {
        return text.into();
    }

    if !text.is_empty() {
        chunks.push(text_part(text));
    }
    chunks.into()
}

/// Encodes an earlier call. `extra_content` is where Gemini's compatible endpoint keeps a call's
/// signature.
fn encode_tool_call(call: &ToolCall, extra_content: &Value) -> Value {
    // Servers parse the history, and would reject all of it for one malformed call.
    let is_well_formed = json::parse(&call.arguments).is_ok_and(|parsed| parsed.is_object());
    let arguments = if is_well_formed {
        &call.arguments
    } else {
        "{}"
    };

    let mut encoded = ObjectBuilder::default();
    encoded.set("id", call.id.as_str());
    encoded.set("type", "function");
    encoded.set(
        "function",
        json!({"name": call.name, "arguments": arguments}),
    );
    encoded.set("extra_content", extra_content.clone());
    encoded.into()
}

/// Applies a stream's delta to the message so far, and returns the answer's new text.
fn fold_message(message: &mut Value, mut delta: Value) -> String {
    for fragment in items(&take_field(&mut delta, "tool_calls")) {
        let calls = array_field_mut(message, "tool_calls");
        fold_fragment(calls, fragment, &["arguments"]);
    }
    for fragment in items(&take_field(&mut delta, "reasoning_details")) {
        let details = array_field_mut(message, "reasoning_details");
        fold_fragment(details, fragment, &["text", "summary"]);
    }

    let new_content = take_field(&mut delta, "content");
    content::append(field_mut(message, "content"), &new_content);
    for name in ["refusal", "reasoning", "reasoning_content"] {
        let more = take_field(&mut delta, name);
        if !more.is_null() {
            content::append(field_mut(message, name), &more);
        }
    }
    // Only the older `function_call` still has arguments here.
    apply_delta(message, &delta, &["arguments"]);

    content::answer_text(&new_content)
}

/// Adds a fragment to the entry that has the same `index`. Some servers give every call the same
/// one, so a new id starts a new entry.
fn fold_fragment(entries: &mut Vec<Value>, fragment: &Value, appended: &[&str]) {
    let agrees_on = |entry: &Value, name: &str| {
        text(&fragment[name]).is_empty() || entry[name].is_null() || entry[name] == fragment[name]
    };

    let mut latest = entries.iter_mut().rev().take(MAX_OPEN_ENTRIES);
    if let Some(entry) = latest.find(|entry| entry["index"] == fragment["index"])
        && agrees_on(entry, "id")
        && agrees_on(entry, "type")
    {
        apply_delta(entry, fragment, appended);
    } else {
        entries.push(fragment.clone());
    }
}

fn parse_tool_calls(message: &Value) -> Vec<ToolCall> {
    let mut calls = Vec::new();
    for call in items(&message["tool_calls"]) {
        let function = &call["function"];
        calls.push(parse_tool_call(
            &call["id"],
            &function["name"],
            &function["arguments"],
        ));
    }

    let legacy = &message["function_call"];
    if calls.is_empty() && !text(&legacy["name"]).is_empty() {
        calls.push(parse_tool_call(
            &Value::Null,
            &legacy["name"],
            &legacy["arguments"],
        ));
    }
    calls
}

/// Returns whether a message has reasoning or signatures, which must go back with the next request.
fn has_reasoning(message: &Value) -> bool {
    let calls = items(&message["tool_calls"]);
    REASONING_FIELDS.iter().any(|name| !message[name].is_null())
        || content::thinking_chunks(&message["content"])
            .next()
            .is_some()
        || calls.iter().any(|call| !call["extra_content"].is_null())
}
