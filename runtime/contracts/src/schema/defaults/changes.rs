//! How the defaults differ between two versions of a schema.

use std::collections::{HashSet, VecDeque};

use indexmap::IndexSet;
use serde_json::Value;

use super::{fill, item, pointers, property};
use crate::Schema;
use crate::schema::Place;

/// The walk ends after this many pairs of subschemas.
const MOST_PAIRS: usize = 10_000;

/// A property that both versions have, and that is filled in differently.
pub(crate) struct ChangedDefault {
    pub path: String,
    pub old: Option<Value>,
    pub new: Option<Value>,
}

pub(crate) fn changed_defaults(old: &Schema, new: &Schema) -> Vec<ChangedDefault> {
    let mut changes = Vec::new();
    if !old.has_defaults() && !new.has_defaults() {
        return changes;
    }

    let mut seen = HashSet::new();
    let mut pending = VecDeque::from([(String::new(), vec![old.root()], vec![new.root()])]);
    while let Some((path, before, after)) = pending.pop_front() {
        if before.is_empty()
            || after.is_empty()
            || !seen.insert([pointers(&before), pointers(&after)])
        {
            continue;
        }
        if seen.len() > MOST_PAIRS {
            break;
        }
        let before = with_branches(&before);
        let after = with_branches(&after);

        let old_names: HashSet<_> = before.iter().flat_map(Place::declared).collect();
        let names: IndexSet<_> = after
            .iter()
            .flat_map(Place::declared)
            .filter(|name| old_names.contains(name))
            .collect();
        for name in names {
            let path = if path.is_empty() {
                name.to_owned()
            } else {
                format!("{path}.{name}")
            };
            let old_places = property(&before, name);
            let new_places = property(&after, name);

            let old_defaults = defaults(old, &old_places);
            let new_defaults = defaults(new, &new_places);
            let lost = old_defaults
                .iter()
                .find(|value| !new_defaults.contains(value))
                .cloned();
            let gained = new_defaults
                .iter()
                .find(|value| !old_defaults.contains(value))
                .cloned();
            if lost.is_some() || gained.is_some() {
                changes.push(ChangedDefault {
                    path: path.clone(),
                    old: lost,
                    new: gained,
                });
            }
            pending.push_back((path, old_places, new_places));
        }

        let positional = before
            .iter()
            .chain(&after)
            .map(|place| place.items().0.len())
            .max()
            .unwrap_or(0);
        for index in 0..=positional {
            pending.push_back((
                format!("{path}[]"),
                item(&before, index),
                item(&after, index),
            ));
        }
        pending.push_back((format!("{path}.*"), others(&before), others(&after)));
    }
    changes
}

/// Returns `places` and every subschema that may apply to the same value.
fn with_branches<'a>(places: &[Place<'a>]) -> Vec<Place<'a>> {
    Place::reachable(places, Place::in_place)
}

fn others<'a>(places: &[Place<'a>]) -> Vec<Place<'a>> {
    places
        .iter()
        .filter_map(|place| place.child("additionalProperties"))
        .collect()
}

/// Returns the defaults of a property, of which each branch of a union may have its own.
fn defaults(schema: &Schema, places: &[Place<'_>]) -> Vec<Value> {
    let completed = places
        .iter()
        .filter_map(|place| fill::default_of(schema, std::slice::from_ref(place)));
    completed.map(|default| default.value).collect()
}
