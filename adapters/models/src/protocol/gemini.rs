//! Google's generateContent.

use serde_json::{Value, json};
use stipule_contracts::json;
use stipule_engine::gateway::{Finish, GatewayError, Reply, Request, Role, Tokens, ToolCall};

use super::{
    MADE_UP_ID, Protocol, absorb, arguments, compact, count, ending, forbids_calls, items, list,
    native, nonblank, own_turn, shapes_answer, slot, text, tool_call, unrecognised, wire_schema,
};
use crate::dialect::plain_parameters;
use crate::{Dialect, Settings};

/// What Google has a call carry that another model has made.
const FOREIGN_SIGNATURE: &str = "skip_thought_signature_validator";
/// A paused turn is kept with this as its last part. The request is then sent again as it was, with
/// the token.
const CONTINUATION: &str = "continuationToken";
const BLOCKS: &[&str] = &[
    "SAFETY",
    "RECITATION",
    "LANGUAGE",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "ESCALATION",
    "MODEL_ARMOR",
    "PUP_LIMITED_DISABLED",
    "IMAGE_SAFETY",
    "IMAGE_PROHIBITED_CONTENT",
    "IMAGE_RECITATION",
];

pub(super) struct Gemini;

impl Protocol for Gemini {
    fn operation(&self, settings: &Settings) -> Vec<String> {
        let method = if settings.stream {
            "streamGenerateContent"
        } else {
            "generateContent"
        };
        vec![
            "models".into(),
            format!("{}:{method}", settings.model.trim_start_matches("models/")),
        ]
    }

    fn body(&self, request: &Request, settings: &Settings) -> Value {
        // Older models refuse a schema beside functions, even ones that they may not call.
        let has_tools =
            !request.tools.is_empty() && (settings.schema_with_tools || !request.is_repair);
        let declarations = request.tools.iter().map(|tool| {
            let parameters = plain_parameters(&tool.parameters);
            let parameters = Dialect::Gemini.lower(&parameters).unwrap_or(parameters);
            compact(json!({"name": tool.name, "description": tool.description, "parametersJsonSchema": parameters}))
        });
        let generation = compact(json!({
            "responseMimeType": shapes_answer(request, settings).then_some("application/json"),
            "responseJsonSchema": wire_schema(request, settings),
            "maxOutputTokens": settings.max_tokens,
            "temperature": settings.temperature,
        }));
        compact(json!({
                    "systemInstruction": (!request.system.is_empty()).then(|| json!({"parts": [{"text": request.system}]})),
                    "contents": turns(request, settings),
                    "tools": has_tools.then(|| json!([{"functionDeclarations": declarations.collect::<Value>()}])),
                    "toolConfig": (has_tools && forbids_calls(request)).then(|| json!({"functionCallingConfig": {"mode": "NONE"}})),
                    "generationConfig": generation,
        CONTINUATION: request.messages.last().and_then(|last| items(own_turn(last, settings)?).last()?.get(CONTINUATION)),
                }))
    }

    fn fold(&self, whole: &mut Value, mut event: Value) -> String {
        let mut candidate = list(slot(&mut event, "candidates"))
            .drain(..)
            .next()
            .unwrap_or_default();
        let fresh = slot(slot(&mut candidate, "content"), "parts").take();
        event["candidates"].take();
        absorb(whole, &event, &[]);
        let candidates = list(slot(whole, "candidates"));
        candidates.resize(1, Value::Null);
        ending::note(
            slot(&mut candidates[0], "finishReason"),
            slot(&mut candidate, "finishReason").take(),
        );
        absorb(&mut candidates[0], &candidate, &[]);
        let parts = list(slot(slot(&mut candidates[0], "content"), "parts"));
        // A signature must go back on the very part that it came on, so only bare text is joined.
        let is_bare = |part: &Value| {
            part["text"].is_string() && part.as_object().is_some_and(|part| part.len() == 1)
        };
        for part in items(&fresh) {
            match parts
                .last_mut()
                .filter(|last| is_bare(last) && is_bare(part))
            {
                Some(last) => absorb(last, part, &["text"]),
                None => parts.push(part.clone()),
            }
        }
        answer(items(&fresh))
    }

    fn is_whole(&self, whole: &Value) -> bool {
        whole["candidates"][0]["finishReason"].is_string()
            || whole["promptFeedback"]["blockReason"].is_string()
    }

