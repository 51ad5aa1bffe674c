//! Making gateways.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use secrecy::SecretString;
use serde_json::Value;
use stipule_capabilities::Agent;
use stipule_contracts::suggest;
use stipule_engine::{Gateway, Model};
use stipule_models::Remote;
use stipule_redaction::Redactor;

use super::{Adapters, require_variables, secrets};
use crate::config::{EmbeddedConfig, ModelConfig, Reach, from_environment as variable};
use crate::{Error, Project, Result};

const AGENT_TIMEOUT: Duration = Duration::from_secs(600);

/// Each model is made once for as long as its settings stay the same, so that all runs share its limits.
pub(crate) type SharedModels = Mutex<HashMap<String, SharedModel>>;

pub(crate) struct SharedModel {
    written: Value,
    redactor: Redactor,
    model: Arc<Model>,
}

impl Project {
    pub(crate) fn model(&self, name: &str, config: &ModelConfig, adapters: &Adapters<'_>) -> Result<Arc<Model>> {
        let mut shared = self.models.lock().unwrap_or_else(PoisonError::into_inner);
        let written = config.written.to_json();

        if let Some(known) = shared.get(name)
            && known.written == written
        {
            // The project may have gained secrets since this model was made.
            known.redactor.add_distinctive(&adapters.redactor);
            return Ok(Arc::clone(&known.model));
        }

        let redactor = redactor_for(config, adapters);
        let model = Arc::new(Model::new(self.gateway(name, config, adapters, &redactor)?, config.terms.clone()));
        shared.insert(name.to_owned(), SharedModel { written, redactor, model: Arc::clone(&model) });
        Ok(model)
    }

    fn gateway(
        &self,
        name: &str,
        config: &ModelConfig,
        adapters: &Adapters<'_>,
        redactor: &Redactor,
    ) -> Result<Arc<dyn Gateway>> {
        if let Some(gateway) = self.registered.gateways.get(name) {
            return Ok(redactor.seal_gateway(Arc::clone(gateway)));
        }

        let key = config.key_variables.iter().find_map(|key| Some((key.clone(), SecretString::from(variable(key)?))));
        if let (None, [first, ..]) = (&key, &config.key_variables[..]) {
            let variables = suggest::listed(&config.key_variables).replace(" and ", " or ");
            let message =
                format!("the model `{name}` needs its key in the environment variable {variables}, which is not set");
            return Err(Error::usage(message).help(format!("export {first}=…")));
        }
        match &config.reach {
            // It redacts by itself, since it also streams its text to observers.
            Reach::Remote(settings) => {
                Ok(Arc::new(Remote::new(settings.clone(), key, redactor.clone(), Arc::clone(&self.observer))))
            }
            Reach::Embedded(embedded) => {
                let gateway = self.embedded(config.requested(), embedded, key.map(|(_, key)| key))?;
                Ok(redactor.seal_gateway(gateway))
            }
            Reach::Command { program, timeout } => {
                require_variables(name, &config.written, adapters.config)?;
                Ok(redactor.seal_gateway(Arc::new(Agent {
                    program: program.clone(),
                    environment: Arc::clone(&adapters.environment),
                    timeout: timeout.unwrap_or(AGENT_TIMEOUT),
                })))
            }
            Reach::Registered => Err(super::registered::absent(name, "with_gateway")),
            Reach::Unreadable => Err(super::unreadable(name)),
        }
    }

    #[cfg(feature = "embedded")]
    fn embedded(&self, name: &str, model: &EmbeddedConfig, key: Option<SecretString>) -> Result<Arc<dyn Gateway>> {
        use stipule_embedded::{Embedded, Hub, Sampling, Weights, default_cache};

        let folder = match (name.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => self.root().join(name),
        };
        let weights = if folder.is_dir() {
            Weights::Folder(folder.canonicalize().unwrap_or(folder))
        } else if name.starts_with(['.', '/', '~']) || name.matches('/').count() != 1 {
            return Err(Error::usage(format!("there is no model folder `{}`", folder.display()))
                .help("`model` is a folder, or a Hugging Face repository such as `owner/name`"));
        } else {
            let endpoint = model.hub.as_ref().map(ToString::to_string).or_else(|| variable("HF_ENDPOINT"));
            let cache = variable("STIPULE_CACHE").map(Into::into).or_else(default_cache);
            // A project's file may name any address, and the user's token is meant for the user's own hub.
            let own_token = || variable("HF_TOKEN").filter(|_| model.hub.is_none()).map(SecretString::from);
            let hub = Hub {
                endpoint: endpoint.unwrap_or_else(|| "https://huggingface.co".to_owned()),
                token: key.or_else(own_token),
                cache: cache.ok_or_else(|| {
                    Error::usage("there is no folder to keep the model in").help("set `STIPULE_CACHE`")
                })?,
                retries: model.download_retries,
                observer: Arc::clone(&self.observer),
            };
            Weights::Repository { name: name.to_owned(), hub }
        };
        Ok(Arc::new(Embedded::new(
            weights,
            Sampling { max_tokens: model.max_tokens, temperature: model.temperature },
            Arc::clone(&self.observer),
        )))
    }

    #[cfg(not(feature = "embedded"))]
    fn embedded(&self, _: &str, _: &EmbeddedConfig, _: Option<SecretString>) -> Result<Arc<dyn Gateway>> {
        Err(Error::usage("this stipule was built without the embedded model")
            .help("build it with `--features embedded`"))
    }
}

fn redactor_for(model: &ModelConfig, adapters: &Adapters<'_>) -> Redactor {
    // An agent runs on this machine, where it can come by any secret.
    if matches!(model.reach, Reach::Command { .. }) {
        return adapters.redactor.clone();
    }

    let redactor = Redactor::default();
    secrets::add_model(&redactor, model);
    redactor.add_distinctive(&adapters.redactor);
    redactor
}
