//! Generates random schemas, and random values for them. It shares no code with the checker's own
//! sampler.

use std::ops::RangeInclusive;

use fastrand::Rng;
use serde_json::{Value, json};
use stipule_contracts::Schema;

use crate::pick;

const PROPERTY_NAMES: [&str; 3] = ["a", "b", "c"];
/// Two ways to write one instant.
const INSTANTS: [&str; 2] = ["2026-03-01T08:00:00Z", "2026-03-01T10:00:00+02:00"];

/// Returns a schema that is nested at most `depth` deep.
pub(crate) fn random_schema(random: &mut Rng, depth: u8) -> Value {
    // The first seven choices have no schema inside them.
    let choices = if depth == 0 { 7 } else { 14 };

    match random.u8(..choices) {
        0 if random.u8(..3) == 0 => json!({"type": "string", "format": "date-time"}),
        0 => json!({"type": "string"}),
        1 => json!({"type": "string", "minLength": random.u8(..2), "maxLength": random.u8(1..4)}),
        2 => json!({"type": "integer"}),
        3 => json!({
            "type": pick(random, &["integer", "number"]),
            "minimum": random.i8(-1..2),
            "maximum": random.i8(2..9),
        }),
        4 => json!({"type": pick(random, &["number", "boolean"])}),
        5 => json!({"enum": ["x", pick(random, &["y", "y", INSTANTS[0]])]}),
        6 => {
            let first = pick(random, &["string", "integer"]);
            let second = pick(random, &["null", "number"]);
            json!({"type": [first, second]})
        }
        7 | 8 => json!({
            "type": "array",
            "items": random_schema(random, depth - 1),
            "minItems": random.u8(..2),
            "maxItems": random.u8(2..5),
        }),
        9 => json!({"anyOf": [random_schema(random, depth - 1), random_schema(random, depth - 1)]}),
        10 => {
            let first = tagged_schema(random, "x", depth - 1);
            let second = tagged_schema(random, "y", depth - 1);
            json!({"oneOf": [first, second]})
        }
        _ => random_object_schema(random, depth - 1),
    }
}

/// Returns one branch of a union that is told apart by the property `a`.
fn tagged_schema(random: &mut Rng, tag: &str, depth: u8) -> Value {
    json!({
        "type": "object",
        "required": ["a", "b"],
        "properties": {"a": {"const": tag}, "b": random_schema(random, depth)},
    })
}

pub(crate) fn random_object_schema(random: &mut Rng, depth: u8) -> Value {
    let names = &PROPERTY_NAMES[..random.usize(1..=3)];

    let mut required = Vec::new();
    for name in names {
        if random.u8(..3) > 0 {
            required.push(name);
        }
    }
    let mut schema = json!({"type": "object", "required": required, "properties": {}});
    for &name in names {
        schema["properties"][name] = random_schema(random, depth);
    }
    if random.u8(..5) == 0 {
        schema["additionalProperties"] = random.bool().into();
    }

    // Inputs get their defaults and outputs do not. Some of the defaults do not fit their schemas.
    for &name in names {
        let property = &mut schema["properties"][name];
        match random.u8(..8) {
            0 | 1 => property["default"] = random_value(random, property),
            2 => property["default"] = junk(random),
            _ => {}
        }
    }
    schema
}

/// Returns a value that fits the schema, unless twenty tries find none.
pub(crate) fn valid_value(random: &mut Rng, schema: &Schema) -> Option<Value> {
    (0..20)
        .map(|_| random_value(random, schema.document()))
        .find(|value| schema.validate(value).is_ok())
}

/// Returns a value that probably fits the schema, with undeclared properties thrown in.
fn random_value(random: &mut Rng, schema: &Value) -> Value {
    for keyword in ["anyOf", "oneOf"] {
        if let Some(branches) = schema[keyword].as_array() {
            let branch = pick(random, branches);
            return random_value(random, &branch);
        }
    }
    let kind = match &schema["type"] {
        Value::Array(kinds) => pick(random, kinds),
        kind => kind.clone(),
    };
    let numbers = bounds(&schema["minimum"], &schema["maximum"], -9..=12);

    match kind.as_str() {
        Some("string") if schema.get("format").is_some() => pick(random, &INSTANTS).into(),
        Some("string") => {
            let lengths = bounds(&schema["minLength"], &schema["maxLength"], 0..=6);
            "x".repeat(random.i64(lengths) as usize).into()
        }
        Some("integer") => random.i64(numbers).into(),
        Some("number") => {
            let whole = random.i64(numbers) as f64;
            let fraction = pick(random, &[0.0, 0.0, 0.5]);
            (whole - fraction).into()
        }
        Some("array") => {
            let length = random.i64(bounds(&schema["minItems"], &schema["maxItems"], 0..=3));
            let items = (0..length).map(|_| random_value(random, &schema["items"]));
            items.collect()
        }
        Some("boolean") => random.bool().into(),
        Some("object") => random_object(random, schema),
        _ => match schema["enum"].as_array() {
            Some(options) => pick(random, options),
            None => schema["const"].clone(),
        },
    }
}

/// Returns the range between two keywords of a schema, with `default` for those that are absent.
fn bounds(min: &Value, max: &Value, default: RangeInclusive<i64>) -> RangeInclusive<i64> {
    let min = min.as_i64().unwrap_or(*default.start());
    let max = max.as_i64().unwrap_or(*default.end());
    min..=max
}

fn random_object(random: &mut Rng, schema: &Value) -> Value {
    let required = schema["required"].as_array().unwrap();
    let is_open = schema["additionalProperties"] != false;

    let mut object = json!({});
    for name in PROPERTY_NAMES {
        if let Some(property) = schema["properties"].get(name) {
            if required.contains(&name.into()) || random.bool() {
                object[name] = random_value(random, property);
            }
        } else if is_open && random.bool() {
            object[name] = junk(random);
        }
    }
    object
}

/// Returns a value of any type.
fn junk(random: &mut Rng) -> Value {
    let options = json!([null, 0, -3, 2.5, "", "junk", true, [], {"a": []}]);
    pick(random, options.as_array().unwrap())
}
