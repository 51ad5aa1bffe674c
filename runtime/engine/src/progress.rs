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
    Downloading {
        model: &'a str,
        done: u64,
        total: u64,
    },
    /// Another process is doing this, and we wait for it.
    WaitingFor(&'a str),
}
