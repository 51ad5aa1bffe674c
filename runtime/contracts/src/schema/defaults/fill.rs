//! Fills defaults into a value.

use indexmap::IndexSet;
use serde_json::Value;

use super::has_default;
use crate::Schema;
use crate::schema::conjunction::{has_keyword, item, pointers, property};
use crate::schema::prune::is_container;
use crate::schema::{Kinds, Place, entries};

/// A default is not filled in if it takes more than this many other defaults to complete it.
const MAX_INNER_DEFAULTS: usize = 10_000;
/// Nor is it filled in if those defaults nest deeper than this.
const MAX_NESTED_DEFAULTS: usize = 32;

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
    /// Whether the default contains itself, and so was cut off at that point.
    pub is_truncated: bool,
}

/// Fills the defaults of a schema into a value.
pub(super) fn fill(schema: &Schema, value: &mut Value) {
    let mut cautious = Filler::new(schema, Mode::KeepValid);
    cautious.fill(value, &[schema.root()]);
    if !cautious.has_held_back {
        return;
    }

    // A default that is refused by itself may be fine together with those that come after it.
    let mut complete = value.clone();
    Filler::new(schema, Mode::FillAll).fill(&mut complete, &[schema.root()]);
    if schema.validate(&complete).is_ok() {
        *value = complete;
    }
}

/// Returns the value for an absent property that `places` describe.
pub(super) fn default_of(schema: &Schema, places: &[Place<'_>]) -> Option<Completed> {
    let cache = &schema.0.defaults;
    let key = pointers(places);
    if let Some(cached) = cache.values().get(&key) {
        return cached.clone();
    }

    let mut filler = Filler::new(schema, Mode::KeepValid);
    let completed = match filler.complete(places) {
        Some(value) if !filler.is_too_large => Some(Completed {
            value,
            is_truncated: filler.is_truncated,
        }),
        _ => None,
    };

    cache.values().insert(key, completed.clone());
    completed
}

/// What to do with a default that would make a valid object invalid.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    KeepValid,
    FillAll,
}

struct Filler<'a> {
    schema: &'a Schema,
    mode: Mode,
    /// Whether a default has been left out in order to keep an object valid.
    has_held_back: bool,
    /// The defaults that are being completed, outermost first, each by its subschemas' pointers.
    completing: Vec<Vec<String>>,
    /// How many defaults have been completed so far.
    inner_defaults: usize,
    /// Whether a default has been left out of itself.
    is_truncated: bool,
    /// Whether a default has been left out because of a limit.
    is_too_large: bool,
}

impl<'a> Filler<'a> {
    fn new(schema: &'a Schema, mode: Mode) -> Self {
        Self {
            schema,
            mode,
            has_held_back: false,
            completing: Vec::new(),
            inner_defaults: 0,
            is_truncated: false,
            is_too_large: false,
        }
    }

