//! Answers questions about a conjunction: a list of subschemas that all apply to one value.

use serde_json::Value;
use stipule_contracts::schema::{Kinds, Place};

/// Subschemas that all apply to one value.
pub(super) type Conjunction<'a> = Vec<Place<'a>>;

/// Expands references, `allOf` and unions. A value that fits `places` fits one of the returned
/// conjunctions. Returns `None` if there are too many of them.
pub(super) fn alternatives<'a>(places: &[Place<'a>]) -> Option<Vec<Conjunction<'a>>> {
    Place::all_alternatives(places)
}

/// Returns the types that every subschema allows.
pub(super) fn allowed_kinds(conjunction: &[Place<'_>]) -> Kinds {
    let mut kinds = Kinds::ANY;
    for place in conjunction {
        kinds = kinds.and(Kinds::allowed_by(place.schema));
    }
    kinds
}

/// Returns the only values that `const` and `enum` allow, if any subschema has either.
pub(super) fn allowed_literals<'a>(conjunction: &[Place<'a>]) -> Option<Vec<&'a Value>> {
    let mut lists = conjunction.iter().filter_map(literals_of);
    let mut allowed = lists.next()?;
    for list in lists {
        allowed.retain(|value| list.contains(value));
    }
    Some(allowed)
}

fn literals_of<'a>(place: &Place<'a>) -> Option<Vec<&'a Value>> {
    if let Some(only) = place.schema.get("const") {
        return Some(vec![only]);
    }
    let listed = place.schema.get("enum")?.as_array()?;
    Some(listed.iter().collect())
}

pub(super) fn has_keyword(conjunction: &[Place<'_>], keyword: &str) -> bool {
    conjunction
        .iter()
        .any(|place| place.schema.get(keyword).is_some())
}

/// Returns the subschemas that apply to a property.
pub(super) fn property<'a>(conjunction: &[Place<'a>], name: &str) -> Conjunction<'a> {
    conjunction
        .iter()
        .filter_map(|place| place.property(name))
        .collect()
}

pub(super) fn is_declared(conjunction: &[Place<'_>], name: &str) -> bool {
    conjunction
        .iter()
        .flat_map(Place::declared)
        .any(|declared| declared == name)
}

pub(super) fn is_required(conjunction: &[Place<'_>], name: &str) -> bool {
    conjunction
        .iter()
        .flat_map(Place::required)
        .any(|required| required == name)
}
