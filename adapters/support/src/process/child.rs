//! Ties the life of a child process, and of whatever it starts, to a value.

use std::io;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

/// A running program. Dropping it kills the program, and whatever the program has started.
pub struct Process {
    child: Child,
    started: Instant,
}

/// The pipes to a program. A pipe is absent if it was not opened, or has been taken before.
pub struct Pipes {
    /// The program's standard input.
    pub stdin: Option<ChildStdin>,
    /// The program's standard output.
    pub stdout: Option<ChildStdout>,
    /// The program's standard error.
    pub stderr: Option<ChildStderr>,
}

impl Process {
    /// Starts a command in a process group of its own.
    pub(super) fn spawn(mut command: Command) -> io::Result<Self> {
        command.kill_on_drop(true);
        #[cfg(unix)]
        command.process_group(0);

        let child = command.spawn()?;

        // The name of the program is left out, since it may have been made from a secret.
        tracing::debug!(pid = child.id(), "program started");
        Ok(Self {
            child,
            started: Instant::now(),
        })
    }

    /// Returns the program's process ID, until it has been waited for.
    pub(super) fn id(&self) -> Option<u32> {
        self.child.id()
    }

    /// Takes the pipes out of the process.
    pub fn take_pipes(&mut self) -> Pipes {
        Pipes {
            stdin: self.child.stdin.take(),
            stdout: self.child.stdout.take(),
            stderr: self.child.stderr.take(),
        }
    }

    /// Waits for the program to exit while `transfer` works its pipes. Once the program has exited,
    /// `transfer` has only `linger` to finish.
    pub(super) async fn wait_during<E: From<io::Error>>(
        &mut self,
        transfer: impl Future<Output = Result<(), E>>,
        linger: Duration,
    ) -> Result<ExitStatus, E> {
        let pid = self.child.id();
        let mut transfer = std::pin::pin!(transfer);

        let status = tokio::select! {
            transferred = &mut transfer => {
                transferred?;
                self.child.wait().await?
            }
            status = self.child.wait() => {
                if let Ok(transferred) = timeout(linger, transfer).await {
                    transferred?;
                }
                status?
            }
        };

        tracing::debug!(pid, %status, elapsed = ?self.started.elapsed(), "program exited");
        Ok(status)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A child that has been waited for has no id, so this cannot reach a later process that has
        // been given the same one.
        let Some(pid) = self.child.id() else {
            return;
        };

        #[cfg(unix)]
        kill_group(pid);
        tracing::debug!(pid, elapsed = ?self.started.elapsed(), "program stopped");
    }
}

#[cfg(unix)]
pub(super) fn kill_group(leader: u32) {
    use rustix::process::{Pid, Signal, kill_process_group};

    if let Some(group) = Pid::from_raw(leader.cast_signed()) {
        _ = kill_process_group(group, Signal::KILL);
    }
}

/// Has the kernel kill the program if this process is killed, when no destructor runs.
#[cfg(target_os = "linux")]
#[expect(
    unsafe_code,
    reason = "only the child can ask for this, between fork and exec"
)]
pub(super) fn die_with_parent(command: &mut Command) {
    use rustix::process::{Signal, set_parent_process_death_signal};

    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}
