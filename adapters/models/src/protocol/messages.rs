//! Anthropic's Messages.

use serde_json::{Value, json};
use stipule_engine::gateway::{Finish, GatewayError, Reply, Request, Role, Tokens};

use super::{
    Protocol, absorb, arguments, compact, count, ending, forbids_calls, items, list, native,
    own_turn, slot, split_at_prefix, text, tool_call, unrecognised, wire_schema,
};
use crate::Settings;
use crate::dialect::plain_parameters;

/// A limit is required. This one leaves room for thinking, and needs no stream.
const DEFAULT_MAX_TOKENS: u32 = 16_384;

pub(crate) const VERSION_HEADER: &str = "anthropic-version";
const VERSION: &str = "2026-10-21";
/// The current version refuses sampling settings for every model. Under these, each model decides
/// for itself.
const VERSION_WITH_SAMPLING: &str = "2023-06-01";
const VERTEX_VERSION_WITH_SAMPLING: &str = "vertex-2023-10-16";

pub(crate) fn anthropic_version(settings: &Settings) -> &str {
    if let Some(chosen) = settings.header(VERSION_HEADER) {
        return chosen;
    }

    let extra = settings.extra_body.as_ref().unwrap_or(&Value::Null);
    let has_sampling = settings.temperature.is_some()
        || ["temperature", "top_p", "top_k"]
            .iter()
            .any(|name| !extra[name].is_null());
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
    fn operation(&self, settings: &Settings) -> Vec<String> {
        if settings.is_vertex() {
            let method = if settings.stream {
                "streamRawPredict"
            } else {
                "rawPredict"
            };
            return vec!["models".into(), format!("{}:{method}", settings.model)];
        }
        vec!["messages".into()]
    }

    fn body(&self, request: &Request, settings: &Settings) -> Value {
        let tools = request.tools.iter().map(|tool| {
            compact(json!({"name": tool.name, "description": tool.description, "input_schema": plain_parameters(&tool.parameters)}))
        });

        // Vertex AI has the model in the address, and the version in the body.
        let is_vertex = settings.is_vertex();
        compact(json!({
            "model": (!is_vertex).then_some(&settings.model),
            "anthropic_version": is_vertex.then(|| anthropic_version(settings)),
            "temperature": settings.temperature,
            "max_tokens": settings.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
            "system": (!request.system.is_empty()).then(|| json!([cached(text_block(&request.system))])),
            "messages": turns(request, settings),
            "output_config": wire_schema(request, settings).map(|schema| json!({"format": {"type": "json_schema", "schema": schema}})),
            "tools": tools.collect::<Value>(),
            "tool_choice": forbids_calls(request).then(|| json!({"type": "none"})),
            "stream": settings.stream.then_some(true),
        }))
    }

    fn fold(&self, whole: &mut Value, mut event: Value) -> String {
        let index = usize::try_from(count(&event["index"])).unwrap_or(usize::MAX);
        match (
            text(&event["type"]),
            list(slot(whole, "content")).get_mut(index),
        ) {
            ("message_start", _) => *whole = event["message"].take(),
            ("content_block_start", _) => {
                list(slot(whole, "content")).push(event["content_block"].take())
            }
            ("content_block_delta", Some(block)) => {
                slot(&mut event["delta"], "type").take();
                match slot(&mut event["delta"], "citation").take() {
                    Value::Null => absorb(
                        block,
                        &event["delta"],
                        &["text", "thinking", "signature", "partial_json"],
                    ),
                    citation => list(slot(block, "citations")).push(citation),
                }
                return text(&event["delta"]["text"]).to_owned();
            }
            ("message_delta", _) => {
                ending::note(
                    slot(whole, "stop_reason"),
                    slot(&mut event["delta"], "stop_reason").take(),
                );
                absorb(whole, &event["delta"], &[]);
                absorb(whole, &json!({"usage": event["usage"]}), &[]);
                list(slot(whole, "content"))
                    .iter_mut()
                    .for_each(finish_input);
            }
            _ => {}
        }
        String::new()
    }

    fn is_whole(&self, whole: &Value) -> bool {
        whole["stop_reason"].is_string()
    }

    fn read(&self, whole: &Value, settings: &Settings) -> Result<Reply, GatewayError> {
        let (blocks, usage) = (
            whole["content"]
                .as_array()
                .ok_or_else(|| unrecognised(whole))?,
            &whole["usage"],
        );
        let of_type = |kind: &'static str| blocks.iter().filter(move |block| block["type"] == kind);

        let mut finish = if whole["stop_reason"] == "pause_turn" {
            Finish::Paused
        } else {
            ending::finish(&whole["stop_reason"], of_type("tool_use").next().is_some())?
        };
        if finish == Finish::Complete && of_type("tool_use").any(|call| call["input"].is_string()) {
            finish = Finish::Spoiled("malformed tool input".to_owned());
        }

        let (cache_read, cache_write) = (
            count(&usage["cache_read_input_tokens"]),
            count(&usage["cache_creation_input_tokens"]),
        );
        let tokens = usage["input_tokens"]
            .as_u64()
            .zip(usage["output_tokens"].as_u64())
            .map(|(fresh, output)| Tokens {
                input: fresh.saturating_add(cache_read).saturating_add(cache_write),
                output,
                cache_read,
                cache_write,
                cache_write_hour: count(&usage["cache_creation"]["ephemeral_1h_input_tokens"])
                    .min(cache_write),
                reasoning: count(&usage["output_tokens_details"]["thinking_tokens"]),
            });
        let reason = whole["stop_details"]["explanation"]
            .as_str()
            .or(whole["stop_details"]["category"].as_str());
        let said = || of_type("text").map(|block| text(&block["text"])).collect();
        let has_more = blocks.iter().any(|block| block["type"] != "text")
            || whole["stop_reason"] == "pause_turn";
        Ok(Reply {
            text: reason
                .filter(|_| finish == Finish::Refused)
                .map_or_else(said, str::to_owned),
            tool_calls: of_type("tool_use")
                .map(|call| tool_call(&call["id"], &call["name"], &call["input"]))
                .collect(),
            finish,
            model: whole["model"].as_str().map(str::to_owned),
            tokens,
            charge: super::usage::charge(usage),
            native: has_more.then(|| native(&whole["content"], settings)),
        })
    }

    fn rejoin(&self, whole: &mut Value, earlier: &[Value]) {
        list(slot(whole, "content")).splice(..0, earlier.iter().cloned());
    }
}

