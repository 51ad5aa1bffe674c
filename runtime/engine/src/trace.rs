//! Following runs as they go on, for those who keep traces of them.

use crate::event::Event;
use crate::gateway::Request;
use crate::{Path, RunId};

pub trait Tracer: Send + Sync {
    /// A driver has taken the run. `past` is its log so far.
    fn follow(&self, run: &RunId, past: &[Event]) -> Box<dyn Trace>;
}

/// One driver's part of a run's trace, which ends when this is dropped. Its methods must be quick.
pub trait Trace: Send + Sync {
    fn committed(&mut self, events: &[Event]);

    /// The turn that was last requested at `path` is about to be sent.
    fn asking(&mut self, path: &Path, request: &Request);

    /// The W3C `traceparent` of the call that was last sent at `path`.
    fn traceparent(&self, path: &Path) -> Option<String>;
}
