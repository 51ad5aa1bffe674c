//! `check` compares a skill's `allowed-tools` with what its step has.

use indoc::{formatdoc, indoc};

use crate::support::{Project, array, string};

const CAPABILITIES: &str = indoc! {r#"
    mcp_servers:
      tracker: {command: [tracker]}
    capabilities:
      read: {risk: read_only, files: {action: read, root: .}}
      search: {risk: read_only, files: {action: search, root: .}}
      save: {risk: write, files: {action: write, root: out}}
      git.diff: {risk: read_only, command: [/usr/bin/git, --no-pager, diff]}
      git.any:
        risk: read_only
        input_schema: {type: object, required: [verb], properties: {verb: {enum: [log, diff]}}}
        command: [git, "${{ args.verb }}"]
      scripts.run: {risk: read_only, scripts: {}}
      page: {risk: read_only, http: {url: "https://example.com/"}}
      issue: {risk: read_only, mcp: {server: tracker, tool: get_issue}}
    policy: [{allow: "*"}]
"#};

fn project_with(allowed_tools: &str, step: &str) -> Project {
    let project = Project::with_workflow(&format!("steps:\n  a: {step}"));
    project.configure(CAPABILITIES);
    let skill_md = formatdoc! {"
        ---
        name: tidy
        allowed-tools: {allowed_tools}
        ---
        Tidy up.
    "};
    project.write("skills/tidy/SKILL.md", skill_md);
    project
}

/// Returns each entry that `check` warns of.
fn missing(project: &Project) -> Vec<String> {
    let mut entries = Vec::new();
    for warning in array(&project.json("check")["diagnostics"]) {
        assert_eq!(warning["code"], "missing-tool", "{warning}");
        entries.push(
            string(&warning["message"])
                .split('`')
                .nth(3)
                .unwrap()
                .to_owned(),
        );
    }
    entries.sort();
    entries
}

#[test]
fn every_form_of_the_list_is_read() {
    for form in [
        "Bash(git add:*), Bash(git log *), Read",
        "Bash(git add:*) Bash(git log *) Read Read",
        "Bash(git add:*, git log *),Read",
        "['Bash(git add:*)', 'Bash(git log *)', Read]",
        "\n  - Bash(git add:*)\n  - Bash(git log *)\n  - Read",
        "\"Bash(git add:*), Bash(git log *), Read\"",
    ] {
        let project = project_with(form, "{skill: tidy, with: {task: Go}}");

        assert_eq!(
            missing(&project),
            ["Bash(git add:*)", "Bash(git log *)", "Read"],
            "{form}"
        );
    }
}

#[test]
fn each_entry_is_met_by_its_counterpart_and_by_no_other() {
    for (entry, counterpart, other) in [
        ("Grep", "search", "read"),
        ("Glob", "search", "save"),
        ("Edit", "save", "read"),
        ("Bash", "git.diff", "page"),
        ("Bash(git:*)", "git.diff", "scripts.run"),
        ("Bash(git diff:*)", "git.diff", "read"),
        ("Bash(git log:*)", "git.any", "git.diff"),
        ("Bash(python3 *)", "scripts.run", "git.any"),
        ("Bash({baseDir}/scripts/a.py:*)", "scripts.run", "git.any"),
        ("WebFetch(domain:example.com)", "page", "issue"),
        ("mcp__github__get_issue", "issue", "page"),
        ("mcp__tracker__*", "issue", "page"),
        ("['My Tracker/get_issue']", "issue", "page"),
        ("git_diff", "git.diff", "git.any"),
    ] {
        let step = format!("{{skill: tidy, with: {{task: Go}}, capabilities: [{other}]}}");
        let project = project_with(entry, &step);
        project.write("skills/tidy/scripts/a.py", "print(1)");
        project
            .cli("check")
            .exits(0)
            .prints(&format!("add `{counterpart}` to the step's"));

        project.edit("workflows/flow.yaml", other, counterpart);

        assert_eq!(missing(&project), [""; 0], "{entry}");
    }
}

#[test]
fn a_prompt_and_a_contract_are_checked_too_and_nothing_is_granted() {
    let project = project_with("Read, Bash(gh pr view:*)", "{prompt: Use $tidy}");
    assert_eq!(missing(&project), ["Bash(gh pr view:*)", "Read"]);

    // The `Skill` tool reads a skill's own files.
    project.write("skills/tidy/references/a.md", "A");
    project.cli("skills adopt tidy").exits(0);
    assert_eq!(missing(&project), ["Bash(gh pr view:*)"]);
    project
        .cli("check flow")
        .prints("`command: [gh, pr, view, …]`")
        .prints("skills/tidy/SKILL.md:3");

    project.cli("run flow").exits(0);
    let request = &project.model.requests()[0];
    assert_eq!(array(&request["tools"]).len(), 1);
    assert_eq!(request["tools"][0]["function"]["name"], "Skill");
}
