//! Expressions and schemas mean what they say.

use serde_json::json;

use crate::support::{Project, finish};

#[test]
fn a_condition_is_never_cut_after_a_string() {
    let project = Project::with("steps: {a: {value: 1, when: \"'a' == 'a' && 1 == 2\"}}");
    project
        .cli("check")
        .exits(2)
        .tells("instead of `&&`, write `and`");

    project.write("workflows/flow.yaml", "steps: {a: {value: 1}}");
    project.cli("run flow").exits(0);
    let listed = finish(
        project
            .command("runs list --where")
            .arg("workflow == 'flow' && status == 'failed'"),
        "",
    );
    listed.exits(2).tells("instead of `&&`, write `and`");

    project.write(
        "skills/echo/evals/cases.yaml",
        "cases: [{input: {text: a}, assert: [\"output.text == 'a' && false\"]}]",
    );
    project
        .cli("eval echo")
        .exits(2)
        .tells("instead of `&&`, write `and`");

    project.configure(
        "capabilities: {refund: {risk: write, command: [cat]}}
policy: [{allow: refund, when: \"args.currency == 'EUR' && args.amount <= 100\"}]",
    );
    project
        .cli("check")
        .exits(2)
        .tells("instead of `&&`, write `and`");
}

#[test]
fn where_compares_times_as_instants() {
    let project = Project::with("steps: {a: {value: '${{ input }}'}}");
    project
        .pipe(
            r#"{"at": "2026-03-01T10:00:00+02:00"}"#,
            "run flow --input -",
        )
        .exits(0);

    let count = |condition: &str| {
        let listed = finish(
            project.command("runs list --json --where").arg(condition),
            "",
        );
        listed.exits(0).out.matches("\"workflow\"").count()
    };
    assert_eq!(count("input.at > '2026-03-01T09:00:00Z'"), 0);
    assert_eq!(count("input.at == '2026-03-01T08:00:00Z'"), 1);
}

fn write_skill(project: &Project, folder: &str, version: &str, tone: &str, more: &str) {
    let text = "text: {type: string}";
    let descriptor = format!(
        "id: echo
version: {version}
input_schema: {{type: object, required: [text, tone], properties: {{{text}, tone: {tone}}}}}
output_schema: {{type: object, required: [text], properties: {{{text}}}}}
{more}"
    );
    project.write(&format!("{folder}/skill.yaml"), descriptor);
    project.write(&format!("{folder}/instructions.md"), "Echo the text.");
}

#[test]
fn examples_and_eval_cases_get_the_defaults_of_a_skills_input() {
    let project = Project::with("steps: {a: {value: 1}}");
    let example = "examples: [{input: {text: example}, output: {text: example}}]";
    write_skill(
        &project,
        "skills/echo",
        "1.0.0",
        "{type: string, default: kind}",
        example,
    );
    project.write(
        "skills/echo/evals/cases.yaml",
        "cases: [{input: {text: case}, assert: [\"input.tone == 'kind'\"]}]",
    );

    project.cli("eval echo").exits(0);
    let messages = &project.model.requests()[0]["messages"];
    assert_eq!(
        messages[1]["content"],
        json!({"text": "example", "tone": "kind"}).to_string()
    );
    assert_eq!(
        messages[3]["content"],
        json!({"text": "case", "tone": "kind"}).to_string()
    );
}

#[test]
fn a_default_decides_whether_a_new_version_breaks_its_callers() {
    let project = Project::with("steps: {a: {value: 1}}");
    write_skill(
        &project,
        "kind",
        "2.0.0",
        "{type: string, default: kind}",
        "",
    );
    write_skill(
        &project,
        "stern",
        "3.0.0",
        "{type: string, default: stern}",
        "",
    );
    write_skill(&project, "none", "4.0.0", "{type: string}", "");

    assert_eq!(
        project.json("skills diff skills/echo ./kind")["required_bump"],
        "minor"
    );
    assert_eq!(
        project.json("skills diff ./kind ./stern")["required_bump"],
        "minor"
    );
    assert_eq!(
        project.json("skills diff ./kind ./none")["required_bump"],
        "major"
    );
    project
        .cli("skills diff ./kind ./stern")
        .tells(r#"the default of `tone` went from "kind" to "stern""#);
}
