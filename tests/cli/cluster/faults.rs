//! Whichever part of a cluster fails, no accepted run is lost, and no write is sent twice.

use std::cell::RefCell;
use std::collections::HashSet;
use std::process::Stdio;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use indoc::indoc;
use serde_json::json;
use wiremock::ResponseTemplate;

use super::{Cluster, payment_settings};
use crate::serving::{self, ApiServer, run_path};
use crate::support::{
    Project, Running, ScriptedServer, assert_lacks, batch_input, echo, eventually, string,
};

const RUNS: usize = 24;
const OUTAGE: Duration = Duration::from_secs(3);

const WORKFLOW: &str = indoc! {"
    steps:
      a:
        skill: echo
        with:
          text: ${{ input.text }}
      pay:
        call: pay
        with: ${{ steps.a.output }}
      b:
        skill: echo
        with:
          text: ${{ input.text }}
        needs: [pay]
"};
const MODEL_CALLS_PER_RUN: usize = 2;

/// A batch that is well under way: some runs are before their write, some in it, and some after it.
struct Load {
    batch: Running,
    /// The only worker so far.
    worker: Running,
    bank: ScriptedServer,
    cluster: Cluster,
}

impl Load {
    /// Starts a worker with these options and the batch, and returns once half the runs have paid.
    fn start(worker_options: &str) -> Self {
        let bank = ScriptedServer::start(|_| {
            ResponseTemplate::new(200)
                .set_body_json(json!({}))
                .set_delay(Duration::from_millis(600))
        });
        let cluster = Cluster::new(Project::with_workflow(WORKFLOW), &payment_settings(&bank));

        let random = Mutex::new(fastrand::Rng::with_seed(1));
        cluster.client.model.answer(move |request| {
            let milliseconds = random.lock().unwrap().u64(200..2000);
            echo(request).set_delay(Duration::from_millis(milliseconds))
        });
        let texts = (0..RUNS).map(|number| format!("n{number}"));
        cluster.client.write("batch.jsonl", batch_input(texts));

        let worker = cluster.start_worker(worker_options);
        let arguments = format!("run flow --batch batch.jsonl --concurrency {RUNS}");
        let batch = cluster
            .client
            .command(&arguments)
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let batch = Running(batch);
        eventually(|| bank.requests().len() >= RUNS / 2);

        Self {
            batch,
            worker,
            bank,
            cluster,
        }
    }

    /// Waits for the batch, resolves the writes in doubt, and returns how many of those there were.
    ///
    /// Asserts that every run then has succeeded, and that no write was sent twice.
    #[track_caller]
    fn finish(&mut self) -> usize {
        let batch = RefCell::new(&mut self.batch.0);
        eventually(|| batch.borrow_mut().try_wait().unwrap().is_some());

        let client = &self.cluster.client;
        let in_doubt = client.list("runs list --status waiting");
        for run in &in_doubt {
            let id = string(&run["id"]);
            client
                .cli(&format!("runs resolve {id} pay --output {{}}"))
                .exits(0);
        }
        assert_eq!(client.list("runs list --status succeeded").len(), RUNS);

        let payments = self.bank.requests();
        let distinct_payments: HashSet<_> = payments.iter().collect();
        assert_eq!(
            distinct_payments.len(),
            payments.len(),
            "a write was sent twice"
        );
        assert!(payments.len() + in_doubt.len() >= RUNS);

        in_doubt.len()
    }

    /// Finishes the batch, and asserts that no write was in doubt and no model call was repeated.
    #[track_caller]
    fn assert_finishes_undisturbed(&mut self) {
        let writes_in_doubt = self.finish();
        assert_eq!(writes_in_doubt, 0);

        let model_calls = self.cluster.client.model.requests().len();
        assert_eq!(model_calls, MODEL_CALLS_PER_RUN * RUNS);
    }
}

#[test]
fn another_worker_takes_over_the_runs_of_a_killed_one() {
    let mut load = Load::start("");

    load.worker.signal("KILL");
    let _replacement = load.cluster.start_worker("");

    load.finish();
}

#[test]
fn a_paused_worker_that_wakes_is_fenced_off() {
    let mut load = Load::start("");
    load.worker.signal("STOP");
    let _replacement = load.cluster.start_worker("");
    load.finish();

    let count_entries = "SELECT count(*) FROM stipule.entries";
    let entries_before = load.cluster.postgres.sql(count_entries);
    let runs_before = load.cluster.client.json("runs list");

    load.worker.signal("CONT");
    load.worker.signal("TERM");
    assert_eq!(load.worker.exit_code(), 0);

    assert_eq!(load.cluster.postgres.sql(count_entries), entries_before);
    assert_eq!(load.cluster.client.json("runs list"), runs_before);
    // This checks again that no write was sent twice.
    load.finish();
}

#[test]
fn a_drained_worker_leaves_no_write_in_doubt() {
    let mut load = Load::start("--drain 0s");

    load.worker.signal("TERM");
    assert_eq!(load.worker.exit_code(), 0);
    let _replacement = load.cluster.start_worker("");

    let writes_in_doubt = load.finish();
    assert_eq!(writes_in_doubt, 0);
}

#[test]
fn a_restart_of_temporal_disturbs_no_run() {
    let mut load = Load::start("--max-runs 16");

    load.cluster.temporal.crash();
    thread::sleep(OUTAGE);
    load.cluster.temporal.resume();

    load.assert_finishes_undisturbed();
}

#[test]
fn a_restart_of_postgres_disturbs_no_run() {
    let mut load = Load::start("");

    load.cluster.postgres.crash();
    thread::sleep(OUTAGE);
    load.cluster.postgres.resume();

    load.assert_finishes_undisturbed();
}

#[test]
fn a_run_that_never_reached_temporal_is_picked_up() {
    let mut cluster = Cluster::new(serving::project(), "");
    let server = ApiServer::new(&cluster.client, "");

    cluster.temporal.crash();
    let run = server.start_run("flow", "hi");
    drop(server);
    cluster.temporal.resume();
    assert_lacks(&cluster.temporal.cli("workflow list"), "stipule-");

    let _worker = cluster.start_worker("");
    eventually(|| cluster.client.json("runs show")["status"] == "succeeded");
    assert_eq!(run_path(&cluster.client.json("runs show")), run);
}
