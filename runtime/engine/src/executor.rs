//! Performing one effect.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stipule_plan::policy::{Contract, Port};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::capability::{CallError, Description};
use crate::gateway::{Reply, Request, Tokens, Tool};
use crate::{Capability, Effect, Failure, FailureKind, Gateway, Signal, Timestamp};

const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// The adapters that a plan's effects go through, by their names in the project.
#[derive(Default)]
pub struct Executor {
    pub models: HashMap<String, Arc<Model>>,
    pub capabilities: HashMap<String, Binding>,
}

pub struct Model {
    gateway: Box<dyn Gateway>,
    price: Option<Price>,
    /// Shared by every run that uses this model.
    slots: Semaphore,
}

#[derive(Clone)]
pub struct Binding {
    pub adapter: Arc<dyn Capability>,
    pub timeout: Option<Duration>,
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, Default)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
}

impl Price {
    fn of(self, tokens: Tokens) -> f64 {
        let fresh = tokens.input.saturating_sub(tokens.cache_read);
        (fresh as f64 * self.input + tokens.cache_read as f64 * self.cache_read + tokens.output as f64 * self.output)
            / 1e6
    }
}

impl Model {
    pub fn new(gateway: Box<dyn Gateway>, price: Option<Price>, concurrency: usize) -> Self {
        Self { gateway, price, slots: Semaphore::new(concurrency) }
    }
}

impl Executor {
    pub(crate) async fn perform(self: Arc<Self>, effect: Effect) -> Signal {
        let left = |deadline: Timestamp| deadline.since(Timestamp::now());
        match effect {
            Effect::Turn { path, model, request, tools, deadline } => {
                let late =
                    |_| Err(Failure::new(FailureKind::Timeout, "the model did not answer within the step's `timeout`"));
                let turn = timeout(deadline.map_or(Duration::MAX, left), self.turn(&model.name, request, &tools));
                Signal::Answered { path, answer: turn.await.unwrap_or_else(late) }
            }
            Effect::Call { path, port, idempotency_key, deadline } => {
                Signal::Called { path, result: self.call(&port, idempotency_key.as_deref(), deadline.map(left)).await }
            }
            Effect::Wake { path, at } => {
                sleep(left(at)).await;
                Signal::Woke { path, at }
            }
        }
    }

    async fn turn(
        &self,
        name: &str,
        mut request: Request,
        tools: &[(Arc<Contract>, Vec<String>)],
    ) -> Result<(Reply, Option<f64>), Failure> {
        let model = self
            .models
            .get(name)
            .ok_or_else(|| Failure::new(FailureKind::Provider, format!("the model `{name}` has no gateway")))?;
        for (contract, pinned) in tools {
            let unusable = |error| {
                Failure::new(
                    FailureKind::Capability,
                    format!("`{}` cannot be offered as a tool: {error}", contract.name),
                )
            };
            request.tools.push(self.tool(contract, pinned).await.map_err(unusable)?);
        }
        let _slot = model.slots.acquire().await;
        let reply = model.gateway.complete(&request).await?;
        let cost = model.price.zip(reply.tokens).map(|(price, tokens)| price.of(tokens));
        Ok((reply, cost))
    }

    /// What the project says of a capability comes before what the capability says of itself.
    async fn tool(&self, contract: &Contract, pinned: &[String]) -> Result<Tool, CallError> {
        let told = match &contract.input_schema {
            Some(schema) => Description { text: None, input_schema: Some(schema.document().clone()) },
            None => {
                let described = timeout(DEFAULT_CALL_TIMEOUT, self.binding(&contract.name)?.adapter.describe());
                described.await.map_err(|_| CallError::TimedOut(DEFAULT_CALL_TIMEOUT))??
            }
        };
        let parameters =
            without(told.input_schema.filter(Value::is_object).unwrap_or_else(|| json!({"type": "object"})), pinned);
        Ok(Tool { name: contract.tool_name(), description: contract.description.clone().or(told.text), parameters })
    }

    async fn call(&self, port: &Port, key: Option<&str>, time_left: Option<Duration>) -> Result<Value, CallError> {
        let binding = self.binding(&port.contract().name)?;
        let limit = binding.timeout.into_iter().chain(time_left).min().unwrap_or(DEFAULT_CALL_TIMEOUT);
        timeout(limit, binding.adapter.call(port.args(), key)).await.unwrap_or(Err(CallError::TimedOut(limit)))
    }

    fn binding(&self, name: &str) -> Result<&Binding, CallError> {
        self.capabilities.get(name).ok_or_else(|| CallError::NotApplied("it has no adapter".to_owned()))
    }
}

/// A schema of arguments, less those that the runtime fills in.
fn without(mut schema: Value, pinned: &[String]) -> Value {
    // Providers want the properties at the top.
    let target =
        schema["$ref"].as_str().and_then(|target| schema.pointer(target.strip_prefix('#')?)?.as_object().cloned());
    if let Some((object, target)) = schema.as_object_mut().zip(target) {
        object.shift_remove("$ref");
        object.extend(target);
    }
    fn strip(schema: &mut Value, pinned: &[String]) {
        for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
            match (keyword.as_str(), value) {
                ("properties", Value::Object(properties)) => properties.retain(|name, _| !pinned.contains(name)),
                ("required", Value::Array(names)) => names.retain(|name| !pinned.iter().any(|pin| name == pin)),
                ("allOf" | "anyOf" | "oneOf", Value::Array(parts)) => {
                    parts.iter_mut().for_each(|part| strip(part, pinned))
                }
                _ => {}
            }
        }
    }
    strip(&mut schema, pinned);
    schema
}
