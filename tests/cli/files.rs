//! Finding and reading a project's files.

use serde_json::{Value, json};

use crate::support::{Project, TEXT_SCHEMA};

const ONE_STEP: &str = "steps: {a: {skill: echo, with: {text: hi}}}";

fn digest(project: &Project) -> Value {
    project.json("skills show echo")["digest"].clone()
}

#[test]
fn a_digest_follows_behaviour_and_not_spelling() {
    let project = Project::with(ONE_STEP);
    let original = digest(&project);
    project.write("schemas/Text.JSON", "\u{feff}{\"properties\": {\"text\": {\"type\": \"string\"}},\r\n\"required\": [\"text\"], \"type\": \"object\"}");
    project.write(
        "skills/echo/instructions.md",
        "\u{feff}Echo the text.\r\n\r\n",
    );
    project.write("skills/echo/skill.yaml", "\u{feff}# Ours.\r\nversion: 1.10\r\n\r\nid: echo\r\nowner: us\r\nrisk: READ_ONLY\r\ninput_schema: Text\r\noutput_schema: Text\r\n");
    assert_eq!(
        (digest(&project), &project.json("skills list")[0]["version"]),
        (original.clone(), &json!("1.10.0"))
    );
    for (path, text) in [
        ("skills/echo/examples/a.md", "More."),
        ("schemas/Text.JSON", "{}"),
    ] {
        let before = digest(&project);
        project.write(path, text);
        assert_ne!(digest(&project), before, "{path}");
    }
}

#[test]
fn the_highest_matching_version_is_found_in_a_domains_own_folder() {
    let project = Project::with(
        "steps: {old: {skill: echo@~1.0, with: {text: a}}, new: {skill: echo, with: {text: b}}}",
    );
    project.write(
        "support/skills/deep/v2/Skill.YML",
        format!("id: echo\nversion: 2\ninput_schema: {TEXT_SCHEMA}\noutput_schema: {TEXT_SCHEMA}"),
    );
    project.write(
        "support/skills/deep/v2/SKILL.md",
        "---\r\nname: echo\r\n---\r\nSecond wording.",
    );
    project.cli("-C support/skills run flow").exits(0);
    assert_eq!(
        project.json("why")["decisions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|d| &d["skill"]["version"])
            .collect::<Vec<_>>(),
        ["1.0.0", "2.0.0"]
    );
    assert_eq!(
        project.json("skills show echo@2.0")["instructions"],
        "Second wording."
    );
}

#[test]
fn another_skills_mistake_fails_check_but_only_warns_a_run() {
    let project = Project::with(ONE_STEP);
    project.write("skills/other/skill.yaml", "id: [");
    project.cli("check").exits(2);
    project.cli("run flow").exits(0).tells("warning[syntax]");
}

#[cfg(unix)]
#[test]
fn links_list_no_skill_twice_and_lead_to_no_file_outside() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let (project, elsewhere) = (Project::with(ONE_STEP), Project::with(ONE_STEP));
    symlink(
        project.root().join("skills"),
        project.root().join("skills/again"),
    )
    .unwrap();
    assert_eq!(project.json("skills list").as_array().unwrap().len(), 1);
    project.cli("run flow").exits(0);
    assert_eq!(
        project
            .root()
            .join(".stipule")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o700
    );
    symlink(
        elsewhere.root().join("stipule.yaml"),
        project.root().join("skills/echo/notes.md"),
    )
    .unwrap();
    project.skill("instructions: notes.md");
    project
        .cli("run flow")
        .exits(2)
        .tells("outside the project");
}

#[test]
fn init_makes_a_project_without_mistakes_and_overwrites_nothing() {
    let project = Project::empty();
    project.cli("check").exits(2).tells("stipule init");
    project.cli("init demo").exits(0);
    assert_eq!(project.json("-C demo check")["diagnostics"], json!([]));
    project.write("other/workflows/intake.yaml", "mine");
    project.cli("init other").exits(2).tells("already exists");
    assert!(!project.root().join("other/skills").exists());
}
