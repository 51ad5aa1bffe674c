//! A workflow that passes `check` without a word never fails on a type, whatever its input and its
//! models' answers.
#![cfg(test)]

mod support;

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_engine::event::Fact;
use stipule_engine::gateway::Reply;
use stipule_engine::{
    Answered, Effect, Failure, FailureKind, Machine, RunId, RunTemplate, Signal, Timestamp,
};
use stipule_plan::Plan;

const WORKFLOWS: u64 = 60;
const RUNS_OF_EACH: usize = 25;
const FIELDS: [&str; 3] = ["a", "b", "c"];
/// Two ways to write one instant.
const MOMENTS: [&str; 2] = ["2026-03-01T08:00:00Z", "2026-03-01T10:00:00+02:00"];

fn pick<T: Clone>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())].clone()
}

fn schema(random: &mut Rng, depth: u8) -> Value {
    match random.u8(..if depth == 0 { 7 } else { 14 }) {
        0 if random.u8(..3) == 0 => json!({"type": "string", "format": "date-time"}),
        0 => json!({"type": "string"}),
        1 => json!({"type": "string", "minLength": random.u8(..2), "maxLength": random.u8(1..4)}),
        2 => json!({"type": "integer"}),
        3 => {
            json!({"type": pick(random, &["integer", "number"]), "minimum": random.i8(-1..2), "maximum": random.i8(2..9)})
        }
        4 => json!({"type": pick(random, &["number", "boolean"])}),
        5 => json!({"enum": ["x", pick(random, &["y", "y", MOMENTS[0]])]}),
        6 => {
            json!({"type": [pick(random, &["string", "integer"]), pick(random, &["null", "number"])]})
        }
        7 | 8 => {
            json!({"type": "array", "items": schema(random, depth - 1), "minItems": random.u8(..2), "maxItems": random.u8(2..5)})
        }
        9 => json!({"anyOf": [schema(random, depth - 1), schema(random, depth - 1)]}),
        10 => {
            let mut branch = |tag| json!({"type": "object", "required": ["a", "b"], "properties": {"a": {"const": tag}, "b": schema(random, depth - 1)}});
            json!({"oneOf": [branch("x"), branch("y")]})
        }
        _ => object(random, depth - 1),
    }
}

fn object(random: &mut Rng, depth: u8) -> Value {
    let names = &FIELDS[..random.usize(1..=3)];
    let required: Vec<_> = names.iter().filter(|_| random.u8(..3) > 0).collect();
    let mut object = json!({"type": "object", "required": required, "properties": names.iter().map(|name| (*name, schema(random, depth))).collect::<Value>()});
    if random.u8(..5) == 0 {
        object["additionalProperties"] = random.bool().into();
    }

    // Inputs get their defaults and outputs do not. Some of the defaults do not fit their schemas.
    for name in names {
        let property = &mut object["properties"][*name];
        match random.u8(..8) {
            0 | 1 => property["default"] = value(random, property),
            2 => property["default"] = junk(random),
            _ => {}
        }
    }
    object
}

fn junk(random: &mut Rng) -> Value {
    pick(
        random,
        &[
            json!(null),
            json!(0),
            json!(-3),
            json!(2.5),
            json!(""),
            json!("junk"),
            json!(true),
            json!([]),
            json!({"a": []}),
        ],
    )
}

/// A value that probably fits, with undeclared properties thrown in. It shares no code with the
/// checker's sampler.
fn value(random: &mut Rng, schema: &Value) -> Value {
    if let Some(options) = ["anyOf", "oneOf"]
        .iter()
        .find_map(|key| schema[key].as_array())
    {
        let branch = pick(random, options);
        return value(random, &branch);
    }
    let kind = schema["type"]
        .as_array()
        .map_or_else(|| schema["type"].clone(), |kinds| pick(random, kinds));
    let mut within = |least: &str, most: &str, low, high| {
        random.i64(schema[least].as_i64().unwrap_or(low)..=schema[most].as_i64().unwrap_or(high))
    };
    match kind.as_str() {
        Some("string") if schema.get("format").is_some() => pick(random, &MOMENTS).into(),
        Some("string") => "x"
            .repeat(within("minLength", "maxLength", 0, 6) as usize)
            .into(),
        Some("integer") => within("minimum", "maximum", -9, 12).into(),
        Some("number") => {
            (within("minimum", "maximum", -9, 12) as f64 - pick(random, &[0.0, 0.0, 0.5])).into()
        }
        Some("array") => (0..within("minItems", "maxItems", 0, 3))
            .map(|_| value(random, &schema["items"]))
            .collect(),
        Some("boolean") => random.bool().into(),
        Some("object") => {
            let mut object = json!({});
            for name in FIELDS {
                let is_required = schema["required"]
                    .as_array()
                    .unwrap()
                    .contains(&name.into());
                match schema["properties"].get(name) {
                    Some(property) if is_required || random.bool() => {
                        object[name] = value(random, property)
                    }
                    None if schema["additionalProperties"] != false && random.bool() => {
                        object[name] = junk(random)
                    }
                    _ => {}
                }
            }
            object
        }
        _ => schema["enum"]
            .as_array()
            .map_or_else(|| schema["const"].clone(), |options| pick(random, options)),
    }
}

