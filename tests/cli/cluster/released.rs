//! What a released version stored in PostgreSQL opens whole, and its unfinished runs go on.
//!
//! The dump is `pg_dump`'s output for a database that the released version wrote. It is never made
//! anew.

use serde_json::{Value, json};

use super::STORE;
use super::servers::Postgres;
use crate::support::Project;

const DUMP: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/stores/postgres-format-1.sql"
);

const CAPABILITIES: &str = "capabilities:
  pay: {risk: write, command: [tee, -a, paid]}
  refund: {risk: write, command: [tee, -a, refunded]}
  accounts: {risk: read_only, labels: [private], command: [cat]}
  mail: {risk: write, labels: [outbound], command: [cat]}
policy: [{allow: '*'}]";

/// The project has no workflows and no skills on disk, so everything comes from the store.
fn restored() -> (Project, Postgres) {
    let server = Postgres::start();
    server.load(DUMP);

    let mut project = Project::empty();
    project.environment.push(("DATABASE_URL", server.url()));
    project.configure(&format!("{STORE}\n{CAPABILITIES}"));
    (project, server)
}

fn newest_run(project: &Project, workflow: &str) -> String {
    let runs = project.json("runs list");
    let run = runs
        .as_array()
        .unwrap()
        .iter()
        .find(|run| run["workflow"] == workflow)
        .unwrap();
    run["id"].as_str().unwrap().to_owned()
}

fn column(rows: &Value, name: &str) -> Vec<Value> {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| row[name].clone())
        .collect()
}

#[test]
fn a_released_database_has_its_whole_history() {
    let (project, _server) = restored();

    let runs = project.json("runs list");
    assert_eq!(
        column(&runs, "workflow"),
        [
            "refund", "assist", "payout", "gated", "gated", "flow", "flow"
        ]
    );
    assert_eq!(
        column(&runs, "status"),
        [
            "waiting",
            "waiting",
            "waiting",
            "waiting",
            "cancelled",
            "succeeded",
            "succeeded"
        ]
    );

    let decisions = project.json("decisions --skill echo@1.0.0");
    assert_eq!(
        column(&decisions, "output"),
        [
            json!({"text": "second"}),
            json!({"text": "first, with é and 😀"})
        ]
    );
    assert_eq!(decisions[1]["feedback"][0]["value"], 0.5);
    assert_eq!(
        column(&project.json("decisions --skill echo@1.0.1"), "arm"),
        ["shadow", "shadow"]
    );

    let published = &project.json("skills show echo@1.0.0")["published"];
    assert_eq!(column(published, "version"), ["1.0.0", "1.0.1"]);
    assert_eq!(
        column(published, "digest"),
        [
            "e582f5669f12c0bf039168dc4e03ffcaf41f00014ce0a8440b8cc5fbd24eed17",
            "6ce08741ff07a8a807cde94f6db4829724382904ee59bd462a5f615823420195"
        ]
    );

    let rollout = project.json("rollout status echo");
    assert_eq!([&rollout["state"], &rollout["stage"]], ["active", "shadow"]);
    assert_eq!(rollout["samples"], json!({"stable": 2, "candidate": 2}));
}

#[test]
fn the_runs_and_the_rollout_of_a_released_database_go_on() {
    let (project, _server) = restored();

    let gated = newest_run(&project, "gated");
    assert_eq!(
        project.json(&format!("approve {gated}"))["output"],
        json!({"text": "third"})
    );
    assert_eq!(
        project.json("rollout status echo")["samples"],
        json!({"stable": 3, "candidate": 3})
    );

    // Its write is in doubt, so only a person's word sends it again.
    let payout = newest_run(&project, "payout");
    project
        .cli(&format!("runs resume {payout}"))
        .exits(3)
        .tells("in doubt");
    assert!(!project.root().join("paid").exists());
    assert_eq!(
        project.json(&format!("runs resolve {payout} pay --retry"))["output"],
        json!({"amount": 5})
    );
    assert_eq!(project.read("paid").matches("amount").count(), 1);

    // Its model reads the input and a private capability, and has an outbound tool behind an
    // earlier approval.
    let assist = newest_run(&project, "assist");
    assert_eq!(
        project.json(&format!("approve {assist}"))["output"],
        json!({"text": "hello"})
    );

    // It refunds 50 euros, under `when: input.currency == 'EUR' && input.amount <= 100`.
    let refund = newest_run(&project, "refund");
    assert_eq!(
        project.json(&format!("approve {refund}"))["status"],
        "succeeded"
    );
    assert_eq!(project.read("refunded").trim(), r#"{"amount":50}"#);

    project.write(
        "workflows/flow.yaml",
        "steps: {a: {skill: echo@^1, with: {text: new}}}",
    );
    project.cli("run flow").exits(0);
    assert_eq!(project.json("rollout promote echo")["stable"], "1.0.1");
}
