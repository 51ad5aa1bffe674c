//! Detects an answer or a tool call that is valid only because its content was dropped as
//! undeclared.
//!
//! Where properties are optional, `{"result": {"city": …}}` and `{"City": …}` both fit the schema,
//! and both become `{}`.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};
use stipule_contracts::Schema;
use stipule_contracts::schema::Violation;

const MAX_VIOLATIONS: usize = 20;

type Object = Map<String, Value>;

/// Compares what a model has given with what the schema has kept of it, and returns a violation for
/// each dropped property that was probably meant as a declared one.
pub(crate) fn misplaced_properties(given: &Value, kept: &Value, schema: &Schema) -> Vec<Violation> {
    if given == kept {
        return Vec::new();
    }

    let declared = declared_names(schema).into_iter();
    let mut comparison = Comparison {
        declared: declared.map(|name| (normalize(name), name)).collect(),
        kept_names: names_with_values(kept),
        violations: Vec::new(),
    };
    comparison.compare(given, kept, "");
    comparison.violations
}

/// Returns the name of every property that the schema declares, at any depth.
pub(super) fn declared_names(schema: &Schema) -> HashSet<&str> {
    let mut names = HashSet::new();
    for object in nested_objects(schema.document()) {
        if let Some(Value::Object(properties)) = object.get("properties") {
            names.extend(properties.keys().map(String::as_str));
        }
    }
    names
}

struct Comparison<'a> {
    /// The declared names, by their normalized spelling.
    declared: HashMap<String, &'a str>,
    /// The names that have a value somewhere in what was kept.
    kept_names: HashSet<&'a str>,
    violations: Vec<Violation>,
}

impl Comparison<'_> {
    fn compare(&mut self, given: &Value, kept: &Value, pointer: &str) {
        match (given, kept) {
            (Value::Object(given), Value::Object(kept)) => {
                self.compare_objects(given, kept, pointer);
            }
            (Value::Array(given), Value::Array(kept)) => {
                for (index, (given_item, kept_item)) in given.iter().zip(kept).enumerate() {
                    self.compare(given_item, kept_item, &format!("{pointer}/{index}"));
                }
            }
            _ => {}
        }
    }

    fn compare_objects(&mut self, given: &Object, kept: &Object, pointer: &str) {
        for (name, value) in given {
            if let Some(kept_value) = kept.get(name) {
                self.compare(value, kept_value, &format!("{pointer}/{name}"));
            } else if self.violations.len() < MAX_VIOLATIONS
                && let Some(advice) = self.advice_for_dropped(name, given, kept)
            {
                self.violations.push(Violation {
                    pointer: pointer.to_owned(),
                    message: format!("the schema has no property `{name}` here; {advice}"),
                });
            }
        }
    }

    /// Returns what the model should do about a dropped property. A harmless extra, such as an
    /// `explanation` beside the answer, needs no advice.
    fn advice_for_dropped(&self, name: &str, given: &Object, kept: &Object) -> Option<String> {
        let value = &given[name];

        if !value.is_null()
            && let Some(meant) = self.missing_property_like(name, given, kept)
        {
            if meant != name {
                return Some(format!("write `{meant}`"));
            }
            if !self.kept_names.contains(name) {
                return Some("put it where the schema has it".to_owned());
            }
        }

        let is_missing = |inner| self.missing_property_like(inner, given, kept).is_some();
        if names_with_values(value).into_iter().any(is_missing) {
            return Some("give its properties without this wrapper".to_owned());
        }

        let is_anything_kept = given.keys().any(|name| kept.contains_key(name));
        if !is_anything_kept && !self.declared.is_empty() {
            return Some("use the schema's own names".to_owned());
        }
        None
    }

    /// Returns the declared property that is spelled like `name`, unless this object has a value
    /// for it.
    fn missing_property_like(&self, name: &str, given: &Object, kept: &Object) -> Option<&str> {
        let declared = *self.declared.get(&normalize(name))?;
        let has_value = given.get(declared).is_some_and(|value| !value.is_null());
        if has_value && kept.contains_key(declared) {
            return None;
        }
        Some(declared)
    }
}

/// Returns the names of the properties that are not null, at any depth.
fn names_with_values(value: &Value) -> HashSet<&str> {
    let mut names = HashSet::new();
    for object in nested_objects(value) {
        for (name, value) in object {
            if !value.is_null() {
                names.insert(name.as_str());
            }
        }
    }
    names
}

/// Returns every object in a value, including the value itself.
fn nested_objects(value: &Value) -> Vec<&Object> {
    let mut objects = Vec::new();
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        match value {
            Value::Object(object) => {
                objects.push(object);
                pending.extend(object.values());
            }
            Value::Array(items) => pending.extend(items),
            _ => {}
        }
    }
    objects
}

/// Returns a spelling that is the same for `order_id`, `orderId` and `Order ID`.
fn normalize(name: &str) -> String {
    name.chars()
        .filter(|character| character.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}
