//! JSON Schemas, made self-contained and ready to validate.
//!
//! [`SchemaLoader`] loads a schema, and bundles the files that it refers to into one document. A
//! [`Schema`] validates and normalizes values, and a [`Place`] points at one of its subschemas.
//!
//! The *writer* of a value is whatever produces it, and its *reader* is whatever takes it.

mod alternatives;
mod bundle;
mod compare;
pub(crate) mod conjunction;
mod defaults;
mod file;
mod integers;
mod kinds;
mod lint;
mod load;
mod mistakes;
mod nullable;
mod place;
mod pointer;
mod prune;
mod recursion;
mod samples;
mod validator;
mod violation;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use jsonschema::{Validator, ValidatorMap};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use stipule_source::Span;

use self::bundle::SourceMap;
pub(crate) use self::compare::compare_canonical;
pub use self::compare::{Compatibility, compare};
pub(crate) use self::defaults::{Guarantees, changed_defaults};
pub use self::file::with_files_by_name;
pub use self::kinds::Kinds;
pub use self::load::SchemaLoader;
pub use self::place::Place;
pub(crate) use self::place::entries;
pub(crate) use self::samples::{cyclic, samples_of};
pub(crate) use self::validator::{Canonical, Formats};
pub use self::violation::{Violation, Violations};

const MAX_VIOLATIONS: usize = 20;

/// A valid schema in which every `$ref` is a JSON pointer into the schema itself. It is cheap to
/// clone.
#[derive(Clone)]
pub struct Schema(Arc<Compiled>);

struct Compiled {
    document: Value,
    validator: Validator,
    /// Where each subschema was written. It is set only if the schema was loaded from a node.
    source_map: OnceLock<SourceMap>,
    /// A validator for each subschema, built when a union first has to be told apart.
    subschema_validators: OnceLock<Option<ValidatorMap>>,
    /// The canonical form of each subschema that has been a reader, by its pointer.
    canonical_forms: Mutex<HashMap<String, Canonical>>,
    defaults: defaults::Cache,
    /// In a schema for callers, the document that it was made from.
    relaxed_from: OnceLock<Value>,
    /// The schema as a model is shown it, if it has files.
    files_by_name: OnceLock<Option<Schema>>,
}

impl Schema {
    /// Compiles a document that refers to nothing outside itself.
    pub fn new(document: Value) -> Result<Self, Violation> {
        recursion::check(&document)?;
        let validator = Formats::Check
            .options()
            .build(&document)
            .map_err(|error| Violation::from(&error))?;

        Ok(Self(Arc::new(Compiled {
            document,
            validator,
            source_map: OnceLock::new(),
            subschema_validators: OnceLock::new(),
            canonical_forms: Mutex::default(),
            defaults: defaults::Cache::default(),
            relaxed_from: OnceLock::new(),
            files_by_name: OnceLock::new(),
        })))
    }

    /// Returns the schema as JSON.
    pub fn document(&self) -> &Value {
        &self.0.document
    }

    /// Returns the place of the whole schema.
    pub fn root(&self) -> Place<'_> {
        Place::root(self.document())
    }

    /// Validates a value. The error holds its first few violations.
    pub fn validate(&self, value: &Value) -> Result<(), Violations> {
        if self.0.validator.is_valid(value) {
            return Ok(());
        }

        let errors = self.0.validator.iter_errors(value).take(MAX_VIOLATIONS);
        let violations = errors.map(|error| Violation::from(&error));
        Err(Violations(violations.collect()))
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
        integers::normalize(self, &mut value).map_err(|violation| Violations(vec![violation]))?;

        let was_pruned = prune::drop_undeclared(self, &mut value);
        if was_pruned {
            // What is left could break `minProperties` or `uniqueItems`.
            self.validate(&value)?;
        }
        Ok(value)
    }

    /// Returns where a subschema was written, if that is known.
    pub fn locate(&self, place: &Place<'_>) -> Option<&Span> {
        let source_map = self.0.source_map.get()?;
        Some(source_map.span(place.pointer()))
    }

    /// Returns whether the subschema at `place` accepts `value`, or `None` if no validator can be
    /// built for it.
    pub fn accepts_at(&self, place: &Place<'_>, value: &Value) -> Option<bool> {
        Some(self.validator_at(place)?.is_valid(value))
    }

    /// Returns whether the subschema at `place` is known to refuse `value`.
    pub(crate) fn refuses_at(&self, place: &Place<'_>, value: &Value) -> bool {
        self.accepts_at(place, value) == Some(false)
    }

    /// Returns the first way in which `value` breaks the subschema at `place`.
    pub fn violation_at(&self, place: &Place<'_>, value: &Value) -> Option<Violation> {
        let error = self.validator_at(place)?.validate(value).err()?;
        Some(Violation::from(&error))
    }

    /// Returns whether this is the same schema as `other`, or is what callers of `other` must meet.
    pub(crate) fn is_or_relaxes(&self, other: &Self) -> bool {
        self.document() == other.document() || self.0.relaxed_from.get() == Some(other.document())
    }

    /// Returns a number that only this schema and its clones have, for as long as one exists.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Returns the canonical form of a subschema, which is computed once.
    pub(crate) fn canonical_at(&self, place: &Place<'_>) -> Canonical {
        let forms = &self.0.canonical_forms;
        let mut forms = forms.lock().unwrap_or_else(PoisonError::into_inner);
        forms
            .entry(place.pointer().to_owned())
            .or_insert_with(|| Formats::Check.canonical(self.document(), place.pointer()))
            .clone()
    }

    fn validator_at(&self, place: &Place<'_>) -> Option<&Validator> {
        if place.is_root() {
            return Some(&self.0.validator);
        }

        let build = || Formats::Check.options().build_map(self.document()).ok();
        let validators = self.0.subschema_validators.get_or_init(build).as_ref()?;
        validators.get(&format!("#{}", place.pointer()))
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Schema({})", self.document())
    }
}

impl Serialize for Schema {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.document().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Schema {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let document = Value::deserialize(deserializer)?;
        Self::new(document).map_err(serde::de::Error::custom)
    }
}

/// Replaces a `$ref` at the root of a schema with the keywords of its target, since those who call
/// tools want the properties at the top.
pub fn inline_root_ref(mut schema: Value) -> Value {
    if let Some(reference) = schema["$ref"].as_str()
        && let Some(pointer) = reference.strip_prefix('#')
        && let Some(Value::Object(target)) = schema.pointer(pointer).cloned()
        && let Some(root) = schema.as_object_mut()
    {
        root.shift_remove("$ref");
        root.extend(target);
    }
    schema
}
