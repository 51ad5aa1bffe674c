//! Reads the standard `OTEL_*` variables.

use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry_otlp::Protocol;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::TelemetryResourceDetector;
use percent_encoding::percent_decode_str;
use stipule_engine::RUNTIME_VERSION;

use crate::conventions::Content;

/// Returns whether the variables ask for traces to be exported.
pub(crate) fn is_export_enabled() -> bool {
    if variable("OTEL_SDK_DISABLED").as_deref() == Some("true") {
        return false;
    }
    match variable("OTEL_TRACES_EXPORTER") {
        Some(exporters) => exporters.contains("otlp"),
        None => exporter_variable("ENDPOINT").is_some(),
    }
}

pub(crate) fn protocol() -> Result<Protocol, String> {
    match exporter_variable("PROTOCOL").as_deref() {
        None | Some("http/protobuf") => Ok(Protocol::HttpBinary),
        Some("http/json") => Ok(Protocol::HttpJson),
        Some(other) => Err(format!(
            "the protocol `{other}` is not supported; use `http/protobuf` or `http/json`, usually \
             on port 4318"
        )),
    }
}

pub(crate) fn export_timeout() -> Option<Duration> {
    let milliseconds = exporter_variable("TIMEOUT")?.parse().ok()?;
    Some(Duration::from_millis(milliseconds))
}

pub(crate) fn sets_queue_size() -> bool {
    variable("OTEL_BSP_MAX_QUEUE_SIZE").is_some()
}

pub(crate) fn content() -> Content {
    match variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT").as_deref() {
        Some("span_only" | "span_and_event" | "true") => Content::Captured,
        _ => Content::Omitted,
    }
}

/// Returns the attributes that describe this process.
pub(crate) fn resource() -> Resource {
    // Of two attributes with one key, the later counts.
    let mut attributes = vec![KeyValue::new("service.name", "stipule")];

    // The SDK reads this variable too, but leaves its percent-encoding in.
    let pairs = std::env::var("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    for pair in pairs.split(',') {
        if let Some((key, value)) = pair.split_once('=') {
            attributes.push(KeyValue::new(percent_decode(key), percent_decode(value)));
        }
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

fn percent_decode(text: &str) -> String {
    percent_decode_str(text.trim())
        .decode_utf8_lossy()
        .into_owned()
}

/// Returns a variable's value in lower case, unless it is blank.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?.trim().to_lowercase();
    if value.is_empty() { None } else { Some(value) }
}

/// Returns a setting of the exporter. The one for traces overrides the one for all signals.
fn exporter_variable(suffix: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
}
