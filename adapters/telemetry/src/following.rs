//! Keeping a live span for each span of a run's timeline, while one driver has the run.

use std::collections::BTreeMap;

use opentelemetry::trace::{SpanContext, SpanKind, Status as Outcome, TraceContextExt, TraceFlags, TraceState};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::SamplingDecision;
use stipule_engine::event::{Event, Fact};
use stipule_engine::gateway::Request;
use stipule_engine::record::{Span, Timeline, Watcher, Work};
use stipule_engine::trace::Trace;
use stipule_engine::{Path, RunId, Status};
use tracing::Dispatch;
use tracing::dispatcher::DefaultGuard;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::{conventions, identity};

pub(crate) struct Following {
    timeline: Timeline,
    live: Live,
}

struct Live {
    run: RunId,
    dispatch: Dispatch,
    spans: BTreeMap<usize, tracing::Span>,
    with_content: bool,
    is_resumed: bool,
    /// How the spans that are still open stand when the driver lets go.
    parting: Status,
}

struct Unwatched;

impl Following {
    pub(crate) fn new(run: &RunId, past: &[Event], dispatch: Dispatch, with_content: bool) -> Self {
        let mut timeline = Timeline::default();
        past.iter().for_each(|event| timeline.apply(event, &mut Unwatched));
        let (run, is_resumed, parting) = (run.clone(), !past.is_empty(), Status::Interrupted);
        Self { timeline, live: Live { run, dispatch, spans: BTreeMap::new(), with_content, is_resumed, parting } }
    }

    fn leaf(&self, path: &Path) -> Option<&tracing::Span> {
        self.live.spans.get(&self.timeline.leaf(path)?)
    }
}

impl Trace for Following {
    fn committed(&mut self, events: &[Event]) {
        let _current = self.live.make_current();
        for event in events {
            self.live.parting = if matches!(event.fact, Fact::Paused) { Status::Waiting } else { Status::Interrupted };
            self.timeline.apply(event, &mut self.live);
            if let (Fact::CallSent, true) = (&event.fact, self.live.with_content) {
                self.leaf(&event.path).zip(self.timeline.arguments(&event.path)).into_iter().for_each(
                    |(span, arguments)| {
                        set(span, [conventions::call_content(arguments)]);
                    },
                );
            }
        }
    }

    fn asking(&mut self, path: &Path, request: &Request) {
        self.leaf(path)
            .into_iter()
            .for_each(|span| set(span, conventions::of_request(request, self.live.with_content)));
    }

    fn traceparent(&self, path: &Path) -> Option<String> {
        let context = self.leaf(path)?.context();
        let span = context.span().span_context().clone();
        span.is_valid().then(|| {
            format!("00-{}-{}-{:02x}", span.trace_id(), span.span_id(), span.trace_flags() & TraceFlags::SAMPLED)
        })
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        let _current = self.live.make_current();
        while let Some((id, live)) = self.live.spans.pop_last() {
            let span = self.timeline.span(id).map(|span| Span { status: self.live.parting, ..span.clone() });
            span.iter().for_each(|span| set(&live, conventions::of_span(span, &self.live.run, &self.timeline)));
        }
    }
}

impl Live {
    /// A span is made by the current subscriber, and lets go of its parent through it.
    fn make_current(&self) -> DefaultGuard {
        tracing::dispatcher::set_default(&self.dispatch)
    }

    /// What an earlier driver left open gets a new live span, as soon as something happens in it.
    fn start(&mut self, span: &Span, timeline: &Timeline) -> tracing::Span {
        if let Some(live) = self.spans.get(&span.id) {
            return live.clone();
        }
        let parent = span.parent.and_then(|id| timeline.span(id)).map(|parent| self.start(parent, timeline));
        let (name, kind) =
            (conventions::name(span), if matches!(span.work, Work::Turn { .. }) { "client" } else { "internal" });
        let live = tracing::info_span!(parent: parent.as_ref().and_then(tracing::Span::id), "work", otel.name = name, otel.kind = kind);
        // Asking for its context is what starts a span.
        match (parent, self.is_resumed) {
            (None, false) => drop(identity::choosing(identity::of(&self.run), || live.context())),
            (None, true) => drop((live.set_parent(first_span(&self.run)), live.context())),
            (Some(_), _) => drop(live.context()),
        }
        self.spans.insert(span.id, live.clone());
        live
    }
}

impl Watcher for Live {
    fn opened(&mut self, span: &Span, timeline: &Timeline) {
        self.start(span, timeline);
    }

    fn closed(&mut self, span: Span, cause: &Fact, timeline: &Timeline) {
        if span.status == Status::Interrupted && !self.spans.contains_key(&span.id) {
            return;
        }
        let live = self.start(&span, timeline);
        self.spans.remove(&span.id);
        // A fallback may have answered, or a route have chosen its skill.
        live.record("otel.name", conventions::name(&span));
        set(&live, conventions::of_span(&span, &self.run, timeline));
        set(&live, conventions::of_ending(&span, cause, self.with_content));
        if let Some(error) = &span.error {
            // A message may quote the input or the answer.
            live.set_status(Outcome::error(if self.with_content {
                error.message.clone()
            } else {
                error.kind.to_string()
            }));
        }
    }
}

impl Watcher for Unwatched {
    fn closed(&mut self, _: Span, _: &Fact, _: &Timeline) {}
}

fn set(span: &tracing::Span, attributes: impl IntoIterator<Item = KeyValue>) {
    attributes.into_iter().for_each(|attribute| span.set_attribute(attribute.key, attribute.value));
}

/// The sampler is asked what it said of the trace at first, so that a run is traced whole or not at all.
fn first_span(run: &RunId) -> Context {
    let ((trace, span), sampler) = (identity::of(run), opentelemetry_sdk::trace::Config::default().sampler);
    let decision = sampler.should_sample(None, trace, "", &SpanKind::Internal, &[], &[]).decision;
    let flags = TraceFlags::default().with_sampled(decision == SamplingDecision::RecordAndSample);
    Context::new().with_remote_span_context(SpanContext::new(trace, span, flags, true, TraceState::NONE))
}
