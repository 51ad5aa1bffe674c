//! A run and its forks share one record of writes, and one count of calls.

use std::time::Duration;

use serde_json::json;
use wiremock::ResponseTemplate;

use super::{Shop, id, in_turn, paid};
use crate::support::{Running, says};

const DRAFT_THEN_PAY: &str = "steps:
  draft: {skill: echo, with: {text: go}}
  pay: {call: pay, with: {memo: '${{ steps.draft.output.text }}'}}";

/// The run fails at `draft`, which then gives these texts in turn.
fn failed_run(shop: &Shop, texts: &[&str]) -> String {
    let mut replies = vec![ResponseTemplate::new(400)];
    replies.extend(
        texts
            .iter()
            .map(|text| says(&json!({"text": text}).to_string())),
    );
    shop.project.model.answer(in_turn(replies));
    id(&shop.run("run flow", 1)).to_owned()
}

#[test]
fn a_sibling_is_refused_and_the_original_gets_the_recorded_result() {
    let shop = Shop::new(DRAFT_THEN_PAY, "", "{allow: pay}");
    let run = failed_run(&shop, &["same"]);
    let fork = shop.run(&format!("runs fork {run} --from draft"), 0);

    shop.project
        .cli(&format!("runs fork {run} --from draft"))
        .exits(2)
        .tells(id(&fork))
        .tells("--repeat-writes");
    assert_eq!(
        shop.run(&format!("runs resume {run}"), 0)["steps"]["pay"]["output"],
        json!({"paid": true})
    );
    assert_eq!(shop.payments(), 1);

    shop.run(&format!("runs fork {run} --from draft --repeat-writes"), 0);
    assert_eq!(shop.payments(), 2);
}

#[test]
fn the_same_write_in_other_words_waits_for_a_person() {
    let shop = Shop::new(DRAFT_THEN_PAY, "", "{allow: pay}");
    let run = failed_run(&shop, &["first", "second"]);
    let fork = shop.run(&format!("runs fork {run} --from draft"), 0);

    shop.project
        .cli(&format!("runs resume {run}"))
        .exits(3)
        .tells(id(&fork))
        .tells("first");
    assert_eq!(shop.payments(), 1);
    shop.run(&format!("runs resolve {run} --retry"), 0);
    assert_eq!(shop.payments(), 2);
}

#[test]
fn a_waiting_run_and_its_fork_pay_once_when_both_are_approved_together() {
    let workflow =
        "steps: {ok: {approval: Pay?}, pay: {call: pay, needs: [ok], with: {amount: 5}}}";
    let shop = Shop::new(workflow, "", "{allow: pay}");
    shop.bank
        .answer(|_| paid().set_delay(Duration::from_millis(300)));
    let run = shop.run("run flow", 3);
    let forks = [(); 2].map(|()| shop.run(&format!("runs fork {} --from ok", id(&run)), 3));

    let approving = [&run, &forks[0], &forks[1]].map(|member| {
        Running(
            shop.project
                .command(&format!("approve {}", id(member)))
                .spawn()
                .unwrap(),
        )
    });
    for mut process in approving {
        assert!(process.0.wait().unwrap().success());
    }
    assert_eq!(shop.payments(), 1);
    assert_eq!(
        shop.project
            .json("runs list --status succeeded")
            .as_array()
            .unwrap()
            .len(),
        3
    );
}

#[test]
fn a_fork_does_not_reset_max_calls() {
    let shop = Shop::new(
        "steps: {pay: {call: pay}}",
        "",
        "{allow: pay, max_calls: 1}",
    );
    shop.run("run flow", 0);
    shop.project
        .cli("runs fork last --from pay --repeat-writes")
        .exits(1)
        .tells("is used up");
    assert_eq!(shop.payments(), 1);
}

#[test]
fn forking_leaves_the_original_as_it_was() {
    let shop = Shop::new(DRAFT_THEN_PAY, "", "{allow: pay}");
    let run = shop.run("run flow", 0);
    let trace = shop.project.json("runs trace last");
    shop.run("runs fork last --from pay --repeat-writes", 0);

    assert_eq!(shop.project.json(&format!("runs show {}", id(&run))), run);
    assert_eq!(
        shop.project.json(&format!("runs trace {}", id(&run))),
        trace
    );
}
