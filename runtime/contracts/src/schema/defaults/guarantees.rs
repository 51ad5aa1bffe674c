//! Works out which defaults are filled in whatever the value is. This must never promise more than
//! the `fill` module does.

use serde_json::Value;

use super::{fill, has_default};
use crate::Schema;
use crate::schema::conjunction::{declares, has_keyword, item, property};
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
/// Keywords that ask for more once a property is present.
const DEPENDENCY_KEYWORDS: &[&str] = &["dependencies", "dependentRequired", "dependentSchemas"];

/// The subschemas of an object or a list, split by whether their defaults are sure to be used.
pub(crate) struct Guarantees<'a> {
    schema: &'a Schema,
    /// The subschemas that filling is sure to apply.
    pub(super) applied: Vec<Place<'a>>,
    /// The subschemas that apply to some values and not to others.
    pub(super) conditional: Vec<Place<'a>>,
}

impl<'a> Guarantees<'a> {
    /// Considers a value of one kind, which fits all of `places` and the branches of unions that
    /// are in `alternative`.
    pub(crate) fn new(
        schema: &'a Schema,
        places: &[Place<'a>],
        alternative: &[Place<'a>],
        kind: Kinds,
    ) -> Self {
        let mut applied = Place::conjuncts(places);
        let mut conditional = Vec::new();

        let mut next = 0;
        while let Some(place) = applied.get(next).cloned() {
            next += 1;
            conditional.extend(place.conditionals());

            for union in place.unions() {
                let taken = union.iter().find(|branch| {
                    alternative.contains(branch) && is_unambiguous(branch, &union, kind)
                });
                if let Some(branch) = taken {
                    applied.push(branch.clone());
                    applied = Place::conjuncts(&applied);
                } else {
                    conditional.extend(union);
                }
            }
        }

        Self {
            schema,
            applied,
            conditional: Place::reachable(&conditional, Place::in_place),
        }
    }

    /// Returns whether the property is there after filling, even if it was not given.
    pub(crate) fn fills(&self, name: &str) -> bool {
        if self.may_refuse(name) {
            return false;
        }

        let default = fill::default_of(self.schema, &property(&self.applied, name));
        default.is_some_and(|default| !default.is_truncated)
    }

    /// Returns whether all that describes a property is sure to be used when its value is filled
    /// in.
    pub(crate) fn reaches_property(&self, name: &str) -> bool {
        property(&self.conditional, name).is_empty()
    }

    /// Returns the same as [`Self::reaches_property`] for the properties that are not declared.
    pub(crate) fn reaches_other_properties(&self) -> bool {
        !has_keyword(&self.conditional, &["additionalProperties", "properties"])
    }

    /// Returns the same as [`Self::reaches_property`] for an item of a list.
    pub(crate) fn reaches_item(&self, index: usize) -> bool {
        item(&self.conditional, index).is_empty()
    }

    /// Returns whether adding a property could make a valid object invalid, in which case it is not
    /// added.
    fn may_refuse(&self, name: &str) -> bool {
        has_keyword(&self.applied, LIMITS)
            || has_keyword(&self.conditional, LIMITS)
            || has_keyword(&self.conditional, CONDITIONAL_LIMITS)
            || has_dependents(&self.applied, name)
            || has_dependents(&self.conditional, name)
            || declares(&self.conditional, name)
    }
}

/// Returns whether the presence of a property makes any of `places` ask for more.
fn has_dependents(places: &[Place<'_>], name: &str) -> bool {
    places.iter().any(|place| {
        let mut keywords = DEPENDENCY_KEYWORDS.iter();
        keywords.any(|keyword| place.schema[keyword].get(name).is_some())
    })
}

/// Returns whether a value of `kind` that fits a branch is told from all other branches by its kind
/// or by a tag.
fn is_unambiguous(branch: &Place<'_>, union: &[Place<'_>], kind: Kinds) -> bool {
    let ours = Place::conjuncts(std::slice::from_ref(branch));
    // A tag must be in the value before filling, so it is required and has no default.
    let tags: Vec<_> = ours
        .iter()
        .flat_map(Place::required)
        .filter(|name| !has_default(&ours, name))
        .collect();

    for other in union {
        if other == branch {
            continue;
        }
        let theirs = Place::conjuncts(std::slice::from_ref(other));
        if !Kinds::allowed_by_all(&theirs).overlaps(kind) {
            continue;
        }

        let differs_by_tag =
            kind == Kinds::OBJECT && tags.iter().any(|tag| tag_differs(&ours, &theirs, tag));
        if !differs_by_tag {
            return false;
        }
    }
    true
}

/// Returns whether two branches list the values of a property, and have none in common.
fn tag_differs(ours: &[Place<'_>], theirs: &[Place<'_>], name: &str) -> bool {
    let Some(our_values) = tag_values(ours, name) else {
        return false;
    };
    let Some(their_values) = tag_values(theirs, name) else {
        return false;
    };
    our_values
        .iter()
        .all(|value| is_none_of(value, their_values))
}

fn tag_values<'a>(places: &[Place<'a>], name: &str) -> Option<&'a [Value]> {
    let subschemas = Place::conjuncts(&property(places, name));
    subschemas.iter().find_map(Place::constants)
}

/// Returns whether a tag is a scalar that differs from all `others`. `1` and `1.0` do not differ.
fn is_none_of(tag: &Value, others: &[Value]) -> bool {
    match tag {
        Value::Object(_) | Value::Array(_) => false,
        Value::Number(number) => others.iter().all(|other| other.as_f64() != number.as_f64()),
        _ => !others.contains(tag),
    }
}
