//! Reads one entry of `models`.

mod ad_hoc;
mod credentials;
mod price;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use stipule_capabilities::Program;
use stipule_contracts::Digest;
use stipule_contracts::features::{PDF_FEATURE, VISION_FEATURE};
use stipule_engine::{ModelParams, Price};
use stipule_models::{Api, FileFeatures, ListPrice, Url};
use stipule_plan::expression::Expression;
use stipule_plan::{ModelId, ModelProfile, normalize_feature};
use stipule_prompts::specialization::Tier;
use stipule_source::yaml::{Fields, Node, Read};
use stipule_source::{Code, Diagnostic, Span};

use super::binding::BindingReader;
use super::remote::{self, RemoteOptions};

const DEFAULT_EMBEDDED_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";
const DEFAULT_CONCURRENCY: u32 = 64;
const DEFAULT_RETRIES: u32 = 4;
/// These keys may read `secrets`, so their expressions are evaluated when the model is used.
const DEFERRED_KEYS: [&str; 4] = ["command", "env", "headers", "api_key_command"];

/// The value of a model's `provider` key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Provider {
    /// The model runs in this process.
    #[default]
    Embedded,
    /// A program, such as a coding agent, answers.
    Command,
    /// The program that opened the project supplies the gateway.
    Registered,
    /// A server answers over this API.
    Remote(Api),
}

impl Provider {
    const NAMES: &[(&str, Self)] = &[
        ("embedded", Self::Embedded),
        ("command", Self::Command),
        ("openai", Self::Remote(Api::Responses)),
        ("openai_compatible", Self::Remote(Api::ChatCompletions)),
        ("anthropic", Self::Remote(Api::Messages)),
        ("gemini", Self::Remote(Api::Gemini)),
        ("registered", Self::Registered),
    ];

    /// Finds a provider by its name, in any letter case.
    fn from_name(name: &str) -> Option<Self> {
        Self::NAMES
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, provider)| *provider)
    }

    fn name(self) -> &'static str {
        Self::NAMES
            .iter()
            .find(|(_, provider)| *provider == self)
            .map(|(name, _)| *name)
            .unwrap_or_default()
    }

    fn default_retries(self) -> u32 {
        match self {
            Self::Remote(_) | Self::Registered => DEFAULT_RETRIES,
            // An agent may have acted before it failed.
            Self::Command | Self::Embedded => 0,
        }
    }

    /// Returns the price of a model that has no `price`.
    fn default_price(self) -> Option<Price> {
        match self {
            Self::Embedded => Some(Price::default()),
            _ => None,
        }
    }

    /// Returns how many requests may run at once, given the model's `concurrency`.
    fn concurrency(self, configured: Option<u32>) -> usize {
        match self {
            // One answer of the embedded model already takes every core.
            Self::Embedded => 1,
            _ => configured.unwrap_or(DEFAULT_CONCURRENCY) as usize,
        }
    }
}

/// The configuration of one model.
#[derive(Clone, Debug)]
pub(crate) struct ModelConfig {
    /// Who serves the model.
    pub provider: Provider,
    /// What the provider's gateway needs to call the model.
    pub gateway: GatewayConfig,
    /// The environment variables that may hold the API key. The first one that is set is used.
    pub key_variables: Vec<String>,
    /// The program that prints the API key, in place of those variables.
    pub key_command: Option<Program>,
    /// The `headers` that read `secrets`. They are evaluated when the model is used, so `check`
    /// needs no secret.
    pub secret_headers: Vec<(String, Expression)>,
    /// The price and limits that the engine applies.
    pub params: ModelParams,
    /// The models to try when this one fails, each with the place that names it.
    pub fallback: Vec<(String, Span)>,
    /// The model's entry in the file, with its `vars` filled in.
    pub entry: Node,
    /// The name that the provider knows the model by.
    requested: String,
    features: Vec<String>,
    tier: Tier,
    /// What the settings of a remote model were derived from. `--model` derives them again for
    /// another model.
    remote_options: Option<Arc<RemoteOptions>>,
}

/// What a gateway needs to call a model.
#[derive(Clone, Debug)]
pub(crate) enum GatewayConfig {
    /// The model runs in this process.
    Embedded(EmbeddedConfig),
    /// A program is started for each request.
    Command {
        /// The program and its arguments.
        program: Program,
        /// How long the program may run.
        timeout: Option<Duration>,
    },
    /// The model is called over HTTP.
    Remote(stipule_models::RemoteSettings),
    /// The program that opened the project supplies the gateway.
    Registered,
    /// The entry has errors, which have been reported.
    Unreadable,
}

