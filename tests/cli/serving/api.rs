//! The HTTP API, as a caller with every right sees it.

use std::io::Cursor;

use indoc::indoc;
use reqwest::blocking::Body;
use serde_json::json;

use super::{
    ApiServer, Response, TOKEN, project, publish_two_versions, run_body, run_path, send,
    stream_events,
};
use crate::support::{array, assert_contains, echo, echo_except, eventually, no_reply, race, says};

/// Starts `flow` with the idempotency key `k`.
fn start_with_key(server: &ApiServer, path: &str, text: &str) -> Response {
    let request = server.post_request(TOKEN, path, run_body("flow", text));
    send(request.header("idempotency-key", "k"))
}

#[test]
fn a_run_is_started_approved_scored_and_explained() {
    let project = project();
    let server = ApiServer::new(&project, "");

    let run = server.start_run("gated", "hi");
    server.wait_for_status(&run, "waiting");
    let question = &server.list("/api/inbox")[0];
    assert_eq!(question["message"], "Go?");
    assert_eq!(question["may_answer"], true);

    let wrong_number = server.post(&format!("{run}/approve"), json!({"number": 2}));
    wrong_number.refuses(409, "with the number 2");

    let approval = json!({"step": "ok", "number": 1, "note": "fine"});
    let approved = server
        .post(&format!("{run}/approve?wait=true"), approval)
        .expect_status(200);
    assert_eq!(approved["output"], json!({"text": "hi"}));
    assert_eq!(approved, project.json("runs show"));

    let late_rejection = server.post(&format!("{run}/reject"), json!({}));
    late_rejection.refuses(409, "approved it");

    let score = json!({"run": approved["id"], "step": "a", "metric": "good", "value": 1});
    server.post("/api/feedback", score).expect_status(200);
    let why = server.get(&format!("{run}/why")).expect_status(200);
    assert_eq!(why["decisions"][0]["feedback"][0]["value"], json!(1.0));
    assert_eq!(why, project.json("why"));

    let plan = server.get(&format!("{run}/plan")).expect_status(200);
    assert_eq!(plan["steps"][1]["needs"], json!(["a"]));

    let metrics = server.get("/metrics").text;
    assert_contains(
        &metrics,
        r#"stipule_runs_total{workflow="gated",status="succeeded"} 1"#,
    );
    let labels = r#"skill="echo",version="1.0.0",model="default",arm="working_copy""#;
    let tokens = format!("stipule_tokens_total{{{labels},direction=\"input\"}} 100");
    assert_contains(&metrics, &tokens);
}

#[test]
fn an_idempotency_key_gives_one_run_however_many_ask_at_once() {
    let project = project();
    let server = ApiServer::new(&project, "");
    let start_and_wait = |text| start_with_key(&server, "/api/runs?wait=true", text);

    let runs = race(8, || start_and_wait("hi").expect_status(200));
    let from_command_line = project.json("run flow --set text=hi --idempotency-key k");

    for run in &runs {
        assert_eq!(run["status"], "succeeded");
        assert_eq!(*run, runs[0]);
    }
    assert_eq!(from_command_line["id"], runs[0]["id"]);
    assert_eq!(project.model.requests().len(), 1);

    start_and_wait("other").refuses(422, "which has different input");
}

/// Returns the path in a response's `link` header, if there is another page.
fn next_page(response: &Response) -> Option<String> {
    let link = response.headers.get("link")?.to_str().unwrap();
    let (_, from_path) = link.split_once('<').unwrap();
    let (path, _) = from_path.split_once('>').unwrap();
    Some(path.to_owned())
}

#[test]
fn runs_come_in_pages_that_keep_their_filter() {
    let project = project();
    let server = ApiServer::new(&project, "");
    let mut waiting_newest_first = Vec::new();
    for number in [0, 2, 4, 6, 8] {
        waiting_newest_first.insert(0, server.run("gated", &format!("n{number}")));
        server.run("flow", &format!("n{}", number + 1));
    }

    let mut listed = Vec::new();
    let mut next = Some("/api/runs?status=waiting&limit=2".to_owned());
    while let Some(path) = next {
        let page = server.get(&path);
        next = next_page(&page);
        listed.extend(array(&page.expect_status(200)).iter().map(run_path));
    }

    assert_eq!(listed, waiting_newest_first);
    assert_eq!(server.list("/api/runs?workflow=flow").len(), 5);
    assert_eq!(server.list("/api/runs?where=input.text=='n3'").len(), 1);
}

