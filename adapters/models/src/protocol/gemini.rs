//! Speaks Google's `generateContent`.

use serde_json::{Value, json};
use stipule_contracts::file::FileRef;
use stipule_engine::gateway::{
    Finish, GatewayError, Message, Reply, Request, Role, Tokens, Tool, ToolCall,
};
use stipule_source::json;

use super::common::{
    GENERATED_ID_PREFIX, arguments_object, file_label, forbids_calls, native_turn, nonblank,
    parse_tool_call, to_native, unrecognized, wants_json, wire_schema,
};
use super::fields::{
    ObjectBuilder, apply_delta, array_field_mut, count, field_mut, items, take_field, text,
};
use super::{Protocol, finish_reason};
use crate::dialect::{Dialect, flatten_parameters};
use crate::files::base64_placeholder;
use crate::settings::RemoteSettings;

/// Google asks for this signature on a call that another model has made.
const FOREIGN_SIGNATURE: &str = "skip_thought_signature_validator";
/// A paused turn is kept with this as its last part. The request is then sent again as it was, with
/// the token.
const CONTINUATION_TOKEN: &str = "continuationToken";
/// These finish reasons mean that a filter has blocked the answer.
const BLOCK_REASONS: &[&str] = &[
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
    fn operation_path(&self, settings: &RemoteSettings) -> Vec<String> {
        let model = settings.model.trim_start_matches("models/");
        let method = if settings.stream {
            "streamGenerateContent"
        } else {
            "generateContent"
        };
        vec!["models".into(), format!("{model}:{method}")]
    }

    fn request_body(&self, request: &Request, settings: &RemoteSettings) -> Value {
        let mut body = ObjectBuilder::default();
        if !request.system.is_empty() {
            body.set(
                "systemInstruction",
                json!({"parts": [{"text": request.system}]}),
            );
        }
        body.set("contents", encode_contents(request, settings));

        // Older models reject a schema beside functions, even ones that they may not call.
        let sends_tools =
            !request.tools.is_empty() && (settings.schema_with_tools || !request.is_repair);
        if sends_tools {
            let declarations: Vec<_> = request.tools.iter().map(encode_tool).collect();
            body.set("tools", json!([{"functionDeclarations": declarations}]));
            if forbids_calls(request) {
                body.set(
                    "toolConfig",
                    json!({"functionCallingConfig": {"mode": "NONE"}}),
                );
            }
        }

        body.set("generationConfig", generation_config(request, settings));
        body.set(
            CONTINUATION_TOKEN,
            continuation_token(request, settings).cloned(),
        );
        body.into()
    }

    fn fold_event(&self, response: &mut Value, mut event: Value) -> String {
        let mut update = match take_field(&mut event, "candidates") {
            Value::Array(candidates) => candidates.into_iter().next().unwrap_or_default(),
            _ => Value::Null,
        };
        let new_parts = take_field(field_mut(&mut update, "content"), "parts");
        apply_delta(response, &event, &[]);

        let candidates = array_field_mut(response, "candidates");
        candidates.resize(1, Value::Null);
        let candidate = &mut candidates[0];

        let reason = take_field(&mut update, "finishReason");
        finish_reason::update(field_mut(candidate, "finishReason"), reason);
        apply_delta(candidate, &update, &[]);

        let parts = parts_mut(candidate);
        for part in items(&new_parts) {
            // A signature must go back on the very part that it came on, so only bare text is
            // joined.
            match parts.last_mut() {
                Some(last) if is_bare_text(last) && is_bare_text(part) => {
                    apply_delta(last, part, &["text"])
                }
                _ => parts.push(part.clone()),
            }
        }
        answer_text(items(&new_parts))
    }

    fn is_finished(&self, response: &Value) -> bool {
        response["candidates"][0]["finishReason"].is_string()
            || response["promptFeedback"]["blockReason"].is_string()
    }

    fn parse_reply(
        &self,
        response: &Value,
        settings: &RemoteSettings,
    ) -> Result<Reply, GatewayError> {
        let candidate = &response["candidates"][0];
        let parts = items(&candidate["content"]["parts"]);

        let mut reply = Reply {
            tool_calls: parse_tool_calls(parts),
            model: response["modelVersion"].as_str().map(str::to_owned),
            tokens: parse_tokens(&response["usageMetadata"]),
            ..Reply::default()
        };

        if let Some(explanation) = explain_block(response) {
            reply.finish = Finish::Refused;
            reply.text = explanation;
        } else if candidate.is_object() {
            let has_calls = !reply.tool_calls.is_empty();
            reply.finish = parse_finish(candidate, has_calls)?;
            reply.text = answer_text(parts);
        } else {
            return Err(unrecognized(response));
        }

        let is_paused = reply.finish == Finish::Paused;
        if is_paused || parts.iter().any(has_more_than_text) {
            let mut turn = parts.to_vec();
            if is_paused {
                turn.push(json!({CONTINUATION_TOKEN: candidate[CONTINUATION_TOKEN]}));
            }
            reply.native = Some(to_native(turn.into(), settings));
        }
        Ok(reply)
    }

    fn prepend_paused(&self, response: &mut Value, earlier: &[Value]) {
        if let Some(candidate) = array_field_mut(response, "candidates").first_mut() {
            let earlier = earlier.iter().filter(|part| !is_continuation(part));
            parts_mut(candidate).splice(..0, earlier.cloned());
        }
    }
}

