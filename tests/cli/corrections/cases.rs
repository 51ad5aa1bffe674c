//! `stipule eval add`, which makes eval cases of corrected and scored decisions.

use indoc::indoc;
use serde_json::{Value, json};

use super::{CASES_PATH, READ, invoice, project};
use crate::support::{Project, array, assert_contains, pluck, race, says, string};

/// Runs the workflow on a text, and gives its decision this feedback, unless that is empty.
fn decide(project: &Project, text: &str, feedback: &str) {
    project.cli(&format!("run flow --set text={text}")).exits(0);
    if !feedback.is_empty() {
        project
            .cli(&format!("feedback last read {feedback}"))
            .exits(0);
    }
}

fn added(result: &Value, pointer: &str) -> Vec<Value> {
    pluck(array(&result["added"]), pointer)
}

fn reasons(result: &Value) -> String {
    let reasons = pluck(array(&result["left_out"]), "/reason");
    reasons.iter().map(string).collect::<Vec<_>>().join("\n")
}

#[test]
fn each_decision_is_added_by_what_its_feedback_says() {
    let project = project(READ);
    decide(&project, "fixed", "correct=0 --expect total=12");
    decide(&project, "good", "correct=1");
    decide(&project, "bad", "correct=1 tone=0.5");
    decide(&project, "plain", "");
    decide(&project, "blank", "");

    let result = project.json("eval add --where true");

    let expected = [
        json!({"total": 12}),
        invoice("good"),
        invoice("plain"),
        Value::Null,
    ];
    assert_eq!(added(&result, "/case/expect"), expected);
    assert_eq!(
        added(&result, "/basis"),
        ["correction", "good_score", "unscored", "failure"]
    );
    assert_eq!(reasons(&result), "it has a bad score and no correction");

    let report = project.cli("eval echo --json").exits(1).json();
    assert_eq!(
        pluck(array(&report["cases"]), "/passed"),
        [false, true, true, false]
    );
}

#[test]
fn one_decision_is_added_with_its_correction_and_never_with_a_bad_answer() {
    let project = project(READ);

    decide(&project, "fixed", "correct=0 --expect total=12");
    assert_eq!(
        project.json("eval add last read")["case"]["expect"],
        json!({"total": 12})
    );

    decide(&project, "bad", "correct=0");
    project
        .cli("eval add last read")
        .exits(0)
        .prints("bad score");
    assert_eq!(project.read(CASES_PATH).matches("expect").count(), 1);
}

#[test]
fn a_later_score_withdraws_a_correction() {
    let project = project(READ);
    decide(&project, "Acme", "correct=0 --expect total=12");
    project.cli("feedback last read correct=1").exits(0);

    project
        .cli("eval add --where corrected")
        .exits(0)
        .prints("No decision");
    let result = project.json("eval add --where true");

    assert_eq!(added(&result, "/case/expect"), [invoice("Acme")]);
}

#[test]
fn an_input_gives_one_case_from_its_best_evidence() {
    let project = project(READ);
    decide(&project, "Acme", "correct=0 --expect total=12");
    decide(&project, "Acme", "");
    decide(&project, "Bolt", "correct=0");
    decide(&project, "Bolt", "");

    let result = project.json("eval add --where true");
    assert_eq!(added(&result, "/case/expect"), [json!({"total": 12})]);
    assert_contains(
        &reasons(&result),
        "the same answer to the same input has a bad score",
    );

    let before = project.read(CASES_PATH);
    project
        .cli("eval add --where true")
        .exits(0)
        .prints("Added no case")
        .prints("Left out 2 decisions, each because the skill already has a case for it.");
    assert_eq!(project.read(CASES_PATH), before);
}

#[test]
fn a_case_that_contradicts_a_correction_is_named() {
    let project = project(READ);
    project.write(
        CASES_PATH,
        "- {name: mine, input: {text: Acme}, expect: {total: 21}}\n",
    );
    decide(&project, "Acme", "--expect total=12");

    project
        .cli("eval add --where corrected")
        .exits(0)
        .prints("the case `mine` has the same input, but does not expect the correction");
}

#[test]
fn the_options_narrow_the_decisions_and_a_dry_run_writes_nothing() {
    let project = project(READ);
    for text in ["a", "b", "c", "c", "c", "c", "c"] {
        decide(&project, text, "");
    }
    let texts = |options: &str| {
        let result = project.json(&format!("eval add --where true {options}"));
        added(&result, "/case/input/text")
    };

    assert_eq!(
        texts("--dry-run --skill echo@1.0.0 --since 1h"),
        ["a", "b", "c"]
    );
    assert!(texts("--since 0s").is_empty());
    assert!(!project.exists(CASES_PATH));

    assert_eq!(texts("--limit 2"), ["b", "c"]);
    assert_eq!(texts("--limit 2"), ["a"]);

    project
        .cli("eval add --where true --skill ecko")
        .prints("did you mean `echo`");
    project
        .cli("eval add --where corected")
        .exits(2)
        .prints("`corrected`");
    project.cli("eval add last read --dry-run").exits(2);
}

