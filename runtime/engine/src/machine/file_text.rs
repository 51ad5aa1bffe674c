//! Reading a file's text for an expression.
//!
//! The machine cannot read files. An expression that needs a text fails, the machine asks for that
//! text, and the same work is taken up again when it has come.

use std::sync::Arc;

use stipule_contracts::Digest;
use stipule_plan::expression::EvalError;

use super::cursor::StepCursor;
use super::walk::WorkItem;
use super::{Effect, Machine};
use crate::Failure;

impl Machine {
    /// Returns the file whose text has to be read, if that is all that a failure means.
    pub(super) fn unread_file(failure: &Failure) -> Option<Digest> {
        failure.unread_file.as_deref().cloned()
    }

    /// Fails if a `rollout_key` around the work needs a text that has not been read. A key that
    /// fails is otherwise passed over, and the run would be assigned by its id.
    pub(super) fn check_rollout_keys_can_be_read(
        &self,
        cursor: &StepCursor,
    ) -> Result<(), Failure> {
        if self.state.files.is_empty() {
            return Ok(());
        }
        for caller in cursor.call_stack() {
            if let Some(key) = &caller.frame.plan.rollout_key
                && let Err(unread @ EvalError::FileNotRead(_)) =
                    key.evaluate(&caller.frame.scope(&self.state))
            {
                return Err(unread.into());
            }
        }
        Ok(())
    }

    /// Sets work aside until the text of a file has been read.
    pub(super) fn await_text(&mut self, digest: Digest, work: WorkItem) {
        // Work that has not begun is entered again, since it must not begin if a sibling fails
        // while the file is read.
        let work = match work {
            WorkItem::Proceed(cursor) if self.state.task(&cursor.path).is_none() => {
                WorkItem::Enter(cursor)
            }
            work => work,
        };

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
