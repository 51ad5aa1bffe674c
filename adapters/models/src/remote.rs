//! The gateway to a model on a server, in any of the protocols.

use std::borrow::Cow;

use async_trait::async_trait;
use serde_json::Value;
use stipule_engine::gateway::{Finish, GatewayError, Reply, Request, Role};
use stipule_engine::{Gateway, Observer};
use stipule_redaction::Redactor;

use crate::dialect::without_placeholders;
use crate::endpoint::Endpoint;
use crate::protocol::{self, Protocol, items, own_turn};
use crate::refusal::{Cause, Failure};
use crate::refused_schemas::RefusedSchemas;
use crate::{Key, Settings, probe};

pub struct Remote {
    endpoint: Endpoint,
    protocol: &'static dyn Protocol,
    refused_schemas: RefusedSchemas,
}

impl Remote {
    /// The model's own secrets are added to `redactor`.
    pub fn new(
        settings: Settings,
        key: Option<Key>,
        redactor: Redactor,
        observer: Observer,
    ) -> Self {
        let protocol = protocol::of(settings.api);
        let refused_schemas = RefusedSchemas::known_of(&settings);
        Self {
            endpoint: Endpoint::new(settings, protocol, key, redactor, observer),
            protocol,
            refused_schemas,
        }
    }

    async fn converse(&self, request: &Request) -> Result<Reply, GatewayError> {
        let settings = &self.endpoint.settings;

        let mut asked = Cow::Borrowed(request);
        let mut before_pause = None;
        if let Some(paused) = request.messages.last()
            && paused.role == Role::Assistant
        {
            before_pause = own_turn(paused, settings);
            // If another model has paused, this one answers afresh.
            if before_pause.is_none() {
                asked.to_mut().messages.pop();
            }
        }

        let mut whole = match self.ask(&asked).await {
            Ok(whole) => whole,
            Err(Failure {
                cause: Cause::Generation { code, text },
                ..
            }) => {
                return Ok(Reply {
                    text,
                    finish: Finish::Spoiled(code),
                    ..Reply::default()
                });
            }
            Err(failure) => return Err(failure.error),
        };
        if let Some(earlier) = before_pause {
            self.protocol.rejoin(&mut whole, items(earlier));
        }
        self.protocol.read(&whole, settings)
    }

    /// The instructions also hold the schema, and every answer is validated, so a server that
    /// refuses it is still of use.
    async fn ask(&self, request: &Request) -> Result<Value, Failure> {
        let without_schema = || {
            self.body(&Request {
                schema: None,
                ..request.clone()
            })
        };
        if self.refused_schemas.covers(request) {
            return self.endpoint.ask(&without_schema()).await;
        }

        let body = self.body(request);
        let failure = match self.endpoint.ask(&body).await {
            Ok(whole) => return Ok(whole),
            Err(failure) => failure,
        };
        let Cause::Schema(extent) = failure.cause else {
            return Err(failure);
        };
        let plainer = without_schema();
        if plainer == body {
            return Err(failure);
        }

        // Only an answer proves that the schema was the cause.
        let whole = self.endpoint.ask(&plainer).await?;
        self.refused_schemas.remember(extent, request);
        Ok(whole)
    }

    fn body(&self, request: &Request) -> Value {
        let settings = &self.endpoint.settings;
        let mut body = self.protocol.body(request, settings);
        if let Some(extra) = &settings.extra_body {
            merge(&mut body, extra);
        }
        body
    }
}

#[async_trait]
impl Gateway for Remote {
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError> {
        let mut reply = self
            .converse(request)
            .await
            .map_err(|error| self.endpoint.locate(error))?;

        // A secret may have come in several parts.
        reply.text = self.endpoint.redact(&reply.text);

        for (index, call) in reply.tool_calls.iter_mut().enumerate() {
            if call.id.is_empty() {
                call.id = format!("{}{}_{index}", protocol::MADE_UP_ID, request.messages.len());
            }
        }

        if self
            .endpoint
            .settings
            .dialect
            .is_some_and(|dialect| dialect.is_strict())
        {
            if let Some(schema) = &request.schema {
                without_placeholders(&mut reply.text, schema.document());
            }
            for call in &mut reply.tool_calls {
                if let Some(tool) = request.tools.iter().find(|tool| tool.name == call.name) {
                    without_placeholders(&mut call.arguments, &tool.parameters);
                }
            }
        }
        Ok(reply)
    }

    async fn probe(&self) -> Result<String, GatewayError> {
        let finding = probe::examine(&self.endpoint)
            .await
            .map_err(|failure| self.endpoint.locate(failure.error))?;
        Ok(format!("{} {finding}", self.endpoint.place()))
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
