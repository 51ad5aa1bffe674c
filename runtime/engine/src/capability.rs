//! The way to the world.

use async_trait::async_trait;
use serde_json::Value;

/// One way of reaching something. Its credentials stay inside it, and out of whatever it gives
/// back.
#[async_trait]
pub trait Capability: Send + Sync {
    /// Makes one call. It never sends a write again that may have been applied. Dropping the future
    /// abandons the call.
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError>;

    /// Returns the arguments as the call would really use them, such as a path with its links
    /// followed. Policy judges these. It is asked only if the contract has `resolves_arguments`,
    /// and changes nothing.
    async fn resolve(&self, args: &Value) -> Result<Value, CallError> {
        Ok(args.clone())
    }

    /// What the other side says of itself, for a model that is to call it.
    async fn describe(&self) -> Result<Description, CallError> {
        Ok(Description::default())
    }

    /// Finds out what it can about whether a call could be made, without making one. Says what it
    /// has found.
    async fn probe(&self) -> Result<String, CallError> {
        Ok("its settings are complete, and it was not called".to_owned())
    }
}

/// What goes with a call's arguments.
#[derive(Clone, Copy, Debug, Default)]
pub struct Envelope<'a> {
    /// Only a write has one.
    pub idempotency_key: Option<&'a str>,
    /// In the W3C's form, if the run is being traced.
    pub traceparent: Option<&'a str>,
    /// How long the call may take before it is abandoned.
    pub time_limit: Option<std::time::Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct Description {
    pub text: Option<String>,
    pub input_schema: Option<Value>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    /// It certainly had no effect.
    #[error("{0}")]
    NotApplied(String),
    /// It may have had its effect. When in doubt, an adapter says this.
    #[error("{0}")]
    Unknown(String),
    #[error("it did not end within {}", humantime::format_duration(*.0))]
    TimedOut(std::time::Duration),
}
