//! The `files` actions `search` and `move`, which obey all that the other actions obey.

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use crate::support::{CONSTANT, Outcome, Project, array, assert_contains, pluck, string};

const ALLOW_ALL: &str = "policy: [{allow: '*'}]";
const DENY_SECRETS: &str = indoc! {"
    policy:
      - deny: repo.*
        when: args.path is startingwith('secrets/') or args.path is endingwith('.pem')
      - allow: repo.*
"};

fn project_with(settings: &str) -> Project {
    let project = Project::with_workflow(CONSTANT);
    project.configure(&formatdoc! {"
        capabilities:
          repo.search: {{risk: read_only, files: {{root: ., action: search}}}}
          repo.move: {{risk: write, files: {{root: ., action: move}}}}
        {settings}
    "});
    project
}

fn call(project: &Project, capability: &str, args: Value) -> Outcome {
    let step = json!({"call": capability, "with": args});
    let workflow = json!({"steps": {"a": step}, "output": "${{ steps.a.output }}"});
    project.write_workflow("flow", &workflow.to_string());
    project.cli("run flow")
}

/// Returns the paths that a search has found. The workflow holds the query, so it is left out.
fn found(project: &Project, args: Value) -> Vec<Value> {
    let result = call(project, "repo.search", args).exits(0).json();
    let mut paths = pluck(array(&result["matches"]), "/path");
    paths.retain(|path| path != "workflows/flow.yaml");
    paths
}

fn move_to(project: &Project, path: &str, to: &str) -> Outcome {
    call(project, "repo.move", json!({"path": path, "to": to}))
}

#[test]
fn a_search_finds_lines_by_text_pattern_and_glob() {
    let project = project_with(ALLOW_ALL);
    project.write("docs/a.md", "one\r\nA Needle (x)\r\n");
    project.write("docs/deep/b.md", "needle 42");
    project.write("docs/c.txt", b"caf\xe9 needle");
    project.write("docs/d.bin", "needle\0");

    let args = json!({"query": "needle (", "glob": "*.md"});
    let expected = json!({"path": "docs/a.md", "line": 2, "text": "A Needle (x)"});
    let result = call(&project, "repo.search", args).exits(0).json();
    assert_eq!(result, json!({"matches": [expected], "truncated": false}));

    let all = ["docs/a.md", "docs/c.txt", "docs/deep/b.md"];
    assert_eq!(found(&project, json!({"query": "needle"})), all);
    for (args, path) in [
        (json!({"query": "needle", "glob": "docs/*.md"}), all[0]),
        (json!({"query": "Needle", "case_sensitive": true}), all[0]),
        (json!({"query": "needle", "path": "docs/c.txt"}), all[1]),
        (json!({"query": "needle", "path": "./docs/deep"}), all[2]),
        (json!({"query": r"^needle \d+$", "regex": true}), all[2]),
    ] {
        assert_eq!(found(&project, args), [path]);
    }

    for (args, error) in [
        (json!({"query": ""}), "not empty"),
        (json!({"query": "(", "regex": true}), "not a valid regular"),
        (json!({"query": "a", "glob": "[a"}), "not a valid glob"),
        (json!({"query": "a", "glob": "../*"}), "outside"),
        (json!({"query": "a", "path": ".."}), "outside"),
        (json!({"query": "a", "path": "absent"}), "No such file"),
    ] {
        call(&project, "repo.search", args).exits(1).prints(error);
    }
}

#[test]
fn a_search_says_when_it_is_cut() {
    let project = project_with(ALLOW_ALL);
    project.write("data/full", "hit\n".repeat(200));
    project.write("data/over", "hit\n".repeat(201));
    project.write("data/huge", "hit\n".repeat(5 << 20));
    project.write("data/wide", format!("{0}hit{0}", "é".repeat(5000)));
    let search = |glob: &str| {
        let args = json!({"query": "hit", "glob": glob});
        call(&project, "repo.search", args).exits(0).json()
    };

    assert_eq!(search("full")["truncated"], false);

    let over = search("over");
    assert_eq!(array(&over["matches"]).len(), 200);
    assert_eq!(over["truncated"], true);
    assert_contains(string(&over["note"]), "200 matches");

    let huge = search("huge");
    assert_eq!(huge["truncated"], true);
    assert_contains(string(&huge["note"]), "`data/huge` was not searched");

    let wide = search("wide");
    let text = string(&wide["matches"][0]["text"]);
    assert_contains(text, "éhité");
    assert!(text.len() < 410, "{text}");
}

#[test]
fn a_search_skips_what_is_protected_denied_or_secret() {
    let outside = Project::empty();
    outside.write("far", "needle");

    let keyed = "  other: {risk: read_only, command: [a], env: {A: '${{ secrets.TOKEN }}'}}";
    let mut project = project_with(&format!("{keyed}\n{DENY_SECRETS}"));
    project
        .environment
        .push(("TOKEN", "needle-8f3a61c2".into()));
    for path in ["docs/a", "docs/b.pem", "secrets/key", "docs/.env", ".git/x"] {
        project.write(path, "needle");
    }
    project.write("docs/log", "sent needle-8f3a61c2");
    project.link("docs/door", "../secrets");
    project.link("docs/key", "../secrets/key");
    project.link("docs/out", outside.root());

    assert_eq!(found(&project, json!({"query": "needle"})), ["docs/a"]);
    assert!(found(&project, json!({"query": "needle", "glob": "secrets/*"})).is_empty());
    let through_link = json!({"query": "needle", "path": "docs/door"});
    call(&project, "repo.search", through_link)
        .exits(1)
        .prints("forbids");
}

#[test]
fn a_search_skips_what_would_need_approval() {
    let project = project_with(indoc! {"
        policy:
          - {allow: repo.*, when: \"args.path is startingwith('hr/')\", approval: true}
          - allow: repo.*
    "});
    project.write("hr/pay", "needle");
    project.write("docs/a", "needle");

    assert_eq!(found(&project, json!({"query": "needle"})), ["docs/a"]);
}

#[test]
fn a_move_renames_and_never_overwrites() {
    let project = project_with(ALLOW_ALL);
    project.write("in/a", "A");
    project.write("in/b", "B");
    project.link("door", "in/b");

    for (path, to, error) in [
        ("in/a", "in/b", "never overwrites"),
        ("in/a", "door", "never overwrites"),
        ("in/a", "in", "never overwrites"),
        ("in", "in/deep/er", "into itself"),
        ("absent", "new/x", "No such file"),
        ("door", "x", "symbolic link"),
        ("in/a", "../x", "outside"),
        (".", "x", "cannot be moved"),
    ] {
        move_to(&project, path, to).exits(1).prints(error);
    }
    assert!(!project.exists("new") && !project.exists("in/deep"));

    for (path, to, moved) in [
        ("./in//a", "out/new/c", "out/new/c"),
        ("in/b", "out/", "out/b"),
        ("out", "done/2027", "done/2027/"),
    ] {
        let result = move_to(&project, path, to).exits(0).json();
        assert_eq!(result, json!({"path": moved}));
        assert!(!project.exists(path));
    }
    assert_eq!(project.read("done/2027/new/c"), "A");
    assert_eq!(project.read("done/2027/b"), "B");
}

#[test]
fn no_move_touches_a_protected_file() {
    let project = project_with(&format!(
        "skill_paths: [skills, 'teams/*/skills']\n{ALLOW_ALL}"
    ));
    project.write("a", "A");
    project.write("app/deep/.env", "A=1");
    project.write("draft/skills/x/notes", "A");
    project.link("linked/door", "../draft");

    for (path, to, error) in [
        ("stipule.yaml", "x", "cannot access"),
        ("a", ".env", "cannot access"),
        ("app", "x", "cannot access"),
        ("skills/echo/instructions.md", "x", "cannot write"),
        ("a", "workflows/", "cannot write"),
        ("draft", "schemas", "cannot write"),
        ("draft", "teams/one", "cannot write"),
        ("linked", "x", "symbolic link"),
    ] {
        move_to(&project, path, to).exits(1).prints(error);
        assert!(project.exists(path));
    }
}

#[test]
fn a_deny_holds_for_both_ends_of_a_move_and_all_that_it_carries() {
    let project = project_with(DENY_SECRETS);
    project.write("secrets/key", "K");
    project.write("certs/a.pem", "K");
    project.write("docs/a", "A");
    project.link("door", "secrets");

    for (path, to, error) in [
        ("secrets/key", "docs/key", "forbids"),
        ("secrets", "open", "forbids"),
        ("docs/a", "secrets/a", "policy does not allow"),
        ("docs/a", "door/", "policy does not allow"),
        ("certs", "open", "policy does not allow"),
    ] {
        move_to(&project, path, to).exits(1).prints(error);
        assert!(project.exists(path));
    }
    move_to(&project, "docs", "open").exits(0);
}

#[test]
fn an_allow_holds_for_the_destination_unless_it_names_one() {
    let project = project_with(indoc! {"
        policy:
          - allow: repo.move
            when: args.path is startingwith('inbox/') and args.to is startingwith('done/')
          - allow: repo.move
            when: args.path is startingwith('docs/')
    "});
    project.write("inbox/a", "A");
    project.write("docs/a", "A");

    move_to(&project, "docs/a", "deploy.sh")
        .exits(1)
        .prints("policy does not allow");
    move_to(&project, "inbox/a", "done/../a")
        .exits(1)
        .prints("no rule allows");
    move_to(&project, "docs/a", "docs/b").exits(0);
    move_to(&project, "inbox/a", "done/").exits(0);
}

#[test]
fn a_move_cannot_be_declared_read_only() {
    let project = project_with(ALLOW_ALL);
    project.edit("stipule.yaml", "risk: write", "risk: read_only");

    project.cli("check").exits(2).prints("writes files");
}
