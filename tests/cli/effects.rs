//! Writes, approvals and policy, across processes and real kills.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Project, Running, calls, eventually, finish, says};

/// Notes each call and its key in `sent`, and answers only once `slow` is gone.
const PAY: &str = r#"
echo "$STIPULE_IDEMPOTENCY_KEY $(cat)" >> sent
while [ -e slow ]; do sleep 0.05; done
sleep 0.02
echo '{"paid": true}'
"#;
const ONE_PAYMENT: &str =
    "steps:\n  pay: {call: pay, with: {amount: 5}}\noutput: ${{ steps.pay.output }}";

fn paying(workflow: &str, options: &str, policy: &str) -> Project {
    let project = Project::with(workflow);
    project.write("pay.sh", PAY);
    configure(&project, options, policy);
    project
}

fn configure(project: &Project, options: &str, policy: &str) {
    let capability = format!("{{risk: write, command: [sh, pay.sh], {options}}}");
    project.configure(&format!(
        "capabilities:\n  pay: {capability}\npolicy: [{policy}]"
    ));
}

fn sent(project: &Project) -> Vec<String> {
    fs::read_to_string(project.root().join("sent"))
        .unwrap_or_default()
        .lines()
        .map(str::to_owned)
        .collect()
}

fn kill_during_the_write(project: &Project) {
    project.write("slow", "");
    let running = Running(project.command("run flow").spawn().unwrap());
    eventually(|| sent(project).len() == 1);
    drop(running);
    fs::remove_file(project.root().join("slow")).unwrap();
}

/// The model makes this call, then gives what it was told as its text.
fn use_tool(project: &Project, name: &'static str, arguments: &'static str) {
    project.skill("risk: write\nrequired_capabilities: [pay]");
    project.model.answer(move |request| {
        match request["messages"].as_array().unwrap().last().unwrap() {
            last if last["role"] == "tool" => says(&json!({"text": last["content"]}).to_string()),
            _ => calls(name, arguments),
        }
    });
}

