//! Traces as a collector receives them, the waterfall, and `doctor`.

mod callers;
mod viewers;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Attribute;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::{Outcome, Project, Server, completion, finish, never, says};

const FLOW: &str = "steps:
  ask: {skill: echo, with: {text: private words}}
  gate: {approval: Fine?, needs: [ask]}
  after: {call: note, needs: [gate]}";

struct Traced {
    project: Project,
    service: Server,
    collector: Server,
}

impl Traced {
    fn new() -> Self {
        let ok = |_: &Value| ResponseTemplate::new(200);
        let (project, service, collector) =
            (Project::with(FLOW), Server::start(ok), Server::start(ok));
        let note = r#"[sh, -c, 'echo "\"$TRACEPARENT\""']"#;
        project.configure(&format!(
            "capabilities:\n  lookup: {{risk: read_only, http: {{url: '{}'}}}}\n  note: {{risk: read_only, command: {note}}}\npolicy: [{{allow: '*'}}]",
            service.url()
        ));
        project.skill("required_capabilities: [lookup]");
        project.model.answer(|request| match request.to_string().contains("tool_call_id") {
            true => says(r#"{"text": "private answer"}"#),
            false => completion(json!({"tool_calls": [{"id": "c", "function": {"name": "lookup", "arguments": r#"{"q": "private argument"}"#}}]}), "tool_calls"),
        });
        Self {
            project,
            service,
            collector,
        }
    }

    fn cli(&self, arguments: &str, variables: &[(&str, &str)]) -> Outcome {
        let mut command = self.project.command(arguments);
        finish(
            command
                .env("OTEL_EXPORTER_OTLP_ENDPOINT", self.collector.url())
                .envs(variables.iter().copied()),
            "",
        )
    }

    fn spans(&self) -> Vec<Span> {
        let batches = self
            .collector
            .received()
            .into_iter()
            .inspect(|request| assert_eq!(request.url.path(), "/v1/traces"));
        let resources = batches.flat_map(|request| {
            ExportTraceServiceRequest::decode(&*request.body)
                .unwrap()
                .resource_spans
        });
        resources
            .flat_map(|resource| resource.scope_spans)
            .flat_map(|scope| scope.spans)
            .collect()
    }

    fn bytes(&self) -> String {
        self.collector
            .received()
            .iter()
            .map(|request| String::from_utf8_lossy(&request.body).into_owned())
            .collect()
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn attribute(span: &Span, key: &str) -> Value {
    match span
        .attributes
        .iter()
        .find(|it| it.key == key)
        .and_then(|it| it.value.clone()?.value)
    {
        Some(Attribute::StringValue(text)) => text.into(),
        Some(Attribute::IntValue(number)) => number.into(),
        Some(Attribute::DoubleValue(number)) => number.into(),
        _ => Value::Null,
    }
}

#[test]
fn a_run_is_one_trace_across_processes_with_versions_and_without_content() {
    let traced = Traced::new();
    traced.cli("run flow", &[]).exits(3);
    let run = traced.cli("approve last --json", &[]).exits(0).json();
    let (spans, trace_id) = (
        traced.spans(),
        traced.project.json("runs trace")["trace_id"].take(),
    );
    assert!(spans.iter().all(|span| hex(&span.trace_id) == trace_id));
    let named = |name: &str| spans.iter().find(|span| span.name == name).unwrap();
    let parent = |span: &Span| {
        spans
            .iter()
            .find(|it| it.span_id == span.parent_span_id)
            .map_or("", |it| it.name.as_str())
    };
    let mut tree: Vec<_> = spans
        .iter()
        .map(|span| format!("{} > {}", parent(span), span.name))
        .collect();
    tree.sort();
    tree.dedup();
    let expected = [
        " > invoke_workflow flow",
        "invoke_agent echo > chat stub",
        "invoke_agent echo > execute_tool lookup",
        "invoke_workflow flow > invoke_agent echo",
        "invoke_workflow flow > invoke_workflow flow",
        "invoke_workflow flow > step after",
        "invoke_workflow flow > step gate",
        "step after > execute_tool note",
        "step gate > wait gate",
    ];
    assert_eq!(tree, expected);
    let (turn, digest) = (
        named("chat stub"),
        traced.project.json("why")["decisions"][0]["skill"]["digest"].take(),
    );
    let keys = [
        "gen_ai.agent.version",
        "stipule.skill.digest",
        "gen_ai.response.model",
        "gen_ai.usage.input_tokens",
    ];
    assert_eq!(
        keys.map(|key| attribute(turn, key)),
        [json!("1.0.0"), digest, json!("stub-001"), json!(100)]
    );
    let traceparent = |name| {
        format!(
            "00-{}-{}-01",
            trace_id.as_str().unwrap(),
            hex(&named(name).span_id)
        )
    };
    assert_eq!(
        traced.service.received()[0].headers["traceparent"],
        traceparent("execute_tool lookup")
    );
    assert_eq!(
        run["steps"]["after"]["output"],
        traceparent("execute_tool note")
    );
    assert!(!traced.bytes().contains("private"));
}

#[test]
fn an_mcp_server_is_told_the_trace() {
    let traced = Traced::new();
    traced.service.answer(crate::conformance::mcp_service);
    let server = format!("mcp_servers: {{s: {{url: '{}'}}}}", traced.service.url());
    traced.project.configure(&format!(
        "{server}\ncapabilities: {{act: {{risk: read_only, mcp: {{server: s, tool: act}}}}}}\npolicy: [{{allow: act}}]"
    ));
    traced.project.write(
        "workflows/flow.yaml",
        "steps: {a: {call: act, with: {path: answer}}}",
    );
    traced.cli("run flow", &[]).exits(0);
    let call = traced
        .service
        .requests()
        .into_iter()
        .find(|request| request["method"] == "tools/call")
        .unwrap();
    assert!(
        call["params"]["_meta"]["traceparent"]
            .as_str()
            .unwrap()
            .contains(&hex(&traced.spans()[0].span_id))
    );
    traced
        .cli("doctor", &[])
        .tells("its server has the tool `act`")
        .tells("the collector has taken a span");
}

#[test]
fn content_is_sent_only_on_request_even_in_errors() {
    let traced = Traced::new();
    traced
        .project
        .model
        .answer(|_| says(r#"{"text": ["private fault"]}"#));
    traced.cli("run flow", &[]).exits(1).tells("private fault");
    assert!(
        traced
            .spans()
            .iter()
            .any(|span| attribute(span, "error.type") == "invalid_output")
            && !traced.bytes().contains("private")
    );
    let traced = Traced::new();
    traced
        .cli(
            "run flow",
            &[(
                "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT",
                "SPAN_ONLY",
            )],
        )
        .exits(3);
    assert!(
        [
            "private words",
            "private answer",
            "gen_ai.tool.call.arguments"
        ]
        .iter()
        .all(|words| traced.bytes().contains(words))
    );
}

#[test]
fn the_standard_variables_are_honoured() {
    let traced = Traced::new();
    for off in [
        ("OTEL_SDK_DISABLED", "true"),
        ("OTEL_TRACES_SAMPLER", "parentbased_always_off"),
        ("OTEL_TRACES_EXPORTER", "none"),
    ] {
        traced.cli("run flow", &[off]).exits(3);
        traced.cli("approve last", &[off]).exits(0);
    }
    traced
        .cli("run flow", &[("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")])
        .exits(3)
        .tells("spans were not sent");
    assert!(traced.collector.requests().is_empty());
    let variables = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_SERVICE_NAME", "desk"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "team=a"),
    ];
    traced.cli("run flow", &variables).exits(3);
    assert!(
        traced.collector.requests()[0]["resourceSpans"][0]["resource"]
            .to_string()
            .contains("desk")
    );
    assert_eq!(traced.collector.received()[0].headers["team"], "a");
}

#[test]
fn a_dead_collector_fails_no_run() {
    let traced = Traced::new();
    for reply in [never(), ResponseTemplate::new(503)] {
        traced.collector.answer(move |_| reply.clone());
        traced
            .cli("run flow", &[])
            .exits(3)
            .tells("spans were not sent");
    }
}

#[test]
fn the_waterfall_shows_what_was_under_way_when_a_driver_died() {
    let project = Project::with(
        "steps: {each: {skill: echo, for_each: '${{ range(12) }}', concurrency: 1, with: {text: 'n${{ item }}.'}}}",
    );
    project
        .model
        .answer(crate::support::echo_except("n3.", never()));
    drop(project.start_until("run flow", "n3."));
    project
        .cli("runs trace")
        .exits(0)
        .tells("each[3]")
        .tells("interrupted");
    project.model.answer(crate::support::echo);
    project.cli("runs resume last").exits(0);
    project
        .cli("runs trace")
        .exits(0)
        .tells("and 4 more (--all)")
        .tells("1200 tokens in");
    let spans = project.json("runs trace")["spans"].take();
    let turns = spans
        .as_array()
        .unwrap()
        .iter()
        .filter(|span| span["step"] == "each[3]" && span["kind"] == "turn");
    assert_eq!(
        turns.map(|turn| turn["status"].clone()).collect::<Vec<_>>(),
        ["interrupted", "succeeded"]
    );
}

#[test]
fn doctor_says_what_is_wrong_and_how_to_mend_it() {
    let project = Project::with("steps: {a: {value: 1}}");
    project
        .model
        .answer(|_| ResponseTemplate::new(200).set_body_json(json!({"data": [{"id": "stub"}]})));
    project.cli("run flow").exits(0);
    project
        .cli("doctor")
        .exits(0)
        .tells("has `stub`")
        .tells("it is whole");
    let misspelled = format!(
        "{{provider: openai_compatible, model: stab, base_url: '{}'}}",
        project.model.url()
    );
    project.configure(&format!(
        "  typo: {misspelled}\n  keyless: {{provider: openai, model: m, api_key_env: ABSENT_KEY}}
capabilities:\n  tool: {{risk: read_only, command: [./absent]}}\n  web: {{risk: read_only, http: {{url: '${{{{ secrets.ABSENT_URL }}}}'}}}}
mcp_servers: {{broken: {{command: [sh, -c, 'echo no module >&2']}}}}"
    ));
    project.write(
        ".stipule/store.db",
        "not a database, although it is long enough to have a header",
    );
    let checkup = project.cli("doctor --json").exits(1).json();
    for (name, words) in [
        (".stipule", "restore it from a backup"),
        ("typo", "did you mean `stub`"),
        ("keyless", "export ABSENT_KEY"),
        ("tool", "install it"),
        ("web", "export ABSENT_URL"),
        ("broken", "under `mcp_servers`"),
    ] {
        let finding = checkup["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|finding| finding["name"] == name)
            .unwrap();
        assert!(
            finding["ok"] == false && finding["fix"].as_str().unwrap().contains(words),
            "{finding}"
        );
    }
}
