//! The `assert` step, and `run` in expressions.

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::support::{Project, assert_contains, string};

/// Returns a project with these steps, whose input may have a `total`.
fn with_total(steps: &str) -> Project {
    Project::with_workflow(&formatdoc! {"
        input_schema:
          type: object
          properties:
            total: {{type: number}}
        steps:
        {steps}"})
}

#[test]
fn a_failed_assertion_stops_the_run_with_its_message() {
    let project = with_total(
        "  valid: {assert: input.total == 5, message: 'Got ${{ input.total }}'}
  later: {skill: echo, needs: [valid], with: {text: hi}}",
    );

    let run = project.cli("run flow --set total=4 --json").exits(1).json();
    let error = json!({"kind": "assertion", "message": "Got 4", "step": "valid"});
    assert_eq!(run["error"], error);
    assert_eq!(project.model.count("hi"), 0);
    project
        .cli("why")
        .prints("valid failed its assertion: Got 4");
    project
        .cli("plan flow")
        .prints("fails unless input.total == 5");

    let run = project.json("run flow --set total=5");
    assert_eq!(run["steps"]["valid"]["output"], true);
}

#[test]
fn the_default_message_quotes_the_condition() {
    let project = with_total("  valid: {assert: '${{ input.total == 5 }}'}");

    project
        .cli("run flow")
        .exits(1)
        .prints("error[assertion]: step `valid` failed: `input.total == 5` is false");
}

#[test]
fn a_message_is_evaluated_only_on_failure_and_cannot_hide_it() {
    let project =
        with_total("  valid: {assert: input.total == 5, message: '${{ 1 / (input.total or 0) }}'}");
    project.json("run flow --set total=5");

    let run = project.cli("run flow --set total=0 --json").exits(1).json();
    assert_eq!(run["error"]["kind"], "assertion");
    assert_contains(string(&run["error"]["message"]), "its `message` failed");
}

#[test]
fn an_assertion_loops_and_reports_each_failed_item() {
    let project = Project::with_workflow(indoc! {"
        steps:
          small:
            assert: item < 3
            message: ${{ item }} is too large
            for_each: [1, 7, 2]
            on_error: continue
          never: {assert: item < 3, for_each: [9], when: false}
        output: ['${{ steps.small.output }}', '${{ steps.small.errors }}', '${{ steps.never.errors }}']
    "});

    let errors = json!([{"index": 1, "kind": "assertion", "message": "7 is too large"}]);
    let run = project.json("run flow");
    assert_eq!(run["output"], json!([[true, null, true], errors, []]));
    assert_eq!(run["steps"]["small"]["errors"], errors);
}

#[test]
fn a_failed_assertion_is_not_retried() {
    let project = Project::with_workflow("steps: {a: {workflow: child, retry: {attempts: 3}}}");
    project.write_workflow("child", "steps: {valid: {assert: false}}");

    project.cli("run flow").exits(1);

    let trace = project.json("runs trace last").to_string();
    assert_eq!(trace.matches(r#""step":"a","#).count(), 1, "{trace}");
}

#[test]
fn later_steps_rely_on_an_assertion_only_where_it_has_succeeded() {
    let known = "assert: input.total is not none";
    let sum = "value: '${{ input.total + 1 }}'";
    let has_succeeded = r#"when: "steps.a.status == 'succeeded'""#;

    for (assertion, later, exit_code) in [
        ("", "needs: [a]", 0),
        ("on_error: continue", has_succeeded, 0),
        ("", "needs: []", 2),
        ("on_error: continue", "needs: [a]", 2),
        ("when: input.total != 3", "needs: [a]", 2),
        ("for_each: []", "needs: [a]", 2),
    ] {
        let project = with_total(&format!(
            "  a: {{{known}, {assertion}}}\n  b: {{{sum}, {later}}}"
        ));
        project.cli("check").exits(exit_code);
    }
}

#[test]
fn check_finds_mistakes_in_an_assertion_and_in_errors() {
    let project = with_total(
        "  a: {assert: input.totl == 1, message: '${{ steps.nope.output }}'}
  b: {value: '${{ steps.a.errors }}'}
  c: {value: '${{ run.name }}'}",
    );

    project
        .cli("check")
        .exits(2)
        .prints("totl")
        .prints("there is no step `nope`")
        .prints("`a` has no `for_each`, so it has no `errors`")
        .prints("`name`");
}

#[test]
fn the_run_is_the_same_after_a_resume_and_in_a_child_and_a_fork_has_its_own() {
    let project = Project::with_workflow(indoc! {"
        steps:
          before: {value: '${{ run }}'}
          ok: {approval: 'Is {run} fine?', needs: [before]}
          after: {workflow: child, needs: [ok]}
        output: ['${{ steps.before.output }}', '${{ steps.after.output }}']
    "});
    project.write_workflow("child", "steps: {a: {value: 1}}\noutput: ${{ run }}");
    project.cli("run flow").exits(3);

    let run = project.json("approve last");
    let original = json!({"id": run["id"], "started_at": run["started_at"]});
    assert_eq!(run["output"], json!([original, original]));

    let fork = project.json("runs fork last --from after");
    let own = json!({"id": fork["id"], "started_at": fork["started_at"]});
    assert_eq!(fork["output"], json!([original, own]));
}
