//! @skills, against a real repository that git takes for github.com/Acme/Skills.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::loads;
use crate::support::{Project, finish};

const UPSTREAM: &str = "home/hub/Acme/Skills.git";
const SAVED: &str = ".atskills/gh/Acme/Skills";

impl Project {
    fn with_upstream() -> Self {
        let project = Self::with("steps: {a: {prompt: 'Follow (@skills:gh:Acme/Skills/deploy).'}}");
        let rewrite = format!(
            "[url \"file://{}/home/hub/\"]\ninsteadOf = https://github.com/",
            project.root().display()
        );
        project.write("home/.gitconfig", format!("{rewrite}\n[user]\nname = t\nemail = t@example.com\n[uploadpack]\nallowFilter = true\n[core]\nautocrlf = true"));
        project.write(&format!("{UPSTREAM}/deploy/run.sh"), "echo\n");
        project.write(&format!("{UPSTREAM}/deploy/.hidden"), "");
        std::fs::set_permissions(
            project.root().join(UPSTREAM).join("deploy/run.sh"),
            PermissionsExt::from_mode(0o755),
        )
        .unwrap();
        project.link("/etc/passwd", &format!("{UPSTREAM}/deploy/link"));
        project.skill_file(&format!("{UPSTREAM}/review"), "REVIEW");
        project.commit("FIRST");
        project
    }

    fn commit(&self, body: &str) -> String {
        self.skill_file(&format!("{UPSTREAM}/deploy"), body);
        let script = format!(
            "cd {UPSTREAM} && git init -q && git add -A && git commit -qm change && git rev-parse HEAD"
        );
        finish(self.program("sh").args(["-c", &script]), "")
            .exits(0)
            .out
            .trim()
            .to_owned()
    }

    fn go_offline(&self) {
        std::fs::rename(
            self.root().join("home/hub/Acme"),
            self.root().join("home/hub/gone"),
        )
        .unwrap();
    }
}

#[test]
fn the_cache_is_validated_on_every_use_and_serves_when_that_fails() {
    let project = Project::with_upstream();
    let first = project
        .cli("atskills get https://github.com/Acme/Skills.git/tree/main/deploy/SKILL.md")
        .exits(0)
        .tells("fetched")
        .out;
    assert!(
        first.ends_with("FIRST\n\nOther files of this skill:\n- run.sh\n")
            && !project.root().join(".atskills").exists()
    );
    assert!(
        !project
            .cli("atskills get gh:Acme/Skills/deploy")
            .err
            .contains("fetched")
    );
    let commit = project.commit("SECOND");
    project
        .cli("atskills get gh:Acme/Skills/deploy")
        .tells("SECOND")
        .tells("updated from");
    let stamp = project.read("home/.cache/atskills/.meta/6c61a95377c3e6b8bf262205b62df802.json");
    assert!(stamp.contains(&commit) && stamp.contains("fetchedAt"));
    assert_eq!(
        project.cli("atskills get gh:Acme/Skills").out,
        "- gh:Acme/Skills/deploy: About deploy.\n- gh:Acme/Skills/review: About review.\n"
    );
    project
        .cli("atskills get gh:Acme/Skills/absent")
        .exits(1)
        .tells("not found");
    project.go_offline();
    project
        .cli("atskills get gh:Acme/Skills/review")
        .exits(0)
        .tells("REVIEW")
        .tells("stale");
    project
        .cli("atskills get gh:Acme/Other")
        .exits(1)
        .tells("cannot be fetched");
    project
        .cli("atskills get hub:acme/deploy")
        .exits(1)
        .tells("no hub is configured");
    project.skill_file(".atskills/hub/acme/deploy", "KEPT");
    project
        .cli("atskills get hub:Acme/deploy")
        .exits(0)
        .tells("KEPT");
}

#[test]
fn a_collection_over_the_cap_is_refused_before_it_is_downloaded() {
    let project = Project::with_upstream();
    (0..127).for_each(|number| {
        project.skill_file(&format!("{UPSTREAM}/many/part{}/s{number}", number % 2), "")
    });
    project.commit("FIRST");
    project
        .cli("atskills save gh:Acme/Skills")
        .exits(1)
        .tells("129 skills")
        .tells("gh:Acme/Skills/many (127)");
    assert!(
        !project.root().join("home/.cache/atskills/gh").exists()
            && !project.root().join(".atskills").exists()
    );
}

