//! Small values of a schema, from which counterexamples are picked.
//!
//! Values are proposed from the canonical form's keywords, and kept only if they validate.

mod scalars;

use jsonschema::canonical::{
    ArrayView, CanonicalSchema, CanonicalView, ObjectView, ObjectViolationView,
};
use serde_json::{Map, Number, Value, json};

use super::Formats;

/// Subschemas that one search may look at.
const FUEL: usize = 3000;
const MOST_SAMPLES: usize = 64;
/// A counterexample longer than this would not be small.
const LONGEST: usize = 20_000;

pub(super) struct Sampler {
    formats: Formats,
    fuel: usize,
    /// The references being followed.
    open: Vec<String>,
}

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

fn count(number: Option<&Number>) -> Option<usize> {
    number.map(|number| number.as_f64().unwrap_or_default() as usize)
}

impl Sampler {
    pub(super) fn new(formats: Formats) -> Self {
        Self {
            formats,
            fuel: FUEL,
            open: Vec::new(),
        }
    }

    pub(super) fn samples(&mut self, schema: &CanonicalSchema) -> Vec<Value> {
        let Some(fuel) = self.fuel.checked_sub(1) else {
            return Vec::new();
        };
        self.fuel = fuel;
        let proposed = match schema.view() {
            CanonicalView::False => return Vec::new(),
            CanonicalView::True => return anything(),
            CanonicalView::Const(value) => return vec![value],
            CanonicalView::Enum(values) => return values,
            CanonicalView::AnyOf(branches) => {
                return interleaved(branches.iter().map(|branch| self.samples(branch)).collect());
            }
            CanonicalView::Reference(name) => return self.follow(schema, name),
            CanonicalView::MultiType(_) | CanonicalView::Not(_) | CanonicalView::Raw(_) => {
                anything()
            }
            CanonicalView::TypedGroup(group) => self.samples(&group.body),
            CanonicalView::AllOf(parts) | CanonicalView::OneOf(parts) => self.of_parts(&parts),
            CanonicalView::String(string) => scalars::strings(&string),
            CanonicalView::Integer(it) => {
                scalars::numbers(it.minimum.as_ref(), it.maximum.as_ref(), &it.multiple_of)
            }
            CanonicalView::Number(it) => {
                scalars::numbers(it.minimum.as_ref(), it.maximum.as_ref(), &it.multiple_of)
            }
            CanonicalView::Array(array) => self.lists(&array),
            CanonicalView::Object(object) => self.objects(&object),
        };
        let validator = self.formats.validator(&schema.to_json_schema());
        let mut kept = Vec::new();
        for value in proposed {
            if kept.len() < MOST_SAMPLES
                && !kept.contains(&value)
                && validator
                    .as_ref()
                    .is_none_or(|validator| validator.is_valid(&value))
            {
                kept.push(value);
            }
        }
        kept
    }

    /// A recursive definition is entered twice, which is enough to show a difference below its top.
    fn follow(&mut self, schema: &CanonicalSchema, name: String) -> Vec<Value> {
        let target = schema.definition(&name).filter(|_| {
            self.open.len() < 32 && self.open.iter().filter(|open| **open == name).count() < 2
        });
        let Some(target) = target else {
            return Vec::new();
        };
        self.open.push(name);
        let samples = self.samples(&target);
        self.open.pop();
        samples
    }

    fn or_anything(&mut self, schema: Option<&CanonicalSchema>) -> Vec<Value> {
        schema.map_or_else(anything, |schema| self.samples(schema))
    }

    /// Values of each part, and objects put together from all of them.
    fn of_parts(&mut self, parts: &[CanonicalSchema]) -> Vec<Value> {
        let each: Vec<_> = parts.iter().map(|part| self.samples(part)).collect();
        let merged: Map<_, _> = each
            .iter()
            .filter_map(|samples| samples.iter().find_map(Value::as_object))
            .flatten()
            .map(|(k, v)| (k.clone(), v.clone()))
            .collect();
        each.into_iter()
            .flatten()
            .chain([merged.into()])
            .chain(anything())
            .collect()
    }

    fn lists(&mut self, array: &ArrayView) -> Vec<Value> {
        let first: Vec<_> = array
            .prefix_items
            .iter()
            .map(|item| self.samples(item))
            .collect();
        let rest = self.or_anything(array.items.as_ref());
        let (mut wanted, mut lists) = (Vec::new(), Vec::new());
        for contains in &array.contains {
            let narrowed = array
                .items
                .as_ref()
                .and_then(|items| items.intersect(&contains.schema).ok());
            let samples = self.samples(narrowed.as_ref().unwrap_or(&contains.schema));
            let most = count(contains.max_contains.as_ref())
                .unwrap_or(3)
                .min(MOST_SAMPLES);
            lists.push(
                (1..=most)
                    .map(|length| samples.iter().cycle().take(length).cloned().collect())
                    .collect(),
            );
            wanted.extend(
                samples.into_iter().cycle().take(
                    count(contains.min_contains.as_ref())
                        .unwrap_or(1)
                        .min(LONGEST),
                ),
            );
        }
        let shortest = count(array.min_items.as_ref())
            .unwrap_or(0)
            .max(wanted.len());
        let lengths = [
            shortest,
            shortest.saturating_add(1),
            shortest.max(2),
            first.len() + wanted.len(),
            first.len() + 1,
        ];
        for length in lengths.into_iter().filter(|&length| length <= LONGEST) {
            let choices = |index: usize| first.get(index).unwrap_or(&rest);
            // All alike, all different, and each sample in turn at the end.
            for stride in [0, 1] {
                let pick = |index: usize| {
                    choices(index)
                        .iter()
                        .cycle()
                        .nth(index * stride % MOST_SAMPLES)
                        .cloned()
                };
                let Some(mut list) = (0..length).map(pick).collect::<Option<Vec<_>>>() else {
                    continue;
                };
                list.iter_mut()
                    .rev()
                    .zip(&wanted)
                    .for_each(|(item, wanted)| item.clone_from(wanted));
                lists.push(vec![json!(list)]);
                for index in (0..length.min(first.len()))
                    .chain(length.checked_sub(1))
                    .filter(|_| stride == 0 && length < MOST_SAMPLES)
                {
                    let with = |sample: &Value| {
                        json!(
                            [
                                &list[..index],
                                std::slice::from_ref(sample),
                                &list[index + 1..]
                            ]
                            .concat()
                        )
                    };
                    lists.push(choices(index).iter().map(with).collect());
                }
            }
        }
        interleaved(lists)
    }

