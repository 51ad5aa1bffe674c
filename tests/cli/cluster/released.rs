//! What a released version stored in PostgreSQL opens whole, and its unfinished runs go on.
//!
//! The dump is `pg_dump`'s output for a database that the released version wrote. It is never made
//! anew.

use indoc::indoc;
use serde_json::{Value, json};

use super::STORE;
use super::servers::{PASSWORD, Postgres};
use crate::support::{Project, array, pluck, race, string};

const DUMP: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/stores/postgres-format-1.sql"
);

const CAPABILITIES: &str = indoc! {"
    capabilities:
      pay: {risk: write, command: [tee, -a, paid]}
      refund: {risk: write, command: [tee, -a, refunded]}
      accounts: {risk: read_only, labels: [private], command: [cat]}
      mail: {risk: write, labels: [outbound], command: [cat]}
    policy: [{allow: '*'}]
"};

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
    let runs = project.list("runs list");
    let run = runs.iter().find(|run| run["workflow"] == workflow).unwrap();
    string(&run["id"]).to_owned()
}

/// Approves the newest run of a workflow, and returns the run.
fn approve(project: &Project, workflow: &str) -> Value {
    let run = newest_run(project, workflow);
    project.json(&format!("approve {run}"))
}

#[test]
fn a_released_database_has_its_whole_history() {
    let (project, _server) = restored();

    let runs = project.list("runs list");
    let listed: Vec<_> = runs
        .iter()
        .map(|run| (string(&run["workflow"]), string(&run["status"])))
        .collect();
    let expected = [
        ("refund", "waiting"),
        ("assist", "waiting"),
        ("payout", "waiting"),
        ("gated", "waiting"),
        ("gated", "cancelled"),
        ("flow", "succeeded"),
        ("flow", "succeeded"),
    ];
    assert_eq!(listed, expected);

    let decisions = project.list("decisions --skill echo@1.0.0");
    let outputs = [
        json!({"text": "second"}),
        json!({"text": "first, with é and 😀"}),
    ];
    assert_eq!(pluck(&decisions, "/output"), outputs);
    assert_eq!(decisions[1]["feedback"][0]["value"], 0.5);
    let shadows = project.list("decisions --skill echo@1.0.1");
    assert_eq!(pluck(&shadows, "/arm"), ["shadow", "shadow"]);

    let skill = project.json("skills show echo@1.0.0");
    let published = array(&skill["published"]);
    assert_eq!(pluck(published, "/version"), ["1.0.0", "1.0.1"]);
    let digests = [
        "e582f5669f12c0bf039168dc4e03ffcaf41f00014ce0a8440b8cc5fbd24eed17",
        "6ce08741ff07a8a807cde94f6db4829724382904ee59bd462a5f615823420195",
    ];
    assert_eq!(pluck(published, "/digest"), digests);

    let rollout = project.json("rollout status echo");
    assert_eq!(rollout["state"], "active");
    assert_eq!(rollout["stage"], "shadow");
    assert_eq!(rollout["samples"], json!({"stable": 2, "candidate": 2}));
}

