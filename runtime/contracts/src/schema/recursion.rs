//! Refusing a schema that refers to itself without ever moving on to a part of the value.

use std::collections::HashMap;

use serde_json::Value;

use super::{Place, Violation};
use crate::json::MAX_DEPTH;

pub(super) fn check(document: &Value) -> Result<(), Violation> {
    let mut heights = HashMap::new();
    let mut referring = Place::root(document)
        .descendants()
        .into_iter()
        .filter(|place| place.schema.get("$ref").is_some());
    referring.try_for_each(|place| height(&place, 0, &mut heights).map(drop))
}

/// The longest chain of subschemas that `place` applies to one and the same value.
/// A place is in `heights` without a height while its own chain is being followed.
fn height(
    place: &Place<'_>,
    depth: usize,
    heights: &mut HashMap<String, Option<usize>>,
) -> Result<usize, Violation> {
    let refuse = |message: String| {
        Err(Violation {
            pointer: format!("{}/$ref", place.pointer()),
            message,
        })
    };
    match heights.get(place.pointer()) {
        Some(None) => {
            return refuse(
                "this `$ref` leads back to itself without entering a property or an item".into(),
            );
        }
        Some(&Some(known)) if depth + known <= MAX_DEPTH => return Ok(known),
        None if depth <= MAX_DEPTH => {}
        _ => {
            return refuse(format!(
                "references are chained deeper than {MAX_DEPTH} levels"
            ));
        }
    }
    heights.insert(place.pointer().to_owned(), None);
    let listed = ["allOf", "anyOf", "oneOf"]
        .into_iter()
        .flat_map(|key| place.listed(key));
    let single = ["not", "if", "then", "else"]
        .into_iter()
        .filter_map(|key| place.child(key));
    let dependents = place.dependents().into_iter().map(|(_, place)| place);
    let mut tallest = 0;
    for next in listed.chain(single).chain(dependents).chain(place.target()) {
        tallest = tallest.max(1 + height(&next, depth + 1, heights)?);
    }
    heights.insert(place.pointer().to_owned(), Some(tallest));
    Ok(tallest)
}
