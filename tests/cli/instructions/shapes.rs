//! Skills in the shapes that are common in public each work unchanged, as a step and in chat.

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use crate::support::{Project, array, assert_contains, calls, mentions, says, string};

const CAPABILITIES: &str = indoc! {"
    capabilities:
      scripts.run: {risk: read_only, scripts: {}}
      git.log: {risk: read_only, command: [git, log, --format=%s], output: text}
      git.diff: {risk: read_only, command: [git, diff, HEAD, --, notes.txt], output: text}
    policy: [{allow: '*'}]
"};

/// A skill, and what a model that follows it does.
struct Shape {
    /// The skill's files, for a skill named `shape`.
    files: &'static str,
    capabilities: &'static str,
    task: &'static str,
    /// The tools that the model calls, in order, with their arguments.
    calls: Vec<(&'static str, Value)>,
    /// What the model must have been sent by its last turn.
    expected: &'static [&'static str],
    /// What it must not have been sent.
    unexpected: &'static str,
}

impl Shape {
    fn project(&self) -> Project {
        let Self {
            capabilities, task, ..
        } = self;
        let project = Project::with_workflow(&formatdoc! {"
            steps:
              a: {{skill: shape, with: {{task: {task}}}, capabilities: [{capabilities}]}}
            output: ${{{{ steps.a.output.text }}}}
        "});
        project.configure(&format!(
            "{CAPABILITIES}chat: {{capabilities: [{capabilities}]}}"
        ));
        project.unpack(self.files);

        let script = self.calls.clone();
        project.model.answer(move |request| {
            let messages = array(&request["messages"]).iter();
            let results = messages.filter(|message| message["role"] == "tool").count();
            match script.get(results) {
                Some((tool, arguments)) => calls(tool, &arguments.to_string()),
                None => says("Done."),
            }
        });
        project
    }

    /// Uses the skill as a step and in chat, first as it is and then as a published version.
    fn assert_works(&self, project: &Project) {
        project.cli("check --deny-warnings").exits(0);
        self.assert_each_use_works(project);

        project.cli("skills adopt shape").exits(0);
        project.cli("skills publish shape").exits(0);
        self.assert_each_use_works(project);
    }

    fn assert_each_use_works(&self, project: &Project) {
        project.cli("run flow").exits(0).prints("Done.");
        self.assert_last_run(project);

        let message = format!("/shape {}", self.task);
        project
            .cli_with_arg("chat", &message)
            .exits(0)
            .prints("Done.");
        self.assert_last_run(project);
    }

    fn assert_last_run(&self, project: &Project) {
        let decision = &project.last_decisions()[0];
        assert_eq!(array(&decision["calls"]).len(), self.calls.len());
        for call in array(&decision["calls"]) {
            assert_eq!(call["error"], Value::Null);
        }

        let request = project.model.requests().pop().unwrap();
        let messages = array(&request["messages"]).iter();
        let texts: Vec<_> = messages
            .filter_map(|message| message["content"].as_str())
            .collect();
        for text in self.expected {
            assert_contains(&texts.join("\n"), text);
        }
        assert!(
            !mentions(&request["messages"], self.unexpected),
            "{request}"
        );

        for (tool, _) in &self.calls {
            let mut offered = array(&request["tools"]).iter();
            assert!(offered.any(|offer| string(&offer["function"]["name"]) == *tool));
        }
    }
}

#[test]
fn references_to_choose_from() {
    let shape = Shape {
        files: indoc! {"
            ==> skills/shape/SKILL.md
            ---
            name: shape
            description: Answers a review of the shop.
            allowed-tools: Read
            ---
            For praise, read [the thanks](references/praise.md).
            For a complaint, read `{baseDir}/references/complaint.md`.
            ==> skills/shape/references/praise.md
            Thank them warmly.
            ==> skills/shape/references/complaint.md
            Apologize once, and offer a repair.
        "},
        capabilities: "",
        task: "The kettle leaks",
        calls: vec![("Skill", json!({"file": "references/complaint.md"}))],
        expected: &[
            "read `references/complaint.md`",
            "The kettle leaks",
            "offer a repair",
        ],
        unexpected: "Thank them warmly",
    };

    shape.assert_works(&shape.project());
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs Python"]
fn a_python_script_that_prints_text() {
    let shape = Shape {
        files: indoc! {r#"
            ==> skills/shape/SKILL.md
            ---
            name: shape
            description: Converts lengths to metres.
            allowed-tools: Bash(python3 *)
            ---
            Run `python3 {baseDir}/scripts/convert.py AMOUNT UNIT`, and report what it prints.
            ==> skills/shape/scripts/convert.py
            import sys

            from units import factor

            amount, unit = sys.argv[1:]
            print(f"That is {float(amount) * factor(unit):.1f} m")
            ==> skills/shape/scripts/units.py
            import json
            from pathlib import Path

            def factor(unit):
                table = Path(__file__).parent.parent / "assets" / "units.json"
                return json.loads(table.read_text())[unit]
            ==> skills/shape/assets/units.json
            {"mile": 1609.344}
        "#},
        capabilities: "scripts.run",
        task: "Two miles",
        calls: vec![(
            "scripts_run",
            json!({"script": "scripts/convert.py", "args": ["2", "mile"]}),
        )],
        expected: &["python3 scripts/convert.py", "That is 3218.7 m"],
        unexpected: "baseDir",
    };

    shape.assert_works(&shape.project());
}

#[test]
fn git_commands() {
    let shape = Shape {
        files: indoc! {"
            ==> skills/shape/SKILL.md
            ---
            name: shape
            description: Drafts a commit message.
            allowed-tools: Bash(git diff:*), Bash(git log:*)
            ---
            Run `git diff` to see the edit, and `git log` to see the style. Then draft a message.
            ==> notes.txt
            old line
        "},
        capabilities: "git.diff, git.log",
        task: "Describe my edit",
        calls: vec![("git_diff", json!({})), ("git_log", json!({}))],
        expected: &["-old line", "+new line", "change"],
        unexpected: "allowed-tools",
    };
    let project = shape.project();
    project.commit_all();
    project.write("notes.txt", "new line\n");

    shape.assert_works(&project);
}

#[test]
fn arguments() {
    let shape = Shape {
        files: indoc! {"
            ==> skills/shape/SKILL.md
            ---
            name: shape
            description: Plans the fix of a ticket.
            argument-hint: '[ticket] [priority]'
            disable-model-invocation: true
            ---
            Plan the fix of ticket $ARGUMENTS[0]. The whole request was: $ARGUMENTS
        "},
        capabilities: "",
        task: "T-12 urgent",
        calls: Vec::new(),
        expected: &["Plan the fix of ticket T-12. The whole request was: T-12 urgent"],
        unexpected: "$ARGUMENTS",
    };

    shape.assert_works(&shape.project());
}
