//! A run joins the trace of whoever asks for it.

use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::{Value, json};

use super::{Traced, hex};
use crate::serving::{Served, TOKEN, send};
use crate::support::finish;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const SPAN: &str = "b7ad6b7169203331";

fn traceparent(flags: &str) -> String {
    format!("00-{TRACE}-{SPAN}-{flags}")
}

fn roots(spans: &[Span]) -> Vec<&Span> {
    spans
        .iter()
        .filter(|span| span.name == "invoke_workflow flow")
        .collect()
}

#[track_caller]
fn assert_joined(traced: &Traced, parts: usize) {
    let spans = traced.spans();
    assert!(spans.iter().all(|span| hex(&span.trace_id) == TRACE));

    let parents: Vec<_> = roots(&spans)
        .iter()
        .map(|span| hex(&span.parent_span_id))
        .collect();
    assert_eq!(parents, vec![SPAN; parts]);
    assert_eq!(traced.project.json("runs trace")["trace_id"], TRACE);
}

/// Lets `ask` use a server, and then shuts that down, so that its spans are sent.
fn with_server(traced: &Traced, variables: &[(&str, &str)], ask: impl FnOnce(&Served)) {
    let mut command = traced.project.command("serve --port 0");
    command
        .env("STIPULE_TOKEN", TOKEN)
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", traced.collector.url());
    let mut server = Served::start(command.envs(variables.iter().copied()));

    ask(&server);
    server.process.signal("TERM");
    assert!(server.process.0.wait().unwrap().success());
}

fn call_over_mcp(server: &Served, text: &str, header: &str, meta: Value) {
    let params = json!({"name": "flow", "arguments": {"text": text}, "_meta": meta});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let request = server
        .posting(TOKEN, "/mcp", call)
        .header("accept", "application/json, text/event-stream");
    send(request.header("traceparent", header)).is(200);
}

#[test]
fn a_command_joins_the_trace_and_so_does_whoever_resumes_the_run() {
    let traced = Traced::new();
    traced
        .cli("run flow", &[("TRACEPARENT", &traceparent("01"))])
        .exits(3);
    let approvers = format!("00-{}-{}-01", "1".repeat(32), "2".repeat(16));
    traced
        .cli("approve last", &[("TRACEPARENT", &approvers)])
        .exits(0);

    assert_joined(&traced, 2);
    assert!(
        traced.service.received()[0].headers["traceparent"]
            .to_str()
            .unwrap()
            .contains(TRACE)
    );
}

#[test]
fn a_process_that_sends_no_spans_still_records_its_caller() {
    let traced = Traced::new();
    finish(
        traced
            .project
            .command("run flow")
            .env("TRACEPARENT", traceparent("01")),
        "",
    )
    .exits(3);
    traced.cli("approve last", &[]).exits(0);

    assert_joined(&traced, 1);
}

#[test]
fn a_caller_that_does_not_sample_gets_no_spans() {
    let traced = Traced::new();
    traced
        .cli("run flow", &[("TRACEPARENT", &traceparent("00"))])
        .exits(3);
    traced.cli("approve last", &[]).exits(0);

    assert!(traced.spans().is_empty());
    let passed_on = traced.service.received()[0].headers["traceparent"]
        .to_str()
        .unwrap()
        .to_owned();
    assert!(
        passed_on.contains(TRACE) && passed_on.ends_with("-00"),
        "{passed_on}"
    );
}

#[test]
fn a_caller_that_samples_overrules_a_parent_based_sampler() {
    let traced = Traced::new();
    let never = ("OTEL_TRACES_SAMPLER", "parentbased_always_off");
    traced
        .cli("run flow", &[("TRACEPARENT", &traceparent("01")), never])
        .exits(3);
    traced.cli("approve last", &[never]).exits(0);

    assert_joined(&traced, 2);
}

#[test]
fn a_request_joins_by_its_header_or_its_meta() {
    let traced = Traced::new();
    let elsewhere = format!("00-{}-{}-01", "1".repeat(32), "2".repeat(16));
    with_server(&traced, &[], |server| {
        let start = server.posting(TOKEN, "/api/runs?wait=true", json!({"workflow": "flow"}));
        send(start.header("traceparent", traceparent("01"))).is(200);

        call_over_mcp(
            server,
            "a",
            &traceparent("01"),
            json!({"traceparent": "malformed"}),
        );
        call_over_mcp(
            server,
            "b",
            &elsewhere,
            json!({"traceparent": traceparent("01")}),
        );
    });

    assert_joined(&traced, 3);
}

#[test]
fn a_malformed_traceparent_and_the_servers_own_are_ignored() {
    let traced = Traced::new();
    traced
        .cli("run flow", &[("TRACEPARENT", &traceparent("1"))])
        .exits(3);
    with_server(&traced, &[("TRACEPARENT", &traceparent("01"))], |server| {
        let start = || server.posting(TOKEN, "/api/runs?wait=true", json!({"workflow": "flow"}));
        send(start()).is(200);
        send(start().header("traceparent", traceparent("01").to_uppercase())).is(200);
        send(
            start()
                .header("traceparent", traceparent("01"))
                .header("traceparent", traceparent("01")),
        )
        .is(200);
    });

    let spans = traced.spans();
    assert_eq!(roots(&spans).len(), 4);
    assert!(
        roots(&spans)
            .iter()
            .all(|span| span.parent_span_id.is_empty() && hex(&span.trace_id) != TRACE)
    );
}

/// A fork is stored first and then taken over, as every run on a worker is.
#[test]
fn a_run_that_is_stored_before_it_is_driven_has_a_root_span() {
    let traced = Traced::new();
    traced.project.cli("run flow").exits(3);
    traced.project.cli("approve last").exits(0);
    traced.cli("runs fork last --from after", &[]).exits(0);

    let spans = traced.spans();
    assert_eq!(roots(&spans).len(), 1);
    assert!(roots(&spans)[0].parent_span_id.is_empty());
}
