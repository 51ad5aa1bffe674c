//! Describes how to reach one model, and what its server is known to want.

use std::time::Duration;

use reqwest::Url;
use serde::Serialize;
use serde_json::Value;
use stipule_support::Redactor;

use crate::dialect::Dialect;
use crate::files::FileFeatures;

/// The URL of an Azure deployment has this in its path.
pub(crate) const AZURE_DEPLOYMENTS: &str = "/openai/deployments/";
/// Above this, Anthropic expects an answer to take longer than a plain request may stay open.
const MAX_UNSTREAMED_TOKENS: u32 = 21_333;

/// The wire protocol that a model's server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Api {
    /// OpenAI's Responses API.
    Responses,
    /// OpenAI's Chat Completions, which most other servers speak too.
    ChatCompletions,
    /// Anthropic's Messages API.
    Messages,
    /// Google's `generateContent`.
    Gemini,
}

/// The settings of a model on a server.
///
/// Only the fields that shape the model's answers are serialized.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RemoteSettings {
    /// The protocol that the server speaks.
    pub api: Api,
    /// The address that the protocol's paths are added to.
    pub base_url: Url,
    /// The name by which the server knows the model.
    pub model: String,
    /// The limit on the tokens of one reply.
    pub max_tokens: Option<u32>,
    /// The sampling temperature. Without one, the server chooses.
    pub temperature: Option<f64>,
    /// The dialect that schemas are sent in. Without one, the model is sent no schema.
    pub dialect: Option<Dialect>,
    /// Whether a schema leaves the model free to call tools. If not, a request with tools has the
    /// schema only in a repair.
    pub schema_with_tools: bool,
    /// The name under which Chat Completions is sent `max_tokens`.
    pub max_tokens_field: &'static str,
    /// This is merged into the body of every request for a turn.
    pub extra_body: Option<Value>,
    /// These are added to every request.
    pub headers: Vec<(String, String)>,
    /// The kinds of file that the model is sent as they are.
    #[serde(skip)]
    pub file_features: FileFeatures,
    /// The name of the header that carries the key.
    #[serde(skip)]
    pub key_header: String,
    /// Whether to ask for the answer as a stream.
    #[serde(skip)]
    pub stream: bool,
    /// The time limit for each try.
    #[serde(skip)]
    pub timeout: Option<Duration>,
}

