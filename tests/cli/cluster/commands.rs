//! Every command works as on one machine, while workers drive the runs.

use serde_json::json;

use super::Cluster;
use super::servers::free_port;
use crate::serving::{self, Served, address};
use crate::support::{echo, echo_except, eventually, never, says};

#[test]
fn runs_are_started_answered_retried_forked_and_cancelled_from_another_machine() {
    let cluster = Cluster::new(serving::project(), "");
    let (client, _worker) = (&cluster.client, cluster.worker(""));
    let run = client
        .cli("run gated --set text=confidential --json")
        .exits(3)
        .json();
    assert_eq!(
        cluster.workers.json("approve last")["output"],
        json!({"text": "confidential"})
    );
    assert_eq!(
        client.json("why")["decisions"][0]["skill"]["version"],
        "1.0.0"
    );
    let history = cluster.temporal.ask(&format!(
        "workflow show --detailed -w stipule-{}",
        run["id"].as_str().unwrap()
    ));
    assert!(
        history.contains(&format!("input[0]: {}", run["id"].as_str().unwrap()))
            && !history.contains("confidential"),
        "{history}"
    );

    client.model.answer(|_| says("no"));
    client
        .cli("run flow --set text=hi --idempotency-key k")
        .exits(1);
    client.cli("runs resume last").exits(1);
    client.model.answer(echo);
    client
        .cli("run flow --set text=hi --idempotency-key k")
        .exits(0);
    assert_eq!(
        client.json("runs fork last --from a")["output"],
        json!({"text": "hi"})
    );

    client.model.answer(echo_except("slow", never()));
    let mut waiter = client.start_until("run flow --set text=slow", "slow");
    client.cli("runs cancel last").exits(1).tells("cancelled");
    assert_eq!(waiter.0.wait().unwrap().code(), Some(1));
    assert_eq!(client.json("runs list").as_array().unwrap().len(), 4);
    cluster.workers.cli("doctor").tells("Temporal at");
}

#[test]
fn a_timeout_is_temporals_timer_and_an_answer_cuts_it_short() {
    let cluster = Cluster::new(serving::project(), "");
    let (client, _worker) = (&cluster.client, cluster.worker(""));
    client.write(
        "workflows/flow.yaml",
        "steps: {a: {approval: 'Go?', timeout: 1h}, b: {approval: 'Sure?', timeout: 3s, needs: [a]}}",
    );
    let run = client.cli("run flow --json").exits(3).json();
    eventually(|| {
        cluster
            .temporal
            .ask(&format!(
                "workflow show -w stipule-{}",
                run["id"].as_str().unwrap()
            ))
            .contains("TimerStarted")
    });
    client.cli("approve last").exits(3);
    eventually(|| client.json("runs show")["error"]["kind"] == "timeout");
    eventually(|| !cluster.temporal.ask("workflow list").contains("Running"));
}

#[test]
fn the_server_accepts_runs_before_any_worker_and_a_rollout_rolls_itself_back() {
    let cluster = Cluster::new(serving::project(), "");
    let client = &cluster.client;
    client.cli("skills publish echo").exits(0);
    client.write(
        "skills/echo/skill.yaml",
        client
            .read("skills/echo/skill.yaml")
            .replace("1.0.0", "1.0.1"),
    );
    client.write("skills/echo/instructions.md", "Get it wrong.");
    client.cli("skills publish echo").exits(0);
    client.model.answer(echo_except("wrong", says("no")));
    let server = Served::new(client, "");
    let run = address(
        &server
            .post("/api/runs", serving::start("gated", "hi"))
            .is(202),
    );
    assert!(client.model.requests().is_empty());
    let _workers = [(); 2].map(|()| cluster.worker(""));
    server.reaches(&run, "waiting");
    assert_eq!(
        server
            .post(&format!("{run}/approve?wait=true"), json!({}))
            .is(200)["status"],
        "succeeded"
    );
    assert!(
        server
            .get(&format!("{run}/events"))
            .text
            .contains(r#""answered""#)
    );

    cluster
        .workers
        .cli("rollout start echo@1.0.1 --skip-eval")
        .exits(0);
    client
        .pipe(&"{\"text\": \"hi\"}\n".repeat(40), "run flow --batch -")
        .exits(0);
    eventually(|| server.get("/api/rollouts/echo").is(200)["state"] == "rolled_back");
}

#[test]
fn a_wrong_temporal_is_explained_and_nothing_is_stored() {
    let cluster = Cluster::new(serving::project(), "");
    let (client, address) = (&cluster.client, format!("'{}'", cluster.temporal.address()));
    let config = client.read("stipule.yaml");
    let unused = format!("127.0.0.1:{}", free_port());
    let refused = format!("cannot use Temporal at {unused}: Connection refused");
    for (wrong, words) in [
        (format!("'{unused}'"), refused.as_str()),
        (
            format!("{address}, namespace: nonesuch"),
            "nonesuch is not found",
        ),
        (format!("{address}, tls: true"), "cannot use Temporal"),
        (
            format!("{address}, api_key_env: ABSENT"),
            "`ABSENT`, which is not set",
        ),
        (
            "'https://temporal.example'".to_owned(),
            "an address is `HOST:PORT`",
        ),
    ] {
        client.write("stipule.yaml", config.replace(&address, &wrong));
        for command in ["run flow --set text=hi", "worker", "serve --port 0"] {
            client.cli(command).exits(2).tells(words);
        }
    }
    assert_eq!(cluster.workers.json("runs list"), json!([]));
}

#[test]
fn an_answer_counts_from_when_it_is_given_though_no_worker_is_up() {
    let cluster = Cluster::new(serving::project(), "");
    let (client, worker) = (&cluster.client, cluster.worker(""));
    client.write(
        "workflows/flow.yaml",
        "steps: {a: {approval: 'Go?', timeout: 8s}}",
    );
    let server = Served::new(client, "");
    let run = server.run("flow", "");
    drop(worker);
    server.post(&format!("{run}/approve"), json!({})).is(202);
    client.cli("reject last").exits(1).tells("did not count");
    std::thread::sleep(std::time::Duration::from_secs(8));
    let _worker = cluster.worker("");
    server.reaches(&run, "succeeded");
}