    fn objects(&mut self, object: &ObjectView) -> Vec<Value> {
        let mut names: Vec<String> = object
            .required
            .iter()
            .chain(
                object
                    .properties
                    .keys()
                    .filter(|name| !object.required.contains(name)),
            )
            .cloned()
            .collect();
        let declared = names.len();
        names.extend(self.further_names(object).into_iter().filter(|name| {
            !object.properties.contains_key(name) && !object.required.contains(name)
        }));
        let (unnamed, mut choices) = (self.unnamed_values(object), Vec::new());
        for name in &names {
            let described = object
                .properties
                .get(name)
                .map(|schema| self.samples(schema));
            choices.push(described.unwrap_or_else(|| unnamed.clone()));
        }
        let firsts = |limit: usize| -> Map<_, _> {
            names
                .iter()
                .zip(&choices)
                .filter_map(|(name, samples)| Some((name.clone(), samples.first()?.clone())))
                .take(limit)
                .collect()
        };
        let smallest = firsts(
            count(object.min_properties.as_ref())
                .unwrap_or(0)
                .max(object.required.len()),
        );
        let with = |name: &String, sample: &Value| {
            smallest
                .clone()
                .into_iter()
                .chain([(name.clone(), sample.clone())])
                .collect()
        };
        let variations = names
            .iter()
            .zip(&choices)
            .map(|(name, samples)| samples.iter().map(|sample| with(name, sample)).collect());
        interleaved(
            [vec![smallest.clone().into(), firsts(declared).into()]]
                .into_iter()
                .chain(variations)
                .collect(),
        )
    }

    /// Names for properties that are not declared one by one.
    fn further_names(&mut self, object: &ObjectView) -> Vec<String> {
        let mut patterns: Vec<_> = object.pattern_properties.keys().collect();
        let mut names = Vec::new();
        for violation in &object.violations {
            match violation {
                ObjectViolationView::NameFails(allowed) => names.extend(
                    allowed
                        .negate()
                        .iter()
                        .flat_map(|refused| self.samples(refused)),
                ),
                ObjectViolationView::PatternValueFails { pattern, .. } => patterns.push(pattern),
                ObjectViolationView::UndeclaredValueFails { .. } => {}
            }
        }
        names.extend(
            object
                .property_names
                .iter()
                .flat_map(|allowed| self.samples(allowed)),
        );
        let numbered = (0..count(object.min_properties.as_ref())
            .unwrap_or(0)
            .min(MOST_SAMPLES))
            .map(|number| format!("extra{number}"));
        let matching = patterns
            .into_iter()
            .flat_map(|pattern| scalars::matching(pattern, 0));
        names
            .iter()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .chain(matching)
            .chain(["extra".to_owned()])
            .chain(numbered)
            .collect()
    }

    fn unnamed_values(&mut self, object: &ObjectView) -> Vec<Value> {
        let refusing = object
            .violations
            .iter()
            .filter_map(|violation| match violation {
                ObjectViolationView::UndeclaredValueFails {
                    additional: schema, ..
                }
                | ObjectViolationView::PatternValueFails { schema, .. } => schema.negate().ok(),
                ObjectViolationView::NameFails(_) => None,
            });
        let narrowed = refusing.map(|refused| {
            object
                .additional_properties
                .as_ref()
                .and_then(|allowed| allowed.intersect(&refused).ok())
                .unwrap_or(refused)
        });
        let sources: Vec<_> = narrowed
            .chain(object.pattern_properties.values().cloned())
            .collect();
        let mut values: Vec<_> = sources.iter().map(|source| self.samples(source)).collect();
        values.push(self.or_anything(object.additional_properties.as_ref()));
        interleaved(values)
    }
}

/// The first of each list, then the second of each, so that a cut keeps some of all.
fn interleaved(lists: Vec<Vec<Value>>) -> Vec<Value> {
    let mut ranked: Vec<_> = lists
        .into_iter()
        .flat_map(|list| list.into_iter().enumerate())
        .collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked
        .into_iter()
        .map(|(_, value)| value)
        .take(MOST_SAMPLES * MOST_SAMPLES)
        .collect()
}
