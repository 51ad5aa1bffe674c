//! Configures a model that is named as `PROVIDER/MODEL`, and has no entry in `stipule.yaml`.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;
use stipule_engine::ModelTerms;
use stipule_prompts::specialization::Tier;
use stipule_source::yaml::{Entry, Kind, Node};
use stipule_source::{Source, Span};

use super::{
    DEFAULT_RETRIES, EmbeddedConfig, ModelConfig, Provider, Reach, credentials, default_features,
    default_model, identity,
};
use crate::config::remote::{EndpointError, RemoteOptions};
use crate::error::{Error, Result};

/// Only `provider: command` has these keys, and an ad hoc model does not inherit them.
const COMMAND_KEYS: [&str; 4] = ["command", "env", "timeout", "unconfined"];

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
    Command {
        /// The first key of the project's own `command` model that cannot be inherited.
        rejected_key: Option<String>,
    },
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

        template.with_model(&reference).map_err(|incomplete| {
            let mut message = format!("`--model {typed}` does not say enough to reach a model");
            if let Some(detail) = incomplete.detail() {
                message += &format!(": {detail}");
            }
            Error::not_configured(message).with_help(
                "write PROVIDER/MODEL; a model that needs a `base_url` or a `command` goes into \
                 `stipule.yaml`, and `--model` takes its name",
            )
        })
    }

    /// Returns the configuration of an entry that has only a `provider`. A remote one cannot be
    /// called until [`Self::with_model`] gives it a model.
    fn provider_defaults(reference: &ModelReference<'_>) -> Self {
        let provider = reference.provider;
        let reach = match provider {
            Provider::Embedded => Reach::Embedded(EmbeddedConfig {
                hub: None,
                max_tokens: None,
                temperature: None,
                download_retries: DEFAULT_RETRIES,
            }),
            Provider::Registered => Reach::Registered,
            Provider::Remote(_) | Provider::Command => Reach::Unreadable,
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
            terms: ModelTerms {
                price: provider.default_price(),
                retries: provider.default_retries(),
                concurrency: provider.concurrency(None),
                requests_per_minute: None,
                identity: identity(&reach, &entry),
            },
            fallback: Vec::new(),
            requested: default_model(&reach, &entry),
            features: default_features(Some(provider)),
            tier: Tier::default(),
            remote_options: None,
            written: entry,
            reach,
        }
    }

    /// Switches to another model of the same provider. The price and the fallbacks belong to the
    /// former model, so they are dropped.
    fn with_model(mut self, reference: &ModelReference<'_>) -> Result<Self, Incomplete> {
        match self.provider {
            Provider::Remote(api) => {
                let model = reference.model.ok_or(Incomplete::NoModel)?;
                let options = match self.remote_options {
                    Some(options) => options,
                    None => Arc::new(RemoteOptions::defaults(api).map_err(Incomplete::Endpoint)?),
                };
                self.reach = Reach::Remote(options.settings(model));
                self.remote_options = Some(options);
            }
            Provider::Command => {
                let rejected_key = first_command_key(&self.written);
                return Err(Incomplete::Command { rejected_key });
            }
            Provider::Embedded | Provider::Registered => {}
        }

        // The entry follows the change, since gateways are shared and answers are cached by it.
        let span = &reference.span;
        set_key(&mut self.written, "model", &reference.model.into(), span);
        set_key(&mut self.written, "price", &Value::Null, span);
        set_key(&mut self.written, "fallback", &Value::Null, span);

        self.requested = match reference.model {
            Some(model) => model.to_owned(),
            None => default_model(&self.reach, &self.written),
        };
        self.fallback.clear();
        self.terms.price = self.provider.default_price();
        self.terms.identity = identity(&self.reach, &self.written);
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
    /// Describes the problem in the words that `check` has for such an entry in the file.
    fn detail(&self) -> Option<String> {
        match self {
            Self::NoModel => Some("expected text, found nothing".to_owned()),
            Self::Endpoint(error) => Some(error.to_string()),
            Self::Command { rejected_key } => {
                let key = rejected_key.as_ref()?;
                Some(format!("unknown key `{key}` in a model"))
            }
        }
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

fn first_command_key(entry: &Node) -> Option<String> {
    let mut keys = entry.map().ok()?.keys();
    keys.find(|key| COMMAND_KEYS.contains(&key.as_str()))
        .cloned()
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
    use stipule_contracts::schema::Schemas;
    use stipule_source::{Files, Report, yaml};

    use super::*;
    use crate::config::binding::Bindings;
    use crate::config::variables::Variables;

    const SERVER: &str = "provider: openai_compatible, base_url: 'http://localhost:1/v1'";

    /// Reads a project's only model, `default`, from the inside of a flow map.
    fn models(entry: &str) -> IndexMap<String, ModelConfig> {
        let node = yaml::parse(&Source::new("stipule.yaml", &format!("{{{entry}}}"))).unwrap();
        let files = Files::new(Path::new(".")).unwrap();
        let report = Report::default();
        let bindings = Bindings {
            schemas: Schemas {
                files: &files,
                folder: Path::new(""),
            },
            variables: &Variables::of(&node, &report),
            report: &report,
        };

        let model = report.if_clean(|| ModelConfig::read(&node, &bindings));
        IndexMap::from([("default".to_owned(), model.unwrap())])
    }

    fn settings(model: &ModelConfig) -> &stipule_models::Settings {
        match &model.reach {
            Reach::Remote(settings) => settings,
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
        assert_eq!(model.terms.identity, expected.terms.identity);
        assert_eq!(model.terms.retries, 1);
        assert!(model.terms.price.is_none());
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
        assert_eq!(model.terms.identity, Digest::of(&entry));
    }

    #[test]
    fn an_incomplete_model_is_refused_with_the_reason() {
        let configured = models("provider: command, unconfined: true, command: [agent]");

        for (typed, reason) in [
            ("openai", "expected text, found nothing"),
            ("openai_compatible/m", "a model needs `base_url`"),
            ("command/m", "unknown key `unconfined` in a model"),
        ] {
            let error = ModelConfig::ad_hoc(typed, &configured).unwrap_err();

            let expected =
                format!("`--model {typed}` does not say enough to reach a model: {reason}");
            assert_eq!(error.to_string(), expected);
        }
    }
}
