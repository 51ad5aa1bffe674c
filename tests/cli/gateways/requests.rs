//! What each provider is sent.

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::wire::{Turn, Wire};
use super::{FLOW, KEY, OK, PLAIN};
use crate::support::{Project, finish, says};

const RICH_SKILL: &str =
    "required_capabilities: [lookup]\ncontext: {guide: {file: instructions.md}}
examples: [{input: {text: a}, output: {text: b}}]";

fn sent(wire: Wire, settings: &str, skill: &str) -> wiremock::Request {
    let project = Project::on(wire, settings);
    project.skill(skill);
    project.script(wire, &[Turn::Says(OK)]);
    project.keyed("run flow").exits(0);
    project.model.received().remove(0)
}

fn body(request: &wiremock::Request) -> Value {
    request.body_json().unwrap()
}

#[test]
fn a_request_holds_only_what_is_configured() {
    let request = sent(
        PLAIN,
        "max_tokens: 50, headers: {X-Title: ours}, extra_body: {seed: 1, response_format: null}",
        "",
    );
    let names: Vec<_> = body(&request)
        .as_object()
        .unwrap()
        .keys()
        .cloned()
        .collect();
    assert_eq!(names, ["model", "messages", "max_tokens", "seed"]);
    assert_eq!(
        [
            &request.headers["authorization"],
            &request.headers["x-title"]
        ],
        [&format!("Bearer {KEY}"), "ours"]
    );
    assert_eq!(
        body(&sent(
            PLAIN,
            "max_tokens: 5, max_tokens_field: max_completion_tokens",
            ""
        ))["max_completion_tokens"],
        5
    );
    assert!(
        body(&sent(PLAIN, "features: []", ""))
            .get("response_format")
            .is_none()
    );
    let streamed = sent(
        Wire {
            provider: "gemini",
            streams: true,
        },
        "model: models/stub",
        "",
    );
    assert!(
        streamed
            .url
            .as_str()
            .ends_with("/v1/models/stub:streamGenerateContent?alt=sse")
    );
    assert_eq!(streamed.headers["x-goog-api-key"], KEY);
}

#[test]
fn azure_is_known_by_its_address() {
    let project = Project::with(FLOW);
    let address = format!(
        "{}/openai/deployments/ours/chat/completions?api-version=1",
        project.model.url()
    );
    project.models(&format!(
        "default: {{provider: openai_compatible, model: m, base_url: '{address}', api_key_env: KEY, max_tokens: 9}}"
    ));
    project.keyed("run flow").exits(0);
    let request = project.model.received().remove(0);
    assert!(
        request
            .url
            .as_str()
            .ends_with("/openai/deployments/ours/chat/completions?api-version=1")
    );
    assert!(request.headers["api-key"] == KEY && !request.headers.contains_key("authorization"));
    assert_eq!(
        [
            &body(&request)["max_completion_tokens"],
            &body(&request)["response_format"]["json_schema"]["strict"]
        ],
        [&json!(9), &json!(true)]
    );
}

#[test]
fn a_schema_goes_beside_tools_only_where_it_does_not_suppress_them() {
    let has_schema = |wire, settings| {
        let text = body(&sent(wire, settings, "required_capabilities: [lookup]")).to_string();
        text.contains("json_schema") || text.contains("responseJsonSchema")
    };
    let gemini = Wire {
        provider: "gemini",
        streams: false,
    };
    assert!(!has_schema(PLAIN, "") && has_schema(PLAIN, "schema_with_tools: true"));
    assert!(
        !has_schema(gemini, "model: gemini-2.5-pro")
            && has_schema(gemini, "model: gemini-3.8-flash")
    );
}

