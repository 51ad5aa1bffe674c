//! `skills adopt` gives a plain skill versions, and changes nothing that its model is sent.

use std::fs::File;

use indoc::indoc;
use serde_json::{Value, json};

use super::{loads_skills, skill_markdown};
use crate::support::{Project, assert_contains, mentions, says, string};

const SKILL_MD: &str = indoc! {"
    ---
    name: Guide
    description: >
      Explains: things, # with {{ braces }}.
    license: MIT
    ---

    Read {baseDir}/references/a.md. Then answer {{ politely }}.
"};

const EVERY_WAY: &str = indoc! {"
    steps:
      step: {skill: guide, with: {task: Go}}
      dollar: {prompt: Use $guide, needs: [step]}
      slash: {prompt: /guide now, needs: [dollar]}
      catalog: {prompt: Hello, needs: [slash]}
"};

fn write_guide(project: &Project, folder: &str, skill_md: &str) {
    project.write(&format!("{folder}/SKILL.md"), skill_md);
    for path in [
        "references/a.md",
        "references.txt",
        "examples/one.md",
        "instructions.md",
    ] {
        project.write(&format!("{folder}/{path}"), path);
    }
}

/// Returns all that the model is sent by a run and by a chat, in which it also loads the skill.
fn requests(project: &Project, message: &str) -> Vec<Value> {
    let loads = [
        json!({"skill": "guide"}),
        json!({"skill": "guide", "file": "references/a.md"}),
    ];
    project.model.answer(loads_skills(&loads));

    let earlier = project.model.requests().len();
    project.cli("run flow").exits(0);
    project.pipe(message, "chat").exits(0);
    project.model.requests().split_off(earlier)
}

#[test]
fn every_way_to_name_a_skill_sends_the_same_before_and_after() {
    let with_arguments = format!("{SKILL_MD}Do $ARGUMENTS.");
    let without_frontmatter = "\u{feff}Only a body.\r\nOn two lines.\r\n";

    for skill_md in [SKILL_MD, &with_arguments, without_frontmatter] {
        for folder in ["skills/guide", ".claude/skills/guide", ".atskills/guide"] {
            let mut workflow = EVERY_WAY.to_owned();
            if folder.starts_with(".atskills") {
                workflow += "  address: {prompt: 'Use @skills:guide', needs: [catalog]}\n";
            }
            let project = Project::with_workflow(&workflow);
            project.write(".atskills/.autotrigger", "guide\n");
            write_guide(&project, folder, skill_md);
            let before = requests(&project, "$guide one\n/guide two\n");

            project.cli("skills adopt guide").exits(0).prints(folder);

            assert_eq!(
                requests(&project, "$guide one\n/guide two\n"),
                before,
                "{folder}"
            );
            project
                .cli("skills publish guide")
                .exits(0)
                .prints("guide@1.0.0");
            assert_eq!(
                requests(&project, "$guide one\n/guide two\n"),
                before,
                "{folder}"
            );
        }
    }
}

#[test]
fn the_frontmatter_that_an_address_sends_belongs_to_the_version() {
    let project = Project::with_workflow("steps: {a: {prompt: 'Use @skills:guide'}}");
    write_guide(&project, ".atskills/guide", SKILL_MD);
    project.cli("skills adopt @skills:guide").exits(0);
    project.cli("skills publish guide").exits(0);

    project.edit(".atskills/guide/SKILL.md", "MIT", "ISC");

    project.cli("run flow").exits(0);
    assert_eq!(project.model.count("license: MIT"), 1);
    project
        .cli("skills diff guide@1.0.0 .atskills/guide")
        .exits(1)
        .prints("frontmatter");
}

#[test]
fn the_first_eval_is_judged_by_the_description_and_can_fail() {
    let project = Project::with_workflow(EVERY_WAY);
    write_guide(&project, "skills/guide", SKILL_MD);
    project
        .cli("skills adopt skills/guide/SKILL.md")
        .exits(0)
        .prints("Edit skills/guide/evals/cases.yaml");

    for (passes, status) in [(true, 0), (false, 1)] {
        project.model.answer(move |request| {
            if mentions(request, "Explains: things, # with {{ braces }}.") {
                says(&json!({"reason": "So I judge.", "passed": passes}).to_string())
            } else {
                says("An answer.")
            }
        });
        project.cli("eval guide").exits(status);
    }
}

#[test]
fn evals_that_a_skill_came_with_are_kept() {
    let project = Project::with_workflow(EVERY_WAY);
    let own = "cases: [{name: mine, input: {task: hi}}]";
    for (name, cases) in [("ours", own), ("theirs", "tests: [1]")] {
        project.write_skill_file(&format!("skills/{name}"), "Body");
        project.write(&format!("skills/{name}/evals/cases.yaml"), cases);

        project.cli(&format!("skills adopt {name}")).exits(0);

        assert_eq!(
            project.read(&format!("skills/{name}/evals/cases.yaml")),
            cases
        );
    }

    project.cli("eval ours").exits(0).prints("1 of 1");
    project
        .cli("eval theirs")
        .exits(1)
        .prints("does what it describes");
}

#[test]
#[cfg(unix)]
fn a_skill_from_elsewhere_is_copied_in_and_its_original_is_left_alone() {
    let project = Project::with_workflow("steps: {a: {value: 1}}");
    let elsewhere = Project::empty();
    write_guide(&elsewhere, "download", SKILL_MD);
    elsewhere.write("download/run.sh", "echo\r\n");
    elsewhere.write("download/evals/evals.json", "[]");
    elsewhere.write("download/.env", "KEY=secret");
    elsewhere.link("download/alias.md", "references/a.md");
    elsewhere.shell("chmod +x download/run.sh").exits(0);
    let original = elsewhere.root().join("download");

    let adopted = project.json(&format!("skills adopt {}", original.display()));

    assert_eq!(adopted["folder"], "skills/guide");
    assert_eq!(adopted["not_copied"], json!([".env"]));
    assert_eq!(project.read("skills/guide/run.sh"), "echo\r\n");
    assert_eq!(project.read("skills/guide/alias.md"), "references/a.md");
    assert_eq!(project.read("skills/guide/evals/evals.json"), "[]");
    project.shell("test -x skills/guide/run.sh").exits(0);
    assert!(!elsewhere.exists("download/skill.yaml"));
    project.cli("check --deny-warnings").exits(0);
}

#[test]
fn a_skill_of_the_home_folder_is_copied_in_and_chat_sends_the_same() {
    let project = Project::with_workflow("steps: {a: {value: 1}}");
    write_guide(&project, "home/.claude/skills/guide", SKILL_MD);
    let before = requests(&project, "$guide one\n");

    project.cli("skills adopt guide").exits(0).prints("Copied");

    assert!(project.exists("skills/guide/skill.yaml"));
    assert!(!project.exists("home/.claude/skills/guide/skill.yaml"));
    assert_eq!(requests(&project, "$guide one\n"), before);
}

#[test]
#[cfg(unix)]
fn a_remote_skill_is_saved_with_its_provenance() {
    for typed in ["gh:Acme/Skills/deploy", "deploy"] {
        let project = Project::with_upstream();
        if typed == "deploy" {
            project
                .cli("atskills install gh:Acme/Skills/deploy")
                .exits(0);
        }
        project.cli("run flow").exits(0);

        project
            .cli(&format!("skills adopt {typed}"))
            .exits(0)
            .prints("Saved `gh:Acme/Skills/deploy`");

        let source = project.read(".atskills/gh/Acme/Skills/deploy/.source");
        assert_contains(&source, "rev:");
        project.cli("run flow").exits(0);
        let requests = project.model.requests();

        // The line of an installed skill has its path, which is now that of the saved copy.
        let cache = project.root().join("home/.cache/atskills");
        let before = requests[0]
            .to_string()
            .replace(cache.to_str().unwrap(), ".atskills");
        assert_eq!(requests[1].to_string(), before, "{typed}");
        assert_eq!(
            project.last_decisions()[0]["other_skills"][0]["version"],
            "1.0.0"
        );

        project
            .cli("skills adopt gh:Acme/Skills/deploy")
            .exits(2)
            .prints("already has a contract");
        project
            .cli("skills adopt gh:Acme/Skills")
            .exits(2)
            .prints("gh:Acme/Skills/review");
    }
}

#[test]
fn what_cannot_be_adopted_is_refused_before_anything_is_written() {
    let project = Project::with_workflow(EVERY_WAY);
    project.write("skills/pdf/SKILL.md", skill_markdown("PDF Tools", "Body"));
    for folder in [
        "pack/one",
        "pack/two",
        "pack/huge",
        "pack/guide",
        "pack/echo",
        "skills/guide",
    ] {
        project.write_skill_file(folder, "Body");
    }
    project.write("skills/two/notes.txt", "Mine");
    let data = File::create(project.root().join("pack/huge/data.bin")).unwrap();
    data.set_len(1 << 36).unwrap();
    let list_files = || project.shell("find skills pack | sort").stdout;
    let before = list_files();

    for (typed, cause) in [
        ("skills/pdf", "`name: pdf-tools`"),
        ("echo", "already has a contract"),
        ("skills/echo", "already has a contract"),
        ("pack", "pack/one"),
        ("pack/huge", "more than 50 MiB"),
        (
            "pack/guide",
            "already has a skill `guide`, in `skills/guide`",
        ),
        ("pack/echo", "already has a skill `echo`"),
        ("pack/two", "`skills/two` already exists"),
        ("pack/none", "there is no folder"),
        ("workflows", "not a folder with a SKILL.md"),
        ("giude", "did you mean `guide`"),
    ] {
        project
            .cli(&format!("skills adopt {typed}"))
            .exits(2)
            .prints(cause);
    }
    assert_eq!(list_files(), before);
}

#[test]
fn skills_new_hides_no_skill() {
    let project = Project::with_workflow(EVERY_WAY);
    project.write_skill_file(".claude/skills/guide", "Body");
    project.write_skill_file("home/.claude/skills/mine", "Body");
    project.write("skills/folder/SKILL.md", skill_markdown("named", "Body"));
    project.write_skill_file("skills/group/inner", "Body");

    for (id, name) in [("Guide", "guide"), ("mine", "mine"), ("folder", "named")] {
        project
            .cli(&format!("skills new {id}"))
            .exits(2)
            .prints(&format!("stipule skills adopt {name}"));
    }

    project.cli("skills new group").exits(0);
    project.cli("skills new folder.more").exits(0);
    for id in ["inner", "named", "group", "folder.more"] {
        assert_eq!(
            string(&project.json(&format!("skills show {id}"))["id"]),
            id
        );
    }
}
