//! What Prometheus is told. Labels come from the project and the routes, never from a caller.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use stipule_project::engine::Progress;
use stipule_project::engine::event::Fact;
use stipule_project::engine::record::Run;

type By<const LABELS: usize, M> = Family<[(&'static str, String); LABELS], M>;

pub(crate) struct Metrics {
    registry: Registry,
    requests: By<2, Counter>,
    request_seconds: By<1, Histogram>,
    runs: By<2, Counter>,
    run_seconds: By<1, Histogram>,
    model_calls: By<1, Counter>,
    tokens: By<1, Counter>,
    cost: Counter<f64, AtomicU64>,
    unpriced: Counter,
    unanswered: Counter,
    active: Gauge,
    is_stale: Gauge,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let seconds = || {
            By::<1, _>::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 11)))
        };
        let mut registry = Registry::with_prefix("stipule");
        let all = &mut registry;
        Self {
            requests: add(
                all,
                "http_requests",
                "Requests, by route and status",
                Family::default(),
            ),
            request_seconds: add(
                all,
                "http_request_seconds",
                "Time to the start of the answer",
                seconds(),
            ),
            runs: add(
                all,
                "runs",
                "Runs that this process has driven until they ended or waited",
                Family::default(),
            ),
            run_seconds: add(
                all,
                "run_seconds",
                "Time from a run's start to its end",
                seconds(),
            ),
            model_calls: add(
                all,
                "model_calls",
                "Turns that were asked for, by model",
                Family::default(),
            ),
            tokens: add(all, "tokens", "Tokens, by direction", Family::default()),
            cost: add(
                all,
                "cost_usd",
                "The cost of the answers that have a price",
                Counter::default(),
            ),
            unpriced: add(
                all,
                "unpriced_answers",
                "Answers whose cost is not known",
                Counter::default(),
            ),
            unanswered: add(
                all,
                "unanswered_requests",
                "Requests to models that may have been charged for",
                Counter::default(),
            ),
            active: add(
                all,
                "runs_active",
                "Runs under way, out of --max-runs",
                Gauge::default(),
            ),
            is_stale: add(
                all,
                "project_stale",
                "1 while the files fail check, and older ones are served",
                Gauge::default(),
            ),
            registry,
        }
    }

    pub(crate) fn answered(&self, route: &str, status: StatusCode, took: Duration) {
        self.requests
            .get_or_create(&[label("route", route), label("status", status.as_str())])
            .inc();
        self.request_seconds
            .get_or_create(&[label("route", route)])
            .observe(took.as_secs_f64());
    }

    pub(crate) fn came_to_rest(&self, run: &Run) {
        self.runs
            .get_or_create(&[
                label("workflow", &run.workflow),
                label("status", run.status.name()),
            ])
            .inc();
        if let Some(end) = run.ended_at {
            let seconds = end.since(run.started_at).as_secs_f64();
            self.run_seconds
                .get_or_create(&[label("workflow", &run.workflow)])
                .observe(seconds);
        }
    }

    pub(crate) fn observe(&self, progress: Progress<'_>) {
        let Progress::Committed { events, .. } = progress else {
            return;
        };
        for event in events {
            match &event.fact {
                Fact::TurnRequested(model) => {
                    _ = self
                        .model_calls
                        .get_or_create(&[label("model", &model.name)])
                        .inc()
                }
                Fact::TurnAnswered { reply, cost, .. } => {
                    let tokens = reply.tokens.unwrap_or_default();
                    for (direction, count) in [("input", tokens.input), ("output", tokens.output)] {
                        self.tokens
                            .get_or_create(&[label("direction", direction)])
                            .inc_by(count);
                    }
                    self.cost.inc_by(cost.unwrap_or(0.0));
                    self.unpriced.inc_by(cost.is_none().into());
                }
                Fact::RequestsLost(estimate) => _ = self.unanswered.inc_by(estimate.requests),
                _ => {}
            }
        }
    }

    /// In the OpenMetrics format.
    pub(crate) fn text(&self, active: usize, is_stale: bool) -> String {
        self.active.set(active as i64);
        self.is_stale.set(is_stale.into());
        let mut text = String::new();
        _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

/// The encoder writes a value as it is.
fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (name, value.replace(['"', '\\', '\n'], "_"))
}
