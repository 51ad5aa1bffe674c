//! Speaks Anthropic's Messages API.

use serde_json::{Value, json};
use stipule_contracts::file::PDF;
use stipule_engine::gateway::{Finish, GatewayError, Message, Reply, Request, Role, Tokens, Tool};
use stipule_source::json;

use super::common::{
    arguments_object, file_label, forbids_calls, native_turn, parse_tool_call, split_at_prefix,
    to_native, unrecognized, wire_schema,
};
use super::fields::{
    ObjectBuilder, apply_delta, array_field_mut, count, field_mut, items, take_field, text,
};
use super::{Protocol, finish_reason, usage};
use crate::dialect::flatten_parameters;
use crate::files::base64_placeholder;
use crate::settings::RemoteSettings;

/// A limit is required. This one leaves room for thinking, and needs no stream.
const DEFAULT_MAX_TOKENS: u32 = 16_384;

pub(crate) const ANTHROPIC_VERSION_HEADER: &str = "anthropic-version";
const VERSION: &str = "2026-10-21";
/// The current version rejects sampling settings for every model. Under these two, each model
/// decides for itself.
const VERSION_WITH_SAMPLING: &str = "2023-06-01";
const VERTEX_VERSION_WITH_SAMPLING: &str = "vertex-2023-10-16";
const SAMPLING_FIELDS: [&str; 3] = ["temperature", "top_p", "top_k"];

/// Returns the version of the API to ask for.
pub(crate) fn anthropic_version(settings: &RemoteSettings) -> &str {
    if let Some(chosen) = settings.header(ANTHROPIC_VERSION_HEADER) {
        return chosen;
    }

    let extra = settings.extra_body.as_ref().unwrap_or(&Value::Null);
    let has_sampling =
        settings.temperature.is_some() || SAMPLING_FIELDS.iter().any(|name| !extra[name].is_null());
    if !has_sampling {
        VERSION
    } else if settings.is_vertex() {
        VERTEX_VERSION_WITH_SAMPLING
    } else {
        VERSION_WITH_SAMPLING
    }
}

pub(super) struct Messages;

impl Protocol for Messages {
    fn operation_path(&self, settings: &RemoteSettings) -> Vec<String> {
        if !settings.is_vertex() {
            return vec!["messages".into()];
        }

        let method = if settings.stream {
            "streamRawPredict"
        } else {
            "rawPredict"
        };
        vec!["models".into(), format!("{}:{method}", settings.model)]
    }

    fn request_body(&self, request: &Request, settings: &RemoteSettings) -> Value {
        let mut body = ObjectBuilder::default();

        // Vertex AI has the model in the address, and the version in the body.
        if settings.is_vertex() {
            body.set("anthropic_version", anthropic_version(settings));
        } else {
            body.set("model", settings.model.as_str());
        }
        body.set("temperature", settings.temperature);
        body.set(
            "max_tokens",
            settings.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
        );

        if !request.system.is_empty() {
            body.set("system", vec![cached_text_block(&request.system)]);
        }
        body.set("messages", encode_messages(request, settings));
        if let Some(schema) = wire_schema(request, settings) {
            let format = json!({"type": "json_schema", "schema": schema});
            body.set("output_config", json!({"format": format}));
        }

        let tools: Vec<_> = request.tools.iter().map(encode_tool).collect();
        body.set("tools", tools);
        if forbids_calls(request) {
            body.set("tool_choice", json!({"type": "none"}));
        }
        if settings.stream {
            body.set("stream", true);
        }
        body.into()
    }

    fn fold_event(&self, response: &mut Value, mut event: Value) -> String {
        let blocks = array_field_mut(response, "content");

        match text(&event["type"]) {
            "message_start" => *response = event["message"].take(),
            "content_block_start" => blocks.push(event["content_block"].take()),
            "content_block_delta" => {
                let index = usize::try_from(count(&event["index"])).unwrap_or(usize::MAX);
                if let Some(block) = blocks.get_mut(index) {
                    return fold_block_delta(block, event["delta"].take());
                }
            }
            "message_delta" => fold_message_delta(response, event),
            _ => {}
        }
        String::new()
    }

    fn is_finished(&self, response: &Value) -> bool {
        response["stop_reason"].is_string()
    }