fn encode_tool(tool: &Tool) -> Value {
    let flat = flatten_parameters(&tool.parameters);
    let parameters = Dialect::Gemini.lower(&flat).unwrap_or(flat);

    let mut declaration = ObjectBuilder::default();
    declaration.set("name", tool.name.as_str());
    declaration.set("description", tool.description.as_deref());
    declaration.set("parametersJsonSchema", parameters);
    declaration.into()
}

fn generation_config(request: &Request, settings: &RemoteSettings) -> Value {
    let mut config = ObjectBuilder::default();
    if wants_json(request, settings) {
        config.set("responseMimeType", "application/json");
    }
    config.set("responseJsonSchema", wire_schema(request, settings));
    config.set("maxOutputTokens", settings.max_tokens);
    config.set("temperature", settings.temperature);
    config.into()
}

/// Returns the token with which to resume the last turn, if that is paused.
fn continuation_token<'r>(request: &'r Request, settings: &RemoteSettings) -> Option<&'r Value> {
    let last_turn = native_turn(request.messages.last()?, settings)?;
    items(last_turn).last()?.get(CONTINUATION_TOKEN)
}

/// Encodes the conversation. Neighboring messages of one side share an entry, as the results of one
/// turn's calls must.
fn encode_contents(request: &Request, settings: &RemoteSettings) -> Vec<Value> {
    let mut contents = Vec::<Value>::new();
    // A result names its function, and results come in the order of their calls.
    let mut unanswered_calls: std::slice::Iter<'_, ToolCall> = [].iter();
    // The files that the results of the latest turn could not hold themselves.
    let mut later_files = Vec::new();

    for message in &request.messages {
        if message.role != Role::Tool {
            add_later_files(&mut contents, &mut later_files);
        }

        let parts = match native_turn(message, settings) {
            // The token stands for a paused turn, so the turn itself is not sent.
            Some(turn) if items(turn).iter().any(is_continuation) => continue,
            Some(turn) => items(turn).to_vec(),
            None if message.role == Role::Tool => {
                let mut part = encode_tool_result(message, unanswered_calls.next());
                for file in &message.attachments {
                    if fits_in_result(file, settings) {
                        let response = field_mut(&mut part, "functionResponse");
                        array_field_mut(response, "parts").push(inline_data(file));
                    } else {
                        later_files.extend(labeled_file(file));
                    }
                }
                vec![part]
            }
            None => encode_parts(message),
        };

        let role = if message.role == Role::Assistant {
            unanswered_calls = message.tool_calls.iter();
            "model"
        } else {
            "user"
        };
        match contents.last_mut() {
            Some(last) if last["role"] == role => array_field_mut(last, "parts").extend(parts),
            _ => contents.push(json!({"role": role, "parts": parts})),
        }
    }
    add_later_files(&mut contents, &mut later_files);
    contents
}

/// The files get an entry of their own, since the one with the results may have nothing else.
fn add_later_files(contents: &mut Vec<Value>, parts: &mut Vec<Value>) {
    if !parts.is_empty() {
        contents.push(json!({"role": "user", "parts": std::mem::take(parts)}));
    }
}

/// A function's result can hold files from Gemini 3 on, but no HEIC image.
fn fits_in_result(file: &FileRef, settings: &RemoteSettings) -> bool {
    !settings.is_before_gemini_3() && file.media_type != "image/heic"
}

