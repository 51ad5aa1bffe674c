//! A write is never silently sent twice, and nobody is told that an unknown one failed.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::json;
use wiremock::ResponseTemplate;

use super::{Shop, in_turn, paid};
use crate::support::{Project, Running, calls, eventually, says};

const PAY_THEN_REPORT: &str = "steps:
  pay: {call: pay, with: {amount: 5}, on_error: continue, retry: {attempts: 2, delay: 10ms}}
  report: {value: '${{ steps.pay.status }}'}";
const AGENT: &str = "steps: {agent: {skill: echo, with: {text: go}}}";
const WRITING_SKILL: &str = "risk: write\nrequired_capabilities: [pay]";

fn keys(shop: &Shop) -> HashSet<Vec<u8>> {
    shop.bank
        .received()
        .iter()
        .map(|request| request.headers["idempotency-key"].as_bytes().to_vec())
        .collect()
}

#[test]
fn an_unknown_idempotent_write_is_sent_again_under_its_key() {
    let shop = Shop::new(AGENT, "idempotent: true", "{allow: pay}");
    shop.project.skill(WRITING_SKILL);
    shop.bank
        .answer(in_turn(vec![ResponseTemplate::new(504), paid()]));
    shop.project.model.answer(in_turn(vec![
        calls("pay", r#"{"memo": "first"}"#),
        says(r#"{"text": "ok"}"#),
    ]));

    shop.run("run flow", 0);
    assert_eq!(shop.payments(), 2);
    assert_eq!(keys(&shop).len(), 1);
    assert_eq!(shop.project.model.count("504"), 0);
}

#[test]
fn an_idempotent_write_that_stays_unknown_is_in_doubt() {
    // A refusal of a later sending says nothing of the first.
    for later in [504, 400] {
        let shop = Shop::new(PAY_THEN_REPORT, "idempotent: true", "{allow: pay}");
        shop.bank.answer(in_turn(vec![
            ResponseTemplate::new(504),
            ResponseTemplate::new(later),
        ]));

        let run = shop.run("run flow", 3);
        assert_eq!(run["waiting"][0]["kind"], "in_doubt");
        assert_eq!(run["steps"]["report"]["status"], "pending");
        assert_eq!(shop.payments(), 4);

        shop.bank.answer(|_| paid());
        assert_eq!(
            shop.run("runs resolve last --retry", 0)["steps"]["report"]["output"],
            "succeeded"
        );
        assert_eq!(keys(&shop).len(), 1);
    }
}

#[test]
fn a_step_that_is_out_of_time_still_settles_its_write() {
    let shop = Shop::new(
        "steps: {pay: {call: pay, timeout: 1s}}",
        "idempotent: true",
        "{allow: pay}",
    );
    shop.bank.answer(in_turn(vec![
        paid().set_delay(Duration::from_secs(60)),
        paid(),
    ]));

    assert_eq!(
        shop.run("run flow", 0)["steps"]["pay"]["output"],
        json!({"paid": true})
    );
    assert_eq!(keys(&shop).len(), 1);
}

#[test]
fn a_write_that_may_not_be_sent_again_is_in_doubt_and_not_denied() {
    let shop = Shop::new(PAY_THEN_REPORT, "idempotent: true", "{allow: pay}");
    let settings = shop.project.root().join("stipule.yaml");
    let revoked = shop
        .project
        .read("stipule.yaml")
        .replace("{allow: pay}", "");
    shop.bank.answer(move |_| {
        std::fs::write(&settings, &revoked).unwrap();
        ResponseTemplate::new(504)
    });

    assert_eq!(shop.run("run flow", 3)["waiting"][0]["kind"], "in_doubt");
    assert_eq!(shop.payments(), 1);
}

#[test]
fn a_repair_repeats_no_write() {
    for (again, told) in [
        (r#"{"amount": 5}"#, "paid"),
        (r#"{"amount": 5, "memo": "again"}"#, "not sent again"),
    ] {
        let shop = Shop::new(AGENT, "", "{allow: pay}");
        shop.project.skill(WRITING_SKILL);
        let replies = vec![
            calls("pay", r#"{"amount": 5}"#),
            says("Done!"),
            calls("pay", again),
            says(r#"{"text": "ok"}"#),
        ];
        shop.project.model.answer(in_turn(replies));

        shop.run("run flow", 0);
        assert_eq!(shop.payments(), 1);
        let last_request = shop.project.model.requests().pop().unwrap();
        let last_result = last_request["messages"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()
            .to_string();
        assert!(last_result.contains(told), "{last_result}");
    }
}

#[test]
fn an_agent_that_a_crash_cut_short_is_not_started_again_unasked() {
    for (answer, starts) in [(r#"--output {"text":"done"}"#, 1), ("--retry", 2)] {
        let project = Project::with(AGENT);
        project.write(
            "stipule.yaml",
            "models: {default: {provider: command, unconfined: true, command: [sh, agent.sh]}}",
        );
        project.write(
            "agent.sh",
            "echo started >> log; [ -e quick ] || sleep 60; echo '{\"text\": \"done\"}'",
        );
        project.write("log", "");
        let running = Running(project.command("run flow").spawn().unwrap());
        eventually(|| !project.read("log").is_empty());
        drop(running);
        project.write("quick", "");

        project
            .cli("runs resume last")
            .exits(3)
            .tells("may or may not have acted");
        project
            .cli("runs resolve last --output 7")
            .exits(3)
            .tells("does not fit");
        assert_eq!(
            project.json(&format!("runs resolve last {answer}"))["steps"]["agent"]["output"]["text"],
            "done"
        );
        assert_eq!(project.read("log").lines().count(), starts);
    }
}

#[test]
fn nor_does_a_second_repair_or_the_attempt_after_it() {
    let shop = Shop::new(AGENT, "", "{allow: pay}");
    shop.project.skill(WRITING_SKILL);
    let pay = |arguments| calls("pay", arguments);
    let prose = || says("Paid.");
    let reworded = pay(r#"{"amount": 5, "memo": "again"}"#);
    let replies = vec![
        prose(),
        pay("{}"),
        prose(),
        pay("{}"),
        prose(),
        reworded,
        says(r#"{"text": "ok"}"#),
    ];
    shop.project.model.answer(in_turn(replies));

    shop.run("run flow", 1);
    shop.run("runs resume last", 0);
    assert_eq!(shop.payments(), 1);
}

#[test]
fn another_spelling_of_a_number_is_no_new_write() {
    let shop = Shop::new(AGENT, "", "{allow: pay}");
    shop.project.skill(WRITING_SKILL);
    let first_attempt = [
        calls("pay", r#"{"amount": 5.0}"#),
        ResponseTemplate::new(401),
    ];
    let second_attempt = [calls("pay", r#"{"amount": 5}"#), says(r#"{"text": "ok"}"#)];
    shop.project
        .model
        .answer(in_turn([first_attempt, second_attempt].concat()));

    shop.run("run flow", 1);
    shop.run("runs resume last", 0);
    assert_eq!(shop.payments(), 1);
}
