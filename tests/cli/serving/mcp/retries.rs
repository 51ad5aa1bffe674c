//! A client that repeats a call because it got no result pays only once.
//!
//! A repeated call *joins* the run of the earlier call, and does not start one of its own.

use indoc::indoc;
use reqwest::header::HeaderValue;
use serde_json::{Value, json};

use super::clients::{StdioClient, ask_over_http, http_request, initialize};
use super::{call_request, get_run, hold_refunds, release_refunds, shop};
use crate::serving::{ApiServer, Response, TOKEN, send, stream_events};
use crate::support::{Project, assert_contains, eventually, says, string};

/// Returns the input of every call here, which is also what the workflows return.
fn order() -> Value {
    json!({"text": "order 7"})
}

fn call(id: u64, tool: &str) -> Value {
    call_request(id, tool, order())
}

fn refund(id: u64) -> Value {
    call(id, "refund")
}

/// Returns a refund that asks for progress, which shows when the server has taken the call.
fn refund_with_progress(id: u64) -> Value {
    let mut request = refund(id);
    request["params"]["_meta"] = json!({"progressToken": id});
    request
}

fn cancel(id: u64) -> Value {
    json!({"method": "notifications/cancelled", "params": {"requestId": id}})
}

fn count_payments(project: &Project) -> usize {
    project.read("ledger").lines().count()
}

fn count_runs(project: &Project) -> usize {
    project.list("runs list").len()
}

/// Waits until a refund has paid, and is being held.
fn wait_for_payment(project: &Project) {
    eventually(|| project.exists("confirming"));
    project.remove("confirming");
}

/// Starts a client, and returns once its request has paid and is being held.
fn client_with_held_refund(project: &Project, request: Value) -> StdioClient {
    hold_refunds(project);
    let mut client = StdioClient::start(project);
    client.send(request);
    wait_for_payment(project);
    client
}

/// Asserts that the next refund joins the run that has paid, and that the one after it pays again.
#[track_caller]
fn assert_joined_once(project: &Project, mut ask: impl FnMut(Value) -> Value) {
    let payments_before = count_payments(project);

    let joined = ask(refund(100));
    assert_eq!(joined["structuredContent"], order());
    assert_eq!(count_payments(project), payments_before);

    ask(refund(101));
    assert_eq!(count_payments(project), payments_before + 1);
}

#[test]
fn each_call_after_a_result_is_new_work() {
    let project = shop();

    let mut client = StdioClient::start(&project);
    for id in 1..=5 {
        client.ask(refund(id));
    }
    drop(client);
    StdioClient::start(&project).ask(refund(1));
    assert_eq!(count_payments(&project), 6);

    // A failure is a result too, so the two errors name different runs.
    project.model.answer(|_| says("no"));
    let mut client = StdioClient::start(&project);
    let first_failure = client.ask(call(1, "flow"));
    let second_failure = client.ask(call(2, "flow"));
    assert_ne!(first_failure["content"], second_failure["content"]);
}

#[test]
fn a_cancelled_call_is_joined_after_its_run_has_ended() {
    let project = shop();
    let mut client = client_with_held_refund(&project, refund(1));

    client.send(cancel(1));
    client.sync();
    release_refunds(&project);
    eventually(|| project.json("runs show")["status"] == "succeeded");

    assert_joined_once(&project, |request| client.ask(request));
}

#[test]
fn a_cancellation_that_crosses_the_result_counts() {
    let project = shop();
    let mut client = StdioClient::start(&project);
    client.ask(refund(1));

    client.send(cancel(1));

    assert_joined_once(&project, |request| client.ask(request));
}

#[test]
fn only_the_result_of_the_last_call_counts() {
    let project = shop();
    let mut client = client_with_held_refund(&project, refund(1));

    // The client has silently given up on the first call, and then cancels the second.
    client.send(refund_with_progress(2));
    client.wait_until_call_has_run();
    client.send(cancel(2));
    client.sync();
    release_refunds(&project);
    client.receive_result(1);

    assert_joined_once(&project, |request| client.ask(request));
    assert_eq!(count_payments(&project), 2);
}

#[test]
fn calls_that_race_in_several_processes_share_one_run() {
    let project = shop();
    hold_refunds(&project);
    let mut clients: Vec<_> = (0..3).map(|_| StdioClient::start(&project)).collect();

    for client in &mut clients {
        client.send(refund_with_progress(1));
    }
    for client in &mut clients {
        client.wait_until_call_has_run();
    }
    release_refunds(&project);

    for client in &mut clients {
        assert_eq!(client.receive_result(1)["structuredContent"], order());
    }
    assert_eq!(count_payments(&project), 1);
}

#[test]
fn a_call_resumes_the_run_of_a_killed_server() {
    let project = shop();
    let first = client_with_held_refund(&project, refund(1));

    drop(first);
    release_refunds(&project);

    let mut second = StdioClient::start(&project);
    assert_joined_once(&project, |request| second.ask(request));
}

