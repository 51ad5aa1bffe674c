//! Getting a model's key and secret headers from the environment.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Map, Value, json};
use stipule_engine::Gateway;
use stipule_engine::gateway::{GatewayError, Reply, Request};
use stipule_models::{KeyCommand, KeySource};
use stipule_plan::expression::Expression;
use stipule_source::{json, suggest};
use stipule_support::Redactor;

use crate::config::{Config, ModelConfig, from_environment, members};
use crate::env_file;
use crate::error::{Error, Result};

/// Returns nothing for a model that takes no key from a variable.
pub(super) fn key_in_environment(name: &str, model: &ModelConfig) -> Result<Option<KeySource>> {
    let Some(first) = model.key_variables.first() else {
        return Ok(None);
    };

    for variable in &model.key_variables {
        if let Some(value) = from_environment(variable) {
            return Ok(Some(KeySource::Variable {
                name: variable.clone(),
                value: value.into(),
            }));
        }
    }

    let variables = suggest::listed(&model.key_variables).replace(" and ", " or ");
    let message = format!(
        "the model `{name}` needs its API key in the environment variable {variables}, which is \
         not set"
    );
    Err(Error::not_configured(message).with_help(env_file::how_to_set(first)))
}

/// Returns the `vars` and `secrets` that the model's expressions see, and adds those secrets to its
/// redactor.
pub(super) fn scope(model: &ModelConfig, config: &Config, redactor: &Redactor) -> Value {
    let mut secrets = Map::new();
    for (name, _) in members(&model.entry, "secrets") {
        let value = from_environment(&name);
        if let Some(value) = &value {
            redactor.add(value);
        }
        secrets.insert(name, value.into());
    }
    json!({"vars": config.settings.vars["vars"], "secrets": secrets})
}

pub(super) fn secret_headers(
    name: &str,
    model: &ModelConfig,
    scope: &Value,
) -> Result<Vec<(String, String)>> {
    let mut headers = Vec::new();
    for (header, expression) in &model.secret_headers {
        headers.push((header.clone(), evaluate_text(name, expression, scope)?));
    }
    Ok(headers)
}

pub(super) fn key_command(
    name: &str,
    model: &ModelConfig,
    scope: &Value,
    timeout: Option<Duration>,
) -> Result<Option<KeySource>> {
    let Some(command) = &model.key_command else {
        return Ok(None);
    };

    let mut words = command
        .words
        .iter()
        .map(|word| evaluate_text(name, word, scope));
    let program = words.next().transpose()?.unwrap_or_default();
    let arguments = words.collect::<Result<_>>()?;
    Ok(Some(KeySource::Command(KeyCommand::new(
        program,
        arguments,
        command.folder.clone(),
        timeout,
    ))))
}

fn evaluate_text(name: &str, expression: &Expression, scope: &Value) -> Result<String> {
    // The evaluator's own words may quote a secret.
    let failed = |_| {
        Error::not_configured(format!(
            "the model `{name}` cannot evaluate the expression at {}",
            expression.span()
        ))
    };
    let value = expression.evaluate(scope).map_err(failed)?;
    Ok(json::to_text(&value).into_owned())
}

/// Passes the keys that a model's program has printed on to the redactor of a run's capabilities,
/// since a tool could come by them too.
pub(super) struct KeySharing {
    gateway: Arc<dyn Gateway>,
    model_redactor: Redactor,
    capability_redactor: Redactor,
}

impl KeySharing {
    pub(super) fn new(
        gateway: Arc<dyn Gateway>,
        model_redactor: &Redactor,
        capability_redactor: &Redactor,
    ) -> Self {
        capability_redactor.add_distinctive(model_redactor);
        Self {
            gateway,
            model_redactor: model_redactor.clone(),
            capability_redactor: capability_redactor.clone(),
        }
    }
}

#[async_trait]
impl Gateway for KeySharing {
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError> {
        let result = self.gateway.complete(request).await;
        self.capability_redactor
            .add_distinctive(&self.model_redactor);
        result
    }

    fn accepts(&self, media_type: &str) -> bool {
        self.gateway.accepts(media_type)
    }

    async fn probe(&self) -> Result<String, GatewayError> {
        self.gateway.probe().await
    }
}
