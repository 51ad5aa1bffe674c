//! Where two values differ, field by field.

use serde::Serialize;
use serde_json::Value;
use stipule_contracts::instant;

#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    /// Such as `output.items[2].price`.
    pub field: String,
    /// What is absent is null.
    pub before: Value,
    pub after: Value,
}

/// Which of an object's fields count.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fields {
    OfBoth,
    OfTheFirst,
}

pub fn differences(field: &str, before: &Value, after: &Value) -> Vec<Difference> {
    compare(field, before, after, Fields::OfBoth)
}

pub(crate) fn compare(
    field: &str,
    before: &Value,
    after: &Value,
    fields: Fields,
) -> Vec<Difference> {
    match (before, after) {
        (Value::Object(old), Value::Object(new)) => {
            let added = new
                .keys()
                .filter(|name| fields == Fields::OfBoth && !old.contains_key(*name));
            let within = |name: &String| match format!("{field}.{name}") {
                // Otherwise a misspelled field would meet an expected null.
                field if fields == Fields::OfTheFirst && !new.contains_key(name) => {
                    vec![Difference {
                        field,
                        before: before[name].clone(),
                        after: Value::Null,
                    }]
                }
                field => compare(&field, &before[name], &after[name], fields),
            };
            old.keys().chain(added).flat_map(within).collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => (0..old.len())
            .flat_map(|at| compare(&format!("{field}[{at}]"), &old[at], &new[at], fields))
            .collect(),
        // `29` is `29.0`, but two long ids that a float cannot tell apart still differ.
        (Value::Number(old), Value::Number(new))
            if old.is_f64() != new.is_f64() && old.as_f64() == new.as_f64() =>
        {
            Vec::new()
        }
        (Value::String(old), Value::String(new)) if instant::same(old, new) => Vec::new(),
        _ if before == after => Vec::new(),
        _ => vec![Difference {
            field: field.to_owned(),
            before: before.clone(),
            after: after.clone(),
        }],
    }
}
