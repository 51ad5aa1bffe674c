//! The trait that an adapter implements to let workflows call the outside world.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use stipule_plan::policy::PathPolicy;

use crate::files::CallFiles;
use crate::skill_context::SkillContext;

/// An adapter for something that a step or a model can call.
///
/// An adapter keeps its credentials to itself, and out of everything that it returns.
#[async_trait]
pub trait Capability: Send + Sync {
    /// Makes one call. It must never resend a write that may have been applied. Dropping the future
    /// abandons the call.
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError>;

    /// Returns the arguments as the call would really use them, such as a path with its links
    /// followed. Policy is evaluated on these.
    ///
    /// The engine calls this only if the contract has `resolves_arguments`. It must change nothing.
    async fn resolve(&self, args: &Value) -> Result<Value, CallError> {
        Ok(args.clone())
    }

    /// Returns the service's own description of the capability, for a model that is to call it.
    async fn describe(&self) -> Result<Description, CallError> {
        Ok(Description::default())
    }

    /// Checks as far as possible whether a call could be made, without making one. Returns what it
    /// has found.
    async fn probe(&self) -> Result<String, CallError> {
        Ok("its settings are complete (no call was made)".to_owned())
    }

    /// Returns what the user can do when [`Self::probe`] fails, if the adapter knows.
    fn probe_advice(&self) -> Option<&'static str> {
        None
    }
}

/// The metadata that goes with a call's arguments.
#[derive(Clone, Copy, Debug, Default)]
pub struct Envelope<'a> {
    /// The key that is the same each time this write is sent. A read has none.
    pub idempotency_key: Option<&'a str>,
    /// The call's W3C `traceparent`, if the run is being traced.
    pub traceparent: Option<&'a str>,
    /// How long the call may take before it is abandoned.
    pub time_limit: Option<Duration>,
    /// Opens the files in the arguments, and stores those for the result.
    pub files: Option<&'a CallFiles>,
    /// The skills of the step that makes the call. Only the runtime's own adapters get them.
    #[doc(hidden)]
    pub skills: Option<&'a SkillContext>,
    /// What policy says of the paths that a `files` call touches beyond its `args.path`.
    #[doc(hidden)]
    pub path_policy: Option<&'a PathPolicy>,
}

/// A service's own description of a capability.
#[derive(Clone, Debug, Default)]
pub struct Description {
    /// What the capability does.
    pub text: Option<String>,
    /// The JSON Schema of its arguments.
    pub input_schema: Option<Value>,
}

/// The reason why a call failed, which also says whether the call may have had its effect.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    /// The call certainly had no effect.
    #[error("{0}")]
    NotApplied(String),
    /// The call may have had its effect. An adapter that is not sure returns this.
    #[error("{0}")]
    Unknown(String),
    /// The call was abandoned after this time, and may have had its effect.
    #[error("it did not finish within {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
}
