//! A capability behind a program: JSON in on standard input, JSON out on standard output.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use stipule_contracts::json;
use stipule_engine::Capability;
use stipule_engine::capability::CallError::{self, Unknown};
use stipule_engine::capability::Envelope;

use crate::outcome::failure;
use crate::process::Ended;
use crate::{Environment, HarmlessFailures, Program};

pub struct Command {
    pub program: Program,
    pub harmless: HarmlessFailures,
    pub environment: Arc<Environment>,
}

#[async_trait]
impl Capability for Command {
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError> {
        let Ended { status, printed, complaint } =
            self.program.run(&self.environment, args, envelope, &format!("{args}\n")).await?;
        let complaint = if complaint.is_empty() { complaint } else { format!(": {complaint}") };
        match status.code() {
            Some(0) => json::parse(&printed).map_err(|error| {
                Unknown(format!("it printed no JSON ({error}): {}", self.environment.quote(printed.as_bytes())))
            }),
            // A program can fail after it has done its work, as any uncaught exception shows.
            Some(code) => {
                let is_harmless = self.harmless.exit_codes.contains(&code);
                Err(failure(is_harmless, format!("it exited with status {code}{complaint}")))
            }
            None => Err(Unknown(format!("it was killed ({status}){complaint}"))),
        }
    }

    async fn probe(&self) -> Result<String, CallError> {
        self.program.find(&self.environment)
    }
}
