//! What the server does on its own: reloading files, timing out waits, stopping and recovering.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use indoc::indoc;
use serde_json::{Value, json};

use super::{ApiServer, TOKEN, project, run_body, run_path};
use crate::support::{CONSTANT, echo, eventually, mentions, no_reply, pluck};

/// Returns what the server reports as wrong with the project's files, or null.
fn problem(server: &ApiServer) -> Value {
    server.get("/api/me").expect_status(200)["problem"].take()
}

#[track_caller]
fn assert_run_succeeds(server: &ApiServer, workflow: &str, text: &str) {
    let run = server.run(workflow, text);
    server.wait_for_status(&run, "succeeded");
}

#[test]
fn edits_are_picked_up_and_mistakes_are_not() {
    let project = project();
    let server = ApiServer::new(&project, "");

    project.write("skills/echo/instructions.md", "Echo it anew.");
    eventually(|| {
        server.run("flow", "hi");
        project.model.count("anew") > 0
    });

    project.write_workflow("more/added", CONSTANT);
    eventually(|| {
        server
            .post("/api/runs", json!({"workflow": "added"}))
            .status
            == 200
    });

    // While the settings are broken, the last good ones are served.
    let waiting = server.run("gated", "hi");
    let good_settings = project.read("stipule.yaml");
    project.write("stipule.yaml", "models: [");
    eventually(|| problem(&server).is_string());
    assert_run_succeeds(&server, "flow", "hi");
    assert_eq!(server.approve(&waiting)["status"], "succeeded");

    project.write("stipule.yaml", good_settings);
    eventually(|| problem(&server).is_null());
}

#[test]
fn a_revoked_grant_takes_effect_although_it_makes_check_fail() {
    let capabilities = indoc! {"
        capabilities:
          pay:
            risk: write
            command: [cat]
    "};
    let workflow = indoc! {"
        steps:
          a:
            call: pay
            with: {amount: 29}
    "};
    let project = project();
    project.configure(&format!("{capabilities}policy: [{{allow: pay}}]"));
    project.write_workflow("paying", workflow);
    let server = ApiServer::new(&project, "");
    assert_run_succeeds(&server, "paying", "");

    project.configure(capabilities);
    eventually(|| problem(&server).is_string());

    server
        .post("/api/runs", run_body("paying", ""))
        .refuses(409, "`pay`");
    assert_run_succeeds(&server, "flow", "hi");
}

#[test]
fn an_approval_times_out_without_any_request() {
    let project = project();
    let workflow = indoc! {"
        steps:
          ok:
            approval: Go?
            timeout: 1s
    "};
    project.write_workflow("flow", workflow);

    let from_command_line = run_path(&project.cli("run flow --json").exits(3).json());
    let server = ApiServer::new(&project, "");
    let from_server = server.run("flow", "");

    for run in [from_command_line, from_server] {
        server.wait_for_status(&run, "failed");
        assert_eq!(
            server.get(&run).expect_status(200)["error"]["kind"],
            "timeout"
        );
    }
}

#[test]
fn a_run_continues_when_its_caller_disconnects() {
    let project = project();
    project
        .model
        .answer(|request| echo(request).set_delay(Duration::from_secs(1)));
    let server = ApiServer::new(&project, "");

    let response = server
        .post_request(TOKEN, "/api/runs?wait=true", run_body("flow", "hi"))
        .timeout(Duration::from_millis(500))
        .send();

    assert!(response.is_err());
    eventually(|| server.get("/api/runs").expect_status(200)[0]["status"] == "succeeded");
}

#[test]
fn a_shutdown_lets_short_runs_end_and_leaves_long_ones_to_the_next_start() {
    let project = project();
    project.model.answer(|request| {
        if mentions(request, "long") {
            no_reply()
        } else {
            echo(request).set_delay(Duration::from_secs(1))
        }
    });
    let server = ApiServer::new(&project, "--drain 4s");
    server.start_run("flow", "short");
    let long_run = server.start_run("flow", "long");

    server.shut_down();
    let newest_first = project.list("runs list");
    assert_eq!(
        pluck(&newest_first, "/status"),
        ["interrupted", "succeeded"]
    );

    project.model.answer(echo);
    let restarted = ApiServer::new(&project, "");
    restarted.wait_for_status(&long_run, "succeeded");
}

/// Starts runs until the server is gone, and collects the paths of those that it has accepted.
fn start_runs_until_killed(server: &ApiServer, accepted: &Mutex<Vec<String>>) {
    while let Ok(response) = server
        .post_request(TOKEN, "/api/runs", run_body("flow", "hi"))
        .send()
    {
        if let Some(location) = response.headers().get("location") {
            let run = location.to_str().unwrap().to_owned();
            accepted.lock().unwrap().push(run);
        }
    }
}

#[test]
fn kill_9_under_load_loses_no_accepted_run() {
    let project = project();
    project
        .model
        .answer(|request| echo(request).set_delay(Duration::from_millis(50)));
    let server = ApiServer::new(&project, "");
    let accepted = Mutex::new(Vec::new());

    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| start_runs_until_killed(&server, &accepted));
        }
        eventually(|| accepted.lock().unwrap().len() >= 200);
        server.process.signal("KILL");
    });

    let restarted = ApiServer::new(&project, "");
    for run in accepted.into_inner().unwrap() {
        restarted.wait_for_status(&run, "succeeded");
    }
}

#[test]
fn no_run_is_accepted_into_a_store_that_has_been_deleted() {
    let project = project();
    let server = ApiServer::new(&project, "");
    server.run("flow", "hi");

    project.remove(".stipule");

    server
        .post("/api/runs", run_body("flow", "hi"))
        .refuses(503, "deleted or replaced");
}
