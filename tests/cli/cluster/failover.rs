//! A standby is promoted under running processes.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use serde_json::json;
use stipule::cluster::PostgresStore;
use stipule::engine::store::{Admitted, Entry, Lease, NewRun, StoreError};
use stipule::engine::{RunId, Status, Store, Timestamp};

use super::proxies::{MovingAddress, PgBouncer};
use super::servers::{PASSWORD, Postgres, url_at};
use super::stored_at;
use crate::serving::{self, Served, address};
use crate::support::{echo, echo_except, eventually, never};

fn url_of_both(first: &Postgres, second: &Postgres) -> String {
    format!(
        "postgres://tester:{PASSWORD}@localhost:{},localhost:{}/postgres",
        first.port, second.port
    )
}

fn catch_up(standby: &Postgres, primary: &Postgres) {
    let position = primary.sql("SELECT pg_current_wal_lsn()");
    eventually(|| standby.sql(&format!("SELECT pg_last_wal_replay_lsn() >= '{position}'")) == "t");
}

#[test]
fn a_server_with_several_hosts_follows_the_primary_and_its_runs_go_on() {
    let mut primary = Postgres::start();
    let standby = primary.synchronous_standby();
    let project = stored_at(serving::project(), &url_of_both(&standby, &primary));
    let server = Served::new(&project, "");
    let waiting = server.run("gated", "before");

    // The model answers only once the primary has gone.
    let meeting = Arc::new(Barrier::new(2));
    let models_meeting = Arc::clone(&meeting);
    project.model.answer(move |request| {
        models_meeting.wait();
        models_meeting.wait();
        echo(request)
    });
    let under_way = address(
        &server
            .post("/api/runs", serving::start("flow", "during"))
            .is(202),
    );
    meeting.wait();
    primary.crash();
    meeting.wait();
    standby.promote();

    server.reaches(&under_way, "succeeded");
    assert_eq!(project.model.count("during"), 1);
    assert_eq!(
        server
            .post(&format!("{waiting}/approve?wait=true"), json!({}))
            .is(200)["status"],
        "succeeded"
    );
}

#[test]
fn a_server_leaves_a_former_primary_that_has_become_read_only() {
    for is_pooled in [false, true] {
        let primary = Postgres::start();
        let standby = primary.standby();
        let moving = MovingAddress::to(primary.port);
        let pooler = is_pooled.then(|| PgBouncer::start(moving.port, "transaction", 3));
        let url = pooler
            .as_ref()
            .map_or_else(|| url_at(moving.port), |pooler| pooler.url.clone());
        let project = stored_at(serving::project(), &url);
        let server = Served::new(&project, "");
        server.run("flow", "before");
        // This one has only ever read, so no refused write tells it to move.
        let watcher = Served::new(&project, "");
        watcher.get("/api/runs").is(200);

        primary.set("default_transaction_read_only", "on");
        catch_up(&standby, &primary);
        standby.promote();
        moving.move_to(standby.port);

        let after = server.run("flow", "after");
        assert_eq!(watcher.get(&after).is(200)["status"], "succeeded");
        assert_eq!(
            standby.sql("SELECT count(*) FROM stipule.runs WHERE status = 'succeeded'"),
            "2"
        );
    }
}

#[test]
fn a_promotion_that_outlasts_a_lease_takes_no_run_from_its_driver() {
    let mut primary = Postgres::start();
    let standby = primary.synchronous_standby();
    let project = stored_at(serving::project(), &url_of_both(&primary, &standby));
    project.model.answer(echo_except("slow", never()));
    let driver = project.start_until("run flow --set text=slow", "slow");

    // The driver is stopped, so that another process reaches the new primary first.
    driver.signal("STOP");
    primary.crash();
    std::thread::sleep(Duration::from_secs(11));
    standby.promote();
    project.cli("run flow --set text=other").exits(0);
    assert_eq!(project.json("runs list")[1]["status"], "running");

    // It gets that time only once.
    eventually(|| project.json("runs list")[1]["status"] == "interrupted");
    project.cli("run flow --set text=other").exits(0);
    assert_eq!(project.json("runs list")[2]["status"], "interrupted");
}

#[test]
fn a_commit_that_only_the_old_primary_had_is_made_again_on_the_new_one() {
    let mut primary = Postgres::start();
    let mut standby = primary.synchronous_standby();
    let project = stored_at(serving::project(), &url_of_both(&primary, &standby));
    project.json("runs list");
    standby.crash();

    std::thread::scope(|scope| {
        let run = scope.spawn(|| project.json("run flow --set text=hi"));
        eventually(|| {
            primary.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") == "1"
        });
        primary.crash();
        standby.resume();
        standby.promote();
        assert_eq!(run.join().unwrap()["status"], "succeeded");
    });
    assert_eq!(standby.sql("SELECT count(*) FROM stipule.entries"), "2");
    assert_eq!(project.model.requests().len(), 1);
}

fn entry(events: &str, status: Status) -> Entry {
    Entry {
        events: Some(events.to_owned()),
        ..Entry::of(status)
    }
}

async fn admit(store: &PostgresStore, id: &str, status: Status) -> Lease {
    let run = NewRun {
        id: RunId(id.to_owned()),
        workflow: "flow".to_owned(),
        started_at: Timestamp(1),
        key: None,
        shadow_of: None,
        contents: [].into(),
    };
    match store.admit(run, entry("first", status)).await.unwrap() {
        Admitted::New(lease) => lease,
        known => panic!("{known:?}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_driver_gives_up_exactly_the_runs_whose_commits_an_asynchronous_standby_lacks() {
    let mut primary = Postgres::start();
    let mut standby = primary.standby();
    let store = PostgresStore::new(&url_of_both(&primary, &standby), "DATABASE_URL").unwrap();
    let whole = admit(&store, "whole", Status::Running).await;
    let cut = admit(&store, "cut", Status::Running).await;
    let ended = admit(&store, "ended", Status::Running).await;
    let waiting = admit(&store, "waiting", Status::Waiting).await.run;
    catch_up(&standby, &primary);

    standby.crash();
    store
        .append(&cut, entry("lost", Status::Running))
        .await
        .unwrap();
    store
        .append(&ended, entry("lost", Status::Succeeded))
        .await
        .unwrap();
    let forgotten = store.claim(&waiting).await.unwrap().unwrap();
    primary.crash();
    standby.resume();
    standby.promote();

    // A log with a gap would be damaged for good.
    assert!(matches!(
        store
            .append(&cut, entry("after a gap", Status::Running))
            .await,
        Err(StoreError::Fenced)
    ));
    assert_eq!(store.entries(&cut.run, 0).await.unwrap(), ["first"]);
    store
        .append(&whole, entry("second", Status::Running))
        .await
        .unwrap();
    assert_eq!(
        store.due(Timestamp::now()).await.unwrap(),
        [cut.run, ended.run]
    );

    // The new primary would give the forgotten epoch out again.
    let fresh = store.claim(&waiting).await.unwrap().unwrap();
    assert!(matches!(
        store
            .append(&forgotten, entry("stale", Status::Running))
            .await,
        Err(StoreError::Fenced)
    ));
    store
        .append(&fresh, entry("second", Status::Succeeded))
        .await
        .unwrap();
}
