//! Runs as OpenTelemetry traces, sent over OTLP/HTTP.
//!
//! Spans are made from a run's committed events and leave on a thread of their own, so no run waits
//! for a collector.

mod conventions;
mod export;
mod following;
mod identity;
mod providers;
mod usage;

pub use export::Telemetry;
pub use identity::trace_id;
