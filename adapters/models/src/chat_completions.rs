//! OpenAI's Chat Completions protocol, as Ollama, vLLM, llama.cpp and OpenRouter speak it.

use async_trait::async_trait;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde::Serialize;
use serde_json::Value;
use stipule_contracts::{Schema, json};
use stipule_engine::Gateway;
use stipule_engine::gateway::{Finish, GatewayError, Reply, Request, Role, Tokens};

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
    response_format: Format<'a>,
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
}

#[derive(Serialize)]
#[serde(tag = "type", content = "json_schema", rename_all = "snake_case")]
enum Format<'a> {
    JsonSchema { name: &'static str, schema: &'a Schema },
}

impl ChatCompletions {
    pub fn new(connection: Connection, model: String, max_tokens: Option<u32>, temperature: Option<f64>) -> Self {
        Self { endpoint: Endpoint::new(connection, "/chat/completions"), model, max_tokens, temperature }
    }
}

#[async_trait]
impl Gateway for ChatCompletions {
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError> {
        let turns = request.messages.iter().map(|message| Turn { role: message.role, content: &message.content });
        let body = Body {
            model: &self.model,
            messages: [Turn { role: Role::System, content: &request.system }].into_iter().chain(turns).collect(),
            response_format: Format::JsonSchema { name: "output", schema: &request.schema },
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
    Ok(Reply { text, finish, model: completion["model"].as_str().map(str::to_owned), tokens })
}
