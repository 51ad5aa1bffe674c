//! A write that may have been applied is in doubt, and is not sent again.

use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::conformance::mcp_service;
use crate::promises::PAYING_SKILL;
use crate::support::{Project, Running, ScriptedServer, calls, eventually};

/// A payment that is attempted twice if the first attempt is known to have had no effect.
const PAY_WITH_RETRY: &str = indoc! {"
    steps:
      pay:
        call: pay
        with:
          then: ${{ input.then }}
        retry: {attempts: 2, delay: 1ms}
"};

/// What stipule concludes from the failure of a write.
#[derive(Clone, Copy)]
enum Conclusion {
    /// The write may have been applied, so the run waits for a person.
    InDoubt,
    /// The write was not applied, so it is retried, and then the run fails.
    NotApplied,
}

use Conclusion::{InDoubt, NotApplied};

/// Binds `pay`. The binding, and the entries of `mcp_servers`, are keys in flow style.
fn bind_pay(project: &Project, binding: &str, mcp_servers: &str) {
    project.configure(&formatdoc! {"
        policy:
          - allow: pay
        capabilities:
          pay: {{risk: write, {binding}}}
        mcp_servers: {{{mcp_servers}}}
    "});
}

/// Returns the number of payments in the file `sent`, and empties it.
fn take_payments(project: &Project) -> usize {
    let count = project.read_or_empty("sent").lines().count();
    project.write("sent", "");
    count
}

/// Runs the workflow, and asserts how it ends and how often its write has been sent by then.
#[track_caller]
fn assert_conclusion(project: &Project, expected: Conclusion, times_sent: impl FnOnce() -> usize) {
    let outcome = project.cli("run flow --json --set then=x");
    match expected {
        InDoubt => {
            let run = outcome.exits(3).json();
            assert_eq!(run["waiting"][0]["kind"], "in_doubt");
            project.cli("runs resume last").exits(3);
            assert_eq!(times_sent(), 1, "{run}");
        }
        NotApplied => {
            let run = outcome.exits(1).json();
            assert_eq!(times_sent(), 2, "{run}");
        }
    }
}

/// Starts an MCP server that replies to tool calls with this script.
fn mcp_server(on_call: impl Fn(&Value) -> ResponseTemplate + Send + 'static) -> ScriptedServer {
    ScriptedServer::start(move |request| {
        if request["method"] == "tools/call" {
            on_call(request)
        } else {
            mcp_service(request)
        }
    })
}

fn rpc_error(request: &Value, status: u16, code: i32) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(json!({
        "jsonrpc": "2.0",
        "id": request["id"],
        "error": {"code": code, "message": "no"},
    }))
}

/// Creates a project whose `pay` is a tool of this MCP server.
fn project_with_mcp(server: &ScriptedServer, extra_keys: &str) -> Project {
    let project = Project::with_workflow(PAY_WITH_RETRY);
    let binding = format!("mcp: {{server: s, tool: act}}, {extra_keys}");
    let servers = format!("s: {{url: '{}'}}", server.url());
    bind_pay(&project, &binding, &servers);
    project
}

#[test]
fn only_a_listed_exit_code_means_that_a_command_did_nothing() {
    let project = Project::with_workflow(PAY_WITH_RETRY);
    let assert_exit_code_2 = |listed: &str, expected| {
        let command = "command: [sh, -c, 'echo paid >> sent; exit 2']";
        let binding = format!("{command}, not_applied: {{exit_codes: {listed}}}");
        bind_pay(&project, &binding, "");
        assert_conclusion(&project, expected, || take_payments(&project));
    };

    assert_exit_code_2("[]", InDoubt);
    assert_exit_code_2("[1]", InDoubt);
    assert_exit_code_2("[1, 2]", NotApplied);
}

#[test]
fn a_command_that_cannot_be_started_has_failed() {
    let project = Project::with_workflow(PAY_WITH_RETRY);
    bind_pay(&project, "command: [./absent]", "");

    project
        .cli("run flow --set then=x")
        .exits(1)
        .prints("cannot be started");
}

/// Asserts what a status means from a web service and from an MCP server, given the statuses that
/// the binding lists as `not_applied`.
#[track_caller]
fn assert_status(status: u16, listed: &str, expected: Conclusion) {
    let not_applied = format!("not_applied: {{statuses: {listed}}}");
    let reply =
        move |_: &Value| ResponseTemplate::new(status).insert_header("location", "/elsewhere");

    let service = ScriptedServer::start(reply);
    let over_http = Project::with_workflow(PAY_WITH_RETRY);
    let binding = format!("http: {{url: '{}'}}, {not_applied}", service.url());
    bind_pay(&over_http, &binding, "");
    assert_conclusion(&over_http, expected, || service.requests().len());

    let server = mcp_server(reply);
    let over_mcp = project_with_mcp(&server, &not_applied);
    assert_conclusion(&over_mcp, expected, || server.count("tools/call"));
}

#[test]
fn a_status_means_the_same_from_a_service_and_from_an_mcp_server() {
    for status in [301, 303, 307, 308, 408, 409, 425, 499, 503] {
        assert_status(status, "[]", InDoubt);
    }
    for status in [400, 401, 403, 404, 422, 429] {
        assert_status(status, "[]", NotApplied);
    }
    assert_status(409, "[409]", NotApplied);
    assert_status(503, "[503]", NotApplied);
}

#[track_caller]
fn assert_rpc_error(status: u16, code: i32, extra_keys: &str, expected: Conclusion) {
    let server = mcp_server(move |request| rpc_error(request, status, code));
    let project = project_with_mcp(&server, extra_keys);

    assert_conclusion(&project, expected, || server.count("tools/call"));
}

#[test]
fn a_json_rpc_error_leaves_a_write_in_doubt_if_the_tool_could_have_raised_it() {
    assert_rpc_error(200, -32602, "", InDoubt);
    assert_rpc_error(200, -32601, "", InDoubt);
    assert_rpc_error(404, -32601, "", InDoubt);
    assert_rpc_error(400, -32021, "", InDoubt);
    assert_rpc_error(409, -32600, "", InDoubt);
    assert_rpc_error(400, -32000, "", NotApplied);

    let harmless_tool_errors = "not_applied: {tool_errors: true}";
    assert_rpc_error(200, -32602, harmless_tool_errors, NotApplied);
    assert_rpc_error(200, -32603, harmless_tool_errors, InDoubt);
}

/// Starts an MCP server with sessions, whose first tool call gets a 404 with this JSON-RPC code.
fn server_with_one_404(code: i32) -> ScriptedServer {
    let is_first_call = AtomicBool::new(true);
    ScriptedServer::start(move |request| {
        if request["method"] == "tools/call" && is_first_call.swap(false, Ordering::Relaxed) {
            return rpc_error(request, 404, code);
        }
        mcp_service(request).insert_header("mcp-session-id", "session")
    })
}

const PAY_ONCE: &str = indoc! {"
    steps:
      pay:
        call: pay
        with: {path: answer}
"};

#[test]
fn a_write_is_sent_again_in_a_new_session_if_its_mcp_session_has_expired() {
    let server = server_with_one_404(-32001);
    let project = project_with_mcp(&server, "");
    project.write_workflow("flow", PAY_ONCE);

    project.cli("run flow").exits(0);

    assert_eq!(server.count("tools/call"), 2);
}

#[test]
fn a_write_is_not_sent_again_after_a_404_of_the_tool_itself() {
    let server = server_with_one_404(-32601);
    let project = project_with_mcp(&server, "");
    project.write_workflow("flow", PAY_ONCE);

    project.cli("run flow").exits(3);

    assert_eq!(server.count("tools/call"), 1);
}

#[test]
fn check_refuses_a_not_applied_that_cannot_mean_anything() {
    let project = Project::with_workflow(PAY_WITH_RETRY);
    let refuse = |binding: &str, not_applied: &str| {
        let keys = format!("{binding}, not_applied: {not_applied}");
        bind_pay(&project, &keys, "s: {command: [server]}");
        project.cli("check").exits(2)
    };
    let command = "command: [pay]";
    let http = "http: {url: 'http://localhost'}";
    let mcp = "mcp: {server: s, tool: t}";

    refuse(command, "{statuses: [409]}").prints("does not apply to a `command` binding");
    refuse(command, "{exit_codes: [0]}").prints("from 1 to 255");
    refuse(command, "{exit_codes: [256]}").prints("from 1 to 255");
    refuse(command, "{exit_code: [2]}").prints("did you mean `exit_codes`");
    refuse(http, "{statuses: [200]}").prints("from 300 to 599");
    refuse(http, "{tool_errors: true}").prints("this binding accepts `statuses`");
    refuse(mcp, "{statuses: [409]}").prints("this binding accepts `tool_errors`");
    refuse("registered: true", "{exit_codes: [2]}").prints("remove `not_applied`");
}

/// A server on the official SDK, whose tool pays and then fails as its argument `then` says.
const SDK_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp_payments.py");

fn assert_sdk_server_pays_once(project: &Project, server: &str) {
    bind_pay(
        project,
        "mcp: {server: s, tool: pay}",
        &format!("s: {server}"),
    );
    project.cli("run flow --set then=nothing").exits(0);
    assert_eq!(take_payments(project), 1);

    let agent = indoc! {"
        steps:
          a:
            skill: echo
            with: {text: Pay.}
            retry: {attempts: 2}
    "};
    project.write_skill(PAYING_SKILL);
    project.write_workflow("agent", agent);

    for failure in ["exception", "invalid_params", "method_not_found"] {
        // This model asks for the payment whatever it is told.
        let arguments = json!({"then": failure}).to_string();
        project.model.answer(move |_| calls("pay", &arguments));

        for workflow in ["flow", "agent"] {
            let command = format!("run {workflow} --json --set then={failure}");
            let run = project.cli(&command).exits(3).json();

            assert_eq!(run["waiting"][0]["kind"], "in_doubt");
            project.cli("runs resume last").exits(3);
            assert_eq!(take_payments(project), 1, "{workflow}, {failure}");
        }
    }
}

#[test]
#[ignore = "needs Python with mcp"]
fn the_official_sdk_over_stdio_pays_once() {
    let project = Project::with_workflow(PAY_WITH_RETRY);

    assert_sdk_server_pays_once(&project, &format!("{{command: [python3, '{SDK_SERVER}']}}"));
}

#[test]
#[ignore = "needs Python with mcp"]
fn the_official_sdk_over_http_pays_once() {
    let project = Project::with_workflow(PAY_WITH_RETRY);
    let free_address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut command = project.program("python3");
    command
        .args([SDK_SERVER, &free_address.port().to_string()])
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let _server = Running(command.spawn().unwrap());
    eventually(|| TcpStream::connect(free_address).is_ok());

    assert_sdk_server_pays_once(&project, &format!("{{url: 'http://{free_address}/mcp'}}"));
}
