//! Expressions and schemas mean what they say.

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::support::{CONSTANT, Project, TEXT_SCHEMA};

#[test]
fn a_condition_is_never_cut_off_after_a_string() {
    let advice = "instead of `&&`, write `and`";

    let project = Project::with_workflow(indoc! {r#"
        steps:
          a:
            value: 1
            when: "'a' == 'a' && 1 == 2"
    "#});
    project.cli("check").exits(2).prints(advice);

    project.write_workflow("flow", CONSTANT);
    project.cli("run flow").exits(0);
    let filter = "workflow == 'flow' && status == 'failed'";
    project
        .cli_with_arg("runs list --where", filter)
        .exits(2)
        .prints(advice);

    let cases = indoc! {"
        cases:
          - input: {text: a}
            assert:
              - output.text == 'a' && false
    "};
    project.write("skills/echo/evals/cases.yaml", cases);
    project.cli("eval echo").exits(2).prints(advice);

    project.configure(indoc! {"
        capabilities:
          refund: {risk: write, command: [cat]}
        policy:
          - allow: refund
            when: args.currency == 'EUR' && args.amount <= 100
    "});
    project.cli("check").exits(2).prints(advice);
}

#[test]
fn where_compares_times_as_instants() {
    let project = Project::with_workflow(indoc! {"
        steps:
          a:
            value: ${{ input }}
    "});
    let input = r#"{"at": "2026-03-01T10:00:00+02:00"}"#;
    project.pipe(input, "run flow --input -").exits(0);
    let count_runs = |condition: &str| {
        let listing = project
            .cli_with_arg("runs list --json --where", condition)
            .exits(0);
        listing.stdout.matches("\"workflow\"").count()
    };

    assert_eq!(count_runs("input.at > '2026-03-01T09:00:00Z'"), 0);
    assert_eq!(count_runs("input.at == '2026-03-01T08:00:00Z'"), 1);
}

/// Writes a version of `echo` that also requires the input `tone`, with this schema.
fn write_skill_with_tone(project: &Project, folder: &str, version: &str, tone_schema: &str) {
    let descriptor = formatdoc! {"
        id: echo
        version: {version}
        input_schema:
          type: object
          required: [text, tone]
          properties:
            text: {{type: string}}
            tone: {tone_schema}
        output_schema: {TEXT_SCHEMA}
    "};
    project.write(&format!("{folder}/skill.yaml"), descriptor);
    project.write(&format!("{folder}/instructions.md"), "Echo the text.");
}

#[test]
fn examples_and_eval_cases_get_the_defaults_of_a_skills_input() {
    let project = Project::with_workflow(CONSTANT);
    let examples = indoc! {"
        examples:
          - input: {text: example}
            output: {text: example}
    "};
    let cases = indoc! {"
        cases:
          - input: {text: case}
            assert:
              - input.tone == 'kind'
    "};
    write_skill_with_tone(
        &project,
        "skills/echo",
        "1.0.0",
        "{type: string, default: kind}",
    );
    let descriptor = project.read("skills/echo/skill.yaml") + examples;
    project.write("skills/echo/skill.yaml", descriptor);
    project.write("skills/echo/evals/cases.yaml", cases);

    project.cli("eval echo").exits(0);

    let messages = &project.model.requests()[0]["messages"];
    let example_input = json!({"text": "example", "tone": "kind"});
    let case_input = json!({"text": "case", "tone": "kind"});
    assert_eq!(messages[1]["content"], example_input.to_string());
    assert_eq!(messages[3]["content"], case_input.to_string());
}

#[test]
fn a_default_decides_whether_a_new_version_breaks_its_callers() {
    let project = Project::with_workflow(CONSTANT);
    write_skill_with_tone(&project, "kind", "2.0.0", "{type: string, default: kind}");
    write_skill_with_tone(&project, "stern", "3.0.0", "{type: string, default: stern}");
    write_skill_with_tone(&project, "none", "4.0.0", "{type: string}");
    let required_bump = |old: &str, new: &str| {
        project.json(&format!("skills diff {old} {new}"))["required_bump"].clone()
    };

    assert_eq!(required_bump("skills/echo", "./kind"), "minor");
    assert_eq!(required_bump("./kind", "./stern"), "minor");
    assert_eq!(required_bump("./kind", "./none"), "major");
    project
        .cli("skills diff ./kind ./stern")
        .prints(r#"the default of `tone` changed from "kind" to "stern""#);
}
