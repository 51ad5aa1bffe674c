//! Language skills, from the command line and in workflows.

use serde_json::json;

use super::{loads, markdown};
use crate::support::Project;

const PROFILES: &str = r#"{"profiles": [
    {"name": "base", "extends": "ts", "skills": ["style"]},
    {"name": "ts", "extends": "base", "detect": ["TS", "node"], "skills": ["ts-engineer"]},
    {"name": "py", "detect": ["py"], "skills": ["py-engineer", "old", "noise"]}
], "skillOverrides": {"old": "ts-engineer", "ts-engineer": "ts-engineer", "noise": "_remove_", "style": "old"}}"#;

fn project(workflow: &str) -> Project {
    let project = Project::with(workflow);
    project.write(".cursor/.agentic.settings.json", PROFILES);
    project.write(
        "stack.md",
        "\u{feff}---\r\ntitle: a: b\r\ntech_stack:\r\n- ts\r\n- cobol\r\n- PY\r\n---\r\n",
    );
    project.write(
        "skills/ts/SKILL.md",
        markdown("team:skill:ts-engineer", "TS BODY"),
    );
    project.skill_file("skills/unrelated", "UNRELATED");
    project
}

#[test]
fn profiles_extend_and_overrides_are_one_lookup() {
    let project = project("steps: {a: {value: 1}}");
    let resolved = project.json("compose language-skills --context stack.md");
    assert_eq!(
        [&resolved["skills"], &resolved["unmatched"]],
        [
            &json!(["old", "ts-engineer", "py-engineer"]),
            &json!(["cobol"])
        ]
    );
    assert_eq!(
        resolved["prompt"].as_str().unwrap().split("\n\n").count(),
        5
    );
    assert_eq!(
        project
            .cli("compose language-skills --context absent.md")
            .exits(0)
            .out,
        ""
    );
    project.write(".agentic.json", "");
    assert_eq!(
        project.json("compose language-skills --context stack.md")["prompt"],
        ""
    );
    project.write(".agentic.json", r#"{"profiles": [1]}"#);
    project
        .cli("compose language-skills --context stack.md")
        .exits(2)
        .tells(".agentic.json:1:15");
}

#[test]
fn they_are_resolved_once_and_reach_every_model_step_downstream_and_no_other() {
    let project = project(
        "steps:
          before: {skill: echo, with: {text: a}}
          setup: {workflow: setup, needs: before}
          gate: {approval: Go?, needs: setup}
          after: {workflow: work, needs: gate}",
    );
    project.write(
        "workflows/setup.yaml",
        "steps: {stack: {language_skills: {context: stack.md}}}",
    );
    project.write(
        "workflows/work.yaml",
        "steps: {code: {skill: echo, with: {text: b}}}",
    );
    project
        .cli("run flow")
        .exits(3)
        .tells("`py-engineer` is not installed");
    project.write("stack.md", "");
    project.model.answer(loads(
        json!([{"skill": "ts-engineer"}, {"skill": "unrelated"}]),
    ));
    let fragment = project.json("approve last")["language_skills_prompt"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(
        !project.system(0).contains("Language Skills") && project.system(1).ends_with(&fragment)
    );
    assert_eq!(
        [
            project.model.count("TS BODY"),
            project.model.count("UNRELATED")
        ],
        [1, 0]
    );

    project.configure("");
    project.write(
        "stipule.yaml",
        project
            .read("stipule.yaml")
            .replace("retries: 0", "features: [structured_output]"),
    );
    project.model.answer(crate::support::echo);
    project.cli("runs fork last --from after").exits(0);
    assert!(project.system(3).ends_with(&format!(
        "{fragment}\n\n[skill: team:skill:ts-engineer]\nTS BODY"
    )));
    assert!(project.model.requests()[3].get("tools").is_none());

    project
        .cli("runs state last")
        .exits(0)
        .tells("language_skills_prompt: |-\n  ---");
    project.cli("runs state last --out state").exits(0);
    assert!(
        project
            .read("state/decision-log.md")
            .contains("LOW_CONFIDENCE: no profile detects `cobol`")
    );
    project.cli("runs state last --out state").exits(0);
    project.write(
        "state/decision-log.md",
        "Mine.\n".to_owned() + &project.read("state/decision-log.md"),
    );
    project
        .cli("runs state last --out state")
        .exits(1)
        .tells("has been edited");
}

#[test]
fn a_run_has_one_such_step_outside_any_loop_and_within_the_project() {
    let step = "{language_skills: {context: stack.md}";
    project(&format!("steps: {{a: {step}}}, b: {step}}}}}"))
        .cli("check")
        .exits(2)
        .tells("another step does that already");
    project(&format!("steps: {{a: {step}, for_each: [1]}}}}"))
        .cli("check")
        .exits(2)
        .tells("in a loop");
    project("steps: {a: {language_skills: {context: /etc/passwd}}}")
        .cli("run flow")
        .exits(1)
        .tells("outside the project");
}
