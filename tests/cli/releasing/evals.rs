//! `eval` and `eval add`

use serde_json::json;
use wiremock::ResponseTemplate;

use super::{FLOW, USES_TOOLS, calling, is_new};
use crate::support::{Project, echo, finish, says};

const CASES: &str = "skills/echo/evals/cases.yaml";

#[test]
fn cases_feed_the_metrics_and_thresholds_decide() {
    let project = Project::with(FLOW);
    let cases = "cases:
  - {name: 'tags <&>', input: {text: a b x}, expect: {text: no}, findings: {found: \"output.text | split(' ')\", expected: [a, c], absent: [x, y, z, w]}}
  - {name: sound, input: {text: b}, assert: output.text == input.text}
  - {name: broken, input: {text: BROKEN}}
  - {name: unsure, input: {text: b}, assert: output.text > 1}\n";
    project
        .model
        .answer(crate::support::echo_except("BROKEN", says("no JSON")));
    project.write(CASES, cases);
    let failed = project
        .cli("eval echo --json --repeat 2 --junit out/junit.xml")
        .exits(1)
        .json();
    let mut metrics = failed["metrics"].clone();
    assert!(metrics["latency"].take().is_number());
    assert_eq!(
        metrics,
        json!({"pass_rate": 0.25, "schema_validity": 0.75, "precision": 1.0 / 3.0, "recall": 0.5,
            "false_positive_rate": 0.25, "tool_calls": 0.0, "latency": null, "cost": null})
    );
    assert!(
        project
            .read("out/junit.xml")
            .contains(r#"name="tags &lt;&amp;&gt;""#)
    );
    assert!(
        project
            .read("out/junit.xml")
            .contains(r#"tests="4" failures="3""#)
    );
    project
        .cli("eval echo")
        .tells(r#"output.text is "a b x", not "no""#)
        .tells("cannot be evaluated");
    for (thresholds, code, words) in [
        ("recall: 0.5, latency: 1m", 0, "passes its eval"),
        ("false_positive_rate: 0.2", 1, "above its threshold"),
        ("cost: 1", 1, "no `price`"),
        ("recall: 90", 2, "from 0 to 1"),
        ("recal: 1", 2, "did you mean `recall`"),
    ] {
        project.write(
            CASES,
            format!("{cases}thresholds: {{pass_rate: 0.25, {thresholds}}}"),
        );
        project.cli("eval echo").exits(code).tells(words);
    }
    assert!(!project.root().join(".stipule").exists());
}

#[test]
fn no_cases_and_mistaken_cases_are_refused() {
    let project = Project::with(FLOW);
    project.cli("eval echo").exits(1).tells("has no cases");
    for (cases, code, words) in [
        ("\u{feff}# None yet.\r\ncases: []\r\n", 1, "has no cases"),
        ("cases: [{input: {}, asert: x}]", 2, "did you mean `assert`"),
        (
            "cases: [{input: {}, assert: outpt.x}]",
            2,
            "did you mean `output`",
        ),
        (
            "cases: [{input: {}, assert: output.txet != 1}]",
            2,
            "did you mean `text`",
        ),
        (
            "cases: [{input: {}, capabilities: {pay: 1}}]",
            2,
            "is not among",
        ),
        (
            "cases: [{input: {}, name: a}, {input: {}, name: a}]",
            2,
            "two cases are named",
        ),
    ] {
        project.write(CASES, cases);
        project.cli("eval echo").exits(code).tells(words);
    }
    assert!(project.model.requests().is_empty());
}

#[test]
fn a_judge_gets_its_rubric_verbatim_and_passes_nothing_if_it_errs() {
    let project = Project::with(FLOW);
    project.write(
        CASES,
        "cases: [{input: {text: hi}, judge: 'Says \"{{ hi }}\".'}]",
    );
    for (verdict, code, words) in [
        (says(r#"{"reason": "Fine.", "passed": true}"#), 0, "passes"),
        (
            says(r#"{"reason": "Rude.", "passed": false}"#),
            1,
            "the judge says: Rude.",
        ),
        (ResponseTemplate::new(500), 1, "gave no verdict"),
    ] {
        project.model.answer(move |request| {
            match request["messages"][0]["content"].as_str().unwrap() {
                system if system.contains("Says \"{{ hi }}\".") => verdict.clone(),
                _ => echo(request),
            }
        });
        project.cli("eval echo").exits(code).tells(words);
    }
    project.cli("eval echo --judge-model absent").exits(2);
}

#[test]
fn a_version_is_compared_with_another_or_with_a_commit() {
    let project = Project::with_two_versions(FLOW, "");
    let case = |number| json!({"input": {"text": format!("{number}")}, "expect": {"text": format!("{number}")}});
    project.write(
        CASES,
        json!({"cases": (0..8).map(case).collect::<Vec<_>>()}).to_string(),
    );
    project.model.answer(|request| {
        if is_new(request) {
            says(r#"{"text": "0"}"#)
        } else {
            echo(request)
        }
    });
    let against = project
        .cli("eval echo --against 1.0.0 --json")
        .exits(1)
        .json()["against"]
        .take();
    assert!(against["difference"] == -0.875 && against["interval"][1].as_f64().unwrap() < 0.0);
    let commit = "git init -q && git add -A && git -c user.name=t -c user.email=t@example.com commit -qm new";
    finish(project.program("sh").args(["-c", commit]), "").exits(0);
    project
        .cli("eval echo --against HEAD")
        .tells("cannot tell the two apart");
    project.write("skills/echo/instructions.md", "Mended.");
    project
        .cli("eval echo --against HEAD")
        .exits(0)
        .tells("+88 points")
        .tells("it is better");
    project.model.answer(|request| {
        if is_new(request) {
            ResponseTemplate::new(503)
        } else {
            echo(request)
        }
    });
    project
        .cli("eval echo --against HEAD")
        .tells("cannot tell the two apart")
        .tells("not available: 8 cases");
    project
        .cli("eval echo --against 3.0.0")
        .exits(2)
        .tells("no version of `echo`");
}

#[test]
fn a_real_decision_becomes_a_case_that_reaches_nothing() {
    let project = Project::with_two_versions(
        &FLOW.replace("repairs: 0", "scope: {look: {user: 7}}"),
        USES_TOOLS,
    );
    project
        .model
        .answer(|request| calling(request, &[("look", "{}"), ("pay", "{}")]));
    project.write(
        CASES,
        "# Ours.\r\ncases:\r\nthresholds: {tool_calls: 2}\r\n",
    );
    project.traffic(0..1);
    project.cli("eval add last a --name real").exits(0);
    project
        .cli("eval add last a --name real")
        .exits(2)
        .tells("already");
    project.cli("eval add last b").exits(2).tells("no decision");
    let written = project.read(CASES);
    assert!(
        written.starts_with("# Ours.\r\ncases:\r\n  - name: real\r\n")
            && written.contains("user: 7"),
        "{written}"
    );
    project.configure("");
    project
        .cli("eval echo")
        .exits(0)
        .tells("1 of 1 case passed");
    assert_eq!(
        (
            project.sent().lines().count(),
            project.decisions("true").len()
        ),
        (2, 1)
    );
}
