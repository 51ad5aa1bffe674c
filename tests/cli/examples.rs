//! The shipped examples, as `init` writes them, with their real tools and a scripted model.

use std::fs;
use std::path::Path;

use serde_json::json;
use walkdir::WalkDir;

use crate::support::{Outcome, Project, assert_contains, assert_lacks, mentions, run_to_end, says};

const EXAMPLES: [&str; 3] = ["support", "code-review", "feature-team"];

fn copy_of(example: &str) -> Project {
    let project = Project::empty();
    project.cli(&format!("init --template {example}")).exits(0);
    project
}

/// Runs stipule with the variables that point an example at the scripted model.
fn cli(project: &Project, arguments: &str) -> Outcome {
    let mut command = project.command(arguments);
    command.env("MODEL_URL", project.model.url());
    run_to_end(&mut command, "")
}

#[test]
fn the_examples_pass_check_without_warnings() {
    for example in EXAMPLES {
        copy_of(example).cli("check --deny-warnings").exits(0);
    }
}

#[test]
fn a_template_has_every_file_of_its_example() {
    // Running an example where it is leaves these behind.
    let by_products = [".stipule", "notes", "refunds.db", "__pycache__"];

    for example in EXAMPLES {
        let project = copy_of(example);
        let source = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("examples")
            .join(example);
        let walk = WalkDir::new(&source)
            .into_iter()
            .filter_entry(|entry| !by_products.iter().any(|name| entry.file_name() == *name));

        for entry in walk {
            let path = entry.unwrap().into_path();
            if path.is_file() {
                let relative = path.strip_prefix(&source).unwrap().to_str().unwrap();
                assert_contains(&project.read(relative), &fs::read_to_string(&path).unwrap());
            }
        }
    }
}

#[test]
fn every_template_takes_another_provider() {
    for template in ["intake", "support", "code-review", "feature-team"] {
        let project = Project::empty();

        project
            .cli(&format!("init --template {template} --provider anthropic"))
            .exits(0)
            .prints("ANTHROPIC_API_KEY");

        project.cli("check --deny-warnings").exits(0);
        let settings = project.read("stipule.yaml");
        assert_contains(&settings, "provider: anthropic");
        assert_lacks(&settings, "llama");
    }
}

#[test]
fn a_template_that_needs_a_larger_model_refuses_the_embedded_one() {
    let project = Project::empty();

    project
        .cli("init --template support --provider embedded")
        .exits(2)
        .prints("too small");

    assert!(!project.exists("workflows"));
}

#[test]
fn a_template_adds_to_an_existing_gitignore() {
    let project = Project::empty();
    project.write(".gitignore", "node_modules/\n/.env");

    project.cli("init --template support").exits(0);

    assert_eq!(
        project.read(".gitignore"),
        "node_modules/\n/.env\n/data/refunds.db\n"
    );
}

#[test]
#[ignore = "needs Python"]
fn support_refunds_a_large_amount_only_once_approved() {
    let project = copy_of("support");
    let triage = json!({
        "summary": "Charged twice.",
        "category": "billing",
        "urgency": "high",
        "refund": {"charge_id": "ch_202", "amount": 480},
    });
    project.model.answer(move |request| {
        if mentions(request, "Charged twice.") {
            says(r#"{"reply": "Done."}"#)
        } else {
            says(&triage.to_string())
        }
    });

    cli(&project, "run support --set ticket_id=T-2")
        .exits(3)
        .prints("480");
    let run = cli(&project, "approve last --json").exits(0).json();

    assert_eq!(run["output"]["refund"]["amount"], 480);
}

#[test]
#[ignore = "needs Python"]
fn code_review_shows_three_reviewers_a_real_diff() {
    let project = copy_of("code-review");
    project.write("sum.py", "a + b\n");
    project.commit_all();
    project.write("sum.py", "a - b\n");
    project
        .model
        .answer(|_| says(r#"{"summary": "Reviewed.", "findings": []}"#));

    cli(&project, "run review").exits(0).prints("Reviewed.");

    assert_eq!(project.model.count("+a - b"), 3);
    assert_eq!(project.model.requests().len(), 4);
}

#[test]
fn the_feature_team_is_specialized_for_the_stack_that_was_decided() {
    let project = copy_of("feature-team");
    project.model.answer(|request| {
        if mentions(request, "three parts") {
            says(r#"{"part": "web", "tech_stack": ["typescript", "react"]}"#)
        } else if mentions(request, "Tech Lead") {
            says(r#"{"approved": true, "findings": []}"#)
        } else {
            says("Done.")
        }
    });

    let output = cli(&project, "run feature --set task=Dark-mode")
        .exits(0)
        .json();

    assert_eq!(output["review"]["approved"], true);
    let model = &project.model;
    assert_eq!(
        model.count("TypeScript 5.6 Frontend Developer specialized in React 19"),
        1
    );
    assert_eq!(model.count("Browser tests"), 1);
    assert_eq!(model.count(r#"Skill(skill=\"typescript-engineer"#), 3);
    assert_eq!(model.count("security-review"), 2);
    cli(&project, "skills lint").exits(0);
}