#[test]
fn a_killed_write_is_in_doubt_until_a_person_says() {
    for (answer, code, sends) in [
        (r#"--output {"paid":true}"#, 0, 1),
        ("--retry", 0, 2),
        ("--fail", 1, 1),
    ] {
        let project = paying(ONE_PAYMENT, "", "{allow: pay}");
        kill_during_the_write(&project);
        project
            .cli("runs resume last")
            .exits(3)
            .tells("runs resolve");
        project.cli("runs resume last").exits(3);
        assert_eq!(sent(&project).len(), 1);
        project
            .cli(&format!("runs resolve last pay {answer}"))
            .exits(code);
        assert_eq!(sent(&project).len(), sends, "{answer}");
    }
}

#[test]
fn a_killed_idempotent_write_goes_again_with_its_key() {
    let project = paying(ONE_PAYMENT, "idempotent: true", "{allow: pay}");
    kill_during_the_write(&project);
    assert_eq!(
        project.json("runs resume last")["output"],
        json!({"paid": true})
    );
    let sent = sent(&project);
    assert!(
        sent.len() == 2 && sent[0] == sent[1] && !sent[0].starts_with(' '),
        "{sent:?}"
    );
}

#[test]
fn kills_at_any_moment_never_repeat_a_write() {
    let project = paying(
        "steps:
  each: {call: pay, for_each: [1, 2, 3], with: {amount: '${{ item }}'}}
  agent: {skill: echo, needs: [each], with: {text: go}}
  gate: {approval: Go on, needs: [agent]}
  child: {workflow: inner, needs: [gate]}
output: ['${{ steps.each.output }}', '${{ steps.agent.output }}', '${{ steps.child.output }}']",
        "",
        "{allow: pay}",
    );
    project.write("workflows/inner.yaml", ONE_PAYMENT);
    use_tool(&project, "pay", r#"{"amount": 4}"#);
    let next_command = |run: &Value| match &run["waiting"][0] {
        Value::Null => "runs resume last".to_owned(),
        waiting if waiting["step"] == "gate" => "approve last".to_owned(),
        waiting => format!(
            r#"runs resolve last {} --output {{"paid":true}}"#,
            waiting["step"].as_str().unwrap()
        ),
    };
    project.cli("run flow").exits(3);
    let uninterrupted = project.json("approve last")["output"].clone();
    let mut kills = 0;
    for seed in 0..8 {
        let (mut random, mut command) = (fastrand::Rng::with_seed(seed), "run flow".to_owned());
        project.write("sent", "");
        let output = (0..300).find_map(|round| {
            let mut running = Running(project.command(&command).spawn().unwrap());
            if round == 0 {
                eventually(|| !sent(&project).is_empty());
            }
            // The time allowed grows, so that a slow machine gets through too.
            std::thread::sleep(std::time::Duration::from_millis(
                random.u64(..40 + 20 * round),
            ));
            kills += usize::from(running.0.try_wait().unwrap().is_none());
            drop(running);
            let run = project.cli("runs show last --json").json();
            command = next_command(&run);
            (run["status"] == "succeeded").then(|| run["output"].clone())
        });
        assert_eq!(output.as_ref(), Some(&uninterrupted), "seed {seed}");
        for amount in 1..=5 {
            let times = sent(&project)
                .iter()
                .filter(|line| line.ends_with(&format!(":{amount}}}")))
                .count();
            assert!(times <= 1, "seed {seed}: {:?}", sent(&project));
        }
    }
    assert!(kills > 0);
}

#[test]
fn only_an_approver_lets_a_call_through() {
    let project = paying(
        ONE_PAYMENT,
        "",
        "{allow: pay, approval: true, approvers: [lead]}",
    );
    project.cli("run flow").exits(3).tells("stipule approve");
    project.cli("approve last").exits(2).tells("lead");
    project.cli("reject last --as lead").exits(1);
    assert!(sent(&project).is_empty());
    project.cli("run flow").exits(3);
    project.cli("approve last --as lead").exits(0);
    assert_eq!(sent(&project).len(), 1);
}

#[test]
fn a_grant_revoked_while_waiting_is_not_used() {
    let project = paying(ONE_PAYMENT, "", "{allow: pay, approval: true}");
    project.cli("run flow").exits(3);
    configure(&project, "", "{deny: pay}");
    assert_ne!(project.cli("approve last").code, 0);
    assert!(sent(&project).is_empty());
}

#[test]
fn max_calls_holds_for_calls_side_by_side() {
    let workflow =
        "steps:\n  pay: {call: pay, for_each: [1, 2, 3, 4], with: {amount: '${{ item }}'}}";
    let project = paying(workflow, "", "{allow: pay, max_calls: 2}");
    project.cli("run flow").exits(1).tells("is used up");
    assert!(sent(&project).len() <= 2);
}

#[test]
fn a_bad_tool_call_goes_back_to_the_model_unsent() {
    let workflow = "steps:\n  agent: {skill: echo, with: {text: go}, scope: {pay: {account: mine}}}\n\
                    output: ${{ steps.agent.output }}";
    let project = paying(workflow, "", "{allow: pay, when: args.amount < 10}");
    for (name, arguments, told) in [
        ("steal", "{}", "steal"),
        ("pay", "{amount", "JSON"),
        ("pay", r#"{"amount": 99}"#, "denied"),
        ("pay", r#"{"amount": 1, "account": "yours"}"#, "account"),
    ] {
        use_tool(&project, name, arguments);
        project.cli("run flow").exits(0).tells(told);
        assert!(sent(&project).is_empty(), "{arguments}");
    }
    use_tool(&project, "pay", r#"{"amount": 1}"#);
    project.cli("run flow").exits(0);
    assert!(sent(&project)[0].contains("mine"));
}

#[test]
fn a_fork_repeats_writes_only_when_told() {
    let project = paying(ONE_PAYMENT, "", "{allow: pay}");
    project.cli("run flow").exits(0);
    project
        .cli("runs fork last --from pay")
        .exits(2)
        .tells("--repeat-writes");
    assert_eq!(sent(&project).len(), 1);
    project
        .cli("runs fork last --from pay --repeat-writes")
        .exits(0);
    assert_eq!(sent(&project).len(), 2);
}

#[test]
fn a_variable_given_as_text_stays_text_in_the_environment() {
    let project = Project::with("steps:\n  pay: {call: pay, with: {to: '500'}}");
    project.configure(
        "vars: {BLOCKED: '1'}\ncapabilities: {pay: {risk: write, command: [cat]}}\n\
         policy: [{deny: pay, when: args.to == vars.BLOCKED}, {allow: pay}]",
    );
    finish(project.command("run flow").env("BLOCKED", "500"), "")
        .exits(1)
        .tells("denied");
}

#[test]
fn a_rule_holds_only_for_its_principals_and_plan_names_it() {
    let project = paying(
        ONE_PAYMENT,
        "",
        "{deny: pay, principals: [intern]}, {allow: pay}",
    );
    project
        .cli("plan flow")
        .exits(0)
        .tells("may call pay (write)")
        .tells("allow pay (stipule.yaml:");
    assert_ne!(project.cli("run flow --as intern").tells("den").code, 0);
    assert!(sent(&project).is_empty());
    project.cli("run flow --as lead").exits(0);
    assert_eq!(sent(&project).len(), 1);
}

#[test]
fn a_skill_can_require_an_approval_that_policy_does_not() {
    let project = paying(
        "steps:\n  agent: {skill: echo, with: {text: go}}",
        "",
        "{allow: pay}",
    );
    use_tool(&project, "pay", r#"{"amount": 1}"#);
    project.skill("risk: write\nrequired_capabilities: [pay]\nrequires_approval: [pay]");
    project.cli("run flow").exits(3);
    assert!(sent(&project).is_empty());
    project.cli("approve last").exits(0);
    assert_eq!(sent(&project).len(), 1);
}
