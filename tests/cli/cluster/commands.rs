//! Every command works as it does on one machine, while workers drive the runs.

use std::thread;
use std::time::Duration;

use indoc::indoc;
use serde_json::json;

use super::Cluster;
use super::servers::free_port;
use crate::serving::{self, ApiServer, publish_two_versions};
use crate::support::{
    Project, RETURN_HI, assert_contains, assert_lacks, batch_input, calls, echo, echo_except,
    eventually, mentions, no_reply, outputs_text, says, string,
};

#[test]
fn runs_are_started_answered_retried_forked_and_cancelled_from_another_machine() {
    let cluster = Cluster::new(serving::project(), "");
    let client = &cluster.client;
    let _worker = cluster.start_worker("");

    // One machine starts a run, and the other approves it.
    let run = client
        .cli("run gated --set text=confidential --json")
        .exits(3)
        .json();
    let approved = cluster.workers.json("approve last");
    assert_eq!(approved["output"], json!({"text": "confidential"}));
    assert_eq!(client.last_decisions()[0]["skill"]["version"], "1.0.0");

    // Temporal learns the run's ID, and none of its content.
    let id = string(&run["id"]);
    let history = cluster
        .temporal
        .cli(&format!("workflow show --detailed -w stipule-{id}"));
    assert_contains(&history, &format!("input[0]: {id}"));
    assert_lacks(&history, "confidential");

    // A failed run is retried, and then forked.
    let run_with_key = "run flow --set text=hi --idempotency-key k";
    client.model.answer(|_| says("no"));
    client.cli(run_with_key).exits(1);
    client.cli("runs resume last").exits(1);
    client.model.answer(echo);
    client.cli(run_with_key).exits(0);
    let fork = client.json("runs fork last --from a");
    assert_eq!(fork["output"], json!({"text": "hi"}));

    // Cancelling a run also ends the command that waits for it.
    client.model.answer(echo_except("slow", no_reply()));
    let mut waiting_command = client.start_until("run flow --set text=slow", "slow");
    client.cli("runs cancel last").exits(1).prints("cancelled");
    assert_eq!(waiting_command.exit_code(), 1);

    assert_eq!(client.list("runs list").len(), 4);
    cluster.workers.cli("doctor").prints("Temporal at");
}

#[test]
fn a_timeout_is_temporals_timer_and_an_answer_cuts_it_short() {
    let cluster = Cluster::new(serving::project(), "");
    let client = &cluster.client;
    let _worker = cluster.start_worker("");
    let workflow = indoc! {"
        steps:
          a:
            approval: Go?
            timeout: 1h
          b:
            approval: Sure?
            timeout: 3s
            needs: [a]
    "};
    client.write_workflow("flow", workflow);

    let run = client.cli("run flow --json").exits(3).json();
    let show_history = format!("workflow show -w stipule-{}", string(&run["id"]));
    eventually(|| cluster.temporal.cli(&show_history).contains("TimerStarted"));

    client.cli("approve last").exits(3);
    eventually(|| client.json("runs show")["error"]["kind"] == "timeout");
    eventually(|| !cluster.temporal.cli("workflow list").contains("Running"));
}

#[test]
fn the_server_accepts_runs_before_any_worker_and_a_rollout_rolls_itself_back() {
    let cluster = Cluster::new(serving::project(), "");
    let client = &cluster.client;
    publish_two_versions(client, "Get it wrong.");
    client.model.answer(echo_except("wrong", says("no")));
    let server = ApiServer::new(client, "");

    let run = server.start_run("gated", "hi");
    assert!(client.model.requests().is_empty());

    let _workers = [cluster.start_worker(""), cluster.start_worker("")];
    server.wait_for_status(&run, "waiting");
    assert_eq!(server.approve(&run)["status"], "succeeded");
    assert_contains(&server.get(&format!("{run}/events")).text, r#""answered""#);

    cluster
        .workers
        .cli("rollout start echo@1.0.1 --skip-eval")
        .exits(0);
    client
        .pipe(&batch_input(["hi"; 40]), "run flow --batch -")
        .exits(0);
    eventually(|| server.get("/api/rollouts/echo").expect_status(200)["state"] == "rolled_back");
}

#[test]
fn a_wrong_temporal_is_explained_and_nothing_is_stored() {
    let cluster = Cluster::new(serving::project(), "");
    let client = &cluster.client;
    let good_settings = client.read("stipule.yaml");
    let good_address = format!("address: '{}'", cluster.temporal.address());

    let assert_explained = |temporal_keys: &[&str], message: &str| {
        let keys = temporal_keys.join("\n    ");
        client.write("stipule.yaml", good_settings.replace(&good_address, &keys));
        for command in ["run flow --set text=hi", "worker", "serve --port 0"] {
            client.cli(command).exits(2).prints(message);
        }
    };

    let unused = format!("127.0.0.1:{}", free_port());
    assert_explained(
        &[&format!("address: '{unused}'")],
        &format!("cannot use Temporal at {unused}: Connection refused"),
    );
    assert_explained(
        &[&good_address, "namespace: nonesuch"],
        "nonesuch is not found",
    );
    assert_explained(&[&good_address, "tls: true"], "cannot use Temporal");
    assert_explained(
        &[&good_address, "api_key_env: ABSENT"],
        "`ABSENT`, which is not set",
    );
    assert_explained(
        &["address: https://temporal.example"],
        "the address must be `HOST:PORT`",
    );

    assert!(cluster.workers.list("runs list").is_empty());
}

#[test]
fn an_answer_counts_from_when_it_is_given_although_no_worker_is_up() {
    let cluster = Cluster::new(serving::project(), "");
    let client = &cluster.client;
    let worker = cluster.start_worker("");
    let workflow = indoc! {"
        steps:
          a:
            approval: Go?
            timeout: 8s
    "};
    client.write_workflow("flow", workflow);
    let server = ApiServer::new(client, "");
    let run = server.run("flow", "");

    drop(worker);
    server
        .post(&format!("{run}/approve"), json!({}))
        .expect_status(202);
    client.cli("reject last").exits(1).prints("was ignored");

    // The timeout passes before a worker sees the approval.
    thread::sleep(Duration::from_secs(8));
    let _worker = cluster.start_worker("");
    server.wait_for_status(&run, "succeeded");
}

#[test]
fn a_worker_reads_the_files_of_skills_that_it_does_not_have_on_disk() {
    let cluster = Cluster::new(Project::with_workflow(RETURN_HI), "");
    let client = &cluster.client;
    let _worker = cluster.start_worker("");
    client.model.answer(|request| {
        if mentions(request, "tool_call_id") {
            return outputs_text("done");
        }
        calls("Skill", r#"{"file": "guide.md"}"#)
    });

    client.write("skills/echo/guide.md", "WORKING COPY");
    client.cli("run flow").exits(0);
    client.write("skills/echo/guide.md", "PUBLISHED");
    client.cli("skills publish echo").exits(0);
    client.remove("skills");
    client.cli("run flow").exits(0);

    assert_eq!(client.model.count("WORKING COPY"), 1);
    assert_eq!(client.model.count("PUBLISHED"), 1);
}
