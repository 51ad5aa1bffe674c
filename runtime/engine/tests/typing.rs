//! Tests what `check` proves, refutes and leaves open about one expression that feeds one skill.
#![cfg(test)]

mod support;

use serde_json::{Value, json};
use stipule_source::Diagnostic;
use support::plans::{self, parse_yaml};

/// The workflow's input schema.
const INPUT: &str = "
type: object
required: [count, score, text, level, rows, pet, tree, open, pair]
properties:
  count: {type: integer, minimum: 0}
  score: {type: number, minimum: 0, maximum: 1}
  text: {type: string}
  note: {anyOf: [{type: string}, {type: 'null'}], default: null}
  level: {$ref: '#/$defs/Level'}
  rows:
    type: array
    items: {type: object, required: [id], properties: {id: {type: string}, size: {type: integer}}}
  pet:
    oneOf: [{$ref: '#/$defs/Cat'}, {$ref: '#/$defs/Dog'}]
    discriminator: {propertyName: kind}
  tree: {$ref: '#/$defs/Tree'}
  open: {type: object}
  pair: {type: array, prefixItems: [{type: string}, {type: integer}], minItems: 2, maxItems: 2}
$defs:
  Level: {type: string, enum: [low, high]}
  Cat:
    type: object
    required: [kind, lives]
    properties: {kind: {const: cat, type: string}, lives: {type: integer}}
  Dog:
    type: object
    required: [kind, trick]
    properties: {kind: {const: dog, type: string}, trick: {type: string}}
  Tree:
    type: object
    required: [size]
    properties: {size: {type: number}, children: {type: array, items: {$ref: '#/$defs/Tree'}}}
";

/// The steps whose results an expression can read. Each of them may be skipped, or may fail.
const EARLIER_STEPS: &str = "
big: {skill: writer, when: input.count > 5}
small: {skill: writer, when: input.count <= 5}
after: {skill: writer, when: steps.big.status == 'succeeded'}
shaky: {skill: writer, on_error: continue}
rescue: {skill: writer, when: steps.shaky.status == 'failed'}
each: {skill: writer, for_each: [1, 2], on_error: continue}
";

const WRITER: &str = "
input_schema: {}
output_schema: {type: object, required: [text], properties: {text: {type: string}}}
";

/// Checks a step that runs under `when`, and passes `expression` to a skill that takes `schema`.
/// Returns the code of each diagnostic, with its counterexample.
fn findings(expression: &str, schema: &str, when: Option<&str>) -> String {
    let skills = json!({"reader": reader_of(schema), "writer": parse_yaml(WRITER)});
    let mut steps = parse_yaml(EARLIER_STEPS);
    steps["read"] = json!({
        "skill": "reader",
        "when": when,
        "with": {"v": format!("${{{{ {expression} }}}}")},
    });
    let workflow = json!({"input_schema": parse_yaml(INPUT), "steps": steps});

    let (_, diagnostics) = plans::check(&workflow, &json!({"skills": skills}));
    let summaries: Vec<_> = diagnostics.iter().map(summarize).collect();
    summaries.join(", ")
}

/// Returns a skill whose input has one property, `v`, with this schema.
fn reader_of(schema: &str) -> Value {
    let mut schema = parse_yaml(schema);
    // References are relative to the root, so the definitions move there.
    let definitions = schema.as_object_mut().unwrap().remove("$defs");

    json!({
        "input_schema": {
            "type": "object",
            "$defs": definitions.unwrap_or(json!({})),
            "properties": {"v": schema},
        },
        "output_schema": {},
    })
}

fn summarize(diagnostic: &Diagnostic) -> String {
    let code = diagnostic.code.name();
    match &diagnostic.counterexample {
        Some(value) => format!("{code} {value}"),
        None => code.to_owned(),
    }
}

