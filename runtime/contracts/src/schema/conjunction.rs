//! Queries on a conjunction: a list of subschemas that all hold of the same value.

use super::Place;

/// Subschemas that all hold of the same value.
pub(crate) type Conjunction<'a> = Vec<Place<'a>>;

/// Returns the subschemas that describe one property of the value.
pub(crate) fn property<'a>(places: &[Place<'a>], name: &str) -> Conjunction<'a> {
    places
        .iter()
        .filter_map(|place| place.property(name))
        .collect()
}

/// Returns the subschemas under `additionalProperties`.
pub(crate) fn additional_properties<'a>(places: &[Place<'a>]) -> Conjunction<'a> {
    places
        .iter()
        .filter_map(|place| place.child("additionalProperties"))
        .collect()
}

/// Returns the subschemas that describe one item of the value.
pub(crate) fn item<'a>(places: &[Place<'a>], index: usize) -> Conjunction<'a> {
    places
        .iter()
        .filter_map(|place| place.item(index))
        .collect()
}

/// Returns how many items at the start of a list have a subschema of their own.
pub(crate) fn prefix_length(places: &[Place<'_>]) -> usize {
    let lengths = places.iter().map(|place| place.prefix_items().len());
    lengths.max().unwrap_or(0)
}

/// Returns whether any of the subschemas has any of `keywords`.
pub(crate) fn has_keyword(places: &[Place<'_>], keywords: &[&str]) -> bool {
    places.iter().any(|place| place.has_any(keywords))
}

/// Returns whether any of the subschemas describes or requires a property.
pub(crate) fn declares(places: &[Place<'_>], name: &str) -> bool {
    let mut names = places.iter().flat_map(Place::declared);
    names.any(|declared| declared == name)
}

/// Returns whether any of the subschemas requires a property.
pub(crate) fn requires(places: &[Place<'_>], name: &str) -> bool {
    let mut names = places.iter().flat_map(Place::required);
    names.any(|required| required == name)
}

/// Returns the pointers of the subschemas, which identify the conjunction within its schema.
pub(crate) fn pointers(places: &[Place<'_>]) -> Vec<String> {
    places
        .iter()
        .map(|place| place.pointer().to_owned())
        .collect()
}
