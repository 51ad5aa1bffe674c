//! A write is never silently sent twice, and one with an unknown outcome is not reported as failed.

use std::collections::HashSet;
use std::time::Duration;

use indoc::indoc;
use serde_json::json;
use wiremock::ResponseTemplate;

use super::{AGENT, ALLOW_PAY, PAYING_SKILL, Shop, paid};
use crate::support::{
    Project, assert_contains, calls, eventually, in_sequence, last_message, outputs_text, says,
};

const PAY_THEN_REPORT: &str = indoc! {"
    steps:
      pay:
        call: pay
        with: {amount: 5}
        on_error: continue
        retry: {attempts: 2, delay: 10ms}
      report:
        value: ${{ steps.pay.status }}
"};

fn idempotent_shop(workflow: &str) -> Shop {
    Shop::new(workflow, &[ALLOW_PAY]).with_pay_option("idempotent: true")
}

/// Creates a shop whose model can pay, and gives these replies in order.
fn shop_with_agent(replies: Vec<ResponseTemplate>) -> Shop {
    let shop = Shop::new(AGENT, &[ALLOW_PAY]);
    shop.project.write_skill(PAYING_SKILL);
    shop.project.model.answer(in_sequence(replies));
    shop
}

/// Returns the number of different idempotency keys that the bank has seen.
fn distinct_keys(shop: &Shop) -> usize {
    let requests = shop.bank.received();
    let keys: HashSet<_> = requests
        .iter()
        .map(|request| &request.headers["idempotency-key"])
        .collect();
    keys.len()
}

#[test]
fn an_idempotent_write_with_an_unknown_outcome_is_sent_again_under_its_key() {
    let replies = vec![calls("pay", r#"{"memo": "first"}"#), outputs_text("ok")];
    let shop = shop_with_agent(replies).with_pay_option("idempotent: true");
    shop.bank
        .answer(in_sequence(vec![ResponseTemplate::new(504), paid()]));

    shop.succeeds("run flow");

    assert_eq!(shop.payments(), 2);
    assert_eq!(distinct_keys(&shop), 1);
    assert_eq!(shop.project.model.count("504"), 0);
}

#[test]
fn an_idempotent_write_whose_outcome_stays_unknown_is_in_doubt() {
    // A refusal of a later request says nothing about the first.
    for later_status in [504, 400] {
        let shop = idempotent_shop(PAY_THEN_REPORT);
        shop.bank.answer(in_sequence(vec![
            ResponseTemplate::new(504),
            ResponseTemplate::new(later_status),
        ]));

        let in_doubt = shop.waits("run flow");
        assert_eq!(in_doubt["waiting"][0]["kind"], "in_doubt");
        assert_eq!(in_doubt["steps"]["report"]["status"], "pending");
        assert_eq!(shop.payments(), 4);

        shop.bank.answer(|_| paid());
        let resolved = shop.succeeds("runs resolve last --retry");
        assert_eq!(resolved["steps"]["report"]["output"], "succeeded");
        assert_eq!(distinct_keys(&shop), 1);
    }
}

#[test]
fn a_step_that_is_out_of_time_still_settles_its_write() {
    let shop = idempotent_shop(indoc! {"
        steps:
          pay:
            call: pay
            timeout: 1s
    "});
    let too_late = paid().set_delay(Duration::from_secs(60));
    shop.bank.answer(in_sequence(vec![too_late, paid()]));

    let run = shop.succeeds("run flow");

    assert_eq!(run["steps"]["pay"]["output"], json!({"paid": true}));
    assert_eq!(distinct_keys(&shop), 1);
}

#[test]
fn a_write_that_policy_forbids_to_send_again_is_in_doubt_and_not_denied() {
    let shop = idempotent_shop(PAY_THEN_REPORT);
    shop.edit_settings_on_payment(ALLOW_PAY, "", ResponseTemplate::new(504));

    let run = shop.waits("run flow");

    assert_eq!(run["waiting"][0]["kind"], "in_doubt");
    assert_eq!(shop.payments(), 1);
}

#[test]
fn a_repair_repeats_no_write() {
    // The model pays, gives an invalid answer, and calls `pay` again during the repair.
    let result_of_second_call = |arguments: &str| {
        let shop = shop_with_agent(vec![
            calls("pay", r#"{"amount": 5}"#),
            says("Done!"),
            calls("pay", arguments),
            outputs_text("ok"),
        ]);

        shop.succeeds("run flow");

        assert_eq!(shop.payments(), 1, "{arguments}");
        let last_request = shop.project.model.requests().pop().unwrap();
        last_message(&last_request).to_string()
    };

    let same_call = result_of_second_call(r#"{"amount": 5}"#);
    let reworded_call = result_of_second_call(r#"{"amount": 5, "memo": "again"}"#);

    assert_contains(&same_call, "paid");
    assert_contains(&reworded_call, "not sent again");
}

#[test]
fn neither_a_second_repair_nor_the_next_attempt_repeats_a_write() {
    let shop = shop_with_agent(vec![
        says("Paid."),
        // The first repair.
        calls("pay", "{}"),
        says("Paid."),
        // The second repair.
        calls("pay", "{}"),
        says("Paid."),
        // The next attempt.
        calls("pay", r#"{"amount": 5, "memo": "again"}"#),
        outputs_text("ok"),
    ]);

    shop.fails("run flow");
    shop.succeeds("runs resume last");

    assert_eq!(shop.payments(), 1);
}

#[test]
fn another_spelling_of_a_number_is_no_new_write() {
    let shop = shop_with_agent(vec![
        calls("pay", r#"{"amount": 5.0}"#),
        ResponseTemplate::new(401),
        // The next attempt.
        calls("pay", r#"{"amount": 5}"#),
        outputs_text("ok"),
    ]);

    shop.fails("run flow");
    shop.succeeds("runs resume last");

    assert_eq!(shop.payments(), 1);
}

/// Kills a run while its model, an agent with tools of its own, is working. Then resolves the step
/// with these options, and returns how often the agent was started.
fn agent_starts_after_a_crash(resolve_options: &str) -> usize {
    let project = Project::with_workflow(AGENT);
    let settings = indoc! {"
        models:
          default:
            provider: command
            unconfined: true
            command: [sh, agent.sh]
    "};
    let agent = indoc! {r#"
        echo started >> log
        [ -e quick ] || sleep 60
        echo '{"text": "done"}'
    "#};
    project.write("stipule.yaml", settings);
    project.write("agent.sh", agent);

    let running = project.spawn("run flow");
    eventually(|| !project.read_or_empty("log").is_empty());
    drop(running);
    project.write("quick", "");

    project
        .cli("runs resume last")
        .exits(3)
        .prints("may or may not have acted");
    project
        .cli("runs resolve last --output 7")
        .exits(3)
        .prints("does not match");
    let run = project.json(&format!("runs resolve last {resolve_options}"));
    assert_eq!(run["steps"]["agent"]["output"]["text"], "done");

    project.read("log").lines().count()
}

#[test]
fn an_agent_that_a_crash_cut_short_is_started_again_only_on_request() {
    assert_eq!(agent_starts_after_a_crash(r#"--output {"text":"done"}"#), 1);
    assert_eq!(agent_starts_after_a_crash("--retry"), 2);
}
