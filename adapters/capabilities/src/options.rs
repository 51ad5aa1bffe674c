//! What a capability says about its calls, whichever binding it has.

use std::sync::Arc;
use std::time::Duration;

use reqwest::StatusCode;
use serde_json::Value;
use stipule_engine::capability::Envelope;
use stipule_plan::policy::Contract;

use crate::HarmlessFailures;
use crate::patience::Patience;

#[derive(Clone, Debug)]
pub struct CallOptions {
    pub contract: Arc<Contract>,
    pub harmless: HarmlessFailures,
    /// Without it, each binding decides by what it has received.
    pub output: Option<OutputFormat>,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    Json,
    Text,
}

impl CallOptions {
    /// Returns the time that a call which starts now has for waiting.
    pub(crate) fn patience(&self, envelope: Envelope<'_>) -> Patience {
        Patience::new(envelope.time_limit.or(self.timeout))
    }

    /// Waits as a failed answer's `Retry-After` asks. Says whether the request is to be sent again.
    pub(crate) async fn wait_to_resend(
        &self,
        status: StatusCode,
        is_harmless: bool,
        retry_after: Option<Duration>,
        patience: &mut Patience,
    ) -> bool {
        let Some(pause) = retry_after else {
            return false;
        };
        if !status.is_client_error() && !status.is_server_error() {
            return false;
        }

        if is_harmless || !self.contract.writes() {
            return patience.wait(pause).await;
        }
        // Only the engine may send again what may have been applied, since it records that. It must
        // not come too soon.
        if self.contract.idempotent {
            patience.wait(pause).await;
        }
        false
    }

    /// Settles an answer that can be read in several ways, such as `42` in plain text.
    ///
    /// The usual reading stands, unless the `output_schema` refuses it and accepts one of the
    /// others.
    pub(crate) fn choose_reading(
        &self,
        usual: Value,
        others: impl FnOnce() -> Vec<Value>,
    ) -> Value {
        let Some(schema) = &self.contract.output_schema else {
            return usual;
        };
        if schema.validate(&usual).is_ok() {
            return usual;
        }
        others()
            .into_iter()
            .find(|reading| schema.validate(reading).is_ok())
            .unwrap_or(usual)
    }
}