#[test]
fn a_save_replaces_only_what_is_provably_unedited() {
    let project = Project::with_upstream();
    project
        .cli("atskills save gh:Acme/Skills/deploy")
        .exits(0)
        .tells("executable file: run.sh");
    assert!(
        project
            .root()
            .join(SAVED)
            .join("deploy/link")
            .symlink_metadata()
            .is_err()
    );
    let commit = project.commit("SECOND");
    for (file, text, why) in [
        (".hidden", "mine", "edited"),
        ("notes.md", "", "added"),
        (".source", "gh:Acme/Skills/deploy\n", "names no"),
    ] {
        let path = project.root().join(SAVED).join("deploy").join(file);
        let before = std::fs::read(&path);
        std::fs::write(&path, text).unwrap();
        for address in ["gh:Acme/Skills/deploy", "gh:Acme/Skills"] {
            project
                .cli(&format!("atskills save {address}"))
                .exits(1)
                .tells("conflict:")
                .tells(why);
        }
        assert!(
            project
                .read(&format!("{SAVED}/deploy/SKILL.md"))
                .contains("FIRST")
        );
        before
            .and_then(|before| std::fs::write(&path, before))
            .or_else(|_| std::fs::remove_file(&path))
            .unwrap();
    }
    project.cli("atskills save gh:Acme/Skills").exits(0);
    assert!(
        project
            .read(&format!("{SAVED}/.source"))
            .ends_with(&format!(" rev:{commit}\n"))
            && !project.root().join(SAVED).join("deploy/.source").exists()
    );
    project.go_offline();
    project
        .cli("atskills save gh:Acme/Skills")
        .exits(1)
        .tells("cannot be compared");
    assert!(
        !project
            .cli("atskills get gh/acme/skills/deploy")
            .exits(0)
            .tells("SECOND")
            .err
            .contains("stale")
    );
}

#[test]
fn nothing_is_written_through_a_link_or_an_address_that_leaves_the_project() {
    let (project, elsewhere) = (Project::with_upstream(), Project::empty());
    project.link(elsewhere.root(), ".atskills");
    for command in [
        "save gh:Acme/Skills/deploy",
        "install gh:Acme/Skills/deploy",
        "init",
    ] {
        project
            .cli(&format!("atskills {command}"))
            .exits(1)
            .tells("leaves the project");
    }
    assert_eq!(elsewhere.root().read_dir().unwrap().count(), 0);
    for address in [
        "../x",
        "/x",
        "a/",
        "a/%2e%2e",
        "a%5Cb",
        "a%00",
        "gh:Acme",
        "gh:a%40b/c",
        "gh:A/B/.git",
        "hub:a",
        "ftp:x",
    ] {
        project
            .cli(&format!("atskills get {address}"))
            .exits(2)
            .tells(&format!("`{address}` is not an address"));
    }
}

