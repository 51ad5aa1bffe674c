//! Language skills, from the command line and in workflows.

use indoc::indoc;
use serde_json::json;

use super::{loads_skills, skill_markdown};
use crate::support::{CONSTANT, Project, assert_contains, assert_lacks, echo, string};

/// Profiles that extend each other in a cycle, and overrides that form a chain.
const PROFILES: &str = r#"{
    "profiles": [
        {"name": "base", "extends": "ts", "skills": ["style"]},
        {"name": "ts", "extends": "base", "detect": ["TS", "node"], "skills": ["ts-engineer"]},
        {"name": "py", "detect": ["py"], "skills": ["py-engineer", "old", "noise"]}
    ],
    "skillOverrides": {
        "old": "ts-engineer",
        "ts-engineer": "ts-engineer",
        "noise": "_remove_",
        "style": "old"
    }
}"#;

/// Creates a project whose `stack.md` names TypeScript, COBOL and Python.
///
/// Of the skills that the profiles name, only `ts-engineer` is installed.
fn project_with_stack(workflow: &str) -> Project {
    let project = Project::with_workflow(workflow);
    let stack = "\u{feff}---\r\ntitle: a: b\r\ntech_stack:\r\n- ts\r\n- cobol\r\n- PY\r\n---\r\n";
    let ts_engineer = skill_markdown("team:skill:ts-engineer", "TS BODY");
    project.write(".cursor/.agentic.settings.json", PROFILES);
    project.write("stack.md", stack);
    project.write("skills/ts/SKILL.md", ts_engineer);
    project.write_skill_file("skills/unrelated", "UNRELATED");
    project
}

#[test]
fn profiles_extend_each_other_and_an_override_is_looked_up_once() {
    let project = project_with_stack(CONSTANT);

    let resolved = project.json("compose language-skills --context stack.md");

    assert_eq!(
        resolved["skills"],
        json!(["old", "ts-engineer", "py-engineer"])
    );
    assert_eq!(resolved["unmatched"], json!(["cobol"]));
    let paragraphs = string(&resolved["prompt"]).split("\n\n");
    assert_eq!(paragraphs.count(), 5);
}

#[test]
fn a_missing_context_or_empty_settings_give_no_prompt_and_invalid_settings_are_an_error() {
    let project = project_with_stack(CONSTANT);
    let without_context = project.cli("compose language-skills --context absent.md");
    assert_eq!(without_context.exits(0).stdout, "");

    let command = "compose language-skills --context stack.md";
    project.write(".agentic.json", "");
    assert_eq!(project.json(command)["prompt"], "");

    project.write(".agentic.json", r#"{"profiles": [1]}"#);
    project.cli(command).exits(2).prints(".agentic.json:1:15");
}

#[test]
fn language_skills_are_resolved_once_and_reach_every_model_step_downstream_and_no_other() {
    let project = project_with_stack(indoc! {"
        steps:
          before:
            skill: echo
            with: {text: a}
          setup:
            workflow: setup
            needs: before
          gate:
            approval: Go?
            needs: setup
          after:
            workflow: work
            needs: gate
    "});
    let setup = indoc! {"
        steps:
          stack:
            language_skills: {context: stack.md}
    "};
    let work = indoc! {"
        steps:
          code:
            skill: echo
            with: {text: b}
    "};
    project.write_workflow("setup", setup);
    project.write_workflow("work", work);
    project
        .cli("run flow")
        .exits(3)
        .prints("`py-engineer` is not installed");

    // The run keeps what it has resolved, and the model can load only those skills.
    project.write("stack.md", "");
    project.model.answer(loads_skills(&[
        json!({"skill": "ts-engineer"}),
        json!({"skill": "unrelated"}),
    ]));
    let run = project.json("approve last");
    let fragment = string(&run["language_skills_prompt"]);
    assert_lacks(&project.system_prompt(0), "Language Skills");
    let fragment = format!(
        "{fragment}\n\nThat confirmation is only for answers in text. Your answer is only the \
         JSON, so leave the confirmation out."
    );
    assert!(project.system_prompt(1).ends_with(&fragment));
    assert_eq!(project.model.count("TS BODY"), 1);
    assert_eq!(project.model.count("UNRELATED"), 0);

    // A model without tools gets the skills in its prompt.
    project.edit(
        "stipule.yaml",
        "retries: 0",
        "features: [structured_output]",
    );
    project.model.answer(echo);
    project.cli("runs fork last --from after").exits(0);
    let inlined = format!("{fragment}\n\n[skill: team:skill:ts-engineer]\nTS BODY");
    assert!(project.system_prompt(3).ends_with(&inlined));
    assert!(project.model.requests()[3].get("tools").is_none());

    assert_state_is_exported(&project);
}

/// Asserts that `runs state` shows the last run's language skills, and overwrites no edited file.
fn assert_state_is_exported(project: &Project) {
    project
        .cli("runs state last")
        .exits(0)
        .prints("language_skills_prompt: |-\n  ---");

    let export = "runs state last --out state";
    project.cli(export).exits(0);
    let log = project.read("state/decision-log.md");
    assert_contains(&log, "LOW_CONFIDENCE: no profile detects `cobol`");
    project.cli(export).exits(0);

    project.write("state/decision-log.md", format!("Mine.\n{log}"));
    project.cli(export).exits(1).prints("was edited");
}

#[test]
fn a_workflow_has_at_most_one_language_skills_step() {
    let project = project_with_stack(indoc! {"
        steps:
          a:
            language_skills: {context: stack.md}
          b:
            language_skills: {context: stack.md}
    "});

    project
        .cli("check")
        .exits(2)
        .prints("another step already resolves them");
}

#[test]
fn a_language_skills_step_cannot_be_in_a_loop() {
    let project = project_with_stack(indoc! {"
        steps:
          a:
            language_skills: {context: stack.md}
            for_each: [1]
    "});

    project.cli("check").exits(2).prints("in a loop");
}

#[test]
fn a_language_skills_step_reads_no_file_outside_the_project() {
    let project = project_with_stack(indoc! {"
        steps:
          a:
            language_skills: {context: /etc/passwd}
    "});

    project
        .cli("run flow")
        .exits(1)
        .prints("outside the project");
}
