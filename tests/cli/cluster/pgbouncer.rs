//! The store behind PgBouncer, whose sessions other applications use too.

use indoc::{formatdoc, indoc};
use serde_json::json;

use super::proxies::PgBouncer;
use super::servers::{PASSWORD, Postgres, sql_at};
use super::stored_at;
use crate::serving::{self, ApiServer};
use crate::support::{array, batch_input, race};

/// Selects all that a client could inherit from the last user of its session.
const SESSION_STATE: &str = indoc! {"
    SELECT
        pg_backend_pid(),
        current_setting('search_path'),
        (SELECT string_agg(name, ',') FROM pg_settings
            WHERE source = 'session' AND name <> 'application_name'),
        (SELECT count(*) FROM pg_prepared_statements),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')
"};

/// Records in the table `seen` which settings are in force whenever a run or its inbox is written.
const RECORD_SETTINGS: &str = indoc! {"
    CREATE TABLE seen (settings text);

    CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO public.seen SELECT concat_ws(
            ', ',
            current_setting('synchronous_commit'),
            current_setting('transaction_isolation'),
            current_setting('idle_in_transaction_session_timeout')
        );
        RETURN NULL;
    END $$;

    CREATE TRIGGER see AFTER INSERT ON stipule.entries FOR EACH ROW EXECUTE FUNCTION see();
    CREATE TRIGGER see AFTER INSERT ON stipule.inbox FOR EACH ROW EXECUTE FUNCTION see();
"};

mod conformance {
    use stipule_cluster::PostgresStore;

    use super::{PgBouncer, Postgres};

    stipule_conformance::store_tests!({
        let server = Postgres::start();
        let pooler = PgBouncer::start(server.port, "transaction", 3);
        let first = PostgresStore::new(&pooler.url, "DATABASE_URL").unwrap();
        let second = PostgresStore::new(&pooler.url, "DATABASE_URL").unwrap();
        ((pooler, server), first, second)
    });
}

#[test]
fn everything_works_in_transaction_mode_and_the_session_stays_as_it_was() {
    let postgres = Postgres::start();
    postgres.sql("CREATE TABLE runs (owner text)");
    postgres.sql("INSERT INTO runs VALUES ('another application')");
    let pooler = PgBouncer::start(postgres.port, "transaction", 1);
    let session_before = sql_at(&pooler.url, SESSION_STATE);

    // The project starts on SQLite, and moves.
    let project = serving::project();
    project.cli("skills publish echo").exits(0);
    project.cli("run flow --set text=dana@example.com").exits(0);
    let project = stored_at(project, &pooler.url);
    project.cli("store copy").exits(0);

    let server = ApiServer::new(&project, "");
    server.run("gated", "staying");
    let batch = project
        .pipe(&batch_input(["hi"; 40]), "run flow --batch -")
        .exits(0);
    assert_eq!(batch.json_lines().len(), 40);
    project.cli("feedback last a good=1").exits(0);

    assert_eq!(project.json("runs prune --older-than 0s")["runs"], 41);
    assert!(!postgres.tables_contain("dana@example.com"));
    assert_eq!(
        project.json("approve last")["output"],
        json!({"text": "staying"})
    );
    project.cli("doctor").prints("accepts writes");

    assert_eq!(sql_at(&pooler.url, SESSION_STATE), session_before);
    assert_eq!(
        sql_at(&pooler.url, "SELECT owner FROM runs"),
        "another application"
    );
}

#[test]
fn commits_are_durable_and_bounded_whatever_the_sessions_defaults() {
    let postgres = Postgres::start();
    postgres.set("synchronous_commit", "off");
    postgres.set("default_transaction_isolation", "serializable");
    let pooler = PgBouncer::start(postgres.port, "transaction", 2);
    let project = stored_at(serving::project(), &pooler.url);

    // Several first users create the tables at once.
    race(4, || project.json("runs list"));
    postgres.sql(RECORD_SETTINGS);

    project.cli("run gated --set text=hi").exits(3);
    project.cli("approve last").exits(0);

    assert_eq!(
        postgres.sql("SELECT DISTINCT settings FROM seen"),
        "on, read committed, 5s"
    );
    assert_eq!(sql_at(&pooler.url, "SHOW synchronous_commit"), "off");
}

/// Asserts that `doctor` fails the store at `url` with this message, and that a run fails too.
#[track_caller]
fn assert_store_is_unusable(url: &str, message: &str) {
    let project = stored_at(serving::project(), url);

    let report = project.cli("doctor --json").prints(message).json();
    let checks = array(&report["checks"]);
    let store = checks
        .iter()
        .find(|check| check["kind"] == "store")
        .unwrap();
    assert_eq!(store["ok"], false, "{store}");

    project.cli("run flow --set text=hi").exits(2);
}

#[test]
fn doctor_fails_where_runs_would() {
    let postgres = Postgres::start();
    // The first use creates the tables.
    stored_at(serving::project(), &postgres.url()).json("runs list");
    postgres.sql(&formatdoc! {"
        CREATE ROLE limited LOGIN PASSWORD '{PASSWORD}';
        GRANT USAGE ON SCHEMA stipule TO limited;
        GRANT ALL ON ALL TABLES IN SCHEMA stipule TO limited;
        REVOKE INSERT ON stipule.entries FROM limited;
    "});
    let limited_url = postgres.url().replace("tester", "limited");
    let statement_pooler = PgBouncer::start(postgres.port, "statement", 2);
    let standby = postgres.standby();

    assert_store_is_unusable(&statement_pooler.url, "statement pooling mode");
    assert_store_is_unusable(&standby.url(), "does not allow writes");
    assert_store_is_unusable(&limited_url, "INSERT on stipule.entries");
}
