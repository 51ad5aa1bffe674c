//! Refuses a schema that refers to itself without ever moving on to a part of the value.

use std::collections::HashMap;

use serde_json::Value;
use stipule_source::json::MAX_DEPTH;

use super::{Place, Violation};

/// The state of a subschema in a depth-first search.
#[derive(Clone, Copy)]
enum Visit {
    InProgress,
    Done { height: usize },
}

/// Fails if a chain of references on one value is endless, or too long to follow.
pub(super) fn check(document: &Value) -> Result<(), Violation> {
    let mut visits = HashMap::new();
    for place in Place::root(document).descendants() {
        if place.has("$ref") {
            height(&place, 0, &mut visits)?;
        }
    }
    Ok(())
}

/// Returns the length of the longest chain of subschemas that `place` applies to one and the same
/// value. `depth` is the length of the chain that has led here.
fn height(
    place: &Place<'_>,
    depth: usize,
    visits: &mut HashMap<String, Visit>,
) -> Result<usize, Violation> {
    match visits.get(place.pointer()).copied() {
        Some(Visit::InProgress) => return Err(cycle(place)),
        Some(Visit::Done { height }) if depth + height > MAX_DEPTH => return Err(too_deep(place)),
        Some(Visit::Done { height }) => return Ok(height),
        None if depth > MAX_DEPTH => return Err(too_deep(place)),
        None => {}
    }
    visits.insert(place.pointer().to_owned(), Visit::InProgress);

    let mut successors = place.in_place();
    if let Some(target) = place.target() {
        successors.push(target);
    }
    let mut tallest = 0;
    for successor in &successors {
        tallest = tallest.max(1 + height(successor, depth + 1, visits)?);
    }

    visits.insert(place.pointer().to_owned(), Visit::Done { height: tallest });
    Ok(tallest)
}

fn cycle(place: &Place<'_>) -> Violation {
    let message = "this `$ref` is circular: it refers back to itself with no property or array \
                   item in between";
    Violation {
        pointer: format!("{}/$ref", place.pointer()),
        message: message.to_owned(),
    }
}

fn too_deep(place: &Place<'_>) -> Violation {
    Violation {
        pointer: format!("{}/$ref", place.pointer()),
        message: format!("references are chained deeper than {MAX_DEPTH} levels"),
    }
}
