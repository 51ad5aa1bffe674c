//! A run joins the trace of whoever starts it.

use reqwest::blocking::RequestBuilder;
use serde_json::json;

use super::{Traced, Variable, WORKFLOW_SPAN, hex};
use crate::serving::{ApiServer, TOKEN, send};
use crate::support::assert_contains;

const TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";
const SPAN_ID: &str = "b7ad6b7169203331";

// These are values of `traceparent`. The first three name the trace and the span above.
const SAMPLED: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const UNSAMPLED: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00";
const SHORT_FLAGS: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-1";
const OTHER_TRACE: &str = "00-11111111111111111111111111111111-2222222222222222-01";

fn traceparent(value: &str) -> Variable<'_> {
    ("TRACEPARENT", value)
}

/// Asserts that all spans are in the caller's trace, with this many workflow spans directly under
/// the caller's span.
#[track_caller]
fn assert_joined(traced: &Traced, workflow_spans: usize) {
    for span in traced.spans() {
        assert_eq!(hex(&span.trace_id), TRACE_ID);
    }

    let roots = traced.spans_named(WORKFLOW_SPAN);
    assert_eq!(roots.len(), workflow_spans);
    for root in roots {
        assert_eq!(hex(&root.parent_span_id), SPAN_ID);
    }

    assert_eq!(traced.project.json("runs trace")["trace_id"], TRACE_ID);
}

/// Starts a server that exports spans. They have all been sent once it has shut down.
fn serve(traced: &Traced, variables: &[Variable<'_>]) -> ApiServer {
    let mut command = traced.project.command("serve --port 0");
    command
        .env("STIPULE_TOKEN", TOKEN)
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", traced.collector.url())
        .envs(variables.iter().copied());
    ApiServer::start(&mut command)
}

/// Prepares a request that starts a run through the HTTP API.
fn api_request(server: &ApiServer) -> RequestBuilder {
    server.post_request(TOKEN, "/api/runs?wait=true", json!({"workflow": "flow"}))
}

/// Prepares a request that starts a run through MCP, with a `traceparent` in its `_meta`.
fn mcp_request(server: &ApiServer, text: &str, traceparent: &str) -> RequestBuilder {
    let call = json!({
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {
            "name": "flow",
            "arguments": {"text": text},
            "_meta": {"traceparent": traceparent},
        },
    });
    server
        .post_request(TOKEN, "/mcp", call)
        .header("accept", "application/json, text/event-stream")
}

#[test]
fn a_command_joins_the_trace_and_so_does_whoever_resumes_the_run() {
    let traced = Traced::new();

    traced
        .cli_with_env("run flow", &[traceparent(SAMPLED)])
        .exits(3);
    traced
        .cli_with_env("approve last", &[traceparent(OTHER_TRACE)])
        .exits(0);

    assert_joined(&traced, 2);
    assert_contains(&traced.traceparent_of_lookup(), TRACE_ID);
}

#[test]
fn a_process_that_sends_no_spans_still_records_its_caller() {
    let traced = Traced::new();
    let without_collector = &traced.project;

    without_collector
        .cli_with_env("run flow", &[traceparent(SAMPLED)])
        .exits(3);
    traced.cli("approve last").exits(0);

    assert_joined(&traced, 1);
}

#[test]
fn a_caller_that_does_not_sample_gets_no_spans() {
    let traced = Traced::new();

    traced
        .cli_with_env("run flow", &[traceparent(UNSAMPLED)])
        .exits(3);
    traced.cli("approve last").exits(0);

    assert!(traced.spans().is_empty());
    let passed_on = traced.traceparent_of_lookup();
    assert_contains(&passed_on, TRACE_ID);
    assert!(passed_on.ends_with("-00"), "{passed_on}");
}

#[test]
fn a_caller_that_samples_overrules_a_parent_based_sampler() {
    let traced = Traced::new();
    let sampler_off = ("OTEL_TRACES_SAMPLER", "parentbased_always_off");

    traced
        .cli_with_env("run flow", &[traceparent(SAMPLED), sampler_off])
        .exits(3);
    traced.cli_with_env("approve last", &[sampler_off]).exits(0);

    assert_joined(&traced, 2);
}

#[test]
fn a_request_joins_by_its_header_or_its_meta() {
    let traced = Traced::new();
    let server = serve(&traced, &[]);

    send(api_request(&server).header("traceparent", SAMPLED)).expect_status(200);
    // In MCP, `_meta` overrules the header unless it is malformed.
    send(mcp_request(&server, "a", "malformed").header("traceparent", SAMPLED)).expect_status(200);
    send(mcp_request(&server, "b", SAMPLED).header("traceparent", OTHER_TRACE)).expect_status(200);
    server.shut_down();

    assert_joined(&traced, 3);
}

#[test]
fn a_malformed_traceparent_and_the_servers_own_are_ignored() {
    let traced = Traced::new();
    traced
        .cli_with_env("run flow", &[traceparent(SHORT_FLAGS)])
        .exits(3);

    let server = serve(&traced, &[traceparent(SAMPLED)]);
    let without_header = api_request(&server);
    let in_upper_case = api_request(&server).header("traceparent", SAMPLED.to_uppercase());
    let with_two_headers = api_request(&server)
        .header("traceparent", SAMPLED)
        .header("traceparent", SAMPLED);
    for request in [without_header, in_upper_case, with_two_headers] {
        send(request).expect_status(200);
    }
    server.shut_down();

    let roots = traced.spans_named(WORKFLOW_SPAN);
    assert_eq!(roots.len(), 4);
    for root in roots {
        assert!(root.parent_span_id.is_empty());
        assert_ne!(hex(&root.trace_id), TRACE_ID);
    }
}

#[test]
fn a_run_that_is_stored_before_it_is_driven_has_a_root_span() {
    let traced = Traced::new();
    let without_collector = &traced.project;
    without_collector.cli("run flow").exits(3);
    without_collector.cli("approve last").exits(0);

    // A fork is stored first and then taken over, as every run on a worker is.
    traced.cli("runs fork last --from after").exits(0);

    let roots = traced.spans_named(WORKFLOW_SPAN);
    assert_eq!(roots.len(), 1);
    assert!(roots[0].parent_span_id.is_empty());
}