    fn read(&self, whole: &Value, settings: &Settings) -> Result<Reply, GatewayError> {
        let (candidate, usage) = (&whole["candidates"][0], &whole["usageMetadata"]);
        let (parts, blocked) = (
            items(&candidate["content"]["parts"]),
            whole["promptFeedback"]["blockReason"].as_str(),
        );
        let (finish, said) = match (blocked, text(&candidate["finishReason"])) {
            (Some(reason), _) => (
                Finish::Refused,
                format!("the prompt is blocked, for {reason}"),
            ),
            _ if !candidate.is_object() => return Err(unrecognised(whole)),
            (_, "CONTINUATION") if candidate[CONTINUATION].is_string() => {
                (Finish::Paused, answer(parts))
            }
            (_, "CONTINUATION") => (Finish::CutOff, answer(parts)),
            (_, reason) if BLOCKS.contains(&reason) => (
                Finish::Refused,
                format!("the answer is blocked, for {reason}"),
            ),
            _ => {
                let has_calls = parts.iter().any(|part| part.get("functionCall").is_some());
                (
                    ending::finish(&candidate["finishReason"], has_calls)?,
                    answer(parts),
                )
            }
        };
        let reasoning = count(&usage["thoughtsTokenCount"]);
        let tokens = usage["promptTokenCount"].as_u64().map(|prompt| Tokens {
            input: prompt.saturating_add(count(&usage["toolUsePromptTokenCount"])),
            output: count(&usage["candidatesTokenCount"]).saturating_add(reasoning),
            cache_read: count(&usage["cachedContentTokenCount"]),
            reasoning,
            ..Tokens::default()
        });
        let calls = parts.iter().filter_map(|part| part.get("functionCall"));
        let has_more = parts.iter().any(|part| {
            part.as_object()
                .is_some_and(|part| part.keys().any(|name| name != "text"))
        });
        let token =
            (finish == Finish::Paused).then(|| json!({CONTINUATION: candidate[CONTINUATION]}));
        Ok(Reply {
            text: said,
            tool_calls: calls
                .map(|call| tool_call(&call["id"], &call["name"], &call["args"]))
                .collect(),
            finish,
            model: whole["modelVersion"].as_str().map(str::to_owned),
            tokens,
            charge: None,
            native: (has_more || token.is_some())
                .then(|| native(&parts.iter().cloned().chain(token).collect(), settings)),
        })
    }

    fn rejoin(&self, whole: &mut Value, earlier: &[Value]) {
        if let Some(candidate) = list(slot(whole, "candidates")).first_mut() {
            list(slot(slot(candidate, "content"), "parts")).splice(
                ..0,
                earlier
                    .iter()
                    .filter(|part| part.get(CONTINUATION).is_none())
                    .cloned(),
            );
        }
    }
}

fn answer(parts: &[Value]) -> String {
    parts
        .iter()
        .filter(|part| part["thought"] != true)
        .map(|part| text(&part["text"]))
        .collect()
}

/// The results of one turn's calls share a turn.
fn turns(request: &Request, settings: &Settings) -> Vec<Value> {
    let (mut turns, mut calls) = (Vec::<Value>::new(), [].iter());
    let given_id = |call: &ToolCall| (!call.id.starts_with(MADE_UP_ID)).then(|| call.id.clone());
    for message in &request.messages {
        let parts = match (own_turn(message, settings), message.role) {
            (Some(own), _)
                if items(own)
                    .iter()
                    .any(|part| part.get(CONTINUATION).is_some()) =>
            {
                continue;
            }
            (Some(own), _) => items(own).to_vec(),
            (None, Role::Tool) => {
                let result = json::parse(&message.content)
                    .unwrap_or_else(|_| message.content.as_str().into());
                let response = if message.is_error && result.is_object() {
                    result
                } else {
                    json!({"output": result})
                };
                let (id, name) = calls
                    .next()
                    .map(|call: &ToolCall| (given_id(call), &call.name))
                    .unzip();
                vec![
                    json!({"functionResponse": compact(json!({"id": id, "name": name, "response": response}))}),
                ]
            }
            (None, _) => {
                let has_text = !message.content.trim().is_empty() || message.tool_calls.is_empty();
                let made = message.tool_calls.iter().map(|call| {
                    let call = compact(
                        json!({"id": given_id(call), "name": call.name, "args": arguments(call)}),
                    );
                    json!({"functionCall": call, "thoughtSignature": FOREIGN_SIGNATURE})
                });
                has_text
                    .then(|| json!({"text": nonblank(&message.content)}))
                    .into_iter()
                    .chain(made)
                    .collect()
            }
        };
        let role = if message.role == Role::Assistant {
            "model"
        } else {
            "user"
        };
        if message.role == Role::Assistant {
            calls = message.tool_calls.iter();
        }
        match turns.last_mut().filter(|last| last["role"] == role) {
            Some(last) => list(&mut last["parts"]).extend(parts),
            None => turns.push(json!({"role": role, "parts": parts})),
        }
    }
    turns
}
