//! PostgreSQL as the store, without Temporal.

use indoc::indoc;
use serde_json::{Value, json};
use stipule_cluster::PostgresStore;
use stipule_engine::event::{ExternalEvent, Subject};
use stipule_engine::store::{EventLog, Firings, NewFiring, RunLog, event_id};
use stipule_engine::{RunId, Timestamp};

use super::servers::{PASSWORD, Postgres, free_port};
use super::{STORE, stored_at};
use crate::serving::{self, ApiServer};
use crate::support::{Project, assert_lacks, echo, echo_except, eventually, no_reply, string};

stipule_conformance::store_tests!({
    let server = Postgres::start();
    let first = open(&server);
    let second = open(&server);
    (server, first, second)
});

/// The two points at which [`hang_first_commit`] can hold a commit up.
pub(super) const BEFORE_IT_IS_STORED: &str = "pg_sleep(600)";
pub(super) const AFTER_IT_IS_STORED: &str = "set_config('synchronous_commit', 'on', true)";

pub(super) const CUT_CONNECTION: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE query = 'COMMIT' AND wait_event IN ('SyncRep', 'PgSleep')";

/// A workflow whose runs take turns, and each wait for a reply.
const TICKET: &str = indoc! {"
    concurrency: {key: T-1}
    output: ${{ steps.reply.output }}
    steps:
      reply:
        wait: {event: replied, key: T-1}
        timeout: 1h
"};

pub(super) fn open(server: &Postgres) -> PostgresStore {
    PostgresStore::new(&server.url(), "DATABASE_URL").unwrap()
}

/// Returns how many sessions wait for an event of this name or type.
fn sessions_waiting_for(server: &Postgres, event: &str) -> usize {
    let count = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE '{event}' IN (wait_event, wait_event_type)"
    );
    server.sql(&count).parse().unwrap()
}

#[test]
fn a_wrong_address_password_or_certificate_is_explained() {
    let server = Postgres::start();
    let project = serving::project();
    project.configure(STORE);
    let run = |url: &str| project.cli_with_env("run flow --set text=hi", &[("DATABASE_URL", url)]);

    let url = server.url();
    let root = server.certificate().display().to_string();
    let wrong_password = url.replace(PASSWORD, &format!("{PASSWORD}x"));
    let wrong_port = url.replace(&format!(":{}", server.port), &format!(":{}", free_port()));
    let wrong_name = format!("{url}?sslrootcert={root}").replace("localhost", "127.0.0.1");
    for (wrong_url, explanation) in [
        (String::new(), "`DATABASE_URL`, which is not set"),
        (PASSWORD.to_owned(), "is not of the form"),
        (wrong_password, "password authentication failed"),
        (wrong_port, "/postgres: Connection refused"),
        (format!("{url}x"), "database \"postgresx\" does not exist"),
        (format!("{url}?sslmode=verify-full"), "sslrootcert=FILE"),
        (wrong_name, "not valid for name"),
    ] {
        let refusal = run(&wrong_url).exits(2).prints(explanation);
        assert_lacks(&refusal.stderr, PASSWORD);
    }

    let verified = format!("?sslmode=verify-full&sslrootcert={root}");
    for options in ["", "?sslmode=require", &verified] {
        run(&format!("{url}{options}")).exits(0);
    }
    assert!(!project.exists(".stipule"));

    server.sql("UPDATE stipule.format SET number = 99");
    run(&url).exits(2).prints("the store has format 99");
}

/// Returns what the commands that read the store print.
fn all_listings(project: &Project) -> Vec<Value> {
    let commands = [
        "runs list",
        "decisions",
        "decisions --skill echo",
        "skills list",
        "rollout status echo",
    ];
    commands
        .iter()
        .map(|command| project.json(command))
        .collect()
}

