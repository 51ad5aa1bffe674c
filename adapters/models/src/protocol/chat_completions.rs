//! OpenAI's Chat Completions, as Azure, OpenRouter, Ollama, vLLM and llama.cpp speak it.

use serde_json::{Value, json};
use stipule_contracts::json;
use stipule_engine::gateway::{Finish, GatewayError, Message, Reply, Request, Tokens, ToolCall};

use super::{
    Protocol, absorb, arguments, compact, count, forbids_calls, items, list, native, object, own_turn, slot, text,
    tool_call, unrecognised, wire_schema,
};
use crate::Settings;
use crate::dialect::{function, strictness};

/// Where one server or another puts the model's reasoning.
const REASONING: [&str; 3] = ["reasoning", "reasoning_content", "reasoning_details"];

pub(super) struct ChatCompletions;

impl Protocol for ChatCompletions {
    fn operation(&self, _: &Settings) -> Vec<String> {
        vec!["chat".into(), "completions".into()]
    }

    fn body(&self, request: &Request, settings: &Settings) -> Value {
        let system = (!request.system.is_empty()).then(|| json!({"role": "system", "content": request.system}));
        let format = wire_schema(request, settings).map(|schema| {
            let named = object([
                ("name", "output".into()),
                ("schema", schema),
                ("strict", strictness(settings.dialect).into()),
            ]);
            object([("type", "json_schema".into()), ("json_schema", named)])
        });
        let tools =
            request.tools.iter().map(|tool| json!({"type": "function", "function": function(tool, settings.dialect)}));
        // Otherwise OpenRouter may pick a route that ignores the schema.
        let is_routed = settings.base_url.host_str() == Some("openrouter.ai") && format.is_some();
        object([
            ("model", settings.model.as_str().into()),
            ("messages", system.into_iter().chain(request.messages.iter().map(|it| turn(it, settings))).collect()),
            ("response_format", format.into()),
            ("tools", tools.collect()),
            ("tool_choice", forbids_calls(request).then_some("none").into()),
            (settings.max_tokens_field, settings.max_tokens.into()),
            ("temperature", settings.temperature.into()),
            ("stream", settings.stream.then_some(true).into()),
            ("stream_options", settings.stream.then(|| json!({"include_usage": true})).into()),
            ("provider", is_routed.then(|| json!({"require_parameters": true})).into()),
        ])
    }

    fn fold(&self, whole: &mut Value, event: Value) -> String {
        absorb(whole, &json!({"model": event["model"], "usage": event["usage"]}), &[]);
        let (choices, told) = (list(slot(whole, "choices")), &event["choices"][0]);
        choices.resize(1, json!({"message": {}}));
        absorb(&mut choices[0], &json!({"finish_reason": told["finish_reason"]}), &[]);
        let (message, mut delta) = (slot(&mut choices[0], "message"), told["delta"].clone());
        for (name, joined) in [("tool_calls", &["arguments"][..]), ("reasoning_details", &["text", "summary"])] {
            items(&slot(&mut delta, name).take())
                .iter()
                .for_each(|piece| join(list(slot(message, name)), piece, joined));
        }
        absorb(message, &delta, &["content", "refusal", "reasoning", "reasoning_content"]);
        text(&delta["content"]).to_owned()
    }

    fn is_whole(&self, whole: &Value) -> bool {
        !text(&whole["choices"][0]["finish_reason"]).is_empty()
    }

    fn read(&self, whole: &Value, settings: &Settings) -> Result<Reply, GatewayError> {
        let (choice, usage) = (&whole["choices"][0], &whole["usage"]);
        let (message, refusal) = (&choice["message"], text(&choice["message"]["refusal"]));
        let finish = match text(&choice["finish_reason"]) {
            "content_filter" => Finish::Refused,
            _ if !message.is_object() => return Err(unrecognised(whole)),
            _ if !refusal.is_empty() => Finish::Refused,
            "length" | "model_length" | "max_tokens" => Finish::CutOff,
            reason @ ("error" | "abort" | "insufficient_system_resource") => {
                return Err(GatewayError::passing(format!("stopped early, with `{reason}`")));
            }
            _ => Finish::Complete,
        };
        let said = match &message["content"] {
            _ if !refusal.is_empty() => refusal.to_owned(),
            Value::Array(parts) => {
                parts.iter().filter(|part| part["type"] == "text").map(|part| text(&part["text"])).collect()
            }
            content => text(content).to_owned(),
        };
        let calls = items(&message["tool_calls"]);
        let has_more = REASONING.iter().any(|name| !message[name].is_null())
            || calls.iter().any(|call| !call["extra_content"].is_null());
        let tokens =
            usage["prompt_tokens"].as_u64().zip(usage["completion_tokens"].as_u64()).map(|(input, output)| Tokens {
                input,
                output,
                cache_read: count(&usage["prompt_tokens_details"]["cached_tokens"]),
                cache_write: count(&usage["prompt_tokens_details"]["cache_write_tokens"]),
                cache_write_hour: 0,
                reasoning: count(&usage["completion_tokens_details"]["reasoning_tokens"]),
            });
        Ok(Reply {
            text: said,
            tool_calls: calls
                .iter()
                .map(|it| tool_call(&it["id"], &it["function"]["name"], &it["function"]["arguments"]))
                .collect(),
            finish,
            model: whole["model"].as_str().map(str::to_owned),
            tokens,
            // With a key of the user's own, OpenRouter's `cost` is only its fee.
            charge: usage["cost"].as_f64().filter(|&cost| cost >= 0.0 && usage["is_byok"] != true),
            native: has_more.then(|| native(message, settings)),
        })
    }
}

fn turn(message: &Message, settings: &Settings) -> Value {
    let own = own_turn(message, settings).unwrap_or(&Value::Null);
    let call = |(index, call): (usize, &ToolCall)| {
        let is_sound = json::parse(&call.arguments).is_ok_and(|parsed| parsed.is_object());
        let function = json!({"name": call.name, "arguments": if is_sound { call.arguments.clone() } else { arguments(call).to_string() }});
        let extra = &own["tool_calls"][index]["extra_content"];
        compact(json!({"id": call.id, "type": "function", "function": function, "extra_content": extra}))
    };
    let mut turn = json!({
        "role": message.role,
        "content": message.content,
        "tool_calls": message.tool_calls.iter().enumerate().map(call).collect::<Value>(),
        "tool_call_id": message.tool_call_id,
    });
    REASONING.into_iter().filter(|name| !own[name].is_null()).for_each(|name| turn[name] = own[name].clone());
    compact(turn)
}

/// Pieces belong together by their `index`. Some servers give every call the same one, so a new id starts a new call.
fn join(all: &mut Vec<Value>, piece: &Value, joined: &[&str]) {
    let agrees = |known: &Value, name: &str| {
        text(&piece[name]).is_empty() || known[name].is_null() || known[name] == piece[name]
    };
    let known = all.iter_mut().rev().take(256).find(|known| known["index"] == piece["index"]);
    match known.filter(|known| agrees(known, "id") && agrees(known, "type")) {
        Some(known) => absorb(known, piece, joined),
        None => all.push(piece.clone()),
    }
}
