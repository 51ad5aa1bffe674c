//! Getting a model's key and secret headers from the environment.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Map, Value, json};
use stipule_contracts::{json, suggest};
use stipule_engine::Gateway;
use stipule_engine::gateway::{GatewayError, Reply, Request};
use stipule_models::{Key, KeyCommand};
use stipule_plan::expression::Expression;
use stipule_redaction::Redactor;

use crate::config::{Config, ModelConfig, from_environment, members};
use crate::{Error, Result};

/// Returns nothing for a model that takes no key from a variable.
pub(super) fn key_in_environment(name: &str, model: &ModelConfig) -> Result<Option<Key>> {
    let Some(first) = model.key_variables.first() else {
        return Ok(None);
    };

    for variable in &model.key_variables {
        if let Some(value) = from_environment(variable) {
            return Ok(Some(Key::Variable {
                name: variable.clone(),
                value: value.into(),
            }));
        }
    }

    let variables = suggest::listed(&model.key_variables).replace(" and ", " or ");
    let message = format!(
        "the model `{name}` needs its key in the environment variable {variables}, which is not set"
    );
    Err(Error::usage(message).help(format!("export {first}=…")))
}

/// Returns the `vars` and `secrets` that the model's expressions see, and adds those secrets to its
/// redactor.
pub(super) fn scope(model: &ModelConfig, config: &Config, redactor: &Redactor) -> Value {
    let mut secrets = Map::new();
    for (name, _) in members(&model.written, "secrets") {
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
        headers.push((header.clone(), spell(name, expression, scope)?));
    }
    Ok(headers)
}

pub(super) fn key_command(
    name: &str,
    model: &ModelConfig,
    scope: &Value,
    timeout: Option<Duration>,
) -> Result<Option<Key>> {
    let Some(command) = &model.key_command else {
        return Ok(None);
    };

    let mut words = command.words.iter().map(|word| spell(name, word, scope));
    let program = words.next().transpose()?.unwrap_or_default();
    let arguments = words.collect::<Result<_>>()?;
    Ok(Some(Key::Command(KeyCommand::new(
        program,
        arguments,
        command.folder.clone(),
        timeout,
    ))))
}

fn spell(name: &str, expression: &Expression, scope: &Value) -> Result<String> {
    // The evaluator's own words may quote a secret.
    let failed = |_| {
        Error::usage(format!(
            "the model `{name}` cannot evaluate the expression at {}",
            expression.span()
        ))
    };
    let value = expression.evaluate(scope).map_err(failed)?;
    Ok(json::to_text(&value).into_owned())
}

/// Tells a run's capabilities of the keys that a model's program has printed, since a tool could
/// come by them too.
pub(super) struct KeySharing {
    gateway: Arc<dyn Gateway>,
    of_model: Redactor,
    of_capabilities: Redactor,
}

impl KeySharing {
    pub(super) fn new(
        gateway: Arc<dyn Gateway>,
        of_model: &Redactor,
        of_capabilities: &Redactor,
    ) -> Self {
        of_capabilities.add_distinctive(of_model);
        Self {
            gateway,
            of_model: of_model.clone(),
            of_capabilities: of_capabilities.clone(),
        }
    }
}

#[async_trait]
impl Gateway for KeySharing {
    async fn complete(&self, request: &Request) -> std::result::Result<Reply, GatewayError> {
        let result = self.gateway.complete(request).await;
        self.of_capabilities.add_distinctive(&self.of_model);
        result
    }

    async fn probe(&self) -> std::result::Result<String, GatewayError> {
        self.gateway.probe().await
    }
}
