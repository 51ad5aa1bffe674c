//! OpenAI's Responses, in strict mode, with nothing stored at OpenAI.

use std::collections::HashMap;

use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_engine::gateway::{Finish, GatewayError, Reply, Request, Role};

use super::ending::{self, Ending};
use super::{
    Protocol, arguments, compact, forbids_calls, items, list, native, own_turn, slot,
    split_at_prefix, text, tool_call, unrecognised, usage, wire_schema,
};
use crate::Settings;
use crate::dialect::{function, strictness};

/// The items that wait for a client to act, other than function calls. Only `extra_body` can ask
/// for such tools.
const FOREIGN_CALLS: [&str; 5] = [
    "apply_patch_call",
    "computer_call",
    "custom_tool_call",
    "local_shell_call",
    "mcp_approval_request",
];

pub(super) struct Responses;

impl Protocol for Responses {
    fn operation(&self, _: &Settings) -> Vec<String> {
        vec!["responses".into()]
    }

    fn body(&self, request: &Request, settings: &Settings) -> Value {
        let format = wire_schema(request, settings).map(|schema| {
            let strict = strictness(settings.dialect).unwrap_or(false);
            json!({"format": {"type": "json_schema", "name": "output", "schema": schema, "strict": strict}})
        });
        let tools = request.tools.iter().map(|tool| {
            let mut tool = function(tool, settings.dialect);
            (tool["type"], tool["strict"]) = ("function".into(), (tool["strict"] == true).into());
            tool
        });
        let system = Some(&request.system).filter(|system| !system.is_empty());
        let marks = caches_by_breakpoint(&settings.model);
        let developer = system.filter(|_| marks).map(
            |system| json!({"type": "message", "role": "developer", "content": [marked(system)]}),
        );
        let turns =
            (0..request.messages.len()).flat_map(|index| turn(request, index, marks, settings));
        compact(json!({
            "model": settings.model,
            "instructions": system.filter(|_| !marks),
            "input": developer.into_iter().chain(turns).collect::<Value>(),
            "text": format,
            "tools": tools.collect::<Value>(),
            "tool_choice": forbids_calls(request).then_some("none"),
            "max_output_tokens": settings.max_tokens,
            "temperature": settings.temperature,
            "store": false,
            "include": must_ask_for_reasoning(settings).then_some(["reasoning.encrypted_content"]),
            // Requests with the same key go to the same cache.
            "prompt_cache_key": Digest::of(&request.system.as_str().into()).short(),
            "stream": settings.stream.then_some(true),
        }))
    }

    fn fold(&self, whole: &mut Value, mut event: Value) -> String {
        match text(&event["type"]) {
            "response.output_text.delta" => return text(&event["delta"]).to_owned(),
            "response.output_item.done" => list(slot(whole, "output")).push(event["item"].take()),
            // A gateway may close the stream with this, after the model's own ending.
            "response.completed" if whole["status"] == "incomplete" => {}
            "response.completed" | "response.incomplete" | "response.failed" => {
                let finished = std::mem::take(list(slot(whole, "output")));
                let mut last = event["response"].take();
                let output = list(slot(&mut last, "output"));
                *output = merged(finished, std::mem::take(output));
                *whole = last;
            }
            _ => {}
        }
        String::new()
    }

    fn is_whole(&self, whole: &Value) -> bool {
        whole["status"].is_string()
    }

    fn read(&self, whole: &Value, settings: &Settings) -> Result<Reply, GatewayError> {
        let output = items(&whole["output"]);
        let answers = output
            .iter()
            .filter(|item| item["type"] == "message" && item["phase"] != "commentary");
        let parts = |name: &str| -> String {
            answers
                .clone()
                .flat_map(|item| items(&item["content"]))
                .map(|part| text(&part[name]))
                .collect()
        };
        let is_refused = answers
            .clone()
            .flat_map(|item| items(&item["content"]))
            .any(|part| part["type"] == "refusal");
        let finish = finish(whole, is_refused)?;

        let calls = output.iter().filter(|item| item["type"] == "function_call");
        let has_more = output
            .iter()
            .any(|item| item["type"] != "message" || !item["phase"].is_null());
        Ok(Reply {
            text: parts(if is_refused { "refusal" } else { "text" }),
            tool_calls: calls
                .map(|call| tool_call(&call["call_id"], &call["name"], &call["arguments"]))
                .collect(),
            finish,
            model: whole["model"].as_str().map(str::to_owned),
            tokens: usage::tokens(&whole["usage"], "input_tokens", "output_tokens"),
            charge: usage::charge(&whole["usage"]),
            native: has_more.then(|| native(&whole["output"], settings)),
        })
    }
}

