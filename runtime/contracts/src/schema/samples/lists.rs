//! Proposes lists that are likely to fit a schema's keywords, and to lie at their edges.

use jsonschema::canonical::{ArrayView, CanonicalSchema};
use serde_json::Value;

use super::{MAX_LENGTH, MAX_SAMPLES, Sampler, count_or, cyclic, interleave};

/// Without a `maxContains`, lists with up to this many matching items are proposed.
const DEFAULT_MAX_CONTAINS: usize = 3;

pub(super) fn propose(sampler: &mut Sampler, array: &ArrayView) -> Vec<Value> {
    let mut items = Items {
        prefix: sampler.samples_of_each(&array.prefix_items),
        rest: sampler.samples_or_anything(array.items.as_ref()),
        contained: Vec::new(),
    };
    let mut groups = Vec::new();

    for contains in &array.contains {
        let samples = contained_samples(sampler, array, &contains.schema);
        let min = count_or(contains.min_contains.as_ref(), 1).min(MAX_LENGTH);
        let max = count_or(contains.max_contains.as_ref(), DEFAULT_MAX_CONTAINS).min(MAX_SAMPLES);

        let only_matches = (1..=max).map(|length| Value::Array(repeat(&samples, length)));
        groups.push(only_matches.collect());
        items.contained.extend(repeat(&samples, min));
    }

    let shortest = count_or(array.min_items.as_ref(), 0).max(items.contained.len());
    let lengths = [
        shortest,
        shortest.saturating_add(1),
        shortest.max(2),
        items.prefix.len() + items.contained.len(),
        items.prefix.len() + 1,
    ];
    for length in lengths {
        if length <= MAX_LENGTH {
            groups.extend(items.lists_of_length(length));
        }
    }
    interleave(groups)
}

/// Returns samples that fit a `contains`, and if possible `items` too.
fn contained_samples(
    sampler: &mut Sampler,
    array: &ArrayView,
    contains: &CanonicalSchema,
) -> Vec<Value> {
    if let Some(items) = &array.items
        && let Ok(both) = items.intersect(contains)
    {
        return sampler.samples(&both);
    }
    sampler.samples(contains)
}

/// Repeats `samples` up to a length.
fn repeat(samples: &[Value], length: usize) -> Vec<Value> {
    samples.iter().cycle().take(length).cloned().collect()
}

/// The values that lists are built from.
struct Items {
    /// The samples for each position that has a subschema of its own.
    prefix: Vec<Vec<Value>>,
    /// The samples for every later position.
    rest: Vec<Value>,
    /// The items that a list needs in order to meet every `contains`.
    contained: Vec<Value>,
}

impl Items {
    fn samples_at(&self, position: usize) -> &[Value] {
        self.prefix.get(position).unwrap_or(&self.rest)
    }

    /// Returns groups of lists: one whose items are alike, its variations, and one whose items
    /// differ.
    fn lists_of_length(&self, length: usize) -> Vec<Vec<Value>> {
        let mut groups = Vec::new();

        if let Some(alike) = self.build(length, |_| 0) {
            groups.push(vec![Value::Array(alike.clone())]);
            if (1..MAX_SAMPLES).contains(&length) {
                for position in 0..length.min(self.prefix.len()) {
                    groups.push(self.vary(&alike, position));
                }
                groups.push(self.vary(&alike, length - 1));
            }
        }

        if let Some(distinct) = self.build(length, |position| position % MAX_SAMPLES) {
            groups.push(vec![Value::Array(distinct)]);
        }
        groups
    }

    /// Builds a list that ends in the contained items. `choose` gives the index of the sample for
    /// each position. Returns `None` if a position has no samples.
    fn build(&self, length: usize, choose: fn(usize) -> usize) -> Option<Vec<Value>> {
        let mut list = Vec::new();
        for position in 0..length {
            let sample = cyclic(self.samples_at(position), choose(position))?;
            list.push(sample.clone());
        }

        for (item, contained) in list.iter_mut().rev().zip(&self.contained) {
            item.clone_from(contained);
        }
        Some(list)
    }

    /// Returns copies of a list with each sample in turn at one position.
    fn vary(&self, list: &[Value], position: usize) -> Vec<Value> {
        let mut variations = Vec::new();
        for sample in self.samples_at(position) {
            let mut variation = list.to_vec();
            variation[position] = sample.clone();
            variations.push(Value::Array(variation));
        }
        variations
    }
}
