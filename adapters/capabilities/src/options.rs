//! Applies the settings that a capability can have whichever binding it has.

use std::sync::Arc;
use std::time::Duration;

use reqwest::StatusCode;
use serde_json::Value;
use stipule_contracts::Schema;
use stipule_engine::capability::Envelope;
use stipule_plan::policy::Contract;

use crate::file_values::{FileStore, is_file_schema, only_accepted_type};
use crate::outcome::HarmlessFailures;
use crate::wait_budget::WaitBudget;

/// The settings of a capability that do not depend on its kind of binding.
#[derive(Clone, Debug)]
pub struct CallOptions {
    /// The capability's schemas, and whether it writes.
    pub contract: Arc<Contract>,
    /// The failures that are known to have had no effect.
    pub harmless: HarmlessFailures,
    /// The format of the result. Without one, each binding decides by what it has received.
    pub output: Option<OutputFormat>,
    /// The time limit for a call, unless the engine gives another.
    pub timeout: Option<Duration>,
}

/// How to read what a call gives back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    /// The result must be JSON.
    Json,
    /// The result is a string, whatever it looks like.
    Text,
    /// The result is a file, whatever it holds.
    File,
}

impl CallOptions {
    /// Returns whether the result is one file, by `output` or else by the `output_schema`.
    pub(crate) fn returns_file(&self) -> bool {
        match self.output {
            Some(format) => format == OutputFormat::File,
            None => self.output_schema().is_some_and(is_file_schema),
        }
    }

    pub(crate) fn output_schema(&self) -> Option<&Schema> {
        self.contract.output_schema.as_ref()
    }

    /// Stores what a program has printed as a file.
    pub(crate) async fn store_printed(
        &self,
        stdout: Vec<u8>,
        store: FileStore<'_>,
    ) -> Result<Value, String> {
        let expected_type = self.output_schema().and_then(only_accepted_type);
        let added = store.add_with_extension("output", expected_type.as_deref(), stdout);
        Ok(added.await?.to_json())
    }

    /// Returns the time that a call which starts now has for waiting.
    pub(crate) fn wait_budget(&self, envelope: Envelope<'_>) -> WaitBudget {
        WaitBudget::new(envelope.time_limit.or(self.timeout))
    }

    /// Waits as a failed response's `Retry-After` asks. Returns whether the request is to be sent
    /// again.
    pub(crate) async fn wait_to_resend(
        &self,
        status: StatusCode,
        is_harmless: bool,
        retry_after: Option<Duration>,
        budget: &mut WaitBudget,
    ) -> bool {
        let Some(delay) = retry_after else {
            return false;
        };
        if !status.is_client_error() && !status.is_server_error() {
            return false;
        }

        if is_harmless || !self.contract.writes() {
            return budget.wait(delay).await;
        }
        // Only the engine may send again what may have been applied, since it records that. It must
        // not come too soon.
        if self.contract.idempotent {
            budget.wait(delay).await;
        }
        false
    }

    /// Settles a result that can be read in several ways, such as `42` in plain text.
    ///
    /// The preferred value stands, unless the `output_schema` rejects it and accepts one of the
    /// alternatives.
    pub(crate) fn choose_interpretation(
        &self,
        preferred: Value,
        alternatives: impl FnOnce() -> Vec<Value>,
    ) -> Value {
        let Some(schema) = &self.contract.output_schema else {
            return preferred;
        };
        if schema.validate(&preferred).is_ok() {
            return preferred;
        }
        alternatives()
            .into_iter()
            .find(|candidate| schema.validate(candidate).is_ok())
            .unwrap_or(preferred)
    }
}
