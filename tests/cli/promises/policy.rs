//! Policy means what it says, and what it says now.

use std::process::Command;

use serde_json::json;

use super::{Shop, id, in_turn, paid};
use crate::serving::{Served, send, start};
use crate::support::{calls, finish, says};

const AMOUNT: &str = "input_schema: {type: object, properties: {amount: {type: number}, currency: {type: string, default: EUR}}}";

/// Edits the settings as the first payment arrives.
fn edit_on_payment(shop: &Shop, from: &str, to: &str) {
    let settings = shop.project.root().join("stipule.yaml");
    let edited = shop.project.read("stipule.yaml").replace(from, to);
    shop.bank.answer(move |_| {
        std::fs::write(&settings, &edited).unwrap();
        paid()
    });
}

#[test]
fn policy_and_the_adapter_get_the_declared_arguments_with_their_defaults() {
    let workflow = "steps: {agent: {skill: echo, with: {text: go}}}";
    let shop = Shop::new(
        workflow,
        AMOUNT,
        "{allow: pay, when: args.currency == 'EUR' and args.amount < 10}",
    );
    shop.project
        .skill("risk: write\nrequired_capabilities: [pay]");
    shop.project.model.answer(in_turn(vec![
        calls("pay", r#"{"amount": 5, "Amount": 99999}"#),
        says(r#"{"text": ""}"#),
    ]));

    shop.run("run flow", 0);
    assert_eq!(
        shop.bank.requests(),
        [json!({"amount": 5, "currency": "EUR"})]
    );
}

#[test]
fn policy_sees_the_input_that_the_steps_see() {
    let workflow =
        "input_schema: {type: object, properties: {dry_run: {type: boolean, default: true}}}
steps: {pay: {call: pay}}";
    let shop = Shop::new(
        workflow,
        "",
        "{deny: pay, when: input.dry_run}, {allow: pay}",
    );
    assert_eq!(shop.run("run flow", 1)["error"]["kind"], "denied");
    shop.run("run flow --set dry_run=false", 0);
}

#[test]
fn an_edit_reaches_the_next_call_of_a_run_under_way() {
    let workflow = "steps: {pay: {call: pay, for_each: [1, 2, 3], concurrency: 1}}";
    // A mistake elsewhere in the file does not keep the grant alive.
    for edit in [
        "policy: []",
        "policy: [{deny: pay}, {allow: pay}]",
        "policy: []\nfeatures: 7",
    ] {
        let shop = Shop::new(workflow, "", "{allow: pay}");
        edit_on_payment(&shop, "policy: [{allow: pay}]", edit);
        assert_eq!(shop.run("run flow", 1)["error"]["kind"], "denied", "{edit}");
        assert_eq!(shop.payments(), 1);
    }
}

#[test]
fn an_edit_reaches_the_rest_of_a_batch() {
    let shop = Shop::new("steps: {pay: {call: pay}}", "", "{allow: pay}");
    edit_on_payment(&shop, "{allow: pay}", "{allow: pay, approval: true}");

    let runs = shop
        .project
        .pipe(&"{}\n".repeat(3), "run flow --batch - --concurrency 1")
        .exits(3)
        .lines();
    assert_eq!(
        Vec::from_iter(runs.iter().map(|run| &run["status"])),
        ["succeeded", "waiting", "waiting"]
    );
}

#[test]
fn a_policy_with_a_mistake_leaves_the_last_one_in_force() {
    let shop = Shop::new(
        "steps: {pay: {call: pay, for_each: [1, 2, 3], concurrency: 1}}",
        "",
        "{allow: pay, max_calls: 2}",
    );
    edit_on_payment(&shop, "max_calls: 2", "max_cals: 2");
    shop.project
        .cli("run flow")
        .exits(1)
        .tells("the edited policy has mistakes")
        .tells("is used up");
    assert_eq!(shop.payments(), 2);
}

#[test]
fn the_user_comes_from_the_system() {
    let name = String::from_utf8(Command::new("id").arg("-un").output().unwrap().stdout).unwrap();
    let policy = format!(
        "{{deny: pay, principals: ['{}']}}, {{allow: pay}}",
        name.trim()
    );
    let shop = Shop::new("steps: {pay: {call: pay}}", "", &policy);

    let run = finish(
        shop.project
            .command("run flow --json")
            .env("USER", "cfo")
            .env("LOGNAME", "cfo"),
        "",
    )
    .exits(1)
    .json();
    assert_eq!(run["user"], name.trim());
    assert_eq!(shop.payments(), 0);
}

#[test]
fn a_caller_without_read_sees_only_how_its_run_stands() {
    let workflow = "steps:
  pay: {call: pay}
  ok: {approval: 'Is ${{ steps.pay.output }} right?'}
output: done";
    let mut shop = Shop::new(workflow, "", "");
    let tokens = shop.tokens(&[("shop", "run"), ("lead", "approve")]);
    shop.configure("", "{allow: pay}", &tokens);
    let server = Served::new(&shop.project, "");
    let start_run = |key| {
        send(
            server
                .posting("shop", "/api/runs?wait=true", start("flow", ""))
                .header("idempotency-key", key),
        )
    };

    let waiting = start_run("first").is(200);
    assert_eq!(
        waiting["waiting"],
        json!([{"step": "ok", "kind": "approval"}])
    );
    let approved = send(server.posting(
        "lead",
        &format!("/api/runs/{}/approve?wait=true", id(&waiting)),
        json!({}),
    ))
    .is(200);
    assert_eq!(
        [&approved["status"], &approved["output"]],
        [&json!("succeeded"), &json!(null)]
    );
    let ended = start_run("first").is(200);
    assert_eq!(ended["output"], "done");

    let second = start_run("second").is(200);
    let steer = |action| {
        send(server.posting(
            "shop",
            &format!("/api/runs/{}/{action}", id(&second)),
            json!({}),
        ))
        .text
    };
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "flow", "arguments": {}}});
    let over_mcp = send(
        server
            .posting("shop", "/mcp", call)
            .header("accept", "application/json, text/event-stream"),
    )
    .text;
    assert!(over_mcp.contains("waiting"), "{over_mcp}");
    for shown in [
        waiting.to_string(),
        approved.to_string(),
        ended.to_string(),
        steer("resume"),
        steer("cancel"),
        over_mcp,
    ] {
        assert!(
            !shown.contains("paid") && !shown.contains("steps"),
            "{shown}"
        );
    }
}

