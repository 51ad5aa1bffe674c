//! Schemas that would validate less than they seem to.

use indoc::indoc;
use serde_json::json;

use super::{assert_refused, mirror};
use crate::support::Project;

/// Returns the schema of an object with one required property, as `check` suggests it.
fn object(name: &str, schema: &str) -> String {
    format!("{{type: object, required: [{name}], properties: {{{name}: {schema}}}}}")
}

/// Asserts that `check` refuses a schema with this suggestion, and accepts the suggestion.
#[track_caller]
fn assert_suggests(written: &str, suggestion: &str) {
    assert_refused(&mirror(written), &format!("write `{suggestion}`"));
    mirror(suggestion).cli("check --deny-warnings").exits(0);
}

#[test]
fn a_map_of_fields_is_refused_with_the_schema_that_it_stands_for() {
    let string = "{type: string}";
    let age = object("age", "{type: integer}");

    assert_suggests("{answer: {type: string}}", &object("answer", string));
    assert_suggests("{name: str}", &object("name", string));
    assert_suggests(
        "{tags: [string]}",
        &object("tags", "{type: array, items: {type: string}}"),
    );
    assert_suggests(
        "{mood: How they feel}",
        &object("mood", r#"{type: string, description: "How they feel"}"#),
    );

    // These fields have the names of keywords.
    assert_suggests("{title: string}", &object("title", string));
    assert_suggests(
        "{description: {type: string}}",
        &object("description", string),
    );
    assert_suggests("{type: {enum: [a, b]}}", &object("type", "{enum: [a, b]}"));
    assert_suggests(
        "{type: string, title: string}",
        "{type: object, required: [type, title], \
         properties: {type: {type: string}, title: {type: string}}}",
    );

    // These are nested, or stand beside real keywords.
    assert_suggests("{type: object, age: int}", &age);
    assert_suggests("{user: {age: int}}", &object("user", &age));
    assert_suggests("{properties: {user: {age: {type: integer}}}}", &age);
    assert_suggests(
        "{type: array, items: {sku: string}}",
        &object("sku", string),
    );
}

#[test]
fn a_keyword_that_would_check_nothing_is_refused() {
    let with_property = |schema: &str| mirror(&format!("properties:\n  a: {schema}"));

    assert_refused(
        &mirror("{type: object, requird: [a]}"),
        "did you mean `required`?",
    );
    assert_refused(&mirror("{tpye: object}"), "did you mean `type`?");
    assert_refused(
        &with_property("{type: string, max_length: 3}"),
        "did you mean `maxLength`?",
    );
    assert_refused(
        &with_property("{type: integer, min: 3}"),
        "did you mean `minimum`?",
    );
    assert_refused(
        &with_property("{type: string, required: true}"),
        "`required: [a]`",
    );
    assert_refused(&with_property("string"), "write `{type: string}`");
}

#[test]
fn annotations_and_definitions_are_not_taken_for_mistakes() {
    for schema in [
        "{}",
        "{description: Anything at all, unit: kg}",
        "{type: string, note: Free text, x-requird: true, deprecated: true, example: string}",
        "{type: string, javaType: string}",
        "{type: object, properties: {type: {type: string, description: string}, nullable: true}}",
        "{type: array, items: {$ref: '#/Tag'}, Tag: {type: string}}",
        "{type: object, $defs: {Unused: {name: string}}}",
    ] {
        mirror(schema).cli("check --deny-warnings").exits(0);
    }
}

#[test]
fn nullable_takes_null_in_a_schema_and_in_an_openapi_component() {
    let project = mirror("$ref: '../api.yaml#/components/schemas/Order'");
    let openapi = indoc! {"
        openapi: 3.0.3
        components:
          schemas:
            Address:
              type: object
              required: [city]
              properties:
                city: {type: string, nullable: true}
            Order:
              type: object
              properties:
                id: {type: string, nullable: false}
                state: {type: string, enum: [open], nullable: true}
                billing:
                  nullable: true
                  allOf:
                    - $ref: '#/components/schemas/Address'
                shipping:
                  $ref: '#/components/schemas/Address'
    "};
    project.write("api.yaml", openapi);

    let valid = json!({"state": null, "billing": null, "shipping": {"city": null}});
    let outcome = project.pipe(&valid.to_string(), "run flow --input -");
    assert_eq!(outcome.exits(0).json(), valid);

    for invalid in [
        r#"{"id": null}"#,
        r#"{"state": "shut"}"#,
        r#"{"billing": {}}"#,
        r#"{"shipping": null}"#,
    ] {
        project.pipe(invalid, "run flow --input -").exits(2);
    }
}

#[test]
fn check_knows_that_a_nullable_value_may_be_null() {
    let project = Project::with_workflow(indoc! {"
        input_schema:
          type: object
          required: [a]
          properties:
            a: {type: string, nullable: true}
        steps:
          a:
            value: ${{ input.a | upper }}
    "});

    assert_refused(&project, "may be null");
}

#[test]
fn a_time_without_an_offset_is_refused_with_the_form_to_write() {
    let project = mirror(indoc! {"
        type: object
        properties:
          at:
            anyOf:
              - {type: string, format: date-time}
              - {type: 'null'}
    "});

    for time in ["2026-03-01T10:00:00", "2026-03-01 10:00"] {
        let input = json!({"at": time}).to_string();
        project
            .pipe(&input, "run flow --input -")
            .exits(2)
            .prints(r#""2026-03-01T10:00:00Z""#);
    }
}
