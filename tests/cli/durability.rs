//! Runs survive crashes and failures, and an idempotency key starts only one run.

use indoc::indoc;
use serde_json::json;
use wiremock::ResponseTemplate;

use crate::support::{
    BINARY, ECHO_HI, ECHO_INPUT, Project, array, batch_input, echo, echo_except, mentions,
    no_reply, outputs_text, pluck, race, run_to_end, says,
};

/// Sends the model "first", "one", "two" and "three", one after another.
const CHAIN: &str = indoc! {"
    steps:
      a:
        skill: echo
        with: {text: first}
      each:
        skill: echo
        needs: [a]
        for_each: [one, two, three]
        concurrency: 1
        with:
          text: ${{ item }}
    output: ${{ steps.each.output | map(attribute='text') | list }}
"};

/// Returns the texts of [`CHAIN`] that the model has been sent, in order.
fn texts_sent(project: &Project) -> Vec<&'static str> {
    let mut sent = Vec::new();
    for request in project.model.requests() {
        for text in ["first", "one", "two", "three"] {
            if mentions(&request, text) {
                sent.push(text);
            }
        }
    }
    sent
}

#[test]
fn a_killed_run_resumes_from_its_stored_files_and_repeats_only_the_step_in_progress() {
    let project = Project::with_workflow(CHAIN);
    project.model.answer(echo_except("two", no_reply()));
    let running = project.start_until("run flow", "two");
    project
        .cli("runs resume last")
        .exits(2)
        .prints("still running");

    drop(running);
    let killed = project.json("runs show");
    assert_eq!(killed["status"], "interrupted");
    assert_eq!(killed["steps"]["a"]["status"], "succeeded");
    assert_eq!(killed["steps"]["each"]["status"], "interrupted");

    project.remove("skills");
    project.remove("workflows");
    project.model.answer(echo);
    let resumed = project.json("runs resume last");
    assert_eq!(resumed["output"], json!(["one", "two", "three"]));

    project.cli("runs resume last").exits(0);
    assert_eq!(
        texts_sent(&project),
        ["first", "one", "two", "two", "three"]
    );
}

#[test]
fn a_run_killed_during_a_repair_resumes_from_its_last_turn() {
    let project = Project::with_workflow(ECHO_HI);
    project.model.answer(|request| {
        let is_repair = mentions(request, "invalid");
        if is_repair { no_reply() } else { says("no") }
    });
    drop(project.start_until("run flow", "invalid"));

    project.model.answer(|_| outputs_text("ok"));
    project.cli("runs resume last").exits(0);

    let requests = project.model.requests();
    assert_eq!(requests.len(), 3);
    assert_eq!(requests[2], requests[1]);
}

