//! Budgets count what was sent, and one run cannot take a process down for ever.

use indoc::indoc;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::serving::{ApiServer, run_body, run_path};
use crate::support::{ECHO_HI, Project, echo, eventually, no_reply};

/// Creates a project whose model has a price, and these additional keys.
fn project_with_price(workflow: &str, model_keys: &str) -> Project {
    let project = Project::with_workflow(workflow);
    let keys = format!("price: {{input: 100, output: 100}}, {model_keys}");
    project.edit("stipule.yaml", "retries: 0", &keys);
    project
}

/// Returns a workflow of one step that may spend a cent.
fn with_budget_of_a_cent() -> String {
    ECHO_HI.to_owned() + "budget: {usd: 0.01}"
}

#[test]
fn a_request_that_a_proxy_gave_up_on_counts_against_a_budget() {
    let project = project_with_price(&with_budget_of_a_cent(), "retries: 9");
    project.model.answer(|_| ResponseTemplate::new(504));

    let run = project.cli("run flow --json").exits(1).json();

    assert_eq!(run["error"]["kind"], "budget", "{run}");
    assert_eq!(project.model.requests().len(), 1);
}

/// Asserts that one request to a silent model uses up the budget, so that there is no second one.
#[track_caller]
fn assert_one_unanswered_request_ends_the_run(project: &Project) {
    project.model.answer(|_| no_reply());

    let run = project.cli("run flow --json").exits(1).json();

    assert_eq!(run["error"]["kind"], "budget", "{run}");
    assert_eq!(run["usage"]["cost_usd"], Value::Null);
    assert_eq!(run["usage"]["unanswered_requests"], 1);
    assert!(run["usage"]["estimated_cost_usd"].as_f64().unwrap() > 0.01);
    assert!(project.model.requests().len() <= 1);
}

#[test]
fn an_unanswered_request_counts_against_a_budget_before_the_model_retries() {
    let project = project_with_price(&with_budget_of_a_cent(), "timeout: 200ms, retries: 9");

    assert_one_unanswered_request_ends_the_run(&project);
}

#[test]
fn an_unanswered_request_counts_against_a_budget_before_the_step_retries() {
    let workflow = indoc! {"
        budget: {usd: 0.01}
        steps:
          a:
            skill: echo
            with: {text: hi}
            retry: {attempts: 9, delay: 10ms}
    "};
    let project = project_with_price(workflow, "timeout: 200ms, retries: 0");

    assert_one_unanswered_request_ends_the_run(&project);
}

#[test]
fn a_request_that_the_timeout_of_its_step_cut_off_counts_against_a_token_budget() {
    let workflow = indoc! {"
        budget: {tokens: 500}
        steps:
          a:
            skill: echo
            with: {text: hi}
            timeout: 1s
            retry: {attempts: 9, delay: 10ms}
    "};
    let project = project_with_price(workflow, "retries: 0");

    assert_one_unanswered_request_ends_the_run(&project);
}

#[test]
fn a_request_that_was_refused_costs_nothing() {
    let project = project_with_price(ECHO_HI, "retries: 0");
    project.model.answer(|_| ResponseTemplate::new(429));

    let run = project.cli("run flow --json").exits(1).json();

    assert_eq!(run["usage"]["cost_usd"], 0.0);
}

#[test]
fn a_request_that_a_crash_or_a_cancellation_cut_off_is_not_free() {
    let after_a_crash = |command: &str| {
        let project = project_with_price(ECHO_HI, "retries: 0");
        project.model.answer(|_| no_reply());
        drop(project.start_until("run flow", "hi"));
        project.model.answer(echo);
        project.cli(command)
    };

    let resumed = after_a_crash("runs resume last --json").exits(0).json();
    let cancelled = after_a_crash("runs cancel last --json").exits(1).json();

    for run in [resumed, cancelled] {
        assert_eq!(run["usage"]["cost_usd"], Value::Null, "{run}");
        assert_eq!(run["usage"]["unanswered_requests"], 1, "{run}");
    }
}

#[test]
fn a_run_that_grows_past_its_limit_fails_whatever_on_error_says() {
    let project = Project::with_workflow(indoc! {"
        steps:
          copies:
            for_each: ${{ range(5000) }}
            value: ${{ input.text }}
            on_error: continue
          after:
            value: 1
            needs: [copies]
    "});
    let input = json!({"text": "x".repeat(2 << 20)});
    project.write("input.json", input.to_string());

    project
        .cli("run flow --input input.json")
        .exits(1)
        .prints("error[limit]")
        .prints("256 MiB");

    assert_eq!(project.json("runs list")[0]["status"], "failed");
}

#[test]
fn a_run_that_is_taken_over_again_and_again_without_progress_fails() {
    let project = Project::with_workflow(ECHO_HI);
    project.model.answer(|_| no_reply());
    let mut server = ApiServer::new(&project, "");
    let run = run_path(
        &server
            .post("/api/runs", run_body("flow", ""))
            .expect_status(202),
    );

    for requests in 1..=6 {
        eventually(|| project.model.requests().len() == requests);
        drop(server);
        server = ApiServer::new(&project, "");
    }
    server.wait_for_status(&run, "failed");
    assert_eq!(
        server.get(&run).expect_status(200)["error"]["kind"],
        "limit"
    );

    // A person can still resume it.
    project.model.answer(echo);
    let resumed = server
        .post(&format!("{run}/resume?wait=true"), json!({}))
        .expect_status(200);
    assert_eq!(resumed["status"], "succeeded");
}
