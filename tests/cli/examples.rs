//! The shipped examples, with their real tools and a scripted model.

use serde_json::json;

use crate::support::{Outcome, Project, mentions, run_to_end, says};

fn copy_of(example: &str) -> Project {
    let project = Project::empty();
    let source = format!("{}/examples/{example}/.", env!("CARGO_MANIFEST_DIR"));
    run_to_end(project.program("cp").args(["-R", &source, "."]), "").exits(0);
    project
}

/// Runs stipule with the variables that point an example at the scripted model and at itself.
fn cli(project: &Project, arguments: &str) -> Outcome {
    let mut command = project.command(arguments);
    command
        .env("MODEL_URL", project.model.url())
        .env("REPOSITORY", project.root());
    run_to_end(&mut command, "")
}

#[test]
fn the_examples_pass_check_without_warnings() {
    for example in ["support", "code-review", "feature-team"] {
        copy_of(example).cli("check").exits(0).omits("warning[");
    }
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
