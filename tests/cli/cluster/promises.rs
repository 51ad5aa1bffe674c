//! Forks, answers and live policy, on PostgreSQL alone and with Temporal's workers.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::servers::Postgres;
use super::{Cluster, STORE};
use crate::support::{Project, Running, Server, eventually};

const APPROVE_THEN_PAY: &str =
    "steps: {ok: {approval: Pay?}, pay: {call: pay, needs: [ok], with: {amount: 5}}}";

/// A project that pays a bank.
struct Shop<'a> {
    project: &'a Project,
    bank: &'a Server,
    /// The `stipule.yaml` of whoever drives the runs.
    drivers_settings: PathBuf,
}

impl Shop<'_> {
    #[track_caller]
    fn run(&self, arguments: &str, code: i32) -> String {
        self.project
            .cli(&format!("{arguments} --json"))
            .exits(code)
            .json()["id"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    fn start(&self, arguments: &str) -> Running {
        Running(self.project.command(arguments).spawn().unwrap())
    }

    fn show(&self, run: &str) -> Value {
        self.project.json(&format!("runs show {run}"))
    }

    fn payments(&self) -> usize {
        self.bank.requests().len()
    }
}

fn paid() -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(json!({"paid": true}))
}

fn settings(bank: &Server) -> String {
    format!(
        "capabilities: {{pay: {{risk: write, http: {{url: '{}'}}}}}}\npolicy: [{{allow: pay}}]",
        bank.url()
    )
}

fn on_postgres(workflow: &str, test: fn(&Shop<'_>)) {
    let server = Postgres::start();
    let bank = Server::start(|_| paid());
    let mut project = Project::with(workflow);
    project.environment.push(("DATABASE_URL", server.url()));
    project.configure(&format!("{STORE}\n{}", settings(&bank)));
    test(&Shop {
        project: &project,
        bank: &bank,
        drivers_settings: project.root().join("stipule.yaml"),
    });
}

fn with_workers(workflow: &str, test: fn(&Shop<'_>)) {
    let bank = Server::start(|_| paid());
    let cluster = Cluster::new(Project::with(workflow), &settings(&bank));
    let _workers = [cluster.worker(""), cluster.worker("")];
    test(&Shop {
        project: &cluster.client,
        bank: &bank,
        drivers_settings: cluster.workers.root().join("stipule.yaml"),
    });
}

fn a_family_pays_once(shop: &Shop<'_>) {
    shop.bank
        .answer(|_| paid().set_delay(Duration::from_millis(300)));
    let run = shop.run("run flow", 3);
    let fork = format!("runs fork {run} --from ok");
    let family = [shop.run(&fork, 3), shop.run(&fork, 3), run];

    for mut approving in family
        .each_ref()
        .map(|member| shop.start(&format!("approve {member}")))
    {
        assert!(approving.0.wait().unwrap().success());
    }
    for member in &family {
        assert_eq!(
            shop.show(member)["steps"]["pay"]["output"],
            json!({"paid": true})
        );
    }
    shop.project.cli(&fork).exits(2).tells("--repeat-writes");
    assert_eq!(shop.payments(), 1);

    let repeating = shop.run(&format!("{fork} --repeat-writes"), 3);
    shop.run(&format!("approve {repeating}"), 0);
    assert_eq!(shop.payments(), 2);
}

fn one_answer_counts_and_late_ones_say_why(shop: &Shop<'_>) {
    shop.run("run flow", 3);
    let mut outcomes = std::thread::scope(|scope| {
        let approving = [(); 4].map(|()| scope.spawn(|| shop.project.cli("approve last")));
        approving.map(|thread| thread.join().unwrap())
    });
    outcomes.sort_by_key(|outcome| outcome.code == 1);
    let [first, others @ ..] = outcomes;
    first.exits(0);
    for late in others {
        late.exits(1).tells("did not count");
    }
    assert_eq!(shop.payments(), 1);

    shop.run("run flow", 3);
    shop.project.cli("reject last --as bob");
    shop.project
        .cli("approve last")
        .exits(1)
        .tells("did not count")
        .tells("bob rejected it");

    // Whoever answers needs no capability.
    let run = shop.run("run flow", 3);
    shop.project.write(
        "stipule.yaml",
        shop.project.read("stipule.yaml").replace("pay", "payment"),
    );
    shop.project.cli("reject last");
    eventually(|| shop.show(&run)["error"]["kind"] == "rejected");
    assert_eq!(shop.payments(), 1);
}

const PAY_THRICE: &str = "steps: {pay: {call: pay, for_each: [1, 2, 3], concurrency: 1}}";

fn an_edit_of_policy_reaches_the_next_call(shop: &Shop<'_>) {
    let file = shop.drivers_settings.clone();
    let edited = std::fs::read_to_string(&file)
        .unwrap()
        .replace("[{allow: pay}]", "[]");
    shop.bank.answer(move |_| {
        std::fs::write(&file, &edited).unwrap();
        paid()
    });

    let run = shop.run("run flow", 1);
    assert_eq!(shop.show(&run)["error"]["kind"], "denied");
    assert_eq!(shop.payments(), 1);
}

#[test]
fn forks_share_their_writes_on_postgres() {
    on_postgres(APPROVE_THEN_PAY, a_family_pays_once);
}

#[test]
fn forks_share_their_writes_among_workers() {
    with_workers(APPROVE_THEN_PAY, a_family_pays_once);
}

#[test]
fn answers_count_once_on_postgres() {
    on_postgres(APPROVE_THEN_PAY, one_answer_counts_and_late_ones_say_why);
}

#[test]
fn answers_count_once_among_workers() {
    with_workers(APPROVE_THEN_PAY, one_answer_counts_and_late_ones_say_why);
}

#[test]
fn policy_is_live_on_postgres() {
    on_postgres(PAY_THRICE, an_edit_of_policy_reaches_the_next_call);
}

#[test]
fn policy_is_live_on_a_worker() {
    with_workers(PAY_THRICE, an_edit_of_policy_reaches_the_next_call);
}

#[test]
fn a_paused_driver_does_not_repeat_what_a_fork_has_paid_meanwhile() {
    let workflow = "steps:
  ok: {approval: Pay?}
  think: {skill: echo, needs: [ok], with: {text: slow}}
  pay: {call: pay, needs: [think], with: {amount: 5}}";
    on_postgres(workflow, |shop| {
        let run = shop.run("run flow", 3);
        let fork = shop.run(&format!("runs fork {run} --from ok"), 3);
        shop.project
            .model
            .answer(|request| crate::support::echo(request).set_delay(Duration::from_secs(2)));
        let mut paused = shop.project.start_until(&format!("approve {run}"), "slow");
        paused.signal("STOP");

        shop.run(&format!("approve {fork}"), 0);
        paused.signal("CONT");
        paused.0.wait().unwrap();
        assert_eq!(shop.payments(), 1);
    });
}
