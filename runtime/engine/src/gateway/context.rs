//! What a gateway knows about the turn that it takes, and the channel for its streamed text.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::Notify;

use crate::{Path, RunId};

/// The place of a turn in its run. It is no part of a prompt or of a cache key.
#[derive(Clone, Debug, Default)]
pub struct TurnContext {
    /// The run that takes the turn.
    pub run: RunId,
    /// The step that takes the turn.
    pub step: Path,
    /// The number of the turn in its step, from 1. It counts on through repairs and attempts.
    pub turn: u32,
    /// The sink for the answer's text, if the gateway can stream it.
    pub deltas: DeltaSink,
}

/// The sending end of a channel for the text of an answer as the model writes it.
///
/// Sending only appends to a buffer, so a slow reader cannot hold up the sender. The default sink
/// has no reader, and drops what it is sent.
#[derive(Clone, Default)]
pub struct DeltaSink(Weak<Buffer>);

/// The receiving end of a [`DeltaSink`]. Once it is dropped, further text is dropped too.
#[derive(Default)]
pub struct DeltaSource(Arc<Buffer>);

#[derive(Default)]
struct Buffer {
    unread: Mutex<String>,
    arrival: Notify,
}

impl DeltaSink {
    /// Sends the next piece of the answer. It can be called from any thread.
    pub fn send(&self, text: &str) {
        if !text.is_empty()
            && let Some(buffer) = self.0.upgrade()
        {
            buffer.lock().push_str(text);
            buffer.arrival.notify_one();
        }
    }
}

impl DeltaSource {
    /// Returns a sink that sends to this source.
    pub fn sink(&self) -> DeltaSink {
        DeltaSink(Arc::downgrade(&self.0))
    }

    /// Takes all the text that has been sent since the last call, which may be none.
    pub fn take(&self) -> String {
        std::mem::take(&mut *self.0.lock())
    }

    /// Waits until there may be text to take.
    pub(crate) async fn ready(&self) {
        self.0.arrival.notified().await;
    }
}

impl Buffer {
    fn lock(&self) -> MutexGuard<'_, String> {
        self.unread.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for DeltaSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DeltaSink")
    }
}
