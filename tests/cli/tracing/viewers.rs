//! The attributes that Phoenix and Langfuse read. `tests/phoenix_viewer.py` tries a real Phoenix.

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{Traced, attribute};

const CONTENT: (&str, &str) = (
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT",
    "SPAN_ONLY",
);

fn parsed(text: Value) -> Value {
    serde_json::from_str(text.as_str().unwrap()).unwrap()
}

#[test]
fn a_turn_has_its_cost_and_its_cached_tokens() {
    let traced = Traced::new();
    let price = "price: {input: 1000, output: 2000, cache_read: 100, cache_write: 1000}";
    traced.project.write(
        "stipule.yaml",
        traced
            .project
            .read("stipule.yaml")
            .replace("retries: 0", price),
    );
    traced.project.model.answer(|_| {
        let usage = json!({
            "prompt_tokens": 1000,
            "completion_tokens": 100,
            "prompt_tokens_details": {"cached_tokens": 500, "cache_write_tokens": 300},
            "completion_tokens_details": {"reasoning_tokens": 40},
        });
        let choice = json!({"message": {"content": r#"{"text": "hi"}"#}, "finish_reason": "stop"});
        ResponseTemplate::new(200).set_body_json(json!({"choices": [choice], "usage": usage}))
    });
    traced.cli("run flow", &[]).exits(3);

    let spans = traced.spans();
    let turn = spans.iter().find(|span| span.name == "chat stub").unwrap();
    assert_eq!(attribute(turn, "gen_ai.usage.cache_read.input_tokens"), 500);
    assert_eq!(
        attribute(turn, "gen_ai.usage.cache_creation.input_tokens"),
        300
    );
    assert_eq!(attribute(turn, "gen_ai.usage.cost"), 0.75);
    assert_eq!(attribute(turn, "llm.cost.total"), 0.75);
    assert_eq!(
        parsed(attribute(turn, "langfuse.observation.cost_details")),
        json!({"total": 0.75})
    );
    assert_eq!(
        parsed(attribute(turn, "langfuse.observation.usage_details")),
        json!({"input": 200, "input_cache_read": 500, "input_cache_creation": 300, "output": 60, "output_reasoning_tokens": 40})
    );

    // A viewer adds costs up, so no span around the turn has one.
    assert_eq!(
        spans
            .iter()
            .filter(|span| !attribute(span, "gen_ai.usage.cost").is_null())
            .count(),
        1
    );
}

#[test]
fn a_turn_has_its_address_without_credentials_also_after_a_resume() {
    let traced = Traced::new();
    let url = traced.project.model.url();
    let with_secrets = format!(
        "{}/v1?key=hidden-key",
        url.replace("//", "//hidden-user:hidden-password@")
    );
    traced.project.write(
        "stipule.yaml",
        traced
            .project
            .read("stipule.yaml")
            .replace(&format!("{url}/v1"), &with_secrets),
    );
    traced.project.write(
        "workflows/flow.yaml",
        "steps:
  before: {skill: echo, with: {text: a}}
  gate: {approval: Fine?, needs: [before]}
  after: {skill: echo, with: {text: b}, needs: [gate]}",
    );

    for options in ["", "--model openai_compatible/other"] {
        traced.cli(&format!("run flow {options}"), &[]).exits(3);
        traced.cli("approve last", &[]).exits(0);
    }

    let port: u16 = url.rsplit(':').next().unwrap().parse().unwrap();
    let spans = traced.spans();
    let turns: Vec<_> = spans
        .iter()
        .filter(|span| span.name.starts_with("chat "))
        .collect();
    assert_eq!(turns.len(), 8);
    for turn in turns {
        assert_eq!(attribute(turn, "server.address"), "127.0.0.1");
        assert_eq!(attribute(turn, "server.port"), port);
        assert_eq!(attribute(turn, "gen_ai.usage.cost"), Value::Null);
    }
    assert!(!traced.bytes().contains("hidden"));
}

#[test]
fn a_root_span_has_the_input_and_output_only_with_content() {
    let traced = Traced::new();
    traced.project.write(
        "workflows/flow.yaml",
        "steps: {a: {value: 1}}\noutput: {said: '${{ input.text }}'}",
    );
    traced.cli("run flow --set text=private", &[]).exits(0);
    assert!(!traced.bytes().contains("private"));

    traced
        .cli("run flow --set text=private", &[CONTENT])
        .exits(0);
    let root = traced
        .spans()
        .into_iter()
        .rfind(|span| span.name == "invoke_workflow flow")
        .unwrap();
    assert_eq!(
        parsed(attribute(&root, "input.value")),
        json!({"text": "private"})
    );
    assert_eq!(
        parsed(attribute(&root, "output.value")),
        json!({"said": "private"})
    );
}

#[test]
fn resource_attributes_are_percent_decoded() {
    let traced = Traced::new();
    let json = ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
    let pairs = (
        "OTEL_RESOURCE_ATTRIBUTES",
        "service.name=help%20desk, team=M%C3%BCller%2C%20S%C3%B6hne+Co,rate=5%",
    );
    traced.cli("run flow", &[json, pairs]).exits(3);
    traced
        .cli("run flow", &[json, pairs, ("OTEL_SERVICE_NAME", "Desk")])
        .exits(3);
    traced
        .cli(
            "run flow",
            &[
                json,
                ("OTEL_RESOURCE_ATTRIBUTES", "peer.service.name=other"),
            ],
        )
        .exits(3);

    let values = |key: &str| {
        let mut values = Vec::new();
        for request in traced.collector.requests() {
            let attributes = request["resourceSpans"][0]["resource"]["attributes"]
                .as_array()
                .unwrap();
            let found = attributes.iter().find(|attribute| attribute["key"] == key);
            values.extend(found.map(|attribute| attribute["value"]["stringValue"].clone()));
        }
        values.dedup();
        values
    };
    assert_eq!(values("service.name"), ["help desk", "Desk", "stipule"]);
    assert_eq!(values("team"), ["Müller, Söhne+Co"]);
    assert_eq!(values("rate"), ["5%"]);
}
