//! Tests the list of changes between two versions of a skill.
#![cfg(test)]

use serde_json::{Value, json};
use stipule_contracts::skill::changes;
use stipule_contracts::{Digest, Skill, Version};

fn skill_with_output(output_schema: Value) -> Skill {
    let definition = json!({
        "id": "skill",
        "instructions": "Answer.",
        "input_schema": {"type": "object"},
        "output_schema": output_schema,
    });
    Skill::restore(Version::new(1, 0, 0), Digest::of(&definition), &definition).unwrap()
}

#[test]
fn every_property_that_is_removed_from_a_nested_constant_is_listed() {
    let names: Vec<_> = (0..200).map(|number| format!("field{number}")).collect();
    let with_inner = |inner: Value| json!({"a": {"b": inner}});
    let constants: Vec<_> = names
        .iter()
        .map(|name| with_inner(json!({name: 1})))
        .collect();
    let old = skill_with_output(json!({"enum": constants}));
    let new = skill_with_output(json!({"enum": [with_inner(json!({}))]}));

    let changes = changes(&old, &new);

    for name in names {
        let expected = format!("the output no longer has `a.b.{name}`");
        assert!(
            changes.iter().any(|change| change.message == expected),
            "{name}"
        );
    }
}
