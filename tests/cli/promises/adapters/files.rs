//! Policy sees the path that is opened, and some files are beyond any policy.

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::support::{CONSTANT, Outcome, Project};

const ALLOW_ALL: &str = "policy: [{allow: '*'}]";

/// Creates a project with a capability and a workflow for each of `read`, `list` and `write`.
fn project_with_files(root: &str, settings: &str) -> Project {
    let project = Project::with_workflow(CONSTANT);
    configure_files(&project, root, settings);

    let read = indoc! {"
        output: ${{ steps.a.output }}
        steps:
          a:
            call: read
            with:
              path: ${{ input.path }}
    "};
    let write = indoc! {"
        output: ${{ steps.a.output }}
        steps:
          a:
            call: write
            with:
              path: ${{ input.path }}
              text: new
    "};
    project.write_workflow("read", read);
    project.write_workflow("list", &read.replace("call: read", "call: list"));
    project.write_workflow("write", write);
    project
}

/// Binds the three capabilities to `root`. An indented line in `settings` adds a capability.
fn configure_files(project: &Project, root: &str, settings: &str) {
    project.configure(&formatdoc! {"
        capabilities:
          read:
            risk: read_only
            files: {{root: '{root}', action: read}}
          list:
            risk: read_only
            files: {{root: '{root}', action: list}}
          write:
            risk: write
            files: {{root: '{root}', action: write}}
        {settings}
    "});
}

fn read(project: &Project, path: &str) -> Outcome {
    project.cli(&format!("run read --set path={path}"))
}

fn list(project: &Project, path: &str) -> Outcome {
    project.cli(&format!("run list --set path={path}"))
}

fn write(project: &Project, path: &str) -> Outcome {
    project.cli(&format!("run write --set path={path}"))
}

#[test]
fn no_spelling_of_a_path_passes_a_deny() {
    let policy = indoc! {"
        policy:
          - deny: '*'
            when: args.path is startingwith('secrets/')
          - allow: '*'
    "};
    let project = project_with_files(".", policy);
    project.write("secrets/key", "hidden");
    project.write("docs/a.md", "public");
    project.link("docs/door", "../secrets");
    project.link("docs/dangling", "../secrets/new");

    for path in [
        "./secrets/key",
        "docs/../secrets//key",
        "absent/../secrets/key",
        "docs/door/key",
    ] {
        read(&project, path).exits(1).prints("forbids");
    }
    for path in ["secrets", "./secrets/.", "docs/door"] {
        list(&project, path).exits(1).prints("forbids");
    }
    for path in [
        "docs/dangling",
        "docs/door/deep/new",
        "docs/door/../secrets/new",
    ] {
        write(&project, path).exits(1).prints("forbids");
    }

    let content = read(&project, "secrets/../docs/a.md").exits(0).json();
    assert_eq!(content, json!({"text": "public"}));
    let written = write(&project, "./docs//new/b.md").exits(0).json();
    assert_eq!(written, json!({"path": "docs/new/b.md"}));
    let listing = list(&project, "docs/new").exits(0).json();
    assert_eq!(listing, json!({"paths": ["docs/new/b.md"]}));
}

#[test]
fn an_allow_covers_only_what_is_really_in_its_folder() {
    let policy = indoc! {"
        policy:
          - allow: '*'
            when: args.path is startingwith('docs/')
    "};
    let project = project_with_files("data", policy);

    write(&project, "docs/../deploy.sh")
        .exits(1)
        .prints("no rule allows");
    assert!(!project.exists("data"));

    write(&project, "docs/a.md").exits(0);

    project.link("data/docs/loop", "loop");
    read(&project, "docs/loop")
        .exits(1)
        .prints("too many symbolic links");
    write(&project, "docs/../../outside")
        .exits(1)
        .prints("outside");
}

#[test]
fn a_rule_for_a_spelling_that_policy_never_sees_is_an_error() {
    let project = project_with_files(".", "");
    project.write("secrets/key", "private");
    let check_deny = |condition: &str| {
        let policy = formatdoc! {r#"
            policy:
              - deny: '*'
                when: "{condition}"
              - allow: '*'
        "#};
        configure_files(&project, ".", &policy);
        project.cli("check")
    };
    let refuse = |condition: &str| check_deny(condition).exits(2);

    refuse("args.path is startingwith('./secrets/')").prints("write `secrets/`");
    refuse("args.path.startswith(['tmp', '/secrets'])").prints("write `secrets`");
    refuse("args['path'] in ['a', './secrets/key']").prints("write `secrets/key`");
    refuse("'secrets' == args.path").prints("write `secrets/`");

    check_deny("args.path in ['./a', 'a']").exits(0);
    check_deny("args.path is startingwith('/')").exits(0);
    check_deny("args.path in ['/etc', '..', '.']").exits(0);
}

#[test]
fn a_link_that_appears_during_an_approval_is_not_followed() {
    let project = project_with_files(".", "policy: [{allow: '*', approval: true}]");
    project.write("live/page", "old");
    write(&project, "drafts/page").exits(3);

    project.link("drafts", "live");

    project
        .cli("approve last")
        .exits(1)
        .prints("now resolves to `live/page`");
    assert_eq!(project.read("live/page"), "old");
}

#[test]
fn environment_files_and_settings_are_never_reached() {
    let project = project_with_files(".", ALLOW_ALL);
    let secret_files = [
        ".env",
        ".ENV.local",
        "app/prod.env",
        ".envrc",
        "stipule.prod.yaml",
        "app/stipule.yml",
        "vault/real",
    ];
    let other_protected_paths = [
        "stipule.yaml",
        "innocent",
        ".env.new",
        ".env-prod",
        ".env_local",
        ".stipule/store.db",
    ];
    for path in secret_files {
        project.write(path, "KEY=hidden");
    }
    project.link("innocent", ".env");
    project.link(".env.linked", "vault/real");

    for path in secret_files.into_iter().chain(other_protected_paths) {
        read(&project, path).exits(1).prints("cannot access");
        write(&project, path).exits(1).prints("cannot access");
    }
    assert_eq!(list(&project, "app").exits(0).json(), json!({"paths": []}));

    project.write("app/environment.md", "public");
    read(&project, "app/environment.md").exits(0);
}

#[test]
fn no_root_opens_what_is_protected() {
    let project = project_with_files(".", ALLOW_ALL);
    project.write(".git/hooks/sample", "hidden");
    project.link("hooks", ".git/hooks");

    for root in [".git/hooks", "hooks", ".stipule"] {
        configure_files(&project, root, ALLOW_ALL);
        list(&project, ".").exits(1).prints("cannot access");
        write(&project, "pre-commit")
            .exits(1)
            .prints("cannot access");
    }

    configure_files(&project, "skills/echo", ALLOW_ALL);
    write(&project, "instructions.md")
        .exits(1)
        .prints("cannot write to the project");

    configure_files(&project, "..", ALLOW_ALL);
    let folder = project.root().file_name().unwrap().to_str().unwrap();
    read(&project, &format!("{folder}/stipule.yaml"))
        .exits(1)
        .prints("cannot access");
    write(&project, &format!("{folder}/workflows/new.yaml"))
        .exits(1)
        .prints("cannot write to the project");
    write(&project, &format!("{folder}/notes.md")).exits(0);
}

#[test]
fn files_that_define_what_a_run_does_are_read_but_never_written() {
    let settings = indoc! {"
          pay:
            risk: write
            input_schema: api/pay.json
            command: [python3, -u, tools/pay.py, data.csv]
          lint:
            risk: read_only
            command: [bin/lint]
          sum:
            risk: read_only
            command: [python3, -m, sums.main, data.csv]
          ship:
            risk: write
            command: [sh, -c, 'cd . && node ship/index.js']
        skill_paths: [skills, '*/skills', later/on]
        policy:
          - allow: '*'
    "};
    let linked_skill = indoc! {"
        ---
        name: linked
        description: Linked.
        ---
        Body.
    "};
    let project = project_with_files(".", settings);
    project.write("api/pay.json", r#"{"$ref": "parts.json#/amount"}"#);
    project.write("api/parts.json", r#"{"amount": {"type": "object"}}"#);
    project.write("data.csv", "old");
    project.write("texts/echo.md", "Echo the text.");
    project.write_skill("instructions: ../../texts/echo.md");
    project.write("shared/linked/SKILL.md", linked_skill);
    project.link("skills/linked", "../shared/linked");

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
        write(&project, path)
            .exits(1)
            .prints("cannot write to the project");
    }
    read(&project, "workflows/flow.yaml").exits(0);

    for path in [
        "data.csv",
        "tools/notes.md",
        "api/notes.md",
        "skills.md",
        "a/b/skills/c.md",
        "src/main.py",
    ] {
        write(&project, path).exits(0);
        assert_eq!(project.read(path), "new");
    }
}
