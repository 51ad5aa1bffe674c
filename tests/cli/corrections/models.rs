//! Evals and replays of several models.

use indoc::indoc;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{CASES_PATH, READ, invoice, project, read_invoice};
use crate::support::{Project, array, assert_contains, mentions, says};

/// Creates a project with a second model, `cheap`, for which every total is 12.
fn two_models() -> Project {
    let project = project(READ);
    let url = project.model.url();
    project.configure(&format!(
        "  cheap: {{provider: openai_compatible, model: small, base_url: '{url}/v1', retries: 0, \
         price: {{input: 1, output: 1}}, fallback: [default]}}"
    ));
    project.model.answer(|request| {
        if mentions(request, "# Rubric") {
            return says(r#"{"reason": "fine", "passed": true}"#);
        }
        if request["model"] != "small" {
            return read_invoice(request);
        }
        let mut answer = invoice("Acme");
        answer["total"] = json!(12);
        says(&answer.to_string())
    });

    let cases = indoc! {"
        - {name: total, input: {text: Acme}, expect: {total: 21}}
        - {name: judged, input: {text: Acme}, judge: It names a vendor.}
    "};
    project.write(CASES_PATH, cases);
    project
}

#[test]
fn an_eval_of_two_models_has_one_judge_and_one_report_for_each() {
    let project = two_models();

    let command = "eval echo --model default,cheap --junit out.xml --json";
    let reports = project.cli(command).exits(1).json()["models"].take();

    assert_eq!(reports["default"]["metrics"]["pass_rate"], 1.0);
    assert_eq!(reports["default"]["metrics"]["cost"], Value::Null);
    assert_eq!(reports["cheap"]["metrics"]["pass_rate"], 0.5);
    assert!(reports["cheap"]["metrics"]["cost"].as_f64().unwrap() > 0.0);

    let mut judged = project.model.requests();
    judged.retain(|request| mentions(request, "# Rubric"));
    assert_eq!(judged.len(), 2);
    assert!(judged.iter().all(|request| request["model"] == "stub"));

    let xml = project.read("out.xml");
    assert_contains(&xml, r#"<testsuites tests="4" failures="1">"#);
    assert_contains(
        &xml,
        r#"<testsuite name="echo@1.0.0 on cheap" tests="2" failures="1">"#,
    );

    project
        .cli("eval echo --model default --model cheap")
        .exits(1)
        .prints("On cheap:")
        .prints("unknown")
        .prints("no significant difference")
        .prints("echo@1.0.0 on default passes");
    assert_eq!(project.json("eval echo --model default")["passed"], true);
}

#[test]
fn a_bad_list_of_models_costs_no_tokens() {
    let project = two_models();

    project
        .cli("eval echo --model default,chep")
        .prints("`cheap`");
    project
        .cli("eval echo --model cheap,cheap")
        .exits(2)
        .prints("named twice");
    project
        .cli("eval echo --model cheap,")
        .exits(2)
        .prints("the name of a model");

    assert!(project.model.requests().is_empty());
}

#[test]
fn a_fallback_does_not_answer_for_a_model_that_is_being_measured() {
    let project = two_models();
    project.write(CASES_PATH, "- input: {text: Acme}");
    project
        .model
        .answer(|request| match request["model"].as_str() {
            Some("small") => ResponseTemplate::new(503),
            _ => read_invoice(request),
        });

    let reports = project
        .cli("eval echo --model default,cheap --json")
        .exits(1)
        .json();

    assert_eq!(reports["models"]["cheap"]["cases"][0]["outages"], 1);
}

#[test]
fn a_replay_compares_each_model_with_the_corrections() {
    let project = two_models();
    project.cli("run flow --set text=Acme").exits(0);
    project.cli("feedback last read --expect total=12").exits(0);

    let reports = project.json("replay echo --model default,cheap")["models"].take();

    let wrong_again = json!([{"field": "output.total", "before": 12, "after": 21}]);
    assert_eq!(reports["default"]["diffs"][0]["fields"], wrong_again);
    assert_eq!(reports["default"]["fixed"], 0);
    assert!(array(&reports["cheap"]["diffs"]).is_empty());
    assert_eq!(reports["cheap"]["fixed"], 1);
    assert!(reports["cheap"]["cost"].as_f64().unwrap() > 0.0);

    project
        .cli("replay echo --model default,cheap")
        .prints("corrections right")
        .prints("1 of 1");
    project
        .cli("replay echo")
        .prints("as corrected")
        .prints("Compared with 1 correction, of which it gets 0 right.");
}

#[test]
fn a_model_that_never_answers_has_no_comparison_and_no_cost() {
    let project = two_models();
    project.cli("run flow --set text=Acme").exits(0);
    project.model.answer(|_| ResponseTemplate::new(401));

    project
        .cli("eval echo --model default,cheap")
        .exits(1)
        .prints("cheap cannot be compared with default");

    let report = project.cli("eval echo --json").exits(1).json();
    assert_eq!(report["metrics"]["cost"], Value::Null);
    let replay = project.cli("replay echo --json").exits(1).json();
    assert_eq!(replay["cost"], Value::Null);
}
