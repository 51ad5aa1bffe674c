//! Reads the options of a model that is called over HTTP.

use std::fmt;
use std::time::Duration;

use serde_json::Value;
use stipule_models::{Api, Dialect, RemoteSettings, Url};
use stipule_plan::expression::Expression;
use stipule_source::yaml::{Fields, Node, Read};

use super::from_environment;

const DIALECTS: &[(&str, Dialect)] = &[
    ("as_written", Dialect::AsWritten),
    ("openai", Dialect::Openai),
    ("azure", Dialect::Azure),
    ("anthropic", Dialect::Anthropic),
    ("gemini", Dialect::Gemini),
];

const MAX_TOKENS_FIELDS: &[(&str, &str)] = &[
    ("max_tokens", "max_tokens"),
    ("max_completion_tokens", "max_completion_tokens"),
];

/// What the project says about a remote model, apart from the model's name.
///
/// Many defaults depend on that name, so [`Self::settings`] fills them in for a given model.
#[derive(Debug)]
pub(super) struct RemoteOptions {
    api: Api,
    endpoint: Endpoint,
    max_tokens: Option<u32>,
    temperature: Option<f64>,
    max_tokens_field: Option<&'static str>,
    dialect: Option<Dialect>,
    stream: Option<bool>,
    schema_with_tools: Option<bool>,
    timeout: Option<Duration>,
    key_header: Option<String>,
    extra_body: Option<Value>,
    /// The headers that read no secret. The others are added when the model is used.
    headers: Vec<(String, String)>,
    has_key_command: bool,
    has_structured_output: bool,
}

impl RemoteOptions {
    /// Reads the options from a model's entry. Returns `None` if it has no usable address.
    pub(super) fn read(
        fields: &mut Fields<'_>,
        api: Api,
        features: &[String],
        secret_headers: &[(String, Expression)],
    ) -> Option<Self> {
        let endpoint = Endpoint::read(fields, api);
        let max_tokens = fields.optional("max_tokens", Node::positive);
        let temperature = fields.optional("temperature", Node::amount);
        let max_tokens_field = fields.optional("max_tokens_field", |node| {
            node.word("field", MAX_TOKENS_FIELDS)
        });
        let dialect = fields.optional("schema_dialect", |node| node.word("dialect", DIALECTS));
        let stream = fields.optional("stream", Node::boolean);
        let schema_with_tools = fields.optional("schema_with_tools", Node::boolean);
        let timeout = fields.optional("timeout", Node::duration);
        let key_header = fields.optional("api_key_header", Node::string);
        let extra_body = fields.optional("extra_body", read_object);

        let report = fields.report();
        let mut headers = fields.named("headers", |_, entry| report.keep(entry.value.string()));
        for (name, _) in secret_headers {
            headers.shift_remove(name);
        }

        Some(Self {
            api,
            endpoint: endpoint?,
            max_tokens,
            temperature,
            max_tokens_field,
            dialect,
            stream,
            schema_with_tools,
            timeout,
            key_header,
            extra_body,
            headers: headers.into_iter().collect(),
            has_key_command: has_key_command(fields.node()),
            has_structured_output: features.iter().any(|name| name == "structured_output"),
        })
    }

    /// Returns the options of a model that the project says nothing about.
    pub(super) fn defaults(api: Api) -> Result<Self, EndpointError> {
        let vendor = VendorEndpoint::for_api(api).ok_or(EndpointError::NoDefault)?;

        Ok(Self {
            api,
            endpoint: vendor.resolve()?,
            max_tokens: None,
            temperature: None,
            max_tokens_field: None,
            dialect: None,
            stream: None,
            schema_with_tools: None,
            timeout: None,
            key_header: None,
            extra_body: None,
            headers: Vec::new(),
            has_key_command: false,
            has_structured_output: true,
        })
    }

    /// Returns the settings for calling `model`: these options, over the defaults for that model.
    pub(super) fn settings(&self, model: &str) -> RemoteSettings {
        let base_url = self.endpoint.base_url(self.api, model);
        let defaults =
            RemoteSettings::defaults(self.api, base_url, model.to_owned(), self.max_tokens);

        let key_header = if let Some(header) = &self.key_header {
            header.clone()
        } else if self.has_key_command && defaults.takes_access_tokens() {
            "authorization".to_owned()
        } else {
            defaults.key_header.clone()
        };
        let dialect = if self.has_structured_output {
            self.dialect.or(defaults.dialect)
        } else {
            None
        };

        RemoteSettings {
            dialect,
            key_header,
            schema_with_tools: self.schema_with_tools.unwrap_or(defaults.schema_with_tools),
            max_tokens_field: self.max_tokens_field.unwrap_or(defaults.max_tokens_field),
            stream: self.stream.unwrap_or(defaults.stream),
            headers: self.headers.clone(),
            temperature: self.temperature,
            extra_body: self.extra_body.clone(),
            timeout: self.timeout,
            ..defaults
        }
    }
}

