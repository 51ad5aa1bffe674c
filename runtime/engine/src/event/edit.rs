//! The value that an approval proposes, and the rule for a person's correction of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_contracts::Schema;

/// A value that a person may correct as they approve.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Edit {
    /// The value that the run proposes.
    pub value: Value,
    /// The JSON Schema that a correction must fit.
    pub schema: Value,
}

impl Edit {
    /// Returns a correction as later steps see it, or why it is refused.
    pub fn admit(&self, correction: Value) -> Result<Value, String> {
        let schema = Schema::new(self.schema.clone()).map_err(|error| error.to_string())?;
        let admitted = schema
            .admit(correction.clone())
            .map_err(|violations| violations.to_string())?;

        // Dropping a misspelled property would approve the value that was meant to be corrected.
        match first_dropped(&correction, &admitted) {
            Some(path) => {
                let path = path.trim_start_matches('.');
                Err(format!("the schema has no property `{path}`"))
            }
            None => Ok(admitted),
        }
    }
}

/// Returns the path of a property that `given` has and `kept` lacks, as in `.lines[0].totl`.
fn first_dropped(given: &Value, kept: &Value) -> Option<String> {
    match given {
        Value::Object(properties) => {
            for (name, value) in properties {
                let Some(kept) = kept.get(name) else {
                    return Some(format!(".{name}"));
                };
                if let Some(rest) = first_dropped(value, kept) {
                    return Some(format!(".{name}{rest}"));
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                if let Some(rest) = first_dropped(item, &kept[index]) {
                    return Some(format!("[{index}]{rest}"));
                }
            }
        }
        _ => {}
    }
    None
}