impl RemoteSettings {
    /// Returns the defaults for this model at this address, which a project may then override.
    pub fn defaults(api: Api, base_url: Url, model: String, max_tokens: Option<u32>) -> Self {
        let is_azure = is_azure(&base_url);
        let is_openai = is_openai(api, &base_url);

        let dialect = match api {
            Api::Messages => Some(Dialect::Anthropic),
            Api::Gemini => Some(Dialect::Gemini),
            _ if is_azure || model.starts_with("ft:") => Some(Dialect::Azure),
            _ => dialect_behind_openai_protocol(api, &base_url, &model),
        };
        let schema_with_tools = match api {
            Api::Gemini => !is_before_gemini_3(&model),
            _ => is_openai || api == Api::Messages,
        };
        let key_header = match api {
            Api::Gemini => "x-goog-api-key",
            Api::Responses | Api::ChatCompletions if is_azure => "api-key",
            _ => "authorization",
        };

        // Ollama ignores the newer name, and OpenAI's reasoning models reject the older.
        let max_tokens_field = if is_openai {
            "max_completion_tokens"
        } else {
            "max_tokens"
        };
        let may_take_long = max_tokens.is_some_and(|limit| limit > MAX_UNSTREAMED_TOKENS);

        Self {
            dialect,
            schema_with_tools,
            max_tokens_field,
            file_features: FileFeatures::default_for(api),
            key_header: key_header.to_owned(),
            stream: api == Api::Messages && may_take_long,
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

    /// Returns whether the service signs its users in with short-lived bearer tokens, beside its
    /// own header for API keys.
    pub fn takes_access_tokens(&self) -> bool {
        self.is_vertex() || self.is_azure()
    }

    pub(crate) fn has_strict_mode(&self) -> bool {
        self.dialect.is_some_and(Dialect::is_strict)
    }

    pub(crate) fn is_azure(&self) -> bool {
        is_azure(&self.base_url)
    }

    pub(crate) fn is_openai(&self) -> bool {
        is_openai(self.api, &self.base_url)
    }

    pub(crate) fn is_before_gemini_3(&self) -> bool {
        is_before_gemini_3(&self.model)
    }

    /// Behind a proxy, only the names of Bedrock's models give it away.
    pub(crate) fn is_bedrock(&self) -> bool {
        let host = self.base_url.host_str().unwrap_or_default();
        host.starts_with("bedrock-") || self.model.contains("anthropic.claude-")
    }

    /// Vertex AI is known by its path, which stays the same behind a proxy or a private endpoint.
    pub(crate) fn is_vertex(&self) -> bool {
        let path = self.base_url.path();
        matches!(self.api, Api::Messages | Api::Gemini)
            && path.contains("/projects/")
            && path.contains("/locations/")
    }

    pub(crate) fn has_header(&self, wanted: &str) -> bool {
        self.header(wanted).is_some()
    }

    pub(crate) fn header(&self, wanted: &str) -> Option<&str> {
        let (_, value) = self
            .headers
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        Some(value)
    }

    /// Adds the credentials in `base_url` and `headers` to a redactor.
    pub fn add_secrets_to(&self, redactor: &Redactor) {
        redactor.add_credentials_of(&self.base_url);
        for (name, value) in &self.headers {
            redactor.add_header(name, value);
        }
    }

    /// Identifies this model as the author of a native turn. Reasoning is signed for the model that
    /// wrote it, so it goes back to no other.
    ///
    /// This text is stored with runs, so the names of the `Api` variants must stay as they are.
    pub(crate) fn author(&self) -> String {
        format!(
            "{:?} {} {}",
            self.api,
            self.base_url.host_str().unwrap_or_default(),
            self.model
        )
    }
}

fn is_before_gemini_3(model: &str) -> bool {
    model.contains("gemini-1.") || model.contains("gemini-2.")
}

fn is_openai(api: Api, url: &Url) -> bool {
    api == Api::Responses || is_azure(url) || url.host_str() == Some("api.openai.com")
}

fn is_azure(url: &Url) -> bool {
    url.host_str()
        .is_some_and(|host| host.ends_with(".azure.com"))
        || url.path().contains(AZURE_DEPLOYMENTS)
        || url.query_pairs().any(|(name, _)| name == "api-version")
}

/// A router such as OpenRouter or LiteLLM passes the schema on to the model's maker, so the model's
/// name decides.
fn dialect_behind_openai_protocol(api: Api, url: &Url, model: &str) -> Option<Dialect> {
    let host = url.host_str().unwrap_or_default();
    let name = model.rsplit('/').next().unwrap_or(model);

    // DeepSeek's own Chat Completions takes no schema. Its open weights do, on other servers and
    // under other names.
    let is_deepseek =
        host == "api.deepseek.com" || matches!(model, "deepseek-chat" | "deepseek-reasoner");
    if is_deepseek && api == Api::ChatCompletions {
        return None;
    }

    let is_routed_to_openai = model.starts_with("openai/") && !name.starts_with("gpt-oss");
    let dialect = if name.starts_with("claude-") || name.contains("anthropic.claude-") {
        Dialect::Anthropic
    } else if name.starts_with("gemini-") {
        Dialect::Gemini
    } else if is_routed_to_openai || api == Api::Responses || host == "api.openai.com" {
        Dialect::Openai
    } else {
        Dialect::AsWritten
    };
    Some(dialect)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn defaults(api: Api, address: &str, model: &str) -> RemoteSettings {
        RemoteSettings::defaults(api, address.parse().unwrap(), model.to_owned(), None)
    }

    #[test]
    fn the_dialect_follows_the_maker_of_the_model() {
        let router = "https://openrouter.ai/api/v1";
        for (address, model, dialect) in [
            (
                router,
                "anthropic/claude-sonnet-5.5",
                Some(Dialect::Anthropic),
            ),
            (router, "google/gemini-3.8-flash", Some(Dialect::Gemini)),
            (router, "openai/gpt-6-luna", Some(Dialect::Openai)),
            (router, "openai/gpt-oss-120b", Some(Dialect::AsWritten)),
            (
                "http://gateway/v1",
                "bedrock/us.anthropic.claude-haiku-5-5",
                Some(Dialect::Anthropic),
            ),
            ("https://api.deepseek.com", "deepseek-v4-pro", None),
            (
                "http://localhost:11434/v1",
                "deepseek-r1:8b",
                Some(Dialect::AsWritten),
            ),
        ] {
            assert_eq!(
                defaults(Api::ChatCompletions, address, model).dialect,
                dialect,
                "{model}"
            );
        }
    }

    #[test]
    fn azure_is_known_by_its_host_and_not_by_a_path_that_others_share() {
        let azure = defaults(
            Api::Responses,
            "https://ours.openai.azure.com/openai/v1",
            "ours",
        );
        assert_eq!(azure.key_header, "api-key");
        assert!(azure.takes_access_tokens());

        let groq = defaults(
            Api::Responses,
            "https://api.groq.com/openai/v1",
            "openai/gpt-oss-20b",
        );
        assert_eq!(groq.key_header, "authorization");
    }
}
