//! Policy sees what the adapter gets, and an edit to it takes effect at once.

use indoc::indoc;
use serde_json::{Value, json};

use super::{AGENT, ALLOW_PAY, APPROVE_THEN_PAY, PAY, PAYING_SKILL, Shop, paid, run_id};
use crate::serving::{ApiServer, run_body, send};
use crate::support::{assert_contains, assert_lacks, calls, in_sequence, outputs_text, pluck};

const THREE_PAYMENTS: &str = indoc! {"
    steps:
      pay:
        call: pay
        for_each: [1, 2, 3]
        concurrency: 1
"};

#[test]
fn policy_and_the_adapter_get_the_declared_arguments_with_their_defaults() {
    let rule = "{allow: pay, when: args.currency == 'EUR' and args.amount < 10}";
    let schema = "input_schema: {type: object, properties: \
                  {amount: {type: number}, currency: {type: string, default: EUR}}}";
    let shop = Shop::new(AGENT, &[rule]).with_pay_option(schema);
    shop.project.write_skill(PAYING_SKILL);
    shop.project.model.answer(in_sequence(vec![
        calls("pay", r#"{"amount": 5, "Amount": 99999}"#),
        outputs_text(""),
    ]));

    shop.succeeds("run flow");

    assert_eq!(
        shop.bank.requests(),
        [json!({"amount": 5, "currency": "EUR"})]
    );
}

#[test]
fn policy_sees_the_input_that_the_steps_see() {
    let workflow = indoc! {"
        input_schema:
          type: object
          properties:
            dry_run: {type: boolean, default: true}
        steps:
          pay: {call: pay}
    "};
    let shop = Shop::new(workflow, &["{deny: pay, when: input.dry_run}", ALLOW_PAY]);

    assert_eq!(shop.fails("run flow")["error"]["kind"], "denied");
    shop.succeeds("run flow --set dry_run=false");
}

#[test]
fn an_edit_reaches_the_next_call_of_a_run_in_progress() {
    for edited in [
        "policy: []",
        "policy: [{deny: pay}, {allow: pay}]",
        // A mistake elsewhere in the file does not keep the grant alive.
        "policy: []\nfeatures: 7",
    ] {
        let shop = Shop::new(THREE_PAYMENTS, &[ALLOW_PAY]);
        shop.edit_settings_on_payment("policy: [{allow: pay}]", edited, paid());

        let run = shop.fails("run flow");

        assert_eq!(run["error"]["kind"], "denied", "{edited}");
        assert_eq!(shop.payments(), 1);
    }
}

#[test]
fn an_edit_reaches_the_rest_of_a_batch() {
    let shop = Shop::new(PAY, &[ALLOW_PAY]);
    shop.edit_settings_on_payment(ALLOW_PAY, "{allow: pay, approval: true}", paid());

    let batch = shop
        .project
        .pipe(&"{}\n".repeat(3), "run flow --batch - --concurrency 1");

    let runs = batch.exits(3).json_lines();
    assert_eq!(pluck(&runs, "/status"), ["succeeded", "waiting", "waiting"]);
}

#[test]
fn a_policy_with_a_mistake_leaves_the_last_one_in_force() {
    let shop = Shop::new(THREE_PAYMENTS, &["{allow: pay, max_calls: 2}"]);
    shop.edit_settings_on_payment("max_calls: 2", "max_cals: 2", paid());

    shop.cli("run flow")
        .exits(1)
        .prints("the edited policy has errors")
        .prints("reached its `max_calls` limit");

    assert_eq!(shop.payments(), 2);
}

#[test]
fn the_user_comes_from_the_system_and_not_from_the_environment() {
    let mut shop = Shop::new(PAY, &[]);
    let user = shop.project.shell("id -un").stdout.trim().to_owned();
    shop.set_policy(&[&format!("{{deny: pay, principals: ['{user}']}}"), ALLOW_PAY]);
    let disguise = [("USER", "cfo"), ("LOGNAME", "cfo")];

    let run = shop
        .project
        .cli_with_env("run flow --json", &disguise)
        .exits(1)
        .json();

    assert_eq!(run["user"], user);
    assert_eq!(shop.payments(), 0);
}

/// Asserts that a response shows neither the steps of a run nor the result of its payment.
#[track_caller]
fn assert_hides_the_steps(response: &str) {
    assert_lacks(response, "paid");
    assert_lacks(response, "steps");
}

#[test]
fn a_caller_without_read_sees_only_the_status_of_its_run() {
    let workflow = indoc! {"
        steps:
          pay: {call: pay}
          ok:
            approval: Is ${{ steps.pay.output }} right?
        output: done
    "};
    let shop = Shop::new(workflow, &[ALLOW_PAY])
        .with_token("shop", "run")
        .with_token("lead", "approve");
    let server = ApiServer::new(&shop.project, "");
    let start_run = |key: &str| {
        let request = server.post_request("shop", "/api/runs?wait=true", run_body("flow", ""));
        send(request.header("idempotency-key", key)).expect_status(200)
    };
    let act_on = |run: &Value, token: &str, action: &str| {
        let path = format!("/api/runs/{}/{action}", run_id(run));
        send(server.post_request(token, &path, json!({})))
    };

    let waiting = start_run("first");
    assert_eq!(
        waiting["waiting"],
        json!([{"step": "ok", "kind": "approval"}])
    );
    assert_hides_the_steps(&waiting.to_string());

    // The approver does not get the output, but the caller who started the run does.
    let approved = act_on(&waiting, "lead", "approve?wait=true").expect_status(200);
    assert_eq!(approved["status"], "succeeded");
    assert_eq!(approved["output"], Value::Null);
    assert_hides_the_steps(&approved.to_string());
    let finished = start_run("first");
    assert_eq!(finished["output"], "done");
    assert_hides_the_steps(&finished.to_string());

    let second = start_run("second");
    assert_hides_the_steps(&act_on(&second, "shop", "resume").text);
    assert_hides_the_steps(&act_on(&second, "shop", "cancel").text);

    let tool_call = json!({
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "flow", "arguments": {}},
    });
    let request = server.post_request("shop", "/mcp", tool_call);
    let over_mcp = send(request.header("accept", "application/json, text/event-stream")).text;
    assert_contains(&over_mcp, "waiting");
    assert_hides_the_steps(&over_mcp);
}

#[test]
fn editing_a_rule_does_not_reset_its_count() {
    let workflow = indoc! {"
        steps:
          pay:
            call: pay
            for_each: [1, 2]
            concurrency: 1
            with: {amount: 5}
    "};
    let shop = Shop::new(
        workflow,
        &["{allow: pay, max_calls: 1, when: args.amount <= 500}"],
    );
    shop.edit_settings_on_payment("<= 500", "<= 50", paid());

    shop.cli("run flow")
        .exits(1)
        .prints("reached its `max_calls` limit");

    assert_eq!(shop.payments(), 1);
}

#[test]
fn a_mistyped_deny_stops_new_runs_and_is_a_warning_for_waiting_ones() {
    let schema = "input_schema: {type: object, properties: {currency: {enum: [EUR, USD]}}}";
    let mut shop = Shop::new(APPROVE_THEN_PAY, &[ALLOW_PAY]).with_pay_option(schema);
    shop.waits("run flow");

    for mistyped in [
        "{deny: []}",
        "{deny: pay, when: args.currency == 'usd'}",
        "{deny: pya}",
    ] {
        shop.set_policy(&[mistyped, ALLOW_PAY]);
        shop.cli("run flow").exits(2);
    }

    shop.cli("approve last").exits(0).prints("denies nothing");
}
