//! The progress reports that a user interface receives while work goes on.

use std::sync::Arc;
use std::time::Duration;

use crate::RunId;
use crate::event::Event;
use crate::store::decisions::DecisionRow;

/// A callback that receives progress. It runs on the threads that do the work, so it must be quick.
pub type Observer = Arc<dyn Fn(Progress<'_>) + Send + Sync>;

/// One progress report.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// Events have become durable.
    Committed {
        /// The run whose log holds the events.
        run: &'a RunId,
        /// The events of one commit.
        events: &'a [Event],
    },
    /// Decisions have ended or models have been paid, and these rows of the index are durable.
    Indexed(&'a [DecisionRow]),
    /// A request to a model failed, and will be sent again.
    Retrying {
        /// The model's name in the project.
        model: &'a str,
        /// The time until the next try.
        wait: Duration,
        /// Why the last try failed.
        reason: &'a str,
    },
    /// A fallback is asked in place of a model that is not available.
    FallingBack {
        /// The fallback's name in the project.
        model: &'a str,
        /// Why the model before it failed.
        reason: &'a str,
    },
    /// A model has streamed a piece of its answer. The text is neither validated nor durable.
    TextDelta(&'a str),
    /// A model's files are being downloaded.
    Downloading {
        /// The model's name.
        model: &'a str,
        /// The bytes that have arrived.
        done: u64,
        /// The bytes that there are in all.
        total: u64,
    },
    /// An eval or a replay has finished more of its trials.
    Trials {
        /// The trials that have finished.
        done: u64,
        /// The trials that there are in all.
        total: u64,
    },
    /// The user may want to know this.
    Note(&'a str),
    /// Something is wrong, and the work goes on regardless.
    Warning(&'a str),
    /// This process waits for another one, which is doing the work that the text names.
    WaitingFor(&'a str),
}
