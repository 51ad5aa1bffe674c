//! What becomes of a run's files: resumes, forks, the cache, replays, shadows, evals and pruning.

use indoc::indoc;
use serde_json::json;

use crate::files_support::{inline, note, project, stored_bytes};
use crate::support::{Project, assert_contains, mentions, outputs_text, says, string};

const CASES_PATH: &str = "skills/echo/evals/cases.yaml";

/// Runs a workflow on `note.txt` and then removes that, so that only the store has it.
fn run_and_remove_note(project: &Project, workflow: &str, exit: i32) {
    project
        .cli(&format!("run {workflow} --set document=note.txt"))
        .exits(exit);
    project.remove("note.txt");
}

#[test]
fn a_resumed_run_a_fork_and_a_replay_read_the_stored_file() {
    let project = project();
    run_and_remove_note(&project, "gated", 3);

    project.cli("approve last").exits(0);
    assert_eq!(project.model.count("total 41"), 1);

    project.cli("runs fork last --from read").exits(0);
    assert_eq!(project.model.count("total 41"), 2);
    assert_eq!(project.list("runs files"), [note()]);

    assert_eq!(project.json("replay echo")["replayed"], 2);
    assert_eq!(project.model.count("total 41"), 4);
}

#[test]
fn a_run_that_reuses_the_write_of_its_fork_holds_the_file_that_it_returned() {
    let project = project();
    let result = json!({"document": inline("note.txt", "total 41")});
    project.write("result.json", result.to_string());
    project.configure(indoc! {"
        capabilities:
          check:
            risk: read_only
            command: [cat, ready.json]
          print:
            risk: write
            command: [sh, -c, 'echo sent >> log; cat result.json']
        policy:
          - allow: '*'
    "});
    let workflow = "steps: {a: {call: check}, b: {call: print, needs: [a]}}";
    project.write_workflow("print", workflow);
    let parent = project.cli("run print --json").exits(1).json();
    let id = string(&parent["id"]);
    project.write("ready.json", "{}");
    project.cli(&format!("runs fork {id} --from a")).exits(0);

    project.cli(&format!("runs resume {id}")).exits(0);

    assert_eq!(project.read("log"), "sent\n");
    assert_eq!(project.list(&format!("runs files {id}")), [note()]);
}

#[test]
fn a_shadow_gets_the_file_and_holds_it() {
    let project = project();
    project.cli("skills publish echo").exits(0);
    project.edit("skills/echo/skill.yaml", "1.0.0", "1.0.1");
    project.write("skills/echo/instructions.md", "Read with care.");
    project.cli("skills publish echo").exits(0);
    project.edit("workflows/flow.yaml", "echo", "echo@^1");
    project.cli("rollout start echo@1.0.1 --skip-eval").exits(0);

    run_and_remove_note(&project, "flow", 0);

    assert_eq!(project.model.count("total 41"), 2);
    let shadow = project.json("why last read")["decisions"][1].clone();
    let files = project.list(&format!("runs files {}", string(&shadow["run"])));
    assert_eq!(files, [note()]);
}

#[test]
fn the_response_cache_knows_a_file_by_its_content() {
    let project = project();
    project.edit("workflows/flow.yaml", "echo", "echo\n    cache: 1h");

    project.json("run flow --set document=note.txt");
    project.json("run flow --set document=note.txt");
    assert_eq!(project.model.requests().len(), 1);

    project.write("note.txt", "total 42");
    project.json("run flow --set document=note.txt");
    assert_eq!(project.model.count("total 42"), 1);
}

#[test]
fn a_file_is_stored_once_and_goes_with_the_last_run_that_holds_it() {
    let project = project();
    let text = "0123456789".repeat(300_000);
    project.write("note.txt", &text);
    project.write("in.json", r#"{"document": {"$file": "note.txt"}}"#);
    for _ in 0..2 {
        project.json("run loose --input in.json --idempotency-key k");
    }
    project.cli("run gated --input in.json").exits(3);
    project.json("run loose --input in.json --idempotency-key k");
    assert!((3_000_000..5_000_000).contains(&stored_bytes(&project)));

    assert_eq!(project.json("runs prune --older-than 0s")["runs"], 1);
    project.cli("runs files --save out").exits(0);
    assert!(project.read("out/note.txt") == text);

    project.cli("runs cancel last");
    assert_eq!(project.json("runs prune --older-than 0s")["runs"], 1);
    assert!(stored_bytes(&project) < 1_000_000);
}

#[test]
fn a_case_names_a_file_beside_it_which_the_judge_sees_too() {
    let project = project();
    project.write("skills/echo/evals/scans/a.txt", "total 7");
    let cases = indoc! {"
        cases:
          - input: {document: scans/a.txt}
            expect: {text: read}
          - input: {document: {$file: ../../../note.txt}}
            judge: It has the total.
    "};
    project.write(CASES_PATH, cases);
    project.model.answer(|request| {
        if mentions(request, "Rubric") {
            says(&json!({"reason": "fine", "passed": true}).to_string())
        } else {
            outputs_text("read")
        }
    });

    project.cli("eval echo").exits(0);

    assert_eq!(project.model.count("total 7"), 1);
    assert_eq!(project.model.count("total 41"), 2);
}

#[test]
fn a_case_with_a_missing_file_or_one_outside_the_project_costs_no_token() {
    let project = project();
    let outside = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&outside, "private").unwrap();

    for (path, cause) in [
        ("gone.txt", "there is no such file"),
        (
            outside.path().to_str().unwrap(),
            "it is outside the project",
        ),
    ] {
        let cases = json!({"cases": [
            {"input": {"document": "../../../note.txt"}},
            {"name": "bad", "input": {"document": path}},
        ]});
        project.write(CASES_PATH, cases.to_string());
        let outcome = project.cli("eval echo").exits(2);
        outcome.prints("in the case `bad`").prints(cause);
    }
    assert_eq!(project.model.requests().len(), 0);
}

#[test]
fn a_captured_case_keeps_its_file_and_leaves_the_skill_as_it_is() {
    for (setting, cases_path, folder) in [
        ("", CASES_PATH, " files/"),
        (
            "evals: cases.yaml",
            "skills/echo/cases.yaml",
            " evals/files/",
        ),
    ] {
        let project = project();
        project.edit("skills/echo/skill.yaml", "id:", &format!("{setting}\nid:"));
        project.write(cases_path, "cases:\n");
        run_and_remove_note(&project, "flow", 0);
        let skill = project.last_decisions()[0]["skill"].clone();

        project.cli("eval add last read").exits(0);
        project.cli("runs prune --older-than 0s").exits(0);

        assert_contains(&project.read(cases_path), folder);
        let report = project.json("eval echo");
        assert_eq!(report["skill"]["digest"], skill["digest"]);
        let requests = project.model.requests();
        assert_eq!(requests[1]["messages"], requests[0]["messages"]);
    }
}
