//! The attributes that Phoenix and Langfuse read. `tests/phoenix_viewer.py` tries a real Phoenix.

use indoc::indoc;
use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::{Value, json};
use url::Url;
use wiremock::ResponseTemplate;

use super::{CAPTURE_CONTENT, JSON_PROTOCOL, Traced, WORKFLOW_SPAN, attribute};
use crate::support::{array, assert_lacks, string};

/// Parses an attribute that holds JSON as a string.
fn json_attribute(span: &Span, key: &str) -> Value {
    serde_json::from_str(string(&attribute(span, key))).unwrap()
}

#[test]
fn a_turn_has_its_cost_and_its_cached_tokens() {
    let traced = Traced::new();
    let price = "price: {input: 1000, output: 2000, cache_read: 100, cache_write: 1000}";
    traced.project.edit("stipule.yaml", "retries: 0", price);
    traced.project.model.answer(|_| {
        ResponseTemplate::new(200).set_body_json(json!({
            "choices": [{"message": {"content": r#"{"text": "hi"}"#}, "finish_reason": "stop"}],
            "usage": {
                "prompt_tokens": 1000,
                "completion_tokens": 100,
                "prompt_tokens_details": {"cached_tokens": 500, "cache_write_tokens": 300},
                "completion_tokens_details": {"reasoning_tokens": 40},
            },
        }))
    });

    traced.cli("run flow").exits(3);

    let turn = &traced.spans_named("chat stub")[0];
    assert_eq!(attribute(turn, "gen_ai.usage.cache_read.input_tokens"), 500);
    assert_eq!(
        attribute(turn, "gen_ai.usage.cache_creation.input_tokens"),
        300
    );
    assert_eq!(attribute(turn, "gen_ai.usage.cost"), 0.75);
    assert_eq!(attribute(turn, "llm.cost.total"), 0.75);
    assert_eq!(
        json_attribute(turn, "langfuse.observation.cost_details"),
        json!({"total": 0.75})
    );
    assert_eq!(
        json_attribute(turn, "langfuse.observation.usage_details"),
        json!({
            "input": 200,
            "input_cache_read": 500,
            "input_cache_creation": 300,
            "output": 60,
            "output_reasoning_tokens": 40,
        })
    );

    // A viewer adds costs up, so no span around the turn has one.
    let mut with_cost = traced.spans();
    with_cost.retain(|span| !attribute(span, "gen_ai.usage.cost").is_null());
    assert_eq!(with_cost.len(), 1);
}

#[test]
fn a_turn_has_its_address_without_credentials_also_after_a_resume() {
    let traced = Traced::new();
    let url = traced.project.model.url();
    let with_login = url.replace("//", "//hidden-user:hidden-password@");
    let with_secrets = format!("{with_login}/v1?key=hidden-key");
    traced
        .project
        .edit("stipule.yaml", &format!("{url}/v1"), &with_secrets);
    let workflow = indoc! {"
        steps:
          before:
            skill: echo
            with: {text: a}
          gate:
            approval: Fine?
            needs: [before]
          after:
            skill: echo
            with: {text: b}
            needs: [gate]
    "};
    traced.project.write_workflow("flow", workflow);

    for command in ["run flow", "run flow --model openai_compatible/other"] {
        traced.cli(command).exits(3);
        traced.cli("approve last").exits(0);
    }

    let port = Url::parse(&url).unwrap().port().unwrap();
    let mut turns = traced.spans();
    turns.retain(|span| span.name.starts_with("chat "));
    assert_eq!(turns.len(), 8);
    for turn in &turns {
        assert_eq!(attribute(turn, "server.address"), "127.0.0.1");
        assert_eq!(attribute(turn, "server.port"), port);
        assert_eq!(attribute(turn, "gen_ai.usage.cost"), Value::Null);
    }
    assert_lacks(&traced.exported_text(), "hidden");
}

#[test]
fn a_root_span_has_the_input_and_output_only_if_content_is_captured() {
    let traced = Traced::new();
    let workflow = indoc! {"
        steps:
          a: {value: 1}
        output:
          said: ${{ input.text }}
    "};
    traced.project.write_workflow("flow", workflow);
    let command = "run flow --set text=private";

    traced.cli(command).exits(0);
    assert_lacks(&traced.exported_text(), "private");

    traced.cli_with_env(command, &[CAPTURE_CONTENT]).exits(0);
    let root = traced.spans_named(WORKFLOW_SPAN).pop().unwrap();
    assert_eq!(
        json_attribute(&root, "input.value"),
        json!({"text": "private"})
    );
    assert_eq!(
        json_attribute(&root, "output.value"),
        json!({"said": "private"})
    );
}

/// Returns the values that a resource attribute has had in the JSON exports, without repeats.
fn resource_values(traced: &Traced, key: &str) -> Vec<Value> {
    let mut values = Vec::new();
    for request in traced.collector.requests() {
        let attributes = array(&request["resourceSpans"][0]["resource"]["attributes"]);
        if let Some(found) = attributes.iter().find(|attribute| attribute["key"] == key) {
            values.push(found["value"]["stringValue"].clone());
        }
    }
    values.dedup();
    values
}

#[test]
fn resource_attributes_are_percent_decoded() {
    let traced = Traced::new();
    let encoded = (
        "OTEL_RESOURCE_ATTRIBUTES",
        "service.name=help%20desk, team=M%C3%BCller%2C%20S%C3%B6hne+Co,rate=5%",
    );
    let service_name = ("OTEL_SERVICE_NAME", "Desk");
    let similar_key = ("OTEL_RESOURCE_ATTRIBUTES", "peer.service.name=other");

    traced
        .cli_with_env("run flow", &[JSON_PROTOCOL, encoded])
        .exits(3);
    traced
        .cli_with_env("run flow", &[JSON_PROTOCOL, encoded, service_name])
        .exits(3);
    traced
        .cli_with_env("run flow", &[JSON_PROTOCOL, similar_key])
        .exits(3);

    assert_eq!(
        resource_values(&traced, "service.name"),
        ["help desk", "Desk", "stipule"]
    );
    assert_eq!(resource_values(&traced, "team"), ["Müller, Söhne+Co"]);
    assert_eq!(resource_values(&traced, "rate"), ["5%"]);
}
