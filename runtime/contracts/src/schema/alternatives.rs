//! Expands subschemas into their alternatives, which is their disjunctive normal form.
//!
//! `anyOf`, `oneOf`, `if` and `dependentSchemas` each offer a choice. An *alternative* makes every
//! choice, and is the conjunction of the subschemas that then hold.

use serde_json::Value;

use super::conjunction::Conjunction;
use super::{Place, Schema};

/// Past this many, a schema's alternatives are not worked through.
const MAX_ALTERNATIVES: usize = 256;

impl<'a> Place<'a> {
    /// Returns the ways in which all of `places` can hold, each as the subschemas that then hold
    /// together. Returns `None` if there are too many.
    pub fn all_alternatives(places: &[Self]) -> Option<Vec<Vec<Self>>> {
        expand(places, None)
    }
}

/// Expands each of `conjunctions`, and returns the alternatives that `value` fits, without
/// duplicates. Returns `None` if there are none, or too many.
pub(super) fn matching<'a>(
    schema: &Schema,
    value: &Value,
    conjunctions: &[Conjunction<'a>],
) -> Option<Vec<Conjunction<'a>>> {
    let instance = Instance { schema, value };
    let mut alternatives = Vec::new();
    for conjunction in conjunctions {
        for alternative in expand(conjunction, Some(instance))? {
            if !alternatives.contains(&alternative) {
                alternatives.push(alternative);
            }
        }
    }

    if alternatives.is_empty() {
        None
    } else {
        Some(alternatives)
    }
}

/// A known value, which rules out the options that it does not fit.
#[derive(Clone, Copy)]
struct Instance<'a> {
    schema: &'a Schema,
    value: &'a Value,
}

/// An alternative that is still being built.
struct Partial<'a> {
    visited: Conjunction<'a>,
    /// A stack of the subschemas that hold too, but whose choices are yet to be made.
    pending: Vec<Place<'a>>,
}

/// The options of one choice. Each is the subschemas that hold if it is taken.
type Choice<'a> = Vec<Conjunction<'a>>;

fn expand<'a>(
    places: &[Place<'a>],
    instance: Option<Instance<'_>>,
) -> Option<Vec<Conjunction<'a>>> {
    let mut finished = Vec::new();
    // Both stacks are filled in reverse, so that the results are in the order of the document.
    let mut unfinished = vec![Partial {
        visited: Vec::new(),
        pending: places.iter().rev().cloned().collect(),
    }];

    while let Some(mut partial) = unfinished.pop() {
        let Some(place) = partial.pending.pop() else {
            finished.push(partial.visited);
            continue;
        };
        if partial.visited.contains(&place) {
            unfinished.push(partial);
            continue;
        }

        let Partial {
            mut visited,
            mut pending,
        } = partial;
        pending.extend(place.listed("allOf").into_iter().rev());
        if let Some(target) = place.target() {
            pending.push(target);
        }

        let mut continuations = vec![pending];
        for choice in choices(&place, instance) {
            continuations = cross_product(&continuations, &choice);
            if finished.len() + unfinished.len() + continuations.len() > MAX_ALTERNATIVES {
                return None;
            }
        }

        visited.push(place);
        for pending in continuations.into_iter().rev() {
            let visited = visited.clone();
            unfinished.push(Partial { visited, pending });
        }
    }
    Some(finished)
}

/// Extends each of `stacks` with each option of a choice.
fn cross_product<'a>(stacks: &[Vec<Place<'a>>], choice: &Choice<'a>) -> Vec<Vec<Place<'a>>> {
    let mut product = Vec::new();
    for stack in stacks {
        for option in choice {
            product.push([stack.as_slice(), option].concat());
        }
    }
    product
}

/// Returns each choice that a subschema offers, with the options that `instance` leaves open.
fn choices<'a>(place: &Place<'a>, instance: Option<Instance<'_>>) -> Vec<Choice<'a>> {
    let fits = |subschema: &Place<'_>| {
        let Instance { schema, value } = instance?;
        schema.accepts_at(subschema, value)
    };
    let mut choices = Vec::new();

    for mut branches in place.unions() {
        branches.retain(|branch| fits(branch) != Some(false));
        choices.push(branches.into_iter().map(|branch| vec![branch]).collect());
    }

    if let Some(condition) = place.child("if") {
        let is_met = fits(&condition);
        let mut if_met = vec![condition];
        if let Some(then) = place.child("then") {
            if_met.push(then);
        }
        let otherwise = match place.child("else") {
            Some(otherwise) => vec![otherwise],
            None => Vec::new(),
        };
        choices.push(binary_choice(is_met, if_met, otherwise));
    }

    for (name, dependent) in place.dependents() {
        let is_present = instance.map(|instance| instance.value.get(name).is_some());
        choices.push(binary_choice(is_present, vec![dependent], Vec::new()));
    }
    choices
}

/// Returns the option that a condition selects, or both if the condition is unknown.
fn binary_choice<'a>(
    condition: Option<bool>,
    if_true: Conjunction<'a>,
    if_false: Conjunction<'a>,
) -> Choice<'a> {
    match condition {
        Some(true) => vec![if_true],
        Some(false) => vec![if_false],
        None => vec![if_true, if_false],
    }
}
