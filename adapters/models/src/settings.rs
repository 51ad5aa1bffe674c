//! How to reach one model, and what its server is known to want.

use std::time::Duration;

use reqwest::Url;
use serde::Serialize;
use serde_json::Value;
use stipule_redaction::Redactor;

use crate::Dialect;

/// It is in the path of one of Azure's deployments.
pub(crate) const DEPLOYMENTS: &str = "/openai/deployments/";
/// Above this, Anthropic expects an answer to take longer than a plain request may stay open.
const MOST_TOKENS_UNSTREAMED: u32 = 21_333;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Api {
    /// OpenAI's own.
    Responses,
    ChatCompletions,
    /// Anthropic's.
    Messages,
    Gemini,
}

/// It serialises as what shapes the model's answers.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Settings {
    pub api: Api,
    pub base_url: Url,
    pub model: String,
    pub max_tokens: Option<u32>,
    pub temperature: Option<f64>,
    /// Absent if the model is to be sent no schema.
    pub dialect: Option<Dialect>,
    /// Whether a schema leaves it free to call tools. If not, the schema comes only with a repair.
    pub schema_with_tools: bool,
    pub max_tokens_field: &'static str,
    /// It is merged into every request's body.
    pub extra_body: Option<Value>,
    pub headers: Vec<(String, String)>,
    #[serde(skip)]
    pub key_header: String,
    #[serde(skip)]
    pub stream: bool,
    /// For each try.
    #[serde(skip)]
    pub timeout: Option<Duration>,
}

impl Settings {
    /// What suits this model at this address, unless the project says otherwise.
    pub fn usual(api: Api, base_url: Url, model: String, max_tokens: Option<u32>) -> Self {
        let host = base_url.host_str().unwrap_or_default();
        let is_azure = host.ends_with(".azure.com")
            || base_url.path().contains(DEPLOYMENTS)
            || base_url.query_pairs().any(|(name, _)| name == "api-version");
        let is_openai = api == Api::Responses || is_azure || host == "api.openai.com";
        let dialect = match api {
            Api::Messages => Dialect::Anthropic,
            Api::Gemini => Dialect::Gemini,
            _ if is_azure || model.starts_with("ft:") => Dialect::Azure,
            _ if is_openai => Dialect::Openai,
            _ => Dialect::AsWritten,
        };
        let schema_with_tools = match api {
            Api::Gemini => !model.contains("gemini-1.") && !model.contains("gemini-2."),
            _ => is_openai || api == Api::Messages,
        };
        let key_header = match api {
            Api::Gemini => "x-goog-api-key",
            Api::Responses | Api::ChatCompletions if is_azure => "api-key",
            _ => "authorization",
        };
        Self {
            dialect: Some(dialect),
            schema_with_tools,
            // Ollama ignores the newer name, and OpenAI's reasoning models refuse the older.
            max_tokens_field: if is_openai { "max_completion_tokens" } else { "max_tokens" },
            key_header: key_header.to_owned(),
            stream: api == Api::Messages && max_tokens.is_some_and(|most| most > MOST_TOKENS_UNSTREAMED),
            temperature: None,
            extra_body: None,
            headers: Vec::new(),
            timeout: None,
            api,
            base_url,
            model,
            max_tokens,
        }
    }

    /// Adds the credentials in `base_url` and `headers`.
    pub fn add_secrets_to(&self, redactor: &Redactor) {
        redactor.add_credentials_of(&self.base_url);
        for (name, value) in &self.headers {
            redactor.add_header(name, value);
        }
    }

    /// Reasoning is signed for the model that wrote it, so it goes back to no other.
    pub(crate) fn author(&self) -> String {
        format!("{:?} {} {}", self.api, self.base_url.host_str().unwrap_or_default(), self.model)
    }
}
