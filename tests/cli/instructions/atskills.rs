//! @skills, against a local repository that Git takes for github.com/Acme/Skills.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use indoc::{formatdoc, indoc};
use serde_json::json;

use super::loads_skills;
use crate::support::{Outcome, Project, assert_contains, assert_lacks, race};

/// The folder of the upstream repository.
const UPSTREAM: &str = "home/hub/Acme/Skills.git";
/// The folder into which `atskills save` copies the skills of that repository.
const SAVED: &str = ".atskills/gh/Acme/Skills";
const AUTOTRIGGER: &str = ".atskills/.autotrigger";

impl Project {
    /// Creates a project whose workflow names the skill `deploy` of the upstream repository.
    ///
    /// That skill has the body "FIRST", a script, a hidden file and a link. Beside it is `review`.
    pub(super) fn with_upstream() -> Self {
        let project = Self::with_workflow(indoc! {"
            steps:
              a:
                prompt: Follow (@skills:gh:Acme/Skills/deploy).
        "});
        let root = project.root().display();
        let git_config = formatdoc! {r#"
            [url "file://{root}/home/hub/"]
            insteadOf = https://github.com/
            [user]
            name = t
            email = t@example.com
            [uploadpack]
            allowFilter = true
            [core]
            autocrlf = true
        "#};
        project.write("home/.gitconfig", git_config);

        let script = format!("{UPSTREAM}/deploy/run.sh");
        project.write(&script, "echo\n");
        fs::set_permissions(
            project.root().join(script),
            PermissionsExt::from_mode(0o755),
        )
        .unwrap();
        project.write(&format!("{UPSTREAM}/deploy/.hidden"), "");
        project.link(&format!("{UPSTREAM}/deploy/link"), "/etc/passwd");
        project.write_skill_file(&format!("{UPSTREAM}/review"), "REVIEW");
        project.commit_upstream("FIRST");
        project
    }

    /// Gives the upstream skill `deploy` this body, commits everything, and returns the commit.
    fn commit_upstream(&self, body: &str) -> String {
        self.write_skill_file(&format!("{UPSTREAM}/deploy"), body);
        let script = format!(
            "cd {UPSTREAM} && git init -q -b main && git add -A && git commit -qm change && \
             git rev-parse HEAD"
        );
        self.shell(&script).exits(0).stdout.trim().to_owned()
    }

    /// Runs git in the upstream repository, and returns what it prints.
    fn upstream_git(&self, arguments: &str) -> String {
        let script = format!("cd {UPSTREAM} && git {arguments}");
        self.shell(&script).exits(0).stdout.trim().to_owned()
    }

    /// Gives the upstream commit with "FIRST" several names, and moves `main` on to "SECOND".
    /// Returns that first commit.
    fn name_first_commit(&self) -> String {
        let commit = self.upstream_git("rev-parse HEAD");
        self.upstream_git("tag light");
        self.upstream_git("tag -a -m Release v1.0");
        self.upstream_git("branch release/1.x");
        self.commit_upstream("SECOND");
        commit
    }

    /// Makes the upstream repository unreachable.
    fn go_offline(&self) {
        let hub = self.root().join("home/hub");
        fs::rename(hub.join("Acme"), hub.join("gone")).unwrap();
    }

    fn atskills(&self, arguments: &str) -> Outcome {
        self.cli(&format!("atskills {arguments}"))
    }
}

#[test]
fn the_cache_is_validated_on_every_use_and_serves_when_that_fails() {
    let project = Project::with_upstream();

    let url = "https://github.com/Acme/Skills.git/tree/main/deploy/SKILL.md";
    let fetched = project
        .atskills(&format!("get {url}"))
        .exits(0)
        .prints("fetched");
    assert!(
        fetched
            .stdout
            .ends_with("FIRST\n\nOther files of this skill:\n- run.sh\n")
    );
    assert!(!project.exists(".atskills"));
    project
        .atskills("get gh:Acme/Skills/deploy")
        .omits("fetched");

    let commit = project.commit_upstream("SECOND");
    project
        .atskills("get gh:Acme/Skills/deploy")
        .prints("SECOND")
        .prints("updated from");
    let metadata = project.read("home/.cache/atskills/.meta/6c61a95377c3e6b8bf262205b62df802.json");
    assert_contains(&metadata, &commit);
    assert_contains(&metadata, "fetchedAt");

    let listing = indoc! {"
        - gh:Acme/Skills/deploy: About deploy.
        - gh:Acme/Skills/review: About review.
    "};
    assert_eq!(project.atskills("get gh:Acme/Skills").stdout, listing);
    project
        .atskills("get gh:Acme/Skills/absent")
        .exits(1)
        .prints("not found");

    project.go_offline();
    project
        .atskills("get gh:Acme/Skills/review")
        .exits(0)
        .prints("REVIEW")
        .prints("stale");
    project
        .atskills("get gh:Acme/Other")
        .exits(1)
        .prints("cannot be fetched");
}

#[test]
fn without_a_hub_only_a_saved_skill_of_a_hub_is_found() {
    let project = Project::with_upstream();
    project
        .atskills("get hub:acme/deploy")
        .exits(1)
        .prints("no hub is configured");

    project.write_skill_file(".atskills/hub/acme/deploy", "KEPT");

    project
        .atskills("get hub:Acme/deploy")
        .exits(0)
        .prints("KEPT");
}

#[test]
fn a_collection_over_the_cap_is_refused_before_it_is_downloaded() {
    let project = Project::with_upstream();
    for number in 0..127 {
        let part = number % 2;
        project.write_skill_file(&format!("{UPSTREAM}/many/part{part}/s{number}"), "");
    }
    project.commit_upstream("FIRST");

    let outcome = project.atskills("save gh:Acme/Skills");

    outcome
        .exits(1)
        .prints("129 skills")
        .prints("gh:Acme/Skills/many (127)");
    assert!(!project.exists("home/.cache/atskills/gh"));
    assert!(!project.exists(".atskills"));
}

/// Writes a file into the saved skill `deploy`, asserts that no save replaces the skill, and
/// undoes the change.
#[track_caller]
fn assert_change_blocks_saves(project: &Project, file: &str, content: &str, reason: &str) {
    let path = format!("{SAVED}/deploy/{file}");
    let original = fs::read(project.root().join(&path));
    project.write(&path, content);

    for command in ["save gh:Acme/Skills/deploy", "save gh:Acme/Skills"] {
        project
            .atskills(command)
            .exits(1)
            .prints("conflict:")
            .prints(reason);
    }
    assert_contains(&project.read(&format!("{SAVED}/deploy/SKILL.md")), "FIRST");

    match original {
        Ok(original) => project.write(&path, original),
        Err(_) => project.remove(&path),
    }
}

#[test]
fn a_save_replaces_only_what_is_provably_unedited() {
    let project = Project::with_upstream();
    project
        .atskills("save gh:Acme/Skills/deploy")
        .exits(0)
        .prints("executable file: run.sh");
    let link = project.root().join(SAVED).join("deploy/link");
    assert!(link.symlink_metadata().is_err(), "the link was saved");

    let commit = project.commit_upstream("SECOND");
    assert_change_blocks_saves(&project, ".hidden", "mine", "edited");
    assert_change_blocks_saves(&project, "notes.md", "", "added");
    assert_change_blocks_saves(
        &project,
        ".source",
        "gh:Acme/Skills/deploy\n",
        "does not contain an address",
    );

    project.atskills("save gh:Acme/Skills").exits(0);
    let source = project.read(&format!("{SAVED}/.source"));
    assert!(source.ends_with(&format!(" rev:{commit}\n")), "{source}");
    assert!(!project.exists(&format!("{SAVED}/deploy/.source")));

    project.go_offline();
    project
        .atskills("save gh:Acme/Skills")
        .exits(1)
        .prints("cannot be compared");
    project
        .atskills("get gh/acme/skills/deploy")
        .exits(0)
        .prints("SECOND")
        .omits("stale");
}

#[test]
fn nothing_is_written_through_a_link_that_leaves_the_project() {
    let project = Project::with_upstream();
    let elsewhere = Project::empty();
    project.link(".atskills", elsewhere.root());

    for (command, cause) in [
        ("save gh:Acme/Skills/deploy", "points outside the project"),
        (
            "install gh:Acme/Skills/deploy",
            "points outside the project",
        ),
        ("init", "is a link that points outside the project"),
    ] {
        project.atskills(command).exits(1).prints(cause);
    }

    assert_eq!(elsewhere.root().read_dir().unwrap().count(), 0);
}

#[test]
fn an_address_that_is_malformed_or_leaves_the_project_is_refused() {
    let project = Project::with_upstream();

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
        let outcome = project.atskills(&format!("get {address}"));

        outcome
            .exits(2)
            .prints(&format!("`{address}` is not an address"));
    }
}

/// Creates a project with three local skills, and a fourth, `bare`, that has no frontmatter.
fn project_with_local_skills() -> Project {
    let project = Project::with_upstream();
    for path in ["team/a", "team/exp", "solo"] {
        project.write_skill_file(&format!(".atskills/{path}"), "BODY");
    }
    project.write(".atskills/bare/SKILL.md", "No frontmatter.");
    project
}

/// Writes `.autotrigger`, and returns the names of the skills that the prompt then lists.
fn resident_skills(project: &Project, autotrigger: &str) -> Vec<String> {
    project.write(AUTOTRIGGER, autotrigger);
    let prompt = project.atskills("prompt").exits(0).stdout;

    // A heading is followed by a line `- NAME: DESCRIPTION` for each skill.
    let mut names = Vec::new();
    for line in prompt.lines().skip(1) {
        let entry = line.strip_prefix("- ").unwrap();
        let (name, _description) = entry.split_once(':').unwrap();
        names.push(name.to_owned());
    }
    names
}

#[test]
fn autotrigger_is_read_like_a_gitignore_with_lines_that_follow_a_repository() {
    let project = project_with_local_skills();

    let negated = "TEAM/*\r\n!team/exp\r\nsolo # no comment";
    assert_eq!(resident_skills(&project, negated), ["a"]);

    let negated_within_a_folder = "team/\n!team/exp";
    assert_eq!(
        resident_skills(&project, negated_within_a_folder),
        ["a", "exp"]
    );

    let with_duplicates = "@gh:Acme/Skills/deploy\n@gh:Acme/Skills/\nsolo\nsolo";
    assert_eq!(
        resident_skills(&project, with_duplicates),
        ["solo", "deploy", "review"]
    );

    let with_four_mistakes = "[oops\n@gh:Acme\n@gh:Acme/Skills\nbare\nsolo";
    assert_eq!(resident_skills(&project, with_four_mistakes), ["solo"]);
    let triggers = project
        .atskills("triggers")
        .exits(0)
        .prints("1 skill resident");
    for line in 1..=4 {
        assert_contains(&triggers.stderr, &format!(".autotrigger:{line}:"));
    }
}

#[test]
fn install_uninstall_and_init_keep_what_a_person_wrote() {
    let project = project_with_local_skills();
    project.write(AUTOTRIGGER, "# ours\r\nsolo");

    for address in ["gh:Acme/Skills", "Team/A", "team/a", "solo"] {
        project.atskills(&format!("install {address}")).exits(0);
    }
    project
        .atskills("install bare")
        .exits(1)
        .prints("has no `name`");
    assert_eq!(
        project.read(AUTOTRIGGER),
        "# ours\r\nsolo\r\n@gh:Acme/Skills/\r\nteam/a\r\n"
    );

    project.atskills("uninstall gh:Acme/Skills").exits(0);
    project.atskills("uninstall solo").exits(0);
    project.write("SKILLS.md", "Mine.");
    project.atskills("init").exits(0);
    assert_eq!(project.read(AUTOTRIGGER), "# ours\r\nteam/a\r\n");
    assert_eq!(project.read("SKILLS.md"), "Mine.");
}

#[test]
fn check_fetches_nothing_and_a_run_records_the_commit_that_it_used() {
    let project = Project::with_upstream();
    let commit = project.commit_upstream("SECOND");
    project.write(AUTOTRIGGER, "@gh:Acme/Skills/review");
    project.model.answer(loads_skills(&[
        json!({"skill": "review"}),
        json!({"skill": "gh:Acme/Skills/deploy", "file": "run.sh"}),
    ]));

    project.cli("check").exits(0);
    assert!(!project.exists("home/.cache"));

    project.cli("run flow").exits(0);
    let system_prompt = project.system_prompt(0);
    assert!(system_prompt.starts_with("Auto-triggered Skills"));
    assert_lacks(&system_prompt, "REVIEW");
    assert_eq!(project.model.count("SECOND"), 2);
    assert_eq!(project.model.count("REVIEW"), 1);
    assert_eq!(project.model.count(r#"\"echo\\n\""#), 1);
    project.cli("why").prints(&format!("commit {commit}"));
}

#[test]
fn only_a_person_saves_or_installs_a_skill() {
    let project = Project::with_upstream();
    project.write(AUTOTRIGGER, "@gh:Acme/Skills/review");
    let check_prompt = |prompt: &str| {
        let workflow = formatdoc! {"
            steps:
              a:
                prompt: '{prompt}'
        "};
        project.write_workflow("flow", &workflow);
        project.cli("check")
    };

    check_prompt("@skills:gh:Acme/Skills:save")
        .exits(2)
        .prints("cannot save or install skills");
    check_prompt("@skills:team/${{ input.x }}")
        .exits(2)
        .prints("write the whole address as literal text");

    project
        .cli("compose message @skills:gh:Acme/Skills/deploy:save:install!")
        .exits(0)
        .prints("[skill: gh:Acme/Skills/deploy]\n---");
    assert!(
        project
            .read(AUTOTRIGGER)
            .ends_with("\ngh/Acme/Skills/deploy\n")
    );
}

#[test]
fn saving_one_skill_hides_none_of_its_siblings() {
    let project = Project::with_upstream();
    project.atskills("install gh:Acme/Skills").exits(0);

    race(3, || {
        project.atskills("save gh:Acme/Skills/deploy").exits(0)
    });
    project
        .atskills("prompt")
        .prints(&format!("({SAVED}/deploy/SKILL.md)"))
        .prints("- review:");

    // One skill of a saved collection can be updated, and a person's link in it stays.
    let link = format!("{SAVED}/deploy/mine");
    project.atskills("save gh:Acme/Skills").exits(0);
    project.link(&link, "SKILL.md");
    project.commit_upstream("SECOND");
    project.atskills("save gh:Acme/Skills/deploy").exits(0);
    assert_contains(&project.read(&link), "SECOND");

    project.write(&format!("{SAVED}/review/SKILL.md"), "Mine.");
    project
        .atskills("save gh:Acme/Skills/review")
        .exits(1)
        .prints("has been edited");
}

#[test]
fn similar_names_and_a_line_in_another_encoding_affect_no_other_skill() {
    let project = Project::empty();
    for path in ["deploy", "old/deploy", "Team/Ship", "team/exp"] {
        project.write_skill_file(&format!(".atskills/{path}"), path);
    }

    project.atskills("get Team/Ship").exits(0);
    project.atskills("install deploy").exits(0);
    assert_eq!(project.read(AUTOTRIGGER), "/deploy\n");

    project.write(AUTOTRIGGER, b"# caf\xe9\ncaf\xe9\nteam/exp\n");
    project
        .atskills("prompt")
        .exits(0)
        .prints("- exp:")
        .prints(".autotrigger:2:");

    project.write_skill_file(".agents/skills/node", "");
    project.write_skill_file(".agents/skills/node.js", "");
    let message = project.json("compose message $Node.js,$node.jsx");
    assert_eq!(message["applied"], json!(["node.js", "node"]));
}

#[test]
fn a_tag_a_branch_or_a_commit_is_honoured_in_every_form_of_address() {
    let project = Project::with_upstream();
    let commit = project.name_first_commit();
    let short = &commit[..7];
    let tag_object = project.upstream_git("rev-parse v1.0");
    let page = "https://github.com/Acme/Skills";
    let raw = "https://raw.githubusercontent.com/Acme/Skills";

    for address in [
        format!("{page}/tree/light/deploy"),
        format!("{page}/blob/v1.0/deploy/SKILL.md?plain=1#L2"),
        format!("{page}/tree/release/1.x/deploy"),
        format!("{page}/tree/release%2F1.x/deploy"),
        format!("{page}/tree/{commit}/deploy"),
        format!("{page}/tree/{tag_object}/deploy"),
        format!("{page}/raw/{short}/deploy/SKILL.md"),
        format!("{raw}/refs/tags/v1.0/deploy/SKILL.md"),
        format!("{raw}/refs/heads/release/1.x/deploy/SKILL.md"),
        "gh:Acme/Skills@v1.0/deploy".to_owned(),
    ] {
        let skill = project.json(&format!("atskills get {address}"));

        assert_contains(&skill.to_string(), "FIRST");
        assert_eq!(skill["commit"], commit, "{address}");
    }

    for (address, git_ref) in [
        (format!("{page}/commit/{short}"), short),
        (format!("{page}/releases/tag/v1.0"), "refs/tags/v1.0"),
        (format!("{page}.git#light"), "light"),
    ] {
        project
            .atskills(&format!("get {address}"))
            .exits(0)
            .prints(&format!("- gh:Acme/Skills@{git_ref}/deploy:"));
    }

    project
        .atskills(&format!("get {raw}/refs/heads/main/deploy/SKILL.md"))
        .prints("SECOND");

    // Each ref has its own copy, and a commit's copy cannot be stale.
    project.go_offline();
    project
        .atskills("get gh:Acme/Skills/deploy")
        .prints("SECOND");
    project
        .atskills("get gh:Acme/Skills@release/1.x/deploy")
        .prints("FIRST")
        .prints("stale");
    project
        .atskills(&format!("get gh:Acme/Skills@{commit}/deploy"))
        .prints("FIRST")
        .omits("stale");
    project.atskills("get gh:Acme/Skills@v2/deploy").exits(1);
}

#[test]
fn an_unknown_or_ambiguous_ref_is_refused() {
    let project = Project::with_upstream();
    project.name_first_commit();
    project.upstream_git("branch light");
    project.upstream_git("branch master refs/tags/light");
    project.upstream_git("tag release");
    project.upstream_git("tag V1.0");
    project.atskills("get gh:Acme/Skills/deploy").exits(0);

    for (git_ref, cause) in [
        ("ligt", "did you mean `light`"),
        ("abcdef0", "nor the id of exactly one commit"),
        (&"1".repeat(40), "cannot be fetched"),
        ("light", "`refs/heads/light` or `refs/tags/light`"),
        ("release/1.x", "or `refs/tags/release`"),
        ("v1.0", "or `refs/tags/V1.0`"),
        ("master", "write `gh:Acme/Skills@master/deploy`"),
    ] {
        project
            .atskills(&format!("get github.com/Acme/Skills/tree/{git_ref}/deploy"))
            .exits(1)
            .prints(cause)
            .omits("SECOND");
    }

    for git_ref in ["refs/tags/light", "master"] {
        project
            .atskills(&format!("get gh:Acme/Skills@{git_ref}/deploy"))
            .prints("FIRST");
    }
    for address in ["gh:Acme/Skills@", "gh:Acme/Skills@..", "gh:Acme/@v1"] {
        project.atskills(&format!("get {address}")).exits(2);
    }
}

#[test]
fn a_url_with_a_former_default_branch_gets_the_present_one_and_a_warning() {
    let project = Project::with_upstream();

    project
        .atskills("get github.com/Acme/Skills/tree/master/deploy")
        .exits(0)
        .prints("FIRST")
        .prints("has no branch `master`");
}

#[test]
fn a_ref_has_its_own_saved_copy_and_its_own_line() {
    let project = Project::with_upstream();
    let commit = project.name_first_commit();
    let url = "https://github.com/Acme/Skills/tree/release/1.x/deploy";
    let saved = format!("{SAVED}@release/1.x/deploy");
    project.atskills("save gh:Acme/Skills/deploy").exits(0);

    project.atskills(&format!("install {url}")).exits(0);
    assert_eq!(
        project.read(AUTOTRIGGER),
        "@gh:Acme/Skills@release/1.x/deploy\n"
    );
    project
        .atskills("prompt")
        .prints("Skills@release/1.x/deploy/SKILL.md");
    project
        .atskills("uninstall gh:Acme/Skills/deploy")
        .prints("no line");
    project.atskills(&format!("uninstall {url}")).exits(0);
    assert_eq!(project.read(AUTOTRIGGER), "");

    project.atskills(&format!("save {url}")).exits(0);
    let source = project.read(&format!("{saved}/.source"));
    assert!(source.starts_with("gh:Acme/Skills@release/1.x/deploy\n"));
    assert_contains(&source, &commit);
    assert_contains(&project.read(&format!("{saved}/SKILL.md")), "FIRST");
    assert_contains(&project.read(&format!("{SAVED}/deploy/SKILL.md")), "SECOND");

    project.upstream_git("branch -f release/1.x main");
    project.atskills(&format!("save {url}")).exits(0);
    assert_contains(&project.read(&format!("{saved}/SKILL.md")), "SECOND");

    project.write(&format!("{saved}/SKILL.md"), "Mine.");
    project
        .atskills(&format!("save {url}"))
        .exits(1)
        .prints("has been edited");
}

#[test]
fn a_run_reads_the_files_of_a_tag_and_records_its_commit() {
    let project = Project::with_upstream();
    let commit = project.name_first_commit();
    let workflow = indoc! {"
        steps:
          a:
            prompt: Follow @skills:https://github.com/Acme/Skills/tree/v1.0/deploy.
    "};
    project.write_workflow("flow", workflow);
    project.model.answer(loads_skills(&[
        json!({"skill": "gh:Acme/Skills@v1.0/deploy", "file": "run.sh"}),
    ]));

    project.cli("run flow").exits(0);

    assert_eq!(project.model.count("FIRST"), 2);
    assert_eq!(project.model.count("SECOND"), 0);
    assert_eq!(project.model.count(r#"\"echo\\n\""#), 1);
    project.cli("why").prints(&format!("commit {commit}"));
}
