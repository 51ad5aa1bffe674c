//! This crate exports runs as OpenTelemetry traces, over OTLP/HTTP.
//!
//! Spans are made from a run's committed events and leave on a thread of their own, so no run waits
//! for a collector.

#![warn(missing_docs)]

mod conventions;
mod environment;
mod export;
mod identity;
mod providers;
mod run_trace;
mod usage;

pub use export::Telemetry;
pub use identity::trace_id;
