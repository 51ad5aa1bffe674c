//! Sending progress, notes and warnings to whoever watches the process.

use std::sync::Arc;

use stipule_engine::{Observer, Progress};
use stipule_prompts::Notice;

/// Passes messages for people on to the observers. The runtime itself prints nothing.
#[derive(Clone)]
pub struct Notifier(Observer);

impl Default for Notifier {
    fn default() -> Self {
        Self(Arc::new(|_: Progress<'_>| {}))
    }
}

impl Notifier {
    /// Returns a notifier that also calls `observer`, after the observers of this one.
    pub fn with_observer(&self, observer: Observer) -> Self {
        let earlier = self.observer();
        Self(Arc::new(move |progress: Progress<'_>| {
            earlier(progress);
            observer(progress);
        }))
    }

    /// Returns all observers as one, for the engine and the adapters.
    pub fn observer(&self) -> Observer {
        Arc::clone(&self.0)
    }

    /// Reports any kind of progress.
    pub fn progress(&self, progress: Progress<'_>) {
        (self.0)(progress);
    }

    /// Reports a problem that does not stop the work.
    pub fn warn(&self, warning: &str) {
        self.progress(Progress::Warning(warning));
    }

    /// Reports something that is worth knowing, and is no problem.
    pub fn note(&self, note: &str) {
        self.progress(Progress::Note(note));
    }

    /// Reports what the work is waiting for.
    pub fn waiting_for(&self, what: &str) {
        self.progress(Progress::WaitingFor(what));
    }

    /// Reports a notice that came up while a prompt was composed.
    pub(crate) fn relay(&self, notice: Notice) {
        match notice {
            Notice::Note(note) => self.note(&note),
            Notice::Warning(warning) => self.warn(&warning),
        }
    }
}