#[test]
fn strict_modes_nulls_are_taken_out_of_answers_and_arguments() {
    let wire = Wire {
        provider: "openai",
        streams: false,
    };
    let project = Project::on(wire, "");
    project.answering_in("{type: object, properties: {gone: {type: string}, kept: {type: [string, 'null']}}}\nrequired_capabilities: [lookup]");
    project.script(
        wire,
        &[
            Turn::Calls(&[r#"{"id": "a", "hint": null}"#]),
            Turn::Says(r#"{"gone": null, "kept": null}"#),
        ],
    );
    assert_eq!(project.run()["steps"]["a"]["output"], json!({"kept": null}));
    assert_eq!(project.decision()["calls"][0]["result"], json!({"id": "a"}));
    assert_eq!(
        project.model.requests()[0]["text"]["format"]["schema"]["required"],
        json!(["gone", "kept"])
    );
}

#[test]
fn a_tool_is_not_strict_where_that_would_turn_a_missing_argument_into_null() {
    let wire = Wire {
        provider: "openai",
        streams: false,
    };
    let project = Project::on(wire, "");
    let config = std::fs::read_to_string(project.root().join("stipule.yaml")).unwrap();
    project.write(
        "stipule.yaml",
        config.replace("hint: {type: string}", "hint: {type: [string, 'null']}"),
    );
    project.skill("required_capabilities: [lookup]");
    project.script(wire, &[Turn::Says(OK)]);
    project.keyed("run flow").exits(0);
    let tool = &project.model.requests()[0]["tools"][0];
    assert_eq!(
        [&tool["strict"], &tool["parameters"]["required"]],
        [&json!(false), &json!(["id"])]
    );
}

#[test]
fn a_key_in_the_address_is_not_shown_when_it_is_echoed() {
    let project = Project::with(FLOW);
    project.models(&format!(
        "default: {{provider: openai_compatible, model: m, base_url: '{}/v1?key={KEY}'}}",
        project.model.url()
    ));
    project.replies([
        ResponseTemplate::new(404).set_body_string(format!("Cannot POST /v1?key={KEY}"))
    ]);
    project.cli("run flow").exits(1).tells("?key=[redacted]");
}

#[test]
fn what_never_changes_comes_first_and_is_marked_for_the_prompt_cache() {
    let claude = body(&sent(
        Wire {
            provider: "anthropic",
            streams: false,
        },
        "",
        RICH_SKILL,
    ));
    let question = &claude["messages"][2]["content"];
    assert!(
        [&claude["system"][0], &question[0], &question[1]]
            .iter()
            .all(|block| block["cache_control"]["type"] == "ephemeral")
    );
    assert!(
        question[0]["text"].as_str().unwrap().starts_with("# guide")
            && !question[0].to_string().contains("hi\\\"")
    );
    let marks = |model| {
        body(&sent(
            Wire {
                provider: "openai",
                streams: false,
            },
            model,
            RICH_SKILL,
        ))
        .to_string()
        .matches("breakpoint")
        .count()
    };
    assert_eq!(
        ["model: gpt-5.5", "model: gpt-5.6", "model: gpt-6-luna"].map(marks),
        [0, 2, 2]
    );
}

#[test]
fn a_limit_too_high_for_a_plain_request_makes_anthropic_stream() {
    let (project, wire) = (
        Project::with(FLOW),
        Wire {
            provider: "anthropic",
            streams: true,
        },
    );
    project.models(&format!(
        "default: {}",
        project
            .entry(wire, "max_tokens: 30000")
            .replace("stream: true,", "")
    ));
    project.script(wire, &[Turn::Says(OK)]);
    project.keyed("run flow").exits(0);
    assert_eq!(project.model.requests()[0]["stream"], true);
}

#[test]
fn cache_writes_long_prompts_and_a_providers_own_charge_are_costed() {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 0, "cost": 0.5, "prompt_tokens_details": {"cache_write_tokens": 80}});
    let reply = ResponseTemplate::new(200)
        .set_body_json(json!({"choices": [{"message": {"content": OK}}], "usage": usage}));
    let cost = |price: &str| {
        let project = Project::on(PLAIN, price);
        project.replies([reply.clone()]);
        project.run()["usage"]["cost_usd"].as_f64().unwrap()
    };
    let (project, wire) = (
        Project::with(FLOW),
        Wire {
            provider: "anthropic",
            streams: false,
        },
    );
    project.models(&format!(
        "default: {}",
        project.entry(wire, "price: {input: 1, output: 0}")
    ));
    let mut hourly = wire.forms(Turn::Says(OK)).0;
    hourly["usage"] = json!({"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 8, "cache_creation": {"ephemeral_1h_input_tokens": 4}});
    project.replies([ResponseTemplate::new(200).set_body_json(hourly)]);
    assert_eq!(
        project.run()["usage"]["cost_usd"],
        (4.0 * 1.25 + 4.0 * 2.0) / 1e6
    );
    assert_eq!(cost(""), 0.5);
    assert_eq!(cost("price: {input: 1, output: 1}"), 120.0 / 1e6);
    assert_eq!(
        cost(
            "price: {input: 1, output: 1, long_prompt: {above: 99, input: 2, output: 2, cache_write: 3}}"
        ),
        280.0 / 1e6
    );
}

#[test]
fn a_provider_can_be_named_on_the_command_line_and_its_usual_key_is_asked_for() {
    let project = Project::with(FLOW);
    project.replies([says(OK)]);
    let mut command = project.command("run flow --model anthropic/claude");
    command
        .env_remove("ANTHROPIC_API_KEY")
        .env("ANTHROPIC_BASE_URL", project.model.url());
    finish(&mut command, "")
        .exits(2)
        .tells("`ANTHROPIC_API_KEY`");
    project
        .cli("run flow --model openai_compatible/other")
        .exits(0);
    assert_eq!(project.model.requests()[0]["model"], "other");
}

#[test]
#[ignore = "needs Python with the openai, anthropic and google-genai packages"]
fn bodies_fit_the_types_of_the_makers_own_sdks() {
    let mut bodies = String::new();
    for (wire, model) in Wire::all().flat_map(|wire| [(wire, "gpt-5.5"), (wire, "gpt-6-luna")]) {
        // Anthropic's SDK has the types of the current version, which has no temperature.
        let temperature = if wire.provider == "anthropic" {
            ""
        } else {
            "temperature: 0.5"
        };
        let project = Project::with(FLOW);
        let first = project.entry(PLAIN, "retries: 0, fallback: tested");
        project.models(&format!(
            "default: {first}, tested: {}",
            project.entry(
                wire,
                &format!("model: {model}, max_tokens: 99, {temperature}")
            )
        ));
        project.skill(RICH_SKILL);
        // One turn of calls is another model's, and one its own.
        let calls = Turn::Calls(&[r#"{"id": "a"}"#, r#"{"id": 2}"#]);
        let own = [calls, Turn::Says(""), Turn::Says(OK)]
            .map(|turn| [ResponseTemplate::new(503), wire.reply(turn)]);
        project.replies(
            [says(""), PLAIN.reply(calls)]
                .into_iter()
                .chain(own.into_iter().flatten()),
        );
        project.keyed("run flow").exits(0);
        let tested = project.model.requests().into_iter().skip(3).step_by(2);
        bodies.extend(
            tested.map(|body| format!("{}\n", json!({"provider": wire.provider, "body": body}))),
        );
    }
    let project = Project::empty();
    let mut python = project.program("python3");
    finish(
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdk_types.py")),
        &bodies,
    )
    .exits(0)
    .tells("48 bodies fit");
}
