//! Errors and warnings about a project's files: a place, a cause, and where possible a fix.

mod code;
mod render;
mod report;

use serde_json::Value;

pub use self::code::Code;
pub use self::report::Report;
use crate::{Span, suggest};

/// How serious a diagnostic is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The project cannot run until this is fixed.
    Error,
    /// The project can run, but may not do what was meant.
    Warning,
}

/// One mistake in a file.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    /// Whether this is an error or a warning.
    pub severity: Severity,
    /// The kind of mistake, for programs to match on.
    pub code: Code,
    /// What is wrong, for people to read.
    pub message: String,
    /// Where the mistake is.
    pub span: Span,
    /// Other places that take part in the mistake.
    pub related: Vec<Related>,
    /// How to fix the mistake.
    pub help: Option<String>,
    /// A value that shows the mistake.
    pub counterexample: Option<Box<Value>>,
}

/// A second place that a diagnostic points at.
#[derive(Clone, Debug)]
pub struct Related {
    /// Where the place is.
    pub span: Span,
    /// What part it plays, as in "first given here".
    pub message: String,
}

impl Diagnostic {
    /// Makes an error at `span`.
    pub fn error(code: Code, message: impl Into<String>, span: &Span) -> Self {
        Self {
            severity: Severity::Error,
            code,
            message: message.into(),
            span: span.clone(),
            related: Vec::new(),
            help: None,
            counterexample: None,
        }
    }

    /// Lowers the severity to a warning.
    pub fn into_warning(mut self) -> Self {
        self.severity = Severity::Warning;
        self
    }

    /// Sets the help text.
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Sets the help text to the one of `names` that `typed` resembles, or else to a list of them.
    /// If there are no names, the help text stays as it is.
    pub fn suggest<S: AsRef<str>>(
        mut self,
        typed: &str,
        names: impl IntoIterator<Item = S>,
    ) -> Self {
        if let Some(advice) = suggest::advice(typed, names) {
            self.help = Some(advice);
        }
        self
    }

    /// Sets the value that shows the mistake.
    pub fn counterexample(mut self, value: Option<Value>) -> Self {
        self.counterexample = value.map(Box::new);
        self
    }

    /// Adds another place that takes part in the mistake.
    pub fn related(mut self, span: &Span, message: impl Into<String>) -> Self {
        self.related.push(Related {
            span: span.clone(),
            message: message.into(),
        });
        self
    }

    /// Returns the message followed by any guess at what was meant, for output that shows no help.
    pub fn summary(&self) -> String {
        match &self.help {
            Some(help) if suggest::is_guess(help) => format!("{}; {help}", self.message),
            _ => self.message.clone(),
        }
    }

    /// Returns whether this is an error, and not a warning.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}
