//! Configures a model that is named as `PROVIDER/MODEL`, and has no entry in `stipule.yaml`.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;
use stipule_engine::ModelParams;
use stipule_prompts::specialization::Tier;
use stipule_source::yaml::{Entry, Kind, Node};
use stipule_source::{Source, Span};

use super::{
    DEFAULT_RETRIES, EmbeddedConfig, GatewayConfig, ModelConfig, Provider, credentials,
    default_features, default_model, identity, remote_gateway,
};
use crate::config::remote::{EndpointError, RemoteOptions};
use crate::error::{Error, Result};

/// The parts of `PROVIDER/MODEL`.
struct ModelReference<'a> {
    provider: Provider,
    /// The provider's name, in the letter case that it was typed in.
    provider_name: &'a str,
    model: Option<&'a str>,
    /// The whole text, as the place of the values that come from it.
    span: Span,
}

/// The reason why `PROVIDER/MODEL` is not enough to call a model.
enum Incomplete {
    /// The provider is remote, and no model follows it.
    NoModel,
    /// The provider has no usable default address.
    Endpoint(EndpointError),
    /// The provider is `command`, and only `stipule.yaml` may name a program to run.
    Command,
}

impl ModelConfig {
    /// Configures the model that `typed` names as `PROVIDER/MODEL`.
    ///
    /// It inherits the options of the project's `default` model if that has the same provider, or
    /// else of the first model that does. Without such a model, it has the provider's defaults.
    pub(crate) fn ad_hoc(typed: &str, configured: &IndexMap<String, Self>) -> Result<Self> {
        let reference = ModelReference::parse(typed, configured)?;

        let template = match find_template(configured, reference.provider) {
            Some(template) => template.clone(),
            None => Self::provider_defaults(&reference),
        };

        template
            .with_model(&reference)
            .map_err(|incomplete| incomplete.error(typed, reference.provider))
    }

    /// Returns the configuration of an entry that has only a `provider`. A remote one cannot be
    /// called until [`Self::with_model`] gives it a model.
    fn provider_defaults(reference: &ModelReference<'_>) -> Self {
        let provider = reference.provider;
        let gateway = match provider {
            Provider::Embedded => GatewayConfig::Embedded(EmbeddedConfig {
                hub: None,
                max_tokens: None,
                temperature: None,
                download_retries: DEFAULT_RETRIES,
            }),
            Provider::Registered => GatewayConfig::Registered,
            Provider::Remote(_) | Provider::Command => GatewayConfig::Unreadable,
        };

        let mut entry = Node {
            kind: Kind::Map(Box::default()),
            span: reference.span.clone(),
        };
        let provider_name = Value::from(reference.provider_name);
        set_key(&mut entry, "provider", &provider_name, &reference.span);

        Self {
            provider,
            key_variables: credentials::default_key_variables(provider),
            key_command: None,
            secret_headers: Vec::new(),
            params: ModelParams {
                price: provider.default_price(),
                retries: provider.default_retries(),
                concurrency: provider.concurrency(None),
                requests_per_minute: None,
                identity: identity(&gateway, &entry),
            },
            fallback: Vec::new(),
            requested: default_model(&gateway, &entry),
            features: default_features(Some(provider)),
            tier: Tier::default(),
            remote_options: None,
            entry,
            gateway,
        }
    }

    /// Switches to another model of the same provider. The price and the fallbacks belong to the
    /// former model, so they are dropped.
    fn with_model(mut self, reference: &ModelReference<'_>) -> Result<Self, Incomplete> {
        match self.provider {
            Provider::Remote(api) => {
                let model = reference.model.filter(|model| !model.is_empty());
                let model = model.ok_or(Incomplete::NoModel)?;
                let options = match self.remote_options {
                    Some(options) => options,
                    None => Arc::new(RemoteOptions::defaults(api).map_err(Incomplete::Endpoint)?),
                };
                self.gateway = remote_gateway(&options, model, &self.features);
                self.remote_options = Some(options);
            }
            Provider::Command => return Err(Incomplete::Command),
            Provider::Embedded | Provider::Registered => {}
        }

        // The entry follows the change, since gateways are shared and answers are cached by it.
        let span = &reference.span;
        set_key(&mut self.entry, "model", &reference.model.into(), span);
        set_key(&mut self.entry, "price", &Value::Null, span);
        set_key(&mut self.entry, "fallback", &Value::Null, span);

        self.requested = match reference.model {
            Some(model) => model.to_owned(),
            None => default_model(&self.gateway, &self.entry),
        };
        self.fallback.clear();
        self.params.price = self.provider.default_price();
        self.params.identity = identity(&self.gateway, &self.entry);
        Ok(self)
    }
}

impl<'a> ModelReference<'a> {
    /// Parses `PROVIDER/MODEL` or `PROVIDER`. Any other single word is taken for a misspelling of
    /// a name in `configured`.
    fn parse(typed: &'a str, configured: &IndexMap<String, ModelConfig>) -> Result<Self> {
        let (provider_name, model) = match typed.split_once('/') {
            Some((provider_name, model)) => (provider_name, Some(model)),
            None => (typed, None),
        };

        let Some(provider) = Provider::from_name(provider_name) else {
            if model.is_none() {
                return Err(Error::unknown_name("model", typed, configured.keys()));
            }
            let names = Provider::NAMES.iter().map(|(name, _)| name);
            return Err(Error::unknown_name("provider", provider_name, names));
        };

        Ok(Self {
            provider,
            provider_name,
            model,
            span: Source::new("--model", typed).whole(),
        })
    }
}

