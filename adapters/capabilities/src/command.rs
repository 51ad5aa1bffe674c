//! A capability behind a program: JSON in on standard input, JSON out on standard output.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use stipule_contracts::json;
use stipule_engine::Capability;
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::process::drain;
use crate::{Environment, MAX_RESULT_BYTES, Program, flooded};

pub struct Command {
    pub program: Program,
    pub environment: Arc<Environment>,
}

#[async_trait]
impl Capability for Command {
    async fn call(&self, args: &Value, idempotency_key: Option<&str>) -> Result<Value, CallError> {
        let mut process = self.program.start(&self.environment, args, idempotency_key)?;
        let (stdin, stdout, stderr) = (process.0.stdin.take(), process.0.stdout.take(), process.0.stderr.take());
        let (lost, mut printed, mut complaints) =
            (|error| Unknown(format!("it was lost: {error}")), Vec::new(), Vec::new());
        let feed = async {
            // A program that needs no arguments may well not read them.
            if let Some(mut stdin) = stdin {
                _ = stdin.write_all(format!("{args}\n").as_bytes()).await;
            }
            Ok(())
        };
        let listen = async {
            let Some(stdout) = stdout else { return Ok(()) };
            let count = stdout.take(MAX_RESULT_BYTES as u64 + 1).read_to_end(&mut printed).await.map_err(lost)?;
            if count > MAX_RESULT_BYTES { Err(flooded()) } else { Ok(()) }
        };
        let overhear = async {
            drain(stderr, |last| last.clone_into(&mut complaints)).await;
            Ok(())
        };
        tokio::try_join!(feed, listen, overhear)?;
        let status = process.0.wait().await.map_err(lost)?;
        let said = self.environment.quote_end(if complaints.is_empty() { &printed } else { &complaints });
        match status.code() {
            Some(0) => json::parse(String::from_utf8_lossy(&printed).trim_start_matches('\u{feff}')).map_err(|error| {
                Unknown(format!("it printed no JSON ({error}): {}", self.environment.quote(&printed)))
            }),
            // A shell reports a child that a signal killed as 128 and more.
            Some(code @ (..129 | 160..)) => Err(NotApplied(format!("it exited with status {code}: {said}"))),
            _ => Err(Unknown(format!("it was killed ({status}): {said}"))),
        }
    }
}
