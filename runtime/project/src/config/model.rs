//! One entry of `models`.

mod credentials;

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::json;
use stipule_capabilities::Program;
use stipule_contracts::yaml::{Fields, Node};
use stipule_contracts::{Code, Diagnostic, Digest, Report, Source, Span};
use stipule_engine::{ModelTerms, Price, Rates};
use stipule_models::{Api, ListPrice, Url};
use stipule_plan::expression::Expression;
use stipule_plan::{ModelId, ModelProfile, feature};
use stipule_prompts::specialization::Tier;

use super::binding::Bindings;
use super::remote;
use crate::{Error, Result};

const DEFAULT_EMBEDDED_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";
const DEFAULT_CONCURRENCY: u32 = 64;
const DEFAULT_RETRIES: u32 = 4;
/// What Anthropic and OpenAI charge for writing to a prompt cache, as a multiple of the price of
/// input.
const CACHE_WRITE_MARKUP: f64 = 1.25;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Provider {
    #[default]
    Embedded,
    Command,
    Registered,
    Remote(Api),
}

impl Provider {
    const WORDS: &[(&str, Self)] = &[
        ("embedded", Self::Embedded),
        ("command", Self::Command),
        ("openai", Self::Remote(Api::Responses)),
        ("openai_compatible", Self::Remote(Api::ChatCompletions)),
        ("anthropic", Self::Remote(Api::Messages)),
        ("gemini", Self::Remote(Api::Gemini)),
        ("registered", Self::Registered),
    ];

    fn word(self) -> &'static str {
        Self::WORDS
            .iter()
            .find(|(_, provider)| *provider == self)
            .map_or("", |(word, _)| word)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ModelConfig {
    pub provider: Provider,
    pub reach: Reach,
    /// The variables that may hold its key. The first that is set counts.
    pub key_variables: Vec<String>,
    /// The program that prints its key, in place of those variables.
    pub key_command: Option<Program>,
    /// The `headers` that read `secrets`. They are evaluated when the model is used, so `check`
    /// needs no secret.
    pub secret_headers: Vec<(String, Expression)>,
    pub terms: ModelTerms,
    pub fallback: Vec<(String, Span)>,
    /// With its `vars` filled in.
    pub written: Node,
    requested: String,
    features: Vec<String>,
    tier: Tier,
}

#[derive(Clone, Debug)]
pub(crate) enum Reach {
    Embedded(EmbeddedConfig),
    Command {
        program: Program,
        timeout: Option<Duration>,
    },
    Remote(stipule_models::Settings),
    /// By a gateway of the program that has opened the project.
    Registered,
    /// Its mistakes have been reported.
    Unreadable,
}

#[derive(Clone, Debug)]
#[cfg_attr(
    not(feature = "embedded"),
    expect(
        dead_code,
        reason = "it is read in every build, so that a project checks alike"
    )
)]
pub(crate) struct EmbeddedConfig {
    pub hub: Option<Url>,
    pub max_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub download_retries: u32,
}

impl ModelConfig {
    /// A model with mistakes is still given, so that its name is not reported as unknown too.
    pub(super) fn read(node: &Node, bindings: &Bindings<'_>) -> Option<Self> {
        let later = ["command", "env", "headers", "api_key_command"];
        let mut written = bindings
            .report
            .keep(bindings.variables.fill_except(node, &later))?;
        credentials::refuse_shell_variables(node, bindings.report);
        credentials::fill_public_headers(&mut written, bindings)?;

        Fields::read(&written, "a model", bindings.report, |fields| {
            Some(Self::of(fields, Some(bindings)))
        })
    }