#[test]
fn events_replay_the_past_follow_another_process_and_end_with_the_run() {
    let project = project();
    let server = ApiServer::new(&project, "");
    let path = format!("{}/events", server.run("gated", "hi"));

    let mut events = stream_events(server.get_request(TOKEN, &path));
    assert!(events.any(|event| event["kind"] == "waiting" && event["step"] == ""));

    project.cli("approve last").exits(0);
    let last_event = events.last().unwrap();
    assert_eq!(last_event["kind"], "succeeded");
    assert_eq!(last_event["output"], json!({"text": "hi"}));

    // A client that reconnects gets only the events that it has missed.
    let events_after = |number: u64| {
        send(
            server
                .get_request(TOKEN, &path)
                .header("last-event-id", number),
        )
    };
    let last_number = last_event["number"].as_u64().unwrap();
    assert_eq!(
        events_after(last_number - 1).text.matches("data:").count(),
        1
    );
    assert_eq!(events_after(last_number).status, 204);
}

#[test]
fn bad_requests_say_why_and_store_nothing() {
    let project = project();
    let server = ApiServer::new(&project, "--max-body 1000");

    let post_raw = |body: Body| server.post_raw("/api/runs", body);
    let deeply_nested = format!(r#"{{"workflow": "flow", "input": {}}}"#, "[".repeat(500));
    let huge = vec![b' '; 8 << 20];
    let huge_without_length = Body::new(Cursor::new(huge.clone()));
    post_raw(r#"{"workflow": "#.into()).refuses(400, "is not JSON");
    post_raw(r#"["flow"]"#.into()).refuses(400, "not a JSON object");
    post_raw(deeply_nested.into()).refuses(400, "recursion limit");
    post_raw(huge.into()).refuses(413, "larger than 1000 bytes");
    post_raw(huge_without_length).refuses(413, "larger than 1000 bytes");

    let post = |body| server.post("/api/runs", body);
    post(json!({"workflow": "flow", "principal": "alice"}))
        .refuses(422, "unknown field `principal`");
    post(json!({"workflow": "flow", "input": {"text": 5}})).refuses(422, "text");
    post(run_body("../stipule", "")).refuses(404, "there is no workflow");

    let get = |path| server.get(path);
    get("/api/runs?limit=0").refuses(400, "from 1 to 1000");
    get("/api/runs?state=failed").refuses(400, "unknown field `state`");
    get("/api/runs?where=nonsense").refuses(422, "nonsense");
    get("/api/runs/%00").refuses(404, "there is no run");
    get("/api/skills/echo/diff?old=..%2F..").refuses(404, "not a version range");

    assert!(server.list("/api/runs").is_empty());

    // A byte order mark is not a mistake.
    let with_byte_order_mark = format!("\u{feff}\r\n{}", run_body("flow", "hi"));
    post_raw(with_byte_order_mark.into()).expect_status(202);
}

#[test]
fn too_many_runs_are_refused_until_one_is_cancelled() {
    let project = project();
    project.model.answer(echo_except("slow", no_reply()));
    let server = ApiServer::new(&project, "--max-runs 1");
    let waiting = server.run("gated", "hi");
    let start_slow_run =
        || run_path(&start_with_key(&server, "/api/runs", "slow").expect_status(202));
    let start_another = || server.post("/api/runs", run_body("flow", "hi"));

    // At the limit, a request can still be repeated, and a run that waits can be answered.
    let slow = start_slow_run();
    assert_eq!(start_slow_run(), slow);
    server
        .post(&format!("{waiting}/reject?wait=true"), json!({}))
        .expect_status(200);
    start_another().refuses(429, "too many runs");

    let cancelled = server
        .post(&format!("{slow}/cancel"), json!({}))
        .expect_status(200);
    assert_eq!(cancelled["status"], "cancelled");

    eventually(|| start_another().status == 202);
    assert_eq!(server.list("/api/runs").len(), 3);
}

#[test]
fn a_failed_run_is_resumed_on_request() {
    let project = project();
    project.model.answer(|_| says("no"));
    let server = ApiServer::new(&project, "");
    let run = server.run("flow", "hi");
    assert_eq!(
        server.get(&run).expect_status(200)["error"]["kind"],
        "invalid_output"
    );

    project.model.answer(echo);
    let resumed = server
        .post(&format!("{run}/resume?wait=true"), json!({}))
        .expect_status(200);

    assert_eq!(resumed["status"], "succeeded");
}

#[test]
fn a_write_in_doubt_shows_its_arguments_and_is_resolved() {
    let project = project();
    project.configure(indoc! {"
        capabilities:
          pay:
            risk: write
            command: [sh, -c, 'kill -9 $$']
        policy:
          - allow: pay
    "});
    let workflow = indoc! {"
        steps:
          a:
            call: pay
            with: {amount: 29}
        output: ${{ steps.a.output }}
    "};
    project.write_workflow("flow", workflow);
    let server = ApiServer::new(&project, "");

    let run = server.run("flow", "");
    let question = &server.list("/api/inbox")[0];
    assert_eq!(
        question["call"],
        json!({"capability": "pay", "args": {"amount": 29}})
    );

    let resolve = |body| server.post(&format!("{run}/resolve?wait=true"), body);
    resolve(json!({"retry": true, "fail": true})).refuses(422, "exactly one");

    let resolved = resolve(json!({"output": {"paid": 29}})).expect_status(200);
    assert_eq!(resolved["output"], json!({"paid": 29}));
}

#[test]
fn a_rollout_is_started_and_steered_and_reaches_later_runs() {
    let project = project();
    publish_two_versions(&project, "Echo it well.");
    let personal_skill = indoc! {"
        ---
        name: private
        description: Mine.
        ---
        Mine.
    "};
    project.write("home/.claude/skills/private/SKILL.md", personal_skill);
    let server = ApiServer::new(&project, "");

    // The skills in the operator's home folder are not listed.
    assert_eq!(server.list("/api/skills").len(), 1);
    let diff = server
        .get("/api/skills/echo/diff?old=1.0.0&new=1.0.1")
        .expect_status(200);
    assert_eq!(diff["required_bump"], "patch");

    let steer = |command: &str| server.post(&format!("/api/rollouts/echo/{command}"), json!({}));
    let version_of_a_new_run = || {
        let run = server.run("flow", "hi");
        let why = server.get(&format!("{run}/why")).expect_status(200);
        why["decisions"][0]["skill"]["version"].clone()
    };
    let rollout = json!({"skill": "echo@1.0.1", "stages": ["shadow", 5], "skip_eval": true});
    server.post("/api/rollouts", rollout).expect_status(200);

    assert_eq!(steer("pause").expect_status(200)["state"], "paused");
    eventually(|| version_of_a_new_run() == "1.0.0");

    assert_eq!(steer("promote").expect_status(200)["state"], "promoted");
    eventually(|| version_of_a_new_run() == "1.0.1");

    assert_eq!(steer("rollback").expect_status(200)["state"], "rolled_back");
    eventually(|| version_of_a_new_run() == "1.0.0");

    steer("resume").expect_status(409);
}

#[test]
fn the_inbox_has_a_step_that_waits_while_its_run_continues() {
    let project = project();
    project.model.answer(|_| no_reply());
    let side_by_side = indoc! {"
        steps:
          a:
            skill: echo
            with: {text: hi}
          ok:
            approval: Go?
    "};
    project.write_workflow("both", side_by_side);
    let server = ApiServer::new(&project, "");

    // More than a page of newer runs are running too.
    let run = server.start_run("both", "");
    for _ in 0..101 {
        server.start_run("flow", "hi");
    }
    assert_eq!(server.list("/api/inbox")[0]["step"], "ok");

    // Only the command line knows the name `last`.
    server
        .post("/api/runs/last/approve", json!({}))
        .refuses(404, "there is no run");

    let approved = server
        .post(&format!("{run}/approve"), json!({}))
        .expect_status(202);
    assert_eq!(approved["steps"]["ok"]["status"], "succeeded");
    assert!(server.list("/api/inbox").is_empty());
}
