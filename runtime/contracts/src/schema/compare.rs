//! Decides whether every value of a writer's schema is valid under a reader's.

use jsonschema::canonical::{CanonicalSchema, Containment};
use serde::Serialize;
use serde_json::Value;

use super::samples::Sampler;
use super::{Canonical, Formats, Schema};

/// Whether a reader accepts everything that a writer can send.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "verdict", rename_all = "lowercase")]
pub enum Compatibility {
    /// It is proved that the reader accepts every value.
    Compatible,
    /// The reader refuses some value.
    Incompatible {
        /// Such a value, if one was found. It has been validated against both sides.
        #[serde(skip_serializing_if = "Option::is_none")]
        counterexample: Option<Value>,
    },
    /// Neither could be shown.
    Unknown {
        /// Why not, for people to read.
        reason: String,
    },
}

impl Compatibility {
    pub(crate) fn unknown(reason: impl Into<String>) -> Self {
        Self::Unknown {
            reason: reason.into(),
        }
    }

    pub(crate) fn refuted_by(value: Value) -> Self {
        Self::Incompatible {
            counterexample: Some(value),
        }
    }
}

/// Compares two schemas as the JSON Schema standard reads them, so `format` is only an annotation.
pub fn compare(writer: &Schema, reader: &Schema) -> Compatibility {
    if writer.document() == reader.document() {
        return Compatibility::Compatible;
    }

    let formats = Formats::Annotate;
    let writer_validator = formats.validator(writer.document());
    let reader_validator = formats.validator(reader.document());
    let is_counterexample = |value: &Value| match (&writer_validator, &reader_validator) {
        (Some(writer), Some(reader)) => writer.is_valid(value) && !reader.is_valid(value),
        _ => false,
    };

    compare_canonical(
        formats,
        formats.canonical(writer.document(), ""),
        formats.canonical(reader.document(), ""),
        &is_counterexample,
    )
}

/// Proves that the reader accepts all of the writer's values, or else looks for a counterexample.
pub(crate) fn compare_canonical(
    formats: Formats,
    writer: Canonical,
    reader: Canonical,
    is_counterexample: &dyn Fn(&Value) -> bool,
) -> Compatibility {
    let writer = match writer {
        Ok(writer) => writer,
        Err(reason) => return Compatibility::Unknown { reason },
    };
    let reader = match reader {
        Ok(reader) => reader,
        Err(reason) => return Compatibility::Unknown { reason },
    };

    let containment = reader.covers(&writer);
    if matches!(containment, Ok(Containment::Yes)) {
        return Compatibility::Compatible;
    }

    // The difference holds just the offending values, but cannot always be written down.
    if let Ok(difference) = writer.subtract(&reader)
        && let Some(value) = shortest_sample(formats, &difference, is_counterexample)
    {
        return Compatibility::refuted_by(value);
    }
    if let Some(value) = shortest_sample(formats, &writer, is_counterexample) {
        return Compatibility::refuted_by(value);
    }

    match containment {
        Ok(Containment::No) => Compatibility::Incompatible {
            counterexample: None,
        },
        Ok(Containment::Unknown(reason)) => {
            Compatibility::unknown(reason.as_str().replace('_', " "))
        }
        _ => Compatibility::unknown("a schema uses keywords that cannot be compared"),
    }
}

/// Returns the shortest of a schema's samples that `is_wanted`.
fn shortest_sample(
    formats: Formats,
    schema: &CanonicalSchema,
    is_wanted: &dyn Fn(&Value) -> bool,
) -> Option<Value> {
    let samples = Sampler::new(formats).samples(schema);
    samples
        .into_iter()
        .filter(is_wanted)
        .min_by_key(|value| value.to_string().len())
}
