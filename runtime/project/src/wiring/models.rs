//! Making gateways.

mod credentials;
#[cfg(feature = "embedded")]
mod embedded;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde_json::Value;
use stipule_capabilities::Agent;
use stipule_engine::{Gateway, Model};
use stipule_models::Remote;
use stipule_redaction::Redactor;

use self::credentials::KeySharing;
use super::{Adapters, require_variables, secrets};
use crate::config::{ModelConfig, Reach};
use crate::{Project, Result};

const AGENT_TIMEOUT: Duration = Duration::from_secs(600);

/// Each model is made once for as long as its settings stay the same, so that all runs share its
/// limits.
pub(crate) type SharedModels = Mutex<HashMap<String, SharedModel>>;

pub(crate) struct SharedModel {
    written: Value,
    redactor: Redactor,
    model: Arc<Model>,
}

impl SharedModel {
    fn for_use_with(&self, config: &ModelConfig, adapters: &Adapters<'_>) -> Arc<Model> {
        if config.key_command.is_none() {
            return Arc::clone(&self.model);
        }

        let gateway = KeySharing::new(
            Arc::clone(&self.model.gateway),
            &self.redactor,
            &adapters.redactor,
        );
        Arc::new(self.model.behind(Arc::new(gateway)))
    }
}

impl Project {
    pub(crate) fn model(
        &self,
        name: &str,
        config: &ModelConfig,
        adapters: &Adapters<'_>,
    ) -> Result<Arc<Model>> {
        let mut shared = self.models.lock().unwrap_or_else(PoisonError::into_inner);
        let written = config.written.to_json();

        if let Some(known) = shared.get(name)
            && known.written == written
        {
            // The project may have gained secrets since this model was made.
            known.redactor.add_distinctive(&adapters.redactor);
            return Ok(known.for_use_with(config, adapters));
        }

        let redactor = redactor_for(config, adapters);
        let mut model = Model::new(
            self.gateway(name, config, adapters, &redactor)?,
            config.terms.clone(),
        );
        if let Some(list_price) = config.list_price() {
            model = model.with_list_price(move |tokens, reported, time| {
                list_price.cost(tokens, reported, time)
            });
        }

        let made = SharedModel {
            written,
            redactor,
            model: Arc::new(model),
        };
        let model = made.for_use_with(config, adapters);
        shared.insert(name.to_owned(), made);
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

        let key = credentials::key_in_environment(name, config)?;
        require_variables(name, &config.written, adapters.config)?;

        match &config.reach {
            Reach::Remote(settings) => {
                let scope = credentials::scope(config, adapters.config, redactor);
                let mut settings = settings.clone();
                settings
                    .headers
                    .extend(credentials::secret_headers(name, config, &scope)?);
                let key = credentials::key_command(name, config, &scope, settings.timeout)?.or(key);

                // It redacts by itself, since it also streams its text to observers.
                Ok(Arc::new(Remote::new(
                    settings,
                    key,
                    redactor.clone(),
                    Arc::clone(&self.observer),
                )))
            }
            Reach::Embedded(embedded) => Ok(redactor.seal_gateway(self.embedded(
                config.requested(),
                embedded,
                key,
                redactor,
            )?)),
            Reach::Command { program, timeout } => Ok(redactor.seal_gateway(Arc::new(Agent {
                program: program.clone(),
                environment: Arc::clone(&adapters.environment),
                timeout: timeout.unwrap_or(AGENT_TIMEOUT),
            }))),
            Reach::Registered => Err(super::registered::absent(name, "with_gateway")),
            Reach::Unreadable => Err(super::unreadable(name)),
        }
    }

    #[cfg(not(feature = "embedded"))]
    fn embedded(
        &self,
        _: &str,
        _: &crate::config::EmbeddedConfig,
        _: Option<stipule_models::Key>,
        _: &Redactor,
    ) -> Result<Arc<dyn Gateway>> {
        Err(
            crate::Error::usage("this stipule was built without the embedded model")
                .help("build it with `--features embedded`"),
        )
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
