//! Events, timers and queues on PostgreSQL, with and without Temporal.

use indoc::indoc;

use super::servers::Postgres;
use super::{Cluster, stored_at};
use crate::support::{Project, eventually};
use crate::waking::{AWAIT_REPLY, events, queues, races, run_until, show};

fn project_on(postgres: &Postgres) -> Project {
    stored_at(Project::with_workflow(AWAIT_REPLY), &postgres.url())
}

#[test]
fn events_and_queues_work_on_postgres() {
    let postgres = Postgres::start();
    let project = project_on(&postgres);
    queues::run_batch_in_order(&project);
    events::deliver_events(&project);
    queues::take_turns(&project);
    queues::reject_when_busy(&project);
}

#[test]
fn an_event_that_races_a_timeout_has_one_outcome() {
    let postgres = Postgres::start();
    races::race_events_with_timeouts(&project_on(&postgres));
}

#[test]
fn runs_of_one_key_never_overlap() {
    let postgres = Postgres::start();
    races::queue_through_crashes(&project_on(&postgres));
}

#[test]
fn events_and_queues_work_through_workers() {
    let cluster = Cluster::new(Project::with_workflow(AWAIT_REPLY), "");
    let _workers = [cluster.start_worker(""), cluster.start_worker("")];
    queues::run_batch_in_order(&cluster.client);
    events::deliver_events(&cluster.client);
    queues::take_turns(&cluster.client);
    queues::reject_when_busy(&cluster.client);
}

#[test]
fn a_worker_wakes_runs_for_their_deadlines_and_turns() {
    let project = Project::with_workflow(indoc! {"
        concurrency: {key: all}
        steps:
          reply:
            wait: {event: replied, key: '${{ input.text }}'}
            timeout: 5s
            on_error: continue
          pause: {sleep: 1s, when: steps.reply.status == 'failed'}
    "});
    let cluster = Cluster::new(project, "");
    let client = &cluster.client;
    let worker = cluster.start_worker("");
    let first = run_until(client, "a", "waiting");
    let second = run_until(client, "b", "queued");
    client.cli("events send replied --key b").exits(0);

    drop(worker);
    let _worker = cluster.start_worker("");
    eventually(|| show(client, &second)["status"] == "succeeded");
    assert_eq!(
        show(client, &first)["steps"]["pause"]["status"],
        "succeeded"
    );
    assert_eq!(show(client, &second)["steps"]["pause"]["status"], "skipped");

    client.write_workflow("flow", "steps: {pause: {sleep: 1s}}");
    client.cli("run flow").exits(0);
}