#[test]
fn a_call_takes_over_when_the_driver_that_it_watches_dies() {
    let project = shop();
    let first = client_with_held_refund(&project, refund(1));
    let mut second = StdioClient::start(&project);
    second.send(refund_with_progress(1));
    second.wait_until_call_has_run();

    drop(first);
    release_refunds(&project);

    assert_eq!(second.receive_result(1)["structuredContent"], order());
    assert_eq!(count_payments(&project), 1);
}

#[test]
fn a_result_after_the_client_has_shut_down_has_not_arrived() {
    let project = shop();
    let mut first = client_with_held_refund(&project, refund_with_progress(1));

    // After two reports of progress, the server has noticed that its input is closed.
    first.close_input();
    first.receive();
    first.receive();
    release_refunds(&project);
    first.wait_for_exit();

    let mut second = StdioClient::start(&project);
    assert_joined_once(&project, |request| second.ask(request));
}

#[test]
fn a_dropped_connection_is_joined_only_by_its_own_principal_and_input() {
    let project = shop();
    hold_refunds(&project);
    let server = ApiServer::new(&project, "");
    let connection = stream_events(http_request(&server, TOKEN, refund_with_progress(1)));
    wait_for_payment(&project);
    drop(connection);

    // Another input gets a run of its own. By its first progress, the server has noticed the drop.
    let mut other_order = refund_with_progress(2);
    other_order["params"]["arguments"]["text"] = "order 8".into();
    let mut events = stream_events(http_request(&server, TOKEN, other_order));
    events.next();
    release_refunds(&project);
    assert!(events.any(|message| message["id"] == 2));
    eventually(|| project.list("runs list --status succeeded").len() == 2);

    // So does another principal.
    ask_over_http(&server, "shop", refund(1));
    assert_eq!(count_payments(&project), 3);

    assert_joined_once(&project, |request| ask_over_http(&server, TOKEN, request));
}

/// Opens a session over HTTP, and returns its ID.
fn open_session(server: &ApiServer) -> HeaderValue {
    let response = send(http_request(server, TOKEN, initialize()));
    response.headers["mcp-session-id"].clone()
}

fn send_in_session(server: &ApiServer, session: &HeaderValue, message: Value) -> Response {
    send(http_request(server, TOKEN, message).header("mcp-session-id", session))
}

#[test]
fn a_cancellation_over_http_reaches_any_server_and_only_its_own_session() {
    let project = shop();
    let server = ApiServer::new(&project, "");
    let other_server = ApiServer::new(&project, "");
    let session = open_session(&server);
    let other_session = open_session(&server);

    send_in_session(&server, &session, refund(1)).expect_status(200);
    send_in_session(&other_server, &other_session, cancel(1)).expect_status(202);
    send_in_session(&server, &session, refund(2)).expect_status(200);
    assert_eq!(count_payments(&project), 2);

    send_in_session(&other_server, &session, cancel(2)).expect_status(202);
    assert_joined_once(&project, |request| ask_over_http(&server, TOKEN, request));
}

#[test]
fn a_run_that_waits_is_joined_until_its_result_is_seen() {
    let project = shop();
    let server = ApiServer::new(&project, "");
    let call_gated = || ask_over_http(&server, TOKEN, call(1, "gated"))["structuredContent"].take();

    let first_run = call_gated();
    assert_eq!(call_gated()["id"], first_run["id"]);
    project.cli("approve last").exits(0);
    assert_eq!(call_gated(), order());
    assert_eq!(count_runs(&project), 1);

    // Looking a run up also counts as seeing its result.
    let second_run = call_gated();
    project.cli("approve last").exits(0);
    get_run(&server, TOKEN, &second_run["id"]);
    assert_eq!(call_gated()["status"], "waiting");
    assert_eq!(count_runs(&project), 3);
}

#[test]
fn a_joined_run_fails_a_wait_whose_timeout_has_passed() {
    let project = shop();
    let workflow = indoc! {"
        steps:
          ok:
            approval: Go?
            timeout: 1s
    "};
    project.write_workflow("gated", workflow);
    let mut client = StdioClient::start(&project);

    let mut results = (1..=10_000).map(|id| client.ask(call(id, "gated")));
    let failed = results.find(|result| result["isError"] == true).unwrap();

    assert_contains(string(&failed["content"][0]["text"]), "(timeout)");
    assert_eq!(count_runs(&project), 1);
}

#[test]
fn pruning_keeps_the_run_that_waits_and_forgets_those_that_ended() {
    let project = shop();
    let mut client = StdioClient::start(&project);
    client.ask(refund(1));
    client.ask(refund(2));
    let waiting = client.ask(call(3, "gated"));

    project.cli("runs prune --older-than 0s").exits(0);

    let joined = client.ask(call(4, "gated"));
    assert_eq!(
        joined["structuredContent"]["id"],
        waiting["structuredContent"]["id"]
    );

    client.ask(refund(5));
    client.ask(refund(6));
    assert_eq!(count_payments(&project), 4);
}
