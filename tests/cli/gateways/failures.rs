//! Retries, fallbacks, rate limits and the response cache.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use super::wire::{SIGNATURE, Turn};
use super::{
    ANTHROPIC, CHAT_COMPLETIONS, FLOW, GEMINI, ONE_CALL, USES_LOOKUP, VALID_ANSWER, error_reply,
};
use crate::support::{ECHO_HI, Project, assert_contains, assert_lacks, no_reply, says};

#[test]
fn throttling_is_waited_out_for_as_long_as_the_provider_asks() {
    let project = Project::with_model(CHAT_COMPLETIONS, "");
    project.script_replies([
        error_reply(429, json!({"message": "slow"})).insert_header("retry-after-ms", "20"),
        error_reply(
            429,
            json!({"message": "slower", "details": [{"retryDelay": "0.03s"}]}),
        ),
        error_reply(200, json!({"code": 502, "message": "gone"})).insert_header("retry-after", "0"),
        says(VALID_ANSWER),
    ]);

    let outcome = project.cli_with_key("run flow");

    outcome
        .exits(0)
        .prints("Retrying `default` in 20ms")
        .prints("Retrying `default` in 30ms")
        .prints("Retrying `default` in 0ms");
}

#[test]
fn an_empty_account_a_long_wait_and_a_final_error_are_not_retried() {
    let fail_once_with = |reply| {
        let project = Project::with_model(CHAT_COMPLETIONS, "");
        project.script_replies([reply]);
        let outcome = project.cli_with_key("run flow").exits(1);
        assert_eq!(project.model.requests().len(), 1, "{}", outcome.stderr);
        outcome
    };

    let no_quota = json!({"code": "insufficient_quota"});
    fail_once_with(error_reply(429, no_quota)).prints("out of funds");

    let spend_limit = json!({"details": {"error_code": "enforced_spend_limit_reached"}});
    fail_once_with(error_reply(429, spend_limit)).prints("out of funds");

    let daily_quota = json!({
        "details": [
            {"retryDelay": "1s"},
            {"violations": [{"quotaId": "RequestsPerDayPerProject"}]},
        ],
    });
    fail_once_with(error_reply(429, daily_quota)).prints("out of funds or quota");

    let payment_required = error_reply(402, json!({"code": 402}));
    fail_once_with(payment_required).prints("out of funds");

    let wait_an_hour = error_reply(429, json!({})).insert_header("retry-after", "3600");
    fail_once_with(wait_an_hour).prints("asks to wait 3600 s");

    let final_error = error_reply(500, json!({})).insert_header("x-should-retry", "false");
    fail_once_with(final_error).prints("500");
}

/// Creates a project in which `default`, on Anthropic, and `spare`, on Gemini, fall back on each
/// other.
fn project_with_fallback() -> Project {
    let project = Project::with_workflow(FLOW);
    let default_keys = "retries: 0, timeout: 5s, fallback: spare, price: {input: 1, output: 0}";
    let default = project.model_entry(ANTHROPIC, default_keys);
    let spare = project.model_entry(GEMINI, "fallback: default, price: {input: 100, output: 0}");
    project.configure_models(&format!("default: {default}, spare: {spare}"));
    project.write_skill(USES_LOOKUP);
    project
}

#[test]
fn a_fallback_takes_over_from_an_unavailable_model() {
    let project = project_with_fallback();
    project.script_replies([
        ANTHROPIC.reply(ONE_CALL),
        error_reply(529, json!({})),
        GEMINI.reply(Turn::Says(VALID_ANSWER)),
    ]);

    project
        .cli_with_key("run flow")
        .exits(0)
        .prints("Falling back to `spare`");

    let decision = project.first_decision();
    assert_eq!(decision["model"]["name"], "spare");
    assert_eq!(decision["model"]["in_place_of"], "default");
    assert_eq!(decision["turns"][0]["usage"]["cost_usd"], 0.0001);
    assert_eq!(decision["turns"][1]["usage"]["cost_usd"], 0.01);

    // The fallback gets the result of the call, but not the other model's reasoning.
    let request_to_fallback = project.model.requests()[2].to_string();
    assert_contains(&request_to_fallback, "functionResponse");
    assert_lacks(&request_to_fallback, SIGNATURE);
}

