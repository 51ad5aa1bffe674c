//! The shipped examples, with their real tools and a scripted model.

use std::process::Command;

use serde_json::json;

use crate::support::{Outcome, Project, finish, says};

fn copy_of(example: &str) -> Project {
    let (project, from) = (
        Project::empty(),
        format!("{}/examples/{example}/.", env!("CARGO_MANIFEST_DIR")),
    );
    assert!(
        Command::new("cp")
            .args(["-R", &from])
            .arg(project.root())
            .status()
            .unwrap()
            .success()
    );
    project
}

fn cli(project: &Project, arguments: &str) -> Outcome {
    finish(
        project
            .command(arguments)
            .env("MODEL_URL", project.model.url())
            .env("REPOSITORY", project.root()),
        "",
    )
}

#[test]
fn the_examples_are_proved_without_warnings() {
    for example in ["support", "code-review", "feature-team"] {
        let outcome = copy_of(example).cli("check").exits(0);
        assert!(
            !(outcome.out + &outcome.err).contains("warning["),
            "{example}"
        );
    }
}

#[test]
#[ignore = "needs Python"]
fn support_refunds_a_large_amount_only_once_approved() {
    let project = copy_of("support");
    project.model.answer(|request| {
        let refund = json!({"charge_id": "ch_202", "amount": 480});
        let triage = json!({"summary": "Charged twice.", "category": "billing", "urgency": "high", "refund": refund});
        says(
            &if request.to_string().contains("Charged twice.") { json!({"reply": "Done."}) } else { triage }
                .to_string(),
        )
    });
    cli(&project, "run support --set ticket_id=T-2")
        .exits(3)
        .tells("480");
    assert_eq!(
        cli(&project, "approve last --json").exits(0).json()["output"]["refund"]["amount"],
        480
    );
}

#[test]
#[ignore = "needs Python"]
fn code_review_shows_three_reviewers_a_real_diff() {
    let project = copy_of("code-review");
    project.write("sum.py", "a + b\n");
    let commit = "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm first";
    assert!(
        Command::new("sh")
            .args(["-c", commit])
            .current_dir(project.root())
            .status()
            .unwrap()
            .success()
    );
    project.write("sum.py", "a - b\n");
    project
        .model
        .answer(|_| says(r#"{"summary": "Reviewed.", "findings": []}"#));
    cli(&project, "run review").exits(0).tells("Reviewed.");
    assert_eq!(
        (
            project.model.count("+a - b"),
            project.model.requests().len()
        ),
        (3, 4)
    );
}

#[test]
fn the_feature_team_is_specialized_for_the_stack_that_was_decided() {
    let project = copy_of("feature-team");
    project.model.answer(|request| match request.to_string() {
        text if text.contains("three parts") => {
            says(r#"{"part": "web", "tech_stack": ["typescript", "react"]}"#)
        }
        text if text.contains("Tech Lead") => says(r#"{"approved": true, "findings": []}"#),
        _ => says("Done."),
    });
    assert_eq!(
        cli(&project, "run feature --set task=Dark-mode")
            .exits(0)
            .json()["review"]["approved"],
        true
    );
    let told = [
        "TypeScript 5.6 Frontend Developer specialized in React 19",
        "Browser tests",
        "Skill(skill=\\\"typescript-engineer",
        "security-review",
    ];
    assert_eq!(told.map(|words| project.model.count(words)), [1, 1, 3, 2]);
    cli(&project, "skills lint").exits(0);
}