#[test]
fn a_copy_is_whole_and_work_goes_on_from_it() {
    let server = Postgres::start();
    let mut project = serving::project();
    project.environment.push(("DATABASE_URL", server.url()));
    let sqlite_settings = project.read("stipule.yaml");

    // The SQLite store gets releases, a rollout, feedback, and runs in three states.
    project.cli("skills publish echo").exits(0);
    project.edit("skills/echo/skill.yaml", "1.0.0", "1.0.1");
    project.cli("skills publish echo").exits(0);
    let start_rollout = "rollout start echo@1.0.1 --skip-eval --metric good";
    project.cli(start_rollout).exits(0);
    let odd_input = json!({"text": "nul \u{0} and 😀"}).to_string();
    project.pipe(&odd_input, "run flow --input -").exits(0);
    project.cli("feedback last a good=0.1").exits(0);
    let keyed_run = "run gated --set text=hi --idempotency-key k --json";
    let waiting = project.cli(keyed_run).exits(3).json();
    project.model.answer(echo_except("slow", no_reply()));
    let driver = project.start_until("run flow --set text=slow", "slow");

    project.configure(STORE);
    project
        .cli("store copy")
        .exits(2)
        .prints("is still running");
    drop(driver);

    project.write("stipule.yaml", sqlite_settings);
    let on_sqlite = all_listings(&project);
    project.configure(STORE);
    let copied = project.cli("store copy").exits(0);
    copied.prints("2 published versions and 1 rollout");
    let unindexed = "SELECT count(*) FROM stipule.runs WHERE pin_set IS NULL";
    assert_eq!(server.sql(unindexed), "0");
    assert_eq!(all_listings(&project), on_sqlite);
    let second_copy = project.cli("store copy");
    second_copy.exits(2).prints("needs an empty store");

    // The copied index keeps what the unfinished runs need.
    project.cli("runs prune --older-than 1h").exits(0);
    project.model.answer(echo);
    project.cli("runs resume last").exits(0);
    assert_eq!(project.cli(keyed_run).exits(3).json()["id"], waiting["id"]);
    let approve = format!("approve {}", string(&waiting["id"]));
    project.cli(&approve).exits(0);
    project.cli("run flow --set text=new").exits(0);
    let rollout = project.json("rollout status echo");
    assert_eq!(rollout["samples"]["candidate"], 4);
}

/// Makes the first commit that adds to a table evaluate `hang`, and names a synchronous standby
/// that does not exist.
pub(super) fn hang_first_commit(server: &Postgres, table: &str, hang: &str) {
    server.sql(&format!(
        "CREATE SEQUENCE tries;
         CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF nextval('public.tries') = 1 THEN PERFORM {hang}; END IF;
             RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER hang AFTER INSERT ON stipule.{table}
         INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hang()"
    ));
    server.sql("ALTER SYSTEM SET synchronous_commit = local");
    server.sql("ALTER SYSTEM SET synchronous_standby_names = nobody");
    server.sql("SELECT pg_reload_conf(), pg_sleep(0.5)");
}

#[test]
fn a_commit_whose_answer_is_lost_is_neither_lost_nor_made_twice() {
    for hang in [BEFORE_IT_IS_STORED, AFTER_IT_IS_STORED] {
        let server = Postgres::start();
        let project = stored_at(serving::project(), &server.url());
        project.json("runs list");
        hang_first_commit(&server, "entries", hang);

        std::thread::scope(|scope| {
            let run = scope.spawn(|| project.json("run flow --set text=hi"));
            eventually(|| server.sql(CUT_CONNECTION) == "t");
            assert_eq!(run.join().unwrap()["status"], "succeeded");
        });

        assert_eq!(server.sql("SELECT count(*) FROM stipule.entries"), "2");
        assert_eq!(project.model.requests().len(), 1);
    }
}

#[test]
fn an_event_whose_answer_is_lost_is_stored_once_and_is_no_repeat() {
    for hang in [BEFORE_IT_IS_STORED, AFTER_IT_IS_STORED] {
        let server = Postgres::start();
        let project = stored_at(Project::with_workflow(TICKET), &server.url());
        let run = project.cli("run flow --json").exits(3).json();
        hang_first_commit(&server, "events", hang);

        std::thread::scope(|scope| {
            let sent = scope.spawn(|| project.json("events send replied --key T-1 --data 7"));
            eventually(|| server.sql(CUT_CONNECTION) == "t");
            let sent = sent.join().unwrap().to_string();
            assert!(sent.contains(string(&run["id"])), "{sent}");
        });

        assert_eq!(server.sql("SELECT count(*) FROM stipule.events"), "1");
        assert_eq!(project.json("runs resume last")["output"], 7);
    }
}

