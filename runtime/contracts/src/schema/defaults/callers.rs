//! The schema that callers must meet: a required property may be left out if its default is sure to
//! be filled in.

use std::collections::{HashMap, HashSet};

use super::{Certain, item, pointers, property};
use crate::Schema;
use crate::schema::{Kinds, Place};

/// A schema that combines its subschemas in more ways than this is left as it is.
const MOST_COMBINATIONS: usize = 10_000;

/// Returns the schema for callers, or nothing if it is the same.
pub(super) fn relax(schema: &Schema) -> Option<Schema> {
    let optional = Survey::of(schema)?.optional();
    if optional.is_empty() {
        return None;
    }

    let mut document = schema.document().clone();
    for (pointer, name) in optional {
        let subschema = document.pointer_mut(&pointer)?.as_object_mut()?;
        let required = subschema.get_mut("required")?.as_array_mut()?;
        required.retain(|required| required != name);
        // Draft 4 does not allow an empty list.
        if required.is_empty() {
            subschema.shift_remove("required");
        }
    }

    let relaxed = Schema::new(document).ok()?;
    if let Some(bundle) = schema.0.written.get() {
        _ = relaxed.0.written.set(bundle.clone());
    }
    _ = relaxed.0.relaxed_from.set(schema.document().clone());
    Some(relaxed)
}

/// A walk over every use of every subschema. One definition may be used both where its defaults are
/// filled in and where not.
struct Survey<'a> {
    schema: &'a Schema,
    pending: Vec<Vec<Place<'a>>>,
    /// Whether a required property is filled in at every use, by the pointer of the subschema that
    /// requires it.
    is_filled: HashMap<(String, &'a str), bool>,
    /// Subschemas under which no default is sure to be filled in.
    uncertain: Vec<Place<'a>>,
}

impl<'a> Survey<'a> {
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
            if seen.len() > MOST_COMBINATIONS {
                return None;
            }
            survey.visit(&places);
        }
        Some(survey)
    }

    fn visit(&mut self, places: &[Place<'a>]) {
        let Some(alternatives) = Place::alternatives(places, &|_| None, &|_| None) else {
            self.uncertain.extend_from_slice(places);
            return;
        };

        for together in alternatives {
            let kinds = Kinds::allowed_by_all(&together);
            if kinds.overlaps(Kinds::OBJECT) {
                self.visit_object(Certain::new(self.schema, places, &together, Kinds::OBJECT));
            }
            if kinds.overlaps(Kinds::LIST) {
                self.visit_list(Certain::new(self.schema, places, &together, Kinds::LIST));
            }
        }
    }

    fn visit_object(&mut self, certain: Certain<'a>) {
        for place in &certain.holding {
            for name in place.required() {
                let is_filled = self
                    .is_filled
                    .entry((place.pointer().to_owned(), name))
                    .or_insert(true);
                *is_filled &= certain.fills(name);
            }
            for (_, patterned) in place.named("patternProperties") {
                self.uncertain.push(patterned);
            }
            self.uncertain.extend(place.child("unevaluatedProperties"));
        }

        let names: HashSet<_> = certain.holding.iter().flat_map(Place::declared).collect();
        for name in names {
            self.descend(
                property(&certain.holding, name),
                certain.reaches_property(name),
            );
        }

        let others = certain
            .holding
            .iter()
            .filter_map(|place| place.child("additionalProperties"))
            .collect();
        let has_patterns = super::has_keyword(&certain.holding, &["patternProperties"]);
        self.descend(others, certain.reaches_other_properties() && !has_patterns);
        self.uncertain.extend(certain.open);
    }

    fn visit_list(&mut self, certain: Certain<'a>) {
        let positional = certain
            .holding
            .iter()
            .chain(&certain.open)
            .map(|place| place.items().0.len())
            .max();
        for index in 0..=positional.unwrap_or(0) {
            self.descend(item(&certain.holding, index), certain.reaches_item(index));
        }

        for place in &certain.holding {
            self.uncertain.extend(place.child("contains"));
            self.uncertain.extend(place.child("unevaluatedItems"));
        }
        // A branch that describes no items says nothing of a list, though it may of an object.
        let of_lists = certain.open.into_iter().filter(|place| {
            ["contains", "items", "prefixItems"]
                .iter()
                .any(|keyword| place.schema.get(keyword).is_some())
        });
        self.uncertain.extend(of_lists);
    }

    fn descend(&mut self, places: Vec<Place<'a>>, is_reached: bool) {
        if is_reached {
            self.pending.push(places);
        } else {
            self.uncertain.extend(places);
        }
    }

    /// Returns the required properties that callers may leave out, each with the pointer of the
    /// subschema that requires it.
    fn optional(self) -> Vec<(String, &'a str)> {
        let uncertain = Place::reachable(&self.uncertain, Place::children);
        let uncertain: HashSet<_> = uncertain.iter().map(Place::pointer).collect();

        let mut optional = Vec::new();
        for ((pointer, name), is_filled) in self.is_filled {
            if is_filled && !uncertain.contains(pointer.as_str()) {
                optional.push((pointer, name));
            }
        }
        optional
    }
}
