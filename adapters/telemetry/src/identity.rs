//! A run's trace is its caller's, or is named after the run, so that every process that drives it
//! adds to the same one.

use std::cell::Cell;

use opentelemetry::trace::{SpanContext, SpanKind, TraceContextExt, TraceFlags, TraceState};
use opentelemetry::{Context, SpanId, TraceId};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, SamplingDecision};
use stipule_contracts::Digest;
use stipule_engine::RunId;
use stipule_engine::event::RunHeader;
use stipule_engine::trace::TraceParent;

thread_local! {
    static CHOSEN: Cell<Option<(TraceId, SpanId)>> = const { Cell::new(None) };
}

/// Returns the id of a run's trace in hexadecimal, as a trace viewer takes it.
pub fn trace_id(admission: &RunHeader) -> String {
    match caller_of(admission) {
        Some(caller) => TraceId::from(caller.trace_id).to_string(),
        None => of(&admission.id).0.to_string(),
    }
}

/// Returns the span that has asked for a run, with its sampling decision.
pub(crate) fn calling_span(admission: &RunHeader) -> Option<Context> {
    let caller = caller_of(admission)?;
    Some(remote(
        caller.trace_id.into(),
        caller.span_id.into(),
        caller.is_sampled,
    ))
}

/// Returns the first span of a run that has no caller.
pub(crate) fn first_span(run: &RunId) -> Context {
    let (trace, span) = of(run);

    // The sampler is asked what it said of the trace at first, so that a run is traced whole or not
    // at all.
    let sampler = opentelemetry_sdk::trace::Config::default().sampler;
    let decision = sampler
        .should_sample(None, trace, "", &SpanKind::Internal, &[], &[])
        .decision;
    remote(trace, span, decision == SamplingDecision::RecordAndSample)
}

fn caller_of(admission: &RunHeader) -> Option<TraceParent> {
    TraceParent::parse(admission.traceparent.as_deref()?)
}

fn remote(trace: TraceId, span: SpanId, is_sampled: bool) -> Context {
    let flags = TraceFlags::default().with_sampled(is_sampled);
    Context::new().with_remote_span_context(SpanContext::new(
        trace,
        span,
        flags,
        true,
        TraceState::NONE,
    ))
}

/// Returns the ids of the trace and of the first span of a run that has no caller.
pub(crate) fn of(run: &RunId) -> (TraceId, SpanId) {
    let digest = Digest::of(&run.0.as_str().into());
    let (trace, span) = (&digest.as_str()[..32], &digest.as_str()[32..48]);
    (
        TraceId::from_hex(trace).unwrap_or(TraceId::INVALID),
        SpanId::from_hex(span).unwrap_or(SpanId::INVALID),
    )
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
        CHOSEN
            .get()
            .map_or_else(|| self.0.new_trace_id(), |(trace, _)| trace)
    }

    fn new_span_id(&self) -> SpanId {
        CHOSEN
            .get()
            .map_or_else(|| self.0.new_span_id(), |(_, span)| span)
    }
}
