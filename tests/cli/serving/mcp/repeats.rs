//! A client that calls again for want of an answer pays once.

use serde_json::{Value, json};

use super::clients::{Stdio, events, initialize, posting};
use super::{ask, ask_as, await_payment, hold, release, shop};
use crate::serving::{Served, TOKEN, send};
use crate::support::{Project, eventually, says};

fn call(id: u32, tool: &str) -> Value {
    json!({"id": id, "method": "tools/call", "params": {"name": tool, "arguments": {"text": "order 7"}}})
}

/// Its first progress tells that the server has taken the call.
fn call_with_progress(id: u32) -> Value {
    let mut call = call(id, "refund");
    call["params"]["_meta"] = json!({"progressToken": id});
    call
}

fn cancel(id: u32) -> Value {
    json!({"method": "notifications/cancelled", "params": {"requestId": id}})
}

fn payments(project: &Project) -> usize {
    project.read("ledger").lines().count()
}

fn runs(project: &Project) -> usize {
    project.json("runs list").as_array().unwrap().len()
}

fn finish_refund(project: &Project) {
    release(project);
    eventually(|| project.json("runs show")["status"] == "succeeded");
}

/// The first call gets the result of the run that has paid, and only the one after it pays again.
#[track_caller]
fn assert_joined_once(project: &Project, mut refund: impl FnMut(Value) -> Value) {
    let before = payments(project);
    assert_eq!(
        refund(call(100, "refund"))["structuredContent"],
        json!({"text": "order 7"})
    );
    assert_eq!(payments(project), before);

    refund(call(101, "refund"));
    assert_eq!(payments(project), before + 1);
}

fn over_http(server: &Served) -> impl FnMut(Value) -> Value {
    move |request| send(posting(server, TOKEN, request)).is(200)["result"].take()
}

/// Returns once the server has read all that was sent before.
fn sync(client: &mut Stdio) {
    client.ask(json!({"id": 99, "method": "tools/list"}));
}

#[test]
fn each_call_after_an_answer_is_new_work() {
    let project = shop();
    let mut client = Stdio::start(&project);
    for id in 1..=5 {
        client.ask(call(id, "refund"));
    }
    drop(client);

    Stdio::start(&project).ask(call(1, "refund"));
    assert_eq!(payments(&project), 6);

    project.model.answer(|_| says("no"));
    let mut client = Stdio::start(&project);
    assert_ne!(
        client.ask(call(1, "flow"))["content"],
        client.ask(call(2, "flow"))["content"]
    );
}

#[test]
fn a_cancelled_call_is_joined_after_its_run_has_ended() {
    let project = shop();
    hold(&project);
    let mut client = Stdio::start(&project);
    client.send(call(1, "refund"));
    await_payment(&project);

    client.send(cancel(1));
    sync(&mut client);
    finish_refund(&project);
    assert_joined_once(&project, |request| client.ask(request));
}

#[test]
fn a_cancellation_that_crosses_the_answer_counts() {
    let project = shop();
    let mut client = Stdio::start(&project);
    client.ask(call(1, "refund"));

    client.send(cancel(1));
    assert_joined_once(&project, |request| client.ask(request));
}

#[test]
fn only_the_answer_to_the_last_call_counts() {
    let project = shop();
    hold(&project);
    let mut client = Stdio::start(&project);
    client.send(call(1, "refund"));
    await_payment(&project);

    // The client has silently given up on the first call, and then cancels the second.
    client.send(call_with_progress(2));
    while client.receive()["params"]["message"].is_null() {}
    client.send(cancel(2));
    sync(&mut client);
    release(&project);
    while client.receive()["id"] != 1 {}

    assert_joined_once(&project, |request| client.ask(request));
    assert_eq!(payments(&project), 2);
}

#[test]
fn calls_that_race_in_several_processes_share_one_run() {
    let project = shop();
    hold(&project);
    let mut clients: Vec<_> = (0..3).map(|_| Stdio::start(&project)).collect();
    for client in &mut clients {
        client.send(call_with_progress(1));
    }
    for client in &mut clients {
        while client.receive()["params"]["message"].is_null() {}
    }

    release(&project);
    for client in &mut clients {
        let answer = std::iter::repeat_with(|| client.receive())
            .find(|message| message["id"] == 1)
            .unwrap();
        assert_eq!(
            answer["result"]["structuredContent"],
            json!({"text": "order 7"})
        );
    }
    assert_eq!(payments(&project), 1);
}

#[test]
fn a_call_resumes_the_run_of_a_killed_server() {
    let project = shop();
    hold(&project);
    let mut first = Stdio::start(&project);
    first.send(call(1, "refund"));
    await_payment(&project);

    drop(first);
    release(&project);
    let mut second = Stdio::start(&project);
    assert_joined_once(&project, |request| second.ask(request));
}

