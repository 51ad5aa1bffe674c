//! Making the gateway of a model from its settings.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde_json::Value;
use stipule_engine::{Gateway, Model};
use stipule_models::{CommandGateway, RemoteGateway};
use stipule_support::Redactor;

use super::context::{AdapterContext, has_mistakes, not_registered};
use super::credentials::{self, KeySharing};
#[cfg(feature = "embedded")]
use super::embedded::embedded_gateway;
use super::secrets;
use crate::config::{GatewayConfig, ModelConfig};
use crate::error::Result;

const DEFAULT_COMMAND_TIMEOUT: Duration = Duration::from_secs(600);

/// The gateways that a program has brought, by the names of their models.
pub(super) type RegisteredGateways = HashMap<String, Arc<dyn Gateway>>;

/// Keeps each model for as long as its settings stay the same, so that all runs share its limits.
#[derive(Default)]
pub(super) struct ModelCache(Mutex<HashMap<String, CachedModel>>);

struct CachedModel {
    /// The settings that it was made from.
    written: Value,
    redactor: Redactor,
    model: Arc<Model>,
}

impl ModelCache {
    /// Returns the model with this name, and makes it if it is new or its settings have changed.
    pub(super) fn get(
        &self,
        name: &str,
        config: &ModelConfig,
        context: &AdapterContext<'_>,
        registered: &RegisteredGateways,
    ) -> Result<Arc<Model>> {
        let mut cache = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let written = config.entry.to_json();
        if let Some(cached) = cache.get(name)
            && cached.written == written
        {
            // The project may have gained secrets since this model was made.
            cached.redactor.add_distinctive(&context.redactor);
            return Ok(cached.for_use_in(config, context));
        }

        let redactor = redactor_for(config, context);
        let gateway = match registered.get(name) {
            Some(gateway) => redactor.seal_gateway(Arc::clone(gateway)),
            None => make_gateway(name, config, context, &redactor)?,
        };
        let mut model = Model::new(gateway, config.params.clone());
        if let Some(price) = config.list_price() {
            model = model
                .with_list_price(move |tokens, reported, time| price.cost(tokens, reported, time));
        }

        let cached = CachedModel {
            written,
            redactor,
            model: Arc::new(model),
        };
        let model = cached.for_use_in(config, context);
        cache.insert(name.to_owned(), cached);
        Ok(model)
    }
}

impl CachedModel {
    /// A key that a program prints is known only later, and must then reach the context's redactor.
    fn for_use_in(&self, config: &ModelConfig, context: &AdapterContext<'_>) -> Arc<Model> {
        if config.key_command.is_none() {
            return Arc::clone(&self.model);
        }

        let inner = Arc::clone(&self.model.gateway);
        let gateway = KeySharing::new(inner, &self.redactor, &context.redactor);
        Arc::new(self.model.with_gateway(Arc::new(gateway)))
    }
}

fn make_gateway(
    name: &str,
    config: &ModelConfig,
    context: &AdapterContext<'_>,
    redactor: &Redactor,
) -> Result<Arc<dyn Gateway>> {
    let workspace = context.workspace;
    let key = credentials::key_in_environment(name, config)?;
    context.require_variables(name, &config.entry)?;

    match &config.gateway {
        GatewayConfig::Remote(settings) => {
            let scope = credentials::scope(config, workspace.config(), redactor);
            let mut settings = settings.clone();
            let secret_headers = credentials::secret_headers(name, config, &scope)?;
            settings.headers.extend(secret_headers);
            let key = credentials::key_command(name, config, &scope, settings.timeout)?.or(key);

            // It is not sealed, because it has to redact the text that it streams as well.
            Ok(Arc::new(RemoteGateway::new(
                settings,
                key,
                redactor.clone(),
            )))
        }
        GatewayConfig::Embedded(embedded) => {
            let gateway = embedded_gateway(workspace, config.requested(), embedded, key, redactor)?;
            Ok(redactor.seal_gateway(gateway))
        }
        GatewayConfig::Command { program, timeout } => {
            let program = program.bind(&context.environment);
            let timeout = timeout.unwrap_or(DEFAULT_COMMAND_TIMEOUT);
            let gateway = CommandGateway::new(program, redactor.clone(), timeout)
                .with_file_features(config.file_features());
            Ok(redactor.seal_gateway(Arc::new(gateway)))
        }
        GatewayConfig::Registered => Err(not_registered(name, "with_gateway")),
        GatewayConfig::Unreadable => Err(has_mistakes(name)),
    }
}

#[cfg(not(feature = "embedded"))]
fn embedded_gateway(
    _: &crate::workspace::Workspace,
    _: &str,
    _: &crate::config::EmbeddedConfig,
    _: Option<stipule_models::KeySource>,
    _: &Redactor,
) -> Result<Arc<dyn Gateway>> {
    let message = "this stipule was built without the embedded model";
    Err(crate::error::Error::not_configured(message)
        .with_help("build it with `--features embedded`"))
}

fn redactor_for(model: &ModelConfig, context: &AdapterContext<'_>) -> Redactor {
    // A `command` model runs on this machine, where it can come by any secret.
    if matches!(model.gateway, GatewayConfig::Command { .. }) {
        return context.redactor.clone();
    }

    let redactor = Redactor::default();
    secrets::add_model(&redactor, model);
    redactor.add_distinctive(&context.redactor);
    redactor
}
