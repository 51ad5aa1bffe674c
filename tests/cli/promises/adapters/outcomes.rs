//! A write that may have been applied is in doubt, and is not sent again.

use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::conformance::mcp_service;
use crate::support::{Project, Running, Server, completion, eventually};

const RETRIED: &str = "steps: {pay: {call: pay, with: {then: '${{ input.then }}'}, retry: {attempts: 2, delay: 1ms}}}";
const IN_DOUBT: i32 = 3;
const FAILED: i32 = 1;

fn bind(project: &Project, binding: &str, servers: &str) {
    project.configure(&format!(
        "policy: [{{allow: pay}}]\ncapabilities: {{pay: {{risk: write, {binding}}}}}\nmcp_servers: {{{servers}}}"
    ));
}

fn payments(project: &Project) -> usize {
    let ledger = project.root().join("sent");
    let count = std::fs::read_to_string(&ledger)
        .unwrap_or_default()
        .lines()
        .count();
    _ = std::fs::remove_file(ledger);
    count
}

/// Runs the workflow, and checks that a write in doubt was sent once, and that one that was not
/// applied was retried.
#[track_caller]
fn expect(project: &Project, code: i32, sendings: impl FnOnce() -> usize) {
    let run = project
        .cli("run flow --json --set then=x")
        .exits(code)
        .json();
    if code == IN_DOUBT {
        assert_eq!(run["waiting"][0]["kind"], "in_doubt");
        project.cli("runs resume last").exits(IN_DOUBT);
    }
    assert_eq!(sendings(), if code == IN_DOUBT { 1 } else { 2 }, "{run}");
}

fn mcp_answering(answer: impl Fn(&Value) -> ResponseTemplate + Send + 'static) -> Server {
    Server::start(move |request| {
        if request["method"] == "tools/call" {
            answer(request)
        } else {
            mcp_service(request)
        }
    })
}

fn rpc_error(request: &Value, status: u16, code: i32) -> ResponseTemplate {
    let error = json!({"code": code, "message": "no"});
    ResponseTemplate::new(status)
        .set_body_json(json!({"jsonrpc": "2.0", "id": request["id"], "error": error}))
}

fn over_http(server: &Server, more: &str) -> Project {
    let project = Project::with(RETRIED);
    bind(
        &project,
        &format!("mcp: {{server: s, tool: act}}, {more}"),
        &format!("s: {{url: '{}'}}", server.url()),
    );
    project
}

#[test]
fn only_a_listed_exit_code_means_that_a_command_did_nothing() {
    let project = Project::with(RETRIED);
    for (listed, code) in [("[]", IN_DOUBT), ("[1]", IN_DOUBT), ("[1, 2]", FAILED)] {
        let command = "command: [sh, -c, 'echo paid >> sent; exit 2']";
        bind(
            &project,
            &format!("{command}, not_applied: {{exit_codes: {listed}}}"),
            "",
        );
        expect(&project, code, || payments(&project));
    }

    bind(&project, "command: [./absent]", "");
    project
        .cli("run flow --set then=x")
        .exits(FAILED)
        .tells("cannot be started");
}

#[test]
fn a_status_means_the_same_from_a_service_and_from_an_mcp_server() {
    let unknown =
        [301, 303, 307, 308, 408, 409, 425, 499, 503].map(|status| (status, "[]", IN_DOUBT));
    let refused = [400, 401, 403, 404, 422, 429].map(|status| (status, "[]", FAILED));
    let declared = [(409, "[409]", FAILED), (503, "[503]", FAILED)];

    for (status, listed, code) in unknown.into_iter().chain(refused).chain(declared) {
        let not_applied = format!("not_applied: {{statuses: {listed}}}");
        let answer =
            move |_: &Value| ResponseTemplate::new(status).insert_header("location", "/elsewhere");

        let service = Server::start(answer);
        let project = Project::with(RETRIED);
        bind(
            &project,
            &format!("http: {{url: '{}'}}, {not_applied}", service.url()),
            "",
        );
        expect(&project, code, || service.requests().len());

        let server = mcp_answering(answer);
        expect(&over_http(&server, &not_applied), code, || {
            server.count("tools/call")
        });
    }
}

