//! Runs programs with no shell, and makes sure that none outlives the work that needs it.

mod child;
mod environment;
mod family;
mod sandbox;

use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, Command};

pub use self::child::{Pipes, Process};
pub use self::environment::hide_proxy_passwords;
use self::family::Family;
pub use self::sandbox::{Sandbox, is_system_path};
use crate::Redactor;

/// The largest standard output that [`CommandLine::run`] accepts.
pub const MAX_OUTPUT_BYTES: usize = 16 << 20;

/// What the user can do when [`probe`] does not find a program.
pub const INSTALL_ADVICE: &str = "install it, or fix its `command`";
const MAX_STDERR_BYTES: usize = 64 << 10;
const MAX_QUOTED_BYTES: usize = 500;
/// A program may leave a child behind that holds its pipes open, so they are read only this long
/// after it has exited. That is enough for a filter such as `tee` to pass on the rest.
const LINGER: Duration = Duration::from_millis(500);
/// The same limit for a credential helper, which may leave an agent behind.
const HELPER_LINGER: Duration = Duration::from_millis(200);

/// A program with its arguments, ready to be started.
pub struct CommandLine {
    /// A name to look up in `PATH`, or a path from `folder` if it has a `/`.
    pub program: String,
    /// Each argument reaches the program as one word, whatever it holds.
    pub arguments: Vec<String>,
    /// The working directory.
    pub folder: PathBuf,
    /// The variables to add to those that the program inherits.
    pub env: Vec<(String, String)>,
}

/// A command whose words are still to be evaluated. Each error is a message for the user.
pub trait CommandTemplate: Send + Sync {
    /// Evaluates the whole command.
    fn render(&self) -> Result<CommandLine, String>;

    /// Evaluates only the name of the program.
    fn program(&self) -> Result<String, String>;

    /// Returns the working directory.
    fn folder(&self) -> &Path;
}

/// What a program has left when it exits.
pub struct Output {
    /// How the program exited.
    pub status: ExitStatus,
    /// What the program wrote to standard output.
    pub stdout: Vec<u8>,
    /// What has been kept of the program's standard error.
    pub stderr: Vec<u8>,
}

/// Why a program gave no [`Output`].
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The program never started.
    #[error("`{program}` cannot be started: {cause}")]
    Spawn {
        /// The name of the program, as the command has it.
        program: String,
        /// The operating system's error.
        cause: io::Error,
    },
    /// The program started, but reading from it or waiting for it failed.
    #[error("cannot read from the program or wait for it: {0}")]
    Lost(#[from] io::Error),
    /// The program printed more than [`MAX_OUTPUT_BYTES`].
    #[error("its result is larger than {} MiB", MAX_OUTPUT_BYTES >> 20)]
    OutputTooLarge,
}

impl CommandLine {
    /// Starts the program with three pipes and a minimal environment.
    ///
    /// On Linux the program dies with the calling thread, so do not call this on a blocking thread,
    /// which exits when it is idle.
    pub fn spawn(&self) -> Result<Process, RunError> {
        let mut command = self.command();
        environment::restrict(&mut command);
        self.start(command)
    }

    fn start(&self, mut command: Command) -> Result<Process, RunError> {
        self.add_env(&mut command);
        command.stdin(Stdio::piped());
        #[cfg(target_os = "linux")]
        child::die_with_parent(&mut command);

        Process::spawn(command).map_err(|cause| RunError::Spawn {
            program: self.program.clone(),
            cause,
        })
    }

    /// Starts the program as [`spawn`](Self::spawn) does, writes `input` to it, and waits for it to
    /// exit. Keeps the end of its standard error.
    pub async fn run(&self, input: &str) -> Result<Output, RunError> {
        let mut process = self.spawn()?;
        let pipes = process.take_pipes();
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();

        let write_stdin = async {
            write_input(pipes.stdin, input).await;
            Ok(())
        };
        let read_stdout = read_whole(pipes.stdout, &mut stdout);
        let read_stderr = async {
            read_tail(pipes.stderr, |tail| tail.clone_into(&mut stderr)).await;
            Ok(())
        };
        let transfer = async {
            tokio::try_join!(write_stdin, read_stdout, read_stderr)?;
            Ok::<(), RunError>(())
        };

        let status = process.wait_during(transfer, LINGER).await?;
        Ok(Output {
            status,
            stdout,
            stderr,
        })
    }

