//! The traits through which a tracing adapter follows runs, and the W3C `traceparent` format.

use std::fmt;
use std::sync::Arc;

use stipule_plan::ModelId;

use crate::event::Event;
use crate::gateway::Request;
use crate::{Path, RunId};

/// An adapter that exports a trace of each run.
pub trait Tracer: Send + Sync {
    /// Starts to trace a run that a driver has taken. `past` is the run's log so far.
    fn follow(&self, run: &RunId, past: &[Event]) -> Box<dyn Trace>;
}

/// One driver's part of a run's trace, which ends when this is dropped. Its methods must be quick.
pub trait Trace: Send + Sync {
    /// Sets the function that finds the address of a model. It replaces an earlier one.
    fn locate_models_with(&mut self, _locator: Locator) {}

    /// Receives events that have just become durable.
    fn committed(&mut self, events: &[Event]);

    /// Receives the turn that was last requested at `path`, just before it is sent.
    fn turn_starting(&mut self, path: &Path, request: &Request);

    /// Returns the W3C `traceparent` of the call that was last sent at `path`.
    fn traceparent(&self, path: &Path) -> Option<String>;
}

/// Returns the endpoint of a model, unless the model is not reached over a network.
pub type Locator = Arc<dyn Fn(&ModelId) -> Option<Endpoint> + Send + Sync>;

/// The part of a model's URL that holds no credential.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The host's name or address.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

/// A span of another program, as a valid W3C `traceparent` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    /// The trace that the span belongs to. It is never zero.
    pub trace_id: u128,
    /// The span itself. It is never zero.
    pub span_id: u64,
    /// Whether the other program records the trace.
    pub is_sampled: bool,
}

impl TraceParent {
    /// Parses a `traceparent`. Returns `None` for a malformed one, which the W3C says to ignore.
    // OpenTelemetry's own parser takes ids of any length, and so would join a trace that nobody has
    // named.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.trim_matches([' ', '\t']).split('-');
        let version = parse_hex(fields.next()?, 2)?;
        let trace_id = parse_hex(fields.next()?, 32)?;
        let span_id = parse_hex(fields.next()?, 16)?;
        let flags = parse_hex(fields.next()?, 2)?;

        // A later version may add fields, but `ff` is never a version.
        if version == 0xff || (version == 0 && fields.next().is_some()) {
            return None;
        }
        if trace_id == 0 || span_id == 0 {
            return None;
        }
        Some(Self {
            trace_id,
            span_id: span_id.try_into().ok()?,
            is_sampled: flags & 1 == 1,
        })
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "00-{:032x}-{:016x}-{:02x}",
            self.trace_id,
            self.span_id,
            u8::from(self.is_sampled)
        )
    }
}

/// Parses a field of exactly `digits` lowercase hexadecimal digits.
fn parse_hex(field: &str, digits: usize) -> Option<u128> {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    if field.len() != digits || !field.bytes().all(is_digit) {
        return None;
    }
    u128::from_str_radix(field, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    const SPAN: &str = "00ad6b7169203331";

    #[test]
    fn a_traceparent_is_read_as_version_zero() {
        for (given, flags) in [
            (format!("00-{TRACE}-{SPAN}-01"), "01"),
            (format!(" 00-{TRACE}-{SPAN}-00\t"), "00"),
            (format!("00-{TRACE}-{SPAN}-03"), "01"),
            (format!("00-{TRACE}-{SPAN}-02"), "00"),
            (format!("cc-{TRACE}-{SPAN}-01-what-comes-later"), "01"),
        ] {
            let parsed = TraceParent::parse(&given).unwrap();

            assert_eq!(parsed.to_string(), format!("00-{TRACE}-{SPAN}-{flags}"));
        }
    }

    #[test]
    fn a_malformed_traceparent_is_ignored() {
        for given in [
            String::new(),
            format!("ff-{TRACE}-{SPAN}-01"),
            format!("0-{TRACE}-{SPAN}-01"),
            format!("00-{TRACE}-{SPAN}"),
            format!("00-{TRACE}-{SPAN}-1"),
            format!("00-{TRACE}-{SPAN}-01-"),
            format!("cc-{TRACE}-{SPAN}-01.more"),
            format!("00-{}-{SPAN}-01", TRACE.to_uppercase()),
            format!("00-{}-{SPAN}-01", &TRACE[1..]),
            format!("00-+{}-{SPAN}-01", &TRACE[1..]),
            format!("00-é{}-{SPAN}-01", &TRACE[2..]),
            format!("00-{}-{SPAN}-01", "0".repeat(32)),
            format!("00-{TRACE}-{}-01", "0".repeat(16)),
        ] {
            assert_eq!(TraceParent::parse(&given), None, "{given}");
        }
    }
}
