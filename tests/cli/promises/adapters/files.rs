//! Policy sees the path that is opened, and some files are beyond any policy.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{Outcome, Project};

const ALLOW_ALL: &str = "policy: [{allow: '*'}]";

/// Has a capability and a workflow for each action.
fn with_files(root: &str, more: &str) -> Project {
    let project = Project::with("steps: {a: {value: 1}}");
    configure(&project, root, more);

    for (action, text) in [("read", ""), ("list", ""), ("write", "text: new")] {
        let step = format!("{{call: {action}, with: {{path: '${{{{ input.path }}}}', {text}}}}}");
        let workflow = format!("steps: {{a: {step}}}\noutput: ${{{{ steps.a.output }}}}");
        project.write(&format!("workflows/{action}.yaml"), workflow);
    }
    project
}

fn configure(project: &Project, root: &str, more: &str) {
    project.configure(&format!(
        "capabilities:
  read: {{risk: read_only, files: {{root: '{root}', action: read}}}}
  list: {{risk: read_only, files: {{root: '{root}', action: list}}}}
  write: {{risk: write, files: {{root: '{root}', action: write}}}}
{more}"
    ));
}

fn act(project: &Project, action: &str, path: &str) -> Outcome {
    project.cli(&format!("run {action} --set path={path}"))
}

fn link(project: &Project, name: &str, target: &str) {
    symlink(target, project.root().join(name)).unwrap();
}

#[test]
fn no_spelling_of_a_path_passes_a_deny() {
    let policy =
        "policy: [{deny: '*', when: \"args.path is startingwith('secrets/')\"}, {allow: '*'}]";
    let project = with_files(".", policy);
    project.write("secrets/key", "hidden");
    project.write("docs/a.md", "public");
    link(&project, "docs/door", "../secrets");
    link(&project, "docs/dangling", "../secrets/new");

    for path in [
        "./secrets/key",
        "docs/../secrets//key",
        "absent/../secrets/key",
        "docs/door/key",
    ] {
        act(&project, "read", path).exits(1).tells("forbids");
    }
    for path in ["secrets", "./secrets/.", "docs/door"] {
        act(&project, "list", path).exits(1).tells("forbids");
    }
    for path in [
        "docs/dangling",
        "docs/door/deep/new",
        "docs/door/../secrets/new",
    ] {
        act(&project, "write", path).exits(1).tells("forbids");
    }

    assert_eq!(
        act(&project, "read", "secrets/../docs/a.md")
            .exits(0)
            .json(),
        json!({"text": "public"})
    );
    assert_eq!(
        act(&project, "write", "./docs//new/b.md").exits(0).json(),
        json!({"path": "docs/new/b.md"})
    );
    assert_eq!(
        act(&project, "list", "docs/new").exits(0).json(),
        json!({"paths": ["docs/new/b.md"]})
    );
}

#[test]
fn an_allow_covers_only_what_is_really_in_its_folder() {
    let project = with_files(
        "data",
        "policy: [{allow: '*', when: \"args.path is startingwith('docs/')\"}]",
    );
    act(&project, "write", "docs/../deploy.sh")
        .exits(1)
        .tells("no rule allows");
    assert!(!project.root().join("data").exists());

    act(&project, "write", "docs/a.md").exits(0);
    link(&project, "data/docs/loop", "loop");
    act(&project, "read", "docs/loop")
        .exits(1)
        .tells("too many links");
    act(&project, "write", "docs/../../outside")
        .exits(1)
        .tells("outside");
}

#[test]
fn a_rule_for_a_spelling_that_policy_never_sees_is_an_error() {
    let project = with_files(".", "");
    project.write("secrets/key", "private");
    let deny = |when: &str| {
        configure(
            &project,
            ".",
            &format!("policy: [{{deny: '*', when: \"{when}\"}}, {{allow: '*'}}]"),
        );
        project.cli("check")
    };

    for (when, plain) in [
        ("args.path is startingwith('./secrets/')", "secrets/"),
        ("args.path.startswith(['tmp', '/secrets'])", "secrets"),
        ("args['path'] in ['a', './secrets/key']", "secrets/key"),
        ("'secrets' == args.path", "secrets/"),
    ] {
        deny(when).exits(2).tells(&format!("write `{plain}`"));
    }

    for when in [
        "args.path in ['./a', 'a']",
        "args.path is startingwith('/')",
        "args.path in ['/etc', '..', '.']",
    ] {
        deny(when).exits(0);
    }
}

