//! Chat has capabilities under policy, and keeps one version of a skill for a conversation.

use indoc::{formatdoc, indoc};
use serde_json::Value;

use super::skill_markdown;
use crate::support::{
    BINARY, Project, array, assert_contains, calls, last_message, mentions, says, string,
};

const ALLOWED: &str = "{allow: note, workflows: [chat]}";
const WITH_APPROVAL: &str = "{allow: note, approval: true}";

/// Creates a project whose model calls `note` when it is told to, and then repeats the result.
fn project_with(rule: &str) -> Project {
    let project = Project::with_workflow("steps: {a: {value: 1}}");
    project.configure(&formatdoc! {"
        capabilities:
          note: {{risk: write, command: [sh, -c, 'echo x >> notes; echo NOTED'], output: text}}
        policy: [{rule}]
        chat: {{capabilities: [note]}}
    "});
    project.model.answer(|request| {
        let message = last_message(request);
        match string(&message["content"]) {
            result if message["role"] == "tool" => says(&format!("Result: {result}")),
            "note it" => calls("note", "{}"),
            _ => says("Fine."),
        }
    });
    project
}

#[test]
fn the_model_calls_a_capability_that_policy_allows_in_chat() {
    let project = project_with(ALLOWED);
    project.cli("check --deny-warnings").exits(0);
    project.cli("run flow").exits(0);

    project
        .pipe("note it\nthanks\n", "chat")
        .exits(0)
        .prints("NOTED");

    assert_eq!(project.read("notes"), "x\n");
    let last = project.model.requests().pop().unwrap();
    assert!(mentions(&last, "note it") && mentions(&last, "Result:"));
}

#[test]
fn check_and_chat_refuse_the_same_mistakes() {
    for (old, new, cause) in [
        ("[note]}", "[ntoe]}", "did you mean `note`"),
        ("workflows: [chat]", "workflows: [flow]", "not-granted"),
        (
            "policy: [",
            "policy: [{deny: nope}, ",
            "matches no capability",
        ),
        (
            "{capabilities:",
            "{capabilites:",
            "did you mean `capabilities`",
        ),
        (
            "retries: 0",
            "features: []",
            "chat has `capabilities`, but its model",
        ),
        (
            "risk: write",
            "risk: write, labels: [private, outbound]",
            "unsafe-flow",
        ),
    ] {
        let project = project_with(ALLOWED);
        project.edit("stipule.yaml", old, new);

        for command in ["check", "chat"] {
            project
                .cli(command)
                .exits(2)
                .prints(cause)
                .prints("stipule.yaml:");
        }
    }
}

#[test]
fn the_remedies_of_the_flow_check_work_in_chat() {
    for remedy in ["input_labels: []", "accept_flow: Only I type here."] {
        let project = project_with(ALLOWED);
        project.edit(
            "stipule.yaml",
            "risk: write",
            "risk: write, labels: [private, outbound]",
        );
        project.edit("stipule.yaml", "[note]}", &format!("[note], {remedy}}}"));

        project.cli("check").exits(0);
        project.pipe("note it\n", "chat").exits(0);
        project
            .cli("runs fork last --from reply --repeat-writes")
            .exits(0);
    }
}

#[test]
fn a_model_without_tools_can_chat_when_no_capability_is_configured() {
    let project = project_with(WITH_APPROVAL);
    project.edit("stipule.yaml", "retries: 0", "features: []");
    project.edit("stipule.yaml", "[note]}", "[]}");

    project.cli("chat hello").exits(0).prints("Fine.");
}

#[test]
fn from_a_pipe_it_says_how_to_approve_and_the_run_resumes_with_its_capabilities() {
    let project = project_with(WITH_APPROVAL);

    project
        .pipe("note it\nthanks\n", "chat")
        .exits(3)
        .prints("stipule approve");
    assert!(!project.exists("notes"));

    project.edit("stipule.yaml", "chat: {capabilities: [note]}", "");
    project.cli("approve last").exits(0).prints("NOTED");
    assert_eq!(project.read("notes"), "x\n");
}

#[test]
#[cfg(unix)]
#[ignore = "needs Python"]
fn at_a_terminal_it_asks_and_the_chat_goes_on() {
    let project = project_with(WITH_APPROVAL);
    project.write(
        "terminal.py",
        indoc! {r#"
            import os, pty, signal, sys

            signal.alarm(60)
            pid, terminal = pty.fork()
            if pid == 0:
                os.execve(sys.argv[1], ["stipule", "chat"], {**os.environ, "TERM": "xterm"})

            def answer(prompt, keys):
                seen = b""
                while prompt not in seen:
                    seen += os.read(terminal, 1)
                os.write(terminal, keys)

            for keys in [b"\x03", b"n\r", b"y\r"]:
                answer(b"\x1b[?2004h", b"note it\r")
                answer(b"decide later: ", keys)
            answer(b"\x1b[?2004h", b"thanks\r")
            answer(b"Fine.", b"")
            answer(b"\x1b[?2004h", b"\x04")
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        "#},
    );

    project
        .shell(&format!("python3 terminal.py {BINARY}"))
        .exits(0);

    assert_eq!(project.read("notes"), "x\n");
    let last = project.model.requests().pop().unwrap();
    assert_eq!(last_message(&last)["content"], "thanks");
    assert_contains(&last.to_string(), "NOTED");
}

#[test]
fn a_conversation_stays_on_one_arm_and_its_history_is_what_was_sent() {
    let project = Project::with_workflow("steps: {a: {value: 1}}");
    project.model.answer(|_| says("Fine."));
    for (version, body) in [("1.0.0", "OLD"), ("1.0.1", "NEW")] {
        let descriptor = format!("{{id: guide, version: {version}, mode: text}}");
        project.write("skills/guide/skill.yaml", descriptor);
        project.write("skills/guide/SKILL.md", skill_markdown("guide", body));
        project.cli("skills publish guide").exits(0);
    }
    project
        .cli("rollout start guide@1.0.1 --stages 50 --skip-eval")
        .exits(0);

    let conversation = "$guide one\n/guide two\n$guide three\n/clear\n";
    project.pipe(&conversation.repeat(24), "chat").exits(0);

    let sent = |request: &Value| -> Vec<Value> { array(&request["messages"]).to_vec() };
    for turns in project.model.requests().chunks(3) {
        assert_ne!(mentions(&turns[2], "OLD"), mentions(&turns[2], "NEW"));
        assert!(sent(&turns[1]).starts_with(&sent(&turns[0])));
        assert!(sent(&turns[2]).starts_with(&sent(&turns[1])));
    }
    assert!(project.model.count("OLD") > 0 && project.model.count("NEW") > 0);
}
