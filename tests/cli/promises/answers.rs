//! An answer is always recorded, counts only from those who may give it now, and fails if it did
//! not count.

use std::time::Duration;

use serde_json::json;
use wiremock::ResponseTemplate;

use super::{Shop, id};
use crate::serving::{Served, send, start};
use crate::support::{Running, calls, echo_except, finish, in_turn, user};

const PAY: &str = "steps: {pay: {call: pay}}";
const APPROVE_THEN_PAY: &str = "steps: {ok: {approval: Pay?}, pay: {call: pay, needs: [ok]}}";
const FOR_LEAD: &str = "{allow: pay, approvers: [lead]}";

#[test]
fn only_those_who_may_approve_a_write_see_it_in_doubt_and_resolve_it() {
    let by_step = APPROVE_THEN_PAY.replace("Pay?", "Pay?, approvers: [lead]");
    for (workflow, policy) in [(PAY, FOR_LEAD), (&by_step, "{allow: pay}")] {
        let mut shop = Shop::new(workflow, "", "");
        let tokens = shop.tokens(&[("lead", "approve"), ("intern", "approve")]);
        shop.configure("", policy, &tokens);
        shop.bank.answer(|_| ResponseTemplate::new(500));
        let server = Served::new(&shop.project, "");
        let run = server.run("flow", "");
        let answer = |token, action, body| {
            send(server.posting(token, &format!("{run}/{action}?wait=true"), body))
        };
        let inbox = |token| {
            send(
                server
                    .bare(reqwest::Method::GET, "/api/inbox")
                    .bearer_auth(token),
            )
            .is(200)
        };

        answer("lead", "approve", json!({})).is(200);
        assert_eq!(inbox("intern"), json!([]));
        assert_eq!(inbox("lead")[0]["kind"], "in_doubt");
        answer("intern", "resolve", json!({"retry": true})).refuses(403, "lead");
        assert_eq!(shop.payments(), 1);
        answer("lead", "resolve", json!({"retry": true})).is(200);
        assert_eq!(shop.payments(), 2);
    }
}

#[test]
fn the_current_approvers_of_a_rule_decide() {
    let shop = Shop::new(PAY, "", FOR_LEAD);
    shop.run("run flow", 3);
    shop.configure("", "{allow: pay, approvers: [successor]}", "");

    assert_eq!(
        shop.project.json("runs show last")["waiting"][0]["approvers"],
        json!(["successor"])
    );
    shop.project
        .cli("approve last --as lead")
        .exits(2)
        .tells("successor");
    shop.run("approve last --as successor", 0);
    assert_eq!(shop.payments(), 1);
}

#[test]
fn the_current_approvers_of_a_step_decide_for_as_long_as_it_is_there() {
    let gate =
        |approver: &str| format!("steps: {{ok: {{approval: Pay?, approvers: [{approver}]}}}}");
    let shop = Shop::new("steps: {gate: {workflow: gate, for_each: [1, 2]}}", "", "");
    shop.project.write("workflows/gate.yaml", gate("lead"));
    shop.run("run flow", 3);

    shop.project.write("workflows/gate.yaml", gate("successor"));
    shop.project
        .cli("approve last gate[0] --as lead")
        .exits(2)
        .tells("successor");
    shop.run("approve last gate[0] --as successor", 3);

    std::fs::remove_file(shop.project.root().join("workflows/gate.yaml")).unwrap();
    shop.project
        .cli("approve last --as intern")
        .exits(2)
        .tells("lead");
    shop.run("approve last --as lead", 0);
}

#[test]
fn a_late_answer_fails_and_says_what_happened() {
    let shop = Shop::new(APPROVE_THEN_PAY, "", "{allow: pay}");
    for (first, told) in [
        ("approve last --as ann", "ann approved it".to_owned()),
        ("reject last --as bob", "bob rejected it".to_owned()),
        ("runs cancel last", format!("{} cancelled the run", user())),
    ] {
        shop.run("run flow", 3);
        shop.project.cli(first);
        shop.project
            .cli("approve last")
            .exits(1)
            .tells("did not count")
            .tells(&told);
    }

    shop.project.write(
        "workflows/flow.yaml",
        "steps: {ok: {approval: Pay?}, other: {skill: echo, with: {text: bad}}}",
    );
    shop.project
        .model
        .answer(echo_except("bad", ResponseTemplate::new(400)));
    shop.run("run flow", 1);
    shop.project.cli("approve last").exits(1).tells("withdrawn");
}

#[test]
fn an_answer_after_the_timeout_fails_and_the_run_still_goes_on() {
    let shop = Shop::new(
        "steps: {ok: {approval: Pay?, timeout: 1s, on_error: continue}}",
        "",
        "",
    );
    shop.run("run flow", 3);
    std::thread::sleep(Duration::from_millis(1100));

    shop.project.cli("approve last").exits(1).tells("timed out");
    assert_eq!(shop.project.json("runs show last")["status"], "succeeded");
}