#[test]
fn a_fallback_hides_no_mistake() {
    let project = project_with_fallback();

    project.script_replies([
        error_reply(401, json!({})),
        GEMINI.reply(Turn::Says(VALID_ANSWER)),
    ]);
    project
        .cli_with_key("run flow")
        .exits(1)
        .prints("check the API key");

    project.script_replies([
        error_reply(429, json!({"type": "billing_error"})),
        error_reply(400, json!({"message": "also bad"})),
    ]);
    project
        .cli_with_key("run flow")
        .exits(1)
        .prints("out of funds")
        .prints("the model `spare` failed");
}

#[test]
fn a_wait_that_one_turn_was_asked_for_sends_the_others_to_the_fallback_at_once() {
    struct Case {
        retries: u32,
        step_timeout: &'static str,
        retry_after: &'static str,
    }
    let no_retries = Case {
        retries: 0,
        step_timeout: "1h",
        retry_after: "20",
    };
    let long_wait = Case {
        retries: 4,
        step_timeout: "1h",
        retry_after: "500",
    };
    let wait_past_timeout = Case {
        retries: 4,
        step_timeout: "10s",
        retry_after: "30",
    };

    for Case {
        retries,
        step_timeout,
        retry_after,
    } in [no_retries, long_wait, wait_past_timeout]
    {
        let project = Project::with_workflow(&formatdoc! {"
            steps:
              a:
                skill: echo
                for_each: [1, 2, 3]
                concurrency: 1
                timeout: {step_timeout}
                with: {{text: hi}}
        "});
        let busy = project.model_entry(
            CHAT_COMPLETIONS,
            &format!("model: busy, retries: {retries}, fallback: spare"),
        );
        let spare = project.model_entry(CHAT_COMPLETIONS, "");
        project.configure_models(&format!("default: {busy}, spare: {spare}"));
        let throttled = error_reply(429, json!({})).insert_header("retry-after", retry_after);
        project.script_replies([throttled, says(VALID_ANSWER)]);

        project.cli_with_key("run flow").exits(0);

        assert_eq!(
            project.model.count("busy"),
            1,
            "retry after {retry_after} s"
        );
    }
}

#[test]
fn a_silent_model_times_out() {
    let project = Project::with_model(CHAT_COMPLETIONS, "timeout: 50ms, retries: 0");
    project.script_replies([no_reply()]);

    assert_eq!(project.run_flow()["error"]["kind"], "timeout");
}

#[test]
fn check_requires_of_a_model_and_its_fallbacks_what_a_skill_and_a_budget_need() {
    let project = Project::with_workflow(&(ECHO_HI.to_owned() + "budget: {usd: 1}"));
    project.write_skill(indoc! {"
        model_features: [vision]
        required_capabilities: [lookup]
    "});
    let capable_keys = "features: [Vision, tools], price: {input: 1, output: 1}, fallback: [spare]";
    let capable = project.model_entry(CHAT_COMPLETIONS, capable_keys);
    let incapable = project.model_entry(CHAT_COMPLETIONS, "features: []");

    project.configure_models(&format!("default: {capable}, spare: {incapable}"));
    project
        .cli("check")
        .exits(2)
        .prints("the feature `vision`, which the fallback `spare` lacks")
        .prints("the fallback `spare` cannot call")
        .prints("`spare` has no `price`")
        .omits("`default`");

    project.configure_models(&format!("default: {capable}"));
    project
        .cli("check")
        .exits(2)
        .prints("no model named `spare`");
}

/// Starts a batch of four runs, and returns the time until the fourth request reaches the model.
fn time_until_fourth_request(limit: &str, reply_delay: Duration) -> Duration {
    let project = Project::with_model(CHAT_COMPLETIONS, limit);
    let (sender, arrivals) = mpsc::channel();
    project.model.answer(move |_| {
        sender.send(Instant::now()).unwrap();
        says(VALID_ANSWER).set_delay(reply_delay)
    });
    project.write("lines.jsonl", "{}\n".repeat(4));

    let started = Instant::now();
    project
        .cli_with_key("run flow --batch lines.jsonl")
        .exits(0);

    arrivals.try_iter().nth(3).unwrap() - started
}

#[test]
fn limits_are_shared_by_all_the_runs_of_a_process() {
    // Either limit allows one request in 200 ms.
    let interval = Duration::from_millis(200);

    let with_rate_limit = time_until_fourth_request("requests_per_minute: 300", Duration::ZERO);
    let one_at_a_time = time_until_fourth_request("concurrency: 1", interval);

    assert!(with_rate_limit >= 3 * interval, "{with_rate_limit:?}");
    assert!(one_at_a_time >= 3 * interval, "{one_at_a_time:?}");
}

/// Runs the workflow, and returns the number of model calls that the run made.
fn model_calls_of_a_run(project: &Project) -> Value {
    project.run_flow()["usage"]["model_calls"].clone()
}

#[test]
fn the_cache_holds_only_valid_answers_to_the_very_same_request() {
    let project = Project::with_model(CHAT_COMPLETIONS, "");

    // Nothing is cached unless the step asks for it.
    project.script_replies([says(VALID_ANSWER)]);
    assert_eq!(model_calls_of_a_run(&project), 1);
    assert_eq!(model_calls_of_a_run(&project), 1);

    let cached_workflow = indoc! {"
        steps:
          a:
            skill: echo
            with: {text: hi}
            cache: 1h
            repairs: 1
    "};
    project.write_workflow("flow", cached_workflow);
    project.script_replies([says("bad"), says("bad")]);
    assert_eq!(model_calls_of_a_run(&project), 2);
    project.script_replies([CHAT_COMPLETIONS.reply(Turn::Ends(VALID_ANSWER, "length"))]);
    assert_eq!(model_calls_of_a_run(&project), 1);
    project.script_replies([says("bad"), says(VALID_ANSWER)]);
    assert_eq!(model_calls_of_a_run(&project), 2);

    // Only the last of those runs ended with a valid answer.
    assert_eq!(model_calls_of_a_run(&project), 0);
    let decision = project.first_decision();
    assert_eq!(decision["cached"], true);
    assert_eq!(decision["usage"]["cost_usd"], json!(0.0));
    assert_eq!(decision["output"]["text"], "ok");

    project.set_output_schema("{type: object, properties: {text: {type: string}}}");
    assert_eq!(model_calls_of_a_run(&project), 1);
    assert_eq!(model_calls_of_a_run(&project), 0);

    let warmer = project.model_entry(CHAT_COMPLETIONS, "temperature: 1");
    project.configure_models(&format!("default: {warmer}"));
    assert_eq!(model_calls_of_a_run(&project), 1);
    assert_eq!(model_calls_of_a_run(&project), 0);

    project.edit("workflows/flow.yaml", "cache: 1h", "cache: 1ms");
    assert_eq!(model_calls_of_a_run(&project), 1);
}

#[test]
fn the_cache_never_stands_in_for_a_tool_call() {
    let project = Project::with_model(CHAT_COMPLETIONS, "");
    let workflow = indoc! {"
        steps:
          a:
            skill: echo
            with: {text: hi}
            cache: 1h
    "};
    project.write_workflow("flow", workflow);
    project.write_skill(USES_LOOKUP);
    project.script_turns(
        CHAT_COMPLETIONS,
        &[ONE_CALL, Turn::Says(VALID_ANSWER), ONE_CALL],
    );

    assert_eq!(model_calls_of_a_run(&project), 2);

    // The second run calls the tool again, and only its final answer comes from the cache.
    assert_eq!(model_calls_of_a_run(&project), 1);
    assert_eq!(project.first_decision()["calls"][0]["outcome"], "succeeded");
}
