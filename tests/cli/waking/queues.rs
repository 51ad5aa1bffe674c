//! Runs that take turns by their `concurrency` key.

use indoc::indoc;
use serde_json::json;

use super::{project, run_until, show};
use crate::serving::{ApiServer, TOKEN, run_body, run_path, send};
use crate::support::{Project, batch_input, eventually, last_message, no_reply, pluck, string};

/// A workflow that echoes its text, and keeps the turn of that text until it is approved.
const GATED: &str = indoc! {"
    concurrency: {key: '${{ input.text }}'}
    steps:
      a: {skill: echo, with: '${{ input }}'}
      ok: {approval: Go?, needs: [a]}
"};

/// A workflow whose runs all share a key. The model is told when a run enters and when it leaves.
pub(super) const ONE_AT_A_TIME: &str = indoc! {"
    concurrency: {key: all}
    steps:
      enter: {skill: echo, with: {text: 'enter ${{ input.text }}'}}
      pause: {sleep: 100ms, needs: [enter]}
      leave: {skill: echo, with: {text: 'leave ${{ input.text }}'}, needs: [pause]}
"};

/// Asserts that the model has seen exactly these runs of [`ONE_AT_A_TIME`], one after another.
#[track_caller]
pub(super) fn assert_took_turns(project: &Project, texts: &[String]) {
    let mut seen = Vec::new();
    for request in project.model.requests() {
        let input = string(&last_message(&request)["content"]);
        let input: serde_json::Value = serde_json::from_str(input).unwrap();
        seen.push(string(&input["text"]).to_owned());
    }
    // A request that was under way at a crash is sent again.
    seen.dedup();

    let mut expected = Vec::new();
    for text in texts {
        expected.push(format!("enter {text}"));
        expected.push(format!("leave {text}"));
    }
    assert_eq!(seen, expected);
}

/// Queues runs behind one that waits, and resumes and cancels them.
pub(crate) fn take_turns(project: &Project) {
    project.write_workflow("flow", GATED);
    let first = run_until(project, "T-1", "waiting");
    let second = run_until(project, "T-1", "queued");
    let third = run_until(project, "T-1", "queued");
    let fourth = run_until(project, "T-1", "queued");
    run_until(project, "T-2", "waiting");

    let queued = project.list("runs list --status queued");
    assert_eq!(pluck(&queued, "/id"), [&*fourth, &*third, &*second]);
    project
        .cli(&format!("runs resume {third}"))
        .exits(3)
        .prints("is queued")
        .prints(&first);
    project
        .cli(&format!("runs show {third}"))
        .exits(0)
        .prints("2 runs");
    project.cli(&format!("approve {second}")).exits(2);
    project.cli(&format!("runs cancel {second}")).exits(1);
    assert_eq!(project.model.count("T-1"), 1);

    project.cli(&format!("approve {first}")).exits(0);
    eventually(|| project.cli(&format!("runs resume {third}")).code == 3);
    assert_eq!(show(project, &third)["status"], "waiting");
    assert_eq!(show(project, &fourth)["status"], "queued");
    assert_eq!(project.model.count("T-1"), 2);
}

/// Starts runs of a workflow that refuses them while its key is busy.
pub(crate) fn reject_when_busy(project: &Project) {
    let workflow = GATED.replacen("'}", "', when_busy: reject}", 1);
    project.write_workflow("flow", &workflow);
    let keyed = "run flow --set text=R-1 --idempotency-key once --json";
    let first = project.cli(keyed).exits(3).json();
    let first = string(&first["id"]);

    let runs_before = project.list("runs list").len();
    project
        .cli("run flow --set text=R-1")
        .exits(2)
        .prints("is busy")
        .prints(first);
    assert_eq!(project.list("runs list").len(), runs_before);
    assert_eq!(project.cli(keyed).exits(3).json()["id"], first);

    project.cli(&format!("approve {first}")).exits(0);
    run_until(project, "R-1", "waiting");
}

/// Runs a batch whose lines share a key. The model must not have been asked before.
pub(crate) fn run_batch_in_order(project: &Project) {
    project.write_workflow("flow", ONE_AT_A_TIME);
    let texts: Vec<_> = (0..12).map(|number| number.to_string()).collect();
    project
        .pipe(&batch_input(&texts), "run flow --batch -")
        .exits(0);
    assert_took_turns(project, &texts);
}

#[test]
fn runs_of_one_key_go_in_order_of_arrival() {
    take_turns(&project());
}

#[test]
fn a_busy_key_can_refuse_runs() {
    let project = project();
    reject_when_busy(&project);

    let server = ApiServer::new(&project, "");
    server
        .post("/api/runs", run_body("flow", "R-1"))
        .refuses(409, "is busy");
}

#[test]
fn a_batch_reports_the_lines_that_a_busy_key_refuses_and_runs_the_rest() {
    let project = Project::with_workflow(&GATED.replacen("'}", "', when_busy: reject}", 1));
    let input = batch_input(["a", "a", "b"]);
    let outcome = project
        .pipe(&input, "run flow --batch - --concurrency 1")
        .exits(1)
        .prints("2 waiting, 1 refused");
    assert_eq!(pluck(&outcome.json_lines(), "/input/text"), ["a", "b"]);
}

#[test]
fn a_limit_lets_that_many_runs_go() {
    let project = Project::with_workflow(&GATED.replacen("'}", "', limit: 2}", 1));
    let batch = project.pipe(&batch_input(["a", "a", "a"]), "run flow --batch -");
    let runs = batch.exits(3).prints("2 waiting, 1 queued").json_lines();
    assert_eq!(pluck(&runs, "/status"), ["waiting", "waiting", "queued"]);
}

#[test]
fn a_batch_runs_the_lines_of_one_key_in_order() {
    run_batch_in_order(&project());
}

#[test]
fn commands_in_separate_processes_wait_for_their_turns() {
    let project = Project::with_workflow(&ONE_AT_A_TIME.replace("100ms", "1s"));
    let texts = ["a", "b", "c"].map(str::to_owned);
    let mut commands = Vec::new();
    for text in &texts {
        commands.push(project.spawn(&format!("run flow --set text={text}")));
        eventually(|| project.list("runs list").len() == commands.len());
    }

    for command in &mut commands {
        assert_eq!(command.exit_code(), 0);
    }
    assert_took_turns(&project, &texts);
}

#[test]
fn a_command_stops_waiting_once_the_run_ahead_has_lost_its_driver() {
    let project = Project::with_workflow(ONE_AT_A_TIME);
    project.model.answer(|_| no_reply());
    let ahead = project.start_until("run flow --set text=a", "enter a");
    let mut behind = project.spawn("run flow --set text=b");
    eventually(|| project.list("runs list --status queued").len() == 1);

    drop(ahead);
    assert_eq!(behind.exit_code(), 3);
    assert_eq!(project.model.count("enter b"), 0);
}

#[test]
fn a_failed_run_and_a_fork_join_the_back_of_the_queue() {
    let project = Project::with_workflow(GATED);
    let failed = run_until(&project, "T-1", "waiting");
    project.cli("reject last").exits(1);
    let holder = run_until(&project, "T-1", "waiting");

    let resumed = project.cli(&format!("runs resume {failed} --json"));
    assert_eq!(resumed.exits(3).json()["status"], "queued");
    let fork = project.cli(&format!("runs fork {holder} --from a --json"));
    assert_eq!(fork.exits(3).json()["status"], "queued");
    assert_eq!(project.model.count("T-1"), 2);

    project
        .cli(&format!("approve {holder}"))
        .exits(0)
        .prints(&format!("runs resume {failed}"));
    let _server = ApiServer::new(&project, "");
    eventually(|| show(&project, &failed)["status"] == "waiting");
    assert_eq!(show(&project, "last")["status"], "queued");
}

#[test]
fn a_server_moves_a_queue_on_when_a_run_is_cancelled() {
    let project = Project::with_workflow(GATED);
    let server = ApiServer::new(&project, "");
    let first = server.run("flow", "T-1");

    let start = || {
        let request = server.post_request(TOKEN, "/api/runs?wait=true", run_body("flow", "T-1"));
        send(request.header("idempotency-key", "second")).expect_status(202)
    };
    let second = start();
    assert_eq!(second["status"], "queued");
    assert_eq!(start()["id"], second["id"]);
    assert_eq!(server.list("/api/runs?status=queued").len(), 1);
    let metrics = server.get("/metrics").text;
    assert!(metrics.contains("stipule_runs_queued_total{workflow=\"flow\"} 1"));

    let cancel = format!("{first}/cancel");
    server.post(&cancel, json!({})).expect_status(200);
    server.wait_for_status(&run_path(&second), "waiting");
}

#[test]
fn a_request_that_waits_gets_its_result_after_its_turn() {
    let project = Project::with_workflow(&ONE_AT_A_TIME.replace("100ms", "1s"));
    let server = ApiServer::new(&project, "");
    server.start_run("flow", "a");

    let second = server.post("/api/runs?wait=true", run_body("flow", "b"));
    assert_eq!(second.expect_status(200)["status"], "succeeded");
    assert_took_turns(&project, &["a", "b"].map(str::to_owned));
}

#[test]
fn a_batch_runs_nothing_if_a_line_has_no_key() {
    let project = Project::with_workflow(GATED);
    project
        .pipe(&batch_input(["a", ""]), "run flow --batch -")
        .exits(2)
        .prints("line 2")
        .prints("concurrency");
    assert!(project.list("runs list").is_empty());
}
