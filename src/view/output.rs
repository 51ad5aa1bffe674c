//! Results go to standard output, and everything else to standard error.

use std::cell::{Cell, OnceCell};
use std::io::{self, BufWriter, IsTerminal, Write};

use serde::Serialize;
use serde_json::json;
use stipule::contracts::Diagnostic;
use stipule::{Error, Remarks, Result};

use super::{CYAN, RED, YELLOW, inert, styled};
use crate::exit::Exit;

pub(crate) struct Output {
    json: bool,
    /// Whether an error may still be the one JSON document.
    is_blank: Cell<bool>,
    /// Once a write has failed, nothing more is written.
    broken: OnceCell<io::Error>,
}

impl Output {
    pub(crate) fn new(json: bool) -> Self {
        Self {
            json,
            is_blank: Cell::new(true),
            broken: OnceCell::new(),
        }
    }

    pub(crate) fn is_json(&self) -> bool {
        self.json
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.broken.get().is_some()
    }

    /// Keeps errors off standard output, whose every line is to be a result.
    pub(crate) fn print_only_lines(&self) {
        self.is_blank.set(false);
    }

    fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        self.is_blank.set(false);
        let mut stdout = BufWriter::with_capacity(16 << 10, io::stdout().lock());
        if !self.is_closed()
            && let Err(error) = write(&mut stdout).and_then(|()| stdout.flush())
        {
            _ = self.broken.set(error);
        }
    }

    /// The document under `--json`, and otherwise the text.
    pub(crate) fn result(&self, document: &impl Serialize, text: impl FnOnce() -> String) {
        if self.json {
            self.json(document)
        } else {
            self.text(&text())
        }
    }

    pub(crate) fn text(&self, text: &str) {
        self.write(|_| writeln!(anstream::stdout(), "{text}"));
    }

    /// Text for another program's prompt, which goes out as it is unless a terminal is reading.
    pub(crate) fn prompt(&self, document: &impl Serialize, text: &str) {
        match text {
            _ if self.json => self.json(document),
            "" => {}
            _ if io::stdout().is_terminal() => self.text(&inert(text)),
            _ => self.write(|out| writeln!(out, "{text}")),
        }
    }

    pub(crate) fn warning(&self, text: &str) {
        self.note(&format!("{}: {}", styled(YELLOW, "warning"), inert(text)));
    }

    pub(crate) fn json(&self, document: &impl Serialize) {
        self.write(|out| {
            serde_json::to_writer_pretty(&mut *out, document)
                .map_err(io::Error::from)
                .and_then(|()| writeln!(out))
        });
    }

    /// Together, since each write wakes whoever reads the pipe.
    pub(crate) fn json_lines(&self, documents: &[impl Serialize]) {
        self.write(|out| {
            documents.iter().try_for_each(|it| {
                serde_json::to_writer(&mut *out, it)
                    .map_err(io::Error::from)
                    .and_then(|()| writeln!(out))
            })
        });
    }

    /// A listing that is printed as it comes.
    pub(crate) fn list(&self, if_empty: &'static str) -> List<'_> {
        List {
            out: self,
            if_empty,
            is_empty: true,
        }
    }

    pub(crate) fn note(&self, text: &str) {
        _ = anstream::stderr().write_all(format!("{text}\n").as_bytes());
    }

    pub(crate) fn diagnostics(&self, diagnostics: &[Diagnostic]) {
        diagnostics
            .iter()
            .for_each(|diagnostic| self.note(&format!("{}\n", diagnostic.styled())));
    }

    pub(crate) fn notes(&self, notes: &[String]) {
        notes
            .iter()
            .for_each(|note| self.note(&format!("{}: {note}", styled(CYAN, "note"))));
    }

    pub(crate) fn remarks(&self, remarks: &Remarks) {
        self.diagnostics(&remarks.warnings);
        self.notes(&remarks.notes);
    }

    pub(crate) fn error(&self, error: &Error) {
        let (help, diagnostics) = match error {
            Error::Files(diagnostics) => (None, diagnostics.as_slice()),
            Error::Usage { help, .. } => (help.clone(), [].as_slice()),
            Error::Interrupted { run, .. } => (
                Some(format!(
                    "once that is mended, `stipule runs resume {run}` carries it on"
                )),
                [].as_slice(),
            ),
            Error::Store(_) | Error::Dispatch(_) | Error::Forbidden(_) | Error::Failed(_) => {
                (None, [].as_slice())
            }
        };
        if diagnostics.is_empty() {
            let help = help
                .as_ref()
                .map(|help| format!("\n{}: {}", styled(CYAN, "help"), inert(help)))
                .unwrap_or_default();
            self.note(&format!(
                "{}: {}{help}",
                styled(RED, "error"),
                inert(&error.to_string())
            ));
        }
        self.diagnostics(diagnostics);
        if self.json && self.is_blank.get() {
            let message = diagnostics
                .iter()
                .find(|found| found.is_error())
                .map_or_else(|| error.to_string(), |first| first.message.clone());
            self.json(&json!({"ok": false, "error": {"message": message, "help": help}, "diagnostics": diagnostics}));
        }
    }

    /// A reader that has seen enough is no failure, but a result that could not be written is.
    pub(crate) fn finish(&self, exit: Exit) -> Exit {
        let Some(error) = self
            .broken
            .get()
            .filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
        else {
            return exit;
        };
        self.note(&format!(
            "{}: cannot write the result: {error}",
            styled(RED, "error")
        ));
        Exit::Failed
    }
}

pub(crate) struct List<'a> {
    out: &'a Output,
    if_empty: &'static str,
    is_empty: bool,
}

impl List<'_> {
    pub(crate) fn push(&mut self, document: &impl Serialize, text: impl FnOnce() -> String) {
        let before = if std::mem::take(&mut self.is_empty) {
            "["
        } else {
            ","
        };
        if self.out.json {
            self.out
                .write(|out| write!(out, "{before}\n  {}", json!(document)));
        } else {
            self.out.text(&text());
        }
    }

    /// Ends the listing, so that even one cut short by an error is a whole document.
    pub(crate) fn finish(self, listed: Result<()>) -> Result<()> {
        match (self.out.json, self.is_empty) {
            (true, false) => self.out.write(|out| writeln!(out, "\n]")),
            (true, true) if listed.is_ok() => self.out.write(|out| writeln!(out, "[]")),
            (false, true) if listed.is_ok() => self.out.note(self.if_empty),
            _ => {}
        }
        listed
    }
}