    fn of(fields: &mut Fields<'_>, bindings: Option<&Bindings<'_>>) -> Self {
        let known = fields.required("provider", |node| node.word("provider", Provider::WORDS));
        let provider = known.unwrap_or_default();
        let is_remote = matches!(provider, Provider::Remote(_));
        let model = if is_remote {
            fields.required("model", Node::string)
        } else {
            fields.optional("model", Node::string)
        };
        let features = features(fields, known);
        let retries = fields.optional("retries", Node::count);
        let concurrency = fields.optional("concurrency", Node::positive);

        let mut key_command = None;
        let mut secret_headers = Vec::new();
        let reach = match known {
            Some(Provider::Remote(api)) => {
                key_command = credentials::key_command(fields, bindings);
                secret_headers = credentials::secret_headers(fields);
                remote::read(fields, api, model.clone(), &features, &secret_headers)
                    .map(Reach::Remote)
            }
            Some(Provider::Command) => bindings.and_then(|bindings| command(fields, bindings)),
            Some(Provider::Embedded) => Some(embedded(
                fields,
                retries.unwrap_or(DEFAULT_RETRIES),
                &features,
            )),
            Some(Provider::Registered) => Some(Reach::Registered),
            None => fields.allow_all(),
        };
        let reach = reach.unwrap_or(Reach::Unreadable);

        let requested = model.unwrap_or_else(|| match &reach {
            Reach::Command { .. } => fields
                .node()
                .nearest("/command/0")
                .string()
                .unwrap_or_default(),
            Reach::Registered => provider.word().to_owned(),
            _ => DEFAULT_EMBEDDED_MODEL.to_owned(),
        });
        let identity = match &reach {
            Reach::Remote(settings) => json!(settings),
            _ => fields.node().to_json(),
        };

        let mut price = fields
            .get("price")
            .and_then(|node| Fields::read(node, "a price", fields.report(), price));
        if provider == Provider::Embedded {
            price.get_or_insert_default();
        }
        // An agent may have acted before it failed.
        let usual_retries = if is_remote || provider == Provider::Registered {
            DEFAULT_RETRIES
        } else {
            0
        };
        // One answer of the embedded model already takes every core.
        let concurrency = if provider == Provider::Embedded {
            1
        } else {
            concurrency.unwrap_or(DEFAULT_CONCURRENCY)
        };
        let terms = ModelTerms {
            price,
            retries: retries.unwrap_or(usual_retries),
            concurrency: concurrency as usize,
            requests_per_minute: fields.optional("requests_per_minute", Node::positive),
            identity: Digest::of(&identity),
        };

        let key_variables = credentials::key_variables(fields, provider, &reach);
        let fallback = fields.optional("fallback", |list| {
            list.each(|node| Ok((node.string()?, node.span.clone())))
        });
        Self {
            fallback: fallback.unwrap_or_default(),
            tier: fields
                .optional("tier", |node| node.word("tier", Tier::WORDS))
                .unwrap_or_default(),
            written: fields.node().clone(),
            provider,
            reach,
            key_variables,
            key_command,
            secret_headers,
            terms,
            requested,
            features,
        }
    }

    /// `PROVIDER/MODEL`, reached the way that the project reaches its first model of that provider,
    /// or else as usual.
    pub(super) fn ad_hoc(typed: &str, configured: &IndexMap<String, Self>) -> Result<Self> {
        let (word, model) = typed
            .split_once('/')
            .map_or((typed, None), |(word, model)| (word, Some(model)));
        let provider = match (
            Provider::WORDS
                .iter()
                .find(|(known, _)| known.eq_ignore_ascii_case(word)),
            model,
        ) {
            (Some(&(_, provider)), _) => provider,
            (None, Some(_)) => {
                return Err(Error::unknown(
                    "provider",
                    word,
                    Provider::WORDS.iter().map(|(word, _)| word),
                ));
            }
            (None, None) => return Err(Error::unknown("model", typed, configured.keys())),
        };
        let sibling = configured
            .get("default")
            .into_iter()
            .chain(configured.values())
            .find(|it| it.provider == provider);

        let mut written = sibling.map_or_else(
            || json!({"provider": word}),
            |sibling| sibling.written.to_json(),
        );
        written["model"] = json!(model);
        written["price"] = json!(null);
        written["fallback"] = json!(null);

        let node = Node::from_json(&written, &Source::new("--model", typed).whole());
        let report = Report::default();
        let read = report.if_clean(|| {
            Fields::read(&node, "a model", &report, |fields| {
                Some(Self::of(fields, None))
            })
        });
        match read {
            Some(model) if !matches!(model.reach, Reach::Unreadable) => Ok(Self {
                key_command: sibling.and_then(|sibling| sibling.key_command.clone()),
                ..model
            }),
            _ => {
                let mut message = format!("`--model {typed}` does not say enough to reach a model");
                if let Some(mistake) = report.finish().first() {
                    message += &format!(": {}", mistake.message);
                }
                Err(Error::usage(message).help(
                    "write PROVIDER/MODEL; a model that needs a `base_url` or a `command` goes into `stipule.yaml`, \
                     and `--model` takes its name",
                ))
            }
        }
    }

