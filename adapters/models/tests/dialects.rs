//! Tests what lowered schemas keep, and that they lose no answer.

#![cfg(test)]

use fastrand::Rng;
use serde_json::{Map, Value, json};
use stipule_contracts::Schema;
use stipule_contracts::schema::Place;
use stipule_models::Dialect::{self, Anthropic, Azure, Gemini, Openai};

const DIALECTS: [Dialect; 4] = [Openai, Azure, Anthropic, Gemini];
/// The samples use these keywords in ways that no dialect accepts.
const FORBIDDEN_KEYWORDS: [&str; 6] = [
    "allOf",
    "oneOf",
    "const",
    "uniqueItems",
    "minLength",
    "pattern",
];

/// A schema, with a value that it declares.
struct Sample {
    schema: Value,
    value: Value,
    /// The value as strict mode would have it written.
    strict_value: Value,
}

/// Returns the schema of an object that requires all of these properties.
fn object(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().unwrap().keys().collect();
    json!({"type": "object", "properties": properties, "required": required})
}

fn is_strict(dialect: Dialect) -> bool {
    matches!(dialect, Openai | Azure)
}

fn dialects_that_express(schema: &Value) -> Vec<Dialect> {
    DIALECTS
        .into_iter()
        .filter(|dialect| dialect.lower(schema).is_some())
        .collect()
}

fn random_sample(rng: &mut Rng, depth: u8) -> Sample {
    let kinds = if depth == 0 { 5 } else { 10 };
    match rng.u8(..kinds) {
        0 => {
            let schema = json!({"type": "string", "minLength": 1, "pattern": "^a(?!b)"});
            scalar(schema, json!("ac"))
        }
        1 => {
            let schema = json!({"type": "integer", "exclusiveMinimum": 0, "maximum": 9});
            scalar(schema, json!(3))
        }
        2 => {
            let values = [json!("a"), json!(2), json!(true)];
            let value = values[rng.usize(..values.len())].clone();
            scalar(json!({"enum": ["a", 1.5, 2, null, true]}), value)
        }
        3 => scalar(json!({"type": ["boolean", "null"]}), json!(false)),
        4 => {
            let schema = json!({"$ref": "#/$defs/Shared", "description": "Shared."});
            scalar(schema, json!("a@example.com"))
        }
        5 => array_of(random_sample(rng, depth - 1)),
        6 => tagged_union_of(random_sample(rng, depth - 1)),
        _ => random_object(rng, depth),
    }
}

fn scalar(schema: Value, value: Value) -> Sample {
    Sample {
        schema,
        strict_value: value.clone(),
        value,
    }
}

fn array_of(item: Sample) -> Sample {
    Sample {
        schema: json!({"type": "array", "items": item.schema, "maxItems": 3, "uniqueItems": true}),
        value: json!([item.value]),
        strict_value: json!([item.strict_value]),
    }
}

fn tagged_union_of(inner: Sample) -> Sample {
    let other = object(json!({"tag": {"const": "other"}, "inner": {"type": "null"}}));
    let this = object(json!({"tag": {"const": "this"}, "inner": inner.schema}));
    Sample {
        schema: json!({"oneOf": [other, this]}),
        value: json!({"tag": "this", "inner": inner.value}),
        strict_value: json!({"tag": "this", "inner": inner.strict_value}),
    }
}

/// Returns an object whose properties are each declared in their own part of an `allOf`.
fn random_object(rng: &mut Rng, depth: u8) -> Sample {
    let mut parts = Vec::new();
    let mut value = json!({});
    let mut strict_value = json!({});

    for name in ["a", "b", "type"].into_iter().take(rng.usize(1..=3)) {
        let property = random_sample(rng, depth - 1);
        let is_required = rng.bool();
        let is_present = is_required || rng.bool();

        let required = if is_required { vec![name] } else { Vec::new() };
        parts.push(json!({
            "type": "object",
            "properties": {name: property.schema},
            "required": required,
        }));

        if is_present {
            value[name] = property.value;
            strict_value[name] = property.strict_value;
        } else {
            strict_value[name] = Value::Null;
        }
    }
    Sample {
        schema: json!({"allOf": parts}),
        value,
        strict_value,
    }
}

