//! Which spans a run exports, what they hold, and how the standard variables control that.

use std::collections::BTreeSet;

use indoc::{formatdoc, indoc};
use opentelemetry_proto::tonic::trace::v1::Span;
use wiremock::ResponseTemplate;

use super::{CAPTURE_CONTENT, JSON_PROTOCOL, Traced, attribute, hex};
use crate::conformance::mcp_service;
use crate::support::{assert_contains, assert_lacks, no_reply, says, string};

/// Returns `PARENT > CHILD` for the names of each span and its parent, sorted and without repeats.
fn edges(spans: &[Span]) -> Vec<String> {
    let mut edges = BTreeSet::new();
    for span in spans {
        let parent = spans
            .iter()
            .find(|other| other.span_id == span.parent_span_id);
        let parent_name = match parent {
            Some(parent) => parent.name.as_str(),
            None => "(root)",
        };
        edges.insert(format!("{parent_name} > {}", span.name));
    }
    edges.into_iter().collect()
}

#[test]
fn a_run_is_one_trace_across_processes_with_versions_and_without_content() {
    let traced = Traced::new();

    traced.cli("run flow").exits(3);
    let run = traced.cli("approve last --json").exits(0).json();

    let trace = traced.project.json("runs trace");
    let trace_id = string(&trace["trace_id"]);
    let spans = traced.spans();
    for span in &spans {
        assert_eq!(hex(&span.trace_id), trace_id);
    }
    assert_eq!(
        edges(&spans),
        [
            "(root) > invoke_workflow flow",
            "invoke_agent echo > chat stub",
            "invoke_agent echo > execute_tool lookup",
            "invoke_workflow flow > invoke_agent echo",
            "invoke_workflow flow > invoke_workflow flow",
            "invoke_workflow flow > step after",
            "invoke_workflow flow > step gate",
            "step after > execute_tool note",
            "step gate > wait gate",
        ]
    );

    let turn = &traced.spans_named("chat stub")[0];
    let skill = &traced.project.last_decisions()[0]["skill"];
    assert_eq!(attribute(turn, "gen_ai.agent.version"), "1.0.0");
    assert_eq!(attribute(turn, "stipule.skill.digest"), skill["digest"]);
    assert_eq!(attribute(turn, "gen_ai.response.model"), "stub-001");
    assert_eq!(attribute(turn, "gen_ai.usage.input_tokens"), 100);

    // Each capability is given the span of its own call as its parent.
    let traceparent_of = |span_name: &str| {
        let span_id = hex(&traced.spans_named(span_name)[0].span_id);
        format!("00-{trace_id}-{span_id}-01")
    };
    assert_eq!(
        traced.traceparent_of_lookup(),
        traceparent_of("execute_tool lookup")
    );
    assert_eq!(
        run["steps"]["after"]["output"],
        traceparent_of("execute_tool note")
    );

    assert_lacks(&traced.exported_text(), "private");
}

#[test]
fn an_mcp_server_is_given_the_trace() {
    let traced = Traced::new();
    traced.service.answer(mcp_service);
    let server_url = traced.service.url();
    traced.project.configure(&formatdoc! {"
        mcp_servers:
          s:
            url: {server_url}
        capabilities:
          act:
            risk: read_only
            mcp: {{server: s, tool: act}}
        policy:
          - allow: act
    "});
    let workflow = indoc! {"
        steps:
          a:
            call: act
            with: {path: answer}
    "};
    traced.project.write_workflow("flow", workflow);

    traced.cli("run flow").exits(0);

    let requests = traced.service.requests();
    let call = requests
        .iter()
        .find(|request| request["method"] == "tools/call")
        .unwrap();
    let traceparent = string(&call["params"]["_meta"]["traceparent"]);
    assert_contains(traceparent, &hex(&traced.spans()[0].span_id));

    traced
        .cli("doctor")
        .prints("its server has the tool `act`")
        .prints("the collector accepted a test span");
}

#[test]
fn an_error_is_exported_without_the_content_in_its_message() {
    let traced = Traced::new();
    traced
        .project
        .model
        .answer(|_| says(r#"{"text": ["private fault"]}"#));

    traced.cli("run flow").exits(1).prints("private fault");

    let spans = traced.spans();
    assert!(
        spans
            .iter()
            .any(|span| attribute(span, "error.type") == "invalid_output")
    );
    assert_lacks(&traced.exported_text(), "private");
}

#[test]
fn content_is_exported_on_request() {
    let traced = Traced::new();

    traced.cli_with_env("run flow", &[CAPTURE_CONTENT]).exits(3);

    let exported = traced.exported_text();
    assert_contains(&exported, "private words");
    assert_contains(&exported, "private answer");
    assert_contains(&exported, "gen_ai.tool.call.arguments");
}

#[test]
fn the_standard_variables_are_honoured() {
    let traced = Traced::new();

    for turned_off in [
        ("OTEL_SDK_DISABLED", "true"),
        ("OTEL_TRACES_SAMPLER", "parentbased_always_off"),
        ("OTEL_TRACES_EXPORTER", "none"),
    ] {
        traced.cli_with_env("run flow", &[turned_off]).exits(3);
        traced.cli_with_env("approve last", &[turned_off]).exits(0);
    }
    let unsupported = ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    traced
        .cli_with_env("run flow", &[unsupported])
        .exits(3)
        .prints("spans were not sent");
    assert!(traced.collector.requests().is_empty());

    let variables = [
        JSON_PROTOCOL,
        ("OTEL_SERVICE_NAME", "desk"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "team=a"),
    ];
    traced.cli_with_env("run flow", &variables).exits(3);
    let resource = &traced.collector.requests()[0]["resourceSpans"][0]["resource"];
    assert_contains(&resource.to_string(), "desk");
    assert_eq!(traced.collector.received()[0].headers["team"], "a");
}

#[test]
fn a_dead_collector_fails_no_run() {
    let traced = Traced::new();

    for response in [no_reply(), ResponseTemplate::new(503)] {
        traced.collector.answer(move |_| response.clone());
        traced
            .cli("run flow")
            .exits(3)
            .prints("spans were not sent");
    }
}
