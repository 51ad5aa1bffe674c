//! Wraps adapters so that no secret comes back from them, whatever the other side echoes.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use stipule_engine::capability::{CallError, Description, Envelope};
use stipule_engine::gateway::{Finish, GatewayError, Reply, Request};
use stipule_engine::{Capability, Gateway};

use super::Redactor;

impl Redactor {
    /// Wraps a capability, so that its results and errors are redacted.
    pub fn seal_capability(&self, adapter: Arc<dyn Capability>) -> Arc<dyn Capability> {
        Arc::new(SealedCapability {
            adapter,
            redactor: self.clone(),
        })
    }

    /// Wraps a gateway, so that its replies and errors are redacted.
    ///
    /// Deltas go straight to the request's sink, so a gateway that could echo a secret in one must
    /// redact it itself.
    pub fn seal_gateway(&self, gateway: Arc<dyn Gateway>) -> Arc<dyn Gateway> {
        Arc::new(SealedGateway {
            gateway,
            redactor: self.clone(),
        })
    }
}

struct SealedCapability {
    adapter: Arc<dyn Capability>,
    redactor: Redactor,
}

impl SealedCapability {
    fn redact_error(&self, mut error: CallError) -> CallError {
        match &mut error {
            CallError::NotApplied(message) | CallError::Unknown(message) => {
                *message = self.redactor.redact(message)
            }
            CallError::TimedOut(_) => {}
        }
        error
    }
}

#[async_trait]
impl Capability for SealedCapability {
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError> {
        let result = self
            .adapter
            .call(args, envelope)
            .await
            .map_err(|error| self.redact_error(error))?;
        Ok(self.redactor.redact_value(result))
    }

    /// The arguments are the caller's own, and are what will be sent, so they are not redacted.
    async fn resolve(&self, args: &Value) -> Result<Value, CallError> {
        self.adapter
            .resolve(args)
            .await
            .map_err(|error| self.redact_error(error))
    }

    async fn describe(&self) -> Result<Description, CallError> {
        let description = self
            .adapter
            .describe()
            .await
            .map_err(|error| self.redact_error(error))?;
        Ok(Description {
            text: description.text.map(|text| self.redactor.redact(&text)),
            input_schema: description
                .input_schema
                .map(|schema| self.redactor.redact_value(schema)),
        })
    }

    async fn probe(&self) -> Result<String, CallError> {
        let finding = self
            .adapter
            .probe()
            .await
            .map_err(|error| self.redact_error(error))?;
        Ok(self.redactor.redact(&finding))
    }

    fn probe_advice(&self) -> Option<&'static str> {
        self.adapter.probe_advice()
    }
}

struct SealedGateway {
    gateway: Arc<dyn Gateway>,
    redactor: Redactor,
}

impl SealedGateway {
    fn redact(&self, text: &mut String) {
        *text = self.redactor.redact(text);
    }

    fn redact_error(&self, mut error: GatewayError) -> GatewayError {
        self.redact(&mut error.message);
        if let Some(advice) = &mut error.advice {
            self.redact(advice);
        }
        error
    }
}

#[async_trait]
impl Gateway for SealedGateway {
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError> {
        let mut reply = self
            .gateway
            .complete(request)
            .await
            .map_err(|error| self.redact_error(error))?;

        self.redact(&mut reply.text);
        for call in &mut reply.tool_calls {
            self.redact(&mut call.id);
            self.redact(&mut call.name);
            self.redact(&mut call.arguments);
        }
        if let Some(model) = &mut reply.model {
            self.redact(model);
        }
        if let Finish::Withdrawn(reason) = &mut reply.finish {
            self.redact(reason);
        }
        if let Some(native) = &mut reply.native {
            native.turn = self.redactor.redact_value(native.turn.take());
        }
        Ok(reply)
    }

    fn accepts(&self, media_type: &str) -> bool {
        self.gateway.accepts(media_type)
    }

    async fn probe(&self) -> Result<String, GatewayError> {
        let finding = self
            .gateway
            .probe()
            .await
            .map_err(|error| self.redact_error(error))?;
        Ok(self.redactor.redact(&finding))
    }
}
