//! OpenAI's Responses, in strict mode, with nothing stored at OpenAI.

use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_engine::gateway::{Finish, GatewayError, Reply, Request, Role, Tokens};

use super::{
    Protocol, arguments, compact, count, forbids_calls, items, list, native, own_turn, slot, split_at_prefix, text,
    tool_call, unrecognised, wire_schema,
};
use crate::Settings;
use crate::dialect::{function, strictness};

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
        let developer = system
            .filter(|_| marks)
            .map(|system| json!({"type": "message", "role": "developer", "content": [marked(system)]}));
        let turns = (0..request.messages.len()).flat_map(|index| turn(request, index, marks, settings));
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
            // Requests with the same key go to the same cache.
            "prompt_cache_key": Digest::of(&request.system.as_str().into()).short(),
            "stream": settings.stream.then_some(true),
        }))
    }

    fn fold(&self, whole: &mut Value, mut event: Value) -> String {
        match text(&event["type"]) {
            "response.output_text.delta" => return text(&event["delta"]).to_owned(),
            "response.output_item.done" => list(slot(whole, "output")).push(event["item"].take()),
            "response.completed" | "response.incomplete" | "response.failed" => {
                // Only the items as they were finished are sure to have their reasoning.
                let (finished, mut last) = (slot(whole, "output").take(), event["response"].take());
                if items(&finished).len() >= items(&last["output"]).len() {
                    *slot(&mut last, "output") = items(&finished).into();
                }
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
        let (output, usage) = (items(&whole["output"]), &whole["usage"]);
        let answers = output.iter().filter(|item| item["type"] == "message" && item["phase"] != "commentary");
        let parts = |name: &str| -> String {
            answers.clone().flat_map(|item| items(&item["content"])).map(|part| text(&part[name])).collect()
        };
        let is_refused = answers.clone().flat_map(|item| items(&item["content"])).any(|part| part["type"] == "refusal");
        let finish = match (text(&whole["status"]), text(&whole["incomplete_details"]["reason"])) {
            (status @ ("failed" | "cancelled" | "queued" | "in_progress"), _) => {
                return Err(GatewayError::passing(format!("gave a response whose status is `{status}`")));
            }
            (_, "content_filter") => Finish::Refused,
            _ if is_refused => Finish::Refused,
            ("incomplete", _) => Finish::CutOff,
            _ if !whole["output"].is_array() => return Err(unrecognised(whole)),
            _ => Finish::Complete,
        };
        let tokens =
            usage["input_tokens"].as_u64().zip(usage["output_tokens"].as_u64()).map(|(input, output)| Tokens {
                input,
                output,
                cache_read: count(&usage["input_tokens_details"]["cached_tokens"]),
                cache_write: count(&usage["input_tokens_details"]["cache_write_tokens"]),
                cache_write_hour: 0,
                reasoning: count(&usage["output_tokens_details"]["reasoning_tokens"]),
            });
        let calls = output.iter().filter(|item| item["type"] == "function_call");
        let has_more = output.iter().any(|item| item["type"] != "message" || !item["phase"].is_null());
        Ok(Reply {
            text: parts(if is_refused { "refusal" } else { "text" }),
            tool_calls: calls.map(|call| tool_call(&call["call_id"], &call["name"], &call["arguments"])).collect(),
            finish,
            model: whole["model"].as_str().map(str::to_owned),
            tokens,
            charge: None,
            native: has_more.then(|| native(&whole["output"], settings)),
        })
    }
}

fn turn(request: &Request, index: usize, marks: bool, settings: &Settings) -> Vec<Value> {
    let message = &request.messages[index];
    if let Some(own) = own_turn(message, settings) {
        return items(own).to_vec();
    }
    let said = |content: Value| json!({"type": "message", "role": message.role, "content": content});
    // Only what the user says can hold a breakpoint, so that of the examples is on their last question.
    let ends_examples = request.prefix.bytes == 0 && index + 2 == request.prefix.messages;
    match (message.role, split_at_prefix(request, index)) {
        (Role::Tool, _) => {
            vec![json!({"type": "function_call_output", "call_id": message.tool_call_id, "output": message.content})]
        }
        (Role::User, (_, question)) if marks && ends_examples => vec![said(json!([marked(question)]))],
        (Role::User, (fixed, rest)) if marks && !fixed.is_empty() => {
            vec![said(json!([marked(fixed), {"type": "input_text", "text": rest}]))]
        }
        _ => {
            let calls = message.tool_calls.iter().map(|call| {
                json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments(call).to_string()})
            });
            let has_text = !message.content.is_empty() || message.tool_calls.is_empty();
            has_text.then(|| said(message.content.as_str().into())).into_iter().chain(calls).collect()
        }
    }
}

fn marked(text: &str) -> Value {
    json!({"type": "input_text", "text": text, "prompt_cache_breakpoint": {"mode": "explicit"}})
}

/// From gpt-5.6, a prefix is cached up to a breakpoint. Earlier models find it by themselves, and know no such field.
fn caches_by_breakpoint(model: &str) -> bool {
    let generation = model.strip_prefix("gpt-").and_then(|rest| rest.split('-').next()).unwrap_or_default();
    let (major, minor) = generation.split_once('.').unwrap_or((generation, "0"));
    major.parse::<u32>().ok().zip(minor.parse::<u32>().ok()).is_some_and(|number| ((5, 6)..(35, 0)).contains(&number))
}
