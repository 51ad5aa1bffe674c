//! JSON Schemas, made self-contained and ready to validate.

mod bundle;
mod compare;
mod defaults;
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

use jsonschema::{ValidationError, ValidationOptions, Validator, ValidatorMap};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

pub(crate) use self::compare::{Canonical, Formats};
pub use self::compare::{Verdict, compare};
pub(crate) use self::defaults::{Certain, changed_defaults};
pub use self::kinds::Kinds;
pub use self::load::Schemas;
pub use self::place::Place;
use crate::{Span, json};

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
    jsonschema::options().offline().should_validate_formats(true)
}

impl Schema {
    /// Compiles a document that refers to nothing outside itself.
    pub fn new(document: Value) -> Result<Self, Violation> {
        recursion::check(&document)?;
        let validator = options().build(&document).map_err(|error| Violation::from(&error))?;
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
            self.0.validator.iter_errors(value).take(MOST_VIOLATIONS).map(|error| (&error).into()).collect(),
        ))
    }

    /// Validates a value, and drops the properties that the schema does not declare.
    pub fn admit(&self, mut value: Value) -> Result<Value, Violations> {
        self.validate(&value)?;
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
        self.0.written.get().map(|bundle| bundle.locate(place.pointer()))
    }

    /// Whether the subschema at `place` accepts `value`.
    pub fn accepts_at(&self, place: &Place<'_>, value: &Value) -> Option<bool> {
        Some(self.validator_at(place)?.is_valid(value))
    }

    pub fn violation_at(&self, place: &Place<'_>, value: &Value) -> Option<Violation> {
        self.validator_at(place)?.validate(value).err().map(|error| Violation::from(&error))
    }

    fn validator_at(&self, place: &Place<'_>) -> Option<&Validator> {
        if place.pointer().is_empty() {
            return Some(&self.0.validator);
        }
        let parts = self.0.parts.get_or_init(|| options().build_map(self.document()).ok());
        parts.as_ref()?.get(&format!("#{}", place.pointer()))
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Schema({})", self.document())
    }
}

/// A schema with the target of its own `$ref` in that one's place, since those who call tools want the properties at the top.
pub fn unfolded(mut schema: Value) -> Value {
    let target =
        schema["$ref"].as_str().and_then(|target| schema.pointer(target.strip_prefix('#')?)?.as_object().cloned());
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
        let message = error.masked_with(json::brief(error.instance())).to_string();
        Self { pointer: error.instance_path().to_string(), message: json::shorten(&message, 500) }
    }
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
        f.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
    }
}

impl std::error::Error for Violations {}