/// Asserts the findings for each case of an expression, the schema that it feeds, and the expected
/// findings. It reports all the cases that differ.
fn assert_findings(cases: &[(&str, &str, &str)]) {
    let mut differences = Vec::new();
    for &(expression, schema, expected) in cases {
        let found = findings(expression, schema, None);
        if found != expected {
            differences.push(format!("{expression}: {found:?}, not {expected:?}"));
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

const STRING: &str = "{type: string}";
const INTEGER: &str = "{type: integer}";

#[test]
fn methods_and_truncate_have_types() {
    assert_findings(&[
        ("input.text.strip().lower()", STRING, ""),
        ("input.get('note', 'none')", STRING, ""),
        ("input.get('note')", STRING, "mismatch null"),
        ("input.get('nope', 'none')", STRING, "unknown-property"),
        ("input.note.strip()", STRING, "wrong-operand null"),
        ("input.text.keys()", "{}", "wrong-operand \"\""),
        (
            "input.open.keys()",
            "{type: array, items: {type: string}}",
            "",
        ),
        ("input.text.find('a')", INTEGER, ""),
        (
            "input.text | truncate(20, leeway=0)",
            "{type: string, maxLength: 20}",
            "",
        ),
        (
            "input.text | truncate(20)",
            "{type: string, maxLength: 25}",
            "",
        ),
    ]);
}

#[test]
fn the_filters_for_data_have_types() {
    let date = "{type: string, format: date}";
    let due = "'2026-01-31' | date_add(input.count ~ 'd')";
    let tail = "{type: object, required: [id], properties: {id: {type: integer}}}";
    assert_findings(&[
        (due, date, ""),
        ("input.text | date_add('1d')", date, "unproved"),
        ("input.text | date_diff(input.text)", INTEGER, ""),
        ("input.text | sha256", "{type: string, maxLength: 64}", ""),
        ("input.text | regex_search('a') or ''", STRING, ""),
        ("input.text | regex_findall('(a)') | join", STRING, ""),
        ("input.text | from_json", STRING, "unproved"),
        (
            "input.text | from_csv(['a']) | map(attribute='a') | map('upper') | join",
            STRING,
            "",
        ),
        (
            "input.text | from_csv(['a']) | map(attribute='b')",
            "{}",
            "unknown-property",
        ),
        (
            "input.text | from_csv | map(attribute='a') | map('upper') | join",
            STRING,
            "unproved",
        ),
        ("([input.level] | count_by).low or 0", INTEGER, ""),
        ("([input.level] | count_by).lwo", "{}", "unknown-property"),
        ("input.open | merge({'id': input.count})", tail, ""),
        ("({'id': 1} | merge(input.open)).id", INTEGER, "unproved"),
        (
            "({'a': input.tree} | merge({'a': {'b': 1}}, recursive=true)).a.size",
            "{type: number}",
            "",
        ),
        ("input.open | text", STRING, "unproved"),
    ]);
}

#[test]
fn bounds_are_worked_out_on_decimals() {
    assert_findings(&[
        ("input.score * 0.1 + 0.2", "{maximum: 0.3}", ""),
        ("(input.score * 0.3) // 0.1", "{maximum: 3}", ""),
    ]);
    // With floats, the largest result would seem to be 2.
    assert_ne!(
        findings("(input.score * 0.3) // 0.1", "{maximum: 2}", None),
        ""
    );
}

#[test]
fn what_fits_is_proved() {
    let trees = "
$ref: '#/$defs/T'
$defs:
  T:
    type: object
    properties: {size: {type: number}, children: {type: array, items: {$ref: '#/$defs/T'}}}
";
    assert_findings(&[
        ("input.count + 1", "{type: integer, minimum: 1}", ""),
        (
            "(input.score * 100) | round | int",
            "{type: integer, minimum: 0, maximum: 100}",
            "",
        ),
        ("input.level | upper", "{enum: [LOW, HIGH]}", ""),
        ("{'low': 1, 'high': 2}[input.level]", "{enum: [1, 2]}", ""),
        ("'No. ' ~ input.text", "{type: string, minLength: 1}", ""),
        ("input.text[:20]", "{type: string, maxLength: 20}", ""),
        ("input.note or 'none'", "{type: string, minLength: 1}", ""),
        (
            "input.pet.lives if input.pet.kind == 'cat' else input.pet.trick | length",
            INTEGER,
            "",
        ),
        ("input.rows[0].id if input.rows else ''", STRING, ""),
        (
            "input.rows | selectattr('size') | map(attribute='size') | sum",
            INTEGER,
            "",
        ),
        (
            "input.rows | map(attribute='id') | unique | list",
            "{type: array, items: {type: string}, uniqueItems: true}",
            "",
        ),
        (
            "input.rows | first | default({'id': ''})",
            "{type: object, required: [id], properties: {note: {type: string}}}",
            "",
        ),
        (
            "[[input.count * 1.5, 1] | min, 0] | max",
            "{minimum: 0, maximum: 1}",
            "",
        ),
        (
            "input.text if input.text | length < 6 else 'x'",
            "{maxLength: 5}",
            "",
        ),
        (
            "input.text | trim if input.text | trim else 'x'",
            "{minLength: 1}",
            "",
        ),
        (
            "{'a': 1}[input.text] if input.text in {'a': 1} else 0",
            INTEGER,
            "",
        ),
        (
            "'%d of %s' | format(input.count, input.text) ~ ('!' if input.count)",
            STRING,
            "",
        ),
        ("input.pair[1]", INTEGER, ""),
        ("input.tree", trees, ""),
        (
            "input.tree.children | default([]) | map(attribute='size') | max | default(0)",
            "{type: number}",
            "",
        ),
        ("input.open.x if input.open.x is string else ''", STRING, ""),
    ]);
}

#[test]
fn a_mismatch_is_one_error_with_a_value_that_the_expression_can_have() {
    let integer_trees = "
type: object
properties: {children: {items: {$ref: '#/$defs/T'}}}
$defs: {T: {properties: {size: {type: integer}}}}
";
    assert_findings(&[
        ("input.count / 2", INTEGER, "mismatch 0.5"),
        ("input.count - 1", "{minimum: 0}", "mismatch -1"),
        ("input.level ~ '!'", "{maxLength: 4}", "mismatch \"high!\""),
        ("input.text", "{format: email}", "mismatch \"\""),
        ("input.note", STRING, "mismatch null"),
        ("input.rows[0].id", STRING, "mismatch null"),
        (
            "input.rows | map(attribute='size') | list",
            "{items: {type: integer}}",
            "mismatch [null]",
        ),
        (
            "input.pet",
            "{required: [lives]}",
            r#"mismatch {"kind":"dog","trick":""}"#,
        ),
        (
            "input.tree",
            integer_trees,
            r#"mismatch {"size":0,"children":[{"size":0.5}]}"#,
        ),
        ("input.pet.lives > 1", "{}", "wrong-operand null"),
        ("(input.note | upper) ~ 'x'", INTEGER, "wrong-operand null"),
        ("input.text < 5", "{}", "wrong-operand 5"),
        (
            "input.rows | map(attribute='ib') | join",
            INTEGER,
            "unknown-property",
        ),
        (
            "input.rows | sort(attribute='ib')",
            "{}",
            "unknown-property",
        ),
        ("'%d' | format(input.score)", STRING, "wrong-operand"),
        ("input.score | round(0, 'up')", "{}", "wrong-operand"),
        ("input.rows.id", STRING, "unknown-property"),
    ]);
}

#[test]
fn what_cannot_be_decided_is_a_warning_and_not_a_silent_pass() {
    assert_findings(&[
        ("input.open.x", STRING, "unproved"),
        (
            "input.open.x.y | length",
            "{type: integer, maximum: 5}",
            "unproved",
        ),
        ("input.count * 2", "{multipleOf: 2}", "unproved"),
        ("'Dear ' ~ input.note", STRING, "null-in-text null"),
        (
            "input.rows | map(attribute='size') | join",
            STRING,
            "null-in-text",
        ),
        ("input.level == 'hihg'", "{}", "never-equal"),
        ("input.count == '5'", "{}", "never-equal"),
    ]);
}

#[test]
fn the_null_of_a_skipped_or_failed_step_must_be_handled() {
    assert_findings(&[
        ("steps.big.output.text", STRING, "mismatch null"),
        ("steps.shaky.output.text", STRING, "mismatch null"),
        (
            "steps.each.output | map(attribute='text') | list",
            "{items: {type: string}}",
            r#"mismatch [null,""]"#,
        ),
        (
            "steps.each.output | select | map(attribute='text') | list",
            "{items: {type: string}}",
            "",
        ),
        (
            "steps.shaky.output.text if steps.shaky.output else steps.shaky.error.message",
            STRING,
            "",
        ),
        (
            "steps.shaky.output.text | default(steps.rescue.output.text)",
            STRING,
            "",
        ),
        (
            "steps.big.output.text | default(steps.small.output.text)",
            STRING,
            "",
        ),
        (
            "steps.big.output.text if input.count > 5 else steps.small.output.text",
            STRING,
            "",
        ),
    ]);

    for (when, expected) in [
        ("input.count>5", ""),
        ("input.text and (input.count > 5)", ""),
        ("input.count > 10", ""),
        ("steps.big.output", ""),
        ("steps.big.status != 'skipped'", ""),
        ("steps.after.status == 'succeeded'", ""),
        ("steps.small.status == 'skipped'", ""),
        ("input.text or input.count > 5", "mismatch null"),
        ("input.count > 4", "mismatch null"),
    ] {
        assert_eq!(
            findings("steps.big.output.text", STRING, Some(when)),
            expected,
            "{when}"
        );
    }
}

#[test]
fn a_text_that_equals_an_instant_may_be_written_otherwise() {
    let when = Some("input.text == '2026-03-01T08:00:00Z'");
    assert_eq!(
        findings("input.text", "{const: '2026-03-01T08:00:00Z'}", when),
        "unproved"
    );
    assert_eq!(findings("input.text", STRING, when), "");
    assert_eq!(
        findings(
            "input.note",
            STRING,
            Some("input.note in ['2026-03-01T08:00:00Z']")
        ),
        ""
    );
}