/// The address of a model's server.
#[derive(Debug)]
enum Endpoint {
    /// The project's `base_url` is used as it is.
    Configured(Url),
    /// The vendor's address may still need the API's version.
    Vendor(Url),
}

impl Endpoint {
    fn read(fields: &mut Fields<'_>, api: Api) -> Option<Self> {
        let vendor = match VendorEndpoint::for_api(api) {
            Some(vendor) if fields.get("base_url").is_none() => vendor,
            _ => {
                let url = fields.required("base_url", read_base_url)?;
                return Some(Self::Configured(url));
            }
        };

        match vendor.resolve() {
            Ok(endpoint) => Some(endpoint),
            Err(error) => {
                let provider = fields.node().nearest("/provider");
                let help = format!(
                    "set the variable to a URL such as `{}`, or unset it",
                    vendor.url
                );
                let error = provider.invalid(error.to_string()).help(help);
                fields.report().add(error);
                None
            }
        }
    }

    fn base_url(&self, api: Api, model: &str) -> Url {
        let mut url = match self {
            Self::Configured(url) => return url.clone(),
            Self::Vendor(url) => url.clone(),
        };

        let path = url.path().trim_end_matches('/');
        let has_version = path.ends_with("/v1") || path.ends_with("/v1beta");
        if !has_version && let Some(version) = api_version(api, model) {
            url.set_path(&format!("{path}/{version}"));
        }
        url
    }
}

/// Returns the version that the vendor's SDK appends to its address.
fn api_version(api: Api, model: &str) -> Option<&'static str> {
    match api {
        Api::Gemini if model.ends_with("-latest") => Some("v1beta"),
        Api::Gemini | Api::Messages => Some("v1"),
        Api::Responses | Api::ChatCompletions => None,
    }
}

/// The address of a vendor's API, for a model that has no `base_url`.
struct VendorEndpoint {
    /// The environment variable that points the vendor's own SDK elsewhere.
    variable: &'static str,
    url: &'static str,
}

impl VendorEndpoint {
    fn for_api(api: Api) -> Option<Self> {
        match api {
            Api::Responses => Some(Self {
                variable: "OPENAI_BASE_URL",
                url: "https://api.openai.com/v1",
            }),
            Api::Messages => Some(Self {
                variable: "ANTHROPIC_BASE_URL",
                url: "https://api.anthropic.com",
            }),
            Api::Gemini => Some(Self {
                variable: "GOOGLE_GEMINI_BASE_URL",
                url: "https://generativelanguage.googleapis.com",
            }),
            Api::ChatCompletions => None,
        }
    }

    /// Returns the address in the vendor's variable, or the public one if that is not set.
    ///
    /// A malformed variable is an error, since the key that goes with it must not reach the public
    /// API.
    fn resolve(&self) -> Result<Endpoint, EndpointError> {
        let overridden = from_environment(self.variable);
        match parse_http_url(overridden.as_deref().unwrap_or(self.url)) {
            Some(url) => Ok(Endpoint::Vendor(url)),
            None => Err(EndpointError::InvalidVariable(self.variable)),
        }
    }
}

/// The reason why a model without a `base_url` has no address.
pub(super) enum EndpointError {
    /// The API belongs to no one vendor.
    NoDefault,
    /// This environment variable does not hold an HTTP address.
    InvalidVariable(&'static str),
}

impl fmt::Display for EndpointError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoDefault => write!(formatter, "a model needs `base_url`"),
            Self::InvalidVariable(name) => write!(
                formatter,
                "the environment variable `{name}` is not an HTTP address"
            ),
        }
    }
}

/// Returns whether a model's entry has an `api_key_command`.
pub(super) fn has_key_command(model: &Node) -> bool {
    model
        .get("api_key_command")
        .is_some_and(|command| !command.is_null())
}

/// Reads an `http` or `https` address.
pub(super) fn read_base_url(node: &Node) -> Read<Url> {
    parse_http_url(node.text()?)
        .ok_or_else(|| node.expected("an address such as `http://localhost:11434/v1`"))
}

fn read_object(node: &Node) -> Read<Value> {
    node.map()?;
    Ok(node.to_json())
}

fn parse_http_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    matches!(url.scheme(), "http" | "https").then_some(url)
}
