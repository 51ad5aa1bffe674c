//! Tests that a schema's defaults are filled in, and what is known about them before a run.
#![cfg(test)]

use fastrand::Rng;
use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::types::{Object, Type, Variant};
use stipule_source::{Source, yaml};

fn parse(text: &str) -> Value {
    yaml::parse(&Source::new("test", text)).unwrap().to_json()
}

fn schema(text: &str) -> Schema {
    Schema::new(parse(text)).unwrap()
}

#[track_caller]
fn assert_fills(schema: &Schema, given: &str, expected: &str) {
    assert_eq!(schema.admit_input(parse(given)).unwrap(), parse(expected));
}

fn callers_may_send(schema: &Schema, value: &str) -> bool {
    schema.for_callers().validate(&parse(value)).is_ok()
}

/// Returns whether a type says that every object has the property at a dotted path.
fn always_has(value_type: &Type, path: &str) -> bool {
    let variants = value_type.variants().iter();
    let objects: Vec<_> = variants.filter_map(Variant::as_object).collect();
    assert!(!objects.is_empty());

    let (name, rest) = path.split_once('.').unwrap_or((path, ""));
    objects.iter().all(|object| match object.fields.get(name) {
        Some(field) if rest.is_empty() => field.required,
        Some(field) => always_has(&field.value_type, rest),
        None => false,
    })
}

#[test]
fn defaults_are_filled_at_every_depth() {
    let schema = schema(
        "allOf: [{$ref: '#/$defs/Base'}]
properties:
  level: {$ref: '#/$defs/Level'}
  options: {default: {}, properties: {retries: {default: 3}}}
  rows: {items: {properties: {size: {default: 1}}}}
  named: {additionalProperties: {properties: {size: {default: 2}}}}
  maybe: {anyOf: [{$ref: '#/$defs/Base'}, {type: 'null'}]}
$defs:
  Base: {type: object, required: [dry], properties: {dry: {type: boolean, default: true}}}
  Level: {enum: [low, high], default: low}",
    );

    assert_fills(
        &schema,
        "{junk: 1}",
        "{dry: true, level: low, options: {retries: 3}}",
    );
    assert_fills(
        &schema,
        "{dry: false, options: {retries: null},
          rows: [{}, {size: 5}], named: {a: {}}, maybe: {}}",
        "{dry: false, level: low, options: {retries: null},
          rows: [{size: 1}, {size: 5}], named: {a: {size: 2}}, maybe: {dry: true}}",
    );

    for path in ["dry", "level", "options.retries", "maybe.dry"] {
        assert!(always_has(&Type::input_of(&schema), path), "{path}");
    }
    assert!(!always_has(&Type::of_schema(&schema), "level"));
    assert!(callers_may_send(&schema, "{maybe: {}}"));
    assert!(schema.admit(parse("{}")).is_err());
}

#[test]
fn a_default_that_its_own_schema_refuses_is_not_filled() {
    let schema = schema(
        "properties:
  note: {type: string, default: null}
  größe/a b~%: {type: string, default: null}",
    );

    assert_fills(&schema, "{}", "{}");
    assert!(!always_has(&Type::input_of(&schema), "note"));
}

#[test]
fn a_default_that_would_make_its_object_invalid_is_not_filled() {
    let schema = schema(
        "properties: {url: {default: here}, path: {}}
oneOf: [{required: [url]}, {required: [path]}]",
    );

    assert_fills(&schema, "{}", "{url: here}");
    assert_fills(&schema, "{path: a}", "{path: a}");
    assert!(!always_has(&Type::input_of(&schema), "url"));
}

#[test]
fn a_branch_gives_its_defaults_to_a_value_with_its_tag() {
    let schema = schema(
        "oneOf:
  - {required: [kind, lives], properties: {kind: {const: cat}, lives: {default: 9}}}
  - {required: [kind], properties: {kind: {const: dog}, tricks: {default: []}}}",
    );

    assert_fills(&schema, "{kind: cat}", "{kind: cat, lives: 9}");
    assert_fills(&schema, "{kind: dog}", "{kind: dog, tricks: []}");
    assert!(callers_may_send(&schema, "{kind: cat}"));
}

#[test]
fn a_value_that_fits_several_branches_gets_no_defaults_from_them() {
    let schema =
        schema("anyOf: [{properties: {a: {default: 1}}}, {properties: {b: {default: 2}}}]");

    assert_fills(&schema, "{}", "{}");
}

#[test]
fn a_default_can_meet_a_condition_that_gives_more_defaults() {
    let schema = schema(
        "properties: {mode: {default: safe}}
if: {properties: {mode: {const: safe}}}
then: {properties: {limit: {default: 1}}}",
    );

    assert_fills(&schema, "{}", "{mode: safe, limit: 1}");
    assert_fills(&schema, "{mode: fast}", "{mode: fast}");
}

#[test]
fn defaults_that_are_valid_only_together_are_filled() {
    let schema = schema(
        "properties: {host: {default: here}, port: {default: 80}}
dependentRequired: {host: [port]}",
    );

    assert_fills(&schema, "{}", "{host: here, port: 80}");
}

