//! PostgreSQL as the store, without Temporal.

use serde_json::json;
use stipule::cluster::PostgresStore;
use stipule::engine::{RunId, Store};

use super::servers::{PASSWORD, Postgres, free_port};
use super::{STORE, stored_at};
use crate::serving;
use crate::support::{echo_except, eventually, finish, never};

stipule_conformance::store_tests!({
    let server = Postgres::start();
    let [first, second] =
        [(); 2].map(|()| PostgresStore::new(&server.url(), "DATABASE_URL").unwrap());
    (server, first, second)
});

#[test]
fn a_wrong_address_password_or_certificate_is_explained() {
    let (project, server) = (serving::project(), Postgres::start());
    project.configure(STORE);
    let run = |url: &str| {
        finish(
            project
                .command("run flow --set text=hi")
                .env("DATABASE_URL", url),
            "",
        )
    };
    let (url, root) = (server.url(), server.certificate().display().to_string());
    for (wrong, words) in [
        (String::new(), "`DATABASE_URL`, which is not set"),
        (PASSWORD.to_owned(), "is not of the form"),
        (
            url.replace(PASSWORD, &format!("{PASSWORD}x")),
            "password authentication failed",
        ),
        (
            url.replace(&format!(":{}", server.port), &format!(":{}", free_port())),
            "/postgres: Connection refused",
        ),
        (format!("{url}x"), "database \"postgresx\" does not exist"),
        (format!("{url}?sslmode=verify-full"), "sslrootcert=FILE"),
        (
            format!("{url}?sslrootcert={root}").replace("localhost", "127.0.0.1"),
            "not valid for name",
        ),
    ] {
        assert!(!run(&wrong).exits(2).tells(words).err.contains(PASSWORD));
    }
    for right in [
        "",
        "?sslmode=require",
        &format!("?sslmode=verify-full&sslrootcert={root}"),
    ] {
        run(&format!("{url}{right}")).exits(0);
    }
    assert!(!project.root().join(".stipule").exists());
    server.sql("UPDATE stipule.format SET number = 99");
    run(&url).exits(2).tells("the store has format 99");
}

#[test]
fn a_copy_is_whole_and_work_goes_on_from_it() {
    let (mut project, server) = (serving::project(), Postgres::start());
    project.environment.push(("DATABASE_URL", server.url()));
    project.cli("skills publish echo").exits(0);
    project.write(
        "skills/echo/skill.yaml",
        project
            .read("skills/echo/skill.yaml")
            .replace("1.0.0", "1.0.1"),
    );
    project.cli("skills publish echo").exits(0);
    project
        .cli("rollout start echo@1.0.1 --skip-eval --metric good")
        .exits(0);
    project
        .pipe(
            &json!({"text": "nul \u{0} and 😀"}).to_string(),
            "run flow --input -",
        )
        .exits(0);
    project.cli("feedback last a good=0.1").exits(0);
    let waiting = project
        .cli("run gated --set text=hi --idempotency-key k --json")
        .exits(3)
        .json()["id"]
        .take();
    project.model.answer(echo_except("slow", never()));
    let (driver, on_sqlite) = (
        project.start_until("run flow --set text=slow", "slow"),
        project.read("stipule.yaml"),
    );
    project.configure(STORE);
    project.cli("store copy").exits(2).tells("is under way");
    drop(driver);
    let all = || {
        [
            "runs list",
            "decisions",
            "skills list",
            "rollout status echo",
        ]
        .map(|command| project.json(command))
    };
    project.write("stipule.yaml", on_sqlite);
    let before = all();
    project.configure(STORE);
    project
        .cli("store copy")
        .exits(0)
        .tells("2 published versions and 1 rollout");
    assert_eq!(all(), before);
    project
        .cli("store copy")
        .exits(2)
        .tells("only into an empty store");

    project.model.answer(crate::support::echo);
    project.cli("runs resume last").exits(0);
    assert_eq!(
        project
            .cli("run gated --set text=hi --idempotency-key k --json")
            .exits(3)
            .json()["id"],
        waiting
    );
    project
        .cli(&format!("approve {}", waiting.as_str().unwrap()))
        .exits(0);
    project.cli("run flow --set text=new").exits(0);
    assert_eq!(
        project.json("rollout status echo")["samples"]["candidate"],
        4
    );
}

