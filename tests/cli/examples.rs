//! The shipped examples, as `init` writes them, with their real tools and a scripted model.

use std::fs;
use std::path::Path;

use serde_json::json;
use walkdir::WalkDir;

use crate::support::{Outcome, Project, assert_contains, assert_lacks, mentions, run_to_end, says};

const EXAMPLES: [&str; 4] = ["support", "code-review", "feature-team", "invoices"];

/// Creates a project from a template.
pub(crate) fn copy_of(example: &str) -> Project {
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
    let by_products = [".stipule", "notes", "out", "helpdesk.db", "__pycache__"];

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
                let copy = fs::read(project.root().join(relative)).unwrap();
                let original = fs::read(&path).unwrap();
                // A copy may start with a line for editors, and `.gitignore` with other patterns.
                assert!(copy.ends_with(&original), "{relative} differs");
            }
        }
    }
}

#[test]
fn every_template_takes_another_provider() {
    for template in EXAMPLES.into_iter().chain(["intake"]) {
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
        "node_modules/\n/.env\n/data/helpdesk.db\n"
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

/// Answers as a careful model would, from the text of a PDF or from the name of the photo.
pub(crate) fn read_invoices(project: &Project) {
    project.model.answer(|request| {
        let facts = if mentions(request, "Alder Furniture") {
            json!({
                "supplier": "Alder Furniture", "number": "A-1042", "order_number": "PO-501",
                "issued": "2026-01-15", "due": "2026-03-16", "tax": 660.06, "total": 3960.36,
                "lines": [{"item": "desks", "amount": 1100.10}, {"item": "chairs", "amount": 2200.20}],
            })
        } else if mentions(request, "Birch Office Supplies") {
            json!({
                "supplier": "Birch Office Supplies", "number": "B-77", "order_number": "PO-502",
                "issued": "2026-01-20", "due": "2026-02-19", "tax": 78.10, "total": 486.60,
                "lines": [{"item": "paper", "amount": 180}, {"item": "toner", "amount": 210.50}],
            })
        } else if mentions(request, "data:image/jpeg;base64,") {
            json!({
                "supplier": "Cedar Catering", "number": "C-310", "order_number": "PO-503",
                "issued": "2026-02-02", "due": "2026-02-16", "tax": 50.10, "total": 300.60,
                "lines": [{"item": "lunch", "amount": 216}, {"item": "coffee", "amount": 34.50}],
            })
        } else {
            json!({})
        };
        says(&facts.to_string())
    });
}

#[test]
fn invoices_writes_the_payments_that_pass_every_check() {
    let project = copy_of("invoices");
    read_invoices(&project);

    let documents = "samples/desks.pdf,samples/lunch.jpg,samples/paper.pdf";
    cli(
        &project,
        &format!("run payments --set documents={documents}"),
    )
    .exits(3)
    .prints("add up to 468.6, but the total is 486.6");
    let run = cli(&project, "reject last --note Misprinted --json")
        .exits(0)
        .json();

    let csv = project.read("out/payments.csv");
    let expected = [
        "supplier,invoice,order,due,total",
        "Cedar Catering,C-310,PO-503,2026-02-16,300.6",
        "Alder Furniture,A-1042,PO-501,2026-03-16,3960.36",
    ];
    assert_eq!(csv.lines().collect::<Vec<_>>(), expected);
    assert_eq!(run["output"]["to_pay"], 4260.96);
    let refused = &run["output"]["refused"][0];
    assert_eq!(refused["index"], 2);
    assert_contains(refused["message"].as_str().unwrap(), "Misprinted");
}

#[test]
fn invoices_pays_the_corrected_total() {
    let project = copy_of("invoices");
    read_invoices(&project);
    cli(&project, "run payments --set documents=samples/paper.pdf").exits(3);

    cli(&project, "approve last --set total=468.60").exits(0);

    assert_contains(&project.read("out/payments.csv"), "2026-02-19,468.6");
}

#[test]
fn invoices_refuses_a_correction_that_does_not_add_up() {
    let project = copy_of("invoices");
    read_invoices(&project);
    cli(&project, "run invoice --set document=samples/paper.pdf").exits(3);

    cli(&project, "approve last --set total=400")
        .exits(1)
        .prints("still do not add up to 400");
}

#[test]
fn invoices_refuses_what_its_order_does_not_allow() {
    let orders = [
        ("PO-999,Alder Furniture,4000,60", "There is no order PO-501"),
        ("PO-501,Other Ltd,4000,60", "was placed with Other Ltd"),
        ("PO-501,Alder Furniture,3900,60", "the order was for 3900"),
        ("PO-501,Alder Furniture,4000,90", "until 2026-04-15"),
    ];

    for (order, message) in orders {
        let project = copy_of("invoices");
        read_invoices(&project);
        let header = "order_number,supplier,amount,payment_days";
        project.write("data/orders.csv", format!("{header}\n{order}\n"));

        cli(&project, "run invoice --set document=samples/desks.pdf")
            .exits(1)
            .prints(message);
    }
}

#[test]
fn invoices_is_repaired_once_a_missing_order_is_added() {
    let project = copy_of("invoices");
    read_invoices(&project);
    let orders = project.read("data/orders.csv");
    project.edit("data/orders.csv", "PO-503", "PO-999");
    let run = "run payments --set documents=samples/desks.pdf,samples/lunch.jpg";
    cli(&project, run).prints("There is no order PO-503");

    project.write("data/orders.csv", orders);
    cli(&project, "runs fork last --failed-items --repeat-writes").exits(0);

    assert_eq!(project.read("out/payments.csv").lines().count(), 3);
    assert_eq!(project.model.count("Alder Furniture"), 1);
}

#[test]
fn invoices_pays_no_order_twice() {
    let project = copy_of("invoices");
    read_invoices(&project);

    let run = "run payments --set documents=samples/desks.pdf,samples/desks.pdf";
    cli(&project, run).exits(1).prints("for one order");

    assert!(!project.exists("out/payments.csv"));
}

#[test]
fn invoices_refuses_a_photo_that_is_cut_off() {
    let project = copy_of("invoices");
    let photo = fs::read(project.root().join("samples/lunch.jpg")).unwrap();
    project.write("cut.jpg", &photo[..3000]);

    cli(&project, "run invoice --set document=cut.jpg")
        .exits(2)
        .prints("cut off");
}

#[test]
fn invoices_runs_as_a_batch_and_passes_its_evals() {
    let project = copy_of("invoices");
    read_invoices(&project);

    let batch = "run invoice --batch samples/batch.csv --output report.csv";
    cli(&project, batch).exits(3);

    let report = project.read("report.csv");
    assert_eq!(report.lines().count(), 4);
    assert_contains(&report, "3960.36");
    assert_contains(&report, "waiting");
    cli(&project, "runs show").prints("add up to 468.6");
    cli(&project, "eval invoices.read").exits(0);
}