/// The cache ends after the system prompt, after what follows it whatever the input, and, if more
/// turns are likely, after the latest. The results of one turn's calls share a message.
fn turns(request: &Request, settings: &Settings) -> Vec<Value> {
    let mut turns = Vec::<Value>::new();
    for (index, message) in request.messages.iter().enumerate() {
        let mut blocks = blocks(request, index, settings);
        let ends_examples = request.prefix.bytes == 0 && index + 1 == request.prefix.messages;
        if ends_examples
            || (index + 1 == request.messages.len()
                && !request.tools.is_empty()
                && message.role != Role::Assistant)
        {
            blocks
                .last_mut()
                .into_iter()
                .for_each(|block| *block = cached(block.take()));
        }
        let role = if message.role == Role::Assistant {
            "assistant"
        } else {
            "user"
        };
        match turns.last_mut().filter(|last| last["role"] == role) {
            Some(last) => list(&mut last["content"]).extend(blocks),
            None => turns.push(json!({"role": role, "content": blocks})),
        }
    }
    turns
}

fn blocks(request: &Request, index: usize, settings: &Settings) -> Vec<Value> {
    let message = &request.messages[index];
    if let Some(own) = own_turn(message, settings) {
        return items(own)
            .iter()
            .filter(|block| block["type"] != "text" || block["text"] != "")
            .cloned()
            .collect();
    }
    if let Some(id) = &message.tool_call_id {
        let is_error = message.is_error.then_some(true);
        return vec![compact(
            json!({"type": "tool_result", "tool_use_id": plain_id(id), "content": message.content, "is_error": is_error}),
        )];
    }
    let (fixed, rest) = split_at_prefix(request, index);
    let has_text = !message.content.trim().is_empty() || message.tool_calls.is_empty();
    let said = [
        (!fixed.is_empty()).then(|| cached(text_block(fixed))),
        has_text.then(|| text_block(rest)),
    ];
    let calls = message.tool_calls.iter();
    let calls = calls
        .map(|call| json!({"type": "tool_use", "id": plain_id(&call.id), "name": call.name, "input": arguments(call)}));
    said.into_iter().flatten().chain(calls).collect()
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn cached(mut block: Value) -> Value {
    *slot(&mut block, "cache_control") = json!({"type": "ephemeral"});
    block
}

/// Another provider, for which this one stands in, may have made it.
fn plain_id(id: &str) -> String {
    id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// A streamed call's input comes as pieces of text. If they are not JSON, it stays text.
fn finish_input(block: &mut Value) {
    let pieces = block
        .as_object_mut()
        .and_then(|block| block.shift_remove("partial_json"));
    if let Some(pieces) = pieces.filter(|pieces| !text(pieces).trim().is_empty()) {
        block["input"] = stipule_contracts::json::parse(text(&pieces)).unwrap_or(pieces);
    }
}
