//! Lowered schemas: what they keep, and that they lose no answer.
#![cfg(test)]

use fastrand::Rng;
use serde_json::{Map, Value, json};
use stipule_contracts::Schema;
use stipule_contracts::schema::Place;
use stipule_models::Dialect;

const DIALECTS: [Dialect; 4] = [
    Dialect::Openai,
    Dialect::Azure,
    Dialect::Anthropic,
    Dialect::Gemini,
];

fn object(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().unwrap().keys().collect();
    json!({"type": "object", "properties": properties, "required": required})
}

/// A schema, a value that it declares, and that value as strict mode would have it written.
fn sample(random: &mut Rng, depth: u8) -> (Value, Value, Value) {
    let leaf = |schema: Value, value: Value| (schema, value.clone(), value);
    match random.u8(..if depth == 0 { 5 } else { 10 }) {
        0 => leaf(
            json!({"type": "string", "minLength": 1, "pattern": "^a(?!b)"}),
            json!("ac"),
        ),
        1 => leaf(
            json!({"type": "integer", "exclusiveMinimum": 0, "maximum": 9}),
            json!(3),
        ),
        2 => leaf(
            json!({"enum": ["a", 1.5, 2, null, true]}),
            [json!("a"), json!(2), json!(true)][random.usize(..3)].clone(),
        ),
        3 => leaf(json!({"type": ["boolean", "null"]}), json!(false)),
        4 => leaf(
            json!({"$ref": "#/$defs/Shared", "description": "Shared."}),
            json!("a@example.com"),
        ),
        5 => {
            let (item, value, strict) = sample(random, depth - 1);
            (
                json!({"type": "array", "items": item, "maxItems": 3, "uniqueItems": true}),
                json!([value]),
                json!([strict]),
            )
        }
        6 => {
            let (inner, value, strict) = sample(random, depth - 1);
            let tagged = |tag, inner| object(json!({"tag": {"const": tag}, "inner": inner}));
            let branches = [
                tagged("other", json!({"type": "null"})),
                tagged("this", inner),
            ];
            (
                json!({"oneOf": branches}),
                json!({"tag": "this", "inner": value}),
                json!({"tag": "this", "inner": strict}),
            )
        }
        _ => record(random, depth),
    }
}

fn record(random: &mut Rng, depth: u8) -> (Value, Value, Value) {
    let (mut parts, mut value, mut strict) = (Vec::new(), Map::new(), Map::new());
    for name in ["a", "b", "type"].into_iter().take(random.usize(1..=3)) {
        let ((schema, own, written), is_required) = (sample(random, depth - 1), random.bool());
        parts.push(json!({"type": "object", "properties": {name: schema}, "required": Vec::from_iter(is_required.then_some(name))}));
        let is_present = is_required || random.bool();
        value.extend(is_present.then(|| (name.to_owned(), own)));
        strict.insert(
            name.to_owned(),
            if is_present { written } else { Value::Null },
        );
    }
    (json!({"allOf": parts}), value.into(), strict.into())
}

#[test]
fn a_lowered_schema_keeps_to_its_dialect_and_admits_every_declared_answer() {
    let (mut random, mut lowered_count) = (Rng::with_seed(7), 0);
    for _ in 0..300 {
        let (mut schema, value, strict) = record(&mut random, 3);
        schema["$defs"] = json!({"Shared": {"type": "string", "format": "email"}});
        Schema::new(schema.clone())
            .unwrap()
            .validate(&value)
            .unwrap();
        for (dialect, lowered) in DIALECTS
            .into_iter()
            .filter_map(|dialect| Some((dialect, dialect.lower(&schema)?)))
        {
            let is_strict = matches!(dialect, Dialect::Openai | Dialect::Azure);
            let fits = Schema::new(lowered.clone())
                .unwrap()
                .validate(if is_strict { &strict } else { &value });
            assert!(fits.is_ok(), "{dialect:?}: {fits:?}\n{schema}\n{lowered}");
            for place in Place::root(&lowered)
                .descendants()
                .iter()
                .filter(|place| place.schema.is_object())
            {
                let has = |keyword| place.schema.get(keyword).is_some();
                assert!(
                    ![
                        "allOf",
                        "oneOf",
                        "const",
                        "uniqueItems",
                        "minLength",
                        "pattern"
                    ]
                    .into_iter()
                    .any(has),
                    "{lowered}"
                );
                assert!(
                    has("type") != has("anyOf")
                        && (!has("properties") || place.schema["additionalProperties"] == false)
                );
                assert!(!is_strict || place.required().count() == place.named("properties").len());
                assert!(!has("maximum") || matches!(dialect, Dialect::Openai | Dialect::Gemini));
            }
            lowered_count += 1;
        }
    }
    assert!(lowered_count > 1100, "{lowered_count}");
}

#[test]
fn what_a_provider_refuses_is_described_and_what_it_cannot_express_is_not_sent() {
    let able = |schema: Value| DIALECTS.map(|dialect| dialect.lower(&schema).is_some());
    let many = |count: usize| json!({"properties": (0..count).map(|n| (format!("p{n}"), json!({"type": "string"}))).collect::<Value>()});
    assert_eq!(
        able(object(
            json!({"map": {"type": "object", "additionalProperties": {"type": "string"}}})
        )),
        [false, false, false, true]
    );
    assert_eq!(
        able(object(json!({"anything": {}}))),
        [false, false, false, true]
    );
    assert_eq!(
        able(json!({"type": "array", "items": {"type": "string"}})),
        [false, false, true, true]
    );
    assert_eq!(
        [able(many(25)), able(many(101))],
        [[true, true, false, true], [true, false, false, true]]
    );
    let options = object(
        json!({"n": {"oneOf": [{"const": "a", "description": "First."}, {"const": "b"}], "default": "b"}}),
    );
    let lowered = &Dialect::Openai.lower(&options).unwrap()["properties"]["n"];
    assert_eq!(
        [&lowered["anyOf"][0]["description"], &lowered["description"]],
        ["First.", "(default: \"b\")"]
    );
    let bounded = Dialect::Anthropic.lower(&object(
        json!({"n": {"type": "number", "maximum": 1, "description": "A share."}}),
    ));
    assert_eq!(
        bounded.unwrap()["properties"]["n"],
        json!({"type": "number", "description": "A share. (maximum: 1)"})
    );
}

#[test]
fn recursion_is_kept_for_strict_mode_and_doubling_references_are_given_up_on() {
    let tree = object(json!({"children": {"type": "array", "items": {"$ref": "#"}}}));
    assert_eq!(
        DIALECTS.map(|dialect| dialect.lower(&tree).is_some()),
        [true, true, false, false]
    );
    let lowered = Schema::new(Dialect::Openai.lower(&tree).unwrap()).unwrap();
    assert!(
        lowered
            .validate(&json!({"children": [{"children": []}]}))
            .is_ok()
            && lowered.validate(&json!({"children": [{}]})).is_err()
    );
    let level = |n: usize| json!({"$ref": format!("#/$defs/{n}")});
    let levels = (0..30).map(|n| {
        (
            n.to_string(),
            object(json!({"a": level(n + 1), "b": level(n + 1)})),
        )
    });
    let doubling = json!({"$ref": "#/$defs/0", "$defs": levels.chain([("30".to_owned(), json!({"type": "null"}))]).collect::<Value>()});
    assert_eq!(Dialect::Gemini.lower(&doubling), None);
}
