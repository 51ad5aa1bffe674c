//! The keys of a model on a server.

use stipule_contracts::yaml::{Fields, Node, Read};
use stipule_models::{Api, Dialect, Settings, Url};
use stipule_plan::expression::Expression;

use super::from_environment;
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

pub(super) fn has_key_command(model: &Node) -> bool {
    model
        .get("api_key_command")
        .is_some_and(|command| !command.is_null())
}

/// The headers in `secret_headers` are left out, to be added when the model is used.
pub(super) fn read(
    fields: &mut Fields<'_>,
    api: Api,
    model: Option<String>,
    features: &[String],
    secret_headers: &[(String, Expression)],
) -> Option<Settings> {
    let address = address(fields, api, model.as_deref().unwrap_or_default());
    let max_tokens = fields.optional("max_tokens", Node::positive);
    let temperature = fields.optional("temperature", Node::amount);
    let limit_names = ["max_tokens", "max_completion_tokens"].map(|name| (name, name));
    let max_tokens_field =
        fields.optional("max_tokens_field", |node| node.word("field", &limit_names));
    let dialect = fields.optional("schema_dialect", |node| node.word("dialect", DIALECTS));
    let stream = fields.optional("stream", Node::boolean);
    let schema_with_tools = fields.optional("schema_with_tools", Node::boolean);
    let timeout = fields.optional("timeout", Node::duration);
    let key_header = fields.optional("api_key_header", Node::string);
    let extra_body = fields.optional("extra_body", |node| node.map().map(|_| node.to_json()));

    let report = fields.report();
    let mut headers = fields.named("headers", |_, entry| report.keep(entry.value.string()));
    for (name, _) in secret_headers {
        headers.shift_remove(name);
    }

    let mut usual = Settings::usual(api, address?, model?, max_tokens);
    if has_key_command(fields.node()) && usual.takes_access_tokens() {
        usual.key_header = "authorization".to_owned();
    }
    let takes_schemas = features
        .iter()
        .any(|feature| feature == "structured_output");

    Some(Settings {
        dialect: if takes_schemas {
            dialect.or(usual.dialect)
        } else {
            None
        },
        schema_with_tools: schema_with_tools.unwrap_or(usual.schema_with_tools),
        max_tokens_field: max_tokens_field.unwrap_or(usual.max_tokens_field),
        key_header: key_header.unwrap_or_else(|| usual.key_header.clone()),
        stream: stream.unwrap_or(usual.stream),
        headers: headers.into_iter().collect(),
        temperature,
        extra_body,
        timeout,
        ..usual
    })
}

/// Where a maker's API is, when the project does not say.
struct UsualAddress {
    /// The variable with which the maker's own SDK is pointed elsewhere.
    variable: &'static str,
    address: &'static str,
    /// What that SDK adds to the address.
    version: Option<&'static str>,
}

fn usual_address(api: Api, model: &str) -> Option<UsualAddress> {
    match api {
        Api::Responses => Some(UsualAddress {
            variable: "OPENAI_BASE_URL",
            address: "https://api.openai.com/v1",
            version: None,
        }),
        Api::Messages => Some(UsualAddress {
            variable: "ANTHROPIC_BASE_URL",
            address: "https://api.anthropic.com",
            version: Some("v1"),
        }),
        Api::Gemini => Some(UsualAddress {
            variable: "GOOGLE_GEMINI_BASE_URL",
            address: "https://generativelanguage.googleapis.com",
            version: Some(if model.ends_with("-latest") {
                "v1beta"
            } else {
                "v1"
            }),
        }),
        Api::ChatCompletions => None,
    }
}

fn address(fields: &mut Fields<'_>, api: Api, model: &str) -> Option<Url> {
    let usual = match usual_address(api, model) {
        Some(usual) if fields.get("base_url").is_none() => usual,
        _ => return fields.required("base_url", base_url),
    };

    // A variable that cannot be read is an error, since the key that goes with it must not reach
    // the public API.
    let chosen = from_environment(usual.variable);
    let Some(mut url) = http_address(chosen.as_deref().unwrap_or(usual.address)) else {
        let message = format!(
            "the environment variable `{}` is not an HTTP address",
            usual.variable
        );
        let help = format!("write it like `{}`, or unset it", usual.address);
        fields.report().add(
            fields
                .node()
                .nearest("/provider")
                .invalid(message)
                .help(help),
        );
        return None;
    };

    let path = url.path().trim_end_matches('/');
    if let Some(version) = usual.version
        && !path.ends_with("/v1")
        && !path.ends_with("/v1beta")
    {
        url.set_path(&format!("{path}/{version}"));
    }
    Some(url)
}

fn http_address(text: &str) -> Option<Url> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
}

pub(super) fn base_url(node: &Node) -> Read<Url> {
    http_address(node.text()?)
        .ok_or_else(|| node.expected("an address such as `http://localhost:11434/v1`"))
}
