//! `stipule test`: fixtures for each kind of step, mistakes in test files, reports, and `test add`.

mod add;
mod mistakes;
mod reports;
mod shipped;
mod steps;

use indoc::{formatdoc, indoc};
use serde_json::Value;

use crate::support::{Outcome, Project, array, string};

const TEST_FILE: &str = "tests/flow.test.yaml";

/// Every capability leaves `called` behind if it is really called.
const CAPABILITIES: &str = indoc! {r#"
    capabilities:
      pay:
        risk: write
        input_schema: {type: object, required: [amount], properties: {amount: {type: number}}}
        output_schema: {type: object, required: [id], properties: {id: {type: string}}}
        command: [sh, -c, "touch called; echo '{\"id\": \"real\"}'"]
      look:
        risk: read_only
        command: [sh, -c, "touch called; cat"]
      broken:
        risk: read_only
        command: [sh, -c, "touch called; echo it is broken >&2; exit 1"]
      fetch:
        risk: read_only
        files: {root: data, action: read_file}
    policy:
      - {deny: pay, when: args.amount > 1000}
      - {allow: pay, when: args.amount <= 50}
      - {allow: pay, approval: true, approvers: [dana]}
      - {deny: fetch, when: args.path == 'secret.txt'}
      - allow: [look, broken, fetch]
"#};

/// Returns a project with the capabilities above, and this workflow as `flow`.
fn project_with(workflow: &str) -> Project {
    let project = Project::with_workflow(workflow);
    project.configure(CAPABILITIES);
    project.write("data/note.txt", "from the folder");
    project
}

fn write_cases(project: &Project, cases: &str) {
    let text = formatdoc! {"
        workflow: flow
        cases:
        {cases}"};
    project.write(TEST_FILE, text);
}

/// Runs cases that must all pass, and checks that they have left no mark on the world.
#[track_caller]
fn passes(project: &Project, cases: &str) -> Value {
    write_cases(project, cases);
    let report = project.cli("test flow --json").exits(0).json();

    assert!(!array(&report["cases"]).is_empty());
    assert_eq!(project.model.count(""), 0);
    assert!(!project.exists("called"));
    assert!(!project.exists(".stipule"));
    report
}

/// Runs one case that must fail, and returns its failures, one on a line.
#[track_caller]
fn failures(project: &Project, case: &str) -> String {
    write_cases(project, case);
    let report = project.cli("test --json").exits(1).json();

    assert_eq!(report["passed"], false);
    let failures: Vec<_> = array(&report["cases"][0]["failures"])
        .iter()
        .map(string)
        .collect();
    failures.join("\n")
}

/// Writes cases that have a mistake, which both `check` and `test` must report.
#[track_caller]
fn refused(project: &Project, cases: &str, message: &str) -> Outcome {
    write_cases(project, cases);
    project.cli("check").exits(2).prints(message);
    project.cli("test").exits(2).prints(message)
}
