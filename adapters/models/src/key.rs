//! Where a model's key comes from: a variable, or a program that prints one.

use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use secrecy::SecretString;
use stipule_contracts::json;
use stipule_engine::gateway::GatewayError;
use stipule_redaction::Redactor;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tokio::time::timeout;

const LONGEST_RUN: Duration = Duration::from_secs(30);
/// A program may leave an agent behind that holds its pipes open, so they are read only this long
/// after it has ended.
const LINGER: Duration = Duration::from_millis(200);
const MAX_OUTPUT_BYTES: usize = 64 << 10;
const QUOTED_CHARS: usize = 400;

pub enum Key {
    Variable { name: String, value: SecretString },
    Command(KeyCommand),
}

/// A program such as `gcloud auth print-access-token`. It runs with no shell, in the user's whole
/// environment.
pub struct KeyCommand {
    program: String,
    arguments: Vec<String>,
    folder: PathBuf,
    timeout: Duration,
    /// How many runs have ended. It changes only while `latest` is locked.
    runs: AtomicU64,
    /// The outcome of the last run. The lock is held during a run, so concurrent requests wait for
    /// the same one.
    latest: Mutex<Option<Result<Issued, GatewayError>>>,
}

/// A key, and the number of the run that printed it.
#[derive(Clone)]
pub(crate) struct Issued {
    pub key: SecretString,
    run: u64,
}

impl KeyCommand {
    /// The program runs in `folder`. A model's own `timeout` can shorten the time that it is given.
    pub fn new(
        program: String,
        arguments: Vec<String>,
        folder: PathBuf,
        timeout: Option<Duration>,
    ) -> Self {
        let timeout = timeout.unwrap_or(LONGEST_RUN).min(LONGEST_RUN);
        Self {
            program,
            arguments,
            folder,
            timeout,
            runs: AtomicU64::new(0),
            latest: Mutex::default(),
        }
    }

    pub(crate) async fn current(&self, redactor: &Redactor) -> Result<Issued, GatewayError> {
        self.newer_than(0, redactor).await
    }

    /// Replaces a key that was refused, unless another request has done so already.
    pub(crate) async fn renew(
        &self,
        refused: &Issued,
        redactor: &Redactor,
    ) -> Result<Issued, GatewayError> {
        self.newer_than(refused.run, redactor).await
    }

    async fn newer_than(
        &self,
        stale_run: u64,
        redactor: &Redactor,
    ) -> Result<Issued, GatewayError> {
        let runs_before = self.runs.load(Ordering::Relaxed);
        let mut latest = self.latest.lock().await;
        let runs = self.runs.load(Ordering::Relaxed);

        match &*latest {
            Some(Ok(issued)) if issued.run > stale_run => return Ok(issued.clone()),
            // A failure is shared by those who waited for that run. A later request tries again.
            Some(Err(error)) if runs > runs_before => return Err(error.clone()),
            _ => {}
        }

        let outcome = match self.fetch(redactor).await {
            Ok(key) => Ok(Issued { key, run: runs + 1 }),
            Err(why) => Err(GatewayError::mistaken(format!(
                "has no key, since its `api_key_command`, `{}`, {why}; run that command yourself to see what it needs",
                self.program
            ))),
        };
        self.runs.store(runs + 1, Ordering::Relaxed);
        *latest = Some(outcome.clone());
        outcome
    }

    /// An error never quotes the standard output, which may hold a key in a form that no redactor
    /// knows.
    async fn fetch(&self, redactor: &Redactor) -> Result<SecretString, String> {
        let output = match timeout(self.timeout, self.run()).await {
            Ok(Ok(output)) => output,
            Ok(Err(error)) => return Err(format!("cannot be run: {error}")),
            Err(_) => return Err(format!("did not finish within {:?}", self.timeout)),
        };
        let printed = String::from_utf8_lossy(&output.stdout);
        let key = printed.trim_start_matches('\u{feff}').trim();

        if !output.status.success() {
            return Err(format!(
                "failed ({}){}",
                output.status,
                complaint(&output.stderr, key, redactor)
            ));
        }
        if key.is_empty() {
            return Err(format!(
                "printed nothing{}",
                complaint(&output.stderr, key, redactor)
            ));
        }
        if output.stdout.len() >= MAX_OUTPUT_BYTES
            || !key.bytes().all(|byte| byte.is_ascii_graphic())
        {
            return Err("printed more than the key, which is one word".to_owned());
        }

        redactor.add_key(key);
        Ok(key.into())
    }

    async fn run(&self) -> std::io::Result<Output> {
        let mut command = if self.program.contains('/') {
            Command::new(self.folder.join(&self.program))
        } else {
            Command::new(&self.program)
        };
        command
            .args(&self.arguments)
            .current_dir(&self.folder)
            .kill_on_drop(true);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        #[cfg(unix)]
        command.process_group(0);
        let mut process = Process(command.spawn()?);

        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let status = {
            let printing = collect(process.0.stdout.take(), &mut stdout);
            let complaining = collect(process.0.stderr.take(), &mut stderr);
            let mut reading = std::pin::pin!(futures_util::future::join(printing, complaining));

            tokio::select! {
                _ = &mut reading => process.0.wait().await?,
                status = process.0.wait() => {
                    _ = timeout(LINGER, reading).await;
                    status?
                }
            }
        };
        Ok(Output {
            status,
            stdout,
            stderr,
        })
    }
}

/// Keeps the start of what a pipe gives, and reads the rest too, so that the program is never
/// blocked.
async fn collect(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) {
    let Some(mut pipe) = pipe else { return };
    while pipe.read_buf(kept).await.is_ok_and(|count| count > 0) {
        kept.truncate(MAX_OUTPUT_BYTES);
    }
}

/// Returns the program's standard error on one line, after a colon, or nothing if it was silent.
fn complaint(stderr: &[u8], printed: &str, redactor: &Redactor) -> String {
    let of_printed = Redactor::default();
    of_printed.add_key(printed);

    let said = of_printed.redact(&redactor.redact(&String::from_utf8_lossy(stderr)));
    let words: Vec<_> = said.split_whitespace().collect();
    if words.is_empty() {
        return String::new();
    }
    format!(": {}", json::shorten(&words.join(" "), QUOTED_CHARS))
}

/// Dropping it kills a program that is still running, and whatever that has started.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        // A child that has been waited for has no id, so this cannot reach a later process with the
        // same one.
        #[cfg(unix)]
        if let Some(group) = self
            .0
            .id()
            .and_then(|id| rustix::process::Pid::from_raw(id.cast_signed()))
        {
            _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
    }
}
