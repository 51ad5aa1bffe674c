//! A capability behind a program: JSON in on standard input, and JSON or text out on standard output.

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
            return Err(Unknown("it exited with status 0, but what it printed is not UTF-8 text".to_owned()));
        };
        if self.options.output == Some(OutputFormat::Text) {
            return Ok(text.into());
        }
        if text.trim().is_empty() {
            return Ok(Value::Null);
        }

        if self.options.output.is_none() && looks_like_number(text.trim()) {
            return Ok(self.number_or_text(text.trim()));
        }

        match json::parse(&text) {
            Ok(result) => Ok(result),
            // A write that exits with 0 is done, and most programs say so in words.
            Err(_) if self.options.output.is_none() && self.options.contract.writes() => Ok(text.into()),
            Err(error) => Err(Unknown(format!(
                "it printed no JSON ({error}): {}; if it prints text, give the capability `output: text`",
                self.environment.quote(text.as_bytes())
            ))),
        }
    }

    /// The version `1.10` and the hash `1234e56` are JSON numbers too, but would not come back as they were printed.
    fn number_or_text(&self, spelling: &str) -> Value {
        let Ok(number) = json::parse(spelling) else { return spelling.into() };
        let respelled = number.to_string();
        if respelled == spelling {
            self.options.choose_reading(number, || vec![spelling.into()])
        } else {
            self.options.choose_reading(spelling.into(), || vec![number])
        }
    }
}

fn looks_like_number(text: &str) -> bool {
    // Rust also parses `inf` and `NaN`.
    text.ends_with(|last: char| last.is_ascii_digit()) && text.parse::<f64>().is_ok()
}

#[async_trait]
impl Capability for Command {
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError> {
        let Ended { status, printed, complaint } =
            self.program.run(&self.environment, args, envelope, &format!("{args}\n")).await?;
        let complaint = if complaint.is_empty() { complaint } else { format!(": {complaint}") };

        match status.code() {
            Some(0) => self.result(printed),
            // A program can fail after it has done its work, as any uncaught exception shows.
            Some(code) => {
                let is_harmless = self.options.harmless.exit_codes.contains(&code);
                Err(failure(is_harmless, format!("it exited with status {code}{complaint}")))
            }
            None => Err(Unknown(format!("it was killed ({status}){complaint}"))),
        }
    }

    async fn probe(&self) -> Result<String, CallError> {
        self.program.find(&self.environment)
    }
}
