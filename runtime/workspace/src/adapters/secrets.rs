//! Gathering a project's secrets from the environment.

use serde_json::{Map, Value};
use stipule_models::Url;
use stipule_support::Redactor;

use crate::config::{Config, GatewayConfig, ModelConfig, TokenConfig, from_environment, members};

/// Returns each `secrets.NAME` that a binding reads, and that is set.
pub(super) fn of_bindings(config: &Config) -> Map<String, Value> {
    let capabilities = config
        .capabilities
        .values()
        .map(|capability| &capability.entry);
    let servers = config.servers.values().map(|server| &server.entry);
    let models = config.models.values().map(|model| &model.entry);

    let mut secrets = Map::new();
    for written in capabilities.chain(servers).chain(models) {
        for (name, _) in members(written, "secrets") {
            if let Some(value) = from_environment(&name) {
                secrets.insert(name, value.into());
            }
        }
    }
    secrets
}

/// Returns a redactor of the secrets that no binding reads, but that a tool could still come by.
pub(super) fn redactor_of_keys(config: &Config) -> Redactor {
    let redactor = Redactor::default();

    for model in config.models.values() {
        add_model(&redactor, model);
    }

    for variable in config.backend.secret_variables() {
        if let Some(secret) = from_environment(variable) {
            redactor.add(&secret);
        }
    }

    for variable in webhook_variables(config) {
        if let Some(secret) = from_environment(&variable) {
            redactor.add(&secret);
        }
    }

    let operator = TokenConfig::operator(String::new());
    for token in config
        .tokens
        .iter()
        .chain([&operator])
        .filter_map(TokenConfig::secret)
    {
        redactor.add(&token);
    }
    redactor
}

/// Returns the variables with the keys of webhooks, and with the secret URLs of notices.
fn webhook_variables(config: &Config) -> Vec<String> {
    let mut variables = Vec::new();
    for trigger in &config.triggers {
        if let Some(webhook) = trigger.webhook() {
            variables.extend_from_slice(webhook.secret.variables());
        }
    }
    for destination in &config.notify.destinations {
        variables.extend(destination.secret_variables());
    }
    variables
}

pub(super) fn add_model(redactor: &Redactor, model: &ModelConfig) {
    for key in model
        .key_variables
        .iter()
        .filter_map(|name| from_environment(name))
    {
        redactor.add_key(&key);
    }

    match &model.gateway {
        GatewayConfig::Remote(settings) => settings.add_secrets_to(redactor),
        GatewayConfig::Embedded(embedded) => add_hub(redactor, embedded.hub.clone()),
        GatewayConfig::Command { .. } | GatewayConfig::Registered | GatewayConfig::Unreadable => {}
    }
}

fn add_hub(redactor: &Redactor, hub: Option<Url>) {
    if let Some(hub) = hub.or_else(|| from_environment("HF_ENDPOINT")?.parse().ok()) {
        redactor.add_credentials_of(&hub);
    }
    if let Some(token) = from_environment("HF_TOKEN") {
        redactor.add_key(&token);
    }
}
