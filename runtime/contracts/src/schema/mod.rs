//! JSON Schemas, made self-contained and ready to validate.

mod bundle;
mod compare;
mod defaults;
mod habits;
mod integers;
mod kinds;
mod lint;
mod load;
mod place;
mod prune;
mod recursion;
mod samples;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use jsonschema::error::ValidationErrorKind;
use jsonschema::{ValidationError, ValidationOptions, Validator, ValidatorMap};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

pub(crate) use self::compare::{Canonical, Formats};
pub use self::compare::{Verdict, compare};
pub(crate) use self::defaults::{Certain, changed_defaults};
pub use self::kinds::Kinds;
pub use self::load::Schemas;
pub use self::place::Place;
use crate::{Span, instant, json};

const MOST_VIOLATIONS: usize = 20;

/// A valid schema in which every `$ref` is a JSON pointer into the schema itself.
#[derive(Clone)]
pub struct Schema(Arc<Compiled>);

struct Compiled {
    document: Value,
    validator: Validator,
    /// Where it was written, unless it was stored.
    written: OnceLock<bundle::Bundle>,
    /// A validator for each subschema, built when a union first has to be told apart.
    parts: OnceLock<Option<ValidatorMap>>,
    /// The canonical form of each subschema that has been a reader, by its pointer.
    forms: Mutex<HashMap<String, Canonical>>,
    defaults: defaults::Cache,
    /// In a schema for callers, the document that it was made from.
    relaxed_from: OnceLock<Value>,
}

fn options() -> ValidationOptions<'static> {
    jsonschema::options()
        .offline()
        .should_validate_formats(true)
}

impl Schema {
    /// Compiles a document that refers to nothing outside itself.
    pub fn new(document: Value) -> Result<Self, Violation> {
        recursion::check(&document)?;
        let validator = options()
            .build(&document)
            .map_err(|error| Violation::from(&error))?;
        Ok(Self(Arc::new(Compiled {
            document,
            validator,
            written: OnceLock::new(),
            parts: OnceLock::new(),
            forms: Mutex::default(),
            defaults: defaults::Cache::default(),
            relaxed_from: OnceLock::new(),
        })))
    }

    pub fn document(&self) -> &Value {
        &self.0.document
    }

    pub fn root(&self) -> Place<'_> {
        Place::root(self.document())
    }

    pub fn validate(&self, value: &Value) -> Result<(), Violations> {
        if self.0.validator.is_valid(value) {
            return Ok(());
        }
        Err(Violations(
            self.0
                .validator
                .iter_errors(value)
                .take(MOST_VIOLATIONS)
                .map(|error| (&error).into())
                .collect(),
        ))
    }

    /// Validates a value, writes its integers without a fraction, and drops the properties that the
    /// schema does not declare.
    pub fn admit(&self, mut value: Value) -> Result<Value, Violations> {
        if let Err(violations) = self.validate(&value) {
            integers::restore_floats(self, &mut value);
            if !self.0.validator.is_valid(&value) {
                return Err(violations);
            }
        }
        integers::settle(self, &mut value).map_err(|violation| Violations(vec![violation]))?;

        // What is left could break `minProperties` or `uniqueItems`.
        if prune::undeclared(self, &mut value) {
            self.validate(&value)?;
        }
        Ok(value)
    }

    /// Returns whether this is the same schema as `other`, or is what callers of `other` must meet.
    pub(crate) fn is_or_relaxes(&self, other: &Self) -> bool {
        self.document() == other.document() || self.0.relaxed_from.get() == Some(other.document())
    }

    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn canonical_at(&self, place: &Place<'_>) -> Canonical {
        let mut forms = self.0.forms.lock().unwrap_or_else(PoisonError::into_inner);
        forms
            .entry(place.pointer().to_owned())
            .or_insert_with(|| Formats::Check.canonical(self.document(), place.pointer()))
            .clone()
    }

    pub fn locate(&self, place: &Place<'_>) -> Option<&Span> {
        self.0
            .written
            .get()
            .map(|bundle| bundle.locate(place.pointer()))
    }

    /// Whether the subschema at `place` accepts `value`.
    pub fn accepts_at(&self, place: &Place<'_>, value: &Value) -> Option<bool> {
        Some(self.validator_at(place)?.is_valid(value))
    }

    pub fn violation_at(&self, place: &Place<'_>, value: &Value) -> Option<Violation> {
        self.validator_at(place)?
            .validate(value)
            .err()
            .map(|error| Violation::from(&error))
    }

    fn validator_at(&self, place: &Place<'_>) -> Option<&Validator> {
        if place.pointer().is_empty() {
            return Some(&self.0.validator);
        }
        let parts = self
            .0
            .parts
            .get_or_init(|| options().build_map(self.document()).ok());
        parts.as_ref()?.get(&format!("#{}", place.pointer()))
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Schema({})", self.document())
    }
}

/// A schema with the target of its own `$ref` in that one's place, since those who call tools want
/// the properties at the top.
pub fn unfolded(mut schema: Value) -> Value {
    let target = schema["$ref"].as_str().and_then(|target| {
        schema
            .pointer(target.strip_prefix('#')?)?
            .as_object()
            .cloned()
    });
    if let Some((object, target)) = schema.as_object_mut().zip(target) {
        object.shift_remove("$ref");
        object.extend(target);
    }
    schema
}

impl Serialize for Schema {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.document().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Schema {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// One way in which a value breaks a schema.
#[derive(Clone, Debug)]
pub struct Violation {
    /// A JSON pointer into the value.
    pub pointer: String,
    pub message: String,
}

impl From<&ValidationError<'_>> for Violation {
    fn from(error: &ValidationError<'_>) -> Self {
        let mut message = json::shorten(
            &error.masked_with(json::brief(error.instance())).to_string(),
            500,
        );
        if let Some(advice) = advice(error) {
            message = format!("{message} ({advice})");
        }
        Self {
            pointer: error.instance_path().to_string(),
            message,
        }
    }
}

/// Explains a refusal of a value that looks right to the one who sent it.
fn advice(error: &ValidationError<'_>) -> Option<String> {
    let text = error.instance().as_str()?;
    match error.kind() {
        ValidationErrorKind::Format { format } if format == "date-time" => with_offset(text),
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => {
            context.iter().flatten().find_map(advice)
        }
        ValidationErrorKind::Type { .. } if integers::oversized(error.instance()).is_some() => {
            Some("this integer does not fit in 64 bits, so give it `type: string` and send it as a string".to_owned())
        }
        _ => None,
    }
}

fn with_offset(text: &str) -> Option<String> {
    let local = text.replacen(' ', "T", 1);
    let is_local = instant::sort_key(&format!("{local}Z")).is_some();
    if !is_local {
        return Some(
            "write it as in \"2026-03-01T10:00:00Z\" or \"2026-03-01T10:00:00+02:00\"".to_owned(),
        );
    }

    let seconds = if local.matches(':').count() == 1 {
        ":00"
    } else {
        ""
    };
    Some(format!(
        "it has no offset from UTC; write \"{local}{seconds}Z\" for UTC, or one such as \"{local}{seconds}+02:00\""
    ))
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pointer.as_str() {
            "" => f.write_str(&self.message),
            pointer => write!(f, "{pointer}: {}", self.message),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Violations(pub Vec<Violation>);

impl fmt::Display for Violations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .0
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join("; "),
        )
    }
}

impl std::error::Error for Violations {}
