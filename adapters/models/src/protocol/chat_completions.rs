//! OpenAI's Chat Completions, as Azure, OpenRouter, Ollama, vLLM and llama.cpp speak it.

use serde_json::{Value, json};
use stipule_contracts::json;
use stipule_engine::gateway::{Finish, GatewayError, Message, Reply, Request, ToolCall};

use super::ending::{self, Ending};
use super::{
    Protocol, absorb, arguments, compact, content, forbids_calls, items, list, native, object,
    own_turn, slot, text, tool_call, unrecognised, usage, wire_schema,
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
        let system = (!request.system.is_empty())
            .then(|| json!({"role": "system", "content": request.system}));
        let format = wire_schema(request, settings).map(|schema| {
            let named = object([
                ("name", "output".into()),
                ("schema", schema),
                ("strict", strictness(settings.dialect).into()),
            ]);
            object([("type", "json_schema".into()), ("json_schema", named)])
        });
        let tools = request
            .tools
            .iter()
            .map(|tool| json!({"type": "function", "function": function(tool, settings.dialect)}));
        // Otherwise OpenRouter may pick a route that ignores the schema.
        let is_routed = settings.base_url.host_str() == Some("openrouter.ai") && format.is_some();
        object([
            ("model", settings.model.as_str().into()),
            (
                "messages",
                system
                    .into_iter()
                    .chain(request.messages.iter().map(|it| turn(it, settings)))
                    .collect(),
            ),
            ("response_format", format.into()),
            ("tools", tools.collect()),
            (
                "tool_choice",
                forbids_calls(request).then_some("none").into(),
            ),
            (settings.max_tokens_field, settings.max_tokens.into()),
            ("temperature", settings.temperature.into()),
            ("stream", settings.stream.then_some(true).into()),
            (
                "stream_options",
                settings
                    .stream
                    .then(|| json!({"include_usage": true}))
                    .into(),
            ),
            (
                "provider",
                is_routed
                    .then(|| json!({"require_parameters": true}))
                    .into(),
            ),
        ])
    }

    fn fold(&self, whole: &mut Value, event: Value) -> String {
        // Groq has a place of its own for a stream's usage.
        absorb(whole, &json!({"usage": event["x_groq"]["usage"]}), &[]);
        absorb(
            whole,
            &json!({"model": event["model"], "usage": event["usage"]}),
            &[],
        );

        let told = &event["choices"][0];
        let choices = list(slot(whole, "choices"));
        choices.resize(1, json!({"message": {}}));
        ending::note(
            slot(&mut choices[0], "finish_reason"),
            told["finish_reason"].clone(),
        );

        let message = slot(&mut choices[0], "message");
        let mut delta = told["delta"].clone();
        for (name, joined) in [
            ("tool_calls", &["arguments"][..]),
            ("reasoning_details", &["text", "summary"]),
        ] {
            for piece in items(&slot(&mut delta, name).take()) {
                join(list(slot(message, name)), piece, joined);
            }
        }

        let said = slot(&mut delta, "content").take();
        content::append(slot(message, "content"), &said);
        for name in ["refusal", "reasoning", "reasoning_content"] {
            let more = slot(&mut delta, name).take();
            if !more.is_null() {
                content::append(slot(message, name), &more);
            }
        }
        // Only the older `function_call` still has arguments here.
        absorb(message, &delta, &["arguments"]);

        content::answer(&said)
    }

    fn is_whole(&self, whole: &Value) -> bool {
        Ending::of(&whole["choices"][0]["finish_reason"]) != Ending::Unsaid
    }

    fn read(&self, whole: &Value, settings: &Settings) -> Result<Reply, GatewayError> {
        let choice = &whole["choices"][0];
        let message = &choice["message"];
        let refusal = text(&message["refusal"]);

        let reason = &choice["finish_reason"];
        // A filter may leave no message at all.
        if !message.is_object() && Ending::of(reason) != Ending::Refused {
            return Err(unrecognised(whole));
        }

        let calls = items(&message["tool_calls"]);
        let mut tool_calls = Vec::new();
        for call in calls {
            tool_calls.push(tool_call(
                &call["id"],
                &call["function"]["name"],
                &call["function"]["arguments"],
            ));
        }

        let older_call = &message["function_call"];
        if tool_calls.is_empty() && !text(&older_call["name"]).is_empty() {
            tool_calls.push(tool_call(
                &Value::Null,
                &older_call["name"],
                &older_call["arguments"],
            ));
        }

        let finish = if refusal.is_empty() {
            ending::finish(reason, !tool_calls.is_empty())?
        } else {
            Finish::Refused
        };
        let has_more = REASONING.iter().any(|name| !message[name].is_null())
            || content::thoughts(&message["content"]).next().is_some()
            || calls.iter().any(|call| !call["extra_content"].is_null());
        Ok(Reply {
            text: if refusal.is_empty() {
                content::answer(&message["content"])
            } else {
                refusal.to_owned()
            },
            tool_calls,
            finish,
            model: whole["model"].as_str().map(str::to_owned),
            tokens: usage::tokens(&whole["usage"], "prompt_tokens", "completion_tokens"),
            charge: usage::charge(&whole["usage"]),
            native: has_more.then(|| native(message, settings)),
        })
    }
}

fn turn(message: &Message, settings: &Settings) -> Value {
    let own = own_turn(message, settings).unwrap_or(&Value::Null);

    let mut calls = Vec::new();
    for (index, call) in message.tool_calls.iter().enumerate() {
        calls.push(earlier_call(
            call,
            &own["tool_calls"][index]["extra_content"],
        ));
    }

    let mut turn = json!({
        "role": message.role,
        "content": message.content,
        "tool_calls": calls,
        "tool_call_id": message.tool_call_id,
    });

    let mut chunks: Vec<Value> = content::thoughts(&own["content"]).cloned().collect();
    if !chunks.is_empty() {
        if !message.content.is_empty() {
            chunks.push(json!({"type": "text", "text": message.content}));
        }
        turn["content"] = chunks.into();
    }
    for name in REASONING {
        turn[name] = own[name].clone();
    }
    compact(turn)
}

/// `extra_content` is where Gemini's compatible endpoint keeps a call's signature.
fn earlier_call(call: &ToolCall, extra_content: &Value) -> Value {
    let is_sound = json::parse(&call.arguments).is_ok_and(|parsed| parsed.is_object());
    let written = if is_sound {
        call.arguments.clone()
    } else {
        arguments(call).to_string()
    };

    let function = json!({"name": call.name, "arguments": written});
    compact(
        json!({"id": call.id, "type": "function", "function": function, "extra_content": extra_content}),
    )
}

/// Pieces belong together by their `index`. Some servers give every call the same one, so a new id
/// starts a new call.
fn join(all: &mut Vec<Value>, piece: &Value, joined: &[&str]) {
    let agrees = |known: &Value, name: &str| {
        text(&piece[name]).is_empty() || known[name].is_null() || known[name] == piece[name]
    };
    let known = all
        .iter_mut()
        .rev()
        .take(256)
        .find(|known| known["index"] == piece["index"]);
    match known.filter(|known| agrees(known, "id") && agrees(known, "type")) {
        Some(known) => absorb(known, piece, joined),
        None => all.push(piece.clone()),
    }
}
