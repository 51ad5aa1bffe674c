//! Forks, answers and live policy, both on PostgreSQL alone and with Temporal's workers.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use indoc::indoc;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::servers::Postgres;
use super::{Cluster, STORE, payment_settings};
use crate::support::{Project, ScriptedServer, echo, eventually, race, string};

const APPROVE_THEN_PAY: &str = indoc! {"
    steps:
      ok:
        approval: Pay?
      pay:
        call: pay
        needs: [ok]
        with: {amount: 5}
"};

const PAY_THREE_TIMES: &str = indoc! {"
    steps:
      pay:
        call: pay
        for_each: [1, 2, 3]
        concurrency: 1
"};

/// A project that pays a bank.
struct Shop<'a> {
    project: &'a Project,
    bank: &'a ScriptedServer,
    /// The `stipule.yaml` of the machine that drives the runs.
    drivers_settings: PathBuf,
}

impl Shop<'_> {
    /// Runs a command, asserts its exit status, and returns the ID of its run.
    #[track_caller]
    fn run_id(&self, arguments: &str, expected_exit: i32) -> String {
        let outcome = self.project.cli(&format!("{arguments} --json"));
        let run = outcome.exits(expected_exit).json();
        string(&run["id"]).to_owned()
    }

    /// Runs a command whose run then waits for approval, and returns the ID of that run.
    #[track_caller]
    fn waiting_run(&self, arguments: &str) -> String {
        self.run_id(arguments, 3)
    }

    #[track_caller]
    fn approve(&self, run: &str) {
        self.run_id(&format!("approve {run}"), 0);
    }

    fn show(&self, run: &str) -> Value {
        self.project.json(&format!("runs show {run}"))
    }

    fn count_payments(&self) -> usize {
        self.bank.requests().len()
    }
}

fn paid() -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(json!({"paid": true}))
}

/// Runs a scenario in a project whose own commands drive its runs.
fn on_postgres(workflow: &str, scenario: fn(&Shop<'_>)) {
    let postgres = Postgres::start();
    let bank = ScriptedServer::start(|_| paid());
    let mut project = Project::with_workflow(workflow);
    project.environment.push(("DATABASE_URL", postgres.url()));
    project.configure(&format!("{STORE}\n{}", payment_settings(&bank)));

    scenario(&Shop {
        project: &project,
        bank: &bank,
        drivers_settings: project.root().join("stipule.yaml"),
    });
}

/// Runs a scenario in a project whose runs are driven by two workers.
fn with_workers(workflow: &str, scenario: fn(&Shop<'_>)) {
    let bank = ScriptedServer::start(|_| paid());
    let cluster = Cluster::new(Project::with_workflow(workflow), &payment_settings(&bank));
    let _workers = [cluster.start_worker(""), cluster.start_worker("")];

    scenario(&Shop {
        project: &cluster.client,
        bank: &bank,
        drivers_settings: cluster.workers.root().join("stipule.yaml"),
    });
}

fn a_run_and_its_forks_pay_once(shop: &Shop<'_>) {
    shop.bank
        .answer(|_| paid().set_delay(Duration::from_millis(300)));
    let original = shop.waiting_run("run flow");
    let fork = format!("runs fork {original} --from ok");
    let runs = [shop.waiting_run(&fork), shop.waiting_run(&fork), original];

    // All three are approved at once.
    let mut approvals = Vec::new();
    for run in &runs {
        approvals.push(shop.project.spawn(&format!("approve {run}")));
    }
    for mut approval in approvals {
        assert_eq!(approval.exit_code(), 0);
    }
    for run in &runs {
        assert_eq!(
            shop.show(run)["steps"]["pay"]["output"],
            json!({"paid": true})
        );
    }

    // From now on, a fork has to ask for paying again.
    shop.project.cli(&fork).exits(2).prints("--repeat-writes");
    assert_eq!(shop.count_payments(), 1);

    let repeating = shop.waiting_run(&format!("{fork} --repeat-writes"));
    shop.approve(&repeating);
    assert_eq!(shop.count_payments(), 2);
}

#[test]
fn forks_share_their_writes_on_postgres() {
    on_postgres(APPROVE_THEN_PAY, a_run_and_its_forks_pay_once);
}

#[test]
fn forks_share_their_writes_among_workers() {
    with_workers(APPROVE_THEN_PAY, a_run_and_its_forks_pay_once);
}

fn one_answer_counts_and_late_ones_say_why(shop: &Shop<'_>) {
    let project = shop.project;

    // Of four approvals at once, exactly one counts.
    shop.waiting_run("run flow");
    let mut outcomes = race(4, || project.cli("approve last"));
    outcomes.sort_by_key(|outcome| outcome.code);
    let winner = outcomes.remove(0);
    winner.exits(0);
    for late in outcomes {
        late.exits(1).prints("was ignored");
    }
    assert_eq!(shop.count_payments(), 1);

    // A late answer names the one that has counted.
    shop.waiting_run("run flow");
    project.cli("reject last --as bob");
    project
        .cli("approve last")
        .exits(1)
        .prints("was ignored")
        .prints("bob rejected it");

    // Whoever answers does not need the run's capabilities.
    let run = shop.waiting_run("run flow");
    project.edit("stipule.yaml", "pay", "payment");
    project.cli("reject last");
    eventually(|| shop.show(&run)["error"]["kind"] == "rejected");
    assert_eq!(shop.count_payments(), 1);
}

#[test]
fn answers_count_once_on_postgres() {
    on_postgres(APPROVE_THEN_PAY, one_answer_counts_and_late_ones_say_why);
}

#[test]
fn answers_count_once_among_workers() {
    with_workers(APPROVE_THEN_PAY, one_answer_counts_and_late_ones_say_why);
}

fn an_edit_of_policy_reaches_the_next_call(shop: &Shop<'_>) {
    // The grant is revoked during the first payment.
    let path = shop.drivers_settings.clone();
    let without_grant = fs::read_to_string(&path)
        .unwrap()
        .replace("- allow: pay", "[]");
    shop.bank.answer(move |_| {
        fs::write(&path, &without_grant).unwrap();
        paid()
    });

    let run = shop.run_id("run flow", 1);

    assert_eq!(shop.show(&run)["error"]["kind"], "denied");
    assert_eq!(shop.count_payments(), 1);
}

#[test]
fn policy_is_live_on_postgres() {
    on_postgres(PAY_THREE_TIMES, an_edit_of_policy_reaches_the_next_call);
}

#[test]
fn policy_is_live_on_a_worker() {
    with_workers(PAY_THREE_TIMES, an_edit_of_policy_reaches_the_next_call);
}

#[test]
fn a_paused_driver_does_not_repeat_what_a_fork_has_paid_meanwhile() {
    let workflow = indoc! {"
        steps:
          ok:
            approval: Pay?
          think:
            skill: echo
            needs: [ok]
            with: {text: slow}
          pay:
            call: pay
            needs: [think]
            with: {amount: 5}
    "};

    on_postgres(workflow, |shop| {
        let project = shop.project;
        let original = shop.waiting_run("run flow");
        let fork = shop.waiting_run(&format!("runs fork {original} --from ok"));
        project
            .model
            .answer(|request| echo(request).set_delay(Duration::from_secs(2)));

        let mut driver = project.start_until(&format!("approve {original}"), "slow");
        driver.signal("STOP");
        shop.approve(&fork);
        driver.signal("CONT");
        driver.0.wait().unwrap();

        assert_eq!(shop.count_payments(), 1);
    });
}