    fn parse_reply(
        &self,
        response: &Value,
        settings: &RemoteSettings,
    ) -> Result<Reply, GatewayError> {
        let Value::Array(blocks) = &response["content"] else {
            return Err(unrecognized(response));
        };
        let calls: Vec<_> = blocks
            .iter()
            .filter(|block| block["type"] == "tool_use")
            .collect();
        let finish = parse_finish(&response["stop_reason"], &calls)?;

        let text = match refusal_reason(&response["stop_details"]) {
            Some(reason) if finish == Finish::Refused => reason.to_owned(),
            _ => answer_text(blocks),
        };
        let tool_calls = calls
            .iter()
            .map(|call| parse_tool_call(&call["id"], &call["name"], &call["input"]))
            .collect();

        let has_more_than_text = blocks.iter().any(|block| block["type"] != "text");
        let native = if has_more_than_text || finish == Finish::Paused {
            Some(to_native(response["content"].clone(), settings))
        } else {
            None
        };

        Ok(Reply {
            text,
            tool_calls,
            finish,
            model: response["model"].as_str().map(str::to_owned),
            tokens: parse_tokens(&response["usage"]),
            charge: usage::charge(&response["usage"]),
            native,
        })
    }

    fn prepend_paused(&self, response: &mut Value, earlier: &[Value]) {
        array_field_mut(response, "content").splice(..0, earlier.iter().cloned());
    }
}

fn encode_tool(tool: &Tool) -> Value {
    let mut encoded = ObjectBuilder::default();
    encoded.set("name", tool.name.as_str());
    encoded.set("description", tool.description.as_deref());
    encoded.set("input_schema", flatten_parameters(&tool.parameters));
    encoded.into()
}

/// Encodes the conversation. Neighboring messages of one side share an entry, as the results of one
/// turn's calls must.
fn encode_messages(request: &Request, settings: &RemoteSettings) -> Vec<Value> {
    let mut messages = Vec::<Value>::new();

    for (index, message) in request.messages.iter().enumerate() {
        let mut blocks = encode_blocks(request, index, settings);
        if has_cache_breakpoint_after(request, index)
            && let Some(last) = blocks.last_mut()
        {
            add_cache_breakpoint(last);
        }

        let role = if message.role == Role::Assistant {
            "assistant"
        } else {
            "user"
        };
        match messages.last_mut() {
            Some(last) if last["role"] == role => array_field_mut(last, "content").extend(blocks),
            _ => messages.push(json!({"role": role, "content": blocks})),
        }
    }
    messages
}

/// Besides the system prompt, the provider is to cache what follows it whatever the input. If more
/// turns are likely, it is to cache the whole conversation too.
fn has_cache_breakpoint_after(request: &Request, index: usize) -> bool {
    let ends_prefix = request.prefix.bytes == 0 && index + 1 == request.prefix.messages;
    let is_latest = index + 1 == request.messages.len();
    let is_from_model = request.messages[index].role == Role::Assistant;
    let expects_more_turns = !request.tools.is_empty();

    ends_prefix || (is_latest && expects_more_turns && !is_from_model)
}

/// Encodes the content of the message at `index`.
fn encode_blocks(request: &Request, index: usize, settings: &RemoteSettings) -> Vec<Value> {
    let message = &request.messages[index];
    if let Some(turn) = native_turn(message, settings) {
        let is_empty_text = |block: &Value| block["type"] == "text" && block["text"] == "";
        return items(turn)
            .iter()
            .filter(|block| !is_empty_text(block))
            .cloned()
            .collect();
    }
    if let Some(call_id) = &message.tool_call_id {
        return vec![encode_tool_result(message, call_id)];
    }

    let mut blocks = Vec::new();
    let split = split_at_prefix(request, index);
    if !split.cacheable.is_empty() {
        blocks.push(cached_text_block(split.cacheable));
    }
    // Claude does best with files before the question.
    blocks.extend(file_blocks(message));
    if !message.content.trim().is_empty() || message.tool_calls.is_empty() {
        blocks.push(text_block(split.rest));
    }
    for call in &message.tool_calls {
        blocks.push(json!({
            "type": "tool_use",
            "id": sanitize_id(&call.id),
            "name": call.name,
            "input": arguments_object(call),
        }));
    }
    blocks
}

