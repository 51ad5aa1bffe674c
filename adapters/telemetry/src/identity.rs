//! Chooses the trace that a run belongs to. That is its caller's, or one that is named after the
//! run, so that every process that drives the run adds to the same trace.

use std::cell::Cell;

use opentelemetry::trace::{SpanContext, SpanKind, TraceContextExt, TraceFlags, TraceState};
use opentelemetry::{Context, SpanId, TraceId};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, SamplingDecision};
use stipule_contracts::Digest;
use stipule_engine::RunId;
use stipule_engine::event::RunHeader;
use stipule_engine::trace::TraceParent;

thread_local! {
    /// The ids that [`RunIdGenerator`] hands out on this thread in place of random ones.
    static FORCED_IDS: Cell<Option<RootIds>> = const { Cell::new(None) };
}

/// The ids of the trace and of the first span of a run that has no caller.
#[derive(Clone, Copy)]
pub(crate) struct RootIds {
    trace: TraceId,
    span: SpanId,
}

impl RootIds {
    pub(crate) fn for_run(run: &RunId) -> Self {
        let digest = Digest::of(&run.0.as_str().into());
        let hex = digest.as_str();
        Self {
            trace: TraceId::from_hex(&hex[..32]).unwrap_or(TraceId::INVALID),
            span: SpanId::from_hex(&hex[32..48]).unwrap_or(SpanId::INVALID),
        }
    }
}

/// Returns the id of a run's trace in hexadecimal, as a trace viewer takes it.
pub fn trace_id(header: &RunHeader) -> String {
    match caller(header) {
        Some(caller) => TraceId::from(caller.trace_id).to_string(),
        None => RootIds::for_run(&header.id).trace.to_string(),
    }
}

/// Returns the span that has asked for a run, with its sampling decision.
pub(crate) fn caller_context(header: &RunHeader) -> Option<Context> {
    let caller = caller(header)?;
    Some(remote_context(
        caller.trace_id.into(),
        caller.span_id.into(),
        caller.is_sampled,
    ))
}

/// Returns the first span of a run that has no caller.
pub(crate) fn first_span_context(run: &RunId) -> Context {
    let ids = RootIds::for_run(run);

    // The sampler is asked what it said of the trace at first, so that a run is traced whole or not
    // at all.
    let sampler = opentelemetry_sdk::trace::Config::default().sampler;
    let sampling = sampler.should_sample(None, ids.trace, "", &SpanKind::Internal, &[], &[]);
    let is_sampled = sampling.decision == SamplingDecision::RecordAndSample;
    remote_context(ids.trace, ids.span, is_sampled)
}

fn caller(header: &RunHeader) -> Option<TraceParent> {
    TraceParent::parse(header.traceparent.as_deref()?)
}

fn remote_context(trace: TraceId, span: SpanId, is_sampled: bool) -> Context {
    let flags = TraceFlags::default().with_sampled(is_sampled);
    let is_remote = true;
    let span_context = SpanContext::new(trace, span, flags, is_remote, TraceState::NONE);
    Context::new().with_remote_span_context(span_context)
}

/// Gives these ids to the span that `start_span` starts. The SDK has no other way to be told them.
pub(crate) fn with_ids(ids: RootIds, start_span: impl FnOnce()) {
    FORCED_IDS.set(Some(ids));
    start_span();
    FORCED_IDS.set(None);
}

/// Makes random ids, except within [`with_ids`].
#[derive(Debug, Default)]
pub(crate) struct RunIdGenerator(RandomIdGenerator);

impl IdGenerator for RunIdGenerator {
    fn new_trace_id(&self) -> TraceId {
        match FORCED_IDS.get() {
            Some(ids) => ids.trace,
            None => self.0.new_trace_id(),
        }
    }

    fn new_span_id(&self) -> SpanId {
        match FORCED_IDS.get() {
            Some(ids) => ids.span,
            None => self.0.new_span_id(),
        }
    }
}
