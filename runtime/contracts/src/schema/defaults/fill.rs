//! Filling defaults into a value.

use std::sync::PoisonError;

use indexmap::IndexSet;
use serde_json::Value;

use super::{has_default, has_keyword, item, pointers, property};
use crate::Schema;
use crate::schema::{Kinds, Place};

/// A default is not filled in if it takes more than this many other defaults to complete it.
const MOST_INNER_DEFAULTS: usize = 10_000;
/// Nor is it filled in if those defaults nest deeper than this.
const MOST_NESTED_DEFAULTS: usize = 32;

/// Keywords under which one more property can make a valid object invalid.
const CONDITIONS: &[&str] = &[
    "anyOf",
    "const",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "enum",
    "if",
    "maxProperties",
    "not",
    "oneOf",
    "patternProperties",
    "propertyNames",
];

/// A default with the defaults inside it filled in.
#[derive(Clone)]
pub(super) struct Completed {
    pub value: Value,
    /// Whether it would have gone on for ever, so that some default was left out of itself.
    pub is_cut: bool,
}

pub(super) fn fill(schema: &Schema, value: &mut Value) {
    let mut careful = Filler::new(schema);
    careful.fill(value, &[schema.root()]);
    if !careful.has_held_back {
        return;
    }

    // A default that is refused by itself may be fine together with those that come after it.
    let mut fuller = value.clone();
    Filler {
        is_careful: false,
        ..Filler::new(schema)
    }
    .fill(&mut fuller, &[schema.root()]);
    if schema.validate(&fuller).is_ok() {
        *value = fuller;
    }
}

/// Returns the value for an absent property that `places` describe.
pub(super) fn default_of(schema: &Schema, places: &[Place<'_>]) -> Option<Completed> {
    let values = || {
        schema
            .0
            .defaults
            .values
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    };
    let key = pointers(places);
    if let Some(known) = values().get(&key) {
        return known.clone();
    }

    let mut filler = Filler::new(schema);
    let mut completed = filler.complete(places).map(|value| Completed {
        value,
        is_cut: filler.is_cut,
    });
    if filler.is_too_large {
        completed = None;
    }

    values().insert(key, completed.clone());
    completed
}

struct Filler<'a> {
    schema: &'a Schema,
    /// Whether it leaves out a default that would make a valid object invalid.
    is_careful: bool,
    has_held_back: bool,
    /// The defaults that are being completed, outermost first.
    completing: Vec<Vec<String>>,
    inner_defaults: usize,
    is_cut: bool,
    is_too_large: bool,
}

impl<'a> Filler<'a> {
    fn new(schema: &'a Schema) -> Self {
        Self {
            schema,
            is_careful: true,
            has_held_back: false,
            completing: Vec::new(),
            inner_defaults: 0,
            is_cut: false,
            is_too_large: false,
        }
    }

