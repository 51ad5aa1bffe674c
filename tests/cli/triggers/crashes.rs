//! Two servers that are killed again and again start exactly one run for each firing.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use indoc::indoc;
use serde_json::json;

use super::{TAKE_TEXT, delivery, firings, firings_in, project, set_triggers};
use crate::serving::ApiServer;
use crate::support::{Project, eventually, pluck, string};

const COUNT: usize = 60;
const TRIGGERS: &str = indoc! {"
    desk: {WEBHOOK, workflow: flow, with: {text: '${{ trigger.id }}'}}
    scans: {folder: {path: inbox, settle: 0s}, workflow: flow, with: {text: '${{ trigger.path }}'}}
    tick: {schedule: '* * * * * *', workflow: flow, with: {text: '${{ trigger.time }}'}}
"};

#[test]
fn each_firing_starts_one_run_although_two_servers_are_killed() {
    each_firing_starts_one_run(&project(TAKE_TEXT));
}

/// Fires all three kinds of trigger in a project that has [`TAKE_TEXT`], while its servers die.
pub(crate) fn each_firing_starts_one_run(project: &Project) {
    set_triggers(project, TRIGGERS);
    let servers = [(); 2].map(|()| Mutex::new(ApiServer::new(project, "")));

    thread::scope(|scope| {
        let sender = scope.spawn(|| send_all(project, &servers));
        let mut random = fastrand::Rng::with_seed(21);
        let mut kills = 0;
        while kills < 12 || !sender.is_finished() {
            thread::sleep(Duration::from_millis(random.u64(50..600)));
            let server = &servers[kills % 2];
            server.lock().unwrap().process.signal("KILL");
            let successor = ApiServer::new(project, "");
            *server.lock().unwrap() = successor;
            kills += 1;
        }
    });

    eventually(|| firings_in(project, "scans", "started").len() == COUNT);
    eventually(|| !firings_in(project, "tick", "started").is_empty());
    drop(servers);

    // The schedule now stands still, and one more server finishes what the others have left.
    set_triggers(project, &TRIGGERS.replace("* * * * * *", "0 0 29 2 *"));
    let server = ApiServer::new(project, "");
    let runs = || project.list("runs list --limit 1000");
    eventually(|| pluck(&server.list("/api/triggers"), "/pending") == [0, 0, 0]);
    eventually(|| runs().iter().all(|run| run["status"] == "succeeded"));

    let mut expected = Vec::new();
    for number in 0..COUNT {
        expected.push(format!("delivery-{number}"));
        expected.push(format!("{number}.txt"));
    }
    for firing in firings_in(project, "tick", "started") {
        expected.push(string(&firing["id"]).to_owned());
    }
    let mut outputs = Vec::new();
    for run in runs() {
        let run = server.get(&format!("/api/runs/{}", string(&run["id"])));
        outputs.push(string(&run.expect_status(200)["output"]).to_owned());
    }
    expected.sort();
    outputs.sort();
    assert_eq!(outputs, expected);

    let mut linked = BTreeSet::new();
    for name in ["desk", "scans", "tick"] {
        for firing in firings(project, name) {
            assert_ne!(firing["state"], "failed", "{firing}");
            linked.extend(firing["run"].as_str().map(str::to_owned));
        }
    }
    assert_eq!(linked.len(), expected.len());
}

/// Adds the files, and posts each delivery to both servers until one of them has accepted it.
fn send_all(project: &Project, servers: &[Mutex<ApiServer>; 2]) {
    for number in 0..COUNT {
        project.write(&format!("inbox/{number}.txt"), format!("file {number}"));

        let id = format!("delivery-{number}");
        let is_accepted_by = |server: &Mutex<ApiServer>| {
            let request = delivery(&server.lock().unwrap(), "desk", &id, &json!({}));
            request
                .send()
                .is_ok_and(|reply| reply.status().is_success())
        };
        eventually(|| {
            thread::scope(|scope| {
                let other = scope.spawn(|| is_accepted_by(&servers[1]));
                let is_accepted = is_accepted_by(&servers[0]);
                other.join().unwrap() || is_accepted
            })
        });
        thread::sleep(Duration::from_millis(50));
    }
}