#[test]
fn decisions_that_can_give_no_case_are_reported_and_stop_nothing() {
    let project = project(&format!(
        "{READ}  ask: {{prompt: Say hi}}\n  ok: {{approval: Go}}"
    ));
    project.model.answer(|_| says(&invoice("x").to_string()));
    project.cli("run flow --set text=toolong").exits(3);
    project.cli("run flow --set text=ok").exits(3);
    project.edit(
        "skills/echo/skill.yaml",
        "text: {type: string",
        "text: {maxLength: 2, type: string",
    );

    // The input of the approval is a text, on which this condition cannot be evaluated.
    let result = project.json("eval add --where input.text!='other'");

    assert_eq!(added(&result, "/case/input/text"), ["ok"]);
    assert_contains(&reasons(&result), "does not fit the skill on disk");
    assert_contains(&reasons(&result), "has no eval cases");
}

#[test]
fn the_rest_of_the_file_stays_byte_for_byte() {
    let head = "\u{feff}# Mine.\r\ncases:\n    - input: {text: hi}   # why\r\n";
    let tail = indoc! {"

        # Strict.\r
        thresholds: {pass_rate: 0.5}"};
    let project = project(READ);
    project.write(CASES_PATH, format!("{head}{tail}"));
    decide(&project, "no", "--expect vendor=007");
    decide(&project, "1.10", "--expect vendor=#:");

    project
        .cli("eval add --where corrected")
        .exits(0)
        .prints("Added 2 cases");

    let text = project.read(CASES_PATH);
    assert!(text.starts_with(head) && text.ends_with(tail), "{text:?}");
    project
        .cli("eval echo")
        .exits(1)
        .prints("not \"007\"")
        .prints("1 of 3 cases");
}

#[test]
fn commands_that_race_add_each_case_once() {
    let project = project(READ);
    decide(&project, "a", "");
    decide(&project, "b", "");

    let results = race(3, || project.json("eval add --where true"));

    let counts = results.iter().map(|result| array(&result["added"]).len());
    assert_eq!(counts.sum::<usize>(), 2);
    project.cli("eval echo").exits(0).prints("2 of 2 cases");
}

#[test]
fn a_file_is_saved_with_its_case_and_recognized_later() {
    let project = project(indoc! {"
        input_schema: {type: object, required: [scan], properties: {scan: {type: file}}}
        steps:
          read: {skill: echo, with: {text: '${{ input.scan }}'}}
    "});
    project.edit(
        "skills/echo/skill.yaml",
        "text: {type: string",
        "text: {type: file",
    );
    project.model.answer(|_| says(&invoice("x").to_string()));
    project.write("scan.txt", "total 21");
    project.cli("run flow --set scan=scan.txt").exits(0);

    project
        .cli("eval add --where true --dry-run")
        .exits(0)
        .prints("Would add 1 case");
    assert!(!project.exists("skills/echo/evals"));
    project
        .cli("eval add --where true")
        .exits(0)
        .prints("Added 1 case");
    project.cli("run flow --set scan=scan.txt").exits(0);
    project
        .cli("eval add --where true")
        .exits(0)
        .prints("Added no case");

    project.cli("eval echo").exits(0);
}

#[test]
fn a_correction_that_repeats_a_bad_answer_gives_no_case() {
    let project = project(READ);
    decide(&project, "Acme", "correct=0 --expect total=21");

    let result = project.json("eval add --where true");

    assert_eq!(result["added"], json!([]));
    assert_eq!(reasons(&result), "it has a bad score and no correction");
}

#[test]
fn one_decision_does_not_expect_an_answer_that_was_bad_in_another_run() {
    let project = project(READ);
    decide(&project, "Acme", "correct=0");
    decide(&project, "Acme", "");

    let added = project.json("eval add last read");

    assert_eq!(added["basis"], "bad_elsewhere");
    assert_eq!(added["case"]["expect"], Value::Null);
}

#[test]
fn a_decision_without_the_score_does_not_match() {
    let project = project(READ);
    decide(&project, "Acme", "--expect total=12");
    decide(&project, "Bolt", "");

    let result = project.json("eval add --where scores.correct<1");

    assert_eq!(added(&result, "/case/expect"), [json!({"total": 12})]);
    project.cli("eval add --where input.absent<1").exits(2);
}
