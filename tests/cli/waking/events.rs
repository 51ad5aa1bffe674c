//! Sending events from the command line and over HTTP.

use indoc::indoc;
use serde_json::json;

use super::{AWAIT_REPLY, project, reply, run_until, show};
use crate::serving::{ApiServer, TOKEN};
use crate::support::{Project, eventually, pluck, user};

/// Sends good, bad, repeated and early events.
pub(crate) fn deliver_events(project: &Project) {
    project.write_workflow("flow", AWAIT_REPLY);
    let first = run_until(project, "T-1", "waiting");
    let second = run_until(project, "T-1", "waiting");
    let other = run_until(project, "T-2", "waiting");

    // A refused event does not use its id up.
    project
        .cli(r#"events send replied --key T-1 --id m-1 --data {"answer":7}"#)
        .exits(2)
        .prints("answer")
        .prints("the step `reply`");
    assert!(project.list("events list").is_empty());

    let sent = reply(project, "T-1", "Firefox", "--id m-1 --json");
    assert_eq!(sent.exits(0).json()["woken"], json!([first, second]));
    assert_eq!(show(project, &first)["output"], "Firefox");
    assert_eq!(show(project, &second)["output"], "Firefox");
    assert_eq!(show(project, &other)["status"], "waiting");

    // A run gets neither an event from before its start, nor a repeat of that.
    let late = run_until(project, "T-1", "waiting");
    let repeat = reply(project, "T-1", "Safari", "--id m-1 --json");
    let repeat = repeat.exits(0).json();
    assert_eq!(repeat["repeat"], true);
    assert_eq!(repeat["woken"], json!([]));
    project
        .cli("events send replied --key T-1 --id m-1 --data 7")
        .exits(0)
        .prints("was sent before");
    assert_eq!(show(project, &late)["status"], "waiting");

    let gated = AWAIT_REPLY.replace(
        "  reply:\n",
        "  ok: {approval: Ask?}\n  reply:\n    needs: [ok]\n",
    );
    project.write_workflow("flow", &gated);
    let early = run_until(project, "T-3", "waiting");
    project
        .cli("events send replied --key T-3 --data 7")
        .exits(0);
    reply(project, "T-3", "early", "")
        .exits(0)
        .prints("No run waits for it");
    assert_eq!(project.json(&format!("approve {early}"))["output"], "early");
}

#[test]
fn an_event_reaches_each_run_of_its_key_once() {
    deliver_events(&project());
}

#[test]
fn a_waiting_run_shows_the_command_that_wakes_it() {
    let project = project();
    project
        .cli_with_arg("run flow --set", "text=it's 1")
        .exits(3)
        .prints("reply waits for the event `replied`")
        .prints(r"stipule events send replied --key 'it'\''s 1' --data JSON")
        .omits("stipule approve");

    project.cli("approve last").exits(2);
    project.cli("runs resume last").exits(3);
    project
        .cli("runs trace")
        .exits(0)
        .prints("wait for an event");
}

#[test]
fn a_number_and_its_text_are_one_key() {
    let project = Project::with_workflow(indoc! {"
        steps:
          paid:
            wait: {event: paid, key: '${{ 40 + 2 }}'}
            timeout: 1h
    "});
    project.cli("run flow").exits(3);
    project
        .cli("events send paid --key 42")
        .exits(0)
        .prints("succeeded");

    let server = ApiServer::new(&project, "");
    let run = server.run("flow", "");
    let event = json!({"event": "paid", "key": 42});
    server.post("/api/events", event).expect_status(202);
    server.wait_for_status(&run, "succeeded");
}

#[test]
fn bad_events_are_refused_and_not_stored() {
    let project = project();
    let refusals = [
        ("replied --key k --data {oops", "--data"),
        ("replied --key=", "must not be empty"),
        ("replied --key k --id=", "id is empty"),
        ("re/plied? --key k", "name"),
        ("replied --key k --data @missing.json", "missing.json"),
        ("replied --key k --data @large.json", "1 MiB"),
    ];
    project.write("large.json", json!("x".repeat(1 << 20)).to_string());
    for (arguments, cause) in refusals {
        let command = format!("events send {arguments}");
        project.cli(&command).exits(2).prints(cause);
    }
    let long_key = "k".repeat(5000);
    reply(&project, &long_key, "a", "").exits(2).prints("bytes");

    let server = ApiServer::new(&project, "");
    let post = |body| server.post("/api/events", body);
    post(json!({"event": "replied"})).refuses(422, "key");
    post(json!({"event": "replied", "key": ["a"]})).refuses(422, "key");
    post(json!({"event": "replied", "key": "a\0b"})).refuses(422, "key");
    post(json!({"event": "replied", "key": "a", "dat": 1})).refuses(422, "dat");
    assert!(project.list("events list").is_empty());
}

#[test]
fn events_are_listed_newest_first() {
    let project = project();
    project.cli("events list").exits(0).prints("No events.");

    reply(&project, "T-1", "one", "--id m-1").exits(0);
    project.write("data.json", "\u{feff}{\"answer\": \"two\"}\r\n");
    project
        .cli("events send replied --key T-2 --data @data.json")
        .exits(0);
    project
        .pipe("[3]", "events send closed --key T-1 --data -")
        .exits(0);

    let events = project.list("events list");
    assert_eq!(
        pluck(&events, "/data"),
        [
            json!([3]),
            json!({"answer": "two"}),
            json!({"answer": "one"})
        ]
    );
    assert_eq!(events[2]["id"], "m-1");
    assert_eq!(events[2]["sender"], user());
    assert_eq!(project.list("events list replied").len(), 2);
    assert_eq!(project.list("events list --key T-1").len(), 2);
    assert_eq!(project.list("events list replied --key T-1").len(), 1);
    assert_eq!(project.list("events list --limit 1"), events[..1]);
}

#[test]
fn an_event_is_kept_for_a_run_that_its_sender_cannot_drive() {
    let project = project();
    let step = "  a: {skill: echo, with: {text: hi}, needs: [reply]}\noutput:";
    project.edit("workflows/flow.yaml", "output:", step);
    project.edit("stipule.yaml", "retries: 0", "api_key_env: MODEL_KEY");
    let key = [("MODEL_KEY", "key")];
    project
        .cli_with_env("run flow --set text=T-1", &key)
        .exits(3);

    reply(&project, "T-1", "kept", "")
        .exits(0)
        .prints("MODEL_KEY")
        .prints("runs resume");
    project
        .cli_with_env("runs resume last", &key)
        .exits(0)
        .prints("kept");
}

#[test]
fn sending_over_http_takes_the_right_event() {
    let mut project = project();
    project.configure(indoc! {"
        server:
          tokens:
            - {principal: desk, token_env: DESK_TOKEN, may: [event]}
            - {principal: shop, token_env: SHOP_TOKEN, may: [run, read, approve]}
    "});
    project.environment.push(("DESK_TOKEN", "desk".to_owned()));
    project.environment.push(("SHOP_TOKEN", "shop".to_owned()));
    let server = ApiServer::new(&project, "");
    let run = server.run("flow", "T-1");
    assert!(server.list("/api/inbox").is_empty());

    let event = json!({"event": "replied", "key": "T-1", "id": "m-1", "data": {"answer": "yes"}});
    let post = |token, body| server.post_as(token, "/api/events", body);
    post("shop", event.clone()).refuses(403, "event");
    post(
        "desk",
        json!({"event": "replied", "key": "T-1", "data": {}}),
    )
    .refuses(422, "answer");

    let sent = post("desk", event.clone()).expect_status(202);
    server.wait_for_status(&run, "succeeded");
    let finished = server.get(&run).expect_status(200);
    assert_eq!(sent["woken"], json!([finished["id"]]));
    assert_eq!(finished["output"], "yes");

    assert_eq!(post(TOKEN, event).expect_status(202)["repeat"], true);
    assert_eq!(project.list("events list")[0]["sender"], "desk");
}

#[test]
fn a_server_wakes_more_runs_than_it_has_room_for() {
    let project = project();
    let lines = "{\"text\": \"all\"}\n".repeat(150);
    project.pipe(&lines, "run flow --batch -").exits(3);

    let server = ApiServer::new(&project, "--max-runs 1");
    let event = json!({"event": "replied", "key": "all", "data": {"answer": "go"}});
    server.post("/api/events", event).expect_status(202);
    eventually(|| project.list("runs list --status succeeded").len() == 150);
}

#[test]
fn a_cancelled_run_stops_waiting_and_pruning_keeps_one_that_waits() {
    let project = project();
    let cancelled = run_until(&project, "T-1", "waiting");
    let kept = run_until(&project, "T-1", "waiting");
    project.cli(&format!("runs cancel {cancelled}")).exits(1);
    assert_eq!(project.json("runs prune --older-than 0s")["runs"], 1);

    let sent = reply(&project, "T-1", "still", "--json").exits(0).json();
    assert_eq!(sent["woken"], json!([kept]));
}

#[test]
fn a_fork_waits_for_an_event_of_its_own() {
    let project = project();
    let original = run_until(&project, "T-1", "waiting");
    reply(&project, "T-1", "first", "").exits(0);

    project.cli("runs fork last --from reply").exits(3);
    reply(&project, "T-1", "second", "").exits(0);
    assert_eq!(show(&project, "last")["output"], "second");
    assert_eq!(show(&project, &original)["output"], "first");
}

#[test]
fn an_id_may_be_a_number() {
    let project = project();
    let server = ApiServer::new(&project, "");
    for (id, is_repeat) in [(json!(17), false), (json!("17"), true)] {
        let event = json!({"event": "replied", "key": "T-1", "id": id});
        let sent = server.post("/api/events", event).expect_status(202);
        assert_eq!(sent["repeat"], is_repeat);
    }
    let event = json!({"event": "replied", "key": "T-1", "id": [17]});
    server
        .post("/api/events", event)
        .refuses(422, "a string or a number");
}
