//! The API, as a caller with every right sees it.

use std::io::{BufRead, BufReader};

use reqwest::Method;
use serde_json::{Value, json};

use super::{Served, TOKEN, address, project, send, start};
use crate::support::{echo, echo_except, never, says};

#[test]
fn a_run_goes_from_its_start_through_an_approval_to_why() {
    let project = project();
    let server = Served::new(&project, "");
    let run = address(&server.post("/api/runs", start("gated", "hi")).is(202));
    server.reaches(&run, "waiting");
    let inbox = server.get("/api/inbox").is(200);
    assert_eq!(
        (&inbox[0]["message"], &inbox[0]["may_answer"]),
        (&json!("Go?"), &json!(true))
    );
    server
        .post(&format!("{run}/approve"), json!({"number": 2}))
        .refuses(409, "with the number 2");
    let approved = server
        .post(
            &format!("{run}/approve?wait=true"),
            json!({"step": "ok", "number": 1, "note": "fine"}),
        )
        .is(200);
    assert_eq!(
        (&approved["output"], &approved),
        (&json!({"text": "hi"}), &project.json("runs show"))
    );
    server
        .post(&format!("{run}/reject"), json!({}))
        .refuses(409, "approved it");
    server
        .post(
            "/api/feedback",
            json!({"run": approved["id"], "step": "a", "metric": "good", "value": 1}),
        )
        .is(200);
    let why = server.get(&format!("{run}/why")).is(200);
    assert_eq!(
        (&why, &why["decisions"][0]["feedback"][0]["value"]),
        (&project.json("why"), &json!(1.0))
    );
    assert_eq!(
        server.get(&format!("{run}/plan")).is(200)["steps"][1]["needs"],
        json!(["a"])
    );
    let metrics = server.get("/metrics").text;
    for line in [
        r#"stipule_runs_total{workflow="gated",status="succeeded"} 1"#,
        r#"stipule_tokens_total{direction="input"} 100"#,
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }
}

#[test]
fn a_key_gives_one_run_however_many_ask_at_once() {
    let project = project();
    let server = Served::new(&project, "");
    let ask = |text| {
        send(
            server
                .posting(TOKEN, "/api/runs?wait=true", start("flow", text))
                .header("idempotency-key", "k"),
        )
    };
    let runs = std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(|| ask("hi").is(200)))
            .map(|it| it.join().unwrap())
    });
    assert!(
        runs.iter()
            .all(|run| *run == runs[0] && run["status"] == "succeeded")
    );
    assert_eq!(
        project.json("run flow --set text=hi --idempotency-key k")["id"],
        runs[0]["id"]
    );
    assert_eq!(project.model.requests().len(), 1);
    ask("other").refuses(422, "which has other input");
}

