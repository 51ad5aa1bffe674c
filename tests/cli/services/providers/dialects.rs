//! Servers that refuse a schema, a temperature or the model's own call.

use serde_json::{Value, json};

use super::{CLAUDE, bad_request, error};
use crate::gateways::wire::{Turn, Wire, stream};
use crate::gateways::{FLOW, OK, PLAIN};
use crate::support::{Project, says};

const THREE_IN_TURN: &str =
    "steps: {a: {skill: echo, for_each: [1, 2, 3], concurrency: 1, with: {text: hi}}}";

fn has_schema(request: &Value) -> bool {
    let text = request.to_string();
    text.contains("json_schema") || text.contains("responseMimeType")
}

fn schemas_sent(project: &Project) -> Vec<bool> {
    project.model.requests().iter().map(has_schema).collect()
}

#[test]
fn a_refused_schema_is_left_out_and_that_is_remembered() {
    let gemini = Wire {
        provider: "gemini",
        streams: false,
    };
    let openai = Wire {
        provider: "openai",
        streams: true,
    };
    for (wire, refusal) in [
        (
            PLAIN,
            bad_request("This response_format type is unavailable now"),
        ),
        (
            PLAIN,
            error(
                404,
                json!({"message": "No endpoints found that can handle the requested parameters."}),
            ),
        ),
        (
            PLAIN,
            error(
                200,
                json!({"code": 400, "message": "Provider returned error", "metadata": {"raw": "output_config.format.schema: property 'minimum' is not supported"}}),
            ),
        ),
        (
            CLAUDE,
            bad_request(
                "The compiled grammar is too large. Simplify your tool schemas or reduce the number of strict tools.",
            ),
        ),
        (
            gemini,
            bad_request(
                "The specified schema produces a constraint that has too many states for serving.",
            ),
        ),
        (
            openai,
            error(
                400,
                json!({"message": "Invalid value.", "param": "text.format.type"}),
            ),
        ),
    ] {
        let project = Project::on(wire, "retries: 0");
        project.write("workflows/flow.yaml", THREE_IN_TURN);
        project.model.answer(move |body| {
            if has_schema(body) {
                refusal.clone()
            } else {
                wire.reply(Turn::Says(OK))
            }
        });

        project.keyed("run flow").exits(0);
        assert_eq!(
            schemas_sent(&project),
            [true, false, false, false],
            "{wire:?}"
        );
    }
}

#[test]
fn one_schema_that_is_too_large_does_not_cost_the_others_theirs() {
    let project = Project::on(CLAUDE, "");
    project.write("skills/other/instructions.md", "Echo.");
    project.write(
        "skills/other/skill.yaml",
        "id: other\nversion: 1.0.0\ninput_schema: {type: object}\noutput_schema: {type: object, properties: {text: {type: string}}}",
    );
    project.write(
        "workflows/flow.yaml",
        "steps: {a: {skill: echo, with: {text: hi}}, b: {skill: other, with: {after: '${{ steps.a.output.text }}'}}}",
    );
    project.replies([
        bad_request("Schema is too complex for compilation."),
        CLAUDE.reply(Turn::Says(OK)),
    ]);

    project.keyed("run flow").exits(0);
    assert_eq!(schemas_sent(&project), [true, false, true]);
}

#[test]
fn a_refusal_of_something_else_is_not_taken_for_one_of_the_schema() {
    for message in [
        "Unsupported parameter: 'seed'",
        "tools.0.custom.input_schema: JSON schema is invalid",
        "Invalid schema for function 'lookup'",
        "output_config.effort: Input should be 'low' or 'high'",
        "This model's maximum context length is 8192 tokens: 9000 in the messages, 40 in the response_format schemas",
    ] {
        let project = Project::on(PLAIN, "");
        project.replies([bad_request(message), says(OK)]);

        project.keyed("run flow").exits(1).tells(message);
        assert_eq!(schemas_sent(&project), [true]);
    }
}

#[test]
fn nothing_is_remembered_if_leaving_the_schema_out_did_not_help() {
    let project = Project::on(PLAIN, "concurrency: 1");
    project.write("lines.jsonl", "{}\n{}\n");
    project.replies([
        bad_request("The body does not fit the schema"),
        bad_request("still not"),
        says(OK),
    ]);

    project.keyed("run flow --batch lines.jsonl").exits(1);
    assert_eq!(schemas_sent(&project), [true, false, true]);
}

#[test]
fn a_repair_goes_through_where_a_schema_may_not_stand_beside_tools() {
    let project = Project::on(PLAIN, "");
    project.skill("required_capabilities: [lookup]");
    project.replies([
        says("no JSON"),
        bad_request("json mode cannot be combined with tool/function calling"),
        says(OK),
    ]);

    project.keyed("run flow").exits(0);
    assert_eq!(schemas_sent(&project), [false, true, false]);
}

#[test]
fn claude_behind_a_router_is_sent_its_own_dialect() {
    let project = Project::on(PLAIN, "model: anthropic/claude-sonnet-5.5");
    project.answering_in(
        "{type: object, required: [n], properties: {n: {type: integer, minimum: 1}}}",
    );
    project.replies([says(r#"{"n": 2}"#)]);

    project.keyed("run flow").exits(0);
    let sent =
        &project.model.requests()[0]["response_format"]["json_schema"]["schema"]["properties"]["n"];
    assert_eq!(sent["type"], "integer");
    assert!(sent.get("minimum").is_none());
}

#[test]
fn a_generation_that_groq_refuses_is_repaired_even_under_a_budget() {
    let failed = |code: &str| json!({"type": "invalid_request_error", "code": code, "message": "It did not match the schema.", "failed_generation": "<function=lookup"});
    for refusal in [
        error(400, failed("tool_use_failed")),
        error(400, failed("json_validate_failed")),
        stream(&[json!({"error": failed("tool_use_failed")})]),
    ] {
        let project = Project::on(PLAIN, "retries: 0, price: {input: 1, output: 1}");
        project.write(
            "workflows/flow.yaml",
            format!("{FLOW}\nbudget: {{usd: 1, tokens: 100000}}"),
        );
        project.replies([refusal.clone(), says(OK)]);
        assert_eq!(project.run()["status"], "succeeded");
        assert_eq!(schemas_sent(&project), [true, true]);

        project.replies([refusal]);
        assert_eq!(project.run()["error"]["kind"], "invalid_output");
    }
}

#[test]
fn a_temperature_reaches_claude_under_the_version_that_allows_one() {
    let project = Project::on(CLAUDE, "temperature: 0.5");
    project.replies([
        CLAUDE.reply(Turn::Says(OK)),
        bad_request("`temperature` is deprecated for this model."),
    ]);

    project.keyed("run flow").exits(0);
    assert_eq!(project.model.requests()[0]["temperature"], 0.5);
    assert_eq!(
        project.model.received()[0].headers["anthropic-version"],
        "2023-06-01"
    );
    project.keyed("run flow").exits(1).tells("leave it out");
}
