//! Crashes, other processes, and asking twice.

use std::process::Command;

use serde_json::json;
use wiremock::ResponseTemplate;

use crate::support::{Project, echo, echo_except, finish, never, says};

const CHAIN: &str = "steps:
  a: {skill: echo, with: {text: first}}
  each: {skill: echo, needs: [a], for_each: [one, two, three], concurrency: 1, with: {text: '${{ item }}'}}
output: ${{ steps.each.output | map(attribute='text') | list }}";

fn counts(project: &Project) -> [usize; 4] {
    ["first", "one", "two", "three"].map(|text| project.model.count(text))
}

#[test]
fn a_killed_run_resumes_on_its_own_sources_and_repeats_only_what_was_under_way() {
    let project = Project::with(CHAIN);
    project.model.answer(echo_except("two", never()));
    let running = project.start_until("run flow", "two");
    project
        .cli("runs resume last")
        .exits(2)
        .tells("still running");
    drop(running);
    let run = project.json("runs show");
    assert_eq!(
        [
            &run["status"],
            &run["steps"]["a"]["status"],
            &run["steps"]["each"]["status"]
        ],
        ["interrupted", "succeeded", "interrupted"]
    );
    ["skills", "workflows"]
        .iter()
        .for_each(|folder| std::fs::remove_dir_all(project.root().join(folder)).unwrap());
    project.model.answer(echo);
    assert_eq!(
        project.json("runs resume last")["output"],
        json!(["one", "two", "three"])
    );
    project.cli("runs resume last").exits(0);
    assert_eq!(counts(&project), [1, 1, 2, 1]);
}

#[test]
fn a_run_killed_during_a_repair_goes_on_from_its_last_turn() {
    let project = Project::with("steps: {a: {skill: echo, with: {text: hi}}}");
    project.model.answer(|request| {
        if request.to_string().contains("invalid") {
            never()
        } else {
            says("no")
        }
    });
    drop(project.start_until("run flow", "invalid"));
    project.model.answer(|_| says(r#"{"text": "ok"}"#));
    project.cli("runs resume last").exits(0);
    let requests = project.model.requests();
    assert_eq!((requests.len(), &requests[2]), (3, &requests[1]));
}

#[test]
fn a_failed_run_keeps_its_finished_steps_and_reads_endpoints_anew() {
    let project = Project::with(CHAIN);
    project
        .model
        .answer(echo_except("two", ResponseTemplate::new(503)));
    project
        .cli("run flow")
        .exits(1)
        .tells("step `each[1]` failed")
        .tells("runs resume");
    project.write(
        "stipule.yaml",
        "models: {default: {provider: openai_compatible, model: m, base_url: 'http://127.0.0.1:0', retries: 0}}",
    );
    project
        .cli("runs resume last")
        .exits(1)
        .tells("cannot be reached");
    project.configure("");
    project.model.answer(echo);
    project.cli("runs resume last").exits(0);
    assert_eq!(counts(&project), [1, 1, 2, 1]);
    let attempts = project.json("why last each[1]")["decisions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|d| d["status"].clone())
        .collect::<Vec<_>>();
    assert_eq!(attempts, ["failed", "failed", "succeeded"]);
}

#[cfg(unix)]
#[test]
fn ctrl_c_interrupts_and_cancel_ends_a_run_with_or_without_a_driver() {
    let project = Project::with(CHAIN);
    project.model.answer(|_| never());
    let mut running = project.start_until("run flow", "first");
    Command::new("kill")
        .args(["-INT", &running.0.id().to_string()])
        .status()
        .unwrap();
    assert_eq!(running.0.wait().unwrap().code(), Some(130));
    assert_eq!(project.json("runs list")[0]["status"], "interrupted");
    project
        .cli("runs cancel last")
        .exits(1)
        .tells("was cancelled");
    let mut running = project.start_until("run flow", "first");
    project.cli("runs cancel last").exits(1);
    assert_eq!(running.0.wait().unwrap().code(), Some(1));
    assert_eq!(
        project
            .json("runs list --status cancelled")
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn processes_that_race_to_make_the_store_with_one_key_share_one_run() {
    let project = Project::with(CHAIN);
    let ids: Vec<_> = std::thread::scope(|scope| {
        let racers = [(); 6]
            .map(|()| scope.spawn(|| project.json("run flow --idempotency-key k")["id"].clone()));
        racers.map(|racer| racer.join().unwrap()).into()
    });
    assert!(ids.iter().all(|id| *id == ids[0]));
    assert_eq!(counts(&project), [1; 4]);
    project
        .cli("run flow --idempotency-key k --set other=1")
        .exits(2)
        .tells("other input");
}

#[test]
fn a_keyed_batch_knows_lines_by_content_and_retries_only_what_failed() {
    let project = Project::with("steps: {a: {skill: echo, with: {text: '${{ input.text }}'}}}");
    let batch = |texts: &[&str]| {
        project.pipe(
            &texts
                .iter()
                .map(|text| format!("{}\n", json!({"text": text})))
                .collect::<String>(),
            "run flow --batch - --idempotency-key k",
        )
    };
    project
        .model
        .answer(echo_except("flaky", ResponseTemplate::new(503)));
    let before = batch(&["same", "flaky", "same"]).exits(1).lines();
    project.model.answer(echo);
    let after = batch(&["added", "same", "same", "flaky"]).exits(0).lines();
    assert_eq!(
        [&after[1]["id"], &after[3]["id"], &after[2]["id"]],
        [&before[0]["id"], &before[1]["id"], &before[2]["id"]]
    );
    assert_eq!(
        ["same", "flaky", "added"].map(|text| project.model.count(text)),
        [2, 2, 1]
    );
}

#[cfg(unix)]
#[test]
fn a_failed_commit_stops_the_run_and_loses_nothing_that_was_committed() {
    let project = Project::with(CHAIN);
    let huge = json!({"text": "x".repeat(2 << 20)}).to_string();
    project.model.answer(echo_except("two", says(&huge)));
    let mut limited = Command::new("sh");
    limited
        .args([
            "-c",
            "trap '' XFSZ; ulimit -f 1024; exec \"$0\" run flow",
            env!("CARGO_BIN_EXE_stipule"),
        ])
        .current_dir(project.root());
    let piped = std::process::Stdio::piped;
    finish(limited.stdin(piped()).stdout(piped()).stderr(piped()), "")
        .exits(1)
        .tells("is interrupted");
    assert_eq!(
        (counts(&project), &project.json("runs show")["status"]),
        ([1, 1, 1, 0], &json!("interrupted"))
    );
    project.model.answer(echo);
    project.cli("runs resume last").exits(0);
    assert_eq!(counts(&project), [1, 1, 2, 1]);
}

#[cfg(feature = "embedded")]
#[test]
fn a_failed_download_fails_its_step_and_keeps_the_others() {
    let project =
        Project::with("steps: {a: {value: 1}, b: {skill: echo, needs: [a], with: {text: hi}}}");
    project.model.answer(|_| ResponseTemplate::new(404));
    let mut command = project.command("run flow --model embedded --json");
    let failed = finish(
        command
            .env("HF_ENDPOINT", project.model.url())
            .env("STIPULE_CACHE", project.root().join("cache")),
        "",
    );
    assert_eq!(
        failed.exits(1).tells("cannot download the model").json()["steps"]["a"]["status"],
        "succeeded"
    );
    project.model.answer(echo);
    project.cli("runs resume last --model default").exits(0);
}