fn assert_keeps_to_dialect(lowered: &Value, dialect: Dialect) {
    for place in Place::root(lowered).descendants() {
        let Value::Object(schema) = place.schema else {
            continue;
        };

        for keyword in FORBIDDEN_KEYWORDS {
            assert!(!schema.contains_key(keyword), "{lowered}");
        }
        assert_ne!(schema.contains_key("type"), schema.contains_key("anyOf"));
        if schema.contains_key("properties") {
            assert_eq!(place.schema["additionalProperties"], false);
        }
        if is_strict(dialect) {
            assert_eq!(place.required().count(), place.named("properties").len());
        }
        if schema.contains_key("maximum") {
            assert!(matches!(dialect, Openai | Gemini));
        }
    }
}

#[test]
fn a_lowered_schema_keeps_to_its_dialect_and_admits_every_declared_answer() {
    let mut rng = Rng::with_seed(7);
    let mut lowered_count = 0;

    for _ in 0..300 {
        let sample = random_object(&mut rng, 3);
        let mut schema = sample.schema;
        schema["$defs"] = json!({"Shared": {"type": "string", "format": "email"}});
        let original = Schema::new(schema.clone()).unwrap();
        original.validate(&sample.value).unwrap();

        for dialect in DIALECTS {
            let Some(lowered) = dialect.lower(&schema) else {
                continue;
            };
            lowered_count += 1;

            let answer = if is_strict(dialect) {
                &sample.strict_value
            } else {
                &sample.value
            };
            let verdict = Schema::new(lowered.clone()).unwrap().validate(answer);
            assert!(
                verdict.is_ok(),
                "{dialect:?}: {verdict:?}\n{schema}\n{lowered}"
            );
            assert_keeps_to_dialect(&lowered, dialect);
        }
    }
    assert!(lowered_count > 1100, "{lowered_count}");
}

#[test]
fn only_gemini_expresses_a_map_or_a_value_of_any_type() {
    let map = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let with_map = object(json!({"map": map}));
    let with_anything = object(json!({"anything": {}}));

    assert_eq!(dialects_that_express(&with_map), [Gemini]);
    assert_eq!(dialects_that_express(&with_anything), [Gemini]);
}

#[test]
fn strict_mode_needs_an_object_at_the_root() {
    let list = json!({"type": "array", "items": {"type": "string"}});

    assert_eq!(dialects_that_express(&list), [Anthropic, Gemini]);
}

#[test]
fn a_schema_over_a_providers_limits_is_not_sent() {
    let with_optional_properties = |count: usize| {
        let mut properties = Map::new();
        for index in 0..count {
            properties.insert(format!("p{index}"), json!({"type": "string"}));
        }
        json!({"properties": properties})
    };

    assert_eq!(
        dialects_that_express(&with_optional_properties(25)),
        [Openai, Azure, Gemini]
    );
    assert_eq!(
        dialects_that_express(&with_optional_properties(101)),
        [Openai, Gemini]
    );
}

#[test]
fn a_branch_keeps_its_description_and_the_union_describes_its_default() {
    let choice = json!({
        "oneOf": [{"const": "a", "description": "First."}, {"const": "b"}],
        "default": "b",
    });

    let lowered = Openai.lower(&object(json!({"n": choice}))).unwrap();

    let property = &lowered["properties"]["n"];
    assert_eq!(property["anyOf"][0]["description"], "First.");
    assert_eq!(property["description"], "(default: \"b\")");
}

#[test]
fn a_constraint_that_a_provider_rejects_moves_into_the_description() {
    let share = json!({"type": "number", "maximum": 1, "description": "A share."});

    let lowered = Anthropic.lower(&object(json!({"n": share}))).unwrap();

    assert_eq!(
        lowered["properties"]["n"],
        json!({"type": "number", "description": "A share. (maximum: 1)"})
    );
}

#[test]
fn only_strict_mode_keeps_recursion() {
    let tree = object(json!({"children": {"type": "array", "items": {"$ref": "#"}}}));

    assert_eq!(dialects_that_express(&tree), [Openai, Azure]);

    let lowered = Schema::new(Openai.lower(&tree).unwrap()).unwrap();
    let whole = json!({"children": [{"children": []}]});
    let incomplete = json!({"children": [{}]});
    assert!(lowered.validate(&whole).is_ok());
    assert!(lowered.validate(&incomplete).is_err());
}

#[test]
fn references_that_double_at_each_level_are_given_up_on() {
    let mut definitions = Map::new();
    for level in 0..30 {
        let next = json!({"$ref": format!("#/$defs/{}", level + 1)});
        definitions.insert(level.to_string(), object(json!({"a": next, "b": next})));
    }
    definitions.insert("30".to_owned(), json!({"type": "null"}));
    let schema = json!({"$ref": "#/$defs/0", "$defs": definitions});

    assert_eq!(Gemini.lower(&schema), None);
}
