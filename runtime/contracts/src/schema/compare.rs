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
                counterexample
                    .iter()
                    .try_for_each(|value| map.serialize_entry("counterexample", value))?;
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
    let [writes, reads] =
        [writer, reader].map(|schema| Formats::Annotate.validator(schema.document()));
    let refutes = |value: &Value| {
        writes
            .as_ref()
            .zip(reads.as_ref())
            .is_some_and(|(writes, reads)| writes.is_valid(value) && !reads.is_valid(value))
    };
    if writer.document() == reader.document() {
        return Verdict::Compatible;
    }
    let [writer, reader] =
        [writer, reader].map(|schema| Formats::Annotate.canonical(schema.document(), ""));
    Formats::Annotate.compare(writer, reader, &refutes)
}

/// A schema in the form that can be compared, or why it has none.
pub(crate) type Canonical = Result<CanonicalSchema, String>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Formats {
    Annotate,
    /// As a run does.
    Check,
}

impl Formats {
    pub(crate) fn validator(self, document: &Value) -> Option<jsonschema::Validator> {
        super::options()
            .should_validate_formats(self == Self::Check)
            .build(document)
            .ok()
    }

    pub(crate) fn canonical(self, document: &Value, pointer: &str) -> Canonical {
        let options = canonical::options()
            .offline()
            .should_validate_formats(self == Self::Check)
            .should_ignore_unknown_formats(true);
        options
            .prepare(document)
            .and_then(|prepared| prepared.canonicalize_at(pointer))
            .map_err(|error| error.to_string())
    }

    /// A few valid values, small ones first.
    pub(crate) fn samples(self, document: &Value) -> Vec<Value> {
        self.canonical(document, "")
            .map(|schema| Sampler::new(self).samples(&schema))
            .unwrap_or_default()
    }

    /// Proves the fit, or else looks for a value that `refutes` it.
    pub(crate) fn compare(
        self,
        writer: Canonical,
        reader: Canonical,
        refutes: &dyn Fn(&Value) -> bool,
    ) -> Verdict {
        let (writer, reader) = match (writer, reader) {
            (Ok(writer), Ok(reader)) => (writer, reader),
            (Err(reason), _) | (_, Err(reason)) => return Verdict::Unknown { reason },
        };
        let containment = reader.covers(&writer);
        if matches!(containment, Ok(Containment::Yes)) {
            return Verdict::Compatible;
        }
        // The difference holds just the offending values, but cannot always be written down.
        let found = writer
            .subtract(&reader)
            .iter()
            .chain([&writer])
            .find_map(|source| {
                Sampler::new(self)
                    .samples(source)
                    .into_iter()
                    .filter(refutes)
                    .min_by_key(|value| value.to_string().len())
            });
        match (found, containment) {
            (counterexample @ Some(_), _) | (counterexample, Ok(Containment::No)) => {
                Verdict::Incompatible { counterexample }
            }
            (None, Ok(Containment::Unknown(reason))) => Verdict::Unknown {
                reason: reason.as_str().replace('_', " "),
            },
            (None, _) => Verdict::Unknown {
                reason: "a schema uses keywords that cannot be compared".to_owned(),
            },
        }
    }
}
