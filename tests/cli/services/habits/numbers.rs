//! Integers stay exact or are refused, and half of an emoji does not lose a value.

use reqwest::Method;
use serde_json::json;

use super::{assert_refused, mirror};
use crate::serving::{self, Served, TOKEN, send};
use crate::support::{Project, says};

const LONG: &str = "89470000000123456789";

#[test]
fn an_oversized_integer_is_refused_in_every_kind_of_input() {
    let project = mirror("{type: object, properties: {id: {type: integer}, ids: {type: array}}}");
    let line = format!("{{\"id\": {LONG}}}");
    project.write("in.yaml", format!("ids: [{LONG}]"));

    project
        .pipe(&line, "run flow --input -")
        .exits(2)
        .tells("send it as a string");
    project
        .pipe(&line, "run flow --batch -")
        .exits(2)
        .tells("send it as a string");
    project
        .cli("run flow --input in.yaml")
        .exits(2)
        .tells("send it as a string");
    project
        .cli(&format!("run flow --set id={LONG}"))
        .exits(2)
        .tells("send it as a string");
    project
        .cli(&format!("run flow --set ids=[{LONG}]"))
        .exits(2)
        .tells("send it as a string");
}

#[test]
fn an_oversized_integer_is_refused_in_a_workflow() {
    for value in [LONG.to_owned(), format!("'${{{{ {LONG} }}}}'")] {
        assert_refused(
            &Project::with(&format!("steps: {{a: {{value: {value}}}}}")),
            "send it as a string",
        );
    }
    assert_refused(
        &mirror(&format!("{{const: {LONG}}}")),
        "send it as a string",
    );
    mirror(&format!("{{type: number, maximum: {LONG}}}"))
        .cli("check")
        .exits(0);
}

#[test]
fn an_answer_keeps_an_oversized_integer_as_text_unless_its_schema_wants_a_number() {
    let run = |schema: &str, answer: &'static str| {
        let project = Project::with(&format!(
            "steps: {{a: {{prompt: Go., output_schema: {{type: object, properties: {{id: {schema}}}}}}}}}\noutput: ${{{{ steps.a.output }}}}"
        ));
        project.model.answer(move |_| says(answer));
        project.cli("run flow")
    };

    assert_eq!(
        run("{}", r#"{"id": 89470000000123456789}"#).exits(0).json(),
        json!({"id": LONG})
    );
    assert_eq!(
        run("{type: number}", r#"{"id": 100000000000000000000}"#)
            .exits(0)
            .json(),
        json!({"id": 1e20})
    );
    run("{type: number}", r#"{"id": 89470000000123456789}"#)
        .exits(1)
        .tells("send it as a string");
    run("{type: integer}", r#"{"id": 100000000000000000000}"#)
        .exits(1)
        .tells("send it as a string");
    run("{type: integer}", r#"{"id": 8.947e18}"#)
        .exits(1)
        .tells("may have been rounded");
}

#[test]
fn an_integer_loses_its_fraction_and_other_numbers_keep_theirs() {
    let project = mirror(
        "{type: object, properties: {ids: {type: array, items: {anyOf: [{type: integer}, {type: 'null'}]}}, \
         level: {enum: [1, 2]}, price: {type: number}}}",
    );
    let input = r#"{"ids": [42.0, 1e3, null, 9007199254740993.0], "level": 2.0, "price": 20.0}"#;

    let output = project.pipe(input, "run flow --input -").exits(0).json();
    assert_eq!(
        output.to_string(),
        r#"{"ids":[42,1000,null,9007199254740993],"level":2,"price":20.0}"#
    );
}

#[test]
fn a_lone_surrogate_in_an_input_becomes_the_replacement_character() {
    let output = mirror("{type: object}")
        .pipe(r#"{"text": "cut \ud83d"}"#, "run flow --input -")
        .exits(0)
        .json();
    assert_eq!(output, json!({"text": "cut \u{fffd}"}));
}

#[test]
fn a_request_to_the_server_is_read_as_an_input_file_is() {
    let project = serving::project();
    let server = Served::new(&project, "");
    let start = |text: &str| {
        let body = format!(r#"{{"workflow": "flow", "input": {{"text": {text}}}}}"#);
        send(
            server
                .bare(Method::POST, "/api/runs")
                .bearer_auth(TOKEN)
                .body(body),
        )
    };

    start(LONG).refuses(422, "send it as a string");
    assert_eq!(
        start(r#""cut \ud83d""#).is(202)["input"]["text"],
        "cut \u{fffd}"
    );
}
