//! The gateway to a model on a server, in any of the protocols.

use async_trait::async_trait;
use secrecy::SecretString;
use serde_json::Value;
use stipule_contracts::suggest;
use stipule_engine::gateway::{GatewayError, Reply, Request, Role};
use stipule_engine::{Gateway, Observer};
use stipule_redaction::Redactor;

use crate::Settings;
use crate::dialect::without_placeholders;
use crate::endpoint::Endpoint;
use crate::protocol::{self, Protocol, items, own_turn, text};
use crate::settings::DEPLOYMENTS;

pub struct Remote {
    endpoint: Endpoint,
    protocol: &'static dyn Protocol,
}

impl Remote {
    /// `key` is the name of a variable, and its value. The model's own secrets are added to `redactor`.
    pub fn new(
        settings: Settings,
        key: Option<(String, SecretString)>,
        redactor: Redactor,
        observer: Observer,
    ) -> Self {
        let protocol = protocol::of(settings.api);
        Self { endpoint: Endpoint::new(settings, protocol, key, redactor, observer), protocol }
    }

    async fn converse(&self, request: &Request) -> Result<Reply, GatewayError> {
        let settings = &self.endpoint.settings;
        let paused =
            request.messages.last().filter(|last| last.role == Role::Assistant).map(|last| own_turn(last, settings));
        let mut body = match paused {
            // Another model has paused, and this one answers afresh.
            Some(None) => self.protocol.body(
                &Request { messages: request.messages[..request.messages.len() - 1].to_vec(), ..request.clone() },
                settings,
            ),
            _ => self.protocol.body(request, settings),
        };
        settings.extra_body.iter().for_each(|extra| merge(&mut body, extra));
        let mut whole = self.endpoint.post(&body).await?;
        paused.flatten().into_iter().for_each(|earlier| self.protocol.rejoin(&mut whole, items(earlier)));
        self.protocol.read(&whole, settings)
    }
}

#[async_trait]
impl Gateway for Remote {
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError> {
        let mut reply = self.converse(request).await.map_err(|error| self.endpoint.locate(error))?;
        // It may have come in several parts.
        reply.text = self.endpoint.redact(&reply.text);
        for (index, call) in reply.tool_calls.iter_mut().enumerate().filter(|(_, call)| call.id.is_empty()) {
            call.id = format!("{}{}_{index}", protocol::MADE_UP_ID, request.messages.len());
        }
        if self.endpoint.settings.dialect.is_some_and(|dialect| dialect.is_strict()) {
            request.schema.iter().for_each(|schema| without_placeholders(&mut reply.text, schema.document()));
            for call in &mut reply.tool_calls {
                let tool = request.tools.iter().filter(|tool| tool.name == call.name);
                tool.for_each(|tool| without_placeholders(&mut call.arguments, &tool.parameters));
            }
        }
        Ok(reply)
    }

    /// A list may come in pages and leave aliases out, so a model that is not on it is also asked for by name.
    async fn probe(&self) -> Result<String, GatewayError> {
        let model = self.endpoint.settings.model.trim_start_matches("models/");
        let listed = self.endpoint.get(&["models"]).await.map_err(|error| self.endpoint.locate(error))?;
        if self.endpoint.settings.base_url.path().contains(DEPLOYMENTS) {
            return Ok(format!(
                "{} takes the key; only a request can show that the deployment is there",
                self.endpoint.place()
            ));
        }
        if let [only] = items(&listed["data"])
            && only["owned_by"] == "llamacpp"
        {
            return Ok(format!("{} answers, with `{}` whatever the name", self.endpoint.place(), text(&only["id"])));
        }
        let entries = items(&listed["data"]).iter().chain(items(&listed["models"]));
        let names =
            entries.flat_map(|entry| [text(&entry["id"]), text(&entry["name"])]).filter(|name| !name.is_empty());
        let mut names: Vec<_> = names.map(|name| name.trim_start_matches("models/")).collect();
        names.dedup();
        let is_named = |found: Value| found["id"].is_string() || found["name"].is_string();
        if names.iter().any(|name| [*name, name.trim_end_matches(":latest")].contains(&model))
            || self.endpoint.get(&["models", model]).await.is_ok_and(is_named)
        {
            return Ok(format!("{} answers, and has `{model}`", self.endpoint.place()));
        }
        let advice = suggest::advice(model, names).unwrap_or_else(|| "it lists none".to_owned());
        Err(self.endpoint.locate(GatewayError::mistaken(format!("does not list `{model}`; check `model`: {advice}"))))
    }
}

/// As JSON Merge Patch does: a null takes a field out.
fn merge(body: &mut Value, extra: &Value) {
    match (body, extra) {
        (Value::Object(body), Value::Object(extra)) => {
            for (name, value) in extra {
                match value {
                    Value::Null => _ = body.shift_remove(name),
                    _ => merge(body.entry(name).or_insert(Value::Null), value),
                }
            }
        }
        (body, extra) => *body = extra.clone(),
    }
}
