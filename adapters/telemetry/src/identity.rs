//! A run's trace is named after the run, so that every process that drives it adds to the same one.

use std::cell::Cell;

use opentelemetry::{SpanId, TraceId};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator};
use stipule_contracts::Digest;
use stipule_engine::RunId;

thread_local! {
    static CHOSEN: Cell<Option<(TraceId, SpanId)>> = const { Cell::new(None) };
}

/// In hexadecimal, as a trace viewer takes it.
pub fn trace_id(run: &RunId) -> String {
    of(run).0.to_string()
}

/// The ids of a run's trace and of its first span.
pub(crate) fn of(run: &RunId) -> (TraceId, SpanId) {
    let digest = Digest::of(&run.0.as_str().into());
    let (trace, span) = (&digest.as_str()[..32], &digest.as_str()[32..48]);
    (TraceId::from_hex(trace).unwrap_or(TraceId::INVALID), SpanId::from_hex(span).unwrap_or(SpanId::INVALID))
}

/// The span that `start` starts gets these ids. The SDK has no other way to be told them.
pub(crate) fn choosing<T>(ids: (TraceId, SpanId), start: impl FnOnce() -> T) -> T {
    CHOSEN.set(Some(ids));
    let started = start();
    CHOSEN.set(None);
    started
}

#[derive(Debug, Default)]
pub(crate) struct Ids(RandomIdGenerator);

impl IdGenerator for Ids {
    fn new_trace_id(&self) -> TraceId {
        CHOSEN.get().map_or_else(|| self.0.new_trace_id(), |(trace, _)| trace)
    }

    fn new_span_id(&self) -> SpanId {
        CHOSEN.get().map_or_else(|| self.0.new_span_id(), |(_, span)| span)
    }
}
