//! Budgets count what was sent, and one run cannot take a process down for ever.

use serde_json::json;

use crate::serving::{Served, address, start};
use crate::support::{Project, echo, eventually, never};

const ONE_STEP: &str = "steps: {a: {skill: echo, with: {text: hi}}}";

fn priced(workflow: &str, model: &str) -> Project {
    let project = Project::with(workflow);
    let settings = project.read("stipule.yaml");
    project.write(
        "stipule.yaml",
        settings.replace(
            "retries: 0",
            &format!("price: {{input: 100, output: 100}}, {model}"),
        ),
    );
    project
}

#[test]
fn a_request_that_a_proxy_gave_up_on_counts_against_a_budget() {
    let project = priced(
        "budget: {usd: 0.01}\nsteps: {a: {skill: echo, with: {text: hi}}}",
        "retries: 9",
    );
    project
        .model
        .answer(|_| wiremock::ResponseTemplate::new(504));

    let run = project.cli("run flow --json").exits(1).json();
    assert_eq!(run["error"]["kind"], "budget", "{run}");
    assert_eq!(project.model.requests().len(), 1);
}

#[test]
fn unanswered_requests_count_against_a_budget() {
    for (budget, model, step) in [
        ("usd: 0.01", "timeout: 200ms, retries: 9", ""),
        (
            "usd: 0.01",
            "timeout: 200ms, retries: 0",
            "retry: {attempts: 9, delay: 10ms}",
        ),
        (
            "tokens: 500",
            "retries: 0",
            "timeout: 1s, retry: {attempts: 9, delay: 10ms}",
        ),
    ] {
        let project = priced(
            &format!(
                "budget: {{{budget}}}\nsteps: {{a: {{skill: echo, with: {{text: hi}}, {step}}}}}"
            ),
            model,
        );
        project.model.answer(|_| never());

        let run = project.cli("run flow --json").exits(1).json();
        assert_eq!(run["error"]["kind"], "budget", "{run}");
        assert_eq!(
            [
                &run["usage"]["cost_usd"],
                &run["usage"]["unanswered_requests"]
            ],
            [&json!(null), &json!(1)]
        );
        assert!(run["usage"]["estimated_cost_usd"].as_f64().unwrap() > 0.01);
        assert!(project.model.requests().len() <= 1);
    }
}

#[test]
fn a_request_that_was_refused_costs_nothing() {
    let project = priced(ONE_STEP, "retries: 0");
    project
        .model
        .answer(|_| wiremock::ResponseTemplate::new(429));
    assert_eq!(
        project.cli("run flow --json").exits(1).json()["usage"]["cost_usd"],
        0.0
    );
}

#[test]
fn a_request_that_a_crash_or_a_cancellation_cut_off_is_not_free() {
    for (command, code) in [("runs resume last", 0), ("runs cancel last", 1)] {
        let project = priced(ONE_STEP, "retries: 0");
        project.model.answer(|_| never());
        drop(project.start_until("run flow", "hi"));
        project.model.answer(echo);

        let usage = &project.cli(&format!("{command} --json")).exits(code).json()["usage"];
        assert_eq!(
            [&usage["cost_usd"], &usage["unanswered_requests"]],
            [&json!(null), &json!(1)],
            "{command}"
        );
    }
}

#[test]
fn a_run_that_grows_past_its_limit_fails_whatever_on_error_says() {
    let project = Project::with(
        "steps:
  copies: {for_each: '${{ range(5000) }}', value: '${{ input.text }}', on_error: continue}
  after: {value: 1, needs: [copies]}",
    );
    project.write(
        "input.json",
        json!({"text": "x".repeat(2 << 20)}).to_string(),
    );

    project
        .cli("run flow --input input.json")
        .exits(1)
        .tells("error[limit]")
        .tells("256 MiB");
    assert_eq!(project.json("runs list")[0]["status"], "failed");
}

#[test]
fn a_run_that_is_taken_over_again_and_again_without_progress_fails() {
    let project = Project::with(ONE_STEP);
    project.model.answer(|_| never());
    let mut server = Served::new(&project, "");
    let run = address(&server.post("/api/runs", start("flow", "")).is(202));

    for requests in 1..=6 {
        eventually(|| project.model.requests().len() == requests);
        drop(server);
        server = Served::new(&project, "");
    }
    server.reaches(&run, "failed");
    assert_eq!(server.get(&run).is(200)["error"]["kind"], "limit");

    project.model.answer(echo);
    assert_eq!(
        server
            .post(&format!("{run}/resume?wait=true"), json!({}))
            .is(200)["status"],
        "succeeded"
    );
}
