//! Each file in `tests/broken` is a project with mistakes, and has a snapshot of what `check` says.
//!
//! A line `==> PATH` starts a file. They are laid over a project that has the skill `echo`.

use stipule::contracts::Code;

use crate::support::Project;

#[test]
fn broken_projects_are_explained() {
    insta::glob!("../broken", "*.txt", |path| {
        let project = Project::with("steps: {a: {value: 1}}");
        project.unpack(&std::fs::read_to_string(path).unwrap());
        let outcome = project.cli("check").exits(2);
        let name = path.file_stem().unwrap().to_str().unwrap();
        insta::with_settings!({snapshot_path => "../broken", snapshot_suffix => "", prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(name, outcome.err + &outcome.out);
        });
    });
}

#[test]
fn every_code_is_documented() {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/diagnostics.md"))
            .unwrap();
    let undocumented: Vec<_> = Code::ALL
        .iter()
        .filter(|code| !manual.contains(&format!("| `{}` |", code.name())))
        .collect();
    assert!(undocumented.is_empty(), "{undocumented:?}");
}
