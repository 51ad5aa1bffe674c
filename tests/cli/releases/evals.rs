//! The commands `eval` and `eval add`.

use indoc::{formatdoc, indoc};
use serde_json::json;
use wiremock::ResponseTemplate;

use super::{CASES_PATH, FLOW, USES_TOOLS, candidate_gets, next_tool_call};
use crate::support::{
    Project, assert_contains, echo, echo_except, outputs_text, says, system_prompt,
};

/// Four cases, of which only `sound` passes.
const MIXED_CASES: &str = indoc! {"
    cases:
      - name: 'tags <&>'
        input: {text: a b x}
        expect: {text: no}
        findings:
          found: output.text | split(' ')
          expected: [a, c]
          absent: [x, y, z, w]
      - name: sound
        input: {text: b}
        assert: output.text == input.text
      - name: broken
        input: {text: BROKEN}
      - name: unsure
        input: {text: b}
        assert: output.text > 1
"};

fn project_with_mixed_cases() -> Project {
    let project = Project::with_workflow(FLOW);
    project.model.answer(echo_except("BROKEN", says("no JSON")));
    project.write(CASES_PATH, MIXED_CASES);
    project
}

#[test]
fn cases_feed_the_metrics_and_the_reports() {
    let project = project_with_mixed_cases();

    let mut report = project
        .cli("eval echo --json --repeat 2 --junit out/junit.xml")
        .exits(1)
        .json();

    // The latency varies, so it is taken out before the rest is compared.
    let latency = report["metrics"]["latency"].take();
    assert!(latency.is_number());
    let expected = json!({
        "pass_rate": 0.25,
        "schema_validity": 0.75,
        "precision": 1.0 / 3.0,
        "recall": 0.5,
        "false_positive_rate": 0.25,
        "tool_calls": 0.0,
        "latency": null,
        "cost": null,
    });
    assert_eq!(report["metrics"], expected);

    let junit = project.read("out/junit.xml");
    assert_contains(&junit, r#"name="tags &lt;&amp;&gt;""#);
    assert_contains(&junit, r#"tests="4" failures="3""#);

    project
        .cli("eval echo")
        .prints(r#"output.text is "a b x", not "no""#)
        .prints("cannot be evaluated");
    assert!(!project.exists(".stipule"));
}

#[test]
fn thresholds_decide_whether_an_eval_passes() {
    let project = project_with_mixed_cases();
    let eval_with = |thresholds: &str| {
        let file = formatdoc! {"
            {MIXED_CASES}
            thresholds: {{pass_rate: 0.25, {thresholds}}}
        "};
        project.write(CASES_PATH, file);
        project.cli("eval echo")
    };

    eval_with("recall: 0.5, latency: 1m")
        .exits(0)
        .prints("passes its eval");
    eval_with("false_positive_rate: 0.2")
        .exits(1)
        .prints("above its threshold");
    eval_with("cost: 1").exits(1).prints("no `price`");
    eval_with("recall: 90").exits(2).prints("from 0 to 1");
    eval_with("recal: 1")
        .exits(2)
        .prints("did you mean `recall`");

    assert!(!project.exists(".stipule"));
}

#[test]
fn an_eval_without_cases_fails() {
    let project = Project::with_workflow(FLOW);
    project
        .cli("eval echo")
        .exits(1)
        .prints("has no eval cases");

    project.write(CASES_PATH, "\u{feff}# None yet.\r\ncases: []\r\n");
    project
        .cli("eval echo")
        .exits(1)
        .prints("has no eval cases");

    assert!(project.model.requests().is_empty());
}

#[test]
fn mistakes_in_cases_are_refused() {
    let project = Project::with_workflow(FLOW);
    let refuse = |cases: &str| {
        project.write(CASES_PATH, format!("cases: {cases}"));
        project.cli("eval echo").exits(2)
    };

    refuse("[{input: {}, asert: x}]").prints("did you mean `assert`");
    refuse("[{input: {}, assert: outpt.x}]").prints("did you mean `output`");
    refuse("[{input: {}, assert: output.txet != 1}]").prints("did you mean `text`");
    refuse("[{input: {}, capabilities: {pay: 1}}]").prints("is not listed in");
    refuse("[{input: {}, name: a}, {input: {}, name: a}]").prints("two cases are named");

    assert!(project.model.requests().is_empty());
}

#[test]
fn a_judge_gets_its_rubric_verbatim_and_passes_nothing_if_it_fails() {
    const RUBRIC: &str = r#"Says "{{ hi }}"."#;
    let project = Project::with_workflow(FLOW);
    let cases = formatdoc! {"
        cases:
          - input: {{text: hi}}
            judge: '{RUBRIC}'
    "};
    project.write(CASES_PATH, cases);
    let eval_with_verdict = |verdict: ResponseTemplate| {
        project.model.answer(move |request| {
            if system_prompt(request).contains(RUBRIC) {
                verdict.clone()
            } else {
                echo(request)
            }
        });
        project.cli("eval echo")
    };

    let passed = says(r#"{"reason": "Fine.", "passed": true}"#);
    eval_with_verdict(passed).exits(0).prints("passes");

    let failed = says(r#"{"reason": "Rude.", "passed": false}"#);
    eval_with_verdict(failed)
        .exits(1)
        .prints("the judge says: Rude.");

    let outage = ResponseTemplate::new(500);
    eval_with_verdict(outage)
        .exits(1)
        .prints("returned no verdict");

    project.cli("eval echo --judge-model absent").exits(2);
}

#[test]
fn a_version_is_compared_with_another_or_with_a_commit() {
    let project = Project::with_two_versions(FLOW, "");
    let mut cases = Vec::new();
    for number in 0..8 {
        let text = json!({"text": number.to_string()});
        cases.push(json!({"input": text, "expect": text}));
    }
    project.write(CASES_PATH, json!({"cases": cases}).to_string());
    // The working copy, 1.0.1, passes one of the eight cases.
    project.model.answer(candidate_gets(outputs_text("0")));

    let report = project
        .cli("eval echo --against 1.0.0 --json")
        .exits(1)
        .json();
    let upper_bound = report["against"]["interval"][1].as_f64().unwrap();
    assert_eq!(report["against"]["difference"], -0.875);
    assert!(upper_bound < 0.0);

    project.commit_all();
    project
        .cli("eval echo --against HEAD")
        .prints("show no significant difference");

    project.write("skills/echo/instructions.md", "Fixed.");
    project
        .cli("eval echo --against HEAD")
        .exits(0)
        .prints("+88 points")
        .prints("it is better");

    // An outage on the committed side does not make the working copy look better.
    project
        .model
        .answer(candidate_gets(ResponseTemplate::new(503)));
    project
        .cli("eval echo --against HEAD")
        .prints("There is no comparison with HEAD")
        .prints("unavailable: 8 cases");

    project
        .cli("eval echo --against 3.0.0")
        .exits(2)
        .prints("no version of `echo`");
}

#[test]
fn a_real_decision_becomes_a_case_that_calls_no_capability() {
    let workflow = FLOW.replace("repairs: 0", "scope: {look: {user: 7}}");
    let project = Project::with_two_versions(&workflow, USES_TOOLS);
    project
        .model
        .answer(|request| next_tool_call(request, &[("look", "{}"), ("pay", "{}")]));
    project.write(
        CASES_PATH,
        "# Ours.\r\ncases:\r\nthresholds: {tool_calls: 2}\r\n",
    );
    project.send_traffic(0..1);

    project.cli("eval add last a --name real").exits(0);
    project
        .cli("eval add last a --name real")
        .exits(2)
        .prints("already");
    project
        .cli("eval add last b")
        .exits(2)
        .prints("no decision");

    let cases = project.read(CASES_PATH);
    assert!(
        cases.starts_with("# Ours.\r\ncases:\r\n  - name: real\r\n"),
        "{cases}"
    );
    assert_contains(&cases, "user: 7");

    // The case passes without the capabilities, and leaves only what the real run left.
    project.configure("");
    project
        .cli("eval echo")
        .exits(0)
        .prints("1 of 1 case passed");
    assert_eq!(project.tool_log().lines().count(), 2);
    assert_eq!(project.all_decisions().len(), 1);
}