#[tokio::test]
async fn a_firing_whose_answer_is_lost_is_stored_once() {
    for hang in [BEFORE_IT_IS_STORED, AFTER_IT_IS_STORED] {
        let server = Postgres::start();
        let store = open(&server);
        store.unfinished_firings("desk").await.unwrap();
        hang_first_commit(&server, "firings", hang);

        let cutter = std::thread::spawn(move || {
            eventually(|| server.sql(CUT_CONNECTION) == "t");
            server
        });
        let firing = NewFiring {
            trigger: "desk".to_owned(),
            id: "d-1".to_owned(),
            fired_at: Timestamp::now(),
            payload: json!({}),
            files: Vec::new(),
            forget_at: Timestamp::NEVER,
        };
        let added = store.add_firing(firing).await.unwrap();

        let server = cutter.join().unwrap();
        let numbers = server.sql("SELECT number FROM stipule.firings");
        assert_eq!(numbers, added.firing.number.to_string());
    }
}

/// A driver that was paused finds its timer before its watcher has found the event.
#[test]
fn a_busy_driver_reads_its_inbox_before_it_lets_a_wait_time_out() {
    let server = Postgres::start();
    let workflow = indoc! {"
        steps:
          slow: {skill: echo, with: {text: hi}}
          reply: {wait: {event: replied, key: T-1}, timeout: 4s, on_error: continue}
    "};
    let project = stored_at(Project::with_workflow(workflow), &server.url());
    project.model.answer(|_| no_reply());
    let driver = project.start_until("run flow", "hi");
    driver.signal("STOP");

    let deadline = server.sql("SELECT expires_at FROM stipule.listeners");
    let deadline = Timestamp(deadline.parse().unwrap());
    let subject = Subject {
        name: "replied".to_owned(),
        key: "T-1".to_owned(),
    };
    let event = ExternalEvent {
        id: event_id(&subject, None),
        subject,
        data: json!("in time"),
        sender: "someone".to_owned(),
        senders_id: None,
        sent_at: deadline.0 - 1,
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(open(&server).send_event(event)).unwrap();
    eventually(|| Timestamp::now() > deadline);
    driver.signal("CONT");

    eventually(|| server.sql("SELECT count(*) FROM stipule.listeners") == "0");
    let run = project.json("runs show last");
    assert_eq!(run["steps"]["reply"]["output"], "in time");
}

#[tokio::test]
async fn crossing_writes_do_not_deadlock() {
    let server = Postgres::start();
    stipule_conformance::races::crossing_writes_all_go_through(open(&server), open(&server)).await;

    assert_no_deadlock(&server);
}

/// A deadlock is retried, so only the server's own count shows it.
pub(super) fn assert_no_deadlock(server: &Postgres) {
    // A session reports its counts when it ends, at the latest.
    server.sql(
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
         WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()",
    );
    assert_eq!(
        server.sql("SELECT sum(deadlocks) FROM pg_stat_database"),
        "0"
    );
}

#[test]
fn a_copy_has_the_listeners_the_queues_and_the_events() {
    let server = Postgres::start();
    let project = Project::with_workflow(TICKET);
    let send = "events send replied --key T-1 --data";
    project.cli(&format!("{send} 0 --id old")).exits(0);
    let first = project.cli("run flow --json").exits(3).json();
    let second = project.cli("run flow --json").exits(3).json();
    assert_eq!(second["status"], "queued");

    let project = stored_at(project, &server.url());
    project.cli("store copy").exits(0);
    project.cli(&format!("{send} 0 --id old")).exits(0);
    project.cli(&format!("{send} 1")).exits(0);
    project.cli(&format!("{send} 2")).exits(0);

    for (run, output) in [(first, 1), (second, 2)] {
        let resume = format!("runs resume {}", string(&run["id"]));
        assert_eq!(project.json(&resume)["output"], output);
    }
}

#[test]
fn a_pruned_event_is_gone_from_the_tables_files() {
    let server = Postgres::start();
    let project = stored_at(Project::with_workflow(TICKET), &server.url());
    project.cli("run flow").exits(3);
    for key in ["T-1", "dana@example.com"] {
        let send = format!("events send replied --key {key} --data");
        project
            .cli_with_arg(&send, r#""dana@example.com""#)
            .exits(0);
    }
    project.cli("runs resume last").exits(0);
    server.sql("ANALYZE");
    assert!(server.tables_contain("dana@example.com"));

    assert_eq!(project.json("runs prune --older-than 0s")["runs"], 1);
    assert!(!server.tables_contain("dana@example.com"));
}

#[test]
fn a_claim_that_waits_for_a_new_process_does_not_take_it_for_dead() {
    let server = Postgres::start();
    let project = stored_at(serving::project(), &server.url());
    let waiting = project
        .cli("run gated --set text=hi --json")
        .exits(3)
        .json();
    let run = RunId(string(&waiting["id"]).to_owned());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let first = open(&server);
    let second = open(&server);
    let claim = |store: &PostgresStore| runtime.block_on(store.claim(&run)).unwrap();

    let lock_runs = "DO $$ BEGIN
            PERFORM FROM stipule.runs FOR UPDATE;
            PERFORM pg_sleep(60);
        EXCEPTION WHEN query_canceled THEN END $$";
    let unlock_runs =
        "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";

    // Both claims begin while a third session has the run locked, so neither has seen the other's
    // row in `drivers`.
    let leases = std::thread::scope(|scope| {
        scope.spawn(|| server.sql(lock_runs));
        eventually(|| sessions_waiting_for(&server, "PgSleep") == 1);
        let first_claim = scope.spawn(|| claim(&first));
        let second_claim = scope.spawn(|| claim(&second));
        eventually(|| sessions_waiting_for(&server, "Lock") == 2);
        server.sql(unlock_runs);
        [first_claim.join().unwrap(), second_claim.join().unwrap()]
    });

    assert_eq!(leases.iter().flatten().count(), 1);
}

#[test]
fn pruned_text_is_gone_from_the_tables_files() {
    let server = Postgres::start();
    let mut project = serving::project();
    project.environment.push(("DATABASE_URL", server.url()));
    project.configure(&format!("{STORE}\nskills: {{echo: {{cache: 1h}}}}"));
    let served = ApiServer::new(&project, "");
    for number in 0..5 {
        served.run("flow", &format!("dana@example.com {number}"));
    }
    project.cli("run gated --set text=staying").exits(3);
    // The planner's statistics now have samples of the text too.
    server.sql("ANALYZE");
    assert!(server.tables_contain("dana@example.com"));

    // A transaction that began earlier can still see the runs, and a rewrite would keep them for
    // it.
    let slow_reader = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_sleep(2); COMMIT";
    std::thread::scope(|scope| {
        scope.spawn(|| server.sql(slow_reader));
        eventually(|| sessions_waiting_for(&server, "PgSleep") == 1);
        assert_eq!(project.json("runs prune --older-than 0s")["runs"], 5);
    });

    assert!(!server.tables_contain("dana@example.com"));
    assert!(server.tables_contain("staying"));
    served.run("flow", "afterwards");
}

#[test]
fn a_prune_that_outlasts_a_lease_takes_no_run_from_its_driver() {
    let server = Postgres::start();
    let project = stored_at(serving::project(), &server.url());
    project.model.answer(echo_except("slow", no_reply()));
    let driver = project.start_until("run flow --set text=slow", "slow");

    // The rewrite takes 11 s. The driver is stopped meanwhile, so that only the prune can keep its
    // lease alive.
    server.sql(
        "CREATE SEQUENCE tries;
         CREATE FUNCTION delay() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
             IF nextval('public.tries') = 1 THEN PERFORM pg_sleep(11); END IF;
         END $$;
         CREATE EVENT TRIGGER delay ON ddl_command_end WHEN TAG IN ('ALTER TABLE')
         EXECUTE FUNCTION delay()",
    );
    driver.signal("STOP");
    project.cli("runs prune --older-than 0s").exits(0);

    assert_eq!(project.json("runs list")[0]["status"], "running");
}
