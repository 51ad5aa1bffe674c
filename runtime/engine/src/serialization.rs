//! Helpers that the engine's types name in their serde and schemars attributes.

use schemars::Schema;
use serde_json::{Value, json};

/// Returns whether a field has its default value, and so can be left out.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Returns a schema transform that lists an enum's unit variants under one `enum` keyword, apart
/// from those named in `except`.
///
/// schemars gives every variant that has a doc comment a `oneOf` branch of its own. Clients are
/// generated from the OpenAPI document, so a comment must not change the shape of a schema.
pub(crate) fn group_unit_variants(except: &'static [&'static str]) -> impl FnMut(&mut Schema) {
    move |schema| {
        let Some(Value::Array(branches)) = schema.remove("oneOf") else {
            return;
        };

        let mut names = Vec::new();
        let mut other_branches = Vec::new();
        for branch in branches {
            match branch["const"].as_str() {
                Some(name) if !except.contains(&name) => names.push(name.to_owned()),
                _ => other_branches.push(branch),
            }
        }

        if other_branches.is_empty() {
            schema.insert("type".to_owned(), json!("string"));
            schema.insert("enum".to_owned(), json!(names));
        } else {
            other_branches.insert(0, json!({"type": "string", "enum": names}));
            schema.insert("oneOf".to_owned(), other_branches.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use schemars::schema_for;

    use super::*;
    use crate::{CallOutcome, WaitKind};

    #[test]
    fn documented_unit_variants_stay_a_plain_enum() {
        let schema = schema_for!(WaitKind).to_value();

        assert_eq!(schema["type"], "string");
        assert_eq!(
            schema["enum"],
            json!(["approval", "in_doubt", "event", "timer"])
        );
        assert_eq!(schema.get("oneOf"), None);
    }

    #[test]
    fn an_excepted_variant_keeps_its_own_branch() {
        let schema = schema_for!(CallOutcome).to_value();

        let grouped = json!(["not_sent", "succeeded", "failed"]);
        assert_eq!(schema["oneOf"][0]["enum"], grouped);
        assert_eq!(schema["oneOf"][1]["const"], "in_doubt");
    }
}