impl Incomplete {
    /// Returns the error for `--model {typed}`, with help on how to fix it.
    fn error(&self, typed: &str, provider: Provider) -> Error {
        let provider = provider.name();
        let define = |keys: &str| {
            format!(
                "add a model with `provider: {provider}` and {keys} under `models` in \
                 `stipule.yaml`, and pass its name to `--model`"
            )
        };

        let (reason, help) = match self {
            Self::NoModel => (
                "it names a provider but no model".to_owned(),
                format!("write PROVIDER/MODEL, as in `--model {provider}/MODEL`"),
            ),
            Self::Endpoint(error) => (error.to_string(), define("a `base_url`")),
            Self::Command => (
                "the program of a `command` model can be set only in `stipule.yaml`".to_owned(),
                define("a `command`"),
            ),
        };
        Error::not_configured(format!("cannot use `--model {typed}`: {reason}")).with_help(help)
    }
}

/// Finds the configured model whose options an ad hoc model of `provider` inherits.
fn find_template(
    configured: &IndexMap<String, ModelConfig>,
    provider: Provider,
) -> Option<&ModelConfig> {
    if let Some(default) = configured.get("default")
        && default.provider == provider
    {
        return Some(default);
    }
    configured.values().find(|model| model.provider == provider)
}

fn set_key(entry: &mut Node, key: &str, value: &Value, span: &Span) {
    if let Kind::Map(map) = &mut entry.kind {
        let replacement = Entry {
            key: span.clone(),
            value: Node::from_json(value, span),
        };
        map.insert(key.to_owned(), replacement);
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use serde_json::json;
    use stipule_contracts::Digest;
    use stipule_contracts::schema::SchemaLoader;
    use stipule_source::{Files, Report, yaml};

    use super::*;
    use crate::config::binding::BindingReader;
    use crate::config::variables::Variables;

    const SERVER: &str = "provider: openai_compatible, base_url: 'http://localhost:1/v1'";

    /// Reads a project's only model, `default`, from the inside of a flow map.
    fn models(entry: &str) -> IndexMap<String, ModelConfig> {
        let node = yaml::parse(&Source::new("stipule.yaml", &format!("{{{entry}}}"))).unwrap();
        let files = Files::new(Path::new(".")).unwrap();
        let report = Report::default();
        let bindings = BindingReader {
            schemas: SchemaLoader {
                files: &files,
                folder: Path::new(""),
            },
            variables: &Variables::resolve(&node, &report),
            report: &report,
        };

        let model = report.if_clean(|| ModelConfig::read(&node, &bindings));
        IndexMap::from([("default".to_owned(), model.unwrap())])
    }

    fn settings(model: &ModelConfig) -> &stipule_models::RemoteSettings {
        match &model.gateway {
            GatewayConfig::Remote(settings) => settings,
            other => unreachable!("{other:?} is not remote"),
        }
    }

    #[test]
    fn a_remote_model_equals_an_entry_with_its_name_and_no_price() {
        let options = format!("{SERVER}, temperature: 0.5, retries: 1");
        let configured = models(&format!(
            "{options}, model: first, price: {{input: 1, output: 2}}, fallback: other"
        ));
        let expected = &models(&format!("{options}, model: org/claude-x"))["default"];

        let model = ModelConfig::ad_hoc("openai_compatible/org/claude-x", &configured).unwrap();

        assert_eq!(settings(&model), settings(expected));
        assert_eq!(model.params.identity, expected.params.identity);
        assert_eq!(model.params.retries, 1);
        assert!(model.params.price.is_none());
        assert!(model.fallback.is_empty());
    }

    #[test]
    fn an_inherited_header_keeps_its_spelling() {
        let configured = models(&format!("{SERVER}, model: m, headers: {{version: 1.10}}"));

        let model = ModelConfig::ad_hoc("openai_compatible/other", &configured).unwrap();

        let expected = [("version".to_owned(), "1.10".to_owned())];
        assert_eq!(settings(&model).headers, expected);
    }

    #[test]
    fn a_local_model_keeps_the_identity_that_its_answers_are_cached_under() {
        let model = ModelConfig::ad_hoc("embedded/org/small", &IndexMap::new()).unwrap();

        let entry = json!({
            "provider": "embedded",
            "model": "org/small",
            "price": null,
            "fallback": null,
        });
        assert_eq!(model.params.identity, Digest::of(&entry));
    }

    #[test]
    fn an_incomplete_model_is_refused_with_the_reason() {
        let configured = models("provider: command, unconfined: true, command: [agent]");

        let no_model = "it names a provider but no model";
        let no_program = "the program of a `command` model can be set only in `stipule.yaml`";

        for (typed, reason, help) in [
            ("openai", no_model, "`--model openai/MODEL`"),
            ("openai/", no_model, "`--model openai/MODEL`"),
            (
                "openai_compatible/m",
                "a model needs `base_url`",
                "and a `base_url` under `models`",
            ),
            ("command/m", no_program, "and a `command` under `models`"),
        ] {
            for configured in [&configured, &IndexMap::new()] {
                let error = ModelConfig::ad_hoc(typed, configured).unwrap_err();

                assert_eq!(
                    error.to_string(),
                    format!("cannot use `--model {typed}`: {reason}")
                );
                assert!(error.help().unwrap().contains(help), "{error:?}");
            }
        }
    }
}
