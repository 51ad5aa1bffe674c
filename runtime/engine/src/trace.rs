//! Following runs as they go on, for those who keep traces of them.

use std::fmt;
use std::sync::Arc;

use stipule_plan::ModelId;

use crate::event::Event;
use crate::gateway::Request;
use crate::{Path, RunId};

pub trait Tracer: Send + Sync {
    /// A driver has taken the run. `past` is its log so far.
    fn follow(&self, run: &RunId, past: &[Event]) -> Box<dyn Trace>;

    /// Returns the span that has started this process, if the runs that it starts belong in that
    /// span's trace.
    fn caller(&self) -> Option<TraceParent> {
        None
    }
}

/// One driver's part of a run's trace, which ends when this is dropped. Its methods must be quick.
pub trait Trace: Send + Sync {
    /// Says how to find the address of a model. It replaces an earlier locator.
    fn locate_models_with(&mut self, _locator: Locator) {}

    fn committed(&mut self, events: &[Event]);

    /// The turn that was last requested at `path` is about to be sent.
    fn asking(&mut self, path: &Path, request: &Request);

    /// The W3C `traceparent` of the call that was last sent at `path`.
    fn traceparent(&self, path: &Path) -> Option<String>;
}

/// Returns the endpoint of a model, unless the model is not reached over a network.
pub type Locator = Arc<dyn Fn(&ModelId) -> Option<Endpoint> + Send + Sync>;

/// The part of a model's URL that holds no credential.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

/// A span of another program, as a valid W3C `traceparent` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    pub trace_id: u128,
    pub span_id: u64,
    pub is_sampled: bool,
}

impl TraceParent {
    /// Returns nothing for a malformed value, which the W3C says to ignore.
    // OpenTelemetry's own parser takes ids of any length, and so would join a trace that nobody has
    // named.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.trim_matches([' ', '\t']).split('-');
        let version = hexadecimal(fields.next()?, 2)?;
        let trace_id = hexadecimal(fields.next()?, 32)?;
        let span_id = hexadecimal(fields.next()?, 16)?;
        let flags = hexadecimal(fields.next()?, 2)?;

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

fn hexadecimal(field: &str, digits: usize) -> Option<u128> {
    if field.len() != digits
        || !field
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    {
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
            assert_eq!(
                TraceParent::parse(&given).unwrap().to_string(),
                format!("00-{TRACE}-{SPAN}-{flags}")
            );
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