    /// Fills in a value of which all of `places` hold.
    fn fill(&mut self, value: &mut Value, places: &[Place<'_>]) {
        if places.is_empty() || !is_container(value) {
            return;
        }

        let given_count = match value {
            Value::Object(map) => map.len(),
            _ => 0,
        };

        // A default may be the tag that decides a union, whose branch has more defaults.
        let mut applied = Place::conjuncts(places);
        loop {
            self.add_absent(value, &applied);
            let branches = self.branches(value, &applied);
            if branches.is_empty() {
                break;
            }
            applied.extend(branches);
            applied = Place::conjuncts(&applied);
        }

        match value {
            Value::Object(_) => self.fill_properties(value, given_count, &applied),
            Value::Array(items) => {
                for (index, child) in items.iter_mut().enumerate() {
                    if is_container(child) {
                        self.fill(child, &item(&applied, index));
                    }
                }
            }
            _ => {}
        }
    }

    /// Fills in the values of an object's first properties, which are those that it came with.
    fn fill_properties(&mut self, object: &mut Value, given_count: usize, applied: &[Place<'_>]) {
        let mut names = Vec::new();
        for (name, child) in entries(object).take(given_count) {
            if is_container(child) {
                names.push(name.clone());
            }
        }
        if names.is_empty() {
            return;
        }

        // A condition on the object may look into a property, and refuse it for what is filled in
        // there.
        let tested = match self.mode {
            Mode::KeepValid => tested_properties(applied),
            Mode::FillAll => IndexSet::new(),
        };

        for name in &names {
            let subschemas = property(applied, name);
            let must_stay_valid =
                tested.contains(name.as_str()) && self.is_valid_so_far(applied, object);
            if !must_stay_valid {
                self.fill(&mut object[name], &subschemas);
                continue;
            }

            let unfilled = object[name].clone();
            self.fill(&mut object[name], &subschemas);
            if !self.is_valid_so_far(applied, object) {
                object[name] = unfilled;
                self.has_held_back = true;
            }
        }
    }

    /// Adds each absent property that has a default.
    fn add_absent(&mut self, object: &mut Value, applied: &[Place<'_>]) {
        if !object.is_object() {
            return;
        }

        // Required properties go first, because the object cannot be valid without them.
        let required = applied.iter().flat_map(Place::required);
        let names: IndexSet<_> = required
            .chain(applied.iter().flat_map(Place::declared))
            .collect();
        let is_guarded = self.mode == Mode::KeepValid && has_keyword(applied, CONDITIONS);

        for name in names {
            if object.get(name).is_some() {
                continue;
            }
            let Some(default) = self.default(&property(applied, name)) else {
                continue;
            };

            let must_stay_valid = is_guarded && self.is_valid_so_far(applied, object);
            object[name] = default;
            if must_stay_valid
                && !self.is_valid_so_far(applied, object)
                && let Some(map) = object.as_object_mut()
            {
                map.shift_remove(name);
                self.has_held_back = true;
            }
        }
    }

    /// Returns the value for an absent property. Only an outermost default can be cached, since an
    /// inner one depends on those around it.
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
            self.is_truncated = true;
            return None;
        }
        self.inner_defaults += 1;
        if self.inner_defaults > MAX_INNER_DEFAULTS || self.completing.len() == MAX_NESTED_DEFAULTS
        {
            self.is_too_large = true;
            return None;
        }

        self.completing.push(key);
        let mut found = None;
        for default in defaults {
            let mut value = default.clone();
            self.fill(&mut value, places);
            if self.accepts(places, &value) {
                found = Some(value);
                break;
            }
        }
        self.completing.pop();
        found
    }

    /// Returns the conditional subschemas that clearly apply to a value, and are not yet in
    /// `applied`.
    fn branches<'p>(&self, value: &Value, applied: &[Place<'p>]) -> Vec<Place<'p>> {
        let mut found = Vec::new();
        for place in applied {
            for union in place.unions() {
                let is_decided = union.iter().any(|branch| applied.contains(branch));
                if !is_decided && let Some(branch) = self.only_branch(value, union) {
                    found.push(branch);
                }
            }

            if let Some(branch) = self.then_or_else(value, place, applied) {
                found.push(branch);
            }

            for (name, dependent) in place.dependents() {
                if value.get(name).is_some() && !applied.contains(&dependent) {
                    found.push(dependent);
                }
            }
        }
        found
    }

    /// Returns the `then` or the `else` that a value selects, unless one has been applied already.
    fn then_or_else<'p>(
        &self,
        value: &Value,
        place: &Place<'p>,
        applied: &[Place<'p>],
    ) -> Option<Place<'p>> {
        let condition = place.child("if")?;
        let is_applied = |keyword| {
            let branch = place.child(keyword);
            branch.is_some_and(|branch| applied.contains(&branch))
        };
        if is_applied("then") || is_applied("else") {
            return None;
        }

        if self.accepts(&[condition], value) {
            place.child("then")
        } else {
            place.child("else")
        }
    }

    /// Returns the branch of a union that a value belongs to, if only one is possible.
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
    fn is_valid_so_far(&self, applied: &[Place<'_>], object: &Value) -> bool {
        // The schema for callers is itself worked out by completing defaults.
        if !self.completing.is_empty() {
            return self.accepts(applied, object);
        }

        let for_callers = self.schema.for_callers();
        !applied
            .iter()
            .any(|place| for_callers.refuses_at(place, object))
    }

    /// Returns whether none of `places` is known to refuse a value.
    fn accepts(&self, places: &[Place<'_>], value: &Value) -> bool {
        let refuses =
            |place: &Place<'_>| *place.schema == false || self.schema.refuses_at(place, value);
        !places.iter().any(refuses)
    }
}

/// Returns the properties that are declared by the conditions and branches that are not applied.
fn tested_properties<'a>(applied: &[Place<'a>]) -> IndexSet<&'a str> {
    let mut conditions: Vec<_> = applied.iter().flat_map(Place::in_place).collect();
    conditions.retain(|place| !applied.contains(place));

    let reachable = Place::reachable(&conditions, Place::in_place);
    reachable.iter().flat_map(Place::declared).collect()
}
