//! The tests of the shipped workflows, and those that `init` and `workflows new` write.

use std::path::Path;

use serde_json::json;
use stipule_contracts::Schema;
use stipule_source::{Source, yaml};
use walkdir::WalkDir;

use crate::support::{Project, run_to_end};

const TEMPLATES: [&str; 5] = [
    "intake",
    "support",
    "code-review",
    "feature-team",
    "invoices",
];

#[test]
fn every_shipped_workflow_has_tests_that_cover_all_its_steps() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut folders = vec![repository.to_owned()];
    for entry in repository.join("examples").read_dir().unwrap() {
        folders.push(entry.unwrap().path());
    }

    let project = Project::empty();
    for folder in folders {
        let mut command = project.command("test --json -C");
        let report = run_to_end(command.arg(&folder), "").exits(0).json();
        assert_eq!(report["uncovered"], json!([]), "{}", folder.display());
    }
}

#[test]
fn every_template_comes_with_tests_that_editors_accept() {
    for template in TEMPLATES {
        let project = Project::empty();
        project.cli(&format!("init --template {template}")).exits(0);
        project.cli("workflows new billing/refund").exits(0);

        assert_eq!(project.json("test")["uncovered"], json!([]), "{template}");
        assert!(!project.exists(".stipule"));

        let schema = serde_json::from_str(&project.read(".schemas/test.json")).unwrap();
        let schema = Schema::new(schema).unwrap();
        for entry in WalkDir::new(project.root().join("tests")) {
            if let Ok(text) = std::fs::read_to_string(entry.unwrap().path()) {
                assert!(text.starts_with("# yaml-language-server: $schema=../"));
                let document = yaml::parse(&Source::new(template, &text)).unwrap();
                schema.validate(&document.to_json()).unwrap();
            }
        }
    }
}
