//! Capabilities take files and return files, and a run opens only the files that it holds.

#[cfg(unix)]
mod commands;
mod folders;
mod http;
#[cfg(unix)]
mod mcp;
#[cfg(unix)]
mod runs;

use std::fs;

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};
use stipule_contracts::Digest;

use crate::support::{Outcome, Project};

/// An image of one pixel.
const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x02\0\0\0\x90wS\xde\
                     \0\0\0\x0cIDATx\x9cc\xf8\xff\xff?\0\x05\xfe\x02\xfe\r\xefF\xb8\
                     \0\0\0\0IEND\xaeB`\x82";
const PNG_BASE64: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4//8/AAX+Av4N\
                          70a4AAAAAElFTkSuQmCC";
const SECRET: &str = "made-up-secret-1234";
const NOT_HELD: &str = "is not a file of this run";
const TAKES_SCAN: &str = "input_schema: {type: object, properties: {scan: {type: file}}}";

/// Reads `in/scan.png` as a file, and passes it to the capability `api`.
const SEND_SCAN: &str = indoc! {"
    steps:
      scan: {call: load, with: {path: scan.png}}
      a:
        call: api
        with:
          scan: ${{ steps.scan.output }}
    output: ${{ steps.a.output }}
"};

const CALL_API: &str = indoc! {"
    steps:
      a: {call: api, with: {}}
    output: ${{ steps.a.output }}
"};

/// Creates a project in which `load` reads files from `in`, and `save` writes them to `out`.
/// Temporary folders are made in its `tmp`.
fn project_with(workflow: &str, api: &str) -> Project {
    let mut project = Project::with_workflow(workflow);
    project.write("in/scan.png", PNG);

    let temporary = project.root().join("tmp");
    fs::create_dir(&temporary).unwrap();
    project
        .environment
        .push(("TMPDIR", temporary.display().to_string()));
    project.environment.push(("SECRET", SECRET.to_owned()));

    configure(&project, api, "");
    project
}

/// Gives the capability `api` these keys, one on each line. `settings` come after it.
fn configure(project: &Project, api: &str, settings: &str) {
    let api = api.trim_end().replace('\n', "\n    ");
    project.configure(&formatdoc! {"
        policy:
          - {{deny: save, when: \"args.path is startingwith('locked/')\"}}
          - allow: '*'
        capabilities:
          load: {{risk: read_only, files: {{root: in, action: read_file}}}}
          save: {{risk: write, files: {{root: out, action: write_file}}}}
          api:
            {api}
        {settings}
    "});
}

fn run(project: &Project) -> Outcome {
    project.cli("run flow")
}

#[track_caller]
fn output(project: &Project) -> Value {
    project.json("run flow")["output"].take()
}

/// Returns the value of a file with this content.
fn file_value(name: &str, media_type: &str, content: &[u8]) -> Value {
    json!({
        "$file": Digest::of_bytes(content),
        "name": name,
        "media_type": media_type,
        "bytes": content.len(),
    })
}

fn png(name: &str) -> Value {
    file_value(name, "image/png", PNG)
}

fn read_bytes(project: &Project, path: &str) -> Vec<u8> {
    fs::read(project.root().join(path)).unwrap()
}

#[track_caller]
fn assert_no_copies_left(project: &Project) {
    let left: Vec<_> = fs::read_dir(project.root().join("tmp")).unwrap().collect();
    assert!(left.is_empty(), "{left:?}");
}