#[test]
fn resuming_a_failed_run_keeps_its_finished_steps_and_reloads_endpoints() {
    let project = Project::with_workflow(CHAIN);
    project
        .model
        .answer(echo_except("two", ResponseTemplate::new(503)));
    project
        .cli("run flow")
        .exits(1)
        .prints("step `each[1]` failed")
        .prints("runs resume");

    let unreachable_model = indoc! {"
        models:
          default:
            provider: openai_compatible
            model: m
            base_url: http://127.0.0.1:0
            retries: 0
    "};
    project.write("stipule.yaml", unreachable_model);
    project
        .cli("runs resume last")
        .exits(1)
        .prints("cannot be reached");

    project.configure("");
    project.model.answer(echo);
    project.cli("runs resume last").exits(0);

    assert_eq!(
        texts_sent(&project),
        ["first", "one", "two", "two", "three"]
    );
    let why = project.json("why last each[1]");
    let statuses = pluck(array(&why["decisions"]), "/status");
    assert_eq!(statuses, ["failed", "failed", "succeeded"]);
}

#[cfg(unix)]
#[test]
fn ctrl_c_interrupts_a_run_and_cancel_ends_an_interrupted_or_a_running_one() {
    let project = Project::with_workflow(CHAIN);
    project.model.answer(|_| no_reply());

    let mut interrupted = project.start_until("run flow", "first");
    interrupted.signal("INT");
    assert_eq!(interrupted.exit_code(), 130);
    assert_eq!(project.json("runs list")[0]["status"], "interrupted");
    project
        .cli("runs cancel last")
        .exits(1)
        .prints("was cancelled");

    let mut running = project.start_until("run flow", "first");
    project.cli("runs cancel last").exits(1);
    assert_eq!(running.exit_code(), 1);

    assert_eq!(project.list("runs list --status cancelled").len(), 2);
}

#[test]
fn processes_that_race_to_create_the_store_with_one_key_share_one_run() {
    let project = Project::with_workflow(CHAIN);

    let runs = race(6, || project.json("run flow --idempotency-key k"));

    for run in &runs {
        assert_eq!(run["id"], runs[0]["id"]);
    }
    assert_eq!(texts_sent(&project), ["first", "one", "two", "three"]);
    project
        .cli("run flow --idempotency-key k --set other=1")
        .exits(2)
        .prints("different input");
}

#[test]
fn a_batch_with_a_key_matches_lines_by_content_and_retries_only_what_failed() {
    let project = Project::with_workflow(ECHO_INPUT);
    let run_batch = |texts: &[&str]| {
        project.pipe(
            &batch_input(texts),
            "run flow --batch - --idempotency-key k",
        )
    };

    project
        .model
        .answer(echo_except("flaky", ResponseTemplate::new(503)));
    let before = run_batch(&["same", "flaky", "same"]).exits(1).json_lines();
    project.model.answer(echo);
    let after = run_batch(&["added", "same", "same", "flaky"])
        .exits(0)
        .json_lines();

    assert_eq!(after[1]["id"], before[0]["id"], "the first `same`");
    assert_eq!(after[2]["id"], before[2]["id"], "the second `same`");
    assert_eq!(after[3]["id"], before[1]["id"], "`flaky`");
    assert_eq!(project.model.count("same"), 2);
    assert_eq!(project.model.count("flaky"), 2);
    assert_eq!(project.model.count("added"), 1);
}

#[cfg(unix)]
#[test]
fn a_failed_commit_stops_the_run_and_loses_nothing_that_was_committed() {
    let project = Project::with_workflow(CHAIN);
    let huge_reply = outputs_text(&"x".repeat(2 << 20));
    project.model.answer(echo_except("two", huge_reply));

    // The limit on the size of files makes the commit of the huge reply fail.
    let script = "trap '' XFSZ; ulimit -f 1024; exec \"$0\" run flow";
    let outcome = run_to_end(project.program("sh").args(["-c", script, BINARY]), "");
    outcome.exits(1).prints("is interrupted");
    assert_eq!(texts_sent(&project), ["first", "one", "two"]);
    assert_eq!(project.json("runs show")["status"], "interrupted");

    project.model.answer(echo);
    project.cli("runs resume last").exits(0);
    assert_eq!(
        texts_sent(&project),
        ["first", "one", "two", "two", "three"]
    );
}

#[cfg(feature = "embedded")]
#[test]
fn a_failed_download_fails_its_step_and_keeps_the_others() {
    let project = Project::with_workflow(indoc! {"
        steps:
          a: {value: 1}
          b:
            skill: echo
            needs: [a]
            with: {text: hi}
    "});
    project.model.answer(|_| ResponseTemplate::new(404));
    let mut command = project.command("run flow --model embedded --json");
    command
        .env("HF_ENDPOINT", project.model.url())
        .env("STIPULE_CACHE", project.root().join("cache"));

    let outcome = run_to_end(&mut command, "")
        .exits(1)
        .prints("cannot download the model");
    assert_eq!(outcome.json()["steps"]["a"]["status"], "succeeded");

    project.model.answer(echo);
    project.cli("runs resume last --model default").exits(0);
}
