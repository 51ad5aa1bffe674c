//! The exporter, as the standard `OTEL_*` variables describe it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_otlp::{Protocol, RetryPolicy, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::resource::TelemetryResourceDetector;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider, Span, SpanData, SpanExporter,
    SpanProcessor,
};
use percent_encoding::percent_decode_str;
use stipule_engine::event::Event;
use stipule_engine::trace::{Trace, Tracer};
use stipule_engine::{RUNTIME_VERSION, RunId};
use tracing::Dispatch;
use tracing_subscriber::layer::SubscriberExt;

use crate::following::Following;
use crate::identity::Ids;

/// How long a process waits for its last spans to be taken, unless an `…_TIMEOUT` variable says
/// otherwise.
const PATIENCE: Duration = Duration::from_secs(1);
/// The SDK's 2,048 would drop spans of a loop over a thousand items.
const QUEUED_SPANS: usize = 32_768;

pub struct Telemetry {
    provider: SdkTracerProvider,
    /// Its own, so that a program that embeds the runtime keeps the global subscriber.
    dispatch: Dispatch,
    with_content: bool,
    tally: Arc<Tally>,
}

/// The SDK keeps to itself what it has dropped, and why an export has failed.
#[derive(Debug, Default)]
struct Tally {
    ended: AtomicUsize,
    sent: AtomicUsize,
    failure: OnceLock<String>,
}

impl Telemetry {
    /// Gives nothing unless the environment names a collector.
    pub fn from_environment() -> Result<Option<Self>, String> {
        let Some(exporter) = exporter()? else {
            return Ok(None);
        };
        let tally = Arc::default();
        let mut batches = BatchConfigBuilder::default();
        if variable("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
            batches = batches.with_max_queue_size(QUEUED_SPANS);
        }
        let processor = BatchSpanProcessor::builder(Watched {
            exporter,
            tally: Arc::clone(&tally),
        });
        let provider = SdkTracerProvider::builder()
            .with_span_processor(processor.with_batch_config(batches.build()).build())
            .with_span_processor(Counted(Arc::clone(&tally)))
            .with_id_generator(Ids::default())
            .with_resource(resource())
            .build();
        let tracer = provider.tracer_with_scope(
            InstrumentationScope::builder("stipule")
                .with_version(RUNTIME_VERSION)
                .build(),
        );
        let layer = tracing_opentelemetry::layer().with_tracer(tracer);
        let layer = layer
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false);
        let capture =
            variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT").unwrap_or_default();
        let with_content = matches!(capture.as_str(), "span_only" | "span_and_event" | "true");
        Ok(Some(Self {
            provider,
            dispatch: Dispatch::new(tracing_subscriber::registry().with(layer)),
            with_content,
            tally,
        }))
    }

    /// Sends what is left. Says how many spans have arrived, or why not all.
    pub fn finish(&self) -> Result<usize, String> {
        let patience = setting("TIMEOUT")
            .and_then(|millis| millis.parse().ok())
            .map_or(PATIENCE, Duration::from_millis);
        let ended = self.provider.shutdown_with_timeout(patience);
        let [made, sent] =
            [&self.tally.ended, &self.tally.sent].map(|count| count.load(Ordering::Relaxed));
        match (self.tally.failure.get(), ended) {
            (Some(why), _) => Err(why.clone()),
            (None, Err(_)) => Err(format!(
                "the collector did not take them within {patience:?}"
            )),
            (None, Ok(())) if sent < made => Err(format!(
                "{} spans found the queue full; raise `OTEL_BSP_MAX_QUEUE_SIZE`",
                made - sent
            )),
            (None, Ok(())) => Ok(sent),
        }
    }

    /// Sends one span that belongs to no run, and then finishes.
    pub fn probe(&self) -> Result<usize, String> {
        tracing::dispatcher::with_default(&self.dispatch, || {
            drop(tracing::info_span!("stipule doctor"))
        });
        self.finish()
    }
}

impl Tracer for Telemetry {
    fn follow(&self, run: &RunId, past: &[Event]) -> Box<dyn Trace> {
        Box::new(Following::new(
            run,
            past,
            self.dispatch.clone(),
            self.with_content,
        ))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_lowercase())
        .filter(|value| !value.is_empty())
}

fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn exporter() -> Result<Option<opentelemetry_otlp::SpanExporter>, String> {
    let is_chosen = variable("OTEL_TRACES_EXPORTER").map(|names| names.contains("otlp"));
    if variable("OTEL_SDK_DISABLED").is_some_and(|flag| flag == "true")
        || !is_chosen.unwrap_or(setting("ENDPOINT").is_some())
    {
        return Ok(None);
    }
    let protocol = match setting("PROTOCOL").as_deref() {
        None | Some("http/protobuf") => Protocol::HttpBinary,
        Some("http/json") => Protocol::HttpJson,
        Some(other) => {
            return Err(format!(
                "the protocol `{other}` is not spoken; use `http/protobuf` or `http/json`, usually on port 4318"
            ));
        }
    };
    // A retry would outlast the process, and hold back the spans behind it.
    let once = RetryPolicy::disabled();
    let builder = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .with_protocol(protocol)
        .with_retry_policy(once);
    builder.build().map(Some).map_err(|error| error.to_string())
}

/// Of two attributes with one key, the later counts.
fn resource() -> Resource {
    let mut attributes = vec![KeyValue::new("service.name", "stipule")];

    // The SDK reads this variable too, but leaves its percent-encoding in.
    let pairs = std::env::var("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    let decode = |text: &str| {
        percent_decode_str(text.trim())
            .decode_utf8_lossy()
            .into_owned()
    };
    for (key, value) in pairs.split(',').filter_map(|pair| pair.split_once('=')) {
        attributes.push(KeyValue::new(decode(key), decode(value)));
    }

    let service = std::env::var("OTEL_SERVICE_NAME").unwrap_or_default();
    if !service.trim().is_empty() {
        attributes.push(KeyValue::new("service.name", service));
    }
    attributes.push(KeyValue::new("stipule.version", RUNTIME_VERSION));

    Resource::builder_empty()
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_attributes(attributes)
        .build()
}

#[derive(Debug)]
struct Counted(Arc<Tally>);

impl SpanProcessor for Counted {
    fn on_start(&self, _: &mut Span, _: &opentelemetry::Context) {}

    fn on_end(&self, span: SpanData) {
        self.0
            .ended
            .fetch_add(span.span_context.is_sampled().into(), Ordering::Relaxed);
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

#[derive(Debug)]
struct Watched {
    exporter: opentelemetry_otlp::SpanExporter,
    tally: Arc<Tally>,
}

impl SpanExporter for Watched {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.tally.sent.fetch_add(batch.len(), Ordering::Relaxed);
        self.exporter
            .export(batch)
            .await
            .inspect_err(|error| _ = self.tally.failure.set(error.to_string()))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
