//! What a watcher is told while work goes on.

use std::sync::Arc;
use std::time::Duration;

use crate::RunId;
use crate::event::Event;

/// It is called on the threads that do the work, and must be quick.
pub type Observer = Arc<dyn Fn(Progress<'_>) + Send + Sync>;

#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// These events are now durable.
    Committed {
        run: &'a RunId,
        events: &'a [Event],
    },
    Retrying {
        model: &'a str,
        wait: Duration,
        reason: &'a str,
    },
    /// This model is asked in place of one that is not available.
    FallingBack {
        model: &'a str,
        reason: &'a str,
    },
    /// A piece of an answer that is being streamed. It has not been judged, and is not durable.
    Saying(&'a str),
    Downloading {
        model: &'a str,
        done: u64,
        total: u64,
    },
    /// Of an eval's or a replay's tries.
    Tried {
        done: u64,
        total: u64,
    },
    Note(&'a str),
    /// Something is amiss, and has been passed over.
    Warning(&'a str),
    /// Another process is doing this, and we wait for it.
    WaitingFor(&'a str),
}
