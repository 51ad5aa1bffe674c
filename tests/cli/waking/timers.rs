//! Sleeps and timeouts, with and without a process that stays for them.

use indoc::{formatdoc, indoc};
use serde_json::json;

use super::{AWAIT_REPLY, reply, run_until, show};
use crate::serving::{ApiServer, run_body};
use crate::support::{Project, batch_input, eventually, pluck, string};

/// Creates a project whose workflow sleeps, and then echoes its input.
fn sleeping_for(duration: &str) -> Project {
    Project::with_workflow(&formatdoc! {"
        steps:
          pause: {{sleep: {duration}}}
          a:
            skill: echo
            with: ${{{{ input }}}}
            needs: [pause]
        output: ${{{{ steps.a.output.text }}}}
    "})
}

#[test]
fn commands_sit_out_a_short_sleep() {
    let project = sleeping_for("1s");
    assert_eq!(project.json("run flow --set text=hi")["output"], "hi");
    assert_eq!(project.json("runs fork last --from pause")["output"], "hi");

    let batch = project.pipe(&batch_input(["a", "b", "c"]), "run flow --batch -");
    let runs = batch.exits(0).json_lines();
    assert_eq!(pluck(&runs, "/output"), ["a", "b", "c"]);

    let gated = "ok: {approval: Go?}\n  pause: {needs: [ok], ";
    project.edit("workflows/flow.yaml", "pause: {", gated);
    run_until(&project, "later", "waiting");
    assert_eq!(project.json("approve last")["output"], "later");
}

#[test]
fn a_long_sleep_holds_no_process() {
    let project = sleeping_for("2h");
    project
        .cli("run flow --set text=hi")
        .exits(3)
        .prints("pause sleeps until")
        .prints("stipule serve");
    assert_eq!(show(&project, "last")["waiting"][0]["kind"], "timer");
    project.cli("runs resume last").exits(3);

    let server = ApiServer::new(&project, "");
    let run = server.post("/api/runs?wait=true", run_body("flow", "hi"));
    assert_eq!(run.expect_status(200)["status"], "waiting");
    assert!(server.list("/api/inbox").is_empty());
    assert_eq!(project.model.count("hi"), 0);
}

#[test]
fn a_command_that_sits_out_a_sleep_notices_a_cancellation() {
    let project = sleeping_for("59s");
    let mut command = project.spawn("run flow --set text=hi");
    eventually(|| project.list("runs list --status waiting").len() == 1);

    project.cli("runs cancel last").exits(1);
    assert_eq!(command.exit_code(), 1);
}

#[test]
fn a_sleep_outlasts_the_command_that_sat_it_out() {
    let project = sleeping_for("3s");
    let command = project.spawn("run flow --set text=hi");
    eventually(|| !project.list("runs list").is_empty());
    drop(command);

    assert_eq!(project.json("runs resume last")["output"], "hi");
}

#[test]
fn a_request_that_waits_gets_the_result_after_a_short_sleep() {
    let project = sleeping_for("1s");
    let server = ApiServer::new(&project, "");
    let run = server.post("/api/runs?wait=true", run_body("flow", "hi"));
    assert_eq!(run.expect_status(200)["output"], "hi");
    assert_eq!(project.model.count("hi"), 1);
}

#[test]
fn a_server_wakes_one_run_again_and_again() {
    // If the server backed off from a run that keeps falling due, this would take many minutes.
    let project = Project::with_workflow(indoc! {"
        steps:
          pause:
            sleep: 100ms
            for_each: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]
            concurrency: 1
    "});
    let server = ApiServer::new(&project, "");
    let run = server.post("/api/runs", json!({"workflow": "flow"}));
    let path = run.headers["location"].to_str().unwrap();
    server.wait_for_status(path, "succeeded");
}

#[test]
fn an_event_after_the_deadline_loses_although_nothing_ran_until_then() {
    let project = Project::with_workflow(&AWAIT_REPLY.replace("1h", "1s"));
    let run = run_until(&project, "T-1", "waiting");
    let deadline = show(&project, &run)["waiting"][0]["expires_at"].clone();
    eventually(|| stipule_engine::Timestamp::now().to_string().as_str() > string(&deadline));

    reply(&project, "T-1", "late", "").exits(0);
    project.cli("runs show").prints("That time has passed");
    project.cli("runs resume last").exits(1);
    assert_eq!(show(&project, &run)["error"]["kind"], "timeout");
}
