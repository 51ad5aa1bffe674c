//! Fills in the `default`s of a schema, and works out before a run which of them will be filled in.

mod callers;
mod changes;
mod fill;
mod guarantees;

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use serde_json::Value;

pub(crate) use self::changes::changed_defaults;
pub(crate) use self::guarantees::Guarantees;
use super::{Place, Schema, Violations, conjunction};

/// What has been worked out about one schema's defaults.
#[derive(Default)]
pub(super) struct Cache {
    has_any: OnceLock<bool>,
    /// The value for an absent property, by the pointers of the subschemas that describe the
    /// property.
    values: Mutex<HashMap<Vec<String>, Option<fill::Completed>>>,
    /// The schema for callers, if it differs from this one.
    for_callers: OnceLock<Option<Schema>>,
}

impl Cache {
    fn values(&self) -> MutexGuard<'_, HashMap<Vec<String>, Option<fill::Completed>>> {
        self.values.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Schema {
    /// Fills in the defaults of absent properties, at every depth.
    ///
    /// A property that is null is not absent. A default that the schema refuses is not filled in.
    /// The defaults in a branch of a union are filled in only if it is clear that the value belongs
    /// to that branch.
    pub fn with_defaults(&self, mut value: Value) -> Value {
        if self.has_defaults() {
            fill::fill(self, &mut value);
        }
        value
    }

    /// Fills in defaults, validates the result, and drops the properties that the schema does not
    /// declare.
    pub fn admit_input(&self, value: Value) -> Result<Value, Violations> {
        self.admit(self.with_defaults(value))
    }

    /// Returns the schema that a caller must meet, which does not require a property whose default
    /// is sure to be filled in.
    pub fn for_callers(&self) -> Self {
        if !self.has_defaults() {
            return self.clone();
        }

        let cached = &self.0.defaults.for_callers;
        let relaxed = cached.get_or_init(|| callers::relax(self));
        relaxed.as_ref().unwrap_or(self).clone()
    }

    /// Returns false only if the schema has no default anywhere.
    pub(crate) fn has_defaults(&self) -> bool {
        let cached = &self.0.defaults.has_any;
        *cached.get_or_init(|| mentions_default(self.document()))
    }
}

fn mentions_default(value: &Value) -> bool {
    match value {
        Value::Object(map) => map.contains_key("default") || map.values().any(mentions_default),
        Value::Array(items) => items.iter().any(mentions_default),
        _ => false,
    }
}

/// Returns whether a property is given a default, be it valid or not.
fn has_default(places: &[Place<'_>], name: &str) -> bool {
    let subschemas = Place::conjuncts(&conjunction::property(places, name));
    conjunction::has_keyword(&subschemas, &["default"])
}
