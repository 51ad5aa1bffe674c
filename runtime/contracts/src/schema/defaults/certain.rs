//! Which defaults are filled in whatever the value is. This must never promise more than `fill`
//! does.

use serde_json::Value;

use super::{fill, has_default, has_keyword, item, property};
use crate::Schema;
use crate::schema::{Kinds, Place};

/// Keywords that can refuse an object for having a property, without naming that property.
const LIMITS: &[&str] = &[
    "const",
    "enum",
    "maxProperties",
    "patternProperties",
    "propertyNames",
];
/// Keywords that can do so in a subschema that may or may not apply.
const CONDITIONAL_LIMITS: &[&str] = &[
    "$dynamicRef",
    "$recursiveRef",
    "additionalProperties",
    "minProperties",
    "unevaluatedProperties",
];

/// The subschemas of an object or a list, split by whether their defaults are sure to be used.
pub(crate) struct Certain<'a> {
    schema: &'a Schema,
    pub(super) holding: Vec<Place<'a>>,
    /// The subschemas that apply to some values and not to others.
    pub(super) open: Vec<Place<'a>>,
}

impl<'a> Certain<'a> {
    /// Looks at a value of one kind, which fits all of `places` and the branches of unions that are
    /// in `taken`.
    pub(crate) fn new(
        schema: &'a Schema,
        places: &[Place<'a>],
        taken: &[Place<'a>],
        kind: Kinds,
    ) -> Self {
        let mut holding = Place::conjuncts(places);
        let mut open = Vec::new();

        let mut next = 0;
        while let Some(place) = holding.get(next).cloned() {
            next += 1;
            open.extend(place.conditionals());
            for union in place.unions() {
                let branch = union
                    .iter()
                    .find(|branch| taken.contains(branch) && stands_out(branch, &union, kind));
                match branch {
                    Some(branch) => {
                        holding.push(branch.clone());
                        holding = Place::conjuncts(&holding);
                    }
                    None => open.extend(union),
                }
            }
        }

        let open = Place::reachable(&open, Place::in_place);
        Self {
            schema,
            holding,
            open,
        }
    }

    /// Returns whether the property is there after filling, even if it was not given.
    pub(crate) fn fills(&self, name: &str) -> bool {
        if self.may_refuse(name) {
            return false;
        }

        fill::default_of(self.schema, &property(&self.holding, name))
            .is_some_and(|default| !default.is_cut)
    }

    /// Returns whether all that describes a property is sure to be used when its value is filled
    /// in.
    pub(crate) fn reaches_property(&self, name: &str) -> bool {
        property(&self.open, name).is_empty()
    }

    /// Returns the same for the properties that are not declared.
    pub(crate) fn reaches_other_properties(&self) -> bool {
        !has_keyword(&self.open, &["additionalProperties", "properties"])
    }

    /// Returns the same for an item of a list.
    pub(crate) fn reaches_item(&self, index: usize) -> bool {
        item(&self.open, index).is_empty()
    }

    /// Returns whether adding a property could make a valid object invalid, in which case it is not
    /// added.
    fn may_refuse(&self, name: &str) -> bool {
        let has_dependents = |place: &Place<'_>| {
            let keywords = ["dependencies", "dependentRequired", "dependentSchemas"];
            keywords
                .iter()
                .any(|keyword| place.schema[keyword].get(name).is_some())
        };

        has_keyword(&self.holding, LIMITS)
            || has_keyword(&self.open, LIMITS)
            || has_keyword(&self.open, CONDITIONAL_LIMITS)
            || self.holding.iter().chain(&self.open).any(has_dependents)
            || self
                .open
                .iter()
                .flat_map(Place::declared)
                .any(|declared| declared == name)
    }
}

/// Returns whether a value of `kind` that fits a branch is told from all other branches by its kind
/// or by a tag.
fn stands_out(branch: &Place<'_>, union: &[Place<'_>], kind: Kinds) -> bool {
    let ours = Place::conjuncts(std::slice::from_ref(branch));
    let tags: Vec<_> = ours
        .iter()
        .flat_map(Place::required)
        .filter(|name| !has_default(&ours, name))
        .collect();

    union.iter().filter(|other| *other != branch).all(|other| {
        let theirs = Place::conjuncts(std::slice::from_ref(other));
        if !Kinds::allowed_by_all(&theirs).overlaps(kind) {
            return true;
        }

        kind == Kinds::OBJECT
            && tags.iter().any(
                |tag| match (tag_values(&ours, tag), tag_values(&theirs, tag)) {
                    (Some(ours), Some(theirs)) => {
                        ours.iter().all(|value| is_none_of(value, theirs))
                    }
                    _ => false,
                },
            )
    })
}

fn tag_values<'a>(places: &[Place<'a>], name: &str) -> Option<&'a [Value]> {
    Place::conjuncts(&property(places, name))
        .iter()
        .find_map(Place::constants)
}

fn is_none_of(tag: &Value, others: &[Value]) -> bool {
    match tag {
        Value::Object(_) | Value::Array(_) => false,
        Value::Number(number) => others.iter().all(|other| other.as_f64() != number.as_f64()),
        _ => !others.contains(tag),
    }
}