/// The options of the embedded model.
#[derive(Clone, Debug)]
#[cfg_attr(
    not(feature = "embedded"),
    expect(
        dead_code,
        reason = "it is read in every build, so that a project checks alike"
    )
)]
pub(crate) struct EmbeddedConfig {
    /// The server to download the weights from, in place of Hugging Face.
    pub hub: Option<Url>,
    /// The maximum length of an answer.
    pub max_tokens: Option<u32>,
    /// The sampling temperature.
    pub temperature: Option<f64>,
    /// How often a failed download is retried.
    pub download_retries: u32,
}

impl ModelConfig {
    /// Reads a model. A model with errors is still returned, so that its name is not reported as
    /// unknown too.
    pub(super) fn read(node: &Node, bindings: &BindingReader<'_>) -> Option<Self> {
        let report = bindings.report;

        let mut entry = report.keep(bindings.variables.fill_except(node, &DEFERRED_KEYS))?;
        credentials::check_shell_variables(node, report);
        report.keep(credentials::fill_public_headers(&mut entry, bindings))?;

        Fields::read(&entry, "a model", report, |fields| {
            Some(Self::read_fields(fields, bindings))
        })
    }

    fn read_fields(fields: &mut Fields<'_>, bindings: &BindingReader<'_>) -> Self {
        let declared_provider =
            fields.required("provider", |node| node.word("provider", Provider::NAMES));
        let provider = declared_provider.unwrap_or_default();
        let model = match provider {
            Provider::Remote(_) => fields.required("model", Node::string),
            _ => fields.optional("model", Node::string),
        };
        let features = fields
            .optional("features", read_features)
            .unwrap_or_else(|| default_features(declared_provider));
        let retries = fields.optional("retries", Node::count);
        let concurrency = fields.optional("concurrency", Node::positive);

        let mut key_command = None;
        let mut secret_headers = Vec::new();
        let mut remote_options = None;
        let gateway = match declared_provider {
            Some(Provider::Remote(api)) => {
                key_command = credentials::read_key_command(fields, bindings);
                secret_headers = credentials::read_secret_headers(fields);
                remote_options = RemoteOptions::read(fields, api, &features, &secret_headers);
                match (&remote_options, &model) {
                    (Some(options), Some(model)) => Some(remote_gateway(options, model, &features)),
                    _ => None,
                }
            }
            Some(Provider::Command) => read_command(fields, bindings),
            Some(Provider::Embedded) => Some(read_embedded(fields, retries, &features)),
            Some(Provider::Registered) => Some(GatewayConfig::Registered),
            None => fields.give_up(),
        };
        let gateway = gateway.unwrap_or(GatewayConfig::Unreadable);

        let params = ModelParams {
            price: price::read(fields).or(provider.default_price()),
            retries: retries.unwrap_or(provider.default_retries()),
            concurrency: provider.concurrency(concurrency),
            requests_per_minute: fields.optional("requests_per_minute", Node::positive),
            identity: identity(&gateway, fields.node()),
        };
        let key_variables = credentials::read_key_variables(fields, provider, &gateway);
        let fallback = fields.optional("fallback", read_fallback);
        let tier = fields.optional("tier", |node| node.word("tier", Tier::NAMES));

        Self {
            provider,
            requested: model.unwrap_or_else(|| default_model(&gateway, fields.node())),
            gateway,
            key_variables,
            key_command,
            secret_headers,
            params,
            fallback: fallback.unwrap_or_default(),
            entry: fields.node().clone(),
            features,
            tier: tier.unwrap_or_default(),
            remote_options: remote_options.map(Arc::new),
        }
    }

    /// Turns streaming on, for a person who is waiting to read the answer. An explicit
    /// `stream: false` still applies.
    pub(crate) fn prefer_streaming(&mut self) {
        if let GatewayConfig::Remote(settings) = &mut self.gateway
            && self.entry.get("stream").is_none()
        {
            settings.stream = true;
        }
    }

    /// Returns the name that the provider knows the model by.
    pub(crate) fn requested(&self) -> &str {
        &self.requested
    }

    /// Returns the kinds of file that the model reads.
    pub(crate) fn file_features(&self) -> FileFeatures {
        file_features(&self.features)
    }

    /// Returns what the checker needs to know about the model that the project calls `name`.
    pub(super) fn profile(&self, name: &str) -> ModelProfile {
        let id = ModelId {
            name: name.to_owned(),
            provider: self.provider.name().to_owned(),
            requested: self.requested.clone(),
        };

        let mut profile = ModelProfile::default();
        profile.id = Arc::new(id);
        profile.features.clone_from(&self.features);
        profile.tier = self.tier;
        profile.has_own_tools = self.provider == Provider::Command;
        profile.has_own_price = self.params.price.is_some();
        profile.fallback = self.fallback.iter().map(|(name, _)| name.clone()).collect();
        if let Some(list_price) = self.list_price() {
            profile.set_price_lookup(move || list_price.is_listed());
        }
        profile
    }