#[test]
fn a_commit_whose_answer_is_lost_is_neither_lost_nor_made_twice() {
    for is_stored in [false, true] {
        let (mut project, server) = (serving::project(), Postgres::start());
        project.environment.push(("DATABASE_URL", server.url()));
        project.configure(STORE);
        project.json("runs list");
        // The first commit hangs: before it is stored, in a trigger; or after, for a standby that
        // does not exist.
        let hang = if is_stored {
            "set_config('synchronous_commit', 'on', true)"
        } else {
            "pg_sleep(600)"
        };
        server.sql(&format!(
            "CREATE SEQUENCE tries; CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF nextval('public.tries') = 1 THEN PERFORM {hang}; END IF; RETURN NULL; END $$;
             CREATE CONSTRAINT TRIGGER hang AFTER INSERT ON stipule.entries INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hang()"
        ));
        for setting in [
            "synchronous_commit = local",
            "synchronous_standby_names = nobody",
        ] {
            server.sql(&format!("ALTER SYSTEM SET {setting}"));
        }
        server.sql("SELECT pg_reload_conf(), pg_sleep(0.5)");
        std::thread::scope(|scope| {
            let run = scope.spawn(|| project.json("run flow --set text=hi"));
            let cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query = 'COMMIT' AND wait_event IN ('SyncRep', 'PgSleep')";
            eventually(|| server.sql(cut) == "t");
            assert_eq!(run.join().unwrap()["status"], "succeeded");
        });
        assert_eq!(
            (
                server.sql("SELECT count(*) FROM stipule.entries"),
                project.model.requests().len()
            ),
            ("2".to_owned(), 1)
        );
    }
}

#[test]
fn a_claim_that_waits_for_a_new_process_does_not_take_it_for_dead() {
    let server = Postgres::start();
    let project = stored_at(serving::project(), &server.url());
    let run = RunId(
        project
            .cli("run gated --set text=hi --json")
            .exits(3)
            .json()["id"]
            .as_str()
            .unwrap()
            .to_owned(),
    );
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let rivals = [(); 2].map(|()| PostgresStore::new(&server.url(), "DATABASE_URL").unwrap());
    let waiting_for = |event: &str| {
        server.sql(&format!(
            "SELECT count(*) FROM pg_stat_activity WHERE '{event}' IN (wait_event, wait_event_type)"
        ))
    };
    let lock = "DO $$ BEGIN PERFORM FROM stipule.runs FOR UPDATE; PERFORM pg_sleep(60);
        EXCEPTION WHEN query_canceled THEN END $$";

    // Both claims begin while a third session has the run locked, so neither has seen the other's
    // row in `drivers`.
    std::thread::scope(|scope| {
        scope.spawn(|| server.sql(lock));
        eventually(|| waiting_for("PgSleep") == "1");
        let claims = rivals
            .each_ref()
            .map(|store| scope.spawn(|| runtime.block_on(store.claim(&run)).unwrap()));
        eventually(|| waiting_for("Lock") == "2");
        server.sql(
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'",
        );

        let leases = claims.map(|claim| claim.join().unwrap());
        assert_eq!(leases.iter().flatten().count(), 1);
    });
}

#[test]
fn pruned_text_is_gone_from_the_tables_files() {
    let server = Postgres::start();
    let mut project = serving::project();
    project.environment.push(("DATABASE_URL", server.url()));
    project.configure(&format!("{STORE}\nskills: {{echo: {{cache: 1h}}}}"));
    let served = serving::Served::new(&project, "");
    for number in 0..5 {
        served.run("flow", &format!("dana@example.com {number}"));
    }
    project.cli("run gated --set text=staying").exits(3);
    // The planner's statistics now have samples of the text too.
    server.sql("ANALYZE");
    assert!(server.tables_hold("dana@example.com"));

    // A transaction that began earlier can still see the runs, and a rewrite would keep them for
    // it.
    std::thread::scope(|scope| {
        scope.spawn(|| {
            server.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_sleep(2); COMMIT")
        });
        eventually(|| {
            server.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1"
        });
        assert_eq!(project.json("runs prune --older-than 0s")["runs"], 5);
    });
    assert!(!server.tables_hold("dana@example.com"));
    assert!(server.tables_hold("staying"));
    served.run("flow", "afterwards");
}

#[test]
fn a_prune_that_outlasts_a_lease_takes_no_run_from_its_driver() {
    let server = Postgres::start();
    let mut project = serving::project();
    project.environment.push(("DATABASE_URL", server.url()));
    project.configure(STORE);
    project.model.answer(echo_except("slow", never()));
    let driver = project.start_until("run flow --set text=slow", "slow");

    // The rewrite takes 11 s. The driver is stopped meanwhile, so that only the prune can keep its
    // lease alive.
    server.sql(
        "CREATE FUNCTION dawdle() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
         IF nextval('public.tries') = 1 THEN PERFORM pg_sleep(11); END IF; END $$; CREATE SEQUENCE tries;
         CREATE EVENT TRIGGER dawdle ON ddl_command_end WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION dawdle()",
    );
    driver.signal("STOP");
    project.cli("runs prune --older-than 0s").exits(0);
    assert_eq!(project.json("runs list")[0]["status"], "running");
}
