//! Processes that a test has started, while they run and after they have ended.

use std::io::Write;
use std::process::{Child, Command};

use serde_json::Value;

use super::values::assert_lacks;

/// Runs a command with piped streams to its end, and fails if it panics.
pub(crate) fn run_to_end(command: &mut Command, input: &str) -> Outcome {
    let mut child = command.spawn().unwrap();
    // A command may exit without reading its input.
    _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();

    let stdout = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_lacks(&stderr, "panicked");
    Outcome {
        code: output.status.code().unwrap(),
        stdout,
        stderr,
    }
}

/// How a command ended. The assertions return `self`, so that they can be chained.
pub(crate) struct Outcome {
    /// The exit status.
    pub code: i32,
    /// The standard output.
    pub stdout: String,
    /// The standard error.
    pub stderr: String,
}

impl Outcome {
    /// Asserts the exit status.
    ///
    /// | Status | Meaning |
    /// |---|---|
    /// | 0 | The command succeeded. |
    /// | 1 | The run or the operation failed. |
    /// | 2 | The command or the project is invalid, and nothing ran. |
    /// | 3 | The run waits for a person. |
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that one of the two output streams contains `text`.
    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text) || self.stdout.contains(text),
            "no `{text}` in:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Asserts that neither output stream contains `text`.
    #[track_caller]
    pub(crate) fn omits(self, text: &str) -> Self {
        assert_lacks(&self.stdout, text);
        assert_lacks(&self.stderr, text);
        self
    }

    /// Parses the standard output as one JSON document.
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Parses each line of the standard output as a JSON document.
    pub(crate) fn json_lines(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

/// A process in the background. Dropping this kills the process, as `kill -9` does.
pub(crate) struct Running(pub Child);

impl Running {
    /// Sends the process a signal, such as `INT`.
    pub(crate) fn signal(&self, name: &str) {
        let status = Command::new("kill")
            .arg(format!("-{name}"))
            .arg(self.0.id().to_string())
            .status()
            .unwrap();
        assert!(status.success());
    }

    /// Waits for the process to exit, and returns its exit status.
    pub(crate) fn exit_code(&mut self) -> i32 {
        self.0.wait().unwrap().code().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