    /// Returns the key to look this model up by in the built-in prices, without decoding them.
    pub(crate) fn list_price(&self) -> Option<ListPrice> {
        match &self.gateway {
            GatewayConfig::Remote(settings) => ListPrice::for_model(settings),
            _ => None,
        }
    }
}

fn remote_gateway(options: &RemoteOptions, model: &str, features: &[String]) -> GatewayConfig {
    let mut settings = options.settings(model);
    settings.file_features = file_features(features);
    GatewayConfig::Remote(settings)
}

fn file_features(features: &[String]) -> FileFeatures {
    FileFeatures {
        vision: features.iter().any(|name| name == VISION_FEATURE),
        pdf: features.iter().any(|name| name == PDF_FEATURE),
    }
}

/// Returns the digest that the model's answers are cached under.
fn identity(gateway: &GatewayConfig, entry: &Node) -> Digest {
    match gateway {
        GatewayConfig::Remote(settings) => {
            // A model that is sent a file may answer otherwise than one that is sent its text.
            let features = settings.file_features;
            if features == FileFeatures::default_for(settings.api) {
                Digest::of(&json!(settings))
            } else {
                Digest::of(&json!([settings, features.vision, features.pdf]))
            }
        }
        _ => Digest::of(&entry.to_json()),
    }
}

/// Returns the model's name for an entry that has no `model` key.
fn default_model(gateway: &GatewayConfig, entry: &Node) -> String {
    match gateway {
        GatewayConfig::Command { .. } => entry.nearest("/command/0").string().unwrap_or_default(),
        GatewayConfig::Registered => Provider::Registered.name().to_owned(),
        _ => DEFAULT_EMBEDDED_MODEL.to_owned(),
    }
}

/// Returns the features of a model that lists none. `provider` is `None` if it could not be read.
fn default_features(provider: Option<Provider>) -> Vec<String> {
    let mut features = vec!["structured_output".to_owned()];
    if provider != Some(Provider::Embedded) {
        features.push("tools".to_owned());
    }

    if let Some(Provider::Remote(api)) = provider {
        let files = FileFeatures::default_for(api);
        if files.vision {
            features.push(VISION_FEATURE.to_owned());
        }
        if files.pdf {
            features.push(PDF_FEATURE.to_owned());
        }
    }
    features
}

fn read_features(list: &Node) -> Read<Vec<String>> {
    list.each(|node| node.text().map(normalize_feature))
}

fn read_fallback(list: &Node) -> Read<Vec<(String, Span)>> {
    list.each(|node| Ok((node.string()?, node.span.clone())))
}

fn read_embedded(
    fields: &mut Fields<'_>,
    retries: Option<u32>,
    features: &[String],
) -> GatewayConfig {
    for feature in features {
        let message = match feature.as_str() {
            "tools" => "the embedded model cannot call tools",
            VISION_FEATURE => "the embedded model cannot read images",
            PDF_FEATURE => "the embedded model reads only the text of a PDF",
            _ => continue,
        };
        if let Some(node) = fields.node().get("features") {
            fields.report().add(node.invalid(message));
        }
    }

    // `timeout` is accepted and validated, but the embedded model does not use it.
    fields.optional("timeout", Node::duration);

    GatewayConfig::Embedded(EmbeddedConfig {
        hub: fields.optional("base_url", remote::read_base_url),
        max_tokens: fields.optional("max_tokens", Node::positive),
        temperature: fields.optional("temperature", Node::amount),
        download_retries: retries.unwrap_or(DEFAULT_RETRIES),
    })
}

fn read_command(fields: &mut Fields<'_>, bindings: &BindingReader<'_>) -> Option<GatewayConfig> {
    if fields.optional("unconfined", Node::boolean) != Some(true) {
        let error = Diagnostic::error(
            Code::MissingKey,
            "`provider: command` needs `unconfined: true`, because the agent's own tools bypass \
             policy",
            &fields.node().nearest("/provider").span,
        );
        let help = "add `unconfined: true` only if you trust this command with all the permissions \
                    of the user who runs it";
        fields.report().add(error.help(help));
    }
    bindings.check_secret_names(fields.node());

    let timeout = fields.optional("timeout", Node::duration);
    // Asking for `env` keeps it from being reported as unknown when `command` is missing.
    fields.get("env");
    let command = fields.require("command")?;
    let program = bindings.read_program(command, None, fields)?;
    Some(GatewayConfig::Command { program, timeout })
}
