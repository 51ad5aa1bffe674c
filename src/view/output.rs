//! Writes results to standard output, and everything else to standard error.

use std::cell::{Cell, OnceCell};
use std::io::{self, BufWriter, IsTerminal, Write};

use serde::Serialize;
use serde_json::json;
use stipule_source::Diagnostic;
use stipule_workspace::{Error, Remarks, Result};

use super::style::{CYAN, RED, YELLOW, styled};
use super::text::escape_controls;
use crate::exit::Exit;
use crate::hints;

const BUFFER_BYTES: usize = 16 * 1024;

/// The two output streams of a command.
pub(crate) struct Output {
    is_json: bool,
    /// Whether standard output is still unused, so that an error may be its one JSON document.
    is_stdout_free: Cell<bool>,
    /// The first failure to write a result. Nothing more is written after it.
    write_error: OnceCell<io::Error>,
}

impl Output {
    /// Creates the output of a command. `is_json` says whether it was given `--json`.
    pub(crate) fn new(is_json: bool) -> Self {
        Self {
            is_json,
            is_stdout_free: Cell::new(true),
            write_error: OnceCell::new(),
        }
    }

    /// Returns whether results are printed as JSON.
    pub(crate) fn is_json(&self) -> bool {
        self.is_json
    }

    /// Returns whether a write to standard output has failed.
    pub(crate) fn is_closed(&self) -> bool {
        self.write_error.get().is_some()
    }

    /// Keeps errors off standard output, for a command whose every line there is a result.
    pub(crate) fn print_only_lines(&self) {
        self.is_stdout_free.set(false);
    }

    /// Prints a result: the document under `--json`, and otherwise the text.
    pub(crate) fn result(&self, document: &impl Serialize, text: impl FnOnce() -> String) {
        if self.is_json {
            self.json(document);
        } else {
            self.text(&text());
        }
    }

    /// Prints a result as text, with its styles only if a terminal is reading.
    pub(crate) fn text(&self, text: &str) {
        self.write(|_| writeln!(anstream::stdout(), "{text}"));
    }

    /// Prints text for another program's prompt. It is not escaped unless a terminal is reading.
    pub(crate) fn prompt(&self, document: &impl Serialize, text: &str) {
        if self.is_json {
            self.json(document);
            return;
        }
        if text.is_empty() {
            return;
        }

        if io::stdout().is_terminal() {
            self.text(&escape_controls(text));
        } else {
            self.write(|stdout| writeln!(stdout, "{text}"));
        }
    }

    /// Prints a result as an indented JSON document.
    pub(crate) fn json(&self, document: &impl Serialize) {
        self.write(|stdout| {
            serde_json::to_writer_pretty(&mut *stdout, document)?;
            writeln!(stdout)
        });
    }

    /// Prints each document on a line. They are flushed together, since each write wakes whoever
    /// reads the pipe.
    pub(crate) fn json_lines(&self, documents: &[impl Serialize]) {
        self.write(|stdout| {
            for document in documents {
                serde_json::to_writer(&mut *stdout, document)?;
                writeln!(stdout)?;
            }
            Ok(())
        });
    }

    /// Starts a list whose items are printed as they come.
    pub(crate) fn list(&self, empty_message: &'static str) -> List<'_> {
        List {
            output: self,
            empty_message,
            is_empty: true,
        }
    }

    /// Prints a line to standard error.
    pub(crate) fn note(&self, text: &str) {
        _ = anstream::stderr().write_all(format!("{text}\n").as_bytes());
    }

    /// Prints a line to standard error, after "warning:".
    pub(crate) fn warning(&self, text: &str) {
        self.note(&format!(
            "{}: {}",
            styled(YELLOW, "warning"),
            escape_controls(text)
        ));
    }

    /// Prints each note to standard error, after "note:".
    pub(crate) fn notes(&self, notes: &[String]) {
        for note in notes {
            self.note(&format!("{}: {note}", styled(CYAN, "note")));
        }
    }

    /// Prints each diagnostic to standard error, with its excerpt.
    pub(crate) fn diagnostics(&self, diagnostics: &[Diagnostic]) {
        for diagnostic in diagnostics {
            self.note(&format!("{}\n", diagnostic.styled()));
        }
    }

    /// Prints the warnings and notes that came with a result.
    pub(crate) fn remarks(&self, remarks: &Remarks) {
        self.diagnostics(&remarks.warnings);
        self.notes(&remarks.notes);
    }

    /// Prints the error that ended the command. Under `--json` it is also printed as a document,
    /// unless standard output is in use.
    pub(crate) fn error(&self, error: &Error) {
        let error = hints::name_flags(error);
        let help = error.help();
        let diagnostics = error.diagnostics();

        if diagnostics.is_empty() {
            let mut text = format!(
                "{}: {}",
                styled(RED, "error"),
                escape_controls(&error.to_string())
            );
            if let Some(help) = &help {
                text += &format!("\n{}: {}", styled(CYAN, "help"), escape_controls(help));
            }
            self.note(&text);
        } else {
            self.diagnostics(diagnostics);
        }

        if self.is_json && self.is_stdout_free.get() {
            let message = match diagnostics.iter().find(|diagnostic| diagnostic.is_error()) {
                Some(first) => first.message.clone(),
                None => error.to_string(),
            };
            self.json(&json!({
                "ok": false,
                "error": {"message": message, "help": help},
                "diagnostics": diagnostics,
            }));
        }
    }

    /// Returns the command's exit status, which is a failure if a result could not be written. A
    /// reader that closed the pipe has seen enough, so that is no failure.
    pub(crate) fn finish(&self, exit: Exit) -> Exit {
        match self.write_error.get() {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                let label = styled(RED, "error");
                self.note(&format!("{label}: cannot write the result: {error}"));
                Exit::Failed
            }
            _ => exit,
        }
    }

    /// Writes to standard output and flushes it, unless an earlier write has failed.
    fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        self.is_stdout_free.set(false);
        if self.is_closed() {
            return;
        }

        let mut stdout = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
        if let Err(error) = write(&mut stdout).and_then(|()| stdout.flush()) {
            _ = self.write_error.set(error);
        }
    }
}

/// A list that is printed item by item: as lines of text, or as one JSON array.
pub(crate) struct List<'a> {
    output: &'a Output,
    /// What a person is told if the list has no items.
    empty_message: &'static str,
    is_empty: bool,
}

impl List<'_> {
    /// Prints one item: the document under `--json`, and otherwise the text.
    pub(crate) fn push(&mut self, document: &impl Serialize, text: impl FnOnce() -> String) {
        if self.output.is_json {
            let separator = if self.is_empty { "[" } else { "," };
            self.output
                .write(|stdout| write!(stdout, "{separator}\n  {}", json!(document)));
        } else {
            self.output.text(&text());
        }
        self.is_empty = false;
    }

    /// Ends the list, and passes `result` on. A JSON array is closed even if an error cut it
    /// short, so that it is a whole document.
    pub(crate) fn finish(self, result: Result<()>) -> Result<()> {
        let output = self.output;

        if !self.is_empty {
            if output.is_json {
                output.write(|stdout| writeln!(stdout, "\n]"));
            }
        } else if result.is_ok() {
            if output.is_json {
                output.write(|stdout| writeln!(stdout, "[]"));
            } else {
                output.note(self.empty_message);
            }
        }
        result
    }
}