    /// Runs a program that may leave nothing behind, in `sandbox` if there is one. Whatever it has
    /// started is killed when it exits, or when the future is dropped. Its standard error has the
    /// same limit as its standard output.
    ///
    /// A program in a sandbox inherits no environment variable.
    pub async fn run_contained(
        &self,
        input: &str,
        sandbox: Option<Sandbox>,
    ) -> Result<Output, RunError> {
        let mut command = self.command();
        let mut family = Family::default();
        if let Some(sandbox) = sandbox {
            command.env_clear();
            sandbox.apply_to(&mut command);
        } else {
            environment::restrict(&mut command);
            family.mark(&mut command);
        }

        let mut process = self.start(command)?;
        family.set_leader(&process);

        let pipes = process.take_pipes();
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();

        let write_stdin = async {
            write_input(pipes.stdin, input).await;
            Ok(())
        };
        let read_stdout = read_whole(pipes.stdout, &mut stdout);
        let read_stderr = read_whole(pipes.stderr, &mut stderr);
        let transfer = async {
            tokio::try_join!(write_stdin, read_stdout, read_stderr)?;
            Ok::<(), RunError>(())
        };

        let status = process.wait_during(transfer, LINGER).await?;
        Ok(Output {
            status,
            stdout,
            stderr,
        })
    }

    /// Runs a credential helper, which gets the user's whole environment and no input. Keeps the
    /// first `max_bytes` of its standard output and of its standard error.
    pub async fn run_helper(&self, max_bytes: usize) -> io::Result<Output> {
        let mut command = self.command();
        self.add_env(&mut command);
        command.stdin(Stdio::null());

        let mut process = Process::spawn(command)?;
        let pipes = process.take_pipes();
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();

        let transfer = async {
            tokio::join!(
                read_head(pipes.stdout, max_bytes, &mut stdout),
                read_head(pipes.stderr, max_bytes, &mut stderr),
            );
            io::Result::Ok(())
        };

        let status = process.wait_during(transfer, HELPER_LINGER).await?;
        Ok(Output {
            status,
            stdout,
            stderr,
        })
    }

    fn command(&self) -> Command {
        let mut command = if self.program.contains('/') {
            Command::new(self.folder.join(&self.program))
        } else {
            Command::new(&self.program)
        };
        command
            .args(&self.arguments)
            .current_dir(&self.folder)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    fn add_env(&self, command: &mut Command) {
        for (name, value) in &self.env {
            command.env(name, value);
        }
    }
}

impl Output {
    /// Quotes the end of the standard error, or of the standard output if there is no other.
    pub fn error_excerpt(&self, redactor: &Redactor) -> String {
        if self.stderr.is_empty() {
            quote_tail(&self.stdout, redactor)
        } else {
            quote_tail(&self.stderr, redactor)
        }
    }
}

/// Quotes the end of a program's output, which is where a program says what went wrong.
///
/// The output is redacted before it is cut, since half a secret would not be found.
pub fn quote_tail(output: &[u8], redactor: &Redactor) -> String {
    let text = redactor.redact(&String::from_utf8_lossy(output));
    let start = text.ceil_char_boundary(text.len().saturating_sub(MAX_QUOTED_BYTES));
    text[start..].trim().to_owned()
}

/// Looks for a program without starting it. Returns the finding of a probe, or the problem.
pub async fn probe(program: String, folder: &Path) -> Result<String, String> {
    let folder = folder.to_owned();
    let search = move || match which::which_in(&program, std::env::var_os("PATH"), folder) {
        Ok(path) => Ok(format!("its program is {}", path.display())),
        Err(_) => Err(format!("`{program}` is not a program that can be run")),
    };

    tokio::task::spawn_blocking(search)
        .await
        .map_err(|error| error.to_string())?
}

async fn write_input(pipe: Option<ChildStdin>, input: &str) {
    if let Some(mut pipe) = pipe {
        // A program that needs no input may well not read it.
        _ = pipe.write_all(input.as_bytes()).await;
    }
}

async fn read_whole(
    pipe: Option<impl AsyncRead + Unpin>,
    bytes: &mut Vec<u8>,
) -> Result<(), RunError> {
    let Some(pipe) = pipe else {
        return Ok(());
    };

    let mut limited = pipe.take(MAX_OUTPUT_BYTES as u64 + 1);
    let count = limited.read_to_end(bytes).await?;
    if count > MAX_OUTPUT_BYTES {
        return Err(RunError::OutputTooLarge);
    }
    Ok(())
}

/// Keeps the start of a pipe's bytes. It reads the rest too, so that the program never blocks.
async fn read_head(pipe: Option<impl AsyncRead + Unpin>, max_bytes: usize, head: &mut Vec<u8>) {
    let Some(mut pipe) = pipe else {
        return;
    };

    while pipe.read_buf(head).await.is_ok_and(|count| count > 0) {
        head.truncate(max_bytes);
    }
}

/// Reads a pipe to its end, so that the program never blocks. Calls `on_tail` with the last 64 KiB
/// each time that more has arrived.
pub async fn read_tail(pipe: Option<impl AsyncRead + Unpin>, mut on_tail: impl FnMut(&[u8])) {
    let Some(mut pipe) = pipe else {
        return;
    };

    let mut tail = Vec::new();
    while pipe.read_buf(&mut tail).await.is_ok_and(|count| count > 0) {
        let excess = tail.len().saturating_sub(MAX_STDERR_BYTES);
        tail.drain(..excess);
        on_tail(&tail);
    }
}
