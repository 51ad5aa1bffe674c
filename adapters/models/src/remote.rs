//! Asks a model on a server for a turn, in any of the protocols.

use async_trait::async_trait;
use serde_json::Value;
use stipule_engine::Gateway;
use stipule_engine::gateway::{Finish, GatewayError, Reply, Request, Role};
use stipule_support::Redactor;

use crate::dialect::strip_placeholders;
use crate::endpoint::Endpoint;
use crate::failure::{Cause, RequestFailure};
use crate::files::{self, RequestBody};
use crate::key::KeySource;
use crate::probe::probe;
use crate::protocol::fields::items;
use crate::protocol::{self, GENERATED_ID_PREFIX, Protocol, native_turn};
use crate::rejected_schemas::RejectedSchemas;
use crate::settings::RemoteSettings;

/// The gateway to a model on a server. It redacts its replies, errors and deltas itself, and so
/// needs no sealing.
pub struct RemoteGateway {
    endpoint: Endpoint,
    protocol: &'static dyn Protocol,
    rejected_schemas: RejectedSchemas,
}

impl RemoteGateway {
    /// Makes a gateway, and adds the model's own secrets to `redactor`.
    pub fn new(settings: RemoteSettings, key: Option<KeySource>, redactor: Redactor) -> Self {
        let protocol = protocol::for_api(settings.api);
        let rejected_schemas = RejectedSchemas::known_for(&settings);
        Self {
            endpoint: Endpoint::new(settings, protocol, key, redactor),
            protocol,
            rejected_schemas,
        }
    }

    /// Takes a turn, or resumes the one that the request ends in if that is paused.
    async fn take_turn(&self, request: &Request) -> Result<Reply, GatewayError> {
        let settings = &self.endpoint.settings;

        let mut outgoing = files::within_limits(request, settings).await?;
        files::rename_file_keys(&mut outgoing, settings);

        let mut paused_turn = None;
        if let Some(last) = request.messages.last()
            && last.role == Role::Assistant
        {
            paused_turn = native_turn(last, settings);
            // If another model has paused, this one answers afresh.
            if paused_turn.is_none() {
                outgoing.to_mut().messages.pop();
            }
        }

        let mut response = match self.send(&outgoing).await {
            Ok(response) => response,
            Err(failure) => return spoiled_reply(failure),
        };
        if let Some(turn) = paused_turn {
            self.protocol.prepend_paused(&mut response, items(turn));
        }
        self.protocol.parse_reply(&response, settings)
    }

    /// Sends a request, and sends it again without its schema if the server rejects that.
    ///
    /// The instructions also hold the schema, and every answer is validated, so such a server is
    /// still of use.
    async fn send(&self, request: &Request) -> Result<Value, RequestFailure> {
        if self.rejected_schemas.covers(request) {
            let body = self.body_without_schema(request);
            return self.generate(&body, request).await;
        }

        let body = self.body(request);
        let failure = match self.generate(&body, request).await {
            Ok(response) => return Ok(response),
            Err(failure) => failure,
        };
        let Cause::Schema(scope) = failure.cause else {
            return Err(failure);
        };
        let without_schema = self.body_without_schema(request);
        if without_schema == body {
            return Err(failure);
        }

        // Only an answer proves that the schema was the cause.
        let response = self.generate(&without_schema, request).await?;
        tracing::debug!(
            ?scope,
            "the server rejects the answer's schema, which is left out from now on"
        );
        self.rejected_schemas.remember(scope, request);
        Ok(response)
    }

    async fn generate(&self, json: &Value, request: &Request) -> Result<Value, RequestFailure> {
        let body = RequestBody::new(json, &request.files)?;
        if !request.files.is_empty() {
            files::check_request_size(body.size(), &self.endpoint.settings)?;
        }
        self.endpoint.generate(&body, &request.context.deltas).await
    }

    fn body(&self, request: &Request) -> Value {
        let settings = &self.endpoint.settings;
        let mut body = self.protocol.request_body(request, settings);
        if let Some(extra) = &settings.extra_body {
            merge_patch(&mut body, extra);
        }
        body
    }

    fn body_without_schema(&self, request: &Request) -> Value {
        let mut request = request.clone();
        request.schema = None;
        self.body(&request)
    }
}

#[async_trait]
impl Gateway for RemoteGateway {
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError> {
        let mut reply = self
            .take_turn(request)
            .await
            .map_err(|error| self.endpoint.prefix_address(error))?;

        // A secret may have come in several parts.
        reply.text = self.endpoint.redact(&reply.text);

        generate_missing_ids(&mut reply, request.messages.len());
        files::restore_file_keys(&mut reply, request, &self.endpoint.settings);
        if self.endpoint.settings.has_strict_mode() {
            strip_reply_placeholders(&mut reply, request);
        }
        Ok(reply)
    }

    fn accepts(&self, media_type: &str) -> bool {
        let settings = &self.endpoint.settings;
        settings.file_features.cover(media_type) && files::api_takes(settings.api, media_type)
    }

    async fn probe(&self) -> Result<String, GatewayError> {
        match probe(&self.endpoint).await {
            Ok(finding) => Ok(format!("{} {finding}", self.endpoint.display_address())),
            Err(failure) => Err(self.endpoint.prefix_address(failure.error)),
        }
    }
}

/// Turns a failure back into a reply, if the server has only found fault with what the model wrote.
fn spoiled_reply(failure: RequestFailure) -> Result<Reply, GatewayError> {
    let Cause::Generation { code, text } = failure.cause else {
        return Err(failure.error);
    };
    Ok(Reply {
        text,
        finish: Finish::Withdrawn(code),
        ..Reply::default()
    })
}

fn generate_missing_ids(reply: &mut Reply, turn: usize) {
    for (index, call) in reply.tool_calls.iter_mut().enumerate() {
        if call.id.is_empty() {
            call.id = format!("{GENERATED_ID_PREFIX}{turn}_{index}");
        }
    }
}

/// Removes the nulls that strict mode has put into the answer and into the calls' arguments.
fn strip_reply_placeholders(reply: &mut Reply, request: &Request) {
    if let Some(schema) = &request.schema {
        strip_placeholders(&mut reply.text, schema.document());
    }
    for call in &mut reply.tool_calls {
        if let Some(tool) = request.tools.iter().find(|tool| tool.name == call.name) {
            strip_placeholders(&mut call.arguments, &tool.parameters);
        }
    }
}

/// Merges `patch` into `target`. As in JSON Merge Patch, a null removes a field.
fn merge_patch(target: &mut Value, patch: &Value) {
    if let Value::Object(fields) = target
        && let Value::Object(changes) = patch
    {
        for (name, value) in changes {
            if value.is_null() {
                fields.shift_remove(name);
            } else {
                merge_patch(fields.entry(name).or_insert(Value::Null), value);
            }
        }
    } else {
        *target = patch.clone();
    }
}
