//! Loops with failed items, `runs fork --failed-items`, and items that wait.

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::{Project, ScriptedServer, array, echo, echo_except, pluck, string};

/// A workflow that echoes four rows, and goes on if one of them fails.
const READ_ROWS: &str = indoc! {"
    steps:
      read:
        skill: echo
        for_each: [row-a, row-b, row-c, row-d]
        with: {text: '${{ item }}'}
        on_error: continue
"};

/// A step that pays for each row that has been read.
const PAY_ROWS: &str = "  pay:
    call: pay
    for_each: ${{ steps.read.output | select | list }}
    with: {row: '${{ item.text }}'}
";

/// Returns a project whose model fails on `row-b`, and the bank behind its capability `pay`.
fn shop(workflow: &str) -> (Project, ScriptedServer) {
    let project = Project::with_workflow(workflow);
    let bank = ScriptedServer::start(|_| ResponseTemplate::new(200).set_body_json(json!({})));
    let url = bank.url();
    project.configure(&formatdoc! {"
        capabilities:
          pay: {{risk: write, http: {{url: '{url}/pay'}}}}
        policy: [{{allow: pay}}]
    "});
    fail_on(&project, "row-b");
    (project, bank)
}

fn fail_on(project: &Project, text: &'static str) {
    project
        .model
        .answer(echo_except(text, ResponseTemplate::new(400)));
}

fn paid_rows(bank: &ScriptedServer) -> Value {
    let mut rows = pluck(&bank.requests(), "/row");
    rows.sort_by_key(Value::to_string);
    rows.into()
}

#[test]
fn a_loop_counts_its_failed_items_and_a_repair_runs_only_those() {
    let (project, _) = shop(READ_ROWS);
    project
        .cli("run flow")
        .exits(0)
        .prints("In `read`, 1 of 4 items failed.")
        .prints("--failed-items");
    project.cli("runs show").prints("read[1]  provider");
    let counts = json!([{"step": "read", "failed": 1, "total": 4}]);
    assert_eq!(project.json("runs show")["failed_items"], counts);

    let still_failing = project.json("runs fork last --failed-items");
    assert_eq!(still_failing["failed_items"], counts);

    project.model.answer(echo);
    let fork = project.json("runs fork last --failed-items");
    let texts = pluck(array(&fork["steps"]["read"]["output"]), "/text");
    assert_eq!(texts, ["row-a", "row-b", "row-c", "row-d"]);
    assert_eq!(fork["failed_items"], json!([]));
    assert_eq!(project.model.count("row-a"), 1);
    assert_eq!(project.model.count("row-b"), 3);

    project
        .cli("runs fork last --failed-items")
        .exits(2)
        .prints("has no failed items");
}

#[test]
fn a_repair_of_a_failed_run_also_runs_the_items_that_never_started() {
    let (project, _) = shop(&READ_ROWS.replace("on_error: continue", "concurrency: 1"));
    project
        .cli("run flow")
        .exits(1)
        .prints("1 of 4 items failed");

    project.model.answer(echo);
    project.json("runs fork last --failed-items");

    assert_eq!(project.model.count("row-a"), 1);
    assert_eq!(project.model.count("row-d"), 1);
}

#[test]
fn a_later_loop_writes_only_for_the_repaired_items() {
    let (project, bank) = shop(&format!("{READ_ROWS}{PAY_ROWS}"));
    let original = project.json("run flow");

    project.model.answer(echo);
    project.json("runs fork last --failed-items");
    assert_eq!(
        paid_rows(&bank),
        json!(["row-a", "row-b", "row-c", "row-d"])
    );

    // The original's second repair finds the write that the first one has made.
    project
        .cli(&format!(
            "runs fork {} --failed-items",
            string(&original["id"])
        ))
        .exits(2)
        .prints("would repeat writes")
        .prints("row-b");
}

#[test]
fn a_later_loop_runs_an_item_again_if_its_input_has_changed() {
    let later = "  again:
    skill: echo
    for_each: [0, 1, 2, 3]
    with: {text: \"again ${{ steps.read.output[item].text | default('nothing') }}\"}
";
    let (project, _) = shop(&format!("{READ_ROWS}{later}"));
    project.json("run flow");

    project.model.answer(echo);
    let fork = project.json("runs fork last --failed-items");

    assert_eq!(fork["steps"]["again"]["output"][1]["text"], "again row-b");
    assert_eq!(project.model.count("again"), 5);
}

#[test]
fn a_write_waits_for_a_person_if_the_list_has_lost_an_item_that_wrote() {
    let later = "  pay:
    call: pay
    for_each: \"${{ ['part'] if steps.read.errors else ['all', 'more'] }}\"
    with: {row: '${{ item }}'}
";
    let (project, bank) = shop(&format!("{READ_ROWS}{later}"));
    project.json("run flow");

    project.model.answer(echo);
    project
        .cli("runs fork last --failed-items")
        .exits(3)
        .prints("the list of `pay` has changed");
    assert_eq!(paid_rows(&bank), json!(["part"]));
}

#[test]
fn a_later_step_that_has_written_needs_repeat_writes() {
    let (project, bank) = shop(&format!(
        "{READ_ROWS}{PAY_ROWS}  report: {{call: pay, needs: [pay]}}"
    ));
    project.json("run flow");
    project.model.answer(echo);

    project
        .cli("runs fork last --failed-items")
        .exits(2)
        .prints("`report` called `pay`");
    project.json("runs fork last --failed-items --repeat-writes");

    let rows = json!(["row-a", "row-b", "row-c", "row-d", null, null]);
    assert_eq!(paid_rows(&bank), rows);
}

#[test]
fn a_failed_child_workflow_keeps_its_finished_writes() {
    let (project, bank) = shop(indoc! {"
        steps:
          rows:
            workflow: row
            for_each: [row-a, row-b]
            with: {row: '${{ item }}'}
            on_error: continue
    "});
    let child = indoc! {"
        input_schema: {type: object, required: [row], properties: {row: {type: string}}}
        steps:
          pay: {call: pay, with: {row: '${{ input.row }}'}}
          tell: {skill: echo, needs: [pay], with: {text: '${{ input.row }}'}}
    "};
    project.write_workflow("row", child);
    project.json("run flow");

    project.model.answer(echo);
    let fork = project.json("runs fork last --failed-items");

    assert_eq!(fork["steps"]["rows"]["status"], "succeeded");
    assert_eq!(paid_rows(&bank), json!(["row-a", "row-b"]));
}

#[test]
fn a_loop_inside_a_child_is_repaired_through_a_fork_that_has_kept_it() {
    let (project, _) = shop("steps: {inner: {workflow: child}, last: {value: 1, needs: [inner]}}");
    project.write_workflow("child", READ_ROWS);
    project
        .cli("run flow")
        .prints("In `inner/read`, 1 of 4 items failed.");
    project.json("runs fork last --from last");

    project.model.answer(echo);
    let fork = project.json("runs fork last --failed-items");

    assert_eq!(fork["failed_items"], json!([]));
    assert_eq!(project.model.count("row-"), 5);
}

#[test]
fn a_repair_does_not_forget_a_rejection_inside_a_kept_item() {
    let (project, bank) = shop(indoc! {"
        steps:
          rows:
            workflow: row
            for_each: [row-a, row-b]
            with: {row: '${{ item }}'}
            on_error: continue
          pay: {call: pay, needs: [rows]}
    "});
    let child = indoc! {"
        input_schema: {type: object, required: [row], properties: {row: {type: string}}}
        steps:
          read: {skill: echo, with: {text: '${{ input.row }}'}}
          ok: {approval: Fine?, needs: [read], on_error: continue}
    "};
    project.write_workflow("row", child);
    project.cli("run flow").exits(3);
    project.json("reject last");

    project.model.answer(echo);
    project.cli("runs fork last --failed-items").exits(3);
    let fork = project.json("approve last");

    assert_eq!(fork["steps"]["pay"]["held_back_by"], "rows[0]/ok");
    assert_eq!(paid_rows(&bank), json!([]));
}

#[test]
fn waiting_items_hold_no_slot_unless_there_is_only_one() {
    for (concurrency, asked) in [(2, 5), (1, 1)] {
        let project = Project::with_workflow(&formatdoc! {"
            steps:
              ok: {{approval: Fine?, for_each: [1, 2, 3, 4, 5], concurrency: {concurrency}}}
        "});

        let run = project.cli("run flow --json").exits(3).json();
        assert_eq!(array(&run["waiting"]).len(), asked);

        let resumed = project.cli("runs resume last --json").exits(3).json();
        assert_eq!(resumed["waiting"], run["waiting"]);
    }
}

#[test]
fn a_fork_needs_exactly_one_start() {
    let project = Project::with_workflow(READ_ROWS);

    project
        .cli("runs fork last")
        .exits(2)
        .prints("--failed-items");
    project
        .cli("runs fork last --from read --failed-items")
        .exits(2)
        .prints("cannot be used with");
}
