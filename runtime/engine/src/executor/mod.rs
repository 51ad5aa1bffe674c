//! Performing one effect.

mod meter;
mod model;
mod price;
mod turn;

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value, json};
use stipule_contracts::schema::unfolded;
use stipule_plan::policy::{Contract, Port};
use tokio::time::{sleep, timeout};

use self::meter::Meter;
pub use self::model::{Model, ModelTerms};
pub use self::price::{Price, Rates};
use crate::capability::{CallError, Description, Envelope};
use crate::gateway::Tool;
use crate::{
    Answered, Capability, Effect, Failure, FailureKind, Observer, Signal, Store, Timestamp, Turn,
};

const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// The adapters that a plan's effects go through, by their names in the project.
#[derive(Default)]
pub struct Executor {
    pub models: HashMap<String, Arc<Model>>,
    pub capabilities: HashMap<String, Binding>,
}

#[derive(Clone)]
pub struct Binding {
    pub adapter: Arc<dyn Capability>,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub observer: &'a Observer,
    pub cache: Option<&'a dyn Store>,
}

impl Executor {
    pub(crate) async fn perform(
        &self,
        effect: Effect,
        traceparent: Option<String>,
        setting: Setting<'_>,
    ) -> Signal {
        match effect {
            Effect::Turn(turn) => {
                let path = turn.path.clone();
                let meter = Meter::new(turn.allowance);
                let answer = self.turn_in_time(*turn, &meter, setting).await;
                Signal::Answered {
                    path,
                    answer,
                    lost: meter.lost(),
                }
            }
            Effect::Call {
                path,
                port,
                idempotency_key,
                deadline,
            } => {
                let envelope = Envelope {
                    idempotency_key: idempotency_key.as_deref(),
                    traceparent: traceparent.as_deref(),
                    time_limit: None,
                };
                Signal::Called {
                    path,
                    result: self.call(&port, envelope, deadline.map(time_until)).await,
                }
            }
            Effect::Resolve {
                path,
                contract,
                args,
            } => Signal::Resolved {
                path,
                args: self.resolve(&contract, args).await,
            },
            Effect::Wake { path, at } => {
                sleep(time_until(at)).await;
                Signal::Woke { path, at }
            }
        }
    }

    async fn turn_in_time(
        &self,
        turn: Turn,
        meter: &Meter,
        setting: Setting<'_>,
    ) -> Result<Answered, Failure> {
        let mut models = turn
            .models
            .iter()
            .filter_map(|id| self.models.get(&id.name));
        let is_paced = models.any(|model| model.terms.requests_per_minute.is_some());
        let limit = turn.deadline.map_or(Duration::MAX, time_until);

        match timeout(limit, catching_panics(self.turn(turn, meter, setting))).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(panic)) => Err(Failure::new(
                FailureKind::Provider,
                format!("the model's gateway panicked: {panic}"),
            )),
            Err(_) => {
                let queue = if is_paced {
                    ", which includes the wait for its turn under `requests_per_minute`"
                } else {
                    ""
                };
                let message =
                    format!("the model did not answer within the step's `timeout`{queue}");
                Err(Failure::new(FailureKind::Timeout, message))
            }
        }
    }

    /// What the project says of a capability comes before what the capability says of itself.
    async fn tool(&self, contract: &Contract, pinned: &[String]) -> Result<Tool, CallError> {
        let told = match (
            &contract.input_schema,
            self.capabilities.get(&contract.name),
        ) {
            (Some(schema), _) => Description {
                text: None,
                input_schema: Some(schema.document().clone()),
            },
            (None, Some(binding)) => {
                let described = timeout(DEFAULT_CALL_TIMEOUT, binding.adapter.describe());
                described
                    .await
                    .map_err(|_| CallError::TimedOut(DEFAULT_CALL_TIMEOUT))??
            }
            // An eval has no adapters.
            (None, None) => Description::default(),
        };
        let parameters = without(
            told.input_schema
                .filter(Value::is_object)
                .unwrap_or_else(|| json!({"type": "object"})),
            pinned,
        );
        Ok(Tool {
            name: contract.tool_name(),
            description: contract.description.clone().or(told.text),
            parameters,
        })
    }

    async fn call(
        &self,
        port: &Port,
        envelope: Envelope<'_>,
        time_left: Option<Duration>,
    ) -> Result<Value, CallError> {
        let binding = self.binding(&port.contract().name)?;
        let limit = binding
            .timeout
            .into_iter()
            .chain(time_left)
            .min()
            .unwrap_or(DEFAULT_CALL_TIMEOUT);
        let envelope = Envelope {
            time_limit: Some(limit),
            ..envelope
        };
        within(limit, async {
            binding.adapter.call(port.args(), envelope).await
        })
        .await
    }

    async fn resolve(&self, contract: &Contract, args: Value) -> Result<Value, CallError> {
        // An eval has no adapters.
        let Some(binding) = self.capabilities.get(&contract.name) else {
            return Ok(args);
        };
        let limit = binding.timeout.unwrap_or(DEFAULT_CALL_TIMEOUT);
        within(limit, async { binding.adapter.resolve(&args).await }).await
    }

    fn binding(&self, name: &str) -> Result<&Binding, CallError> {
        self.capabilities
            .get(name)
            .ok_or_else(|| CallError::NotApplied("it has no adapter".to_owned()))
    }
}

fn time_until(deadline: Timestamp) -> Duration {
    deadline.since(Timestamp::now())
}

async fn within(
    limit: Duration,
    call: impl Future<Output = Result<Value, CallError>>,
) -> Result<Value, CallError> {
    match timeout(limit, catching_panics(call)).await {
        Ok(Ok(result)) => result,
        Ok(Err(panic)) => Err(CallError::Unknown(format!("its adapter panicked: {panic}"))),
        Err(_) => Err(CallError::TimedOut(limit)),
    }
}

/// An adapter's panic must fail its own step. If it ended the driver, the next one would meet it
/// again.
async fn catching_panics<T>(work: impl Future<Output = T>) -> Result<T, &'static str> {
    // The panic's own words may hold a secret, and have been printed already.
    AssertUnwindSafe(work)
        .catch_unwind()
        .await
        .map_err(|_| "see the standard error of the process that ran it")
}

/// A schema of arguments, less those that the runtime fills in.
fn without(schema: Value, pinned: &[String]) -> Value {
    let mut schema = unfolded(schema);
    fn strip(schema: &mut Value, pinned: &[String]) {
        for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
            match (keyword.as_str(), value) {
                ("properties", Value::Object(properties)) => {
                    properties.retain(|name, _| !pinned.contains(name))
                }
                ("required", Value::Array(names)) => {
                    names.retain(|name| !pinned.iter().any(|pin| name == pin))
                }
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
