//! Matching the items of a proposed list with those of the list that a reviewer has approved.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;
use stipule_source::json;

/// Returns, for each proposed item, its position in the approved list, if it still has one.
///
/// An item that has only moved is found by its value. The other items are taken as edited, in
/// order, if as many of them are left on both sides.
pub(super) fn align(proposed: &[Value], approved: &[Value]) -> Vec<Option<usize>> {
    let mut positions = vec![None; proposed.len()];
    let mut unmatched: HashMap<&Value, VecDeque<usize>> = HashMap::new();
    for (index, item) in approved.iter().enumerate() {
        if proposed
            .get(index)
            .is_some_and(|old| json::is_same(old, item))
        {
            positions[index] = Some(index);
        } else {
            unmatched.entry(item).or_default().push_back(index);
        }
    }

    let mut lost = Vec::new();
    for (index, item) in proposed.iter().enumerate() {
        if positions[index].is_none() {
            positions[index] = unmatched.get_mut(item).and_then(VecDeque::pop_front);
        }
        if positions[index].is_none() {
            lost.push(index);
        }
    }

    let mut edited: Vec<_> = unmatched.into_values().flatten().collect();
    edited.sort_unstable();
    if edited.len() == lost.len() {
        for (old, new) in lost.into_iter().zip(edited) {
            positions[old] = Some(new);
        }
    }
    positions
}
