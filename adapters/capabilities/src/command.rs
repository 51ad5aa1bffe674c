//! A capability behind a program: JSON in on standard input, and JSON or text out on standard
//! output.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use stipule_contracts::json;
use stipule_engine::Capability;
use stipule_engine::capability::CallError::{self, Unknown};
use stipule_engine::capability::Envelope;

use crate::outcome::failure;
use crate::process::Ended;
use crate::{CallOptions, Charset, Environment, OutputFormat, Program};

pub struct Command {
    pub program: Program,
    pub options: CallOptions,
    pub environment: Arc<Environment>,
}

impl Command {
    fn result(&self, printed: Vec<u8>) -> Result<Value, CallError> {
        let Some(text) = Charset::utf8().decode(printed) else {
            return Err(Unknown(
                "it exited with status 0, but what it printed is not UTF-8 text".to_owned(),
            ));
        };
        if self.options.output == Some(OutputFormat::Text) {
            return Ok(text.into());
        }
        if text.trim().is_empty() {
            return Ok(Value::Null);
        }

        match json::parse(&text) {
            // The version `1.10` is a JSON number too. Only the schema can say that it is meant as
            // text.
            Ok(number @ Value::Number(_)) => Ok(self
                .options
                .choose_reading(number, || vec![text.trim().into()])),
            Ok(result) => Ok(result),
            // A write that exits with 0 is done, and most programs say so in words.
            Err(_) if self.options.output.is_none() && self.options.contract.writes() => {
                Ok(text.into())
            }
            Err(error) => Err(Unknown(format!(
                "it printed no JSON ({error}): {}; if it prints text, give the capability `output: text`",
                self.environment.quote(text.as_bytes())
            ))),
        }
    }
}

#[async_trait]
impl Capability for Command {
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError> {
        let Ended {
            status,
            printed,
            complaint,
        } = self
            .program
            .run(&self.environment, args, envelope, &format!("{args}\n"))
            .await?;
        let complaint = if complaint.is_empty() {
            complaint
        } else {
            format!(": {complaint}")
        };

        match status.code() {
            Some(0) => self.result(printed),
            // A program can fail after it has done its work, as any uncaught exception shows.
            Some(code) => {
                let is_harmless = self.options.harmless.exit_codes.contains(&code);
                Err(failure(
                    is_harmless,
                    format!("it exited with status {code}{complaint}"),
                ))
            }
            None => Err(Unknown(format!("it was killed ({status}){complaint}"))),
        }
    }

    async fn probe(&self) -> Result<String, CallError> {
        self.program.find(&self.environment)
    }
}
