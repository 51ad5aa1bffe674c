//! Starting a program with no shell and little environment, so that it cannot outlive us.

use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use serde_json::Value;
use stipule_contracts::json;
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_engine::capability::Envelope;
use stipule_plan::expression::{Expression, Formula};
use stipule_redaction::Redactor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::{Environment, MAX_RESULT_BYTES, flooded};

/// What programs need in order to start at all.
const INHERITED: &[&str] = &[
    "PATH",
    "HOME",
    "LANG",
    "LC_ALL",
    "TZ",
    "TMPDIR",
    "SYSTEMROOT",
    "TEMP",
];
/// Programs differ in which case they read. A proxy's address may hold a password.
const PROXIES: &[&str] = &[
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
];
/// What else programs need behind a company's proxy, which has a certificate authority of its own.
const NETWORK_SETTINGS: &[&str] = &[
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "AWS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "NODE_USE_ENV_PROXY",
    "NODE_USE_SYSTEM_CA",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "UV_NATIVE_TLS",
];
const KEPT_OF_STDERR: usize = 64 << 10;
/// A program may leave a child behind that holds its pipes open, so they are read only this long
/// after it has ended. That is enough for a filter such as `tee` to pass on the rest.
const LINGER: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Program {
    /// Each is one word, whatever it holds.
    pub words: Vec<Expression>,
    pub env: Option<Formula>,
    pub folder: PathBuf,
}

/// Dropping it kills the program, and whatever that has started.
pub(crate) struct Process(pub Child);

pub(crate) struct Ended {
    pub status: ExitStatus,
    pub printed: Vec<u8>,
    /// The end of its standard error, or else of its output.
    pub complaint: String,
}

impl Program {
    /// Runs it to its end on `input`.
    pub(crate) async fn run(
        &self,
        environment: &Environment,
        args: &Value,
        envelope: Envelope<'_>,
        input: &str,
    ) -> Result<Ended, CallError> {
        let mut process = self.start(environment, args, envelope)?;
        let stdin = process.0.stdin.take();
        let stdout = process.0.stdout.take();
        let stderr = process.0.stderr.take();
        let lost = |error| Unknown(format!("it was lost: {error}"));

        let mut printed = Vec::new();
        let mut complaints = Vec::new();
        let feed = async {
            // A program that needs no input may well not read it.
            if let Some(mut stdin) = stdin {
                _ = stdin.write_all(input.as_bytes()).await;
            }
            Ok(())
        };
        let listen = async {
            let Some(stdout) = stdout else { return Ok(()) };
            let count = stdout
                .take(MAX_RESULT_BYTES as u64 + 1)
                .read_to_end(&mut printed)
                .await
                .map_err(lost)?;
            if count > MAX_RESULT_BYTES {
                Err(flooded())
            } else {
                Ok(())
            }
        };
        let overhear = async {
            drain(stderr, |last| last.clone_into(&mut complaints)).await;
            Ok(())
        };

        let status = {
            let mut talking = std::pin::pin!(async { tokio::try_join!(feed, listen, overhear) });
            tokio::select! {
                talked = &mut talking => {
                    talked?;
                    process.0.wait().await
                }
                status = process.0.wait() => {
                    if let Ok(talked) = timeout(LINGER, talking).await {
                        talked?;
                    }
                    status
                }
            }
        };

        let complaint = environment.quote_end(if complaints.is_empty() {
            &printed
        } else {
            &complaints
        });
        Ok(Ended {
            status: status.map_err(lost)?,
            printed,
            complaint,
        })
    }

    /// Says where the program is, without starting it.
    pub(crate) fn find(&self, environment: &Environment) -> Result<String, CallError> {
        let program = self
            .words
            .first()
            .map(|word| spell(word, environment, &Value::Null))
            .transpose()?
            .unwrap_or_default();
        let found = which::which_in(&program, std::env::var_os("PATH"), &self.folder);
        let absent = |_| {
            NotApplied(format!(
                "`{program}` is not a program that can be run; install it, or fix its `command`"
            ))
        };
        found
            .map(|path| format!("its program is {}", path.display()))
            .map_err(absent)
    }

    pub(crate) fn start(
        &self,
        environment: &Environment,
        args: &Value,
        envelope: Envelope<'_>,
    ) -> Result<Process, CallError> {
        let words: Vec<_> = self
            .words
            .iter()
            .map(|word| spell(word, environment, args))
            .collect::<Result<_, _>>()?;
        let (program, words) = words
            .split_first()
            .ok_or_else(|| NotApplied("its `command` is empty".to_owned()))?;
        let mut command = Command::new(if program.contains('/') {
            self.folder.join(program)
        } else {
            program.into()
        });
        command
            .args(words)
            .current_dir(&self.folder)
            .kill_on_drop(true)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());

        command.env_clear();
        for name in [INHERITED, PROXIES, NETWORK_SETTINGS].concat() {
            if let Some(value) = std::env::var_os(name) {
                command.env(name, value);
            }
        }
        command.envs(environment.pairs(self.env.as_ref(), args)?);
        command.envs(
            envelope
                .idempotency_key
                .map(|key| ("STIPULE_IDEMPOTENCY_KEY", key)),
        );
        command.envs(envelope.traceparent.map(|parent| ("TRACEPARENT", parent)));

        #[cfg(unix)]
        command.process_group(0);
        #[cfg(target_os = "linux")]
        die_with_parent(&mut command);
        command
            .spawn()
            .map(Process)
            .map_err(|error| NotApplied(format!("`{program}` cannot be started: {error}")))
    }
}

/// Programs are given the proxies' addresses, and print them when they cannot connect.
pub(crate) fn hide_proxy_passwords(redactor: &Redactor) {
    for name in PROXIES {
        let Ok(address) = std::env::var(name) else {
            continue;
        };
        let address = if address.contains("://") {
            address
        } else {
            format!("http://{address}")
        };
        if let Ok(address) = address.parse() {
            redactor.add_credentials_of(&address);
        }
    }
}

fn spell(word: &Expression, environment: &Environment, args: &Value) -> Result<String, CallError> {
    let mut text = String::new();
    for piece in environment.pieces(word, args)? {
        let part = json::to_text(&piece.value);
        if piece.has_args
            && (piece.value.is_null()
                || (text.is_empty() && piece.value.is_string() && part.starts_with('-')))
        {
            return Err(NotApplied(
                "an argument that its `command` needs is missing, or would be taken for an option"
                    .to_owned(),
            ));
        }
        text += &part;
    }
    Ok(text)
}

#[cfg(target_os = "linux")]
#[expect(
    unsafe_code,
    reason = "only the child can ask for this, between fork and exec"
)]
fn die_with_parent(command: &mut Command) {
    use rustix::process::{Signal, set_parent_process_death_signal};
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

impl Drop for Process {
    fn drop(&mut self) {
        // A child that has been waited for has no id, so this cannot reach a later process with the
        // same.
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

/// Reads a program's standard error to its end, so that it never blocks, and hands over the last of
/// it as it grows.
pub(crate) async fn drain(stream: Option<impl AsyncRead + Unpin>, mut each: impl FnMut(&[u8])) {
    let (Some(mut stream), mut kept) = (stream, Vec::new()) else {
        return;
    };
    while stream
        .read_buf(&mut kept)
        .await
        .is_ok_and(|count| count > 0)
    {
        kept.drain(..kept.len().saturating_sub(KEPT_OF_STDERR));
        each(&kept);
    }
}
