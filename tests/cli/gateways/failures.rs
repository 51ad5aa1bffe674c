//! Retries, fallback, limits and the response cache.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::wire::{SIGNATURE, Turn, Wire};
use super::{FLOW, OK, PLAIN};
use crate::support::{Project, never, says};

fn error(status: u16, error: Value) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(json!({"error": error}))
}

#[test]
fn throttling_is_waited_out_but_an_empty_account_is_not() {
    let project = Project::on(PLAIN, "");
    project.replies([
        error(429, json!({"message": "slow"})).insert_header("retry-after-ms", "20"),
        error(
            429,
            json!({"message": "slower", "details": [{"retryDelay": "0.03s"}]}),
        ),
        error(200, json!({"code": 502, "message": "gone"})).insert_header("retry-after", "0"),
        says(OK),
    ]);
    project
        .keyed("run flow")
        .exits(0)
        .tells("again in 20ms")
        .tells("again in 30ms")
        .tells("again in 0ms");
    let daily =
        json!([{"retryDelay": "1s"}, {"violations": [{"quotaId": "RequestsPerDayPerProject"}]}]);
    for (reply, words) in [
        (
            error(429, json!({"code": "insufficient_quota"})),
            "out of funds",
        ),
        (
            error(
                429,
                json!({"details": {"error_code": "enforced_spend_limit_reached"}}),
            ),
            "out of funds",
        ),
        (
            error(429, json!({"details": daily})),
            "out of funds or quota",
        ),
        (error(402, json!({"code": 402})), "out of funds"),
        (
            error(429, json!({})).insert_header("retry-after", "3600"),
            "asks to wait 3600 s",
        ),
        (
            error(500, json!({})).insert_header("x-should-retry", "false"),
            "500",
        ),
    ] {
        let before = project.model.requests().len();
        project.replies([reply]);
        project.keyed("run flow").exits(1).tells(words);
        assert_eq!(project.model.requests().len(), before + 1);
    }
}

