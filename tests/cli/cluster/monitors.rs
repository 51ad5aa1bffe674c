//! Monitors and shadows on PostgreSQL and on Temporal's workers, through a crash.

use super::servers::Postgres;
use super::{Cluster, stored_at};
use crate::follow_ups::{
    assert_paid_once_more, crash_during_follow_ups, hang_follow_ups, has_judged_pair,
    prepare_judged_shadows, wait_until_both_hang,
};
use crate::monitors::{last_feedback, write_monitors};
use crate::support::{ECHO_INPUT, Project, eventually};

#[test]
fn a_later_command_finishes_what_a_crash_has_cut_short() {
    let postgres = Postgres::start();
    let project = stored_at(Project::with_workflow(ECHO_INPUT), &postgres.url());
    crash_during_follow_ups(&project);

    // A process counts as dead only once it has been silent for a while.
    eventually(|| {
        project.cli("run other").exits(0);
        std::thread::sleep(std::time::Duration::from_millis(500));
        has_judged_pair(&project)
    });

    assert_paid_once_more(&project.model);
}

#[test]
fn workers_without_project_files_score_decisions_and_take_over_from_a_dead_one() {
    let cluster = Cluster::new(Project::with_workflow(ECHO_INPUT), "");
    let client = &cluster.client;
    prepare_judged_shadows(client);
    hang_follow_ups(&client.model);
    let first = cluster.start_worker("");

    client.cli("run flow --set text=hi").exits(0);
    wait_until_both_hang(&client.model);
    drop(first);
    let _others = [cluster.start_worker(""), cluster.start_worker("")];

    eventually(|| {
        std::thread::sleep(std::time::Duration::from_millis(500));
        has_judged_pair(client)
    });
    assert_paid_once_more(&client.model);

    write_monitors(client, "right: {assert: output.text == 'hi'}");
    client.cli("run flow --set text=hi").exits(0);
    assert_eq!(last_feedback(client)[0]["value"], 1.0);
}