fn finish(whole: &Value, is_refused: bool) -> Result<Finish, GatewayError> {
    let status = text(&whole["status"]);
    if matches!(status, "failed" | "cancelled" | "queued" | "in_progress") {
        return Err(GatewayError::passing(format!(
            "gave a response whose status is `{status}`"
        )));
    }

    let reason = &whole["incomplete_details"]["reason"];
    if is_refused || Ending::of(reason) == Ending::Refused {
        return Ok(Finish::Refused);
    }

    let output = items(&whole["output"]);
    let has_cut_item = output.iter().any(|item| {
        matches!(text(&item["type"]), "message" | "function_call") && item["status"] == "incomplete"
    });
    if status == "incomplete" || has_cut_item {
        return Ok(Finish::CutOff);
    }
    if !whole["output"].is_array() {
        return Err(unrecognised(whole));
    }
    if let Some(kind) = output
        .iter()
        .map(|item| text(&item["type"]))
        .find(|kind| FOREIGN_CALLS.contains(kind))
    {
        return Ok(Finish::Spoiled(kind.to_owned()));
    }

    let gravest = std::cmp::max_by_key(reason, &whole["status"], |word| Ending::of(word));
    ending::finish(
        gravest,
        output.iter().any(|item| item["type"] == "function_call"),
    )
}

/// A stream tells of its items twice: as each is finished, and in its last event. OpenAI may give
/// the encrypted reasoning only the first time, and Azure only the second.
fn merged(finished: Vec<Value>, last: Vec<Value>) -> Vec<Value> {
    let (mut output, other) = if finished.len() >= last.len() {
        (finished, last)
    } else {
        (last, finished)
    };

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

/// Such an item only points at a stored one. Nothing is stored, so a server would refuse a request
/// that has it.
fn is_bare_reasoning(item: &Value) -> bool {
    item["type"] == "reasoning"
        && !has_encrypted_reasoning(item)
        && items(&item["content"]).is_empty()
}

/// OpenAI sends encrypted reasoning unasked. Azure is asked for it, but only for a model that is
/// known to reason, since others refuse the question.
fn must_ask_for_reasoning(settings: &Settings) -> bool {
    let is_o_series = ["o1", "o3", "o4"]
        .iter()
        .any(|series| settings.model.starts_with(series));
    let is_from_gpt_5 = generation(&settings.model).is_some_and(|number| number >= (5, 0));
    settings.is_azure() && (is_o_series || is_from_gpt_5) && !settings.model.contains("-chat")
}

fn turn(request: &Request, index: usize, marks: bool, settings: &Settings) -> Vec<Value> {
    let message = &request.messages[index];
    if let Some(own) = own_turn(message, settings)
        && !items(own).iter().any(is_bare_reasoning)
    {
        return items(own).to_vec();
    }
    let said =
        |content: Value| json!({"type": "message", "role": message.role, "content": content});
    // Only what the user says can hold a breakpoint, so that of the examples is on their last
    // question.
    let ends_examples = request.prefix.bytes == 0 && index + 2 == request.prefix.messages;
    match (message.role, split_at_prefix(request, index)) {
        (Role::Tool, _) => {
            vec![
                json!({"type": "function_call_output", "call_id": message.tool_call_id, "output": message.content}),
            ]
        }
        (Role::User, (_, question)) if marks && ends_examples => {
            vec![said(json!([marked(question)]))]
        }
        (Role::User, (fixed, rest)) if marks && !fixed.is_empty() => {
            vec![said(
                json!([marked(fixed), {"type": "input_text", "text": rest}]),
            )]
        }
        _ => {
            let calls = message.tool_calls.iter().map(|call| {
                json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments(call).to_string()})
            });
            let has_text = !message.content.is_empty() || message.tool_calls.is_empty();
            has_text
                .then(|| said(message.content.as_str().into()))
                .into_iter()
                .chain(calls)
                .collect()
        }
    }
}

fn marked(text: &str) -> Value {
    json!({"type": "input_text", "text": text, "prompt_cache_breakpoint": {"mode": "explicit"}})
}

/// From gpt-5.6, a prefix is cached up to a breakpoint. Earlier models find it by themselves, and
/// know no such field.
fn caches_by_breakpoint(model: &str) -> bool {
    generation(model).is_some_and(|number| number >= (5, 6))
}

/// Returns the major and minor number of a GPT model.
fn generation(model: &str) -> Option<(u32, u32)> {
    let number = model.strip_prefix("gpt-")?.split('-').next()?;
    // This is how Azure spells 3.5.
    if number == "35" {
        return Some((3, 5));
    }

    let (major, minor) = number.split_once('.').unwrap_or((number, "0"));
    Some((major.parse().ok()?, minor.parse().ok()?))
}
