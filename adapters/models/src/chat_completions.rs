//! OpenAI's Chat Completions protocol, as Ollama, vLLM, llama.cpp and OpenRouter speak it.

use async_trait::async_trait;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde::Serialize;
use serde_json::Value;
use stipule_contracts::{Schema, json};
use stipule_engine::Gateway;
use stipule_engine::gateway::{Finish, GatewayError, Message, Reply, Request, Role, Tokens, Tool, ToolCall};

use crate::endpoint::{Connection, Endpoint, Fault, refusal};
use crate::retry::Retry;

pub struct ChatCompletions {
    endpoint: Endpoint,
    model: String,
    max_tokens: Option<u32>,
    temperature: Option<f64>,
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    messages: Vec<Turn<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_format: Option<Format<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<&'static str>,
    /// Ollama ignores the newer `max_completion_tokens`; the others take either.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
}

#[derive(Serialize)]
struct Turn<'a> {
    role: Role,
    content: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(tag = "type", content = "json_schema", rename_all = "snake_case")]
enum Format<'a> {
    JsonSchema { name: &'static str, schema: &'a Schema },
}

impl<'a> From<&'a Message> for Turn<'a> {
    fn from(message: &'a Message) -> Self {
        let call = |ToolCall { id, name, arguments }: &ToolCall| {
            // Servers parse the history, and would refuse all of it for one malformed call.
            let arguments =
                if json::parse(arguments).is_ok_and(|parsed| parsed.is_object()) { arguments } else { "{}" };
            serde_json::json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
        };
        let (tool_calls, tool_call_id) =
            (message.tool_calls.iter().map(call).collect(), message.tool_call_id.as_deref());
        Self { role: message.role, content: &message.content, tool_calls, tool_call_id }
    }
}

fn tool(Tool { name, description, parameters }: &Tool) -> Value {
    let function = serde_json::json!({"name": name, "description": description.as_deref().unwrap_or_default(), "parameters": parameters});
    serde_json::json!({"type": "function", "function": function})
}

impl ChatCompletions {
    pub fn new(connection: Connection, model: String, max_tokens: Option<u32>, temperature: Option<f64>) -> Self {
        Self { endpoint: Endpoint::new(connection, "/chat/completions"), model, max_tokens, temperature }
    }
}

#[async_trait]
impl Gateway for ChatCompletions {
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError> {
        let system = Role::System.says(&request.system);
        // On Ollama, vLLM and llama.cpp, a schema keeps the model from calling tools. So it comes only with a repair.
        let may_call = !request.tools.is_empty() && !request.is_repair;
        let body = Body {
            model: &self.model,
            messages: [&system].into_iter().chain(&request.messages).map(Turn::from).collect(),
            response_format: (!may_call).then_some(Format::JsonSchema { name: "output", schema: &request.schema }),
            tools: request.tools.iter().map(tool).collect(),
            tool_choice: (!may_call && !request.tools.is_empty()).then_some("none"),
            max_tokens: self.max_tokens,
            temperature: self.temperature,
        };
        let body = serde_json::to_vec(&body).map_err(|error| GatewayError::Provider(error.to_string()))?;
        let reply = self.endpoint.post(body, |completion| read(&completion)).await?;
        Ok(Reply { text: self.endpoint.scrub(reply.text), ..reply })
    }
}

fn read(completion: &Value) -> Result<Reply, Fault> {
    let choice = &completion["choices"][0];
    let message = &choice["message"];
    if !choice["error"].is_null() {
        return Err(refusal(StatusCode::OK, &HeaderMap::new(), choice, &choice["error"].to_string()));
    }
    if !message.is_object() {
        return Err(Fault::provider(format!("sent no completion: {}", json::brief(completion)), Retry::Never));
    }
    let refused = message["refusal"].as_str().filter(|text| !text.is_empty());
    let finish = match choice["finish_reason"].as_str() {
        _ if refused.is_some() => Finish::Refused,
        Some("content_filter") => Finish::Refused,
        Some("length" | "model_length" | "max_tokens") => Finish::CutOff,
        Some(reason @ ("error" | "abort")) => {
            return Err(Fault::provider(format!("stopped early, with `{reason}`"), Retry::Soon));
        }
        _ => Finish::Complete,
    };
    let text = match (refused, &message["content"]) {
        (Some(text), _) => text.to_owned(),
        (None, Value::Array(parts)) => {
            parts.iter().filter(|part| part["type"] == "text").filter_map(|part| part["text"].as_str()).collect()
        }
        (None, content) => content.as_str().unwrap_or_default().to_owned(),
    };
    let usage = &completion["usage"];
    let cache_read = usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap_or(0);
    let tokens = usage["prompt_tokens"].as_u64().zip(usage["completion_tokens"].as_u64());
    let tokens = tokens.map(|(input, output)| Tokens { input, output, cache_read });
    let call = |(index, call): (usize, &Value)| ToolCall {
        id: call["id"].as_str().filter(|id| !id.is_empty()).map_or_else(|| format!("call_{index}"), str::to_owned),
        name: call["function"]["name"].as_str().unwrap_or_default().to_owned(),
        arguments: Some(&call["function"]["arguments"])
            .filter(|it| !it.is_null())
            .map(|it| json::to_text(it).into_owned())
            .unwrap_or_default(),
    };
    let tool_calls = message["tool_calls"].as_array().into_iter().flatten().enumerate().map(call).collect();
    Ok(Reply { text, tool_calls, finish, model: completion["model"].as_str().map(str::to_owned), tokens })
}
