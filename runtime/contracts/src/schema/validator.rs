//! Builds validators and canonical forms with the `jsonschema` library.

use jsonschema::canonical::{self, CanonicalSchema};
use jsonschema::{ValidationOptions, Validator};
use serde_json::Value;

/// A schema in the normal form that can be compared and sampled, or why it has none.
pub(crate) type Canonical = Result<CanonicalSchema, String>;

/// How the `format` keyword is treated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Formats {
    /// It is only an annotation, as the JSON Schema standard has it.
    Annotate,
    /// It is validated, as it is in a run.
    Check,
}

impl Formats {
    /// Returns the options for a validator, which never fetches a schema.
    pub(super) fn options(self) -> ValidationOptions<'static> {
        jsonschema::options()
            .offline()
            .should_validate_formats(self == Self::Check)
    }

    /// Compiles a document, unless it is not a valid schema.
    pub(crate) fn validator(self, document: &Value) -> Option<Validator> {
        self.options().build(document).ok()
    }

    /// Returns the canonical form of the subschema at `pointer`.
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
}
