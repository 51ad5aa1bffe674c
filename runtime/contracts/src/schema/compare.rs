//! Is every value of one schema valid under another?

use jsonschema::canonical::{self, CanonicalSchema, Containment};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;

use super::Schema;
use super::samples::Sampler;

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Compatible,
    /// A counterexample has been validated against both sides.
    Incompatible {
        counterexample: Option<Value>,
    },
    Unknown {
        reason: String,
    },
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match self {
            Self::Compatible => map.serialize_entry("verdict", "compatible")?,
            Self::Incompatible { counterexample } => {
                map.serialize_entry("verdict", "incompatible")?;
                counterexample.iter().try_for_each(|value| map.serialize_entry("counterexample", value))?;
            }
            Self::Unknown { reason } => {
                map.serialize_entry("verdict", "unknown")?;
                map.serialize_entry("reason", reason)?;
            }
        }
        map.end()
    }
}

/// Compares by the letter of JSON Schema, in which `format` is only an annotation.
pub fn compare(writer: &Schema, reader: &Schema) -> Verdict {
    let [writes, reads] = [writer, reader].map(|schema| Formats::Annotate.validator(schema.document()));
    let refutes = |value: &Value| {
        writes
            .as_ref()
            .zip(reads.as_ref())
            .is_some_and(|(writes, reads)| writes.is_valid(value) && !reads.is_valid(value))
    };
    let [writer, reader] = [writer, reader].map(|schema| Side { document: schema.document(), pointer: "" });
    Formats::Annotate.compare(writer, reader, &refutes)
}

/// A subschema, in its document.
#[derive(Clone, Copy)]
pub(crate) struct Side<'a> {
    pub document: &'a Value,
    pub pointer: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Formats {
    Annotate,
    /// As a run does.
    Check,
}

impl Formats {
    pub(crate) fn validator(self, document: &Value) -> Option<jsonschema::Validator> {
        super::options().should_validate_formats(self == Self::Check).build(document).ok()
    }

    fn canonical(self, side: Side<'_>) -> Result<CanonicalSchema, canonical::CanonicalizationError> {
        let options = canonical::options()
            .offline()
            .should_validate_formats(self == Self::Check)
            .should_ignore_unknown_formats(true);
        options.prepare(side.document)?.canonicalize_at(side.pointer)
    }

    /// A few valid values, small ones first.
    pub(crate) fn samples(self, document: &Value) -> Vec<Value> {
        self.canonical(Side { document, pointer: "" })
            .map(|schema| Sampler::new(self).samples(&schema))
            .unwrap_or_default()
    }

    /// Proves the fit, or else looks for a value that `refutes` it.
    pub(crate) fn compare(self, writer: Side<'_>, reader: Side<'_>, refutes: &dyn Fn(&Value) -> bool) -> Verdict {
        if (writer.document, writer.pointer) == (reader.document, reader.pointer) {
            return Verdict::Compatible;
        }
        let (writer, reader) = match (self.canonical(writer), self.canonical(reader)) {
            (Ok(writer), Ok(reader)) => (writer, reader),
            (Err(error), _) | (_, Err(error)) => return Verdict::Unknown { reason: error.to_string() },
        };
        let containment = reader.covers(&writer);
        if matches!(containment, Ok(Containment::Yes)) {
            return Verdict::Compatible;
        }
        // The difference holds just the offending values, but cannot always be written down.
        let found = writer.subtract(&reader).iter().chain([&writer]).find_map(|source| {
            Sampler::new(self).samples(source).into_iter().filter(refutes).min_by_key(|value| value.to_string().len())
        });
        match (found, containment) {
            (counterexample @ Some(_), _) | (counterexample, Ok(Containment::No)) => {
                Verdict::Incompatible { counterexample }
            }
            (None, Ok(Containment::Unknown(reason))) => Verdict::Unknown { reason: reason.as_str().replace('_', " ") },
            (None, _) => Verdict::Unknown { reason: "a schema uses keywords that cannot be compared".to_owned() },
        }
    }
}
