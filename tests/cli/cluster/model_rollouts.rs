//! Rolling out a model on PostgreSQL, while workers drive the runs.

use serde_json::json;

use super::Cluster;
use crate::model_rollouts::{
    FLOW, GATED, cheap_gets, last_model, more_models, requests_to, send_traffic,
};
use crate::support::{Project, eventually, says, string};

/// Starts a cluster with the published skill `echo`. The model `cheap` needs `CHEAP_KEY`.
fn cluster(workflow: &str) -> Cluster {
    let cluster = Cluster::new(Project::with_workflow(workflow), "");
    let models = more_models(&cluster.client);
    let models = models.replace("model: small", "model: small, api_key_env: CHEAP_KEY");
    for machine in [&cluster.client, &cluster.workers] {
        machine.edit("stipule.yaml", "models:\n", &format!("models:\n{models}"));
    }
    cluster.client.cli("skills publish echo").exits(0);
    cluster
}

fn give_key_to_workers(cluster: &mut Cluster) {
    cluster
        .workers
        .environment
        .push(("CHEAP_KEY", "key".to_owned()));
}

#[test]
fn workers_roll_a_worse_model_back_once_they_have_its_key() {
    let mut cluster = cluster(FLOW);
    cluster.client.model.answer(cheap_gets(says("no JSON")));
    let start = "rollout start echo --model cheap --skip-eval --stages shadow,50 --min-samples 2";
    cluster.client.cli(start).exits(0);

    let mut worker = cluster.start_worker("");
    send_traffic(&cluster.client, 0..5);
    let status = cluster.client.json("rollout status echo");
    assert_eq!(status["samples"], json!({"stable": 0, "candidate": 0}));
    assert_eq!(requests_to(&cluster.client, "small"), 0);
    worker.signal("TERM");
    worker.exit_code();

    give_key_to_workers(&mut cluster);
    let _worker = cluster.start_worker("");
    let client = &cluster.client;
    send_traffic(client, 5..7);
    eventually(|| client.json("rollout status echo")["stage"] == 50.0);
    let mut next = 7;
    while client.json("rollout status echo")["state"] != "rolled_back" {
        assert!(next < 120, "the model was not rolled back");
        send_traffic(client, next..next + 10);
        next += 10;
    }

    let before = requests_to(client, "small");
    send_traffic(client, next..next + 10);
    assert_eq!(requests_to(client, "small"), before);
}

#[test]
fn a_worker_stops_using_a_promoted_model_when_it_is_rolled_back() {
    let mut cluster = cluster(GATED);
    give_key_to_workers(&mut cluster);
    let _worker = cluster.start_worker("");
    let client = &cluster.client;
    client.cli("rollout promote echo --model cheap").exits(0);

    let run = client.cli("run flow --json").exits(3).json();
    assert_eq!(requests_to(client, "small"), 1);

    client.cli("rollout rollback echo").exits(0);
    client
        .cli(&format!("approve {}", string(&run["id"])))
        .exits(0);
    assert_eq!(last_model(client), "default");
    assert_eq!(requests_to(client, "small"), 1);
}
