//! What the server does unasked, and how it ends.

use std::sync::Mutex;
use std::time::Duration;

use serde_json::json;

use super::{Served, TOKEN, address, project, start};
use crate::support::{echo, eventually, never};

#[test]
fn edits_are_picked_up_and_mistakes_are_not() {
    let project = project();
    let server = Served::new(&project, "");
    project.write("skills/echo/instructions.md", "Echo it anew.");
    eventually(|| !server.run("flow", "hi").is_empty() && project.model.count("anew") > 0);
    project.write("workflows/more/added.yaml", "steps: {a: {value: 1}}");
    eventually(|| {
        server
            .post("/api/runs", json!({"workflow": "added"}))
            .status
            == 200
    });

    let (waiting, config) = (server.run("gated", "hi"), project.read("stipule.yaml"));
    project.write("stipule.yaml", "models: [");
    eventually(|| server.get("/api/me").is(200)["problem"].is_string());
    server.reaches(&server.run("flow", "hi"), "succeeded");
    assert_eq!(
        server
            .post(&format!("{waiting}/approve?wait=true"), json!({}))
            .is(200)["status"],
        "succeeded"
    );
    project.write("stipule.yaml", config);
    eventually(|| server.get("/api/me").is(200)["problem"].is_null());
}

#[test]
fn a_revoked_grant_bites_although_it_makes_check_fail() {
    let (project, capability) = (
        project(),
        "capabilities: {pay: {risk: write, command: [cat]}}",
    );
    project.configure(&format!("{capability}\npolicy: [{{allow: pay}}]"));
    project.write(
        "workflows/paying.yaml",
        "steps: {a: {call: pay, with: {amount: 29}}}",
    );
    let server = Served::new(&project, "");
    server.reaches(&server.run("paying", ""), "succeeded");
    project.configure(capability);
    eventually(|| server.get("/api/me").is(200)["problem"].is_string());
    server
        .post("/api/runs", start("paying", ""))
        .refuses(409, "`pay`");
    server.reaches(&server.run("flow", "hi"), "succeeded");
}

#[test]
fn an_approval_times_out_with_nobody_asking() {
    let project = project();
    project.write(
        "workflows/flow.yaml",
        "steps: {ok: {approval: 'Go?', timeout: 1s}}",
    );
    let earlier = address(&project.cli("run flow --json").exits(3).json());
    let server = Served::new(&project, "");
    for run in [earlier, server.run("flow", "")] {
        server.reaches(&run, "failed");
        assert_eq!(server.get(&run).is(200)["error"]["kind"], "timeout");
    }
}

#[test]
fn a_run_goes_on_when_its_caller_hangs_up() {
    let project = project();
    project
        .model
        .answer(|request| echo(request).set_delay(Duration::from_secs(1)));
    let server = Served::new(&project, "");
    let request = server.posting(TOKEN, "/api/runs?wait=true", start("flow", "hi"));
    assert!(request.timeout(Duration::from_millis(500)).send().is_err());
    eventually(|| server.get("/api/runs").is(200)[0]["status"] == "succeeded");
}

#[test]
fn a_shutdown_lets_short_runs_end_and_leaves_long_ones_to_the_next_start() {
    let project = project();
    let slowly = |request: &_| echo(request).set_delay(Duration::from_secs(1));
    project.model.answer(move |request| {
        if request.to_string().contains("long") {
            never()
        } else {
            slowly(request)
        }
    });
    let mut server = Served::new(&project, "--drain 4s");
    let [_, long] = ["short", "long"]
        .map(|text| address(&server.post("/api/runs", start("flow", text)).is(202)));
    server.process.signal("TERM");
    assert!(server.process.0.wait().unwrap().success());
    let listed = project.json("runs list");
    assert_eq!(
        [&listed[0]["status"], &listed[1]["status"]],
        ["interrupted", "succeeded"]
    );
    project.model.answer(echo);
    Served::new(&project, "").reaches(&long, "succeeded");
}

#[test]
fn kill_9_under_load_loses_no_accepted_run() {
    let (project, accepted) = (project(), Mutex::new(Vec::new()));
    project
        .model
        .answer(|request| echo(request).set_delay(Duration::from_millis(50)));
    let server = Served::new(&project, "");
    let ask = || {
        while let Ok(answer) = server
            .posting(TOKEN, "/api/runs", start("flow", "hi"))
            .send()
        {
            accepted.lock().unwrap().extend(
                answer
                    .headers()
                    .get("location")
                    .map(|it| it.to_str().unwrap().to_owned()),
            );
        }
    };
    std::thread::scope(|scope| {
        (0..16).for_each(|_| _ = scope.spawn(ask));
        eventually(|| accepted.lock().unwrap().len() >= 200);
        server.process.signal("KILL");
    });
    let server = Served::new(&project, "");
    accepted
        .into_inner()
        .unwrap()
        .iter()
        .for_each(|run| server.reaches(run, "succeeded"));
}

#[test]
fn no_run_is_accepted_into_a_store_that_has_been_deleted() {
    let project = project();
    let server = Served::new(&project, "");
    server.run("flow", "hi");
    std::fs::remove_dir_all(project.root().join(".stipule")).unwrap();
    server
        .post("/api/runs", start("flow", "hi"))
        .refuses(503, "deleted or replaced");
}
