//! Integers stay exact or are refused, and half of an emoji does not lose a whole value.

use indoc::{formatdoc, indoc};
use serde_json::json;

use super::{assert_refused, mirror};
use crate::serving::{self, ApiServer};
use crate::support::{Outcome, Project, says};

/// An integer that does not fit in 64 bits.
const OVERSIZED: &str = "89470000000123456789";
const ADVICE: &str = "send it as a string";

#[test]
fn an_oversized_integer_is_refused_in_every_kind_of_input() {
    let project = mirror(indoc! {"
        type: object
        properties:
          id: {type: integer}
          ids: {type: array}
    "});
    let json = format!(r#"{{"id": {OVERSIZED}}}"#);
    project.write("in.yaml", format!("ids: [{OVERSIZED}]"));

    for outcome in [
        project.pipe(&json, "run flow --input -"),
        project.pipe(&json, "run flow --batch -"),
        project.cli("run flow --input in.yaml"),
        project.cli(&format!("run flow --set id={OVERSIZED}")),
        project.cli(&format!("run flow --set ids=[{OVERSIZED}]")),
    ] {
        outcome.exits(2).prints(ADVICE);
    }
}

#[test]
fn an_oversized_integer_is_refused_in_a_workflow() {
    let as_value = Project::with_workflow(&formatdoc! {"
        steps:
          a:
            value: {OVERSIZED}
    "});
    let in_expression = Project::with_workflow(&formatdoc! {"
        steps:
          a:
            value: ${{{{ {OVERSIZED} }}}}
    "});
    let as_constant = mirror(&format!("const: {OVERSIZED}"));
    let as_bound = mirror(&format!("{{type: number, maximum: {OVERSIZED}}}"));

    assert_refused(&as_value, ADVICE);
    assert_refused(&in_expression, ADVICE);
    assert_refused(&as_constant, ADVICE);
    as_bound.cli("check").exits(0);
}

/// Runs a prompt whose output has one property, `id`. The model writes `id` for it, digit by digit.
fn run_with_answer(id_schema: &str, id: &str) -> Outcome {
    let project = Project::with_workflow(&formatdoc! {"
        steps:
          a:
            prompt: Go.
            output_schema:
              type: object
              properties:
                id: {id_schema}
        output: ${{{{ steps.a.output }}}}
    "});
    let answer = format!(r#"{{"id": {id}}}"#);
    project.model.answer(move |_| says(&answer));
    project.cli("run flow")
}

#[test]
fn an_answer_keeps_an_oversized_integer_as_text_unless_its_schema_wants_a_number() {
    let exact_as_float = "100000000000000000000";

    let untyped = run_with_answer("{}", OVERSIZED).exits(0);
    assert_eq!(untyped.json(), json!({"id": OVERSIZED}));

    let number = run_with_answer("{type: number}", exact_as_float).exits(0);
    assert_eq!(number.json(), json!({"id": 1e20}));

    run_with_answer("{type: number}", OVERSIZED)
        .exits(1)
        .prints(ADVICE);
    run_with_answer("{type: integer}", exact_as_float)
        .exits(1)
        .prints(ADVICE);
    run_with_answer("{type: integer}", "8.947e18")
        .exits(1)
        .prints("may have been rounded");
}

#[test]
fn an_integer_loses_its_fraction_and_other_numbers_keep_theirs() {
    let project = mirror(indoc! {"
        type: object
        properties:
          ids:
            type: array
            items:
              anyOf: [{type: integer}, {type: 'null'}]
          level: {enum: [1, 2]}
          price: {type: number}
    "});
    let input = r#"{"ids": [42.0, 1e3, null, 9007199254740993.0], "level": 2.0, "price": 20.0}"#;

    let output = project.pipe(input, "run flow --input -").exits(0).json();

    assert_eq!(
        output.to_string(),
        r#"{"ids":[42,1000,null,9007199254740993],"level":2,"price":20.0}"#
    );
}

#[test]
fn a_lone_surrogate_in_an_input_becomes_the_replacement_character() {
    let project = mirror("type: object");

    let outcome = project.pipe(r#"{"text": "cut \ud83d"}"#, "run flow --input -");

    assert_eq!(outcome.exits(0).json(), json!({"text": "cut \u{fffd}"}));
}

#[test]
fn a_request_to_the_server_is_read_as_an_input_file_is() {
    let project = serving::project();
    let server = ApiServer::new(&project, "");
    let start_run = |text: &str| {
        let body = format!(r#"{{"workflow": "flow", "input": {{"text": {text}}}}}"#);
        server.post_raw("/api/runs", body)
    };

    start_run(OVERSIZED).refuses(422, ADVICE);

    let run = start_run(r#""cut \ud83d""#).expect_status(202);
    assert_eq!(run["input"]["text"], "cut \u{fffd}");
}