#[test]
fn a_link_that_appears_during_an_approval_is_not_followed() {
    let project = with_files(".", "policy: [{allow: '*', approval: true}]");
    project.write("live/page", "old");
    act(&project, "write", "drafts/page").exits(3);

    link(&project, "drafts", "live");
    project
        .cli("approve last")
        .exits(1)
        .tells("now leads to `live/page`");
    assert_eq!(project.read("live/page"), "old");
}

#[test]
fn environment_files_and_settings_are_never_reached() {
    let project = with_files(".", ALLOW_ALL);
    let hidden = [
        ".env",
        ".ENV.local",
        "app/prod.env",
        ".envrc",
        "stipule.prod.yaml",
        "app/stipule.yml",
        "vault/real",
    ];
    for path in hidden {
        project.write(path, "KEY=hidden");
    }
    link(&project, "innocent", ".env");
    link(&project, ".env.linked", "vault/real");

    for path in hidden.into_iter().chain([
        "stipule.yaml",
        "innocent",
        ".env.new",
        ".env-prod",
        ".env_local",
        ".stipule/store.db",
    ]) {
        act(&project, "read", path).exits(1).tells("never reaches");
        act(&project, "write", path).exits(1).tells("never reaches");
    }
    assert_eq!(
        act(&project, "list", "app").exits(0).json(),
        json!({"paths": []})
    );

    project.write("app/environment.md", "public");
    act(&project, "read", "app/environment.md").exits(0);
}

#[test]
fn no_root_opens_what_is_protected() {
    let project = with_files(".", ALLOW_ALL);
    project.write(".git/hooks/sample", "hidden");
    link(&project, "hooks", ".git/hooks");
    for root in [".git/hooks", "hooks", ".stipule"] {
        configure(&project, root, ALLOW_ALL);
        act(&project, "list", ".").exits(1).tells("never reaches");
        act(&project, "write", "pre-commit")
            .exits(1)
            .tells("never reaches");
    }

    configure(&project, "skills/echo", ALLOW_ALL);
    act(&project, "write", "instructions.md")
        .exits(1)
        .tells("never writes");

    configure(&project, "..", ALLOW_ALL);
    let own = project.root().file_name().unwrap().to_str().unwrap();
    act(&project, "read", &format!("{own}/stipule.yaml"))
        .exits(1)
        .tells("never reaches");
    act(&project, "write", &format!("{own}/workflows/new.yaml"))
        .exits(1)
        .tells("never writes");
    act(&project, "write", &format!("{own}/notes.md")).exits(0);
}

#[test]
fn what_decides_a_run_is_read_but_never_written() {
    let more = "  pay: {risk: write, input_schema: api/pay.json, command: [python3, -u, tools/pay.py, data.csv]}
  lint: {risk: read_only, command: [bin/lint]}
  sum: {risk: read_only, command: [python3, -m, sums.main, data.csv]}
  ship: {risk: write, command: [sh, -c, 'cd . && node ship/index.js']}
skill_paths: [skills, '*/skills', later/on]
policy: [{allow: '*'}]";
    let project = with_files(".", more);
    project.write("api/pay.json", r#"{"$ref": "parts.json#/amount"}"#);
    project.write("api/parts.json", r#"{"amount": {"type": "object"}}"#);
    project.write("data.csv", "old");
    project.write("texts/echo.md", "Echo the text.");
    project.skill("instructions: ../../texts/echo.md");
    project.write(
        "shared/linked/SKILL.md",
        "---\nname: linked\ndescription: Linked.\n---\nBody.",
    );
    link(&project, "skills/linked", "../shared/linked");

    for path in [
        "workflows/flow.yaml",
        "Workflows/new.yaml",
        "skills/echo/instructions.md",
        "team/skills/new/SKILL.md",
        "later/on/new/SKILL.md",
        ".atskills/new/SKILL.md",
        ".claude/skills/new/SKILL.md",
        "home/.agents/skills/new/SKILL.md",
        "shared/linked/SKILL.md",
        "texts/echo.md",
        "schemas/New.json",
        "api/pay.json",
        "api/parts.json",
        "tools/pay.py",
        "tools/json.py",
        "bin/lint",
        "sums/main.py",
        "ship/index.js",
    ] {
        act(&project, "write", path).exits(1).tells("never writes");
    }

    act(&project, "read", "workflows/flow.yaml").exits(0);
    for path in [
        "data.csv",
        "tools/notes.md",
        "api/notes.md",
        "skills.md",
        "a/b/skills/c.md",
        "src/main.py",
    ] {
        act(&project, "write", path).exits(0);
        assert_eq!(project.read(path), "new");
    }
}
