//! Mistakes in test files. None of them counts as a pass.

use indoc::indoc;

use super::{TEST_FILE, failures, project_with, refused, write_cases};
use crate::support::{Project, assert_contains};

/// Returns a project in which no step's failure fails the run, and `never` is always skipped.
fn tolerant() -> Project {
    project_with(indoc! {"
        input_schema: {type: object, properties: {go: {type: string}}}
        steps:
          say: {skill: echo, with: {text: hi}, when: input.go == 'say', on_error: continue}
          send: {call: pay, with: {amount: 1}, when: input.go == 'send', on_error: continue}
          ask: {approval: Go?, when: input.go == 'ask', timeout: 1h, on_error: continue}
          hear:
            wait: {event: e, key: k, schema: {type: integer}}
            when: input.go == 'hear'
            timeout: 1h
            on_error: continue
          fixed: {value: 1}
        output: {total: 1}
    "})
}

#[test]
fn a_fixture_must_fit_its_contract_even_if_it_is_never_reached() {
    let project = tolerant();
    for (case, message) in [
        ("steps: {say: {output: {text: 5}}}", "the output of `echo`"),
        ("steps: {send: {output: {}}}", "the result of `pay`"),
        ("capabilities: {pay: {id: 5}}", "the result of `pay`"),
        (
            "calls: [{capability: pay, args: {}, result: {id: a}}]",
            "the input of `pay`",
        ),
        ("steps: {hear: {output: text}}", "the event `e`"),
        ("steps: {ask: {approve: true, value: 1}}", "has no `edit`"),
        ("input: {go: 5}", "the input of `flow`"),
    ] {
        refused(&project, &format!("- {case}"), message).prints("tests/flow.test.yaml:3:");
    }
}

#[test]
fn a_name_that_means_nothing_is_refused() {
    let project = tolerant();
    for (case, message) in [
        ("steps: {sya: {output: {text: a}}}", "has no step `sya`"),
        (
            "expect: {steps: {fixd: succeeded}}",
            "did you mean `fixed`?",
        ),
        ("steps: {'say[0]': {error: a}}", "has no `for_each`"),
        ("steps: {say: [{error: a}]}", "happens once"),
        ("steps: {fixed: {output: 2}}", "takes no fixture"),
        ("steps: {say: {ouptut: {text: a}}}", "unknown key `ouptut`"),
        ("steps: {say: {}}", "needs one of"),
        ("steps: {ask: {approve: false}}", "can only be `true`"),
        (
            "steps: {ask: {approve: true, reject: true}}",
            "cannot have both",
        ),
        (
            "capabilities: {look: 1}",
            "no step of `flow` can call `look`",
        ),
        ("expcet: {status: failed}", "unknown key `expcet`"),
        ("expect: {status: fine}", "unknown status"),
        ("assert: [outptu is none]", "outptu"),
        ("assert: [output.totl is none]", "totl"),
        ("assert: [steps.nope.output is none]", "nope"),
        ("assert: [steps.say.output.txt is none]", "txt"),
        ("assert: ['1 +']", "invalid-expression"),
    ] {
        refused(&project, &format!("- {case}"), message);
    }
    refused(&project, "- name: a\n- name: a", "already has a case `a`");
    refused(&project, "  []", "tests nothing");
}

#[test]
fn a_missing_fixture_is_not_hidden_by_a_tolerated_or_an_expected_failure() {
    let project = tolerant();
    for step in ["say", "send", "ask", "hear"] {
        let case = format!("- {{input: {{go: {step}}}, expect: {{steps: {{{step}: failed}}}}}}");
        let failures = failures(&project, &case);
        assert_contains(&failures, &format!("tests/flow.test.yaml:3:3: `{step}`"));
        assert_contains(&failures, "no fixture");
    }

    let strict = project_with("steps: {say: {prompt: Hi.}}");
    assert_contains(
        &failures(&strict, "- expect: {status: failed}"),
        "no fixture",
    );
}

#[test]
fn an_assertion_that_errors_fails() {
    let failures = failures(&tolerant(), "- assert: [output.total / 0 == 1]");

    assert_contains(&failures, "cannot be evaluated");
}

#[test]
fn having_no_test_is_an_error() {
    let project = tolerant();
    project
        .cli("test")
        .exits(2)
        .prints("the project has no tests");

    write_cases(&project, "- name: one");
    project.write_workflow("other", "steps: {a: {value: 1}}");
    project.cli("test other").exits(2).prints("has no tests");
    project
        .cli("test --name two")
        .exits(2)
        .prints("no case has `two`");
    project
        .cli("test flw")
        .exits(2)
        .prints("did you mean `flow`?");

    project.write(TEST_FILE, "workflow: flw\ncases: [{}]");
    project.cli("test").exits(2).prints("did you mean `flow`?");
    project.write(TEST_FILE, "");
    project.cli("test").exits(2).prints("needs `workflow`");
}

#[test]
fn other_files_under_tests_are_left_alone() {
    let project = tolerant();
    write_cases(&project, "- name: one");
    project.write("tests/notes.yaml", "[");
    project.write("tests/.flow.test.yaml", "[");
    project.write("tests/other/stipule.yaml", "");
    project.write("tests/other/tests/a.test.yaml", "[");
    project.cli("test").exits(0).prints("1 case passed");

    project.write("tests/api.test.yaml", "suite: of another tool");
    project.cli("check").exits(0);
}

#[test]
fn a_mistake_in_a_test_does_not_stop_a_run() {
    let project = tolerant();
    write_cases(&project, "- expcet: {}");

    project.cli("run flow").exits(0);
}