    /// For a person who is waiting to read the answer. The project's own `stream: false` stands.
    pub(crate) fn prefer_streams(&mut self) {
        if let Reach::Remote(settings) = &mut self.reach {
            settings.stream |= self.written.get("stream").is_none();
        }
    }

    pub(crate) fn requested(&self) -> &str {
        &self.requested
    }

    pub(super) fn profile(&self, name: &str) -> ModelProfile {
        let id = ModelId {
            name: name.to_owned(),
            provider: self.provider.word().to_owned(),
            requested: self.requested.clone(),
        };

        let mut profile = ModelProfile::default();
        profile.id = Arc::new(id);
        profile.features.clone_from(&self.features);
        profile.tier = self.tier;
        profile.has_own_price = self.terms.price.is_some();
        profile.fallback = self.fallback.iter().map(|(name, _)| name.clone()).collect();
        if let Some(list_price) = self.list_price() {
            profile.price_if(move || list_price.is_listed());
        }
        profile
    }

    /// Returns where the built-in prices may have this model. That does not decode them.
    pub(crate) fn list_price(&self) -> Option<ListPrice> {
        match &self.reach {
            Reach::Remote(settings) => ListPrice::of(settings),
            _ => None,
        }
    }
}

fn features(fields: &mut Fields<'_>, provider: Option<Provider>) -> Vec<String> {
    if let Some(listed) = fields.optional("features", |list| {
        list.each(|node| node.text().map(feature))
    }) {
        return listed;
    }

    let mut usual = vec!["structured_output".to_owned()];
    if provider != Some(Provider::Embedded) {
        usual.push("tools".to_owned());
    }
    usual
}

fn embedded(fields: &mut Fields<'_>, download_retries: u32, features: &[String]) -> Reach {
    if let Some(claim) = fields
        .node()
        .get("features")
        .filter(|_| features.iter().any(|feature| feature == "tools"))
    {
        fields
            .report()
            .add(claim.invalid("the embedded model cannot call tools"));
    }
    fields.optional("timeout", Node::duration);
    Reach::Embedded(EmbeddedConfig {
        hub: fields.optional("base_url", remote::base_url),
        max_tokens: fields.optional("max_tokens", Node::positive),
        temperature: fields.optional("temperature", Node::amount),
        download_retries,
    })
}

fn command(fields: &mut Fields<'_>, bindings: &Bindings<'_>) -> Option<Reach> {
    if fields.optional("unconfined", Node::boolean) != Some(true) {
        let message =
            "an agent's own tools bypass policy, so `provider: command` needs `unconfined: true`";
        let error = Diagnostic::error(
            Code::MissingKey,
            message,
            &fields.node().nearest("/provider").span,
        );
        fields
            .report()
            .add(error.help("add it if this command may do whatever its user can"));
    }
    bindings.check_secret_names(fields.node());
    let (timeout, _) = (
        fields.optional("timeout", Node::duration),
        fields.get("env"),
    );
    Some(Reach::Command {
        program: bindings.program(fields.require("command")?, fields)?,
        timeout,
    })
}

fn price(fields: &mut Fields<'_>) -> Option<Price> {
    let long = |fields: &mut Fields<'_>| {
        fields
            .required("above", Node::positive)
            .map(u64::from)
            .zip(rates(fields))
    };
    let long_prompt = fields
        .get("long_prompt")
        .and_then(|node| Fields::read(node, "`long_prompt`", fields.report(), long));
    Some(Price {
        usual: rates(fields)?,
        long_prompt,
    })
}

fn rates(fields: &mut Fields<'_>) -> Option<Rates> {
    let [input, output] = ["input", "output"].map(|key| fields.required(key, Node::amount));
    let [cache_read, cache_write] =
        ["cache_read", "cache_write"].map(|key| fields.optional(key, Node::amount));
    let (input, output) = input.zip(output)?;
    Some(Rates {
        input,
        output,
        cache_read: cache_read.unwrap_or(input),
        cache_write: cache_write.unwrap_or(input * CACHE_WRITE_MARKUP),
    })
}