    fn fill(&mut self, value: &mut Value, places: &[Place<'_>]) {
        if places.is_empty() || !is_container(value) {
            return;
        }

        // A default may be the tag that decides a union, whose branch has more defaults.
        let given = value.as_object().map_or(0, serde_json::Map::len);
        let mut holding = Place::conjuncts(places);
        loop {
            self.add_absent(value, &holding);
            let branches = self.branches(value, &holding);
            if branches.is_empty() {
                break;
            }
            holding = Place::conjuncts(&[holding, branches].concat());
        }

        match value {
            Value::Object(_) => self.fill_properties(value, given, &holding),
            Value::Array(items) => {
                for (index, child) in items.iter_mut().enumerate() {
                    if is_container(child) {
                        self.fill(child, &item(&holding, index));
                    }
                }
            }
            _ => {}
        }
    }

    /// Fills in the values of an object's first properties, which are those that it came with.
    fn fill_properties(&mut self, object: &mut Value, given: usize, holding: &[Place<'_>]) {
        let entries = object.as_object().into_iter().flatten().take(given);
        let names: Vec<_> = entries
            .filter(|(_, child)| is_container(child))
            .map(|(name, _)| name.clone())
            .collect();
        if names.is_empty() {
            return;
        }

        // A condition on the object may look into a property, and refuse it for what is filled in
        // there.
        let mut conditions = Vec::new();
        if self.is_careful {
            conditions = holding
                .iter()
                .flat_map(Place::in_place)
                .filter(|place| !holding.contains(place))
                .collect();
        }
        let tested: IndexSet<_> = Place::reachable(&conditions, Place::in_place)
            .iter()
            .flat_map(Place::declared)
            .collect();

        for name in &names {
            let must_stay_valid =
                tested.contains(name.as_str()) && self.is_valid_so_far(holding, object);
            let unfilled = must_stay_valid.then(|| object[name].clone());
            self.fill(&mut object[name], &property(holding, name));

            if let Some(unfilled) = unfilled
                && !self.is_valid_so_far(holding, object)
            {
                object[name] = unfilled;
                self.has_held_back = true;
            }
        }
    }

    fn add_absent(&mut self, object: &mut Value, holding: &[Place<'_>]) {
        if !object.is_object() {
            return;
        }

        // Required properties go first, because the object cannot be valid without them.
        let required = holding.iter().flat_map(Place::required);
        let names: IndexSet<_> = required
            .chain(holding.iter().flat_map(Place::declared))
            .collect();
        let is_guarded = self.is_careful && has_keyword(holding, CONDITIONS);

        for name in names {
            if object.get(name).is_some() {
                continue;
            }
            let Some(default) = self.default(&property(holding, name)) else {
                continue;
            };

            let must_stay_valid = is_guarded && self.is_valid_so_far(holding, object);
            object[name] = default;
            if must_stay_valid
                && !self.is_valid_so_far(holding, object)
                && let Some(map) = object.as_object_mut()
            {
                map.shift_remove(name);
                self.has_held_back = true;
            }
        }
    }

    fn default(&mut self, places: &[Place<'_>]) -> Option<Value> {
        if self.completing.is_empty() {
            default_of(self.schema, places).map(|completed| completed.value)
        } else {
            self.complete(places)
        }
    }

    /// Returns the first default among `places` that all of them accept once it is completed.
    fn complete(&mut self, places: &[Place<'_>]) -> Option<Value> {
        let conjuncts = Place::conjuncts(places);
        let defaults: Vec<_> = conjuncts
            .iter()
            .filter_map(|place| place.schema.get("default"))
            .collect();
        if defaults.is_empty() {
            return None;
        }

        let key = pointers(places);
        if self.completing.contains(&key) {
            self.is_cut = true;
            return None;
        }
        self.inner_defaults += 1;
        if self.inner_defaults > MOST_INNER_DEFAULTS
            || self.completing.len() == MOST_NESTED_DEFAULTS
        {
            self.is_too_large = true;
            return None;
        }

        self.completing.push(key);
        let found = defaults.into_iter().find_map(|default| {
            let mut value = default.clone();
            self.fill(&mut value, places);
            self.accepts(places, &value).then_some(value)
        });
        self.completing.pop();
        found
    }

    /// Returns the conditional subschemas that clearly apply to a value, and are not yet in
    /// `holding`.
    fn branches<'p>(&self, value: &Value, holding: &[Place<'p>]) -> Vec<Place<'p>> {
        let mut found = Vec::new();
        for place in holding {
            for union in place.unions() {
                if !union.iter().any(|branch| holding.contains(branch)) {
                    found.extend(self.only_branch(value, union));
                }
            }

            if let Some(test) = place.child("if") {
                let is_decided = ["then", "else"]
                    .iter()
                    .filter_map(|key| place.child(key))
                    .any(|it| holding.contains(&it));
                if !is_decided {
                    let is_met = self.accepts(&[test], value);
                    found.extend(place.child(if is_met { "then" } else { "else" }));
                }
            }

            for (name, dependent) in place.dependents() {
                if value.get(name).is_some() && !holding.contains(&dependent) {
                    found.push(dependent);
                }
            }
        }
        found
    }

    fn only_branch<'p>(&self, value: &Value, mut branches: Vec<Place<'p>>) -> Option<Place<'p>> {
        // The value may fit its branch only once it is filled in, so validation is the last resort.
        branches.retain(|branch| self.could_fit(value, branch));
        if branches.len() > 1 {
            branches.retain(|branch| self.accepts(std::slice::from_ref(branch), value));
        }

        if branches.len() == 1 {
            branches.pop()
        } else {
            None
        }
    }

    /// Returns false if the value's own level shows that no defaults can make it fit the branch.
    fn could_fit(&self, value: &Value, branch: &Place<'_>) -> bool {
        let places = Place::conjuncts(std::slice::from_ref(branch));
        if !Kinds::allowed_by_all(&places).admits(value) {
            return false;
        }
        let Value::Object(map) = value else {
            return true;
        };

        let mut required = places.iter().flat_map(Place::required);
        if required.any(|name| !map.contains_key(name) && !has_default(&places, name)) {
            return false;
        }

        map.iter().all(|(name, child)| {
            let described = property(&places, name);
            if is_container(child) {
                Kinds::allowed_by_all(&Place::conjuncts(&described)).admits(child)
            } else {
                self.accepts(&described, child)
            }
        })
    }

    /// Returns whether an object is valid, apart from required properties that are still to be
    /// filled in.
    fn is_valid_so_far(&self, holding: &[Place<'_>], object: &Value) -> bool {
        // The schema for callers is itself worked out by completing defaults.
        if !self.completing.is_empty() {
            return self.accepts(holding, object);
        }

        let for_callers = self.schema.for_callers();
        holding
            .iter()
            .all(|place| for_callers.accepts_at(place, object) != Some(false))
    }

    fn accepts(&self, places: &[Place<'_>], value: &Value) -> bool {
        places.iter().all(|place| {
            *place.schema != false && self.schema.accepts_at(place, value) != Some(false)
        })
    }
}

fn is_container(value: &Value) -> bool {
    value.is_object() || value.is_array()
}
