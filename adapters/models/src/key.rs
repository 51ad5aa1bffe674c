//! Gets a model's key, from a variable or from a program that prints one.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use secrecy::SecretString;
use stipule_engine::gateway::GatewayError;
use stipule_source::json;
use stipule_support::Redactor;
use stipule_support::process::CommandLine;
use tokio::sync::Mutex;
use tokio::time::timeout;

const MAX_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: usize = 64 << 10;
const MAX_QUOTED_CHARS: usize = 400;

/// Where a model's key comes from.
pub enum KeySource {
    /// The key has been read from an environment variable.
    Variable {
        /// The name of the variable, for messages.
        name: String,
        /// The key itself.
        value: SecretString,
    },
    /// A program prints the key, and is run again when the server rejects it.
    Command(KeyCommand),
}

/// A program such as `gcloud auth print-access-token`. It runs with no shell, in the user's whole
/// environment.
pub struct KeyCommand {
    command: CommandLine,
    timeout: Duration,
    /// How many runs have ended. It changes only while `latest` is locked.
    finished_runs: AtomicU64,
    /// The outcome of the last run. The lock is held during a run, so concurrent requests wait for
    /// the same one.
    latest: Mutex<Option<Result<IssuedKey, GatewayError>>>,
}

/// A key, and the number of the run that printed it.
#[derive(Clone)]
pub(crate) struct IssuedKey {
    pub key: SecretString,
    run: u64,
}

impl KeyCommand {
    /// Makes a command that runs in `folder`. A model's own `timeout` can shorten the 30 seconds
    /// that it is given.
    pub fn new(
        program: String,
        arguments: Vec<String>,
        folder: PathBuf,
        timeout: Option<Duration>,
    ) -> Self {
        Self {
            command: CommandLine {
                program,
                arguments,
                folder,
                env: Vec::new(),
            },
            timeout: timeout.unwrap_or(MAX_TIMEOUT).min(MAX_TIMEOUT),
            finished_runs: AtomicU64::new(0),
            latest: Mutex::default(),
        }
    }

    /// Returns the latest key, and runs the program if there is none.
    pub(crate) async fn current(&self, redactor: &Redactor) -> Result<IssuedKey, GatewayError> {
        self.newer_than(0, redactor).await
    }

    /// Replaces a key that was rejected, unless another request has done so already.
    pub(crate) async fn renew(
        &self,
        rejected: &IssuedKey,
        redactor: &Redactor,
    ) -> Result<IssuedKey, GatewayError> {
        self.newer_than(rejected.run, redactor).await
    }

    async fn newer_than(
        &self,
        stale_run: u64,
        redactor: &Redactor,
    ) -> Result<IssuedKey, GatewayError> {
        let runs_before_waiting = self.finished_runs.load(Ordering::Relaxed);
        let mut latest = self.latest.lock().await;
        let runs = self.finished_runs.load(Ordering::Relaxed);

        match &*latest {
            Some(Ok(issued)) if issued.run > stale_run => return Ok(issued.clone()),
            // A failure is shared by those who waited for that run. A later request tries again.
            Some(Err(error)) if runs > runs_before_waiting => return Err(error.clone()),
            _ => {}
        }

        let run = runs + 1;
        let outcome = match self.fetch(redactor).await {
            Ok(key) => Ok(IssuedKey { key, run }),
            Err(reason) => Err(GatewayError::mistaken(format!(
                "has no API key, because its `api_key_command`, `{}`, {reason}",
                self.command.program
            ))
            .with_advice("run that command yourself to see what it needs")),
        };
        tracing::debug!(run, succeeded = outcome.is_ok(), "api_key_command ran");

        self.finished_runs.store(run, Ordering::Relaxed);
        *latest = Some(outcome.clone());
        outcome
    }

    /// Runs the program, and adds the key that it prints to `redactor`.
    ///
    /// An error never quotes the standard output, which may hold a key in a form that no redactor
    /// knows.
    async fn fetch(&self, redactor: &Redactor) -> Result<SecretString, String> {
        let Ok(result) = timeout(self.timeout, self.command.run_helper(MAX_OUTPUT_BYTES)).await
        else {
            return Err(format!("did not finish within {:?}", self.timeout));
        };
        let output = result.map_err(|error| format!("cannot be run: {error}"))?;

        let printed = String::from_utf8_lossy(&output.stdout);
        let key = printed.trim_start_matches('\u{feff}').trim();

        if !output.status.success() {
            let stderr = quote_stderr(&output.stderr, key, redactor);
            return Err(format!("failed ({}){stderr}", output.status));
        }
        if key.is_empty() {
            let stderr = quote_stderr(&output.stderr, key, redactor);
            return Err(format!("printed nothing{stderr}"));
        }
        let is_one_word = key.bytes().all(|byte| byte.is_ascii_graphic());
        if output.stdout.len() >= MAX_OUTPUT_BYTES || !is_one_word {
            return Err("printed more than one word, but must print only the API key".to_owned());
        }

        redactor.add_key(key);
        Ok(key.into())
    }
}

/// Returns the program's standard error on one line, after a colon, or nothing if it was silent.
/// What the program has printed may be a key, so that is hidden too.
fn quote_stderr(stderr: &[u8], printed: &str, redactor: &Redactor) -> String {
    let printed_redactor = Redactor::default();
    printed_redactor.add_key(printed);

    let text = redactor.redact(&String::from_utf8_lossy(stderr));
    let text = printed_redactor.redact(&text);

    let words: Vec<_> = text.split_whitespace().collect();
    if words.is_empty() {
        return String::new();
    }
    format!(": {}", json::shorten(&words.join(" "), MAX_QUOTED_CHARS))
}
