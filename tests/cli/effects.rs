//! Writes, approvals and policy, across processes and real kills.

use std::thread;
use std::time::Duration;

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use crate::support::{Project, assert_contains, calls, eventually, last_message, says, string};

/// The capability `pay`. It appends its key and arguments to the file `sent`, and returns only
/// once the file `slow` is gone.
const PAY_SCRIPT: &str = r#"
echo "$STIPULE_IDEMPOTENCY_KEY $(cat)" >> sent
while [ -e slow ]; do sleep 0.05; done
sleep 0.02
echo '{"paid": true}'
"#;

const ONE_PAYMENT: &str = indoc! {"
    steps:
      pay:
        call: pay
        with: {amount: 5}
    output: ${{ steps.pay.output }}
"};

fn project_with_payments(workflow: &str, policy: &str) -> Project {
    let project = Project::with_workflow(workflow);
    project.write("pay.sh", PAY_SCRIPT);
    project.configure(&formatdoc! {"
        policy: {policy}
        capabilities:
          pay:
            risk: write
            command: [sh, pay.sh]
    "});
    project
}

/// Returns the line that each call of `pay` has left.
fn payments(project: &Project) -> Vec<String> {
    project
        .read_or_empty("sent")
        .lines()
        .map(str::to_owned)
        .collect()
}

fn kill_during_the_write(project: &Project) {
    project.write("slow", "");
    let running = project.spawn("run flow");
    eventually(|| payments(project).len() == 1);
    drop(running);
    project.remove("slow");
}

/// Lets the skill use `pay`. The model makes this call, and then outputs the result as its text.
fn script_tool_call(project: &Project, name: &'static str, arguments: &'static str) {
    project.write_skill(indoc! {"
        risk: write
        required_capabilities: [pay]
    "});
    project.model.answer(move |request| {
        let message = last_message(request);
        if message["role"] == "tool" {
            says(&json!({"text": message["content"]}).to_string())
        } else {
            calls(name, arguments)
        }
    });
}

/// Creates a project whose last run was killed during its write, and now waits to be resolved.
fn project_with_write_in_doubt() -> Project {
    let project = project_with_payments(ONE_PAYMENT, "[{allow: pay}]");
    kill_during_the_write(&project);

    project
        .cli("runs resume last")
        .exits(3)
        .prints("runs resolve");
    project.cli("runs resume last").exits(3);
    assert_eq!(payments(&project).len(), 1);
    project
}

#[test]
fn a_killed_write_is_in_doubt_until_a_person_gives_its_output() {
    let project = project_with_write_in_doubt();

    project
        .cli(r#"runs resolve last pay --output {"paid":true}"#)
        .exits(0);

    assert_eq!(payments(&project).len(), 1);
}

#[test]
fn a_killed_write_is_in_doubt_until_a_person_retries_it() {
    let project = project_with_write_in_doubt();

    project.cli("runs resolve last pay --retry").exits(0);

    assert_eq!(payments(&project).len(), 2);
}

#[test]
fn a_killed_write_is_in_doubt_until_a_person_fails_it() {
    let project = project_with_write_in_doubt();

    project.cli("runs resolve last pay --fail").exits(1);

    assert_eq!(payments(&project).len(), 1);
}

#[test]
fn a_killed_idempotent_write_is_sent_again_with_its_key() {
    let project = project_with_payments(ONE_PAYMENT, "[{allow: pay}]");
    project.edit(
        "stipule.yaml",
        "risk: write",
        "risk: write\n    idempotent: true",
    );
    kill_during_the_write(&project);

    let run = project.json("runs resume last");

    assert_eq!(run["output"], json!({"paid": true}));
    let payments = payments(&project);
    assert_eq!(payments.len(), 2);
    assert_eq!(payments[0], payments[1]);
    assert!(!payments[0].starts_with(' '), "the key is empty");
}

/// Returns the command that a person would use next to bring this run to its end.
fn next_command(run: &Value) -> String {
    let wait = &run["waiting"][0];
    if wait.is_null() {
        return "runs resume last".to_owned();
    }
    match string(&wait["step"]) {
        "gate" => "approve last".to_owned(),
        step => format!(r#"runs resolve last {step} --output {{"paid":true}}"#),
    }
}

/// A run that succeeded although its processes were killed.
struct Survivor {
    output: Value,
    kills: usize,
}

/// Starts a run, and kills each command after a random time until the run has succeeded.
fn run_with_random_kills(project: &Project, seed: u64) -> Survivor {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut command = "run flow".to_owned();
    let mut kills = 0;

    for round in 0..300 {
        let mut running = project.spawn(&command);
        if round == 0 {
            eventually(|| !payments(project).is_empty());
        }
        // The time allowed grows, so that a slow machine gets through too.
        thread::sleep(Duration::from_millis(random.u64(..40 + 20 * round)));
        let is_still_running = running.0.try_wait().unwrap().is_none();
        if is_still_running {
            kills += 1;
        }
        drop(running);

        let run = project.cli("runs show last --json").json();
        if run["status"] == "succeeded" {
            let output = run["output"].clone();
            return Survivor { output, kills };
        }
        command = next_command(&run);
    }
    panic!("the run with seed {seed} did not succeed");
}

#[test]
fn kills_at_any_moment_never_repeat_a_write() {
    // The loop pays 1, 2 and 3, the agent pays 4, and the child workflow pays 5.
    let workflow = indoc! {"
        steps:
          each:
            call: pay
            for_each: [1, 2, 3]
            with:
              amount: ${{ item }}
          agent:
            skill: echo
            needs: [each]
            with: {text: go}
          gate:
            approval: Go on
            needs: [agent]
          child:
            workflow: inner
            needs: [gate]
        output:
          - ${{ steps.each.output }}
          - ${{ steps.agent.output }}
          - ${{ steps.child.output }}
    "};
    let project = project_with_payments(workflow, "[{allow: pay}]");
    project.write_workflow("inner", ONE_PAYMENT);
    script_tool_call(&project, "pay", r#"{"amount": 4}"#);
    project.cli("run flow").exits(3);
    let uninterrupted = project.json("approve last");

    let mut kills = 0;
    for seed in 0..8 {
        project.write("sent", "");

        let survivor = run_with_random_kills(&project, seed);

        assert_eq!(survivor.output, uninterrupted["output"], "seed {seed}");
        let payments = payments(&project);
        for amount in 1..=5 {
            let ending = format!(":{amount}}}");
            let times_paid = payments
                .iter()
                .filter(|line| line.ends_with(&ending))
                .count();
            assert!(times_paid <= 1, "seed {seed}: {payments:?}");
        }
        kills += survivor.kills;
    }
    assert!(kills > 0);
}

#[test]
fn only_an_approver_lets_a_call_through() {
    let policy = "[{allow: pay, approval: true, approvers: [lead]}]";
    let project = project_with_payments(ONE_PAYMENT, policy);

    project.cli("run flow").exits(3).prints("stipule approve");
    project.cli("approve last").exits(2).prints("lead");
    project.cli("reject last --as lead").exits(1);
    assert!(payments(&project).is_empty());

    project.cli("run flow").exits(3);
    project.cli("approve last --as lead").exits(0);
    assert_eq!(payments(&project).len(), 1);
}

#[test]
fn a_grant_revoked_while_waiting_is_not_used() {
    let project = project_with_payments(ONE_PAYMENT, "[{allow: pay, approval: true}]");
    project.cli("run flow").exits(3);
    project.edit("stipule.yaml", "allow: pay, approval: true", "deny: pay");

    let approval = project.cli("approve last");

    assert_ne!(approval.code, 0);
    assert!(payments(&project).is_empty());
}

#[test]
fn max_calls_holds_for_concurrent_calls() {
    let workflow = indoc! {"
        steps:
          pay:
            call: pay
            for_each: [1, 2, 3, 4]
            with:
              amount: ${{ item }}
    "};
    let project = project_with_payments(workflow, "[{allow: pay, max_calls: 2}]");

    project
        .cli("run flow")
        .exits(1)
        .prints("reached its `max_calls` limit");

    assert!(payments(&project).len() <= 2);
}

#[test]
fn a_bad_tool_call_goes_back_to_the_model_unsent() {
    let workflow = indoc! {"
        steps:
          agent:
            skill: echo
            with: {text: go}
            scope:
              pay: {account: mine}
        output: ${{ steps.agent.output }}
    "};
    let project = project_with_payments(workflow, "[{allow: pay, when: args.amount < 10}]");
    let run_with_call = |name, arguments| {
        script_tool_call(&project, name, arguments);
        project.cli("run flow").exits(0)
    };

    run_with_call("steal", "{}").prints("steal");
    run_with_call("pay", "{amount").prints("JSON");
    run_with_call("pay", r#"{"amount": 99}"#).prints("denied");
    run_with_call("pay", r#"{"amount": 1, "account": "yours"}"#).prints("account");
    assert_eq!(project.read_or_empty("sent"), "");

    run_with_call("pay", r#"{"amount": 1}"#);
    assert_contains(&payments(&project)[0], "mine");
}

#[test]
fn a_fork_repeats_writes_only_when_asked_to() {
    let project = project_with_payments(ONE_PAYMENT, "[{allow: pay}]");
    project.cli("run flow").exits(0);

    project
        .cli("runs fork last --from pay")
        .exits(2)
        .prints("--repeat-writes");
    assert_eq!(payments(&project).len(), 1);

    project
        .cli("runs fork last --from pay --repeat-writes")
        .exits(0);
    assert_eq!(payments(&project).len(), 2);
}

#[test]
fn a_variable_declared_as_text_stays_text_when_the_environment_sets_it() {
    let project = Project::with_workflow(indoc! {"
        steps:
          pay:
            call: pay
            with: {to: '500'}
    "});
    project.configure(indoc! {"
        vars:
          BLOCKED: '1'
        capabilities:
          pay: {risk: write, command: [cat]}
        policy:
          - deny: pay
            when: args.to == vars.BLOCKED
          - allow: pay
    "});

    let outcome = project.cli_with_env("run flow", &[("BLOCKED", "500")]);

    outcome.exits(1).prints("denied");
}

#[test]
fn a_rule_applies_only_to_its_principals_and_plan_names_it() {
    let policy = "[{deny: pay, principals: [intern]}, {allow: pay}]";
    let project = project_with_payments(ONE_PAYMENT, policy);
    project
        .cli("plan flow")
        .exits(0)
        .prints("may call pay (write)")
        .prints("allow pay (stipule.yaml:");

    let denied = project.cli("run flow --as intern").prints("den");
    assert_ne!(denied.code, 0);
    assert!(payments(&project).is_empty());

    project.cli("run flow --as lead").exits(0);
    assert_eq!(payments(&project).len(), 1);
}

#[test]
fn a_skill_can_require_an_approval_that_policy_does_not() {
    let workflow = indoc! {"
        steps:
          agent:
            skill: echo
            with: {text: go}
    "};
    let project = project_with_payments(workflow, "[{allow: pay}]");
    script_tool_call(&project, "pay", r#"{"amount": 1}"#);
    project.write_skill(indoc! {"
        risk: write
        required_capabilities: [pay]
        requires_approval: [pay]
    "});

    project.cli("run flow").exits(3);
    assert!(payments(&project).is_empty());

    project.cli("approve last").exits(0);
    assert_eq!(payments(&project).len(), 1);
}

#[test]
fn an_expression_is_no_approver() {
    let project = Project::with_workflow(indoc! {r#"
        steps:
          review: {approval: May I, approvers: ["${{ input.manager }}"]}
    "#});

    project.cli("check").exits(2).prints("not expressions");
}

#[test]
fn an_optional_approval_holds_the_next_step_back_only_if_it_is_rejected() {
    let project = Project::with_workflow(indoc! {"
        input_schema: {type: object, required: [amount], properties: {amount: {type: number}}}
        steps:
          review: {approval: Pay, approvers: [dana], when: input.amount > 100, on_error: continue}
          pay: {value: paid, needs: [review]}
        output: ${{ steps.pay.status }}
    "});
    project.cli("plan flow").prints("only dana may answer");

    let small = project.cli("run flow --set amount=5").exits(0).json();
    assert_eq!(small, "succeeded");

    project.cli("run flow --set amount=500").exits(3);
    project.cli("reject last").prints("--as NAME");
    let rejected = project.cli("reject last --as dana").exits(0);
    assert_eq!(rejected.prints("warning[rejected]").json(), "skipped");
}