#[test]
fn a_fallback_takes_over_from_an_unavailable_model_but_hides_no_mistake() {
    let (project, claude, gemini) = (
        Project::with(FLOW),
        Wire {
            provider: "anthropic",
            streams: false,
        },
        Wire {
            provider: "gemini",
            streams: false,
        },
    );
    let first = project.entry(
        claude,
        "retries: 0, timeout: 5s, fallback: spare, price: {input: 1, output: 0}",
    );
    let spare = project.entry(gemini, "fallback: default, price: {input: 100, output: 0}");
    project.models(&format!("default: {first}, spare: {spare}"));
    project.skill("required_capabilities: [lookup]");
    project.replies([
        claude.reply(Turn::Calls(&[r#"{"id": "a"}"#])),
        error(529, json!({})),
        gemini.reply(Turn::Says(OK)),
    ]);
    project
        .keyed("run flow")
        .exits(0)
        .tells("Asking `spare` instead");
    let decision = project.decision();
    assert_eq!(
        [
            &decision["model"]["name"],
            &decision["model"]["in_place_of"]
        ],
        ["spare", "default"]
    );
    assert_eq!(
        [0, 1].map(|turn| decision["turns"][turn]["usage"]["cost_usd"].as_f64()),
        [Some(0.0001), Some(0.01)]
    );
    let taken_over = project.model.requests()[2].to_string();
    assert!(taken_over.contains("functionResponse") && !taken_over.contains(SIGNATURE));

    project.replies([error(401, json!({})), gemini.reply(Turn::Says(OK))]);
    project.keyed("run flow").exits(1).tells("check the key");
    project.replies([
        error(429, json!({"type": "billing_error"})),
        error(400, json!({"message": "also bad"})),
    ]);
    project
        .keyed("run flow")
        .exits(1)
        .tells("out of funds")
        .tells("the model `spare` failed");
}

#[test]
fn a_wait_that_one_turn_was_asked_for_sends_the_others_to_the_fallback_at_once() {
    for (retries, timeout, wait) in [(0, "1h", "20"), (4, "1h", "500"), (4, "10s", "30")] {
        let project = Project::with(&FLOW.replace(
            "with:",
            &format!("for_each: [1, 2, 3], concurrency: 1, timeout: {timeout}, with:"),
        ));
        let first = project.entry(
            PLAIN,
            &format!("model: busy, retries: {retries}, fallback: spare"),
        );
        project.models(&format!(
            "default: {first}, spare: {}",
            project.entry(PLAIN, "")
        ));
        project.replies([
            error(429, json!({})).insert_header("retry-after", wait),
            says(OK),
        ]);
        project.keyed("run flow").exits(0);
        assert_eq!(project.model.count("busy"), 1);
    }
}

#[test]
fn a_silent_model_times_out() {
    let project = Project::on(PLAIN, "timeout: 50ms, retries: 0");
    project.replies([never()]);
    assert_eq!(project.run()["error"]["kind"], "timeout");
}

#[test]
fn check_holds_a_model_and_its_fallbacks_to_what_a_skill_and_a_budget_need() {
    let project = Project::with(&format!("{FLOW}\nbudget: {{usd: 1}}"));
    let able = project.entry(
        PLAIN,
        "features: [Vision, tools], price: {input: 1, output: 1}, fallback: [spare]",
    );
    project.models(&format!(
        "default: {able}, spare: {}",
        project.entry(PLAIN, "features: []")
    ));
    project.skill("model_features: [vision]\nrequired_capabilities: [lookup]");
    let told = project
        .cli("check")
        .exits(2)
        .tells("the feature `vision`, which the fallback `spare` lacks");
    assert!(
        !told
            .tells("the fallback `spare` cannot call")
            .tells("`spare` has no `price`")
            .err
            .contains("`default`")
    );
    project.models(&format!("default: {able}"));
    project
        .cli("check")
        .exits(2)
        .tells("no model named `spare`");
}

#[test]
fn limits_are_shared_by_all_the_runs_of_a_process() {
    for limit in ["requests_per_minute: 300", "concurrency: 1"] {
        let (project, arrivals) = (Project::on(PLAIN, limit), Arc::new(Mutex::new(Vec::new())));
        let (seen, delay) = (
            Arc::clone(&arrivals),
            Duration::from_millis(if limit.starts_with('c') { 200 } else { 0 }),
        );
        project.model.answer(move |_| {
            (
                seen.lock().unwrap().push(Instant::now()),
                says(OK).set_delay(delay),
            )
                .1
        });
        project.write("lines.jsonl", "{}\n".repeat(4));
        let started = Instant::now();
        project.keyed("run flow --batch lines.jsonl").exits(0);
        assert!(
            arrivals.lock().unwrap()[3] - started >= Duration::from_millis(600),
            "{limit}"
        );
    }
}

#[test]
fn the_cache_holds_only_valid_answers_to_the_very_same_request() {
    let (project, cached) = (Project::on(PLAIN, ""), |lifetime: &str| {
        FLOW.replace("with:", &format!("cache: {lifetime}, repairs: 1, with:"))
    });
    let calls_of_a_run = || project.run()["usage"]["model_calls"].as_u64().unwrap();
    project.replies([says(OK)]);
    assert_eq!([calls_of_a_run(), calls_of_a_run()], [1, 1]);
    project.write("workflows/flow.yaml", cached("1h"));
    project.replies([
        says("bad"),
        says("bad"),
        PLAIN.reply(Turn::Ends(OK, "length")),
        says("bad"),
        says(OK),
    ]);
    assert_eq!(
        [
            calls_of_a_run(),
            calls_of_a_run(),
            calls_of_a_run(),
            calls_of_a_run()
        ],
        [2, 1, 2, 0]
    );
    let decision = project.decision();
    assert_eq!(
        [
            &decision["cached"],
            &decision["usage"]["cost_usd"],
            &decision["output"]["text"]
        ],
        [&json!(true), &json!(0.0), &json!("ok")]
    );

    project.answering_in("{type: object, properties: {text: {type: string}}}");
    assert_eq!([calls_of_a_run(), calls_of_a_run()], [1, 0]);
    project.models(&format!(
        "default: {}",
        project.entry(PLAIN, "temperature: 1")
    ));
    assert_eq!([calls_of_a_run(), calls_of_a_run()], [1, 0]);
    project.write("workflows/flow.yaml", cached("1ms"));
    assert_eq!(calls_of_a_run(), 1);
}

#[test]
fn the_cache_never_stands_in_for_a_tool_call() {
    let project = Project::on(PLAIN, "");
    project.write(
        "workflows/flow.yaml",
        FLOW.replace("with:", "cache: 1h, with:"),
    );
    project.skill("required_capabilities: [lookup]");
    let call = Turn::Calls(&[r#"{"id": "a"}"#]);
    project.script(PLAIN, &[call, Turn::Says(OK), call]);
    assert_eq!(
        [project.run(), project.run()].map(|run| run["usage"]["model_calls"].as_u64()),
        [Some(2), Some(1)]
    );
    assert_eq!(project.decision()["calls"][0]["outcome"], "succeeded");
}