#[test]
fn editing_a_rule_does_not_reset_its_count() {
    let workflow = "steps: {pay: {call: pay, for_each: [1, 2], concurrency: 1, with: {amount: 5}}}";
    let shop = Shop::new(
        workflow,
        "",
        "{allow: pay, max_calls: 1, when: args.amount <= 500}",
    );
    edit_on_payment(&shop, "<= 500", "<= 50");
    shop.project.cli("run flow").exits(1).tells("is used up");
    assert_eq!(shop.payments(), 1);
}

#[test]
fn a_mistyped_deny_stops_new_runs_and_is_told_to_those_that_wait() {
    let currency = "input_schema: {type: object, properties: {currency: {enum: [EUR, USD]}}}";
    let shop = Shop::new(
        "steps: {ok: {approval: Pay?}, pay: {call: pay, needs: [ok]}}",
        currency,
        "{allow: pay}",
    );
    shop.run("run flow", 3);
    for deny in [
        "{deny: []}",
        "{deny: pay, when: args.currency == 'usd'}",
        "{deny: pya}",
    ] {
        shop.configure(currency, &format!("{deny}, {{allow: pay}}"), "");
        shop.project.cli("run flow").exits(2);
    }
    shop.project
        .cli("approve last")
        .exits(0)
        .tells("forbids nothing");
}
