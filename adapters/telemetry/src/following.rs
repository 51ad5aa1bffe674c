//! Keeping a live span for each span of a run's timeline, while one driver has the run.

use std::collections::BTreeMap;

use opentelemetry::KeyValue;
use opentelemetry::trace::{Status as Outcome, TraceContextExt, TraceFlags};
use stipule_engine::event::{Event, Fact};
use stipule_engine::gateway::Request;
use stipule_engine::record::{Span, Timeline, Watcher, Work};
use stipule_engine::trace::{Locator, Trace};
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
    locator: Option<Locator>,
    /// Whether an earlier driver has opened the first span.
    is_resumed: bool,
    /// How the spans that are still open stand when the driver lets go.
    parting: Status,
}

struct Unwatched;

impl Following {
    pub(crate) fn new(run: &RunId, past: &[Event], dispatch: Dispatch, with_content: bool) -> Self {
        let mut timeline = Timeline::default();
        for event in past {
            timeline.apply(event, &mut Unwatched);
        }

        // A worker, or a fork's driver, takes over a run that has been stored but has not begun.
        let has_begun = |event: &Event| {
            !matches!(
                event.fact,
                Fact::Admitted(_) | Fact::Kept { .. } | Fact::Forked(_)
            )
        };
        let live = Live {
            run: run.clone(),
            dispatch,
            spans: BTreeMap::new(),
            with_content,
            locator: None,
            is_resumed: past.iter().any(has_begun),
            parting: Status::Interrupted,
        };
        Self { timeline, live }
    }

    fn leaf(&self, path: &Path) -> Option<&tracing::Span> {
        self.live.spans.get(&self.timeline.leaf(path)?)
    }
}

impl Trace for Following {
    fn locate_models_with(&mut self, locator: Locator) {
        self.live.locator = Some(locator);
    }

    fn committed(&mut self, events: &[Event]) {
        let _current = self.live.make_current();
        for event in events {
            self.live.parting = if matches!(event.fact, Fact::Paused) {
                Status::Waiting
            } else {
                Status::Interrupted
            };
            self.timeline.apply(event, &mut self.live);
            if let (Fact::CallSent, true) = (&event.fact, self.live.with_content) {
                self.leaf(&event.path)
                    .zip(self.timeline.arguments(&event.path))
                    .into_iter()
                    .for_each(|(span, arguments)| {
                        set(span, [conventions::call_content(arguments)]);
                    });
            }
        }
    }

    fn asking(&mut self, path: &Path, request: &Request) {
        self.leaf(path).into_iter().for_each(|span| {
            set(
                span,
                conventions::of_request(request, self.live.with_content),
            )
        });
    }

    fn traceparent(&self, path: &Path) -> Option<String> {
        let context = self.leaf(path)?.context();
        let span = context.span().span_context().clone();
        span.is_valid().then(|| {
            format!(
                "00-{}-{}-{:02x}",
                span.trace_id(),
                span.span_id(),
                span.trace_flags() & TraceFlags::SAMPLED
            )
        })
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        let _current = self.live.make_current();
        while let Some((id, live)) = self.live.spans.pop_last() {
            if let Some(span) = self.timeline.span(id) {
                let parted = Span {
                    status: self.live.parting,
                    ..span.clone()
                };
                self.live.describe(&live, &parted, &self.timeline);
            }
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
        let parent = span
            .parent
            .and_then(|id| timeline.span(id))
            .map(|parent| self.start(parent, timeline));
        let name = conventions::name(span);
        let kind = if matches!(span.work, Work::Turn { .. }) {
            "client"
        } else {
            "internal"
        };
        let live = tracing::info_span!(parent: parent.as_ref().and_then(tracing::Span::id), "work", otel.name = name, otel.kind = kind);

        // Asking for its context is what starts a span.
        if parent.is_some() {
            live.context();
        } else {
            self.start_root(&live, timeline);
        }
        self.spans.insert(span.id, live.clone());
        live
    }

    fn start_root(&self, live: &tracing::Span, timeline: &Timeline) {
        let admission = timeline.admission();

        // Every part of a run hangs from its caller's span, which is there even if a driver was
        // killed with its own.
        if let Some(caller) = admission.and_then(identity::calling_span) {
            _ = live.set_parent(caller);
        } else if self.is_resumed {
            _ = live.set_parent(identity::first_span(&self.run));
        } else {
            identity::choosing(identity::of(&self.run), || live.context());
        }
        live.context();

        if self.with_content
            && let Some(admission) = admission
        {
            set(live, conventions::workflow_input(&admission.input));
        }
    }

    fn describe(&self, live: &tracing::Span, span: &Span, timeline: &Timeline) {
        set(
            live,
            conventions::of_span(span, &self.run, timeline, self.locator.as_ref()),
        );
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
        self.describe(&live, &span, timeline);
        set(
            &live,
            conventions::of_ending(&span, cause, self.with_content),
        );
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
    attributes
        .into_iter()
        .for_each(|attribute| span.set_attribute(attribute.key, attribute.value));
}
