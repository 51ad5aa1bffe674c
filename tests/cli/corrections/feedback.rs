//! `stipule feedback` with corrections and notes, from the command line and over HTTP.

use indoc::indoc;
use serde_json::json;

use super::{READ, feedback_on, project, verdict};
use crate::serving::{ApiServer, TOKEN};
use crate::support::{Project, says};

fn project_with_a_run() -> Project {
    let project = project(READ);
    project.cli("run flow --set text=Acme").exits(0);
    project
}

#[test]
fn a_correction_is_typed_by_the_output_schema() {
    let project = project_with_a_run();

    let fields = "--expect total=12 --expect zip=01067 --expect lines[1].amount=2";
    project
        .cli_with_arg(
            &format!("feedback last read correct=0 {fields} --note"),
            "a smudge",
        )
        .exits(0)
        .prints("Stored 1 score and 1 correction.");

    let lines = json!([{"item": "desk", "amount": 20}, {"item": "lamp", "amount": 2}]);
    let feedback = &feedback_on(&project, "last", "read")[0];
    assert_eq!(
        feedback["expect"],
        json!({"total": 12, "zip": "01067", "lines": lines})
    );
    assert_eq!(feedback["note"], "a smudge");
}

#[test]
fn a_correction_that_breaks_the_schema_is_refused() {
    let project = project_with_a_run();
    let refuse = |field: &str| {
        let command = format!("feedback last read correct=0 --expect {field}");
        project.cli(&command).exits(2)
    };

    refuse("total=twelve").prints("/total");
    refuse("total=-1").prints("output schema");
    refuse("totl=1").prints("did you mean `total`");
    refuse("lines[5].amount=1").prints("`--expect lines[5].amount=…`");
    refuse("total").prints("`--expect total` is not");

    assert!(feedback_on(&project, "last", "read").is_empty());
}

#[test]
fn a_correction_without_a_score_says_whether_the_answer_was_correct() {
    let project = project_with_a_run();

    project.cli("feedback last read --expect total=12").exits(0);
    assert_eq!(verdict(&project, "read"), json!([0.0, {"total": 12}]));

    project
        .cli("feedback last read --expect total=21")
        .exits(0)
        .prints("in place of 1 earlier score of yours");
    assert_eq!(verdict(&project, "read"), json!([1.0, {"total": 21}]));
}

#[test]
fn a_failed_decision_takes_some_of_its_fields() {
    let project = project(READ);
    project.cli("run flow --set text=blank").exits(0);

    project.cli("feedback last read --expect total=-1").exits(2);
    project.cli("feedback last read --expect total=3").exits(0);

    assert_eq!(verdict(&project, "read"), json!([0.0, {"total": 3}]));
}

#[test]
fn an_output_that_is_no_object_is_corrected_whole() {
    let project = project(READ);
    let descriptor = indoc! {"
        id: echo
        version: 1.0.0
        input_schema: {type: object}
        output_schema: {type: array, items: {type: integer}}
    "};
    project.write("skills/echo/skill.yaml", descriptor);
    project.model.answer(|_| says("[1, 2]"));
    project.cli("run flow --set text=x").exits(0);

    project
        .cli("feedback last read --expect total=1")
        .exits(2)
        .prints("--expect output=VALUE");
    project
        .cli("feedback last read --expect output=[3,4]")
        .exits(0);
    assert_eq!(verdict(&project, "read"), json!([0.0, [3, 4]]));
    project
        .cli("feedback last read --expect output[1]=5")
        .exits(0);
    assert_eq!(verdict(&project, "read"), json!([0.0, [3, 5]]));
}

#[test]
fn a_batch_is_stored_only_if_every_correction_fits() {
    let project = project_with_a_run();
    let line = |expect| {
        let score = json!({
            "run": "last", "step": "read", "metric": "correct", "value": 0,
            "expect": expect, "note": "checked",
        });
        format!("{score}\n")
    };
    let good = line(json!({"total": 12}));

    let batch = good.clone() + &line(json!({"total": "12"})) + &line(json!({"totl": 12}));
    project
        .pipe(&batch, "feedback --batch -")
        .exits(2)
        .prints("line 2")
        .prints("no field `totl`");
    assert!(feedback_on(&project, "last", "read").is_empty());

    let stored = project.pipe(&good.repeat(2), "feedback --batch - --json");
    let counts = json!({"stored": 2, "counted": 0, "replaced": 1, "corrections": 2});
    assert_eq!(stored.exits(0).json(), counts);
    assert_eq!(feedback_on(&project, "last", "read")[1]["note"], "checked");
}

#[test]
fn the_api_takes_a_correction_from_a_person_but_not_from_a_pretended_monitor() {
    let project = project_with_a_run();
    project.configure(indoc! {"
        server:
          tokens:
            - {principal: alice, token_env: ALICE, may: [feedback]}
            - {principal: 'monitor:correct', token_env: OTHER, may: [feedback]}
    "});
    let mut command = project.command("serve --port 0");
    command.envs([
        ("ALICE", "alice"),
        ("OTHER", "other"),
        ("STIPULE_TOKEN", TOKEN),
    ]);
    let server = ApiServer::start(&mut command);
    let run = project.json("runs show")["id"].clone();
    let post = |token: &str, expect, note: &str| {
        let score = json!({
            "run": run, "step": "read", "metric": "correct", "value": 0,
            "expect": expect, "note": note, "by": "monitor:correct",
        });
        server.post_as(token, "/api/feedback", score)
    };

    post("other", json!({"total": 1}), "").refuses(403, "belong to monitors");
    post("alice", json!({"total": "1"}), "").refuses(422, "/total");
    post("alice", json!({}), "").refuses(422, "names no field");
    post("alice", json!(null), &"x".repeat(10_001)).refuses(422, "at most 10000");
    post("alice", json!({"total": 1}), "torn").expect_status(200);

    let feedback = feedback_on(&project, "last", "read");
    assert_eq!(feedback.len(), 1);
    assert_eq!(feedback[0]["by"], "alice");
    assert_eq!(feedback[0]["expect"], json!({"total": 1}));
}

#[test]
fn later_feedback_keeps_the_corrected_fields_until_the_answer_is_called_good() {
    let project = project_with_a_run();
    let give = |feedback: &str| {
        project
            .cli(&format!("feedback last read {feedback}"))
            .exits(0);
        verdict(&project, "read")
    };
    let both = json!([0.0, {"total": 12, "vendor": "Acme"}]);

    give("--expect total=12");
    assert_eq!(give("--expect vendor=Acme"), both);
    assert_eq!(give("correct=0 --note why"), both);
    assert_eq!(give("--note torn"), both);
    assert_eq!(feedback_on(&project, "last", "read")[3]["note"], "torn");
    assert_eq!(give("correct=1"), json!([1.0, null]));
}

#[test]
fn a_note_without_any_score_and_a_metric_given_twice_are_refused() {
    let project = project_with_a_run();

    project
        .cli("feedback last read --note why")
        .exits(2)
        .prints("you have not scored `read`");
    project
        .cli("feedback last read correct=0 correct=1")
        .exits(2)
        .prints("`correct` is scored twice");

    assert!(feedback_on(&project, "last", "read").is_empty());
}