fn encode_tool_result(message: &Message, call_id: &str) -> Value {
    let mut block = json!({
        "type": "tool_result",
        "tool_use_id": sanitize_id(call_id),
        "content": message.content,
    });
    if !message.attachments.is_empty() {
        let mut content = vec![text_block(&message.content)];
        content.extend(file_blocks(message));
        block["content"] = content.into();
    }
    if message.is_error {
        block["is_error"] = true.into();
    }
    block
}

fn file_blocks(message: &Message) -> Vec<Value> {
    let mut blocks = Vec::new();
    for file in &message.attachments {
        let kind = if file.media_type == PDF {
            "document"
        } else {
            "image"
        };
        let source = json!({
            "type": "base64",
            "media_type": file.media_type,
            "data": base64_placeholder(file),
        });
        blocks.push(text_block(&file_label(file)));
        blocks.push(json!({"type": kind, "source": source}));
    }
    blocks
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn cached_text_block(text: &str) -> Value {
    let mut block = text_block(text);
    add_cache_breakpoint(&mut block);
    block
}

fn add_cache_breakpoint(block: &mut Value) {
    *field_mut(block, "cache_control") = json!({"type": "ephemeral"});
}

/// Replaces the characters that Anthropic rejects in a call's id. Another provider may have made
/// the id, if this model is its fallback.
fn sanitize_id(id: &str) -> String {
    id.replace(
        |character: char| !character.is_ascii_alphanumeric() && character != '-',
        "_",
    )
}

/// Applies a stream's delta to a block, and returns the answer's new text.
fn fold_block_delta(block: &mut Value, mut delta: Value) -> String {
    // The delta's own type must not replace the block's.
    take_field(&mut delta, "type");

    let citation = take_field(&mut delta, "citation");
    if citation.is_null() {
        apply_delta(
            block,
            &delta,
            &["text", "thinking", "signature", "partial_json"],
        );
    } else {
        array_field_mut(block, "citations").push(citation);
    }
    text(&delta["text"]).to_owned()
}

/// Applies the event that follows the last block, and has the stop reason and the usage.
fn fold_message_delta(response: &mut Value, mut event: Value) {
    let reason = take_field(&mut event["delta"], "stop_reason");
    finish_reason::update(field_mut(response, "stop_reason"), reason);
    apply_delta(response, &event["delta"], &[]);
    apply_delta(response, &json!({"usage": event["usage"]}), &[]);

    for block in array_field_mut(response, "content") {
        parse_streamed_input(block);
    }
}

/// Parses a call's input, which a stream sends as pieces of text. If it is not JSON, it stays text.
fn parse_streamed_input(block: &mut Value) {
    let Value::Object(fields) = block else {
        return;
    };
    if let Some(input) = fields.shift_remove("partial_json")
        && !text(&input).trim().is_empty()
    {
        block["input"] = json::parse(text(&input)).unwrap_or(input);
    }
}

fn parse_finish(stop_reason: &Value, calls: &[&Value]) -> Result<Finish, GatewayError> {
    if stop_reason == "pause_turn" {
        return Ok(Finish::Paused);
    }

    let has_calls = !calls.is_empty();
    let finish = finish_reason::to_finish(stop_reason, has_calls)?;
    if finish == Finish::Complete && calls.iter().any(|call| call["input"].is_string()) {
        return Ok(Finish::Withdrawn("malformed tool input".to_owned()));
    }
    Ok(finish)
}

fn refusal_reason(stop_details: &Value) -> Option<&str> {
    stop_details["explanation"]
        .as_str()
        .or(stop_details["category"].as_str())
}

fn answer_text(blocks: &[Value]) -> String {
    blocks
        .iter()
        .filter(|block| block["type"] == "text")
        .map(|block| text(&block["text"]))
        .collect()
}

fn parse_tokens(usage: &Value) -> Option<Tokens> {
    let uncached = usage["input_tokens"].as_u64()?;
    let output = usage["output_tokens"].as_u64()?;
    let cache_read = count(&usage["cache_read_input_tokens"]);
    let cache_write = count(&usage["cache_creation_input_tokens"]);
    let cache_write_hour = count(&usage["cache_creation"]["ephemeral_1h_input_tokens"]);

    Some(Tokens {
        input: uncached
            .saturating_add(cache_read)
            .saturating_add(cache_write),
        output,
        cache_read,
        cache_write,
        cache_write_hour: cache_write_hour.min(cache_write),
        reasoning: count(&usage["output_tokens_details"]["thinking_tokens"]),
    })
}
