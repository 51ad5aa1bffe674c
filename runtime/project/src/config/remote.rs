//! The keys of a model on a server.

use stipule_contracts::yaml::{Fields, Node, Read};
use stipule_models::{Api, Dialect, Settings, Url};

use super::model::Provider;

const DIALECTS: &[(&str, Dialect)] = &[
    ("as_written", Dialect::AsWritten),
    ("openai", Dialect::Openai),
    ("azure", Dialect::Azure),
    ("anthropic", Dialect::Anthropic),
    ("gemini", Dialect::Gemini),
];

pub(super) fn usual_keys(provider: Provider) -> &'static [&'static str] {
    match provider {
        Provider::Remote(Api::Responses) => &["OPENAI_API_KEY"],
        Provider::Remote(Api::Messages) => &["ANTHROPIC_API_KEY"],
        Provider::Remote(Api::Gemini) => &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        _ => &[],
    }
}

fn usual_address(api: Api, model: &str) -> Option<&'static str> {
    match api {
        Api::Responses => Some("https://api.openai.com/v1"),
        Api::Messages => Some("https://api.anthropic.com/v1"),
        Api::Gemini if model.ends_with("-latest") => Some("https://generativelanguage.googleapis.com/v1beta"),
        Api::Gemini => Some("https://generativelanguage.googleapis.com/v1"),
        Api::ChatCompletions => None,
    }
}

pub(super) fn read(fields: &mut Fields<'_>, api: Api, model: Option<String>, features: &[String]) -> Option<Settings> {
    let address = match usual_address(api, model.as_deref().unwrap_or_default()) {
        Some(usual) => fields.optional("base_url", base_url).or_else(|| usual.parse().ok()),
        None => fields.required("base_url", base_url),
    };
    let max_tokens = fields.optional("max_tokens", Node::positive);
    let temperature = fields.optional("temperature", |node| match api {
        Api::Messages => Err(node.invalid("Anthropic's API refuses a `temperature`").help("leave it out")),
        _ => node.amount(),
    });
    let limit_names = ["max_tokens", "max_completion_tokens"].map(|name| (name, name));
    let max_tokens_field = fields.optional("max_tokens_field", |node| node.word("field", &limit_names));
    let dialect = fields.optional("schema_dialect", |node| node.word("dialect", DIALECTS));
    let [stream, schema_with_tools] = ["stream", "schema_with_tools"].map(|key| fields.optional(key, Node::boolean));
    let (timeout, key_header) =
        (fields.optional("timeout", Node::duration), fields.optional("api_key_header", Node::string));
    let extra_body = fields.optional("extra_body", |node| node.map().map(|_| node.to_json()));
    let headers = fields.named("headers", |_, entry| Some(entry.value.string()));
    let headers = headers.into_iter().filter_map(|(name, value)| Some((name, fields.report().keep(value)?))).collect();
    let usual = Settings::usual(api, address?, model?, max_tokens);
    Some(Settings {
        dialect: dialect.or(usual.dialect).filter(|_| features.iter().any(|feature| feature == "structured_output")),
        schema_with_tools: schema_with_tools.unwrap_or(usual.schema_with_tools),
        max_tokens_field: max_tokens_field.unwrap_or(usual.max_tokens_field),
        key_header: key_header.unwrap_or_else(|| usual.key_header.clone()),
        stream: stream.unwrap_or(usual.stream),
        temperature,
        extra_body,
        headers,
        timeout,
        ..usual
    })
}

pub(super) fn base_url(node: &Node) -> Read<Url> {
    let url = Url::parse(node.text()?).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| node.expected("an address such as `http://localhost:11434/v1`"))
}
