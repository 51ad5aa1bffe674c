//! The metrics for Prometheus. Labels come from the project and the routes, never from a caller.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use stipule_engine::record::Run;
use stipule_engine::store::decisions::{DecisionRow, RowKind};
use stipule_engine::{Progress, Usage};
use stipule_service::SentEvent;

type Label = (&'static str, String);
type Labelled<const LABELS: usize, M> = Family<[Label; LABELS], M>;

pub(crate) struct Metrics {
    registry: Registry,
    requests: Labelled<2, Counter>,
    request_seconds: Labelled<1, Histogram>,
    runs: Labelled<2, Counter>,
    run_seconds: Labelled<1, Histogram>,
    queued_runs: Labelled<1, Counter>,
    events: Labelled<1, Counter>,
    decisions: Labelled<5, Counter>,
    decision_seconds: Labelled<4, Histogram>,
    model_calls: Labelled<4, Counter>,
    tokens: Labelled<5, Counter>,
    cost_usd: Labelled<4, Counter<f64, AtomicU64>>,
    unpriced_answers: Labelled<4, Counter>,
    unanswered_requests: Labelled<4, Counter>,
    active_runs: Gauge,
    project_is_stale: Gauge,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("stipule");
        let all = &mut registry;
        Self {
            requests: register(all, "http_requests", "Requests, by route and status"),
            request_seconds: register_seconds(
                all,
                "http_request_seconds",
                "Time until the response starts",
            ),
            runs: register(
                all,
                "runs",
                "Runs that this process ran until they ended or began to wait",
            ),
            run_seconds: register_seconds(all, "run_seconds", "Time from a run's start to its end"),
            queued_runs: register(
                all,
                "runs_queued",
                "New runs that had to wait for their turn",
            ),
            events: register(
                all,
                "events",
                "Events sent to this server's API, by outcome",
            ),
            decisions: register(all, "decisions", "Decisions of skills, by status"),
            decision_seconds: register_seconds(
                all,
                "decision_seconds",
                "Time that a decision took, unless it was cached or cancelled",
            ),
            model_calls: register(all, "model_calls", "Turns that a model was asked for"),
            tokens: register(all, "tokens", "Tokens, by direction"),
            cost_usd: register(
                all,
                "cost_usd",
                "Cost of the model answers that have a price",
            ),
            unpriced_answers: register(all, "unpriced_answers", "Answers whose cost is not known"),
            unanswered_requests: register(
                all,
                "unanswered_requests",
                "Unanswered model requests that may have been billed",
            ),
            active_runs: register(
                all,
                "runs_active",
                "Runs in progress, limited by --max-runs",
            ),
            project_is_stale: register(
                all,
                "project_stale",
                "1 while the project fails check and its last valid version is served",
            ),
            registry,
        }
    }

    /// Counts a request that has been answered.
    pub(crate) fn record_request(&self, route: &str, status: StatusCode, duration: Duration) {
        let route = label("route", route);
        let status = label("status", status.as_str());
        self.requests.get_or_create(&[route.clone(), status]).inc();
        self.request_seconds
            .get_or_create(&[route])
            .observe(duration.as_secs_f64());
    }

    /// Counts a run that this process has driven until it ended or waited.
    pub(crate) fn record_run(&self, run: &Run) {
        let workflow = label("workflow", &run.workflow);
        let status = label("status", run.status.name());
        self.runs.get_or_create(&[workflow.clone(), status]).inc();

        if let Some(end) = run.ended_at {
            let seconds = end.since(run.started_at).as_secs_f64();
            self.run_seconds.get_or_create(&[workflow]).observe(seconds);
        }
    }

    /// Counts a run that was admitted without a turn.
    pub(crate) fn record_queued(&self, workflow: &str) {
        self.queued_runs
            .get_or_create(&[label("workflow", workflow)])
            .inc();
    }

    /// Counts an event. Its name is no label, since a caller chooses that.
    pub(crate) fn record_event(&self, event: &SentEvent) {
        let outcome = if event.is_repeat {
            "repeat"
        } else if event.woken.is_empty() {
            "unmatched"
        } else {
            "matched"
        };
        self.events
            .get_or_create(&[label("outcome", outcome)])
            .inc();
    }

    /// Counts the decisions, turns, tokens and cost in each commit.
    pub(crate) fn observe(&self, progress: Progress<'_>) {
        if let Progress::Indexed(rows) = progress {
            for row in rows {
                self.record_row(row);
            }
        }
    }

    /// Returns all metrics in the OpenMetrics format.
    pub(crate) fn encode(&self, active_runs: usize, project_is_stale: bool) -> String {
        self.active_runs.set(active_runs as i64);
        self.project_is_stale.set(project_is_stale.into());

        // Writing to a string cannot fail.
        let mut text = String::new();
        _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }

    fn record_row(&self, row: &DecisionRow) {
        let series = &row.series;
        let model = series.model.as_ref().map_or("", |model| &model.name);
        let labels = [
            label("skill", series.skill.as_str()),
            label("version", &series.version.to_string()),
            label("model", model),
            label("arm", &series.arm.to_string().replace(' ', "_")),
        ];

        if let Some(status) = status_name(row.kind) {
            let labels = with_label(&labels, label("status", status));
            self.decisions.get_or_create(&labels).inc();
        }
        if let Some(millis) = row.millis {
            let seconds = f64::from(millis) / 1e3;
            self.decision_seconds
                .get_or_create(&labels)
                .observe(seconds);
        }
        self.record_usage(&labels, &row.usage);
    }

    fn record_usage(&self, labels: &[Label; 4], usage: &Usage) {
        self.model_calls
            .get_or_create(labels)
            .inc_by(usage.model_calls);
        self.unanswered_requests
            .get_or_create(labels)
            .inc_by(usage.unanswered_requests);
        self.cost_usd
            .get_or_create(labels)
            .inc_by(usage.cost_usd.unwrap_or(0.0));

        let is_unpriced = usage.cost_usd.is_none() && usage.unanswered_requests == 0;
        self.unpriced_answers
            .get_or_create(labels)
            .inc_by(is_unpriced.into());

        let directions = [
            ("input", usage.input_tokens),
            ("output", usage.output_tokens),
        ];
        for (direction, count) in directions {
            let labels = with_label(labels, label("direction", direction));
            self.tokens.get_or_create(&labels).inc_by(count);
        }
    }
}

/// Returns the status of a row that is a decision.
fn status_name(kind: RowKind) -> Option<&'static str> {
    match kind {
        RowKind::Succeeded => Some("succeeded"),
        RowKind::Failed => Some("failed"),
        RowKind::Cached => Some("cached"),
        RowKind::Cancelled => Some("cancelled"),
        RowKind::Turn | RowKind::Judge => None,
    }
}

fn with_label(labels: &[Label; 4], last: Label) -> [Label; 5] {
    let [skill, version, model, arm] = labels.clone();
    [skill, version, model, arm, last]
}

fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// Registers histograms of seconds, with buckets from 1 ms to about 17 minutes.
fn register_seconds<const LABELS: usize>(
    registry: &mut Registry,
    name: &str,
    help: &str,
) -> Labelled<LABELS, Histogram> {
    let histograms = Labelled::<LABELS, _>::new_with_constructor(|| {
        Histogram::new(exponential_buckets(0.001, 4.0, 11))
    });
    registry.register(name, help, histograms.clone());
    histograms
}

/// The encoder writes a value as it is, so the characters that would end it are replaced here.
fn label(name: &'static str, value: &str) -> Label {
    (name, value.replace(['"', '\\', '\n'], "_"))
}