#[test]
fn the_runs_and_the_rollout_of_a_released_database_go_on() {
    let (project, _server) = restored();

    let gated = approve(&project, "gated");
    assert_eq!(gated["output"], json!({"text": "third"}));
    let rollout = project.json("rollout status echo");
    assert_eq!(rollout["samples"], json!({"stable": 3, "candidate": 3}));

    // Its write is in doubt, so only a person's word sends it again.
    let payout = newest_run(&project, "payout");
    let resumed = project.cli(&format!("runs resume {payout}"));
    resumed.exits(3).prints("in doubt");
    assert!(!project.exists("paid"));
    let resolved = project.json(&format!("runs resolve {payout} pay --retry"));
    assert_eq!(resolved["output"], json!({"amount": 5}));
    assert_eq!(project.read("paid").matches("amount").count(), 1);

    // Its model reads the input and a private capability, and has an outbound tool behind an
    // earlier approval.
    let assist = approve(&project, "assist");
    assert_eq!(assist["output"], json!({"text": "hello"}));

    // It refunds 50 euros, under `when: input.currency == 'EUR' && input.amount <= 100`.
    assert_eq!(approve(&project, "refund")["status"], "succeeded");
    assert_eq!(project.read("refunded").trim(), r#"{"amount":50}"#);

    project.write_workflow("flow", "steps: {a: {skill: echo@^1, with: {text: new}}}");
    project.cli("run flow").exits(0);
    assert_eq!(project.json("rollout promote echo")["stable"], "1.0.1");
}

#[test]
fn a_released_score_makes_a_pair_with_a_new_one_and_can_be_corrected() {
    let (project, _server) = restored();
    let means = || {
        let rollout = project.json("rollout status echo");
        let guard = &rollout["guards"][3];
        json!([guard["name"], guard["stable"], guard["candidate"]])
    };

    // The released version stored a score of 0.5 for the original of this shadow.
    let shadow = "1mb6tbew1f00f7sxr07d";
    project
        .cli(&format!("feedback {shadow} a right=1"))
        .exits(0);
    assert_eq!(means(), json!(["right", 0.5, 1.0]));

    project
        .cli(&format!("feedback {shadow} a right=0"))
        .exits(0);
    assert_eq!(means(), json!(["right", 0.5, 0.0]));
}

#[test]
fn a_released_database_that_many_open_at_once_keeps_what_its_runs_need_through_a_prune() {
    let (project, _server) = restored();

    let counts = race(6, || project.list("runs list").len());
    assert_eq!(counts, [7; 6]);
    assert_eq!(project.json("runs prune --older-than 0s")["runs"], 3);

    for workflow in ["gated", "assist", "refund"] {
        assert_eq!(approve(&project, workflow)["status"], "succeeded");
    }
}

#[test]
fn a_migration_that_fails_leaves_the_old_format_whole() {
    let (project, server) = restored();
    server.sql(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
         AS $$ BEGIN RAISE 'halfway'; END $$;
         CREATE TRIGGER refuse BEFORE UPDATE ON stipule.runs
         FOR EACH ROW EXECUTE FUNCTION refuse()",
    );

    project.cli("runs list").exits(2).prints("halfway");

    let format = "SELECT number, to_regclass('stipule.pins') IS NULL FROM stipule.format";
    assert_eq!(server.sql(format), "1|t");
    server.sql("DROP TRIGGER refuse ON stipule.runs");
    assert_eq!(project.list("decisions --skill echo@1.0.0").len(), 2);
}

#[test]
fn a_run_that_a_released_process_admits_after_the_migration_keeps_its_content() {
    let (project, server) = restored();
    let assist = newest_run(&project, "assist");

    // The run is stored anew, through the function that a released process calls.
    server.sql(&format!(
        "SET search_path = stipule;
         DO $$ DECLARE old runs; BEGIN
             DELETE FROM runs WHERE id = '{assist}' RETURNING * INTO old;
             PERFORM admit(
                 old.id, old.workflow, old.started_at, NULL, NULL, 'released',
                 NULL, old.status, old.wake_at, old.left_at
             );
             UPDATE entries SET run = (SELECT number FROM runs WHERE id = old.id)
             WHERE run = old.number;
         END $$"
    ));
    project.cli("runs prune --older-than 0s").exits(0);

    assert_eq!(approve(&project, "assist")["status"], "succeeded");
}

#[test]
fn a_role_that_could_use_the_old_tables_can_use_the_new_ones() {
    let (project, server) = restored();
    server.sql(&format!(
        "CREATE ROLE app LOGIN PASSWORD '{PASSWORD}';
         GRANT USAGE ON SCHEMA stipule TO app;
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA stipule TO app"
    ));
    project.write_workflow("flow", "steps: {a: {value: 1}}");

    // The tables' owner migrates them.
    project.cli("runs list").exits(0);

    let as_app = format!("{}?user=app", server.url());
    let run = project.cli_with_env("run flow", &[("DATABASE_URL", &as_app)]);
    run.exits(0);
}
