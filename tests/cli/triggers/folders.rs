//! Folders under a real server.

use std::fs::{self, File};
use std::process::Stdio;

use indoc::indoc;
use serde_json::Value;

use super::{firings, firings_in, project, run_of, set_triggers};
use crate::serving::ApiServer;
use crate::support::{Project, Running, assert_contains, eventually, pluck, string};

const READ_TEXT: &str = indoc! {"
    input_schema:
      type: object
      required: [document, path]
      properties: {document: {type: file, accept: [text/plain]}, path: {type: string}}
    steps:
      a: {value: '${{ input.path }}: ${{ input.document | text }}'}
    output: ${{ steps.a.output }}
"};

fn watching(glob: &str) -> Project {
    let project = project(READ_TEXT);
    let trigger = indoc! {"
        scans:
          folder: {path: inbox, glob: 'GLOB', settle: 300ms}
          workflow: flow
          with: {document: '${{ trigger.file }}', path: '${{ trigger.path }}'}
    "};
    set_triggers(&project, &trigger.replace("GLOB", glob));
    project
}

/// Waits until `count` runs have succeeded, and returns the sorted outputs of all runs.
fn outputs(project: &Project, count: usize) -> Vec<Value> {
    eventually(|| {
        let statuses = pluck(&firings_in(project, "scans", "started"), "/run_status");
        statuses.len() >= count && statuses.iter().all(|status| status == "succeeded")
    });

    let mut outputs = Vec::new();
    for firing in firings_in(project, "scans", "started") {
        outputs.push(run_of(project, &firing)["output"].clone());
    }
    outputs.sort_by_key(Value::to_string);
    outputs
}

#[test]
fn each_content_fires_once_and_other_files_are_left_alone() {
    let project = watching("*");
    let _server = ApiServer::new(&project, "");
    for name in [
        ".hidden.txt",
        "~$a.txt",
        "a.txt~",
        "a.txt.PART",
        "Thumbs.db",
        "done/a.txt",
    ] {
        project.write(&format!("inbox/{name}"), name);
    }
    project.write("inbox/empty.txt", "");
    project.write("inbox/a.txt", "one");
    assert_eq!(outputs(&project, 1), ["a.txt: one"]);

    project.write("inbox/copy.txt", "one");
    project.write("inbox/a.txt", "two");
    project.write("inbox/empty.txt", "three");
    let inbox = project.root().join("inbox");
    fs::rename(inbox.join("a.txt.PART"), inbox.join("Größe 1.txt")).unwrap();
    assert_eq!(
        outputs(&project, 4),
        [
            "Größe 1.txt: a.txt.PART",
            "a.txt: one",
            "a.txt: two",
            "empty.txt: three"
        ]
    );
    assert_eq!(firings(&project, "scans").len(), 4);
}

#[test]
fn a_pattern_ignores_letter_case_and_can_reach_into_subfolders() {
    let project = watching("**/*.{txt,text}");
    for name in ["SCAN.TXT", "2027/01/b.text", "c.md", ".trash/d.txt"] {
        project.write(
            &format!("inbox/{name}"),
            name[name.len() - 1..].repeat(name.len()),
        );
    }
    let _server = ApiServer::new(&project, "");

    assert_eq!(
        outputs(&project, 2),
        ["2027/01/b.text: tttttttttttttt", "SCAN.TXT: TTTTTTTT"]
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_is_still_open_for_writing_is_not_taken() {
    use std::io::Write;

    let project = watching("*");
    fs::create_dir(project.root().join("inbox")).unwrap();
    let mut slow = File::create(project.root().join("inbox/slow.txt")).unwrap();
    slow.write_all(b"first half").unwrap();
    let _server = ApiServer::new(&project, "");

    project.write("inbox/quick.txt", "whole");
    assert_eq!(outputs(&project, 1), ["quick.txt: whole"]);
    slow.write_all(b", second half").unwrap();
    drop(slow);
    assert_eq!(
        outputs(&project, 2),
        ["quick.txt: whole", "slow.txt: first half, second half"]
    );
}

#[test]
#[cfg(unix)]
fn a_file_that_cannot_be_used_is_a_failure_with_its_name() {
    let project = watching("*");
    project.write("inbox/table.csv", "a,b\n1,2\n");
    project.link("inbox/link.txt", project.root().join("stipule.yaml"));
    let huge = File::create(project.root().join("inbox/huge.txt")).unwrap();
    huge.set_len(101 << 20).unwrap();
    drop(huge);
    let server = ApiServer::new(&project, "");
    eventually(|| firings_in(&project, "scans", "failed").len() == 3);
    server.shut_down();

    let listed = project.cli("triggers list").stdout;
    assert_contains(&listed, "`huge.txt`: it is larger than 100 MiB");
    assert_contains(&listed, "`link.txt`: it is a symbolic link");
    assert_contains(&listed, "its content is text/csv");

    // The store has the file, so a retry does not need it in the folder.
    project.remove("inbox");
    project.cli("runs prune --older-than 1h").exits(0);
    project.edit("workflows/flow.yaml", "text/plain", "'text/*'");
    project.cli("triggers retry scans").exits(1);
    assert_eq!(outputs(&project, 1), ["table.csv: a,b\n1,2\n"]);
}

#[test]
fn a_restarted_server_reads_no_file_again() {
    let project = watching("*");
    for number in 0..40 {
        project.write(&format!("inbox/{number}.txt"), format!("old {number}"));
    }
    let server = ApiServer::new(&project, "--max-runs 2");
    eventually(|| firings_in(&project, "scans", "started").len() == 40);
    server.shut_down();

    project.write("inbox/new.txt", "new");
    let log = File::create(project.root().join("log")).unwrap();
    let mut command = project.command("serve --port 0");
    command.env("RUST_LOG", "stipule_service::triggers=debug");
    let _server = Running(command.stdout(Stdio::null()).stderr(log).spawn().unwrap());
    eventually(|| firings_in(&project, "scans", "started").len() == 41);

    let log = project.read("log");
    assert_contains(
        &log,
        "the trigger `scans` starts `flow` from the folder inbox/*",
    );
    assert_eq!(log.matches("reading a file").count(), 1, "{log}");
    let last = firings(&project, "scans").pop().unwrap();
    assert_eq!(string(&run_of(&project, &last)["input"]["path"]), "new.txt");
}

#[test]
fn several_patterns_can_be_written_as_people_type_them() {
    for glob in [
        "'*.{txt, text}'",
        "'*.txt, *.text'",
        "'*.txt *.text'",
        "['*.txt', '*.text']",
    ] {
        let project = watching("GLOB");
        project.edit("stipule.yaml", "'GLOB'", glob);
        for (name, text) in [("a.txt", "one"), ("b.text", "two"), ("c.md", "three")] {
            project.write(&format!("inbox/{name}"), text);
        }
        let _server = ApiServer::new(&project, "");

        assert_eq!(
            outputs(&project, 2),
            ["a.txt: one", "b.text: two"],
            "{glob}"
        );
    }
}

#[test]
#[cfg(unix)]
fn a_tilde_is_the_home_folder() {
    let mut project = watching("*");
    project.edit("stipule.yaml", "path: inbox", "path: '~/Scans'");
    project.write("home/Scans/a.txt", "one");
    let home = project.root().join("home");
    project
        .environment
        .push(("HOME", home.display().to_string()));
    let _server = ApiServer::new(&project, "");

    assert_eq!(outputs(&project, 1), ["a.txt: one"]);
}

#[test]
fn a_later_content_supersedes_one_that_could_not_be_used() {
    let project = watching("*");
    for name in ["a.txt", "b.txt"] {
        project.write(
            &format!("inbox/{name}"),
            format!("%PDF-1.7\nhalf of {name}"),
        );
    }
    let _server = ApiServer::new(&project, "");
    eventually(|| firings_in(&project, "scans", "failed").len() == 2);

    project.write("inbox/a.txt", "whole");

    assert_eq!(outputs(&project, 1), ["a.txt: whole"]);
    assert_eq!(firings_in(&project, "scans", "failed").len(), 1);
    assert_eq!(
        pluck(&firings_in(&project, "scans", "skipped"), "/reason"),
        ["superseded by a later content of `a.txt`"]
    );
}
