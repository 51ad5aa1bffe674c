//! Proposes objects that are likely to fit a schema's keywords, and to lie at their edges.

use jsonschema::canonical::{ObjectView, ObjectViolationView};
use serde_json::{Map, Value};

use super::{MAX_SAMPLES, Sampler, count_or, interleave, scalars};

/// A property that an object may be given, and the values to try for it.
struct Property {
    name: String,
    samples: Vec<Value>,
}

/// Proposes the smallest object, one with every declared property, and the smallest with each
/// sample of each property in turn.
pub(super) fn propose(sampler: &mut Sampler, object: &ObjectView) -> Vec<Value> {
    let mut names = declared_names(object);
    let declared_count = names.len();
    for name in extra_names(sampler, object) {
        if !object.properties.contains_key(&name) && !object.required.contains(&name) {
            names.push(name);
        }
    }

    let extra_values = extra_values(sampler, object);
    let mut properties = Vec::new();
    for name in names {
        let samples = match object.properties.get(&name) {
            Some(schema) => sampler.samples(schema),
            None => extra_values.clone(),
        };
        properties.push(Property { name, samples });
    }

    let min_count = count_or(object.min_properties.as_ref(), 0).max(object.required.len());
    let smallest = build(&properties, min_count);
    let complete = build(&properties, declared_count);

    let mut groups = vec![vec![smallest.clone().into(), complete.into()]];
    for property in &properties {
        groups.push(vary(&smallest, property));
    }
    interleave(groups)
}

/// Builds an object from the first `count` properties that have a sample.
fn build(properties: &[Property], count: usize) -> Map<String, Value> {
    let with_first_sample = |property: &Property| {
        let sample = property.samples.first()?;
        Some((property.name.clone(), sample.clone()))
    };
    properties
        .iter()
        .filter_map(with_first_sample)
        .take(count)
        .collect()
}

/// Returns copies of an object with each sample of one property in turn.
fn vary(object: &Map<String, Value>, property: &Property) -> Vec<Value> {
    let mut variations = Vec::new();
    for sample in &property.samples {
        let mut variation = object.clone();
        variation.insert(property.name.clone(), sample.clone());
        variations.push(Value::Object(variation));
    }
    variations
}

/// Returns the names of the required properties, and then those of the optional ones.
fn declared_names(object: &ObjectView) -> Vec<String> {
    let mut names = object.required.clone();
    for name in object.properties.keys() {
        if !object.required.contains(name) {
            names.push(name.clone());
        }
    }
    names
}

/// Returns names for properties that are not declared one by one.
///
/// An object's `violations` come from a negated schema. Each is a rule that it must break.
fn extra_names(sampler: &mut Sampler, object: &ObjectView) -> Vec<String> {
    let mut patterns: Vec<_> = object.pattern_properties.keys().collect();
    let mut samples = Vec::new();
    for violation in &object.violations {
        match violation {
            ObjectViolationView::NameFails(allowed) => {
                if let Ok(refused) = allowed.negate() {
                    samples.extend(sampler.samples(&refused));
                }
            }
            ObjectViolationView::PatternValueFails { pattern, .. } => patterns.push(pattern),
            ObjectViolationView::UndeclaredValueFails { .. } => {}
        }
    }
    if let Some(allowed) = &object.property_names {
        samples.extend(sampler.samples(allowed));
    }

    let strings = samples.iter().filter_map(Value::as_str);
    let mut names: Vec<_> = strings.map(str::to_owned).collect();
    for pattern in patterns {
        names.extend(scalars::matching(pattern, 0));
    }
    names.push("extra".to_owned());
    for number in 0..count_or(object.min_properties.as_ref(), 0).min(MAX_SAMPLES) {
        names.push(format!("extra{number}"));
    }
    names
}

/// Returns values for properties that have no subschema of their own.
fn extra_values(sampler: &mut Sampler, object: &ObjectView) -> Vec<Value> {
    let mut groups = Vec::new();

    for violation in &object.violations {
        let broken = match violation {
            ObjectViolationView::UndeclaredValueFails { additional, .. } => additional,
            ObjectViolationView::PatternValueFails { schema, .. } => schema,
            ObjectViolationView::NameFails(_) => continue,
        };
        let Ok(mut wanted) = broken.negate() else {
            continue;
        };
        if let Some(allowed) = &object.additional_properties
            && let Ok(both) = allowed.intersect(&wanted)
        {
            wanted = both;
        }
        groups.push(sampler.samples(&wanted));
    }

    for schema in object.pattern_properties.values() {
        groups.push(sampler.samples(schema));
    }
    groups.push(sampler.samples_or_anything(object.additional_properties.as_ref()));
    interleave(groups)
}
