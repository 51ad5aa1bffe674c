//! Reading a file's text for an expression.
//!
//! The machine cannot read files. An expression that needs a text fails, the machine asks for that
//! text, and the same work is taken up again when it has come.

use std::sync::Arc;

use stipule_contracts::Digest;

use super::walk::WorkItem;
use super::{Effect, Machine};
use crate::Failure;

impl Machine {
    /// Returns the file whose text has to be read, if that is all that a failure means.
    pub(super) fn unread_file(failure: &Failure) -> Option<Digest> {
        failure.unread_file.as_deref().cloned()
    }

    /// Sets work aside until the text of a file has been read.
    pub(super) fn await_text(&mut self, digest: Digest, work: WorkItem) {
        if !self.awaited_texts.contains_key(&digest)
            && let Some(file) = self.state.files.get(&digest)
        {
            self.transition.effects.push(Effect::ReadText(file.clone()));
        }
        self.awaited_texts.entry(digest).or_default().push(work);
    }

    pub(super) fn on_text_read(&mut self, digest: Digest, text: Result<Arc<str>, String>) {
        let waiting = self.awaited_texts.remove(&digest).unwrap_or_default();
        self.queue.extend(waiting);

        if let Ok(text) = &text {
            self.state.size += text.len();
        }
        self.state.files.set_text(digest, text);
    }
}
