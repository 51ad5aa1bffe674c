//! Generates small values of a schema, from which counterexamples are picked.
//!
//! Values are proposed from the keywords of the canonical form, and kept only if they validate.

mod lists;
mod objects;
mod scalars;

use jsonschema::canonical::{CanonicalSchema, CanonicalView};
use serde_json::{Map, Number, Value, json};

use super::Formats;

/// One search looks at no more subschemas than this.
const FUEL: usize = 3000;
/// No more samples than this are kept for one subschema.
const MAX_SAMPLES: usize = 64;
/// No more values than this are proposed for one subschema.
const MAX_PROPOSALS: usize = MAX_SAMPLES * MAX_SAMPLES;
/// A string or a list that is longer than this would not be a small counterexample.
const MAX_LENGTH: usize = 20_000;
const MAX_NESTED_REFERENCES: usize = 32;
/// A recursive definition is entered twice, which is enough to show a difference below its top.
const MAX_RECURSION: usize = 2;

/// Returns a few valid values of a schema, small ones first.
pub(crate) fn samples_of(formats: Formats, document: &Value) -> Vec<Value> {
    match formats.canonical(document, "") {
        Ok(schema) => Sampler::new(formats).samples(&schema),
        Err(_) => Vec::new(),
    }
}

/// The state of one search for samples.
pub(super) struct Sampler {
    formats: Formats,
    /// How many more subschemas may be looked at.
    fuel: usize,
    /// The names of the definitions that are being sampled, outermost first.
    references: Vec<String>,
}

impl Sampler {
    pub(super) fn new(formats: Formats) -> Self {
        Self {
            formats,
            fuel: FUEL,
            references: Vec::new(),
        }
    }

    /// Returns a few valid values of a schema, small ones first.
    pub(super) fn samples(&mut self, schema: &CanonicalSchema) -> Vec<Value> {
        if self.fuel == 0 {
            return Vec::new();
        }
        self.fuel -= 1;

        let proposals = match schema.view() {
            // These are valid by construction.
            CanonicalView::False => return Vec::new(),
            CanonicalView::True => return anything(),
            CanonicalView::Const(value) => return vec![value],
            CanonicalView::Enum(values) => return values,
            CanonicalView::AnyOf(branches) => return interleave(self.samples_of_each(&branches)),
            CanonicalView::Reference(name) => return self.samples_of_definition(schema, name),

            CanonicalView::MultiType(_) | CanonicalView::Not(_) | CanonicalView::Raw(_) => {
                anything()
            }
            CanonicalView::TypedGroup(group) => self.samples(&group.body),
            CanonicalView::AllOf(parts) | CanonicalView::OneOf(parts) => self.combine(&parts),
            CanonicalView::String(string) => scalars::strings(&string),
            CanonicalView::Integer(integer) => scalars::numbers(
                integer.minimum.as_ref(),
                integer.maximum.as_ref(),
                &integer.multiple_of,
            ),
            CanonicalView::Number(number) => scalars::numbers(
                number.minimum.as_ref(),
                number.maximum.as_ref(),
                &number.multiple_of,
            ),
            CanonicalView::Array(array) => lists::propose(self, &array),
            CanonicalView::Object(object) => objects::propose(self, &object),
        };
        self.keep_valid(schema, proposals)
    }

    /// Returns the first proposals that are distinct and valid.
    fn keep_valid(&self, schema: &CanonicalSchema, proposals: Vec<Value>) -> Vec<Value> {
        let validator = self.formats.validator(&schema.to_json_schema());
        let is_valid = |value: &Value| match &validator {
            Some(validator) => validator.is_valid(value),
            None => true,
        };

        let mut kept = Vec::new();
        for value in proposals {
            if kept.len() == MAX_SAMPLES {
                break;
            }
            if !kept.contains(&value) && is_valid(&value) {
                kept.push(value);
            }
        }
        kept
    }

    fn samples_of_each(&mut self, schemas: &[CanonicalSchema]) -> Vec<Vec<Value>> {
        schemas.iter().map(|schema| self.samples(schema)).collect()
    }

    fn samples_or_anything(&mut self, schema: Option<&CanonicalSchema>) -> Vec<Value> {
        match schema {
            Some(schema) => self.samples(schema),
            None => anything(),
        }
    }

    fn samples_of_definition(&mut self, schema: &CanonicalSchema, name: String) -> Vec<Value> {
        let recursion = self.references.iter().filter(|open| **open == name).count();
        if self.references.len() >= MAX_NESTED_REFERENCES || recursion >= MAX_RECURSION {
            return Vec::new();
        }
        let Some(definition) = schema.definition(&name) else {
            return Vec::new();
        };

        self.references.push(name);
        let samples = self.samples(&definition);
        self.references.pop();
        samples
    }

    /// Proposes the values of each part, and an object that is merged from all of them.
    fn combine(&mut self, parts: &[CanonicalSchema]) -> Vec<Value> {
        let mut proposals = Vec::new();
        let mut merged = Map::new();
        for samples in self.samples_of_each(parts) {
            if let Some(object) = samples.iter().find_map(Value::as_object) {
                merged.extend(object.clone());
            }
            proposals.extend(samples);
        }

        proposals.push(merged.into());
        proposals.extend(anything());
        proposals
    }
}

/// Returns a few values of every kind.
fn anything() -> Vec<Value> {
    vec![
        json!(null),
        json!(0),
        json!(""),
        json!(true),
        json!(false),
        json!(0.5),
        json!([]),
        json!({}),
        json!(1),
        json!(-1),
        json!("a"),
        json!([0]),
        json!({"a": 0}),
    ]
}

/// Reads a keyword such as `minItems`, or returns `default` if the schema lacks it.
fn count_or(keyword: Option<&Number>, default: usize) -> usize {
    match keyword {
        Some(number) => number.as_f64().unwrap_or_default() as usize,
        None => default,
    }
}

/// Returns the item at `index` as if `items` were repeated without end.
pub(crate) fn cyclic<T>(items: &[T], index: usize) -> Option<&T> {
    items.get(index.checked_rem(items.len())?)
}

/// Takes the first of each group, then the second of each, so that a cut keeps some of all.
fn interleave(groups: Vec<Vec<Value>>) -> Vec<Value> {
    let mut ranked = Vec::new();
    for group in groups {
        ranked.extend(group.into_iter().enumerate());
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.truncate(MAX_PROPOSALS);
    ranked.into_iter().map(|(_, value)| value).collect()
}
