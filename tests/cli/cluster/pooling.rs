//! Behind PgBouncer, whose sessions other applications use too.

use serde_json::json;

use super::proxies::PgBouncer;
use super::servers::{PASSWORD, Postgres, sql_at};
use super::stored_at;
use crate::serving::{self, Served};

/// All that a client could inherit from the last user of its session.
const SESSION: &str = "SELECT pg_backend_pid(), current_setting('search_path'),
    (SELECT string_agg(name, ',') FROM pg_settings WHERE source = 'session' AND name <> 'application_name'),
    (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')";

mod conformance {
    use stipule::cluster::PostgresStore;

    use super::{PgBouncer, Postgres};

    stipule_conformance::store_tests!({
        let server = Postgres::start();
        let pooler = PgBouncer::start(server.port, "transaction", 3);
        let [first, second] =
            [(); 2].map(|()| PostgresStore::new(&pooler.url, "DATABASE_URL").unwrap());
        ((pooler, server), first, second)
    });
}

#[test]
fn everything_works_in_transaction_mode_and_the_session_stays_as_it_was() {
    let server = Postgres::start();
    server.sql("CREATE TABLE runs (owner text); INSERT INTO runs VALUES ('another application')");
    let pooler = PgBouncer::start(server.port, "transaction", 1);
    let before = sql_at(&pooler.url, SESSION);

    let project = serving::project();
    project.cli("skills publish echo").exits(0);
    project.cli("run flow --set text=dana@example.com").exits(0);
    let project = stored_at(project, &pooler.url);
    project.cli("store copy").exits(0);

    let served = Served::new(&project, "");
    served.run("gated", "staying");
    let batch = project
        .pipe(&"{\"text\": \"hi\"}\n".repeat(40), "run flow --batch -")
        .exits(0);
    assert_eq!(batch.lines().len(), 40);
    project.cli("feedback last a good=1").exits(0);
    assert_eq!(project.json("runs prune --older-than 0s")["runs"], 41);
    assert!(!server.tables_hold("dana@example.com"));
    assert_eq!(
        project.json("approve last")["output"],
        json!({"text": "staying"})
    );
    project.cli("doctor").tells("takes writes");

    assert_eq!(sql_at(&pooler.url, SESSION), before);
    assert_eq!(
        sql_at(&pooler.url, "SELECT owner FROM runs"),
        "another application"
    );
}

#[test]
fn commits_are_durable_and_bounded_whatever_the_sessions_defaults() {
    let server = Postgres::start();
    server.set("synchronous_commit", "off");
    server.set("default_transaction_isolation", "serializable");
    let pooler = PgBouncer::start(server.port, "transaction", 2);
    let project = stored_at(serving::project(), &pooler.url);

    // Several first users make the tables at once.
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| project.json("runs list"));
        }
    });
    server.sql(
        "CREATE TABLE seen (settings text); CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
         INSERT INTO public.seen SELECT concat_ws(', ', current_setting('synchronous_commit'),
             current_setting('transaction_isolation'), current_setting('idle_in_transaction_session_timeout'));
         RETURN NULL; END $$;
         CREATE TRIGGER see AFTER INSERT ON stipule.entries FOR EACH ROW EXECUTE FUNCTION see();
         CREATE TRIGGER see AFTER INSERT ON stipule.inbox FOR EACH ROW EXECUTE FUNCTION see()",
    );
    project.cli("run gated --set text=hi").exits(3);
    project.cli("approve last").exits(0);

    assert_eq!(
        server.sql("SELECT DISTINCT settings FROM seen"),
        "on, read committed, 5s"
    );
    assert_eq!(sql_at(&pooler.url, "SHOW synchronous_commit"), "off");
}

#[test]
fn doctor_fails_where_runs_would() {
    let server = Postgres::start();
    stored_at(serving::project(), &server.url()).json("runs list");
    server.sql(&format!(
        "CREATE ROLE limited LOGIN PASSWORD '{}'; GRANT USAGE ON SCHEMA stipule TO limited;
         GRANT ALL ON ALL TABLES IN SCHEMA stipule TO limited; REVOKE INSERT ON stipule.entries FROM limited",
        PASSWORD
    ));
    let by_statement = PgBouncer::start(server.port, "statement", 2);
    let standby = server.standby();

    for (url, words) in [
        (by_statement.url.clone(), "statement pooling mode"),
        (standby.url(), "does not allow writes"),
        (
            server.url().replace("tester", "limited"),
            "INSERT on stipule.entries",
        ),
    ] {
        let project = stored_at(serving::project(), &url);
        let checkup = project.cli("doctor --json").tells(words).json();
        let store = checkup["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|check| check["kind"] == "store")
            .unwrap();
        assert_eq!(store["ok"], false, "{store}");
        project.cli("run flow --set text=hi").exits(2);
    }
}
