//! An approval that was not given holds back what depends on it, and nothing else.

use indoc::indoc;
use serde_json::json;

use super::{ALLOW_PAY, Shop};

/// Pays after the child workflow `gate`.
const PARENT: &str = indoc! {"
    steps:
      gate: {workflow: gate}
      pay:
        call: pay
        needs: [gate]
      receipt:
        value: ${{ steps.pay.output.paid }}
"};

/// A child workflow that succeeds even if its approval is rejected.
const CONTINUING_CHILD: &str = indoc! {"
    steps:
      ok:
        approval: Pay?
        on_error: continue
"};

fn shop_with_child(parent: &str, child: &str) -> Shop {
    let shop = Shop::new(parent, &[ALLOW_PAY]);
    shop.project.write_workflow("gate", child);
    shop
}

#[test]
fn a_child_that_continues_past_a_rejection_holds_its_parent_back() {
    let shop = shop_with_child(PARENT, CONTINUING_CHILD);
    shop.cli("plan flow")
        .exits(0)
        .prints("skipped if an approval in gate is not given");
    shop.waits("run flow");

    let explanation = "skipped, because the approval at `gate/ok` was not given";
    shop.cli("reject last").exits(0).prints(explanation);
    shop.cli("why").exits(0).prints(explanation);
    let rejected = shop.project.json("runs show last");
    assert_eq!(rejected["steps"]["receipt"]["held_back_by"], "gate/ok");

    // A fork keeps the child's result, and with it the rejection. So does a fork of that fork.
    for _ in 0..2 {
        let fork = shop.succeeds("runs fork last --from pay");
        assert_eq!(fork["steps"]["pay"]["held_back_by"], "gate/ok");
    }
    assert_eq!(shop.payments(), 0);

    shop.waits("run flow");
    let approved = shop.succeeds("approve last");
    assert_eq!(approved["steps"]["receipt"]["output"], true);
}

#[test]
fn a_rejection_in_a_grandchild_an_item_or_a_round_holds_the_parent_back() {
    let middle = indoc! {"
        steps:
          inner: {workflow: gate}
    "};

    for gate in [
        "{workflow: middle}",
        "{workflow: gate, for_each: [1]}",
        "{workflow: gate, repeat: {until: true, max: 2}}",
    ] {
        let shop = shop_with_child(&PARENT.replace("{workflow: gate}", gate), CONTINUING_CHILD);
        shop.project.write_workflow("middle", middle);
        shop.waits("run flow");

        let run = shop.succeeds("reject last");

        assert_eq!(run["steps"]["pay"]["status"], "skipped", "{gate}");
    }
}

#[test]
fn a_child_that_reports_its_approval_leaves_the_choice_to_its_parent() {
    let child = CONTINUING_CHILD.to_owned() + "output: ${{ steps.ok.status }}";
    let shop = shop_with_child(PARENT, &child);
    shop.waits("run flow");

    let run = shop.succeeds("reject last");

    assert_eq!(run["steps"]["gate"]["output"], "failed");
    assert_eq!(shop.payments(), 1);
}

#[test]
fn check_knows_that_a_held_back_step_has_no_output() {
    let parent = PARENT.to_owned() + "  text: {value: paid, needs: [gate]}\n";

    // A step that reads `text` is held back with it, so it never sees null.
    let reading_step = "  more: {skill: echo, with: {text: '${{ steps.text.output }}'}}";
    let shop = shop_with_child(&format!("{parent}{reading_step}"), CONTINUING_CHILD);
    shop.cli("check").exits(0);

    let reading_output = indoc! {"
        output_schema: {type: string}
        output: ${{ steps.text.output }}
    "};
    shop.project
        .write_workflow("flow", &format!("{parent}{reading_output}"));
    shop.cli("check").exits(2).prints("null");
}

#[test]
fn a_failed_item_holds_back_only_the_steps_that_cannot_see_it() {
    let parent = indoc! {"
        steps:
          each:
            workflow: gate
            for_each: [1, 0, 2]
            with:
              n: ${{ item }}
            on_error: continue
          report:
            value: ${{ steps.each.output }}
          after_report:
            value: sent
            needs: [report]
          pay:
            call: pay
            needs: [each, report]
    "};
    let child = indoc! {"
        steps:
          part:
            value: ${{ 10 // input.n }}
          ok:
            approval: Sure?
            needs: [part]
            when: input.n == 2
        output: ${{ steps.part.output }}
    "};
    let shop = shop_with_child(parent, child);
    shop.waits("run flow");

    let steps = &shop.succeeds("reject last")["steps"];

    assert_eq!(steps["report"]["output"], json!([10, null, null]));
    assert_eq!(steps["after_report"]["output"], "sent");
    assert_eq!(steps["pay"]["held_back_by"], "each");
}

/// Approves the first of two items and rejects the second. Returns the number of payments that a
/// step with these keys then makes.
#[track_caller]
fn payments_after_one_rejected_item(pay_keys: &str) -> usize {
    let mut workflow = String::from(indoc! {"
        steps:
          ok:
            approval: Pay?
            for_each: [10, 9000]
            on_error: continue
          approved:
            value: ${{ steps.ok.output | select | list }}
          pay:
            call: pay
    "});
    for line in pay_keys.lines() {
        workflow += &format!("    {line}\n");
    }
    let shop = shop_with_child(&workflow, CONTINUING_CHILD);

    shop.waits("run flow");
    shop.waits("approve last ok[0]");
    shop.succeeds("reject last ok[1]");
    shop.payments()
}

#[test]
fn a_write_runs_past_a_rejected_item_only_if_its_data_leaves_that_item_out() {
    let for_each_amount = indoc! {"
        for_each: [10, 9000]
        with:
          amount: ${{ [10, 9000][index] }}
          by: ${{ steps.ok.output[index].by }}
    "};
    let for_each_answer = indoc! {"
        for_each: ${{ steps.ok.output }}
        with:
          amount: ${{ [10, 9000][index] }}
          by: ${{ steps.ok.output[index].by }}
    "};
    let without_data = "needs: [approved]";
    let for_each_approval = indoc! {"
        for_each: ${{ steps.approved.output }}
        with:
          by: ${{ item.by }}
    "};
    let with_all_answers = indoc! {"
        with:
          report: ${{ steps.ok.output }}
    "};

    assert_eq!(payments_after_one_rejected_item(for_each_amount), 0);
    assert_eq!(payments_after_one_rejected_item(for_each_answer), 0);
    assert_eq!(payments_after_one_rejected_item(without_data), 0);
    assert_eq!(payments_after_one_rejected_item(for_each_approval), 1);
    assert_eq!(payments_after_one_rejected_item(with_all_answers), 1);
}

#[test]
fn a_child_that_reads_a_rejection_holds_its_parent_back_unless_it_returns_what_it_read() {
    let silent_child = indoc! {"
        steps:
          ok:
            approval: Pay?
            for_each: [1]
            on_error: continue
          count:
            value: ${{ steps.ok.output | select | list | length }}
    "};
    let reporting_child = silent_child.to_owned() + "output: ${{ steps.count.output }}";
    let payments_after_rejection = |child: &str| {
        let shop = shop_with_child(PARENT, child);
        shop.waits("run flow");
        shop.succeeds("reject last");
        shop.payments()
    };

    assert_eq!(payments_after_rejection(silent_child), 0);
    assert_eq!(payments_after_rejection(&reporting_child), 1);
}
