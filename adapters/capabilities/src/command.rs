//! Calls a program, with the arguments as JSON on standard input, and JSON or text on standard
//! output.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use stipule_engine::Capability;
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_engine::capability::Envelope;
use stipule_source::json;
use stipule_support::process::{self, CommandLine, Output};

use crate::environment::BindingEnvironment;
use crate::options::{CallOptions, OutputFormat};
use crate::program::{Program, to_call_error};
use crate::quote::{after_colon, quote};
use crate::text::Charset;

/// A capability that runs a program for each call.
pub struct CommandCapability {
    /// The command to run.
    pub program: Program,
    /// How to read the program's output and its exit status.
    pub options: CallOptions,
    /// The values that the command may read.
    pub environment: Arc<BindingEnvironment>,
}

#[async_trait]
impl Capability for CommandCapability {
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError> {
        let mut command = self.program.render(&self.environment, args)?;
        add_envelope(&mut command, envelope);

        let input = format!("{args}\n");
        let output = command.run(&input).await.map_err(to_call_error)?;

        if !output.status.success() {
            return Err(self.explain_failure(&output));
        }
        self.parse_result(output.stdout)
    }

    async fn probe(&self) -> Result<String, CallError> {
        let name = self.program.name(&self.environment)?;
        process::probe(name, &self.program.folder)
            .await
            .map_err(NotApplied)
    }

    fn probe_advice(&self) -> Option<&'static str> {
        Some(process::INSTALL_ADVICE)
    }
}

impl CommandCapability {
    fn explain_failure(&self, output: &Output) -> CallError {
        let excerpt = after_colon(&output.error_excerpt(self.environment.redactor()));
        let Some(code) = output.status.code() else {
            return Unknown(format!("it was killed ({}){excerpt}", output.status));
        };

        // A program can fail after it has done its work, as any uncaught exception shows.
        let message = format!("it exited with status {code}{excerpt}");
        if self.options.harmless.exit_codes.contains(&code) {
            NotApplied(message)
        } else {
            Unknown(message)
        }
    }

    fn parse_result(&self, stdout: Vec<u8>) -> Result<Value, CallError> {
        let Some(text) = Charset::utf8().decode(stdout) else {
            let message = "it exited with status 0, but what it printed is not UTF-8 text";
            return Err(Unknown(message.to_owned()));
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
            Ok(number @ Value::Number(_)) => {
                let as_text = || vec![text.trim().into()];
                Ok(self.options.choose_interpretation(number, as_text))
            }
            Ok(result) => Ok(result),
            // A write that exits with 0 is done, and most programs say so in words.
            Err(_) if self.options.output.is_none() && self.options.contract.writes() => {
                Ok(text.into())
            }
            Err(error) => Err(Unknown(format!(
                "it printed no JSON ({error}): {}; print log messages to standard error, or set \
                 `output: text` on the capability if the result is text",
                quote(&text, self.environment.redactor())
            ))),
        }
    }
}

fn add_envelope(command: &mut CommandLine, envelope: Envelope<'_>) {
    if let Some(key) = envelope.idempotency_key {
        command
            .env
            .push(("STIPULE_IDEMPOTENCY_KEY".to_owned(), key.to_owned()));
    }
    if let Some(parent) = envelope.traceparent {
        command
            .env
            .push(("TRACEPARENT".to_owned(), parent.to_owned()));
    }
}