#[test]
fn of_equal_answers_at_one_moment_exactly_one_counts() {
    let shop = Shop::new(APPROVE_THEN_PAY, "", "{allow: pay}");
    shop.run("run flow", 3);
    let approving =
        [(); 4].map(|()| Running(shop.project.command("approve last").spawn().unwrap()));
    let mut codes = approving.map(|mut process| process.0.wait().unwrap().code().unwrap());
    codes.sort_unstable();
    assert_eq!(codes, [0, 1, 1, 1]);
    assert_eq!(shop.project.json("runs show last")["status"], "succeeded");

    let server = Served::new(&shop.project, "");
    let run = server
        .post("/api/runs?wait=true", start("flow", ""))
        .is(200);
    let path = format!("/api/runs/{}", id(&run));
    let mut statuses = std::thread::scope(|scope| {
        let approve = || {
            server
                .post(&format!("{path}/approve?wait=true"), json!({}))
                .status
        };
        [(); 4]
            .map(|()| scope.spawn(approve))
            .map(|thread| thread.join().unwrap())
    });
    statuses.sort_unstable();
    assert!(
        statuses[0] < 300 && statuses[1..] == [409; 3],
        "{statuses:?}"
    );
    server.reaches(&path, "succeeded");
    assert_eq!(shop.payments(), 2);
}

#[test]
fn a_rejection_needs_no_key_no_capability_and_no_grant() {
    let edits: [fn(String) -> String; 5] = [
        |settings| settings.replace("retries: 0", "api_key_env: UNSET_KEY"),
        |settings| settings.replace("default:", "renamed:"),
        |settings| settings.replace("pay", "payment"),
        |settings| settings.replace("{allow: pay, approval: true}", ""),
        |_| "models: [".to_owned(),
    ];
    for (number, edit) in edits.into_iter().enumerate() {
        let workflow =
            "steps: {draft: {skill: echo, with: {text: hi}}, pay: {call: pay, needs: [draft]}}";
        let shop = Shop::new(workflow, "", "{allow: pay, approval: true}");
        shop.run("run flow", 3);
        shop.project
            .write("stipule.yaml", edit(shop.project.read("stipule.yaml")));
        assert_eq!(
            shop.run("reject last", 1)["error"]["kind"],
            "rejected",
            "edit {number}"
        );
    }
}

#[test]
fn an_approval_is_recorded_even_if_the_run_cannot_go_on_yet() {
    let workflow = "steps: {ok: {approval: Go?}, draft: {skill: echo, with: {text: hi}, needs: [ok], on_error: continue}}";
    let shop = Shop::new(workflow, "", "");
    shop.run("run flow", 3);
    shop.project.write(
        "stipule.yaml",
        shop.project
            .read("stipule.yaml")
            .replace("retries: 0", "api_key_env: MODEL_KEY"),
    );

    shop.project
        .cli("approve last --as ann")
        .exits(1)
        .tells("the answer is recorded")
        .tells("MODEL_KEY");
    let run = finish(
        shop.project
            .command("runs resume last --json")
            .env("MODEL_KEY", "made-up-key"),
        "",
    )
    .exits(0)
    .json();
    assert_eq!(run["steps"]["ok"]["output"]["by"], "ann");
    assert_eq!(run["steps"]["draft"]["status"], "succeeded");
}

#[test]
fn a_printed_command_cannot_approve_the_next_call_of_its_step() {
    let shop = Shop::new(
        "steps: {agent: {skill: echo, with: {text: go}}}",
        "",
        "{allow: pay, approval: true}",
    );
    shop.project
        .skill("risk: write\nrequired_capabilities: [pay]");
    shop.project.model.answer(in_turn(vec![
        calls("pay", r#"{"amount": 5}"#),
        calls("pay", r#"{"amount": 9000}"#),
    ]));
    let told = shop.project.cli("run flow").exits(3).err;
    let printed = told
        .lines()
        .find_map(|line| line.trim().strip_prefix("stipule approve"))
        .unwrap();

    shop.project
        .cli(&format!("approve {printed} --as ann"))
        .exits(3);
    shop.project
        .cli(&format!("approve {printed} --as bob"))
        .exits(1)
        .tells("ann approved it");
    assert_eq!(shop.payments(), 1);
}

#[test]
fn the_nearest_approval_says_who_may_resolve_a_write() {
    let workflow = "steps:
  wording: {approval: Well put?, approvers: [intern]}
  money: {approval: Pay?, approvers: [cfo], needs: [wording]}
  pay: {call: pay, needs: [money]}";
    let shop = Shop::new(workflow, "", "{allow: pay}");
    shop.bank.answer(|_| ResponseTemplate::new(500));
    shop.run("run flow", 3);
    shop.run("approve last --as intern", 3);
    shop.run("approve last --as cfo", 3);
    shop.project
        .cli("runs resolve last --retry --as intern")
        .exits(2)
        .tells("cfo");
}

#[test]
fn a_mistake_keeps_the_old_approvers_only_in_its_own_step() {
    let workflow = |ok: &str, other: &str| {
        format!("steps:\n  ok: {{approval: Pay?, {ok}}}\n  other: {{{other}: 1}}")
    };
    let shop = Shop::new(&workflow("approvers: [lead]", "value"), "", "");
    shop.run("run flow", 3);

    shop.project.write(
        "workflows/flow.yaml",
        workflow("aprovers: [successor]", "value"),
    );
    shop.project
        .cli("approve last --as intern")
        .exits(2)
        .tells("lead");
    shop.project.write(
        "workflows/flow.yaml",
        workflow("approvers: [successor]", "vlaue"),
    );
    shop.project
        .cli("approve last --as lead")
        .exits(2)
        .tells("successor");
}
