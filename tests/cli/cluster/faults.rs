//! Whatever fails, no accepted run is lost, and no write is sent twice.

use std::collections::HashSet;

use std::time::Duration;

use serde_json::json;
use wiremock::ResponseTemplate;

use super::Cluster;
use crate::serving::{self, Served, address};
use crate::support::{Project, Running, Server, echo, eventually};

const RUNS: usize = 24;

const FLOW: &str = "steps:
  a: {skill: echo, with: {text: '${{ input.text }}'}}
  pay: {call: pay, with: '${{ steps.a.output }}'}
  b: {skill: echo, with: {text: '${{ input.text }}'}, needs: [pay]}";

/// A batch that is well under way, with some runs before their write, some in it, and some after.
struct Load {
    batch: Running,
    first: Running,
    bank: Server,
    cluster: Cluster,
}

impl Load {
    fn start(options: &str) -> Self {
        let bank = Server::start(|_| {
            ResponseTemplate::new(200)
                .set_body_json(json!({}))
                .set_delay(Duration::from_millis(600))
        });
        let pay = format!(
            "capabilities: {{pay: {{risk: write, http: {{url: '{}'}}}}}}\npolicy: [{{allow: pay}}]",
            bank.url()
        );
        let cluster = Cluster::new(Project::with(FLOW), &pay);
        let times = std::sync::Mutex::new(fastrand::Rng::with_seed(1));
        cluster.client.model.answer(move |request| {
            echo(request).set_delay(Duration::from_millis(times.lock().unwrap().u64(200..2000)))
        });
        cluster.client.write(
            "batch.jsonl",
            (0..RUNS)
                .map(|n| format!("{{\"text\": \"n{n}\"}}\n"))
                .collect::<String>(),
        );
        let (first, batch) = (
            cluster.worker(options),
            cluster
                .client
                .command(&format!(
                    "run flow --batch batch.jsonl --concurrency {RUNS}"
                ))
                .stdout(std::process::Stdio::null())
                .spawn(),
        );
        eventually(|| bank.requests().len() >= RUNS / 2);
        Self {
            batch: Running(batch.unwrap()),
            first,
            bank,
            cluster,
        }
    }

    /// Gives how many writes a person has had to resolve.
    fn finish(&mut self) -> usize {
        let (client, batch) = (
            &self.cluster.client,
            std::cell::RefCell::new(&mut self.batch.0),
        );
        eventually(|| batch.borrow_mut().try_wait().unwrap().is_some());
        let in_doubt = client.json("runs list --status waiting");
        for id in in_doubt
            .as_array()
            .unwrap()
            .iter()
            .map(|run| run["id"].as_str().unwrap())
        {
            client
                .cli(&format!("runs resolve {id} pay --output {{}}"))
                .exits(0);
        }
        assert_eq!(
            client
                .json("runs list --status succeeded")
                .as_array()
                .unwrap()
                .len(),
            RUNS
        );
        let (paid, resolved) = (self.bank.requests(), in_doubt.as_array().unwrap().len());
        assert_eq!(
            paid.iter().collect::<HashSet<_>>().len(),
            paid.len(),
            "a write was sent twice"
        );
        assert!(paid.len() + resolved >= RUNS);
        resolved
    }
}

#[test]
fn a_killed_workers_runs_move_on() {
    let mut load = Load::start("");
    load.first.signal("KILL");
    let _second = load.cluster.worker("");
    load.finish();
}

#[test]
fn a_paused_worker_that_wakes_is_fenced_off() {
    let mut load = Load::start("");
    load.first.signal("STOP");
    let _second = load.cluster.worker("");
    load.finish();
    let state = |it: &Cluster| {
        (
            it.postgres.sql("SELECT count(*) FROM stipule.entries"),
            it.client.json("runs list"),
        )
    };
    let before = state(&load.cluster);
    load.first.signal("CONT");
    load.first.signal("TERM");
    assert!(load.first.0.wait().unwrap().success());
    assert_eq!(state(&load.cluster), before);
    load.finish();
}

#[test]
fn a_drained_worker_leaves_no_write_in_doubt() {
    let mut load = Load::start("--drain 0s");
    load.first.signal("TERM");
    assert!(load.first.0.wait().unwrap().success());
    let _second = load.cluster.worker("");
    assert_eq!(load.finish(), 0);
}

#[test]
fn a_restart_of_temporal_disturbs_no_run() {
    let mut load = Load::start("--max-runs 16");
    load.cluster.temporal.crash();
    std::thread::sleep(Duration::from_secs(3));
    load.cluster.temporal.resume();
    assert_eq!(
        (load.finish(), load.cluster.client.model.requests().len()),
        (0, 2 * RUNS)
    );
}

#[test]
fn a_restart_of_postgres_disturbs_no_run() {
    let mut load = Load::start("");
    load.cluster.postgres.crash();
    std::thread::sleep(Duration::from_secs(3));
    load.cluster.postgres.resume();
    assert_eq!(
        (load.finish(), load.cluster.client.model.requests().len()),
        (0, 2 * RUNS)
    );
}

#[test]
fn a_run_that_temporal_was_never_told_of_is_picked_up() {
    let mut cluster = Cluster::new(serving::project(), "");
    let server = Served::new(&cluster.client, "");
    cluster.temporal.crash();
    let run = address(
        &server
            .post("/api/runs", serving::start("flow", "hi"))
            .is(202),
    );
    drop(server);
    cluster.temporal.resume();
    assert!(!cluster.temporal.ask("workflow list").contains("stipule-"));
    let _worker = cluster.worker("");
    eventually(|| cluster.client.json("runs show")["status"] == "succeeded");
    assert_eq!(address(&cluster.client.json("runs show")), run);
}
