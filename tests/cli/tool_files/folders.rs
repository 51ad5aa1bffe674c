//! The `files` actions `read_file`, `write_file` and `append`.

use std::fs::File;

use indoc::indoc;
use serde_json::json;

use super::{PNG, png, project_with, read_bytes};
use crate::support::{Outcome, Project, batch_input};

const APPEND: &str = "risk: write\nfiles: {root: out, action: append}";

fn copy(project: &Project, from: &str, to: &str) -> Outcome {
    let workflow = json!({
        "steps": {
            "a": {"call": "load", "with": {"path": from}},
            "b": {"call": "save", "with": {"path": to, "file": "${{ steps.a.output }}"}},
        },
        "output": ["${{ steps.a.output }}", "${{ steps.b.output.path }}"],
    });
    project.write_workflow("flow", &workflow.to_string());
    project.cli("run flow")
}

fn append(project: &Project, path: &str, text: &str) -> Outcome {
    let step = json!({"call": "api", "with": {"path": path, "text": text}});
    project.write_workflow("flow", &json!({"steps": {"a": step}}).to_string());
    project.cli("run flow")
}

#[test]
fn a_file_is_read_and_written_byte_for_byte() {
    let project = project_with("", APPEND);
    project.write("out/old.png", "replaced");

    let copied = copy(&project, "scan.png", "old.png").exits(0).json();
    assert_eq!(copied, json!([png("scan.png"), "old.png"]));
    assert_eq!(read_bytes(&project, "out/old.png"), PNG);

    copy(&project, "scan.png", "new/").exits(0);
    assert_eq!(read_bytes(&project, "out/new/scan.png"), PNG);
}

#[test]
fn the_root_the_guards_and_policy_hold_for_files() {
    let project = project_with("", APPEND);
    project.write("in/.env", "A=1");
    let huge = File::create(project.root().join("in/huge.bin")).unwrap();
    huge.set_len(1 << 30).unwrap();

    copy(&project, ".env", "a")
        .exits(1)
        .prints("environment files");
    copy(&project, "../workflows/flow.yaml", "a")
        .exits(1)
        .prints("`load` failed");
    copy(&project, "huge.bin", "a")
        .exits(1)
        .prints("larger than 100 MiB");
    copy(&project, "scan.png", "../a")
        .exits(1)
        .prints("`save` failed");
    copy(&project, "scan.png", "x/../locked/")
        .exits(1)
        .prints("denied");
    assert!(!project.exists("out") && !project.exists("a"));

    project.edit("stipule.yaml", "root: out", "root: .");
    copy(&project, "scan.png", "skills/echo/")
        .exits(1)
        .prints("cannot write to the project's");
    append(&project, "workflows/flow.yaml", "#")
        .exits(1)
        .prints("cannot write to the project's");
}

#[test]
fn reading_an_image_as_text_points_to_the_right_action() {
    let project = project_with("", APPEND);
    project.edit("stipule.yaml", "read_file", "read");
    project.write_workflow("flow", "steps: {a: {call: load, with: {path: scan.png}}}");
    project
        .cli("run flow")
        .exits(1)
        .prints("`action: read_file`");
}

#[test]
fn appended_rows_stay_one_table() {
    let project = project_with("", APPEND);
    append(&project, "a.csv", "id,sum\r\n1,2\r\n").exits(0);
    append(&project, "a.csv", "id,sum\r\n3,4").exits(0);
    append(&project, "a.csv", "5,6\n").exits(0);
    append(&project, "a.csv", "sum,id\n8,7\n")
        .exits(1)
        .prints("another order");
    append(&project, "a.csv", "id;sum\n7;8\n")
        .exits(1)
        .prints("another separator");
    assert_eq!(project.read("out/a.csv"), "id,sum\r\n1,2\r\n3,4\n5,6\n");

    project.write("out/saved.csv", "\u{feff}\"id\",\"sum\"\r\n1,2\r\n");
    append(&project, "saved.csv", "id,sum\n3,4\n").exits(0);
    assert_eq!(
        project.read("out/saved.csv"),
        "\u{feff}\"id\",\"sum\"\r\n1,2\r\n3,4\n"
    );

    append(&project, "log.txt", "a\n").exits(0);
    append(&project, "log.txt", "a\n").exits(0);
    assert_eq!(project.read("out/log.txt"), "a\na\n");
}

#[test]
fn runs_that_append_side_by_side_write_one_header_and_lose_no_row() {
    let workflow = indoc! {r#"
        steps:
          a: {call: api, with: {path: a.csv, text: "${{ [{'id': input.text}] | to_csv }}"}}
    "#};
    let project = project_with(workflow, APPEND);
    let ids: Vec<_> = (10..40).map(|id| id.to_string()).collect();
    project.write("rows.jsonl", batch_input(&ids));
    project.cli("run flow --batch rows.jsonl").exits(0);

    let table = project.read("out/a.csv");
    let mut rows: Vec<_> = table.lines().collect();
    assert_eq!(rows.remove(0), "id");
    rows.sort_unstable();
    assert_eq!(rows, ids);
}

#[cfg(unix)]
#[test]
fn an_append_changes_no_other_file_and_is_never_sent_twice() {
    let project = project_with("", APPEND);
    project.shell("mkdir out && ln in/scan.png out/a").exits(0);
    append(&project, "a", "x").exits(1).prints("hard link");
    assert_eq!(read_bytes(&project, "in/scan.png"), PNG);

    let repeated = project_with("", &format!("{APPEND}\nidempotent: true"));
    append(&repeated, "a", "x")
        .exits(2)
        .prints("cannot be `idempotent`");
}
