//! Correcting a value with `stipule approve`.

use indoc::indoc;
use serde_json::json;

use super::{RUN, project, proposed, waiting_project};
use crate::files_support::file_value;
use crate::support::{Project, string};

#[test]
fn a_plain_approval_gives_the_proposed_value() {
    let project = waiting_project();

    assert_eq!(project.json("approve last")["output"], proposed());
}

#[test]
fn set_corrects_fields_and_items_as_the_types_of_the_schema() {
    let project = waiting_project();

    let run = project.json(
        "approve last --set total=12 --set paid=True --set address.zip=01067 \
         --set lines[0].amount=10.5 --set lines.1.item=007 \
         --set lines[2].item=bulb --set lines[2].amount=0.5",
    );

    let expected = json!({
        "vendor": "Acme",
        "total": 12,
        "memo": "",
        "paid": true,
        "address": {"zip": "01067"},
        "lines": [
            {"item": "desk", "amount": 10.5},
            {"item": "007", "amount": 1},
            {"item": "bulb", "amount": 0.5},
        ],
    });
    assert_eq!(run["output"], expected);
}

#[test]
fn a_whole_value_comes_from_json_or_a_file_and_set_applies_to_it() {
    let project = project();
    project.write("fixed.yaml", "vendor: Birch\ntotal: 1\n");
    let value = r#"{"vendor":"Birch","total":1}"#;

    for source in [
        &format!("--value {value}"),
        "--value-file fixed.yaml",
        "--value-file -",
    ] {
        project.cli(RUN).exits(3);
        let approve = format!("approve last {source} --set total=2");
        let output = project.pipe(value, &approve).exits(0).json();

        assert_eq!(output, json!({"vendor": "Birch", "total": 2}));
    }
}

#[test]
fn a_text_is_corrected_with_or_without_quotes() {
    let project = Project::with_workflow(indoc! {"
        steps:
          review: {approval: Send it, edit: {value: Helo, schema: {type: string}}}
        output: ${{ steps.review.output.value }}
    "});

    for (given, expected) in [
        ("Hello", "Hello"),
        (r#""Hello""#, "Hello"),
        ("1.10", "1.10"),
    ] {
        project.cli("run flow").exits(3).prints("--value");
        let run = project.json(&format!("approve last --value {given}"));

        assert_eq!(run["output"], expected);
    }
}

#[test]
fn a_bad_correction_is_refused_and_the_wait_stays_open() {
    let project = waiting_project();
    let mistakes = [
        ("--set total=twelve", "/total"),
        ("--set total=-1", "/total"),
        ("--set totl=12", "did you mean `total`"),
        ("--set lines[0].amout=1", "did you mean `amount`"),
        ("--set lines[3].amount=1", "whose length is 2"),
        ("--set lines[-1].amount=1", "by its index"),
        ("--set lines.amount=1", "by its index"),
        ("--set lines[2].amount=1", "item"),
        ("--set vendor.name=x", "not an object"),
        ("--set total", "KEY=VALUE"),
        ("--value {", "`--value`"),
        ("--value null", "does not match"),
        (r#"--value {"total":1}"#, "vendor"),
        (r#"--value {"vendor":"A","total":1,"totl":2}"#, "`totl`"),
        (
            r#"--set lines[0]={"item":"a","amount":1,"tax":2}"#,
            "`lines[0].tax`",
        ),
        ("--value-file nowhere.json", "nowhere.json"),
    ];

    for (options, message) in mistakes {
        let approve = format!("approve last {options}");
        project.cli(&approve).exits(2).prints(message);
    }

    assert_eq!(project.json("runs show")["status"], "waiting");
    let run = project.json("approve last --set total=12");
    assert_eq!(run["output"]["total"], 12);
}

#[test]
fn an_approval_without_edit_takes_no_correction() {
    let project = Project::with_workflow("steps: {ok: {approval: Go on}}");
    project.cli("run flow").exits(3);

    for options in ["--set total=12", "--value 12"] {
        let approve = format!("approve last {options}");
        project.cli(&approve).exits(2).prints("has no `edit`");
    }

    project.cli("approve last").exits(0);
}

#[test]
fn a_correction_names_only_files_that_the_run_holds() {
    let project = waiting_project();
    project.write("other.txt", "of another run");
    let id = project.json("runs show")["id"].clone();
    project.cli("run flow --set document=other.txt").exits(3);
    let approve = format!("approve {} --set", string(&id));
    let other = file_value("other.txt", "text/plain", "of another run");

    for given in [
        "other.txt",
        string(&other["$file"]),
        &other.to_string(),
        "data:text/plain;base64,aGk=",
    ] {
        let outcome = project.cli(&format!("{approve} scan={given}"));
        outcome.exits(2).prints("that the run holds");
    }

    let contract = file_value("contract.txt", "text/plain", "confidential");
    let listed_digest = &string(&contract["$file"])[..12];
    let run = project.json(&format!("{approve} scan={listed_digest}"));
    assert_eq!(run["output"]["scan"], contract);
}

#[test]
fn each_item_of_a_loop_takes_its_own_correction() {
    let project = Project::with_workflow(indoc! {r#"
        steps:
          review:
            for_each: [1, 2]
            approval: Check it
            edit: {value: ["${{ item }}"], schema: {type: array, items: {type: integer}}}
        output: ${{ steps.review.output | map(attribute='value') | list }}
    "#});
    project.cli("run flow").exits(3);

    project
        .cli("approve last --set [0]=9")
        .prints("more than one step");
    project.cli("approve last review[1] --set [0]=9").exits(3);

    assert_eq!(project.json("approve last")["output"], json!([[1], [9]]));
}

#[test]
fn a_second_correction_is_told_who_came_first() {
    let project = waiting_project();
    project.cli("approve last --set total=12").exits(0);

    project
        .cli("approve last --set total=13")
        .exits(1)
        .prints("was ignored");

    assert_eq!(project.json("runs show")["output"]["total"], 12);
}

#[test]
fn approve_says_which_event_or_time_a_run_waits_for() {
    let project = Project::with_workflow(indoc! {"
        steps:
          ok: {approval: Ask}
          reply: {wait: {event: replied, key: T-1}, timeout: 1h}
          pause: {sleep: 2h}
    "});
    project.cli("run flow").exits(3);

    project
        .cli("approve last reply")
        .prints("`reply` waits for the event `replied`");
    project.cli("approve last").exits(3);

    project
        .cli("approve last")
        .exits(1)
        .prints("`reply` waits for the event `replied`")
        .prints("`pause` sleeps until");
}

#[test]
fn run_sets_an_item_of_its_input_too() {
    let project = Project::with_workflow(indoc! {"
        input_schema: {type: object, properties: {sizes: {type: array, items: {type: integer}}}}
        steps: {a: {value: 1}}
    "});

    let run = project.json("run flow --set sizes=[1,2] --set sizes[1]=5");

    assert_eq!(run["input"], json!({"sizes": [1, 5]}));
}
