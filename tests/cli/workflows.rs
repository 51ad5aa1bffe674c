//! `stipule workflows list` and `stipule workflows new`.

use indoc::indoc;
use serde_json::json;

use crate::support::{CONSTANT, Project, pluck};

#[test]
fn a_new_workflow_passes_check_and_runs() {
    let project = Project::with_workflow(CONSTANT);

    project
        .cli("workflows new billing/refund.yaml")
        .exits(0)
        .prints("stipule run refund --set name=Ada");

    assert!(project.exists("workflows/billing/refund.yaml"));
    project.cli("check --deny-warnings").exits(0);
    let output = project.cli("run refund --set name=Ada").exits(0).json();
    assert_eq!(output, json!({"greeting": "Hello, Ada!"}));
}

#[test]
fn a_name_that_is_taken_or_invalid_is_refused() {
    let project = Project::with_workflow(&format!("id: main\n{CONSTANT}"));

    for name in ["flow", "other/flow", "main"] {
        project
            .cli_with_arg("workflows new", name)
            .exits(2)
            .prints("already exists, in `workflows/flow.yaml`");
    }
    for name in [
        "",
        "../up",
        "/root",
        "two words",
        ".hidden",
        "schemas/a",
        "a/",
    ] {
        project
            .cli_with_arg("workflows new", name)
            .exits(2)
            .prints("not a valid workflow name");
    }

    assert_eq!(project.list("workflows list").len(), 1);
}

#[test]
fn the_list_shows_inputs_and_includes_broken_files() {
    let project = Project::with_workflow(indoc! {"
        description: Greet somebody.
        input_schema:
          type: object
          required: [name]
          properties:
            name: {type: string}
            title: {type: string}
        steps:
          a: {value: 1}
    "});
    project.write_workflow("broken", "steps: [");

    project
        .cli("workflows list")
        .exits(0)
        .prints("(name, title?)  Greet somebody.")
        .prints("error: ");

    let listed = project.list("workflows list");
    assert_eq!(pluck(&listed, "/name"), ["broken", "flow"]);
    assert_eq!(listed[1]["input_schema"]["required"], json!(["name"]));
    assert!(listed[0]["error"].is_string());
    assert!(listed[1]["error"].is_null());
}
