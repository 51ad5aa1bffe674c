//! Findings about a project's files: a place, a cause, and where possible a fix.

mod code;
mod render;

use std::cell::RefCell;
use std::collections::HashSet;

use serde::ser::{Serialize, SerializeMap, Serializer};

pub use self::code::Code;
use crate::{Span, suggest};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub severity: Severity,
    pub code: Code,
    pub message: String,
    pub span: Span,
    /// Other places that take part, each with its role.
    pub related: Vec<(Span, String)>,
    pub help: Option<String>,
    /// A value that shows the mistake.
    pub counterexample: Option<Box<serde_json::Value>>,
}

impl Diagnostic {
    pub fn error(code: Code, message: impl Into<String>, span: &Span) -> Self {
        let (message, span) = (message.into(), span.clone());
        Self {
            severity: Severity::Error,
            code,
            message,
            span,
            related: Vec::new(),
            help: None,
            counterexample: None,
        }
    }

    pub fn into_warning(self) -> Self {
        Self {
            severity: Severity::Warning,
            ..self
        }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self {
            help: Some(help.into()),
            ..self
        }
    }

    /// Offers the one of `names` that `typed` resembles, or else lists them.
    pub fn suggest<S: AsRef<str>>(self, typed: &str, names: impl IntoIterator<Item = S>) -> Self {
        Self {
            help: suggest::advice(typed, names).or(self.help),
            ..self
        }
    }

    pub fn counterexample(self, value: Option<serde_json::Value>) -> Self {
        Self {
            counterexample: value.map(Box::new),
            ..self
        }
    }

    pub fn related(mut self, span: &Span, role: impl Into<String>) -> Self {
        self.related.push((span.clone(), role.into()));
        self
    }

    /// The message, with a guess at what was meant, for places that show no help.
    pub fn summary(&self) -> String {
        match &self.help {
            Some(guess) if guess.starts_with("did you mean") => {
                format!("{}; {guess}", self.message)
            }
            _ => self.message.clone(),
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl Serialize for Diagnostic {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("severity", &self.severity)?;
        map.serialize_entry("code", self.code.name())?;
        map.serialize_entry("message", &self.summary())?;
        map.serialize_entry("file", self.span.source().path())?;
        map.serialize_entry("line", &self.span.line())?;
        map.serialize_entry("column", &self.span.column())?;
        map.serialize_entry("help", &self.help)?;
        let place = |(span, role): &(Span, String)| serde_json::json!({"file": span.source().path(), "line": span.line(), "column": span.column(), "message": role});
        map.serialize_entry(
            "related",
            &self.related.iter().map(place).collect::<Vec<_>>(),
        )?;
        // Null is a counterexample like any other, so the key is left out when there is none.
        if let Some(value) = &self.counterexample {
            map.serialize_entry("counterexample", value)?;
        }
        map.end()
    }
}

/// Collects diagnostics, so that one pass finds every mistake.
#[derive(Debug, Default)]
pub struct Report(RefCell<Vec<Diagnostic>>);

impl Report {
    pub fn add(&self, diagnostic: Diagnostic) {
        self.0.borrow_mut().push(diagnostic);
    }

    /// The value, or nothing once its diagnostic is recorded.
    pub fn keep<T>(&self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|diagnostic| self.add(diagnostic)).ok()
    }

    /// What `work` gives, provided that it reports no error.
    pub fn if_clean<T>(&self, work: impl FnOnce() -> Option<T>) -> Option<T> {
        let before = self.0.borrow().len();
        work().filter(|_| !self.0.borrow()[before..].iter().any(Diagnostic::is_error))
    }

    /// Each finding once, by file and place.
    pub fn finish(self) -> Vec<Diagnostic> {
        let place = |found: &Diagnostic| {
            (
                found.span.source().path().to_owned(),
                found.span.range().start,
            )
        };
        let mut seen = HashSet::new();
        let mut all = self.0.into_inner();
        all.retain(|found| seen.insert((place(found), found.message.clone())));
        all.sort_by_cached_key(place);
        all
    }
}