fn valid_value(random: &mut Rng, of: &Schema) -> Option<Value> {
    (0..20)
        .map(|_| value(random, of.document()))
        .find(|value| of.validate(value).is_ok())
}

/// `root`, and every path below it that some value of the schema has.
fn paths(root: &str, schema: &Value) -> Vec<String> {
    let branches = ["anyOf", "oneOf"]
        .iter()
        .filter_map(|key| schema[key].as_array())
        .flatten()
        .flat_map(|branch| paths(root, branch));
    let properties = schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .flat_map(|(name, schema)| paths(&format!("{root}.{name}"), schema));
    let items = schema
        .get("items")
        .into_iter()
        .flat_map(|items| paths(&format!("{root}[0]"), items));
    [root.to_owned()]
        .into_iter()
        .chain(branches)
        .chain(properties)
        .chain(items)
        .collect()
}

/// `P` is one path throughout, so that tests guard what they should, or nearly. `E` is any other
/// expression.
fn expression(random: &mut Rng, roots: &[String], depth: u8) -> String {
    const LEAVES: &[&str] = &[
        "P", "P", "P", "P", "P", "1", "0", "'x'", "2.5", "[]", "null",
    ];
    #[rustfmt::skip]
    const FORMS: &[&str] = &[
        "P", "P | default(E)", "P | default(E)", "P if P else E", "E if P else P", "P if P is not none else E", "P if P is string else E",
        "E if P is number else P", "P if P is integer else E", "P.b if P.a == 'x' else E", "P.b if P.a != 'x' else E", "P.a if 'a' in P else E",
        "P[0] if P else E", "P[1] if P | length > 1 else E", "P if P > 2 else E", "P if not (P < 0 or P > 4) else E", "P if P in ['x', 1] else E",
        "P and E", "P or E", "not E", "E if E else E", "E if E", "P + E", "P - E", "P * E", "P / 2", "P // 2", "P % 3", "-P", "P ** 2", "P < E", "P == E",
        "E in P", "P ~ E", "[E, E]", "{'a': E, 'b': E}", "P[E]", "P[:2]", "P[1:]", "P | length", "P | first", "P | last", "P | min", "P | sum", "P | abs",
        "P | round", "P | round(1)", "P | upper", "P | trim", "P | join(E)", "P | list", "P | reverse", "P | sort", "P | unique", "P | items", "P | tojson",
        "P if P | length <= 2 else E", "[P, 3] | min", "P | trim if P | trim else E", "P if P == '2026-03-01T08:00:00Z' else 'x'", "'%d' | format(P)",
        "P | split", "P | batch(2)", "P | zip(P)", "P | chain(E)", "P | select | list", "P | reject('none') | first", "P | map(attribute='a') | list",
        "P | selectattr('a') | map(attribute='a')", "P | selectattr('a', 'eq', 'x') | map(attribute='b')", "P | select('>', 1)", "P | map('length')", "P | string",
        "P.items()", "P.keys()", "P.values()", "P.get('a')", "P.get('b', E)", "P.get('a') if P.get('a') else E", "P.strip()", "P.lstrip('x')", "P.rstrip()",
        "P.split('x')", "P.startswith(E)", "P.endswith(('x', E))", "'-'.join(P)", "P.count(E)", "P.find('x')", "P.isdigit()", "P.removeprefix(E)",
        "P | truncate(3, leeway=0)", "P | truncate(1, true, '', 2)", "len(P)", "str(P)",
    ];
    let (form, shared) = (
        pick(random, if depth == 0 { LEAVES } else { FORMS }),
        pick(random, roots),
    );
    let fill = |c: char| match c {
        'P' => shared.clone(),
        'E' => {
            let depth = random.u8(..depth);
            format!("({})", expression(random, roots, depth))
        }
        other => other.to_string(),
    };
    form.chars().map(fill).collect()
}

