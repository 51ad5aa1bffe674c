//! Collects the diagnostics of one pass over a project.

use std::cell::RefCell;
use std::collections::HashSet;

use super::Diagnostic;

/// A list of diagnostics that readers add to, so that one pass finds every mistake.
#[derive(Debug, Default)]
pub struct Report {
    diagnostics: RefCell<Vec<Diagnostic>>,
}

impl Report {
    /// Adds a diagnostic.
    pub fn add(&self, diagnostic: Diagnostic) {
        self.diagnostics.borrow_mut().push(diagnostic);
    }

    /// Returns the value of `result`, or adds its diagnostic and returns `None`.
    pub fn keep<T>(&self, result: Result<T, Diagnostic>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(diagnostic) => {
                self.add(diagnostic);
                None
            }
        }
    }

    /// Runs `work`, and returns its result unless it added an error to this report.
    pub fn if_clean<T>(&self, work: impl FnOnce() -> Option<T>) -> Option<T> {
        let count_before = self.diagnostics.borrow().len();
        let value = work()?;

        let diagnostics = self.diagnostics.borrow();
        if diagnostics[count_before..].iter().any(Diagnostic::is_error) {
            return None;
        }
        Some(value)
    }

    /// Returns the diagnostics without duplicates, sorted by file and position.
    pub fn finish(self) -> Vec<Diagnostic> {
        let mut diagnostics = self.diagnostics.into_inner();
        let mut seen = HashSet::new();
        diagnostics.retain(|diagnostic| {
            let key = (position(diagnostic), diagnostic.message.clone());
            seen.insert(key)
        });
        diagnostics.sort_by_cached_key(position);
        diagnostics
    }
}

/// Returns the path and the offset that a diagnostic is sorted by.
fn position(diagnostic: &Diagnostic) -> (String, usize) {
    let span = &diagnostic.span;
    (span.source().path().to_owned(), span.range().start)
}
