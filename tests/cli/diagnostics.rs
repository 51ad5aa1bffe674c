//! Each file in `tests/broken` is a project with mistakes, and has a snapshot of what `check` says.
//!
//! A line `==> PATH` starts a file. The files are added to a project that has the skill `echo`.

use std::fs;
use std::path::Path;

use stipule_source::Code;

use crate::support::{CONSTANT, Project};

fn assert_check_matches_snapshot(broken_project: &Path) {
    let project = Project::with_workflow(CONSTANT);
    project.unpack(&fs::read_to_string(broken_project).unwrap());

    let outcome = project.cli("check").exits(2);

    let name = broken_project.file_stem().unwrap().to_str().unwrap();
    insta::with_settings!({
        snapshot_path => "../broken",
        snapshot_suffix => "",
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, {
        insta::assert_snapshot!(name, outcome.stderr + &outcome.stdout);
    });
}

#[test]
fn broken_projects_are_explained() {
    insta::glob!("../broken", "*.txt", assert_check_matches_snapshot);
}

#[test]
fn every_code_is_documented() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/diagnostics.md");
    let manual = fs::read_to_string(path).unwrap();

    let undocumented: Vec<_> = Code::ALL
        .iter()
        .filter(|code| !manual.contains(&format!("| `{}` |", code.name())))
        .collect();

    assert!(undocumented.is_empty(), "{undocumented:?}");
}