/// Grows a workflow one step at a time, keeping the steps that pass without a word.
fn workflow(random: &mut Rng) -> Option<(Arc<Plan>, Value)> {
    let (mut workflow, mut skills, mut plan) = (
        json!({"input_schema": object(random, 2), "steps": {}}),
        json!({}),
        None,
    );
    let (mut roots, mut conditions) = (paths("input", &workflow["input_schema"]), Vec::new());
    for attempt in 0..12 {
        let (name, mut step, mut inner) = (format!("s{attempt}"), json!({}), roots.clone());
        if random.u8(..3) == 0 {
            conditions.push(expression(random, &roots, 1));
            step["when"] = format!(
                "{}({})",
                pick(random, &["", "", "not "]),
                pick(random, &conditions)
            )
            .into();
        }
        if let Some(list) = pick(random, &roots).strip_suffix("[0]") {
            step["for_each"] = format!("${{{{ {list} }}}}").into();
            inner = ["item", "item", "item.a", "index"]
                .map(str::to_owned)
                .into();
        }
        let formula = format!("${{{{ {} }}}}", expression(random, &inner, 2));
        let mut passes = |step: &Value, skills: &Value| {
            let mut grown = workflow.clone();
            grown["steps"][&name] = step.clone();
            let (proved, findings) = support::check(&grown, &json!({"skills": skills}));
            findings
                .is_empty()
                .then(|| (workflow, plan) = (grown, proved))
                .is_some()
        };
        let mut computing = step.clone();
        computing["value"] = formula.as_str().into();
        if !passes(&computing, &skills) {
            continue;
        }
        // The expression is sound by itself. Now find a reader that it is said to fit.
        (step["skill"], step["with"]) = (name.as_str().into(), json!({"v": formula}));
        step["on_error"] = pick(random, &["fail", "fail", "continue"]).into();
        let output = object(random, 1);
        let is_read = (0..6).any(|tries| {
            let input = json!({"type": "object", "required": ["v"], "properties": {"v": schema(random, tries % 2)}});
            skills[&name] = json!({"input_schema": input, "output_schema": output});
            passes(&step, &skills)
        });
        roots.extend(paths(
            &format!("steps.{name}.output"),
            if is_read { &output } else { &Value::Null },
        ));
        conditions.push(format!("steps.{name}.status == 'succeeded'"));
    }
    Some((plan?, json!({"workflow": workflow, "skills": skills})))
}

/// Runs with random answers, some of them outages, and gives every other failure.
fn failures(random: &mut Rng, plan: &Arc<Plan>, input: Value) -> Vec<Failure> {
    let mut machine = Machine::start(
        Arc::clone(plan),
        RunTemplate::new(Arc::clone(plan), Default::default(), None)
            .admission(RunId(String::new()), input),
        &[],
        Timestamp(0),
    );
    let mut failures = Vec::new();
    let mut under_way = Vec::new();
    let mut asked = Vec::new();
    loop {
        let transition = machine.take();
        failures.extend(
            transition
                .events
                .into_iter()
                .filter_map(|event| match event.fact {
                    Fact::Failed { failure, .. } if failure.kind != FailureKind::Provider => {
                        Some(failure)
                    }
                    _ => None,
                }),
        );
        under_way.extend(transition.effects);
        let Some(Effect::Turn(turn)) = under_way.pop() else {
            return failures;
        };

        let schema = turn.request.schema.as_ref().unwrap();
        let mut answer = valid_value(random, schema).filter(|_| random.u8(..5) > 0);

        // An answer with only undeclared properties goes back for repair, and this model then
        // leaves them out.
        if asked.contains(&turn.path) {
            answer = answer.map(|answer| schema.admit(answer).unwrap());
        }
        asked.push(turn.path.clone());

        let answer = answer
            .map(|answer| Answered {
                reply: Reply {
                    text: answer.to_string(),
                    ..Reply::default()
                },
                ..Answered::default()
            })
            .ok_or(Failure::new(FailureKind::Provider, "down"));
        machine.decide(
            Signal::Answered {
                path: turn.path,
                answer,
                lost: Default::default(),
            },
            Timestamp(0),
        );
    }
}

#[test]
#[expect(
    clippy::disallowed_methods,
    reason = "a longer search can be asked for"
)]
fn what_check_proves_does_not_fail_on_a_type() {
    let workflows =
        std::env::var("SOUNDNESS_WORKFLOWS").map_or(WORKFLOWS, |count| count.parse().unwrap());
    let mut proved_edges = 0;
    for seed in 0..workflows {
        let random = &mut Rng::with_seed(seed);
        let Some((plan, sources)) = workflow(random) else {
            continue;
        };
        proved_edges += plan.uses.skills.len() as u64;
        for _ in 0..RUNS_OF_EACH {
            let Some(input) = valid_value(random, plan.input_schema.as_ref().unwrap()) else {
                continue;
            };
            let failures = failures(random, &plan, input.clone());
            assert!(
                failures.is_empty(),
                "seed {seed}: {failures:?}\non {input}\nin {sources}"
            );
        }
    }
    println!("{proved_edges} edges were proved");
    assert!(
        proved_edges > workflows / 2,
        "only {proved_edges} edges were proved, so little was tested"
    );
}