#[test]
fn autotrigger_is_a_gitignore_with_followed_lines() {
    let project = Project::with_upstream();
    ["team/a", "team/exp", "solo"]
        .iter()
        .for_each(|path| project.skill_file(&format!(".atskills/{path}"), "BODY"));
    project.write(".atskills/bare/SKILL.md", "No frontmatter.");
    let resident = |lines: &str| {
        project.write(".atskills/.autotrigger", lines);
        let block = project.cli("atskills prompt").exits(0).out;
        block
            .lines()
            .skip(1)
            .map(|line| line[2..].split(':').next().unwrap().to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(resident("TEAM/*\r\n!team/exp\r\nsolo # no comment"), "a");
    assert_eq!(resident("team/\n!team/exp"), "a exp");
    assert_eq!(
        resident("@gh:Acme/Skills/deploy\n@gh:Acme/Skills/\nsolo\nsolo"),
        "solo deploy review"
    );
    assert_eq!(
        resident("[oops\n@gh:Acme\n@gh:Acme/Skills\nbare\nsolo"),
        "solo"
    );
    let triggers = project
        .cli("atskills triggers")
        .exits(0)
        .tells("1 skill resident");
    assert!((1..=4).all(|line| triggers.err.contains(&format!(".autotrigger:{line}:"))));

    project.write(".atskills/.autotrigger", "# ours\r\nsolo");
    ["gh:Acme/Skills", "Team/A", "team/a", "solo"]
        .iter()
        .for_each(|it| drop(project.cli(&format!("atskills install {it}")).exits(0)));
    project
        .cli("atskills install bare")
        .exits(1)
        .tells("has no `name`");
    assert_eq!(
        project.read(".atskills/.autotrigger"),
        "# ours\r\nsolo\r\n@gh:Acme/Skills/\r\nteam/a\r\n"
    );
    ["gh:Acme/Skills", "solo"]
        .iter()
        .for_each(|it| drop(project.cli(&format!("atskills uninstall {it}")).exits(0)));
    project.write("SKILLS.md", "Mine.");
    project.cli("atskills init").exits(0);
    assert_eq!(
        [
            project.read(".atskills/.autotrigger"),
            project.read("SKILLS.md")
        ],
        ["# ours\r\nteam/a\r\n", "Mine."]
    );
}

#[test]
fn a_run_records_its_commit_and_only_a_person_saves_or_installs() {
    let project = Project::with_upstream();
    let commit = project.commit("SECOND");
    project.write(".atskills/.autotrigger", "@gh:Acme/Skills/review");
    project.cli("check").exits(0);
    assert!(!project.root().join("home/.cache").exists());
    project.model.answer(loads(
        json!([{"skill": "review"}, {"skill": "gh:Acme/Skills/deploy", "file": "run.sh"}]),
    ));
    project.cli("run flow").exits(0);
    assert!(
        project.system(0).starts_with("Auto-triggered Skills")
            && !project.system(0).contains("REVIEW")
    );
    assert_eq!(
        ["SECOND", "REVIEW", r#"\"echo\\n\""#].map(|text| project.model.count(text)),
        [2, 1, 1]
    );
    project.cli("why").tells(&format!("commit {commit}"));
    for (text, words) in [
        ("@skills:gh:Acme/Skills:save", "changes no skills"),
        ("@skills:team/${{ input.x }}", "write all of it out"),
    ] {
        project.write(
            "workflows/flow.yaml",
            format!("steps: {{a: {{prompt: '{text}'}}}}"),
        );
        project.cli("check").exits(2).tells(words);
    }
    project
        .cli("compose message @skills:gh:Acme/Skills/deploy:save:install!")
        .exits(0)
        .tells("[skill: gh:Acme/Skills/deploy]\n---");
    assert!(
        project
            .read(".atskills/.autotrigger")
            .ends_with("\ngh/Acme/Skills/deploy\n")
    );
}

#[test]
fn saving_one_skill_hides_none_of_its_siblings() {
    let project = Project::with_upstream();
    project.cli("atskills install gh:Acme/Skills").exits(0);
    let saves = [(); 3].map(|()| {
        project
            .command("atskills save gh:Acme/Skills/deploy")
            .spawn()
            .unwrap()
    });
    assert!(
        saves
            .into_iter()
            .all(|save| save.wait_with_output().unwrap().status.success())
    );
    project
        .cli("atskills prompt")
        .tells(&format!("({SAVED}/deploy/SKILL.md)"))
        .tells("- review:");
    project.cli("atskills save gh:Acme/Skills").exits(0);
    project.link("SKILL.md", &format!("{SAVED}/deploy/mine"));
    project.commit("SECOND");
    project.cli("atskills save gh:Acme/Skills/deploy").exits(0);
    assert!(
        project
            .read(&format!("{SAVED}/deploy/mine"))
            .contains("SECOND")
    );
    project.write(&format!("{SAVED}/review/SKILL.md"), "Mine.");
    project
        .cli("atskills save gh:Acme/Skills/review")
        .exits(1)
        .tells("has been edited");
}

#[test]
fn namesakes_and_a_line_in_another_encoding_affect_no_other_skill() {
    let project = Project::empty();
    for path in ["deploy", "old/deploy", "Team/Ship", "team/exp"] {
        project.skill_file(&format!(".atskills/{path}"), path);
    }
    project.cli("atskills get Team/Ship").exits(0);
    project.cli("atskills install deploy").exits(0);
    assert_eq!(project.read(".atskills/.autotrigger"), "/deploy\n");
    project.write(".atskills/.autotrigger", b"# caf\xe9\ncaf\xe9\nteam/exp\n");
    project
        .cli("atskills prompt")
        .exits(0)
        .tells("- exp:")
        .tells(".autotrigger:2:");
    ["node", "node.js"]
        .iter()
        .for_each(|name| project.skill_file(&format!(".agents/skills/{name}"), ""));
    assert_eq!(
        project.json("compose message $Node.js,$node.jsx")["applied"],
        json!(["node.js", "node"])
    );
}