#[test]
fn runs_come_in_pages_that_keep_their_filter() {
    let project = project();
    let server = Served::new(&project, "");
    let mut waiting: Vec<_> = (0..10)
        .map(|n| server.run(["gated", "flow"][n % 2], &format!("n{n}")))
        .step_by(2)
        .collect();
    let (mut next, mut listed) = (
        Some("/api/runs?status=waiting&limit=2".to_owned()),
        Vec::new(),
    );
    while let Some(page) = next.map(|path| server.get(&path)) {
        next = page.headers.get("link").map(|link| {
            link.to_str()
                .unwrap()
                .split(['<', '>'])
                .nth(1)
                .unwrap()
                .to_owned()
        });
        listed.extend(page.is(200).as_array().unwrap().iter().map(address));
    }
    waiting.reverse();
    assert_eq!(listed, waiting);
    assert_eq!(
        server
            .get("/api/runs?workflow=flow")
            .is(200)
            .as_array()
            .unwrap()
            .len(),
        5
    );
    assert_eq!(
        server
            .get("/api/runs?where=input.text=='n3'")
            .is(200)
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn events_replay_the_past_follow_another_process_and_end_with_the_run() {
    let project = project();
    let server = Served::new(&project, "");
    let path = format!("{}/events", server.run("gated", "hi"));
    let stream = BufReader::new(
        server
            .bare(Method::GET, &path)
            .bearer_auth(TOKEN)
            .send()
            .unwrap(),
    );
    let mut events = stream.lines().filter_map(|line| {
        serde_json::from_str::<Value>(line.unwrap().strip_prefix("data:")?).ok()
    });
    assert!(events.any(|event| event["kind"] == "waiting" && event["step"] == ""));
    project.cli("approve last").exits(0);
    let last = events.last().unwrap();
    assert_eq!(
        (&last["kind"], &last["output"]),
        (&json!("succeeded"), &json!({"text": "hi"}))
    );
    let after = |number: u64| {
        send(
            server
                .bare(Method::GET, &path)
                .bearer_auth(TOKEN)
                .header("last-event-id", number),
        )
    };
    let number = last["number"].as_u64().unwrap();
    assert_eq!(
        (
            after(number - 1).text.matches("data:").count(),
            after(number).status
        ),
        (1, 204)
    );
}

#[test]
fn bad_requests_say_why_and_store_nothing() {
    let project = project();
    let server = Served::new(&project, "--max-body 1000");
    let raw = |body: reqwest::blocking::Body| {
        send(
            server
                .bare(Method::POST, "/api/runs")
                .bearer_auth(TOKEN)
                .body(body),
        )
    };
    raw("{\"workflow\": ".into()).refuses(400, "is not JSON");
    raw("[\"flow\"]".into()).refuses(400, "not a JSON object");
    raw(format!("{{\"workflow\": \"flow\", \"input\": {}}}", "[".repeat(500)).into())
        .refuses(400, "recursion limit");
    raw(vec![b' '; 8 << 20].into()).refuses(413, "larger than 1000 bytes");
    raw(reqwest::blocking::Body::new(std::io::Cursor::new(
        vec![b' '; 8 << 20],
    )))
    .refuses(413, "larger than 1000 bytes");
    server
        .post(
            "/api/runs",
            json!({"workflow": "flow", "principal": "alice"}),
        )
        .refuses(422, "unknown field `principal`");
    server
        .post(
            "/api/runs",
            json!({"workflow": "flow", "input": {"text": 5}}),
        )
        .refuses(422, "text");
    server
        .post("/api/runs", start("../stipule", ""))
        .refuses(404, "there is no workflow");
    server
        .get("/api/runs?limit=0")
        .refuses(400, "from 1 to 1000");
    server
        .get("/api/runs?state=failed")
        .refuses(400, "unknown field `state`");
    server
        .get("/api/runs?where=nonsense")
        .refuses(422, "nonsense");
    server.get("/api/runs/%00").refuses(404, "there is no run");
    server
        .get("/api/skills/echo/diff?old=..%2F..")
        .refuses(404, "not a version range");
    assert_eq!(server.get("/api/runs").is(200), json!([]));
    raw(format!("\u{feff}\r\n{}", start("flow", "hi")).into()).is(202);
}

#[test]
fn too_many_runs_are_refused_until_one_is_cancelled() {
    let project = project();
    project.model.answer(echo_except("slow", never()));
    let server = Served::new(&project, "--max-runs 1");
    let waiting = server.run("gated", "hi");
    let keyed = || {
        address(
            &send(
                server
                    .posting(TOKEN, "/api/runs", start("flow", "slow"))
                    .header("idempotency-key", "k"),
            )
            .is(202),
        )
    };
    let slow = keyed();
    assert_eq!(keyed(), slow);
    server
        .post(&format!("{waiting}/reject?wait=true"), json!({}))
        .is(200);
    server
        .post("/api/runs", start("flow", "hi"))
        .refuses(429, "too many runs");
    assert_eq!(
        server.post(&format!("{slow}/cancel"), json!({})).is(200)["status"],
        "cancelled"
    );
    crate::support::eventually(|| server.post("/api/runs", start("flow", "hi")).status == 202);
    assert_eq!(server.get("/api/runs").is(200).as_array().unwrap().len(), 3);
}

#[test]
fn a_failed_run_is_tried_again_on_request() {
    let project = project();
    project.model.answer(|_| says("no"));
    let server = Served::new(&project, "");
    let run = server.run("flow", "hi");
    assert_eq!(server.get(&run).is(200)["error"]["kind"], "invalid_output");
    project.model.answer(echo);
    assert_eq!(
        server
            .post(&format!("{run}/resume?wait=true"), json!({}))
            .is(200)["status"],
        "succeeded"
    );
}

#[test]
fn a_write_in_doubt_shows_its_arguments_and_is_resolved() {
    let project = project();
    project.configure("capabilities: {pay: {risk: write, command: [sh, -c, 'kill -9 $$']}}\npolicy: [{allow: pay}]");
    project.write(
        "workflows/flow.yaml",
        "steps: {a: {call: pay, with: {amount: 29}}}\noutput: ${{ steps.a.output }}",
    );
    let server = Served::new(&project, "");
    let resolve = format!("{}/resolve?wait=true", server.run("flow", ""));
    assert_eq!(
        server.get("/api/inbox").is(200)[0]["call"],
        json!({"capability": "pay", "args": {"amount": 29}})
    );
    server
        .post(&resolve, json!({"retry": true, "fail": true}))
        .refuses(422, "exactly one");
    assert_eq!(
        server
            .post(&resolve, json!({"output": {"paid": 29}}))
            .is(200)["output"],
        json!({"paid": 29})
    );
}

#[test]
fn a_rollout_is_started_and_steered_and_reaches_later_runs() {
    let project = project();
    project.cli("skills publish echo").exits(0);
    project.write(
        "skills/echo/skill.yaml",
        project
            .read("skills/echo/skill.yaml")
            .replace("1.0.0", "1.0.1"),
    );
    project.write("skills/echo/instructions.md", "Echo it well.");
    project.cli("skills publish echo").exits(0);
    project.write(
        "home/.claude/skills/private/SKILL.md",
        "---\nname: private\ndescription: Mine.\n---\nMine.",
    );
    let server = Served::new(&project, "");
    assert_eq!(
        server.get("/api/skills").is(200).as_array().unwrap().len(),
        1
    );
    assert_eq!(
        server
            .get("/api/skills/echo/diff?old=1.0.0&new=1.0.1")
            .is(200)["required_bump"],
        "patch"
    );
    let is_served = |version: &str| {
        server
            .get(&format!("{}/why", server.run("flow", "hi")))
            .is(200)["decisions"][0]["skill"]["version"]
            == version
    };
    server
        .post(
            "/api/rollouts",
            json!({"skill": "echo@1.0.1", "stages": ["shadow", 5], "skip_eval": true}),
        )
        .is(200);
    for (order, state, version) in [
        ("pause", "paused", "1.0.0"),
        ("promote", "promoted", "1.0.1"),
        ("rollback", "rolled_back", "1.0.0"),
    ] {
        assert_eq!(
            server
                .post(&format!("/api/rollouts/echo/{order}"), json!({}))
                .is(200)["state"],
            state
        );
        crate::support::eventually(|| is_served(version));
    }
    server.post("/api/rollouts/echo/resume", json!({})).is(409);
}

#[test]
fn the_inbox_has_a_step_that_waits_while_its_run_goes_on() {
    let project = project();
    project.model.answer(|_| never());
    project.write(
        "workflows/both.yaml",
        "steps: {a: {skill: echo, with: {text: hi}}, ok: {approval: 'Go?'}}",
    );
    let server = Served::new(&project, "");
    let run = address(&server.post("/api/runs", start("both", "")).is(202));
    (0..101).for_each(|_| _ = server.post("/api/runs", start("flow", "hi")).is(202));
    assert_eq!(server.get("/api/inbox").is(200)[0]["step"], "ok");
    server
        .post("/api/runs/last/approve", json!({}))
        .refuses(404, "there is no run");
    assert_eq!(
        server.post(&format!("{run}/approve"), json!({})).is(202)["steps"]["ok"]["status"],
        "succeeded"
    );
    assert_eq!(server.get("/api/inbox").is(200), json!([]));
}