fn labeled_file(file: &FileRef) -> [Value; 2] {
    [json!({"text": file_label(file)}), inline_data(file)]
}

fn inline_data(file: &FileRef) -> Value {
    json!({"inlineData": {"mimeType": file.media_type, "data": base64_placeholder(file)}})
}

fn encode_tool_result(message: &Message, call: Option<&ToolCall>) -> Value {
    let result = json::parse(&message.content).unwrap_or_else(|_| message.content.as_str().into());

    let mut function_response = ObjectBuilder::default();
    if let Some(call) = call {
        function_response.set("id", provider_id(call));
        function_response.set("name", call.name.as_str());
    }
    if message.is_error && result.is_object() {
        function_response.set("response", result);
    } else {
        function_response.set("response", json!({"output": result}));
    }
    json!({"functionResponse": Value::from(function_response)})
}

/// Encodes a message that this model has not written itself.
fn encode_parts(message: &Message) -> Vec<Value> {
    let mut parts = Vec::new();
    for file in &message.attachments {
        parts.extend(labeled_file(file));
    }
    if !message.content.trim().is_empty() || message.tool_calls.is_empty() {
        parts.push(json!({"text": nonblank(&message.content)}));
    }

    for call in &message.tool_calls {
        let mut function_call = ObjectBuilder::default();
        function_call.set("id", provider_id(call));
        function_call.set("name", call.name.as_str());
        function_call.set("args", arguments_object(call));
        parts.push(json!({
            "functionCall": Value::from(function_call),
            "thoughtSignature": FOREIGN_SIGNATURE,
        }));
    }
    parts
}

/// Returns a call's id, unless we have generated it.
fn provider_id(call: &ToolCall) -> Option<&str> {
    if call.id.starts_with(GENERATED_ID_PREFIX) {
        None
    } else {
        Some(&call.id)
    }
}

/// Says what a filter has blocked, if it has blocked anything.
fn explain_block(response: &Value) -> Option<String> {
    if let Some(reason) = response["promptFeedback"]["blockReason"].as_str() {
        return Some(format!("the prompt is blocked, for {reason}"));
    }

    let reason = text(&response["candidates"][0]["finishReason"]);
    if BLOCK_REASONS.contains(&reason) {
        return Some(format!("the answer is blocked, for {reason}"));
    }
    None
}

fn parse_finish(candidate: &Value, has_calls: bool) -> Result<Finish, GatewayError> {
    let reason = &candidate["finishReason"];
    if reason != "CONTINUATION" {
        finish_reason::to_finish(reason, has_calls)
    } else if candidate[CONTINUATION_TOKEN].is_string() {
        Ok(Finish::Paused)
    } else {
        Ok(Finish::CutOff)
    }
}

fn parse_tool_calls(parts: &[Value]) -> Vec<ToolCall> {
    parts
        .iter()
        .filter_map(|part| part.get("functionCall"))
        .map(|call| parse_tool_call(&call["id"], &call["name"], &call["args"]))
        .collect()
}

fn parse_tokens(usage: &Value) -> Option<Tokens> {
    let prompt = usage["promptTokenCount"].as_u64()?;
    let reasoning = count(&usage["thoughtsTokenCount"]);
    Some(Tokens {
        input: prompt.saturating_add(count(&usage["toolUsePromptTokenCount"])),
        output: count(&usage["candidatesTokenCount"]).saturating_add(reasoning),
        cache_read: count(&usage["cachedContentTokenCount"]),
        reasoning,
        ..Tokens::default()
    })
}

/// Returns the text of the parts that are not thoughts.
fn answer_text(parts: &[Value]) -> String {
    parts
        .iter()
        .filter(|part| part["thought"] != true)
        .map(|part| text(&part["text"]))
        .collect()
}

fn parts_mut(candidate: &mut Value) -> &mut Vec<Value> {
    array_field_mut(field_mut(candidate, "content"), "parts")
}

fn is_continuation(part: &Value) -> bool {
    part.get(CONTINUATION_TOKEN).is_some()
}

fn is_bare_text(part: &Value) -> bool {
    part["text"].is_string() && !has_more_than_text(part)
}

fn has_more_than_text(part: &Value) -> bool {
    part.as_object()
        .is_some_and(|fields| fields.keys().any(|name| name != "text"))
}
