//! Which skills a prompt offers to its model, and the one registry behind them.

use indoc::indoc;
use serde_json::json;

use super::loads_skills;
use crate::support::{Project, array, assert_contains, assert_lacks, pluck, string};

#[test]
fn a_model_can_load_only_what_its_catalog_offers() {
    let project = Project::with_workflow("steps: {a: {prompt: Hello, skills: ['pdf*']}}");
    for name in ["pdf", "pdf-delete", "poem"] {
        project.write_skill_file(&format!("skills/{name}"), "Body");
    }
    let manual_only = "disable-model-invocation: true\ndescription";
    project.edit("skills/pdf-delete/SKILL.md", "description", manual_only);
    project.model.answer(loads_skills(&[
        json!({"skill": "pdf"}),
        json!({"skill": "pdf-delete"}),
        json!({"skill": "poem"}),
    ]));

    project.cli("run flow").exits(0);

    let catalog = project.system_prompt(0);
    assert_eq!(catalog.matches("- `$").count(), 1, "{catalog}");
    let decision = &project.last_decisions()[0];
    let outcomes = pluck(array(&decision["calls"]), "/outcome");
    assert_eq!(outcomes, ["succeeded", "failed", "failed"]);
    project
        .cli("compose message /pdf-delete")
        .exits(0)
        .prints("Body");
}

#[test]
fn a_pattern_that_matches_no_skill_is_an_error() {
    let project = Project::with_workflow("steps: {a: {prompt: Hello, skills: [peom]}}");
    project.write_skill_file("skills/poem", "Body");

    project.cli("check").exits(2).prints("did you mean `poem`");
}

#[test]
fn a_large_catalog_keeps_to_its_budget_and_can_be_searched() {
    let project = Project::with_workflow("steps: {a: {prompt: Hello}}");
    project.configure("catalog_tokens: 200");
    for index in 0..100 {
        project.write_skill_file(&format!("skills/skill-{index:03}"), "Body");
    }
    project.write_skill_file("skills/zebra-stripes", "STRIPES");
    project.model.answer(loads_skills(&[
        json!({"skill": "zebra"}),
        json!({"skill": "zebra-stripes"}),
    ]));

    project
        .cli("run flow")
        .exits(0)
        .prints("the catalog of 101 skills is shortened");

    let catalog = project.system_prompt(0);
    assert!(catalog.chars().count() <= 800, "{catalog}");
    assert_lacks(&catalog, "zebra");
    let calls = &project.last_decisions()[0]["calls"];
    assert_contains(
        string(&calls[0]["error"]["message"]),
        "- zebra-stripes: About",
    );
    assert_eq!(calls[1]["result"]["instructions"], "STRIPES");
}

#[test]
fn an_installed_atskill_is_known_wherever_a_skill_is() {
    let project = Project::with_workflow(indoc! {"
        steps:
          stack: {language_skills: {context: stack.md}}
          a: {skill: deploy, with: {task: Ship it}}
          b: {prompt: Use $deploy, needs: [a]}
    "});
    project.write_skill_file(".atskills/team/deploy", "DEPLOY");
    project.write("stack.md", "---\ntech_stack: [go]\n---\n");
    let profiles = json!({"profiles": [{"name": "go", "detect": ["go"], "skills": ["deploy"]}]});
    project.write(".agentic.json", profiles.to_string());
    project.cli("atskills install team/deploy").exits(0);

    project.cli("skills list").prints("About deploy.");
    project.cli("run flow").exits(0).omits("not installed");

    assert_eq!(project.model.count("DEPLOY"), 2);
    assert_eq!(project.list("decisions --skill deploy").len(), 2);
    assert_eq!(project.system_prompt(1).matches("About deploy.").count(), 1);
}
