//! Servers that refuse a schema, a temperature or the model's own tool call.

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{CLAUDE, GEMINI, OPENAI, bad_request, error, streaming};
use crate::gateways::wire::{Turn, Wire, stream};
use crate::gateways::{CHAT_COMPLETIONS, VALID_ANSWER};
use crate::support::{ECHO_HI, Project, mentions, says};

const THREE_IN_TURN: &str = indoc! {"
    steps:
      a:
        skill: echo
        for_each: [1, 2, 3]
        concurrency: 1
        with: {text: hi}
"};

fn has_schema(request: &Value) -> bool {
    mentions(request, "json_schema") || mentions(request, "responseMimeType")
}

/// Returns whether each request so far had an output schema.
fn schemas_sent(project: &Project) -> Vec<bool> {
    project.model.requests().iter().map(has_schema).collect()
}

/// Asserts that after this refusal of a schema, no later request has one.
#[track_caller]
fn assert_schema_dropped(wire: Wire, refusal: ResponseTemplate) {
    let project = Project::with_model(wire, "retries: 0");
    project.write_workflow("flow", THREE_IN_TURN);
    project.model.answer(move |request| {
        if has_schema(request) {
            refusal.clone()
        } else {
            wire.reply(Turn::Says(VALID_ANSWER))
        }
    });

    project.cli_with_key("run flow").exits(0);

    assert_eq!(
        schemas_sent(&project),
        [true, false, false, false],
        "{wire:?}"
    );
}

#[test]
fn a_refused_schema_is_left_out_and_that_is_remembered() {
    let unavailable = "This response_format type is unavailable now";
    assert_schema_dropped(CHAT_COMPLETIONS, bad_request(unavailable));

    let no_endpoint = "No endpoints found that can handle the requested parameters.";
    assert_schema_dropped(
        CHAT_COMPLETIONS,
        error(404, json!({"message": no_endpoint})),
    );

    let relayed = json!({
        "code": 400,
        "message": "Provider returned error",
        "metadata": {"raw": "output_config.format.schema: property 'minimum' is not supported"},
    });
    assert_schema_dropped(CHAT_COMPLETIONS, error(200, relayed));

    let too_large = "The compiled grammar is too large. \
                     Simplify your tool schemas or reduce the number of strict tools.";
    assert_schema_dropped(CLAUDE, bad_request(too_large));

    let too_many_states =
        "The specified schema produces a constraint that has too many states for serving.";
    assert_schema_dropped(GEMINI, bad_request(too_many_states));

    let invalid_format = json!({"message": "Invalid value.", "param": "text.format.type"});
    assert_schema_dropped(streaming(OPENAI), error(400, invalid_format));
}

#[test]
fn one_schema_that_is_too_large_does_not_cost_the_others_theirs() {
    let project = Project::with_model(CLAUDE, "");
    project.unpack(indoc! {"
        ==> skills/other/instructions.md
        Echo.
        ==> skills/other/skill.yaml
        id: other
        version: 1.0.0
        input_schema: {type: object}
        output_schema:
          type: object
          properties:
            text: {type: string}
        ==> workflows/flow.yaml
        steps:
          a:
            skill: echo
            with: {text: hi}
          b:
            skill: other
            with:
              after: ${{ steps.a.output.text }}
    "});
    project.script_replies([
        bad_request("Schema is too complex for compilation."),
        CLAUDE.reply(Turn::Says(VALID_ANSWER)),
    ]);

    project.cli_with_key("run flow").exits(0);

    assert_eq!(schemas_sent(&project), [true, false, true]);
}

#[test]
fn a_refusal_of_something_else_is_not_taken_for_one_of_the_schema() {
    for message in [
        "Unsupported parameter: 'seed'",
        "tools.0.custom.input_schema: JSON schema is invalid",
        "Invalid schema for function 'lookup'",
        "output_config.effort: Input should be 'low' or 'high'",
        "This model's maximum context length is 8192 tokens: \
         9000 in the messages, 40 in the response_format schemas",
    ] {
        let project = Project::with_model(CHAT_COMPLETIONS, "");
        project.script_replies([bad_request(message), says(VALID_ANSWER)]);

        project.cli_with_key("run flow").exits(1).prints(message);

        assert_eq!(schemas_sent(&project), [true]);
    }
}

#[test]
fn nothing_is_remembered_if_leaving_the_schema_out_did_not_help() {
    let project = Project::with_model(CHAT_COMPLETIONS, "concurrency: 1");
    project.write("lines.jsonl", "{}\n{}\n");
    project.script_replies([
        bad_request("The body does not fit the schema"),
        bad_request("still not"),
        says(VALID_ANSWER),
    ]);

    project
        .cli_with_key("run flow --batch lines.jsonl")
        .exits(1);

    assert_eq!(schemas_sent(&project), [true, false, true]);
}

#[test]
fn a_repair_succeeds_where_a_schema_cannot_be_combined_with_tools() {
    let project = Project::with_model(CHAT_COMPLETIONS, "");
    project.write_skill("required_capabilities: [lookup]");
    project.script_replies([
        says("no JSON"),
        bad_request("json mode cannot be combined with tool/function calling"),
        says(VALID_ANSWER),
    ]);

    project.cli_with_key("run flow").exits(0);

    assert_eq!(schemas_sent(&project), [false, true, false]);
}

#[test]
fn claude_behind_a_router_is_sent_its_own_dialect() {
    let project = Project::with_model(CHAT_COMPLETIONS, "model: anthropic/claude-sonnet-5.5");
    let output_schema = json!({
        "type": "object",
        "required": ["n"],
        "properties": {"n": {"type": "integer", "minimum": 1}},
    });
    project.set_output_schema(&output_schema.to_string());
    project.script_replies([says(r#"{"n": 2}"#)]);

    project.cli_with_key("run flow").exits(0);

    let request = &project.model.requests()[0];
    let property = &request["response_format"]["json_schema"]["schema"]["properties"]["n"];
    assert_eq!(property["type"], "integer");
    assert_eq!(property.get("minimum"), None);
}

#[test]
fn a_generation_that_groq_refuses_is_repaired_even_under_a_budget() {
    let failed_generation = |code: &str| {
        json!({
            "type": "invalid_request_error",
            "code": code,
            "message": "It did not match the schema.",
            "failed_generation": "<function=lookup",
        })
    };
    let with_budget = formatdoc! {"
        {ECHO_HI}
        budget:
          usd: 1
          tokens: 100000
    "};

    for refusal in [
        error(400, failed_generation("tool_use_failed")),
        error(400, failed_generation("json_validate_failed")),
        stream(&[json!({"error": failed_generation("tool_use_failed")})]),
    ] {
        let project =
            Project::with_model(CHAT_COMPLETIONS, "retries: 0, price: {input: 1, output: 1}");
        project.write_workflow("flow", &with_budget);

        project.script_replies([refusal.clone(), says(VALID_ANSWER)]);
        assert_eq!(project.run_flow()["status"], "succeeded");
        assert_eq!(schemas_sent(&project), [true, true]);

        project.script_replies([refusal]);
        assert_eq!(project.run_flow()["error"]["kind"], "invalid_output");
    }
}

#[test]
fn a_temperature_reaches_claude_under_the_api_version_that_allows_one() {
    let project = Project::with_model(CLAUDE, "temperature: 0.5");

    project.script_replies([CLAUDE.reply(Turn::Says(VALID_ANSWER))]);
    project.cli_with_key("run flow").exits(0);
    assert_eq!(project.model.requests()[0]["temperature"], 0.5);
    assert_eq!(
        project.model.received()[0].headers["anthropic-version"],
        "2023-06-01"
    );

    project.script_replies([bad_request("`temperature` is deprecated for this model.")]);
    project
        .cli_with_key("run flow")
        .exits(1)
        .prints("remove that setting");
}
