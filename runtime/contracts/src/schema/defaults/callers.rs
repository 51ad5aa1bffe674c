//! Derives the schema that callers must meet. They may leave out a required property if its default
//! is sure to be filled in.

use std::collections::{HashMap, HashSet};

use super::Guarantees;
use crate::Schema;
use crate::schema::conjunction::{
    Conjunction, additional_properties, has_keyword, item, pointers, prefix_length, property,
};
use crate::schema::{Kinds, Place};

/// A schema that combines its subschemas in more ways than this is left as it is.
const MAX_COMBINATIONS: usize = 10_000;

/// Returns the schema for callers, or `None` if it is the same.
pub(super) fn relax(schema: &Schema) -> Option<Schema> {
    let optional = Survey::of(schema)?.always_filled();
    if optional.is_empty() {
        return None;
    }

    let mut document = schema.document().clone();
    for Requirement { pointer, name } in optional {
        let subschema = document.pointer_mut(&pointer)?.as_object_mut()?;
        let required = subschema.get_mut("required")?.as_array_mut()?;
        required.retain(|required| required != name);
        // Draft 4 does not allow an empty list.
        if required.is_empty() {
            subschema.shift_remove("required");
        }
    }

    let relaxed = Schema::new(document).ok()?;
    if let Some(source_map) = schema.0.source_map.get() {
        _ = relaxed.0.source_map.set(source_map.clone());
    }
    _ = relaxed.0.relaxed_from.set(schema.document().clone());
    Some(relaxed)
}

/// One name in the `required` of one subschema.
#[derive(PartialEq, Eq, Hash)]
struct Requirement<'a> {
    pointer: String,
    name: &'a str,
}

/// A walk over every use of every subschema. One definition may be used both where its defaults are
/// filled in and where they are not.
struct Survey<'a> {
    schema: &'a Schema,
    pending: Vec<Conjunction<'a>>,
    /// Whether a required property has been filled in at every use so far.
    is_filled: HashMap<Requirement<'a>, bool>,
    /// The subschemas under which no default is sure to be filled in.
    uncertain: Vec<Place<'a>>,
}

impl<'a> Survey<'a> {
    /// Walks a schema. Returns `None` if it has too many combinations.
    fn of(schema: &'a Schema) -> Option<Self> {
        let mut survey = Self {
            schema,
            pending: vec![vec![schema.root()]],
            is_filled: HashMap::new(),
            uncertain: Vec::new(),
        };
        let mut seen = HashSet::new();

        while let Some(places) = survey.pending.pop() {
            if places.is_empty() || !seen.insert(pointers(&places)) {
                continue;
            }
            if seen.len() > MAX_COMBINATIONS {
                return None;
            }
            survey.visit(&places);
        }
        Some(survey)
    }

    fn visit(&mut self, places: &[Place<'a>]) {
        let Some(alternatives) = Place::all_alternatives(places) else {
            self.uncertain.extend_from_slice(places);
            return;
        };

        let schema = self.schema;
        for alternative in alternatives {
            let kinds = Kinds::allowed_by_all(&alternative);
            if kinds.overlaps(Kinds::OBJECT) {
                self.visit_object(Guarantees::new(schema, places, &alternative, Kinds::OBJECT));
            }
            if kinds.overlaps(Kinds::LIST) {
                self.visit_list(Guarantees::new(schema, places, &alternative, Kinds::LIST));
            }
        }
    }

    fn visit_object(&mut self, guarantees: Guarantees<'a>) {
        let applied = &guarantees.applied;
        for place in applied {
            for name in place.required() {
                let pointer = place.pointer().to_owned();
                let requirement = Requirement { pointer, name };
                *self.is_filled.entry(requirement).or_insert(true) &= guarantees.fills(name);
            }
            for (_, patterned) in place.named("patternProperties") {
                self.uncertain.push(patterned);
            }
            self.mark_uncertain(place, "unevaluatedProperties");
        }

        let names: HashSet<_> = applied.iter().flat_map(Place::declared).collect();
        for name in names {
            self.descend(property(applied, name), guarantees.reaches_property(name));
        }

        let has_patterns = has_keyword(applied, &["patternProperties"]);
        let reaches_others = guarantees.reaches_other_properties() && !has_patterns;
        self.descend(additional_properties(applied), reaches_others);
        self.uncertain.extend(guarantees.conditional);
    }

    fn visit_list(&mut self, guarantees: Guarantees<'a>) {
        let applied = &guarantees.applied;
        let prefix_length = prefix_length(applied).max(prefix_length(&guarantees.conditional));
        for index in 0..=prefix_length {
            self.descend(item(applied, index), guarantees.reaches_item(index));
        }

        for place in applied {
            self.mark_uncertain(place, "contains");
            self.mark_uncertain(place, "unevaluatedItems");
        }
        // A branch that describes no items says nothing of a list, though it may of an object.
        for place in guarantees.conditional {
            if place.has_any(&["contains", "items", "prefixItems"]) {
                self.uncertain.push(place);
            }
        }
    }

    /// Queues the subschemas of a property or an item, if filling is sure to reach them.
    fn descend(&mut self, places: Conjunction<'a>, is_reached: bool) {
        if is_reached {
            self.pending.push(places);
        } else {
            self.uncertain.extend(places);
        }
    }

    fn mark_uncertain(&mut self, place: &Place<'a>, keyword: &str) {
        if let Some(child) = place.child(keyword) {
            self.uncertain.push(child);
        }
    }

    /// Returns the required properties that callers may leave out.
    fn always_filled(self) -> Vec<Requirement<'a>> {
        let uncertain = Place::reachable(&self.uncertain, Place::children);
        let uncertain: HashSet<_> = uncertain.iter().map(Place::pointer).collect();

        let mut requirements = Vec::new();
        for (requirement, is_filled) in self.is_filled {
            if is_filled && !uncertain.contains(requirement.pointer.as_str()) {
                requirements.push(requirement);
            }
        }
        requirements
    }
}