#[test]
fn a_definition_stays_required_for_callers_if_one_of_its_uses_is_not_filled() {
    let schema = schema(
        "properties:
  plain: {$ref: '#/$defs/A'}
  vague: {anyOf: [{$ref: '#/$defs/A'}, {required: [b], properties: {b: {default: 2}}}]}
$defs: {A: {required: [a], properties: {a: {default: 1}}}}",
    );

    assert!(schema.admit_input(parse("{vague: {}}")).is_err());
    assert!(!callers_may_send(&schema, "{vague: {}}"));
}

#[test]
fn a_default_that_contains_itself_is_filled_once() {
    let schema = schema("properties: {size: {default: 1}, child: {$ref: '#', default: {}}}");

    assert_fills(&schema, "{}", "{size: 1, child: {size: 1}}");
    assert!(!always_has(&Type::input_of(&schema), "child"));
}

#[test]
fn defaults_that_multiply_without_bound_are_not_filled() {
    let mut document = json!({"$ref": "#/$defs/0", "$defs": {"30": {}}});
    for level in 0..30 {
        let next = json!({"$ref": format!("#/$defs/{}", level + 1), "default": {}});
        document["$defs"][level.to_string()] = json!({"properties": {"a": next, "b": next}});
    }
    let schema = Schema::new(document).unwrap();

    let filled = schema.with_defaults(json!({}));

    assert_eq!(filled, json!({}));
}

const NAMES: [&str; 3] = ["a", "b", "c"];

fn random_value(random: &mut Rng, depth: u8) -> Value {
    let choices = if depth == 0 { 4 } else { 14 };
    match random.u8(..choices) {
        0 => json!("x"),
        1 => json!("y"),
        2 => json!(null),
        3 => json!({}),
        4 => json!([random_value(random, depth - 1)]),
        _ => {
            let mut object = json!({});
            for name in NAMES {
                if random.u8(..3) == 0 {
                    object[name] = random_value(random, depth - 1);
                }
            }
            object
        }
    }
}

fn random_object(random: &mut Rng, depth: u8) -> Value {
    let mut object = json!({"type": "object", "properties": {}});
    for name in NAMES {
        if random.bool() {
            object["properties"][name] = random_property(random, depth);
        }
    }
    if random.u8(..3) == 0 {
        object["required"] = json!([NAMES[random.usize(..3)]]);
    }
    if depth == 0 {
        return object;
    }

    let branches = [
        random_object(random, depth - 1),
        random_object(random, depth - 1),
    ];
    match random.u8(..12) {
        0 => object["anyOf"] = json!(branches),
        1 => object["oneOf"] = json!(branches),
        2 => object["allOf"] = json!([branches[0]]),
        3 => object["not"] = json!({"required": ["a", "b"]}),
        4 => object["maxProperties"] = json!(1),
        5 => object["dependentRequired"] = json!({"a": ["b"]}),
        6 | 7 => {
            let mut tagged = branches;
            for (branch, tag) in tagged.iter_mut().zip(["x", "y"]) {
                branch["properties"]["c"] = json!({"const": tag});
                branch["required"] = json!(["c", "b"][..random.usize(1..=2)]);
            }
            object["oneOf"] = json!(tagged);
        }
        _ => {}
    }
    object
}

fn random_property(random: &mut Rng, depth: u8) -> Value {
    let choices = if depth == 0 { 3 } else { 8 };
    let mut property = match random.u8(..choices) {
        0 => json!({"type": "string"}),
        1 => json!({"const": "x"}),
        2 => json!({}),
        3 => json!({"type": "array", "items": random_object(random, depth - 1)}),
        4 => json!({"anyOf": [random_object(random, depth - 1), {"type": "null"}]}),
        5 => json!({"$ref": "#"}),
        _ => random_object(random, depth - 1),
    };
    if random.bool() {
        property["default"] = random_value(random, 0);
    }
    property
}

/// Returns whether a value has every property that some variant of its type requires.
fn has_what_is_required(value_type: &Type, value: &Value) -> bool {
    let mut variants = value_type.variants().iter();
    variants.any(|variant| match (variant, value) {
        (Variant::Object(object), Value::Object(_)) => has_required_fields(object, value),
        (Variant::List(list), Value::Array(items)) => items
            .iter()
            .all(|item| has_what_is_required(&list.rest, item)),
        _ => variant.kinds().admits(value),
    })
}

fn has_required_fields(object: &Object, value: &Value) -> bool {
    let mut fields = object.fields.iter();
    fields.all(|(name, field)| match value.get(name) {
        Some(child) => has_what_is_required(&field.value_type, child),
        None => !field.required,
    })
}

#[test]
fn what_is_promised_before_a_run_holds_of_every_filled_value() {
    let mut filled_count = 0;
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let schema = Schema::new(random_object(random, 2)).unwrap();
        let input_type = Type::input_of(&schema);

        for _ in 0..20 {
            let given = random_value(random, 3);
            let filled = schema.with_defaults(given.clone());
            let case = || format!("seed {seed}: {given} became {filled} under {schema:?}");

            if schema.for_callers().validate(&given).is_ok() {
                assert!(schema.validate(&filled).is_ok(), "{}", case());
            }
            if let Ok(admitted) = schema.admit_input(given.clone()) {
                assert!(has_what_is_required(&input_type, &admitted), "{}", case());
                if filled != given {
                    filled_count += 1;
                }
            }
        }
    }

    assert!(
        filled_count > 300,
        "only {filled_count} values were filled in, so little was tested"
    );
}
