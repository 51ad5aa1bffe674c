//! Sets up the exporter, and reports at the end whether every span has reached the collector.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use opentelemetry::InstrumentationScope;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{RetryPolicy, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider, Span, SpanData, SpanExporter,
    SpanProcessor,
};
use stipule_engine::event::Event;
use stipule_engine::trace::{Trace, Tracer};
use stipule_engine::{RUNTIME_VERSION, RunId};
use tracing::Dispatch;
use tracing_subscriber::layer::SubscriberExt;

use crate::conventions::Content;
use crate::environment;
use crate::identity::RunIdGenerator;
use crate::run_trace::RunTrace;

/// How long a process waits for its last spans to be taken, unless an `…_TIMEOUT` variable says
/// otherwise.
const DEFAULT_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);
/// The SDK's 2,048 would drop spans of a loop over a thousand items.
const DEFAULT_QUEUE_SIZE: usize = 32_768;

/// The tracer that sends runs to an OpenTelemetry collector.
pub struct Telemetry {
    provider: SdkTracerProvider,
    /// This is a subscriber of its own, so that a program that embeds the runtime keeps the global
    /// one.
    dispatch: Dispatch,
    content: Content,
    stats: Arc<ExportStats>,
}

/// What has become of the spans. The SDK does not say what it has dropped, or why an export has
/// failed.
#[derive(Debug, Default)]
struct ExportStats {
    ended: AtomicUsize,
    sent: AtomicUsize,
    first_failure: OnceLock<String>,
}

impl Telemetry {
    /// Sets up the export that the `OTEL_*` variables describe. Returns `None` unless they name a
    /// collector.
    pub fn from_environment() -> Result<Option<Self>, String> {
        if !environment::is_export_enabled() {
            return Ok(None);
        }

        let stats = Arc::default();
        let provider = build_provider(&stats)?;
        Ok(Some(Self {
            dispatch: build_dispatch(&provider),
            provider,
            content: environment::content(),
            stats,
        }))
    }

    /// Sends the spans that are left. Returns how many have arrived, or why not all of them have.
    pub fn finish(&self) -> Result<usize, String> {
        let timeout = environment::export_timeout().unwrap_or(DEFAULT_SHUTDOWN_TIMEOUT);
        let shutdown = self.provider.shutdown_with_timeout(timeout);

        if let Some(failure) = self.stats.first_failure.get() {
            return Err(failure.clone());
        }
        if shutdown.is_err() {
            return Err(format!(
                "the collector did not accept the spans within {timeout:?}"
            ));
        }

        let ended = self.stats.ended.load(Ordering::Relaxed);
        let sent = self.stats.sent.load(Ordering::Relaxed);
        if sent < ended {
            let dropped = ended - sent;
            return Err(format!(
                "{dropped} spans were dropped because the queue was full; raise \
                 `OTEL_BSP_MAX_QUEUE_SIZE`"
            ));
        }
        Ok(sent)
    }

    /// Sends one span that belongs to no run, and then finishes.
    pub fn probe(&self) -> Result<usize, String> {
        tracing::dispatcher::with_default(&self.dispatch, || {
            drop(tracing::info_span!("stipule doctor"));
        });
        self.finish()
    }
}

impl Tracer for Telemetry {
    fn follow(&self, run: &RunId, past: &[Event]) -> Box<dyn Trace> {
        let dispatch = self.dispatch.clone();
        Box::new(RunTrace::new(run, past, dispatch, self.content))
    }
}

fn build_provider(stats: &Arc<ExportStats>) -> Result<SdkTracerProvider, String> {
    let exporter = CountingExporter {
        exporter: build_exporter()?,
        stats: Arc::clone(stats),
    };

    let mut batch_config = BatchConfigBuilder::default();
    if !environment::sets_queue_size() {
        batch_config = batch_config.with_max_queue_size(DEFAULT_QUEUE_SIZE);
    }
    let batches = BatchSpanProcessor::builder(exporter)
        .with_batch_config(batch_config.build())
        .build();

    Ok(SdkTracerProvider::builder()
        .with_span_processor(batches)
        .with_span_processor(CountingProcessor(Arc::clone(stats)))
        .with_id_generator(RunIdGenerator::default())
        .with_resource(environment::resource())
        .build())
}

fn build_exporter() -> Result<opentelemetry_otlp::SpanExporter, String> {
    opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .with_protocol(environment::protocol()?)
        // A retry would outlast the process, and hold back the spans behind it.
        .with_retry_policy(RetryPolicy::disabled())
        .build()
        .map_err(|error| error.to_string())
}

/// Returns a subscriber that turns `tracing` spans into the provider's.
fn build_dispatch(provider: &SdkTracerProvider) -> Dispatch {
    let scope = InstrumentationScope::builder("stipule")
        .with_version(RUNTIME_VERSION)
        .build();
    let layer = tracing_opentelemetry::layer()
        .with_tracer(provider.tracer_with_scope(scope))
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_tracked_inactivity(false);
    Dispatch::new(tracing_subscriber::registry().with(layer))
}

/// Counts the sampled spans as they end, before the queue can drop any.
#[derive(Debug)]
struct CountingProcessor(Arc<ExportStats>);

impl SpanProcessor for CountingProcessor {
    fn on_start(&self, _: &mut Span, _: &opentelemetry::Context) {}

    fn on_end(&self, span: SpanData) {
        if span.span_context.is_sampled() {
            self.0.ended.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

/// Counts the spans that leave the queue, and keeps the first failure to export them.
#[derive(Debug)]
struct CountingExporter {
    exporter: opentelemetry_otlp::SpanExporter,
    stats: Arc<ExportStats>,
}

impl SpanExporter for CountingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let spans = batch.len();
        self.stats.sent.fetch_add(spans, Ordering::Relaxed);

        let result = self.exporter.export(batch).await;

        tracing::debug!(spans, succeeded = result.is_ok(), "spans exported");
        if let Err(error) = &result {
            self.stats.first_failure.get_or_init(|| error.to_string());
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
