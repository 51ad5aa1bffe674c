//! Calls a capability's adapter.

use std::time::Duration;

use serde_json::Value;
use stipule_plan::policy::{Contract, Port};
use tracing::{debug, warn};

use super::guard::{Guarded, PANIC_HINT, guard};
use super::{DEFAULT_CALL_TIMEOUT, Executor};
use crate::Path;
use crate::capability::{CallError, Envelope};

impl Executor {
    /// Makes the call that `port` permits. The envelope comes with the time that its step has left.
    pub(super) async fn call(
        &self,
        step: &Path,
        port: &Port,
        mut envelope: Envelope<'_>,
    ) -> Result<Value, CallError> {
        let capability = port.contract().name.as_str();
        let Some(binding) = self.capabilities.get(capability) else {
            warn!(%step, capability, "the capability has no adapter");
            return Err(CallError::NotApplied("it has no adapter".to_owned()));
        };

        let limit = match (binding.timeout, envelope.time_limit) {
            (Some(of_binding), Some(of_step)) => of_binding.min(of_step),
            (Some(limit), None) | (None, Some(limit)) => limit,
            (None, None) => DEFAULT_CALL_TIMEOUT,
        };
        envelope.time_limit = Some(limit);

        // The idempotency key is not logged, since a project may make it from the arguments.
        let is_write = envelope.idempotency_key.is_some();
        debug!(%step, capability, is_write, ?limit, "calling a capability");

        // The block puts the adapter's synchronous code under the guard too.
        let call = async { binding.adapter.call(port.args(), envelope).await };
        let result = into_result(guard(limit, call).await, limit);

        match &result {
            Ok(_) => debug!(%step, capability, "the call succeeded"),
            Err(error) => warn!(%step, capability, error = error_name(error), "the call failed"),
        }
        result
    }

    /// Asks an adapter how it would really use some arguments.
    pub(super) async fn resolve_args(
        &self,
        contract: &Contract,
        args: Value,
    ) -> Result<Value, CallError> {
        // An eval has no adapters.
        let Some(binding) = self.capabilities.get(&contract.name) else {
            return Ok(args);
        };
        let limit = binding.timeout.unwrap_or(DEFAULT_CALL_TIMEOUT);
        let resolve = async { binding.adapter.resolve(&args).await };
        into_result(guard(limit, resolve).await, limit)
    }
}

fn into_result(
    ending: Guarded<Result<Value, CallError>>,
    limit: Duration,
) -> Result<Value, CallError> {
    match ending {
        Guarded::Finished(result) => result,
        Guarded::Panicked => {
            let message = format!("its adapter panicked: {PANIC_HINT}");
            Err(CallError::Unknown(message))
        }
        Guarded::TimedOut => Err(CallError::TimedOut(limit)),
    }
}

/// Names an error for the diagnostic log, without its message.
fn error_name(error: &CallError) -> &'static str {
    match error {
        CallError::NotApplied(_) => "not_applied",
        CallError::Unknown(_) => "unknown_outcome",
        CallError::TimedOut(_) => "timed_out",
    }
}
