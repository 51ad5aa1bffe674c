//! Noticing an answer or a tool call that is valid only because its content was dropped as
//! undeclared.
//!
//! Where properties are optional, `{"result": {"city": …}}` and `{"City": …}` both fit the schema,
//! and both become `{}`.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};
use stipule_contracts::Schema;
use stipule_contracts::schema::Violation;

const MOST_FAULTS: usize = 20;

/// Compares an answer with what the schema has kept of it.
pub(crate) fn misplaced_properties(given: &Value, kept: &Value, schema: &Schema) -> Vec<Violation> {
    if given == kept {
        return Vec::new();
    }
    let declared = declared_names(schema)
        .into_iter()
        .map(|name| (simplified(name), name))
        .collect();
    let mut comparison = Comparison {
        declared,
        kept_names: names_in(kept),
        faults: Vec::new(),
    };
    comparison.compare(given, kept, "");
    comparison.faults
}

/// Returns the name of every property that the schema declares, at any depth.
pub(super) fn declared_names(schema: &Schema) -> HashSet<&str> {
    let mut names = HashSet::new();
    let mut pending = vec![schema.document()];
    while let Some(value) = pending.pop() {
        match value {
            Value::Object(object) => {
                if let Some(Value::Object(properties)) = object.get("properties") {
                    names.extend(properties.keys().map(String::as_str));
                }
                pending.extend(object.values());
            }
            Value::Array(items) => pending.extend(items),
            _ => {}
        }
    }
    names
}

struct Comparison<'s> {
    /// The declared names, by their simplified spelling.
    declared: HashMap<String, &'s str>,
    /// The names that have a value somewhere in what was kept.
    kept_names: HashSet<&'s str>,
    faults: Vec<Violation>,
}

impl Comparison<'_> {
    fn compare(&mut self, given: &Value, kept: &Value, pointer: &str) {
        match (given, kept) {
            (Value::Object(given), Value::Object(kept)) => {
                for (name, value) in given {
                    match kept.get(name) {
                        Some(kept_value) => {
                            self.compare(value, kept_value, &format!("{pointer}/{name}"))
                        }
                        None => self.judge_dropped(name, given, kept, pointer),
                    }
                }
            }
            (Value::Array(given), Value::Array(kept)) => {
                for (index, (item, kept_item)) in given.iter().zip(kept).enumerate() {
                    self.compare(item, kept_item, &format!("{pointer}/{index}"));
                }
            }
            _ => {}
        }
    }

    /// A harmless extra, such as a model's `explanation` beside its answer, is no fault.
    fn judge_dropped(
        &mut self,
        name: &str,
        given: &Map<String, Value>,
        kept: &Map<String, Value>,
        pointer: &str,
    ) {
        let value = &given[name];
        let is_given = |name: &str| {
            kept.contains_key(name) && given.get(name).is_some_and(|value| !value.is_null())
        };
        let missing = |name: &str| {
            self.declared
                .get(&simplified(name))
                .filter(|meant| !is_given(meant))
        };
        let wraps_answer = names_in(value)
            .into_iter()
            .any(|inner| missing(inner).is_some());

        let advice = match missing(name) {
            Some(meant) if *meant != name && !value.is_null() => format!("write `{meant}`"),
            Some(_) if !value.is_null() && !self.kept_names.contains(name) => {
                "put it where the schema has it".to_owned()
            }
            _ if wraps_answer => "give its properties without this wrapper".to_owned(),
            _ if !self.declared.is_empty() && !given.keys().any(|name| kept.contains_key(name)) => {
                "use the schema's own names".to_owned()
            }
            _ => return,
        };
        if self.faults.len() < MOST_FAULTS {
            let message = format!("the schema has no property `{name}` here; {advice}");
            self.faults.push(Violation {
                pointer: pointer.to_owned(),
                message,
            });
        }
    }
}

/// Returns the names of the properties that are not null, at any depth.
fn names_in(value: &Value) -> HashSet<&str> {
    let mut names = HashSet::new();
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        match value {
            Value::Object(object) => {
                names.extend(
                    object
                        .iter()
                        .filter(|(_, value)| !value.is_null())
                        .map(|(name, _)| name.as_str()),
                );
                pending.extend(object.values());
            }
            Value::Array(items) => pending.extend(items),
            _ => {}
        }
    }
    names
}

/// `order_id`, `orderId` and `Order ID` are all the same.
fn simplified(name: &str) -> String {
    name.chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}