#[test]
fn a_json_rpc_error_is_unknown_if_the_tool_could_have_raised_it() {
    for (status, error, more, code) in [
        (200, -32602, "", IN_DOUBT),
        (200, -32601, "", IN_DOUBT),
        (404, -32601, "", IN_DOUBT),
        (400, -32021, "", IN_DOUBT),
        (409, -32600, "", IN_DOUBT),
        (400, -32000, "", FAILED),
        (200, -32602, "not_applied: {tool_errors: true}", FAILED),
        (200, -32603, "not_applied: {tool_errors: true}", IN_DOUBT),
    ] {
        let server = mcp_answering(move |request| rpc_error(request, status, error));
        expect(&over_http(&server, more), code, || {
            server.count("tools/call")
        });
    }
}

#[test]
fn an_expired_mcp_session_is_replaced_but_a_tools_own_404_is_not_sent_again() {
    for (error, code, sendings) in [(-32001, 0, 2), (-32601, IN_DOUBT, 1)] {
        let is_first_call = AtomicBool::new(true);
        let server = Server::start(move |request| {
            if request["method"] == "tools/call" && is_first_call.swap(false, Ordering::Relaxed) {
                return rpc_error(request, 404, error);
            }
            mcp_service(request).insert_header("mcp-session-id", "session")
        });
        let project = over_http(&server, "");
        project.write(
            "workflows/flow.yaml",
            "steps: {pay: {call: pay, with: {path: answer}}}",
        );

        project.cli("run flow").exits(code);
        assert_eq!(server.count("tools/call"), sendings);
    }
}

#[test]
fn check_refuses_a_not_applied_that_cannot_mean_anything() {
    let project = Project::with(RETRIED);
    for (binding, complaint) in [
        (
            "command: [pay], not_applied: {statuses: [409]}",
            "does not apply to a `command` binding",
        ),
        (
            "command: [pay], not_applied: {exit_codes: [0]}",
            "from 1 to 255",
        ),
        (
            "command: [pay], not_applied: {exit_codes: [256]}",
            "from 1 to 255",
        ),
        (
            "command: [pay], not_applied: {exit_code: [2]}",
            "did you mean `exit_codes`",
        ),
        (
            "http: {url: 'http://localhost'}, not_applied: {statuses: [200]}",
            "from 300 to 599",
        ),
        (
            "http: {url: 'http://localhost'}, not_applied: {tool_errors: true}",
            "it takes `statuses`",
        ),
        (
            "mcp: {server: s, tool: t}, not_applied: {statuses: [409]}",
            "it takes `tool_errors`",
        ),
        (
            "registered: true, not_applied: {exit_codes: [2]}",
            "remove `not_applied`",
        ),
    ] {
        bind(&project, binding, "s: {command: [server]}");
        project.cli("check").exits(2).tells(complaint);
    }
}

const SDK_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp_payments.py");

fn pays_once_and_is_in_doubt(project: &Project, server: &str) {
    bind(
        project,
        "mcp: {server: s, tool: pay}",
        &format!("s: {server}"),
    );
    project.cli("run flow --set then=nothing").exits(0);
    assert_eq!(payments(project), 1);

    project.skill("risk: write\nrequired_capabilities: [pay]");
    project.write(
        "workflows/agent.yaml",
        "steps: {a: {skill: echo, with: {text: Pay.}, retry: {attempts: 2}}}",
    );

    for then in ["exception", "invalid_params", "method_not_found"] {
        // This model asks for the payment whatever it is told.
        let function = json!({"name": "pay", "arguments": json!({"then": then}).to_string()});
        let call = json!({"id": "c", "type": "function", "function": function});
        project
            .model
            .answer(move |_| completion(json!({"tool_calls": [call]}), "tool_calls"));

        for workflow in ["flow", "agent"] {
            let run = project
                .cli(&format!("run {workflow} --json --set then={then}"))
                .exits(IN_DOUBT)
                .json();
            assert_eq!(run["waiting"][0]["kind"], "in_doubt");
            project.cli("runs resume last").exits(IN_DOUBT);
            assert_eq!(payments(project), 1, "{workflow}, {then}");
        }
    }
}

#[test]
#[ignore = "needs Python with mcp"]
fn the_official_sdk_over_stdio_pays_once() {
    pays_once_and_is_in_doubt(
        &Project::with(RETRIED),
        &format!("{{command: [python3, '{SDK_SERVER}']}}"),
    );
}

#[test]
#[ignore = "needs Python with mcp"]
fn the_official_sdk_over_http_pays_once() {
    let project = Project::with(RETRIED);
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();

    let mut command = project.program("python3");
    command
        .args([SDK_SERVER, &address.port().to_string()])
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let _server = Running(command.spawn().unwrap());
    eventually(|| TcpStream::connect(address).is_ok());

    pays_once_and_is_in_doubt(&project, &format!("{{url: 'http://{address}/mcp'}}"));
}
