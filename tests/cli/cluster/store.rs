//! PostgreSQL as the store, without Temporal.

use serde_json::json;
use stipule::cluster::PostgresStore;

use super::STORE;
use super::servers::{PASSWORD, Postgres};
use crate::serving;
use crate::support::{echo_except, eventually, finish, never};

stipule_conformance::store_tests!({
    let server = Postgres::start();
    let [first, second] = [(); 2].map(|()| PostgresStore::new(&server.url(), "DATABASE_URL").unwrap());
    (server, first, second)
});

#[test]
fn a_wrong_address_password_or_certificate_is_explained() {
    let (project, server) = (serving::project(), Postgres::start());
    project.configure(STORE);
    let run = |url: &str| finish(project.command("run flow --set text=hi").env("DATABASE_URL", url), "");
    let (url, root) = (server.url(), server.certificate().display().to_string());
    for (wrong, words) in [
        (String::new(), "`DATABASE_URL`, which is not set"),
        (PASSWORD.to_owned(), "is not of the form"),
        (url.replace(PASSWORD, &format!("{PASSWORD}x")), "password authentication failed"),
        (url.replace(&format!(":{}", server.port), ":1"), "at localhost:1/postgres: Connection refused"),
        (format!("{url}x"), "database \"postgresx\" does not exist"),
        (format!("{url}?sslmode=verify-full"), "sslrootcert=FILE"),
        (format!("{url}?sslrootcert={root}").replace("localhost", "127.0.0.1"), "not valid for name"),
    ] {
        assert!(!run(&wrong).exits(2).tells(words).err.contains(PASSWORD));
    }
    for right in ["", "?sslmode=require", &format!("?sslmode=verify-full&sslrootcert={root}")] {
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
    project.write("skills/echo/skill.yaml", project.read("skills/echo/skill.yaml").replace("1.0.0", "1.0.1"));
    project.cli("skills publish echo").exits(0);
    project.cli("rollout start echo@1.0.1 --skip-eval --metric good").exits(0);
    project.pipe(&json!({"text": "nul \u{0} and 😀"}).to_string(), "run flow --input -").exits(0);
    project.cli("feedback last a good=0.1").exits(0);
    let waiting = project.cli("run gated --set text=hi --idempotency-key k --json").exits(3).json()["id"].take();
    project.model.answer(echo_except("slow", never()));
    let (driver, on_sqlite) = (project.start_until("run flow --set text=slow", "slow"), project.read("stipule.yaml"));
    project.configure(STORE);
    project.cli("store copy").exits(2).tells("is under way");
    drop(driver);
    let all = || ["runs list", "decisions", "skills list", "rollout status echo"].map(|command| project.json(command));
    project.write("stipule.yaml", on_sqlite);
    let before = all();
    project.configure(STORE);
    project.cli("store copy").exits(0).tells("2 published versions and 1 rollout");
    assert_eq!(all(), before);
    project.cli("store copy").exits(2).tells("only into an empty store");

    project.model.answer(crate::support::echo);
    project.cli("runs resume last").exits(0);
    assert_eq!(project.cli("run gated --set text=hi --idempotency-key k --json").exits(3).json()["id"], waiting);
    project.cli(&format!("approve {}", waiting.as_str().unwrap())).exits(0);
    project.cli("run flow --set text=new").exits(0);
    assert_eq!(project.json("rollout status echo")["samples"]["candidate"], 4);
}

#[test]
fn a_commit_whose_answer_is_lost_is_neither_lost_nor_made_twice() {
    for is_stored in [false, true] {
        let (mut project, server) = (serving::project(), Postgres::start());
        project.environment.push(("DATABASE_URL", server.url()));
        project.configure(STORE);
        project.json("runs list");
        // The first commit hangs: before it is stored, in a trigger; or after, for a standby that does not exist.
        let hang = if is_stored { "set_config('synchronous_commit', 'on', true)" } else { "pg_sleep(600)" };
        server.sql(&format!(
            "CREATE SEQUENCE tries; CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF nextval('public.tries') = 1 THEN PERFORM {hang}; END IF; RETURN NULL; END $$;
             CREATE CONSTRAINT TRIGGER hang AFTER INSERT ON stipule.entries INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hang()"
        ));
        for setting in ["synchronous_commit = local", "synchronous_standby_names = nobody"] {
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
            (server.sql("SELECT count(*) FROM stipule.entries"), project.model.requests().len()),
            ("2".to_owned(), 1)
        );
    }
}