#[test]
fn a_call_takes_over_when_the_driver_that_it_watches_dies() {
    let project = shop();
    hold(&project);
    let mut first = Stdio::start(&project);
    first.send(call(1, "refund"));
    await_payment(&project);
    let mut second = Stdio::start(&project);
    second.send(call_with_progress(1));
    while second.receive()["params"]["message"].is_null() {}

    drop(first);
    release(&project);
    let answer = std::iter::repeat_with(|| second.receive())
        .find(|message| message["id"] == 1)
        .unwrap();
    assert_eq!(
        answer["result"]["structuredContent"],
        json!({"text": "order 7"})
    );
    assert_eq!(payments(&project), 1);
}

#[test]
fn an_answer_after_the_client_has_shut_down_has_not_arrived() {
    let project = shop();
    hold(&project);
    let mut first = Stdio::start(&project);
    first.send(call_with_progress(1));
    await_payment(&project);

    first.hang_up();
    first.receive();
    first.receive();
    release(&project);
    first.await_exit();

    let mut second = Stdio::start(&project);
    assert_joined_once(&project, |request| second.ask(request));
}

#[test]
fn a_dropped_connection_is_joined_by_its_own_principal_and_input_only() {
    let project = shop();
    hold(&project);
    let server = Served::new(&project, "");
    let connection = events(posting(&server, TOKEN, call_with_progress(1)));
    await_payment(&project);

    drop(connection);
    // The server has noticed by the time that a later stream has had progress.
    let mut other = call_with_progress(2);
    other["params"]["arguments"]["text"] = "order 8".into();
    let mut other = events(posting(&server, TOKEN, other));
    other.next();
    release(&project);
    assert!(other.any(|message| message["id"] == 2));
    eventually(|| {
        project
            .json("runs list --status succeeded")
            .as_array()
            .unwrap()
            .len()
            == 2
    });

    ask_as(
        &server,
        "shop",
        "tools/call",
        call(1, "refund")["params"].take(),
    );
    assert_eq!(payments(&project), 3);
    assert_joined_once(&project, over_http(&server));
}

#[test]
fn a_cancellation_over_http_reaches_any_server_and_only_its_own_session() {
    let project = shop();
    let first = Served::new(&project, "");
    let second = Served::new(&project, "");
    let open = || send(posting(&first, TOKEN, initialize())).headers["mcp-session-id"].clone();
    let own = open();
    let others = open();

    send(posting(&first, TOKEN, call(1, "refund")).header("mcp-session-id", &own)).is(200);
    send(posting(&second, TOKEN, cancel(1)).header("mcp-session-id", &others)).is(202);
    send(posting(&first, TOKEN, call(2, "refund")).header("mcp-session-id", &own)).is(200);
    assert_eq!(payments(&project), 2);

    send(posting(&second, TOKEN, cancel(2)).header("mcp-session-id", &own)).is(202);
    assert_joined_once(&project, over_http(&first));
}

#[test]
fn a_run_that_waits_is_joined_until_its_result_is_seen() {
    let project = shop();
    let server = Served::new(&project, "");
    let gated = || {
        ask(&server, "tools/call", call(1, "gated")["params"].take())["structuredContent"].take()
    };

    let waiting = gated();
    assert_eq!(gated()["id"], waiting["id"]);
    project.cli("approve last").exits(0);
    assert_eq!(gated(), json!({"text": "order 7"}));
    assert_eq!(runs(&project), 1);

    let next = gated();
    project.cli("approve last").exits(0);
    ask(
        &server,
        "tools/call",
        json!({"name": "stipule_get_run", "arguments": {"id": next["id"]}}),
    );
    assert_eq!(gated()["status"], "waiting");
    assert_eq!(runs(&project), 3);
}

#[test]
fn a_joined_run_fails_a_wait_whose_timeout_has_passed() {
    let project = shop();
    project.write(
        "workflows/gated.yaml",
        "steps: {ok: {approval: 'Go?', timeout: 1s}}",
    );
    let mut client = Stdio::start(&project);

    let mut ids = 1..;
    let failed = std::iter::repeat_with(|| client.ask(call(ids.next().unwrap(), "gated")))
        .take(10_000)
        .find(|result| result["isError"] == true);
    assert!(
        failed.unwrap()["content"][0]["text"]
            .as_str()
            .unwrap()
            .contains("(timeout)")
    );
    assert_eq!(runs(&project), 1);
}

#[test]
fn pruning_keeps_the_run_that_waits_and_forgets_those_that_ended() {
    let project = shop();
    let mut client = Stdio::start(&project);
    client.ask(call(1, "refund"));
    client.ask(call(2, "refund"));
    let waiting = client.ask(call(3, "gated"))["structuredContent"]["id"].take();

    project.cli("runs prune --older-than 0s").exits(0);
    assert_eq!(
        client.ask(call(4, "gated"))["structuredContent"]["id"],
        waiting
    );
    client.ask(call(5, "refund"));
    client.ask(call(6, "refund"));
    assert_eq!(payments(&project), 4);
}
