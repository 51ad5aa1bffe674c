//! A run and its forks share one record of writes, and one count of calls.

use std::time::Duration;

use indoc::indoc;
use serde_json::json;
use wiremock::ResponseTemplate;

use super::{ALLOW_PAY, PAY, Shop, paid, run_id};
use crate::support::{in_sequence, outputs_text};

const DRAFT_THEN_PAY: &str = indoc! {"
    steps:
      draft:
        skill: echo
        with: {text: go}
      pay:
        call: pay
        with:
          memo: ${{ steps.draft.output.text }}
"};

/// Starts a run that fails at `draft`, and returns its id. Later drafts have these texts, in order.
fn failed_run(shop: &Shop, later_drafts: &[&str]) -> String {
    let mut replies = vec![ResponseTemplate::new(400)];
    for text in later_drafts {
        replies.push(outputs_text(text));
    }
    shop.project.model.answer(in_sequence(replies));

    let run = shop.fails("run flow");
    run_id(&run).to_owned()
}

#[test]
fn after_a_fork_has_paid_a_second_fork_is_refused_and_the_original_gets_the_recorded_result() {
    let shop = Shop::new(DRAFT_THEN_PAY, &[ALLOW_PAY]);
    let original = failed_run(&shop, &["same"]);
    let fork_command = format!("runs fork {original} --from draft");
    let fork = shop.succeeds(&fork_command);

    shop.cli(&fork_command)
        .exits(2)
        .prints(run_id(&fork))
        .prints("--repeat-writes");

    let resumed = shop.succeeds(&format!("runs resume {original}"));
    assert_eq!(resumed["steps"]["pay"]["output"], json!({"paid": true}));
    assert_eq!(shop.payments(), 1);

    shop.succeeds(&format!("{fork_command} --repeat-writes"));
    assert_eq!(shop.payments(), 2);
}

#[test]
fn the_same_write_with_other_arguments_waits_for_a_person() {
    let shop = Shop::new(DRAFT_THEN_PAY, &[ALLOW_PAY]);
    let original = failed_run(&shop, &["first", "second"]);
    let fork = shop.succeeds(&format!("runs fork {original} --from draft"));

    shop.cli(&format!("runs resume {original}"))
        .exits(3)
        .prints(run_id(&fork))
        .prints("first");
    assert_eq!(shop.payments(), 1);

    shop.succeeds(&format!("runs resolve {original} --retry"));
    assert_eq!(shop.payments(), 2);
}

#[test]
fn a_waiting_run_and_its_forks_pay_once_when_all_are_approved_together() {
    let workflow = indoc! {"
        steps:
          ok:
            approval: Pay?
          pay:
            call: pay
            needs: [ok]
            with: {amount: 5}
    "};
    let shop = Shop::new(workflow, &[ALLOW_PAY]);
    shop.bank
        .answer(|_| paid().set_delay(Duration::from_millis(300)));
    let original = shop.waits("run flow");
    let fork_command = format!("runs fork {} --from ok", run_id(&original));
    let first_fork = shop.waits(&fork_command);
    let second_fork = shop.waits(&fork_command);

    let mut approvals = Vec::new();
    for run in [original, first_fork, second_fork] {
        approvals.push(shop.project.spawn(&format!("approve {}", run_id(&run))));
    }

    for mut approval in approvals {
        assert_eq!(approval.exit_code(), 0);
    }
    assert_eq!(shop.payments(), 1);
    assert_eq!(shop.project.list("runs list --status succeeded").len(), 3);
}

#[test]
fn a_fork_does_not_reset_max_calls() {
    let shop = Shop::new(PAY, &["{allow: pay, max_calls: 1}"]);
    shop.succeeds("run flow");

    shop.cli("runs fork last --from pay --repeat-writes")
        .exits(1)
        .prints("reached its `max_calls` limit");

    assert_eq!(shop.payments(), 1);
}

#[test]
fn forking_leaves_the_original_as_it_was() {
    let shop = Shop::new(DRAFT_THEN_PAY, &[ALLOW_PAY]);
    let run = shop.succeeds("run flow");
    let trace = shop.project.json("runs trace last");

    shop.succeeds("runs fork last --from pay --repeat-writes");

    let run_afterwards = shop.project.json(&format!("runs show {}", run_id(&run)));
    let trace_afterwards = shop.project.json(&format!("runs trace {}", run_id(&run)));
    assert_eq!(run_afterwards, run);
    assert_eq!(trace_afterwards, trace);
}
