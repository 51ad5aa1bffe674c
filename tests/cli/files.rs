//! How a project's files are found and read.

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use crate::support::{ECHO_HI, Project, TEXT_SCHEMA, pluck};

fn digest(project: &Project) -> Value {
    project.json("skills show echo")["digest"].clone()
}

/// Returns a text as an editor on Windows saves it, with a byte order mark and CRLF line endings.
fn saved_on_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[test]
fn a_digest_follows_behaviour_and_not_spelling() {
    let project = Project::with_workflow(ECHO_HI);
    let original = digest(&project);
    let schema = indoc! {r#"
        {"properties": {"text": {"type": "string"}},
        "required": ["text"], "type": "object"}
    "#};
    let descriptor = indoc! {"
        # Ours.
        version: 1.10

        id: echo
        owner: us
        risk: READ_ONLY
        input_schema: Text
        output_schema: Text
    "};

    project.write("schemas/Text.JSON", saved_on_windows(schema));
    project.write("skills/echo/skill.yaml", saved_on_windows(descriptor));
    project.write(
        "skills/echo/instructions.md",
        saved_on_windows("Echo the text.\n\n"),
    );
    assert_eq!(digest(&project), original);
    assert_eq!(project.json("skills list")[0]["version"], "1.10.0");

    project.write("skills/echo/examples/a.md", "More.");
    let with_example = digest(&project);
    assert_ne!(with_example, original);

    project.write("schemas/Text.JSON", "{}");
    assert_ne!(digest(&project), with_example);
}

#[test]
fn the_highest_matching_version_is_found_in_a_domains_own_folder() {
    let project = Project::with_workflow(indoc! {"
        steps:
          old:
            skill: echo@~1.0
            with: {text: a}
          new:
            skill: echo
            with: {text: b}
    "});
    let descriptor = formatdoc! {"
        id: echo
        version: 2
        input_schema: {TEXT_SCHEMA}
        output_schema: {TEXT_SCHEMA}
    "};
    let instructions = "---\r\nname: echo\r\n---\r\nSecond wording.";
    project.write("support/skills/deep/v2/Skill.YML", descriptor);
    project.write("support/skills/deep/v2/SKILL.md", instructions);

    project.cli("-C support/skills run flow").exits(0);

    let versions = pluck(&project.last_decisions(), "/skill/version");
    assert_eq!(versions, ["1.0.0", "2.0.0"]);
    let skill = project.json("skills show echo@2.0");
    assert_eq!(skill["instructions"], "Second wording.");
}

#[test]
fn a_mistake_in_an_unused_skill_fails_check_but_is_only_a_warning_for_a_run() {
    let project = Project::with_workflow(ECHO_HI);
    project.write("skills/other/skill.yaml", "id: [");

    project.cli("check").exits(2);
    project.cli("run flow").exits(0).prints("warning[syntax]");
}

#[cfg(unix)]
#[test]
fn links_list_no_skill_twice_and_lead_to_no_file_outside() {
    let project = Project::with_workflow(ECHO_HI);
    let elsewhere = Project::with_workflow(ECHO_HI);

    project.link("skills/again", project.root().join("skills"));
    assert_eq!(project.list("skills list").len(), 1);
    project.cli("run flow").exits(0);

    project.link(
        "skills/echo/notes.md",
        elsewhere.root().join("stipule.yaml"),
    );
    project.write_skill("instructions: notes.md");
    project
        .cli("run flow")
        .exits(2)
        .prints("outside the project");
}

#[cfg(unix)]
#[test]
fn only_its_owner_can_open_the_folder_of_the_store() {
    use std::os::unix::fs::PermissionsExt;

    let project = Project::with_workflow(ECHO_HI);

    project.cli("run flow").exits(0);

    let metadata = project.root().join(".stipule").metadata().unwrap();
    assert_eq!(metadata.permissions().mode() & 0o777, 0o700);
}

#[test]
fn init_creates_a_project_without_mistakes() {
    let project = Project::empty();
    project.cli("check").exits(2).prints("stipule init");

    project.cli("init demo").exits(0);

    assert_eq!(project.json("-C demo check")["diagnostics"], json!([]));
}

#[test]
fn init_overwrites_nothing() {
    let project = Project::empty();
    project.write("other/workflows/intake.yaml", "mine");

    project.cli("init other").exits(2).prints("already exists");

    assert!(!project.exists("other/skills"));
}
