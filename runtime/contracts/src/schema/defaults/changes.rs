//! Finds how the defaults differ between two versions of a schema.

use std::collections::{HashSet, VecDeque};

use indexmap::IndexSet;
use serde_json::Value;

use super::fill;
use crate::Schema;
use crate::schema::Place;
use crate::schema::conjunction::{additional_properties, item, pointers, prefix_length, property};

/// The walk ends after this many pairs of subschemas.
const MAX_PAIRS: usize = 10_000;

/// A property that both versions have, and that is filled in differently.
pub(crate) struct ChangedDefault {
    pub path: String,
    /// A default that only the old version has.
    pub old: Option<Value>,
    /// A default that only the new version has.
    pub new: Option<Value>,
}

/// The subschemas that describe the same part of a value in each version.
struct Pair<'a> {
    path: String,
    old: Vec<Place<'a>>,
    new: Vec<Place<'a>>,
}

/// Returns the changed defaults, those nearest to the root first.
pub(crate) fn changed_defaults(old: &Schema, new: &Schema) -> Vec<ChangedDefault> {
    let mut changes = Vec::new();
    if !old.has_defaults() && !new.has_defaults() {
        return changes;
    }

    let mut seen = HashSet::new();
    let mut pending = VecDeque::from([Pair {
        path: String::new(),
        old: vec![old.root()],
        new: vec![new.root()],
    }]);
    while let Some(pair) = pending.pop_front() {
        if pair.old.is_empty() || pair.new.is_empty() {
            continue;
        }
        if !seen.insert((pointers(&pair.old), pointers(&pair.new))) {
            continue;
        }
        if seen.len() > MAX_PAIRS {
            break;
        }

        let pair = pair.with_branches();
        for property in pair.shared_properties() {
            if let Some(change) = property.changed_default(old, new) {
                changes.push(change);
            }
            pending.push_back(property);
        }
        pending.extend(pair.items());
        pending.push_back(pair.other_properties());
    }
    changes
}

impl Pair<'_> {
    /// Adds every subschema that may apply to the same value.
    fn with_branches(self) -> Self {
        Self {
            path: self.path,
            old: Place::reachable(&self.old, Place::in_place),
            new: Place::reachable(&self.new, Place::in_place),
        }
    }

    fn shared_properties(&self) -> Vec<Self> {
        let old_names: HashSet<_> = self.old.iter().flat_map(Place::declared).collect();
        let new_names: IndexSet<_> = self.new.iter().flat_map(Place::declared).collect();

        let mut pairs = Vec::new();
        for name in new_names {
            if !old_names.contains(name) {
                continue;
            }
            let path = if self.path.is_empty() {
                name.to_owned()
            } else {
                format!("{}.{name}", self.path)
            };
            pairs.push(Self {
                path,
                old: property(&self.old, name),
                new: property(&self.new, name),
            });
        }
        pairs
    }

    /// Returns a pair for each position that has its own subschema, and one for the other items.
    fn items(&self) -> Vec<Self> {
        let prefix_length = prefix_length(&self.old).max(prefix_length(&self.new));
        let pair_at = |index| Self {
            path: format!("{}[]", self.path),
            old: item(&self.old, index),
            new: item(&self.new, index),
        };
        (0..=prefix_length).map(pair_at).collect()
    }

    fn other_properties(&self) -> Self {
        Self {
            path: format!("{}.*", self.path),
            old: additional_properties(&self.old),
            new: additional_properties(&self.new),
        }
    }

    fn changed_default(&self, old: &Schema, new: &Schema) -> Option<ChangedDefault> {
        let old_defaults = defaults(old, &self.old);
        let new_defaults = defaults(new, &self.new);
        let lost = first_not_in(&old_defaults, &new_defaults);
        let gained = first_not_in(&new_defaults, &old_defaults);
        if lost.is_none() && gained.is_none() {
            return None;
        }

        Some(ChangedDefault {
            path: self.path.clone(),
            old: lost,
            new: gained,
        })
    }
}

/// Returns the defaults of a property, of which each branch of a union may have its own.
fn defaults(schema: &Schema, places: &[Place<'_>]) -> Vec<Value> {
    let completed = places
        .iter()
        .filter_map(|place| fill::default_of(schema, std::slice::from_ref(place)));
    completed.map(|default| default.value).collect()
}

fn first_not_in(values: &[Value], others: &[Value]) -> Option<Value> {
    values.iter().find(|value| !others.contains(value)).cloned()
}
