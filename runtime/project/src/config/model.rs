//! One entry of `models`.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use stipule_contracts::Report;
use stipule_contracts::yaml::{Fields, Node, Read};
use stipule_engine::Price;
use stipule_models::Url;
use stipule_plan::{ModelId, Settings};

use crate::{Error, Result};

const DEFAULT_EMBEDDED_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Provider {
    #[default]
    Embedded,
    OpenaiCompatible,
}

impl Provider {
    const WORDS: &[(&str, Self)] = &[("embedded", Self::Embedded), ("openai_compatible", Self::OpenaiCompatible)];
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ModelConfig {
    pub provider: Provider,
    pub model: Option<String>,
    pub base_url: Option<Url>,
    pub api_key_env: Option<String>,
    pub price: Option<Price>,
    pub max_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    pub concurrency: Option<u32>,
}

impl ModelConfig {
    /// A model with mistakes is still given, so that its name is not reported as unknown too.
    pub(super) fn read(node: &Node, report: &Report) -> Self {
        let read = |fields: &mut Fields<'_>| {
            let provider = fields.required("provider", |node| node.word("provider", Provider::WORDS));
            let is_remote = provider == Some(Provider::OpenaiCompatible);
            Some(Self {
                provider: provider.unwrap_or_default(),
                model: if is_remote {
                    fields.required("model", Node::string)
                } else {
                    fields.optional("model", Node::string)
                },
                base_url: if is_remote {
                    fields.required("base_url", base_url)
                } else {
                    fields.optional("base_url", base_url)
                },
                api_key_env: fields.optional("api_key_env", variable_name),
                price: fields.get("price").and_then(|node| price(node, report)),
                max_tokens: fields.optional("max_tokens", Node::positive),
                temperature: fields.optional("temperature", Node::amount),
                timeout: fields.optional("timeout", Node::duration),
                retries: fields.optional("retries", Node::count),
                concurrency: fields.optional("concurrency", Node::positive),
            })
        };
        Fields::read(node, "a model", report, read).unwrap_or_default()
    }

    /// `PROVIDER/MODEL`, reached the way that the project reaches its first model of that provider.
    pub(super) fn ad_hoc(typed: &str, configured: &IndexMap<String, Self>) -> Result<Self> {
        let (word, model) = typed.split_once('/').map_or((typed, None), |(word, model)| (word, Some(model.to_owned())));
        let provider =
            Provider::WORDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(word)).map(|&(_, provider)| provider);
        let sibling = configured
            .get("default")
            .into_iter()
            .chain(configured.values())
            .find(|model| Some(model.provider) == provider);
        match (provider, sibling) {
            (Some(provider @ Provider::Embedded), None) => Ok(Self { provider, model, ..Self::default() }),
            (Some(provider), Some(sibling)) if model.is_some() || provider == Provider::Embedded => Ok(Self { model, price: None, ..sibling.clone() }),
            (Some(_), _) => Err(Error::usage(format!("`--model {typed}` does not say enough to reach a model"))
                .help("add a model with its `base_url` to `stipule.yaml`; then `--model` takes its name, or `openai_compatible/MODEL`")),
            (None, _) if model.is_some() => Err(Error::unknown("provider", word, Provider::WORDS.iter().map(|(word, _)| word))),
            (None, _) => Err(Error::unknown("model", typed, configured.keys())),
        }
    }

    pub(crate) fn requested(&self) -> &str {
        self.model.as_deref().unwrap_or(DEFAULT_EMBEDDED_MODEL)
    }

    /// Tells the checker of it.
    pub(super) fn enter(&self, name: &str, settings: &mut Settings) {
        let (name, provider) = (name.to_owned(), Provider::WORDS[self.provider as usize].0.to_owned());
        let is_embedded = self.provider == Provider::Embedded;
        settings.without_tools.extend(is_embedded.then(|| name.clone()));
        settings.unpriced.extend((self.price.is_none() && !is_embedded).then(|| name.clone()));
        settings
            .models
            .insert(name.clone(), Arc::new(ModelId { name, provider, requested: self.requested().to_owned() }));
    }
}

fn base_url(node: &Node) -> Read<Url> {
    let url = Url::parse(node.text()?).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| node.expected("an address such as `http://localhost:11434/v1`"))
}

fn variable_name(node: &Node) -> Read<String> {
    let name = node.string()?;
    if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Ok(name);
    }
    // It may well be the key itself, so the excerpt must not show it.
    let source = node.span.source();
    let hidden =
        stipule_contracts::Source::new(source.path(), &format!("{}api_key_env: …", "\n".repeat(node.span.line() - 1)));
    let span = hidden.span(node.span.line() - 1..hidden.text().len());
    let error = node.invalid("`api_key_env` takes the name of an environment variable, such as `OPENROUTER_API_KEY`");
    Err(stipule_contracts::Diagnostic { span, ..error }.help("keep the key itself out of this file"))
}

fn price(node: &Node, report: &Report) -> Option<Price> {
    Fields::read(node, "a price", report, |fields| {
        let (input, output) = (fields.required("input", Node::amount), fields.required("output", Node::amount));
        Some(Price {
            cache_read: fields.optional("cache_read", Node::amount).or(input)?,
            input: input?,
            output: output?,
        })
    })
}
