//! An approval that was not given holds back what depends on it, and nothing else.

use serde_json::json;

use super::Shop;

const PARENT: &str = "steps:
  gate: {workflow: gate}
  pay: {call: pay, needs: [gate]}
  receipt: {value: '${{ steps.pay.output.paid }}'}";
const CONTINUING: &str = "steps: {ok: {approval: Pay?, on_error: continue}}";

fn shop(parent: &str, child: &str) -> Shop {
    let shop = Shop::new(parent, "", "{allow: pay}");
    shop.project.write("workflows/gate.yaml", child);
    shop
}

#[test]
fn a_child_that_continues_past_a_rejection_holds_its_parent_back() {
    let shop = shop(PARENT, CONTINUING);
    shop.project
        .cli("plan flow")
        .exits(0)
        .tells("held back if an approval in gate is not given");
    shop.run("run flow", 3);

    let told = "held back, because the approval at `gate/ok` was not given";
    shop.project.cli("reject last").exits(0).tells(told);
    shop.project.cli("why").exits(0).tells(told);
    assert_eq!(
        shop.project.json("runs show last")["steps"]["receipt"]["held_back_by"],
        "gate/ok"
    );

    // A fork keeps the child's result, and with it the rejection.
    for _ in 0..2 {
        assert_eq!(
            shop.run("runs fork last --from pay", 0)["steps"]["pay"]["held_back_by"],
            "gate/ok"
        );
    }
    assert_eq!(shop.payments(), 0);

    shop.run("run flow", 3);
    assert_eq!(
        shop.run("approve last", 0)["steps"]["receipt"]["output"],
        true
    );
}

#[test]
fn so_does_a_grandchild_an_item_or_a_round() {
    for gate in [
        "{workflow: middle}",
        "{workflow: gate, for_each: [1]}",
        "{workflow: gate, repeat: {until: true, max: 2}}",
    ] {
        let shop = shop(&PARENT.replace("{workflow: gate}", gate), CONTINUING);
        shop.project
            .write("workflows/middle.yaml", "steps: {inner: {workflow: gate}}");
        shop.run("run flow", 3);
        assert_eq!(
            shop.run("reject last", 0)["steps"]["pay"]["status"],
            "skipped",
            "{gate}"
        );
    }
}

#[test]
fn a_child_that_reports_its_approval_leaves_the_choice_to_its_parent() {
    let shop = shop(
        PARENT,
        &format!("{CONTINUING}\noutput: ${{{{ steps.ok.status }}}}"),
    );
    shop.run("run flow", 3);
    assert_eq!(
        shop.run("reject last", 0)["steps"]["gate"]["output"],
        "failed"
    );
    assert_eq!(shop.payments(), 1);
}

#[test]
fn check_knows_that_a_held_back_step_has_no_output() {
    let shop = shop(
        &format!("{PARENT}\n  text: {{value: paid, needs: [gate]}}"),
        CONTINUING,
    );
    let workflow = shop.project.read("workflows/flow.yaml");
    shop.project.write(
        "workflows/flow.yaml",
        format!(
            "{workflow}\n  more: {{skill: echo, with: {{text: '${{{{ steps.text.output }}}}'}}}}"
        ),
    );
    shop.project.cli("check").exits(0);

    let output = "output_schema: {type: string}\noutput: ${{ steps.text.output }}";
    shop.project
        .write("workflows/flow.yaml", format!("{workflow}\n{output}"));
    shop.project.cli("check").exits(2).tells("null");
}

#[test]
fn a_failed_item_holds_back_only_the_steps_that_cannot_see_it() {
    let parent = "steps:
  each: {workflow: gate, for_each: [1, 0, 2], with: {n: '${{ item }}'}, on_error: continue}
  report: {value: '${{ steps.each.output }}'}
  after_report: {value: sent, needs: [report]}
  pay: {call: pay, needs: [each, report]}";
    let child = "steps:
  part: {value: '${{ 10 // input.n }}'}
  ok: {approval: Sure?, needs: [part], when: input.n == 2}
output: ${{ steps.part.output }}";
    let shop = shop(parent, child);
    shop.run("run flow", 3);

    let steps = &shop.run("reject last", 0)["steps"];
    assert_eq!(steps["report"]["output"], json!([10, null, null]));
    assert_eq!(steps["after_report"]["output"], "sent");
    assert_eq!(steps["pay"]["held_back_by"], "each");
}

#[test]
fn a_write_runs_past_a_rejected_item_only_if_its_data_leaves_that_item_out() {
    let by_index =
        "with: {amount: '${{ [10, 9000][index] }}', by: '${{ steps.ok.output[index].by }}'}";
    for (pay, payments) in [
        (format!("for_each: [10, 9000], {by_index}"), 0),
        (
            format!("for_each: '${{{{ steps.ok.output }}}}', {by_index}"),
            0,
        ),
        ("needs: [approved]".to_owned(), 0),
        (
            "for_each: '${{ steps.approved.output }}', with: {by: '${{ item.by }}'}".to_owned(),
            1,
        ),
        ("with: {report: '${{ steps.ok.output }}'}".to_owned(), 1),
    ] {
        let workflow = format!(
            "steps:
  ok: {{approval: Pay?, for_each: [10, 9000], on_error: continue}}
  approved: {{value: '${{{{ steps.ok.output | select | list }}}}'}}
  pay: {{call: pay, {pay}}}"
        );
        let shop = shop(&workflow, CONTINUING);
        shop.run("run flow", 3);
        shop.run("approve last ok[0]", 3);
        shop.run("reject last ok[1]", 0);
        assert_eq!(shop.payments(), payments, "{pay}");
    }
}

#[test]
fn a_reader_inside_a_child_tells_its_parent_nothing() {
    let child = "steps:
  ok: {approval: Pay?, for_each: [1], on_error: continue}
  count: {value: '${{ steps.ok.output | select | list | length }}'}";
    for (output, payments) in [("", 0), ("output: ${{ steps.count.output }}", 1)] {
        let shop = shop(PARENT, &format!("{child}\n{output}"));
        shop.run("run flow", 3);
        shop.run("reject last", 0);
        assert_eq!(shop.payments(), payments, "{output}");
    }
}
