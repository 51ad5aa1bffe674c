//! Schemas that would validate less than they seem to.

use serde_json::json;

use super::{assert_refused, mirror};

#[test]
fn a_map_of_fields_is_refused_with_the_schema_that_it_stands_for() {
    let one = |name: &str, schema: &str| {
        format!("{{type: object, required: [{name}], properties: {{{name}: {schema}}}}}")
    };
    for (written, meant) in [
        ("{answer: {type: string}}", one("answer", "{type: string}")),
        ("{name: str}", one("name", "{type: string}")),
        ("{tags: [string]}", one("tags", "{type: array, items: {type: string}}")),
        ("{title: string}", one("title", "{type: string}")),
        ("{description: {type: string}}", one("description", "{type: string}")),
        ("{type: {enum: [a, b]}}", one("type", "{enum: [a, b]}")),
        ("{type: object, age: int}", one("age", "{type: integer}")),
        ("{user: {age: int}}", one("user", &one("age", "{type: integer}"))),
        ("{properties: {user: {age: {type: integer}}}}", one("age", "{type: integer}")),
        ("{type: array, items: {sku: string}}", one("sku", "{type: string}")),
        ("{mood: How they feel}", one("mood", "{type: string, description: \"How they feel\"}")),
        (
            "{type: string, title: string}",
            "{type: object, required: [type, title], properties: {type: {type: string}, title: {type: string}}}"
                .to_owned(),
        ),
    ] {
        assert_refused(&mirror(written), &format!("write `{meant}`"));
        mirror(&meant).cli("check --deny-warnings").exits(0);
    }
}

#[test]
fn a_keyword_that_would_check_nothing_is_refused() {
    for (written, words) in [
        ("{type: object, requird: [a]}", "did you mean `required`?"),
        ("{tpye: object}", "did you mean `type`?"),
        (
            "{properties: {a: {type: string, max_length: 3}}}",
            "did you mean `maxLength`?",
        ),
        (
            "{properties: {a: {type: integer, min: 3}}}",
            "did you mean `minimum`?",
        ),
        (
            "{properties: {a: {type: string, required: true}}}",
            "`required: [a]`",
        ),
        ("{properties: {a: string}}", "write `{type: string}`"),
    ] {
        assert_refused(&mirror(written), words);
    }
}

#[test]
fn notes_and_definitions_are_not_taken_for_mistakes() {
    for written in [
        "{}",
        "{description: Anything at all, unit: kg}",
        "{type: string, note: Free text, x-requird: true, deprecated: true, example: string}",
        "{type: string, javaType: string}",
        "{type: object, properties: {type: {type: string, description: string}, nullable: true}}",
        "{type: array, items: {$ref: '#/Tag'}, Tag: {type: string}}",
        "{type: object, $defs: {Unused: {name: string}}}",
    ] {
        mirror(written).cli("check --deny-warnings").exits(0);
    }
}

#[test]
fn nullable_takes_null_in_a_schema_and_in_an_openapi_component() {
    let project = mirror("{$ref: '../api.yaml#/components/schemas/Order'}");
    project.write(
        "api.yaml",
        "openapi: 3.0.3
components:
  schemas:
    Address: {type: object, required: [city], properties: {city: {type: string, nullable: true}}}
    Order:
      type: object
      properties:
        id: {type: string, nullable: false}
        state: {type: string, enum: [open], nullable: true}
        billing: {nullable: true, allOf: [{$ref: '#/components/schemas/Address'}]}
        shipping: {$ref: '#/components/schemas/Address'}",
    );

    let input = json!({"state": null, "billing": null, "shipping": {"city": null}});
    assert_eq!(
        project
            .pipe(&input.to_string(), "run flow --input -")
            .exits(0)
            .json(),
        input
    );
    for wrong in [
        r#"{"id": null}"#,
        r#"{"state": "shut"}"#,
        r#"{"billing": {}}"#,
        r#"{"shipping": null}"#,
    ] {
        project.pipe(wrong, "run flow --input -").exits(2);
    }
}

#[test]
fn the_checker_knows_that_a_nullable_value_may_be_null() {
    let project = mirror("{}");
    project.write(
        "workflows/flow.yaml",
        "input_schema: {type: object, required: [a], properties: {a: {type: string, nullable: true}}}
steps: {a: {value: '${{ input.a | upper }}'}}",
    );
    assert_refused(&project, "may be null");
}

#[test]
fn a_time_without_an_offset_is_refused_with_the_form_to_write() {
    let project = mirror(
        "{type: object, properties: {at: {anyOf: [{type: string, format: date-time}, {type: 'null'}]}}}",
    );
    for time in ["2026-03-01T10:00:00", "2026-03-01 10:00"] {
        project
            .pipe(&json!({"at": time}).to_string(), "run flow --input -")
            .exits(2)
            .tells("\"2026-03-01T10:00:00Z\"");
    }
}
