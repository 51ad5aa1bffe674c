//! Keeps a live span for each open span of a run's timeline, while one driver has the run.

use std::collections::BTreeMap;

use opentelemetry::KeyValue;
use opentelemetry::trace::{Status as SpanStatus, TraceContextExt, TraceFlags};
use stipule_engine::event::{Event, Fact};
use stipule_engine::gateway::Request;
use stipule_engine::record::{Span, SpanListener, SpanWork, Timeline};
use stipule_engine::trace::{Locator, Trace};
use stipule_engine::{Path, RunId, Status};
use tracing::Dispatch;
use tracing::dispatcher::DefaultGuard;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::conventions::{self, Content};
use crate::identity::{self, RootIds};

/// One driver's part of a run's trace.
pub(crate) struct RunTrace {
    timeline: Timeline,
    live: LiveSpans,
}

/// The `tracing` spans that mirror the timeline's open spans. Each is exported when it is dropped.
struct LiveSpans {
    run: RunId,
    dispatch: Dispatch,
    /// The key is the span's id in the timeline.
    spans: BTreeMap<usize, tracing::Span>,
    content: Content,
    locator: Option<Locator>,
    /// Whether an earlier driver has opened the first span.
    is_resumed: bool,
    /// The status that the open spans get if the driver releases the run now.
    status_on_release: Status,
}

/// Ignores the spans of the events that earlier drivers have committed.
struct IgnoreSpans;

impl RunTrace {
    pub(crate) fn new(run: &RunId, past: &[Event], dispatch: Dispatch, content: Content) -> Self {
        let mut timeline = Timeline::default();
        for event in past {
            timeline.apply(event, &mut IgnoreSpans);
        }

        let live = LiveSpans {
            run: run.clone(),
            dispatch,
            spans: BTreeMap::new(),
            content,
            locator: None,
            is_resumed: past.iter().any(shows_run_has_begun),
            status_on_release: Status::Interrupted,
        };
        Self { timeline, live }
    }

    /// Returns the innermost live span at a path.
    fn leaf(&self, path: &Path) -> Option<&tracing::Span> {
        self.live.spans.get(&self.timeline.leaf(path)?)
    }

    fn record_call_arguments(&self, path: &Path) {
        if let Some(span) = self.leaf(path)
            && let Some(arguments) = self.timeline.arguments(path)
        {
            set_attributes(span, [conventions::call_arguments(arguments)]);
        }
    }
}

/// A worker, or a fork's driver, takes over a run that has been stored but has not begun.
fn shows_run_has_begun(event: &Event) -> bool {
    !matches!(
        event.fact,
        Fact::Admitted(_) | Fact::Kept { .. } | Fact::ItemsCarried { .. } | Fact::Forked(_)
    )
}

impl Trace for RunTrace {
    fn locate_models_with(&mut self, locator: Locator) {
        self.live.locator = Some(locator);
    }

    fn committed(&mut self, events: &[Event]) {
        let _subscriber = self.live.enter_subscriber();

        for event in events {
            self.live.status_on_release = match event.fact {
                Fact::Paused => Status::Waiting,
                _ => Status::Interrupted,
            };
            self.timeline.apply(event, &mut self.live);

            if self.live.content.is_captured() && matches!(event.fact, Fact::CallSent) {
                self.record_call_arguments(&event.path);
            }
        }
    }

    fn turn_starting(&mut self, path: &Path, request: &Request) {
        if let Some(span) = self.leaf(path) {
            set_attributes(
                span,
                conventions::request_attributes(request, self.live.content),
            );
        }
    }

    fn traceparent(&self, path: &Path) -> Option<String> {
        let context = self.leaf(path)?.context();
        let span = context.span().span_context().clone();
        if !span.is_valid() {
            return None;
        }

        let flags = span.trace_flags() & TraceFlags::SAMPLED;
        Some(format!(
            "00-{}-{}-{flags:02x}",
            span.trace_id(),
            span.span_id()
        ))
    }
}

