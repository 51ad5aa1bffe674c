//! A standby is promoted while processes are using the store.

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use stipule_cluster::PostgresStore;
use stipule_engine::store::{Admitted, Entry, Lease, NewRun, RunLog, StoreError};
use stipule_engine::{RunId, Status, Timestamp};

use super::proxies::{MovingAddress, PgBouncer};
use super::servers::{PASSWORD, Postgres, url_at};
use super::stored_at;
use crate::serving::{self, ApiServer};
use crate::support::{echo, echo_except, eventually, no_reply};

const LONGER_THAN_A_LEASE: Duration = Duration::from_secs(11);

/// Returns a URL that lists two servers, in this order.
fn url_of_both(first: &Postgres, second: &Postgres) -> String {
    let hosts = format!("localhost:{},localhost:{}", first.port, second.port);
    format!("postgres://tester:{PASSWORD}@{hosts}/postgres")
}

/// Waits until a standby has replayed all that its primary has written so far.
fn wait_for_replication(primary: &Postgres, standby: &Postgres) {
    let position = primary.sql("SELECT pg_current_wal_lsn()");
    let has_caught_up = format!("SELECT pg_last_wal_replay_lsn() >= '{position}'");
    eventually(|| standby.sql(&has_caught_up) == "t");
}

#[test]
fn a_server_with_several_hosts_follows_the_primary_and_its_runs_continue() {
    let mut primary = Postgres::start();
    let standby = primary.synchronous_standby();
    let project = stored_at(serving::project(), &url_of_both(&standby, &primary));
    let server = ApiServer::new(&project, "");
    let waiting = server.run("gated", "before");

    // The model is asked before the primary crashes, and answers after that.
    let model_asked = Arc::new(Barrier::new(2));
    let primary_crashed = Arc::new(Barrier::new(2));
    project.model.answer({
        let model_asked = Arc::clone(&model_asked);
        let primary_crashed = Arc::clone(&primary_crashed);
        move |request| {
            model_asked.wait();
            primary_crashed.wait();
            echo(request)
        }
    });
    let running = server.start_run("flow", "during");
    model_asked.wait();
    primary.crash();
    primary_crashed.wait();
    standby.promote();

    server.wait_for_status(&running, "succeeded");
    assert_eq!(project.model.count("during"), 1);
    assert_eq!(server.approve(&waiting)["status"], "succeeded");
}

/// Asserts that servers which connect to `url` follow `address` from a primary that has become
/// read-only to its promoted standby.
#[track_caller]
fn assert_servers_follow_a_switchover(primary: &Postgres, address: &MovingAddress, url: &str) {
    let standby = primary.standby();
    let project = stored_at(serving::project(), url);
    let writer = ApiServer::new(&project, "");
    writer.run("flow", "before");
    // This server has only ever read, so no refused write tells it to move.
    let reader = ApiServer::new(&project, "");
    reader.get("/api/runs").expect_status(200);

    primary.set("default_transaction_read_only", "on");
    wait_for_replication(primary, &standby);
    standby.promote();
    address.move_to(standby.port);

    let run = writer.run("flow", "after");
    assert_eq!(reader.get(&run).expect_status(200)["status"], "succeeded");
    let succeeded = standby.sql("SELECT count(*) FROM stipule.runs WHERE status = 'succeeded'");
    assert_eq!(succeeded, "2");
}

#[test]
fn a_server_leaves_a_former_primary_that_has_become_read_only() {
    let primary = Postgres::start();
    let address = MovingAddress::to(primary.port);

    assert_servers_follow_a_switchover(&primary, &address, &url_at(address.port));
}

#[test]
fn a_server_behind_pgbouncer_leaves_a_former_primary_that_has_become_read_only() {
    let primary = Postgres::start();
    let address = MovingAddress::to(primary.port);
    let pooler = PgBouncer::start(address.port, "transaction", 3);

    assert_servers_follow_a_switchover(&primary, &address, &pooler.url);
}

#[test]
fn a_promotion_that_outlasts_a_lease_takes_no_run_from_its_driver() {
    let mut primary = Postgres::start();
    let standby = primary.synchronous_standby();
    let project = stored_at(serving::project(), &url_of_both(&primary, &standby));
    project.model.answer(echo_except("slow", no_reply()));
    let driver = project.start_until("run flow --set text=slow", "slow");
    let status_of_slow_run = || {
        let oldest = project.list("runs list").pop().unwrap();
        oldest["status"].clone()
    };

    // The driver is stopped, so that another process reaches the new primary first.
    driver.signal("STOP");
    primary.crash();
    thread::sleep(LONGER_THAN_A_LEASE);
    standby.promote();
    project.cli("run flow --set text=other").exits(0);
    assert_eq!(status_of_slow_run(), "running");

    // The driver gets that extra time only once.
    eventually(|| status_of_slow_run() == "interrupted");
    project.cli("run flow --set text=other").exits(0);
    assert_eq!(status_of_slow_run(), "interrupted");
}

#[test]
fn a_commit_that_only_the_old_primary_had_is_made_again_on_the_new_one() {
    let mut primary = Postgres::start();
    let mut standby = primary.synchronous_standby();
    let project = stored_at(serving::project(), &url_of_both(&primary, &standby));
    // The first use creates the tables.
    project.json("runs list");
    standby.crash();

    let run = thread::scope(|scope| {
        let command = scope.spawn(|| project.json("run flow --set text=hi"));
        let waiting_commits = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        eventually(|| primary.sql(waiting_commits) == "1");

        primary.crash();
        standby.resume();
        standby.promote();
        command.join().unwrap()
    });

    assert_eq!(run["status"], "succeeded");
    assert_eq!(standby.sql("SELECT count(*) FROM stipule.entries"), "2");
    assert_eq!(project.model.requests().len(), 1);
}

fn entry(events: &str, status: Status) -> Entry {
    Entry {
        events: Some(events.to_owned()),
        ..Entry::of(status)
    }
}

/// Stores a new run whose only entry is `first`, and returns its lease.
async fn admit(store: &PostgresStore, id: &str, status: Status) -> Lease {
    let run = NewRun::new(RunId(id.to_owned()), "flow".to_owned(), Timestamp(1));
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
    wait_for_replication(&primary, &standby);

    // The standby misses two entries and a claim, and is then promoted.
    standby.crash();
    store
        .append(&cut, entry("lost", Status::Running))
        .await
        .unwrap();
    store
        .append(&ended, entry("lost", Status::Succeeded))
        .await
        .unwrap();
    let lost_lease = store.claim(&waiting).await.unwrap().unwrap();
    primary.crash();
    standby.resume();
    standby.promote();

    // A log with a gap would be damaged for good.
    let after_gap = store
        .append(&cut, entry("after a gap", Status::Running))
        .await;
    assert!(matches!(after_gap, Err(StoreError::Fenced)));
    assert_eq!(store.entries(&cut.run, 0).await.unwrap(), ["first"]);

    // The run that has lost nothing continues, and the other two are due for a new driver.
    store
        .append(&whole, entry("second", Status::Running))
        .await
        .unwrap();
    let due = store.due(Timestamp::now()).await.unwrap();
    assert_eq!(due, [cut.run, ended.run]);

    // The new primary would give out the epoch of the lost lease again.
    let new_lease = store.claim(&waiting).await.unwrap().unwrap();
    let stale = store
        .append(&lost_lease, entry("stale", Status::Running))
        .await;
    assert!(matches!(stale, Err(StoreError::Fenced)));
    store
        .append(&new_lease, entry("second", Status::Succeeded))
        .await
        .unwrap();
}
