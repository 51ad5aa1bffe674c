//! Webhooks and notices on PostgreSQL, and with Temporal's workers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use wiremock::ResponseTemplate;

use super::servers::Postgres;
use super::{Cluster, STORE};
use crate::serving::{ApiServer, send};
use crate::support::{CONSTANT, ECHO_INPUT, Project, eventually, pluck, race};
use crate::webhooks::notices::{
    ALL_KINDS, GATED, assert_rollbacks_are_announced, distinct_ids, notify_settings, receiver,
    wait_for, wait_until_delivered,
};
use crate::webhooks::signing::Hook;
use crate::webhooks::{SECRET, project_with_secrets, trigger_settings};

fn project_on(postgres: &Postgres, workflow: &str, settings: &str) -> Project {
    let mut project = project_with_secrets(workflow);
    project.environment.push(("DATABASE_URL", postgres.url()));
    project.configure(&format!("{STORE}\n{settings}"));
    project
}

#[test]
fn two_servers_start_one_run_for_a_delivery_and_announce_it_once() {
    let postgres = Postgres::start();
    let receiver = receiver(200);
    let settings = trigger_settings() + &notify_settings(ALL_KINDS, &[&receiver]);
    let project = project_on(&postgres, CONSTANT, &settings);
    let servers = [ApiServer::new(&project, ""), ApiServer::new(&project, "")];

    for number in 0..10 {
        // PostgreSQL's text cannot hold a NUL.
        let body = format!(r#"{{"id": "evt\u0000{number}"}}"#);
        let hook = Hook::new("stripe", "", body);
        let turn = AtomicUsize::new(0);
        race(4, || {
            let server = &servers[turn.fetch_add(1, Ordering::Relaxed) % 2];
            hook.send(server).expect_status(200);
        });
    }
    wait_for(&receiver, 10);
    wait_until_delivered(&project);

    assert_eq!(
        pluck(&project.list("runs list"), "/status"),
        ["succeeded"; 10]
    );
    assert_eq!(receiver.requests().len(), 10);
    assert_eq!(distinct_ids(&receiver).len(), 10);
    assert!(!postgres.tables_contain(SECRET));
}

#[test]
fn a_delivery_that_cannot_be_stored_is_not_accepted() {
    let mut postgres = Postgres::start();
    let project = project_on(&postgres, CONSTANT, &trigger_settings());
    let server = ApiServer::new(&project, "");
    let hook = Hook::new("standard", "msg_1", "{}");

    postgres.crash();
    let request = hook.request(&server).timeout(Duration::from_secs(120));
    send(request).expect_status(503);

    postgres.resume();
    eventually(|| hook.send(&server).status == 200);
    eventually(|| project.list("runs list").len() == 1);
}

#[test]
fn rollbacks_are_announced() {
    let postgres = Postgres::start();
    let receiver = receiver(200);
    let project = project_on(
        &postgres,
        ECHO_INPUT,
        &notify_settings("rollback", &[&receiver]),
    );

    assert_rollbacks_are_announced(&project, &receiver);
}

#[test]
fn the_notice_of_a_killed_worker_is_sent_by_the_next() {
    let receiver = receiver(500);
    let settings = trigger_settings() + &notify_settings(ALL_KINDS, &[&receiver]);
    let workflow = GATED.replace("input.text", "input.body.text");
    let mut cluster = Cluster::new(project_with_secrets(&workflow), &settings);
    cluster.workers.environment.push(("OUT", SECRET.to_owned()));
    let server = ApiServer::new(&cluster.client, "");
    let hook = Hook::new("github", "d", r#"{"text": "Dana"}"#);
    let receipt = hook.send(&server).expect_status(200);
    drop(server);

    let worker = cluster.start_worker("");
    wait_for(&receiver, 1);
    drop(worker);
    receiver.answer(|_| ResponseTemplate::new(200));
    let _worker = cluster.start_worker("");
    wait_until_delivered(&cluster.client);

    let notice = wait_for(&receiver, 2).remove(1);
    assert_eq!(notice["type"], "approval");
    assert_eq!(notice["data"]["run"], receipt["run"]);
    assert_eq!(distinct_ids(&receiver).len(), 1);
}