impl Drop for RunTrace {
    /// Ends the spans that are still open, children before their parents.
    fn drop(&mut self) {
        let _subscriber = self.live.enter_subscriber();

        while let Some((id, live)) = self.live.spans.pop_last() {
            if let Some(span) = self.timeline.span(id) {
                let mut released = span.clone();
                released.status = self.live.status_on_release;
                self.live.describe(&live, &released, &self.timeline);
            }
        }
    }
}

impl LiveSpans {
    /// Makes our subscriber the current one. A span is made by the current subscriber, and releases
    /// its parent through it.
    fn enter_subscriber(&self) -> DefaultGuard {
        tracing::dispatcher::set_default(&self.dispatch)
    }

    /// Returns the live span for a span of the timeline, and starts it and its ancestors if need
    /// be. So what an earlier driver left open gets a new live span as soon as something happens in
    /// it.
    fn get_or_start(&mut self, span: &Span, timeline: &Timeline) -> tracing::Span {
        if let Some(live) = self.spans.get(&span.id) {
            return live.clone();
        }

        let parent = span.parent.and_then(|id| timeline.span(id));
        let live_parent = parent.map(|parent| self.get_or_start(parent, timeline));
        let kind = match span.work {
            SpanWork::Turn { .. } => "client",
            _ => "internal",
        };
        let live = tracing::info_span!(
            parent: live_parent.as_ref().and_then(tracing::Span::id),
            "work",
            otel.name = conventions::span_name(span),
            otel.kind = kind,
        );

        if live_parent.is_some() {
            start(&live);
        } else {
            self.start_root(&live, timeline);
        }
        self.spans.insert(span.id, live.clone());
        live
    }

    fn start_root(&self, live: &tracing::Span, timeline: &Timeline) {
        let header = timeline.header();

        // Every part of a run hangs from its caller's span, which is there even if a driver was
        // killed with its own.
        if let Some(caller) = header.and_then(identity::caller_context) {
            _ = live.set_parent(caller);
            start(live);
        } else if self.is_resumed {
            _ = live.set_parent(identity::first_span_context(&self.run));
            start(live);
        } else {
            identity::with_ids(RootIds::for_run(&self.run), || start(live));
        }

        if self.content.is_captured()
            && let Some(header) = header
        {
            set_attributes(live, conventions::workflow_input(&header.input));
        }
    }

    fn describe(&self, live: &tracing::Span, span: &Span, timeline: &Timeline) {
        let locator = self.locator.as_ref();
        set_attributes(
            live,
            conventions::span_attributes(span, &self.run, timeline, locator),
        );
    }
}

impl SpanListener for LiveSpans {
    fn opened(&mut self, span: &Span, timeline: &Timeline) {
        self.get_or_start(span, timeline);
    }

    fn closed(&mut self, span: Span, cause: &Fact, timeline: &Timeline) {
        // Nothing has happened in such a span since an earlier driver left it.
        if span.status == Status::Interrupted && !self.spans.contains_key(&span.id) {
            return;
        }
        let live = self.get_or_start(&span, timeline);
        self.spans.remove(&span.id);

        // A fallback may have answered, or a route have chosen its skill.
        live.record("otel.name", conventions::span_name(&span));
        self.describe(&live, &span, timeline);
        set_attributes(
            &live,
            conventions::outcome_attributes(&span, cause, self.content),
        );

        if let Some(error) = &span.error {
            // A message may quote the input or the answer.
            let description = match self.content {
                Content::Captured => error.message.clone(),
                Content::Omitted => error.kind.to_string(),
            };
            live.set_status(SpanStatus::error(description));
        }
    }
}

impl SpanListener for IgnoreSpans {
    fn closed(&mut self, _: Span, _: &Fact, _: &Timeline) {}
}

/// Starts the OpenTelemetry span behind a live span, which asking for its context does.
fn start(span: &tracing::Span) {
    span.context();
}

fn set_attributes(span: &tracing::Span, attributes: impl IntoIterator<Item = KeyValue>) {
    for attribute in attributes {
        span.set_attribute(attribute.key, attribute.value);
    }
}
