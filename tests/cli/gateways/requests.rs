//! What each provider is sent, and what a request costs.

use indoc::indoc;
use serde_json::{Value, json};
use wiremock::{Request, ResponseTemplate};

use super::wire::{Turn, Wire};
use super::{ANTHROPIC, CHAT_COMPLETIONS, FLOW, GEMINI, KEY, OPENAI, USES_LOOKUP, VALID_ANSWER};
use crate::support::{Project, assert_lacks, run_to_end, says, string};

/// The keys of a skill with a tool, a context file and an example.
const RICH_SKILL: &str = indoc! {"
    required_capabilities: [lookup]
    context:
      guide: {file: instructions.md}
    examples:
      - input: {text: a}
        output: {text: b}
"};

/// Runs a skill with these keys on a model with these keys, and returns the model's request.
fn request_sent(wire: Wire, model_keys: &str, skill_keys: &str) -> Request {
    let project = Project::with_model(wire, model_keys);
    project.write_skill(skill_keys);
    project.script_turns(wire, &[Turn::Says(VALID_ANSWER)]);

    project.cli_with_key("run flow").exits(0);

    project.model.received().remove(0)
}

/// Like [`request_sent`], but returns only the body.
fn body_sent(wire: Wire, model_keys: &str, skill_keys: &str) -> Value {
    request_sent(wire, model_keys, skill_keys)
        .body_json()
        .unwrap()
}

#[test]
fn a_request_holds_only_what_is_configured() {
    let model_keys =
        "max_tokens: 50, headers: {X-Title: ours}, extra_body: {seed: 1, response_format: null}";

    let request = request_sent(CHAT_COMPLETIONS, model_keys, "");

    let body: Value = request.body_json().unwrap();
    let fields: Vec<_> = body.as_object().unwrap().keys().collect();
    assert_eq!(fields, ["model", "messages", "max_tokens", "seed"]);
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(request.headers["x-title"], "ours");
}

#[test]
fn the_field_for_the_token_limit_can_be_chosen() {
    let model_keys = "max_tokens: 5, max_tokens_field: max_completion_tokens";

    let body = body_sent(CHAT_COMPLETIONS, model_keys, "");

    assert_eq!(body["max_completion_tokens"], 5);
}

#[test]
fn a_model_without_structured_output_gets_no_response_format() {
    let body = body_sent(CHAT_COMPLETIONS, "features: []", "");

    assert_eq!(body.get("response_format"), None);
}

#[test]
fn gemini_gets_its_model_in_the_url_and_its_key_in_a_header() {
    let request = request_sent(Wire::streamed("gemini"), "model: models/stub", "");

    let url = request.url.as_str();
    assert!(
        url.ends_with("/v1/models/stub:streamGenerateContent?alt=sse"),
        "{url}"
    );
    assert_eq!(request.headers["x-goog-api-key"], KEY);
}

#[test]
fn azure_is_recognized_by_its_url() {
    let project = Project::with_workflow(FLOW);
    let origin = project.model.url();
    let path = "/openai/deployments/ours/chat/completions?api-version=1";
    project.configure_models(&format!(
        "default: {{provider: openai_compatible, model: m, base_url: '{origin}{path}', \
         api_key_env: KEY, max_tokens: 9}}"
    ));

    project.cli_with_key("run flow").exits(0);

    let request = &project.model.received()[0];
    assert!(request.url.as_str().ends_with(path), "{}", request.url);
    assert_eq!(request.headers["api-key"], KEY);
    assert!(!request.headers.contains_key("authorization"));
    let body = &project.model.requests()[0];
    assert_eq!(body["max_completion_tokens"], 9);
    assert_eq!(body["response_format"]["json_schema"]["strict"], true);
}

#[test]
fn a_schema_is_sent_beside_tools_only_where_it_does_not_suppress_them() {
    let is_schema_sent = |wire, model_keys| {
        let body = body_sent(wire, model_keys, USES_LOOKUP).to_string();
        body.contains("json_schema") || body.contains("responseJsonSchema")
    };

    assert!(!is_schema_sent(CHAT_COMPLETIONS, ""));
    assert!(is_schema_sent(CHAT_COMPLETIONS, "schema_with_tools: true"));
    assert!(!is_schema_sent(GEMINI, "model: gemini-2.5-pro"));
    assert!(is_schema_sent(GEMINI, "model: gemini-3.8-flash"));
}

#[test]
fn the_nulls_that_strict_mode_adds_are_removed_from_answers_and_arguments() {
    let project = Project::with_model(OPENAI, "");
    let schema =
        "{type: object, properties: {gone: {type: string}, kept: {type: [string, 'null']}}}";
    project.set_output_schema(&format!("{schema}\n{USES_LOOKUP}"));
    let turns = [
        Turn::Calls(&[r#"{"id": "a", "hint": null}"#]),
        Turn::Says(r#"{"gone": null, "kept": null}"#),
    ];
    project.script_turns(OPENAI, &turns);

    let run = project.run_flow();

    assert_eq!(run["steps"]["a"]["output"], json!({"kept": null}));
    assert_eq!(
        project.first_decision()["calls"][0]["result"],
        json!({"id": "a"})
    );
    let strict_schema = &project.model.requests()[0]["text"]["format"]["schema"];
    assert_eq!(strict_schema["required"], json!(["gone", "kept"]));
}

#[test]
fn a_tool_is_not_strict_where_that_would_turn_a_missing_argument_into_null() {
    let project = Project::with_model(OPENAI, "");
    project.edit(
        "stipule.yaml",
        "hint: {type: string}",
        "hint: {type: [string, 'null']}",
    );
    project.write_skill(USES_LOOKUP);
    project.script_turns(OPENAI, &[Turn::Says(VALID_ANSWER)]);

    project.cli_with_key("run flow").exits(0);

    let tool = &project.model.requests()[0]["tools"][0];
    assert_eq!(tool["strict"], false);
    assert_eq!(tool["parameters"]["required"], json!(["id"]));
}

#[test]
fn a_key_in_the_url_is_not_shown_when_it_is_echoed() {
    let project = Project::with_workflow(FLOW);
    let origin = project.model.url();
    let path = format!("/v1?key={KEY}");
    project.configure_models(&format!(
        "default: {{provider: openai_compatible, model: m, base_url: '{origin}{path}'}}"
    ));
    project.script_replies([
        ResponseTemplate::new(404).set_body_string(format!("Cannot POST {path}"))
    ]);

    project.cli("run flow").exits(1).prints("?key=[redacted]");
}

#[test]
fn what_never_changes_comes_first_and_is_marked_for_anthropics_prompt_cache() {
    let body = body_sent(ANTHROPIC, "", RICH_SKILL);

    // The first two messages are the example.
    let context = &body["messages"][2]["content"][0];
    let input = &body["messages"][2]["content"][1];
    assert_eq!(body["system"][0]["cache_control"]["type"], "ephemeral");
    assert_eq!(context["cache_control"]["type"], "ephemeral");
    assert_eq!(input["cache_control"]["type"], "ephemeral");
    assert!(string(&context["text"]).starts_with("# guide"));
    assert_lacks(&context.to_string(), r#"hi\""#);
}

#[test]
fn only_the_newer_models_of_openai_get_breakpoints_for_the_prompt_cache() {
    let breakpoints = |model_keys| {
        let body = body_sent(OPENAI, model_keys, RICH_SKILL).to_string();
        body.matches("breakpoint").count()
    };

    assert_eq!(breakpoints("model: gpt-5.5"), 0);
    assert_eq!(breakpoints("model: gpt-5.6"), 2);
    assert_eq!(breakpoints("model: gpt-6-luna"), 2);
}

#[test]
fn a_token_limit_too_high_for_a_plain_request_makes_anthropic_stream() {
    let wire = Wire::streamed("anthropic");
    let project = Project::with_model(wire, "max_tokens: 30000");
    project.edit("stipule.yaml", "stream: true,", "");
    project.script_turns(wire, &[Turn::Says(VALID_ANSWER)]);

    project.cli_with_key("run flow").exits(0);

    assert_eq!(project.model.requests()[0]["stream"], true);
}

/// Returns the cost of a run whose model has these keys, and replies with this body.
fn cost_of(wire: Wire, model_keys: &str, body: &Value) -> Value {
    let project = Project::with_model(wire, model_keys);
    project.script_replies([ResponseTemplate::new(200).set_body_json(body)]);
    project.run_flow()["usage"]["cost_usd"].clone()
}

#[test]
fn a_write_to_anthropics_hourly_cache_costs_more_than_a_usual_one() {
    let mut body = ANTHROPIC.body(Turn::Says(VALID_ANSWER));
    body["usage"] = json!({
        "input_tokens": 0,
        "output_tokens": 0,
        "cache_creation_input_tokens": 8,
        "cache_creation": {"ephemeral_1h_input_tokens": 4},
    });

    let cost = cost_of(ANTHROPIC, "price: {input: 1, output: 0}", &body);

    assert_eq!(cost, (4.0 * 1.25 + 4.0 * 2.0) / 1e6);
}

#[test]
fn cache_writes_long_prompts_and_a_providers_own_charge_are_costed() {
    let body = json!({
        "choices": [{"message": {"content": VALID_ANSWER}}],
        "usage": {
            "prompt_tokens": 100,
            "completion_tokens": 0,
            "cost": 0.5,
            "prompt_tokens_details": {"cache_write_tokens": 80},
        },
    });
    let flat_price = "price: {input: 1, output: 1}";
    let tiered_price = "price: {input: 1, output: 1, \
                        long_prompt: {above: 99, input: 2, output: 2, cache_write: 3}}";

    assert_eq!(cost_of(CHAT_COMPLETIONS, "", &body), 0.5);
    assert_eq!(cost_of(CHAT_COMPLETIONS, flat_price, &body), 120.0 / 1e6);
    assert_eq!(cost_of(CHAT_COMPLETIONS, tiered_price, &body), 280.0 / 1e6);
}

#[test]
fn a_provider_can_be_named_on_the_command_line_and_its_usual_key_is_asked_for() {
    let project = Project::with_workflow(FLOW);
    project.script_replies([says(VALID_ANSWER)]);

    let mut without_key = project.command("run flow --model anthropic/claude");
    without_key
        .env_remove("ANTHROPIC_API_KEY")
        .env("ANTHROPIC_BASE_URL", project.model.url());
    run_to_end(&mut without_key, "")
        .exits(2)
        .prints("`ANTHROPIC_API_KEY`");

    project
        .cli("run flow --model openai_compatible/other")
        .exits(0);
    assert_eq!(project.model.requests()[0]["model"], "other");
}

/// Returns three request bodies of one conversation with this model.
///
/// The model is the fallback of another, so that one turn of calls in the history is that other
/// model's, and one is its own.
fn bodies_of_a_conversation(wire: Wire, model: &str) -> Vec<Value> {
    // Anthropic's SDK has the types of the current version, which has no temperature.
    let temperature = if wire.provider == "anthropic" {
        ""
    } else {
        "temperature: 0.5"
    };
    let project = Project::with_workflow(FLOW);
    let default = project.model_entry(CHAT_COMPLETIONS, "retries: 0, fallback: tested");
    let tested = project.model_entry(
        wire,
        &format!("model: {model}, max_tokens: 99, {temperature}"),
    );
    project.configure_models(&format!("default: {default}, tested: {tested}"));
    project.write_skill(RICH_SKILL);

    // The default model takes two turns, and is then unavailable before each of the others.
    let two_calls = Turn::Calls(&[r#"{"id": "a"}"#, r#"{"id": 2}"#]);
    let mut replies = vec![says(""), CHAT_COMPLETIONS.reply(two_calls)];
    for turn in [two_calls, Turn::Says(""), Turn::Says(VALID_ANSWER)] {
        replies.push(ResponseTemplate::new(503));
        replies.push(wire.reply(turn));
    }
    project.script_replies(replies);

    project.cli_with_key("run flow").exits(0);

    project
        .model
        .requests()
        .into_iter()
        .skip(3)
        .step_by(2)
        .collect()
}

#[test]
#[ignore = "needs Python with the openai, anthropic and google-genai packages"]
fn bodies_fit_the_types_of_the_official_sdks() {
    let mut lines = String::new();
    for wire in Wire::all() {
        for model in ["gpt-5.5", "gpt-6-luna"] {
            for body in bodies_of_a_conversation(wire, model) {
                lines += &format!("{}\n", json!({"provider": wire.provider, "body": body}));
            }
        }
    }
    let project = Project::empty();
    let validator = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdk_types.py");

    let outcome = run_to_end(project.program("python3").arg(validator), &lines);

    outcome.exits(0).prints("48 bodies fit");
}
