//! An answer to a wait is always recorded, counts only from those who may give it now, and fails
//! if it did not count.

use std::time::Duration;

use indoc::{formatdoc, indoc};
use reqwest::Method;
use serde_json::json;
use wiremock::ResponseTemplate;

use super::{AGENT, ALLOW_PAY, APPROVE_THEN_PAY, PAY, PAYING_SKILL, Shop, run_id};
use crate::serving::{ApiServer, run_body, send};
use crate::support::{calls, echo_except, in_sequence, race, user};

const APPROVED_BY_LEAD: &str = "{allow: pay, approvers: [lead]}";
const APPROVED_BY_ANYONE: &str = "{allow: pay, approval: true}";

/// Takes a shop whose payment `lead` must approve, and leaves that payment in doubt.
fn assert_only_lead_sees_and_resolves_the_doubt(shop: Shop) {
    let shop = shop
        .with_token("lead", "approve")
        .with_token("intern", "approve");
    shop.bank.answer(|_| ResponseTemplate::new(500));
    let server = ApiServer::new(&shop.project, "");
    let run = server.run("flow", "");
    let answer = |token, action, body| {
        send(server.post_request(token, &format!("{run}/{action}?wait=true"), body))
    };
    let inbox = |token| {
        send(server.request(Method::GET, "/api/inbox").bearer_auth(token)).expect_status(200)
    };

    answer("lead", "approve", json!({})).expect_status(200);
    assert_eq!(inbox("intern"), json!([]));
    assert_eq!(inbox("lead")[0]["kind"], "in_doubt");

    answer("intern", "resolve", json!({"retry": true})).refuses(403, "lead");
    assert_eq!(shop.payments(), 1);

    answer("lead", "resolve", json!({"retry": true})).expect_status(200);
    assert_eq!(shop.payments(), 2);
}

#[test]
fn only_the_approvers_of_its_rule_see_a_write_in_doubt_and_resolve_it() {
    assert_only_lead_sees_and_resolves_the_doubt(Shop::new(PAY, &[APPROVED_BY_LEAD]));
}

#[test]
fn only_the_approvers_of_the_step_before_it_see_a_write_in_doubt_and_resolve_it() {
    let workflow = indoc! {"
        steps:
          ok:
            approval: Pay?
            approvers: [lead]
          pay:
            call: pay
            needs: [ok]
    "};

    assert_only_lead_sees_and_resolves_the_doubt(Shop::new(workflow, &[ALLOW_PAY]));
}

#[test]
fn the_current_approvers_of_a_rule_decide() {
    let mut shop = Shop::new(PAY, &[APPROVED_BY_LEAD]);
    shop.waits("run flow");

    shop.set_policy(&["{allow: pay, approvers: [successor]}"]);

    let run = shop.project.json("runs show last");
    assert_eq!(run["waiting"][0]["approvers"], json!(["successor"]));
    shop.cli("approve last --as lead")
        .exits(2)
        .prints("successor");
    shop.succeeds("approve last --as successor");
    assert_eq!(shop.payments(), 1);
}

#[test]
fn the_current_approvers_of_a_step_decide_for_as_long_as_the_step_exists() {
    let parent = indoc! {"
        steps:
          gate:
            workflow: gate
            for_each: [1, 2]
    "};
    let child = indoc! {"
        steps:
          ok:
            approval: Pay?
            approvers: [lead]
    "};
    let shop = Shop::new(parent, &[]);
    shop.project.write_workflow("gate", child);
    shop.waits("run flow");

    shop.project
        .edit("workflows/gate.yaml", "lead", "successor");
    shop.cli("approve last gate[0] --as lead")
        .exits(2)
        .prints("successor");
    shop.waits("approve last gate[0] --as successor");

    shop.project.remove("workflows/gate.yaml");
    shop.cli("approve last --as intern").exits(2).prints("lead");
    shop.succeeds("approve last --as lead");
}

#[test]
fn a_late_answer_fails_and_says_what_happened() {
    let shop = Shop::new(APPROVE_THEN_PAY, &[ALLOW_PAY]);
    let approve_after = |earlier_command: &str| {
        shop.waits("run flow");
        shop.cli(earlier_command);
        shop.cli("approve last").exits(1).prints("was ignored")
    };

    approve_after("approve last --as ann").prints("ann approved it");
    approve_after("reject last --as bob").prints("bob rejected it");
    approve_after("runs cancel last").prints(&format!("{} cancelled the run", user()));
}

#[test]
fn an_answer_after_the_run_has_failed_says_that_the_approval_was_withdrawn() {
    let workflow = indoc! {"
        steps:
          ok:
            approval: Pay?
          other:
            skill: echo
            with: {text: bad}
    "};
    let shop = Shop::new(workflow, &[ALLOW_PAY]);
    shop.project
        .model
        .answer(echo_except("bad", ResponseTemplate::new(400)));
    shop.fails("run flow");

    shop.cli("approve last").exits(1).prints("withdrawn");
}

#[test]
fn an_answer_after_the_timeout_fails_and_the_run_still_continues() {
    let workflow = indoc! {"
        steps:
          ok:
            approval: Pay?
            timeout: 1s
            on_error: continue
    "};
    let shop = Shop::new(workflow, &[]);
    shop.waits("run flow");
    std::thread::sleep(Duration::from_millis(1100));

    shop.cli("approve last").exits(1).prints("timed out");

    assert_eq!(shop.project.json("runs show last")["status"], "succeeded");
}

#[test]
fn of_simultaneous_approvals_on_the_command_line_exactly_one_counts() {
    let shop = Shop::new(APPROVE_THEN_PAY, &[ALLOW_PAY]);
    shop.waits("run flow");

    let mut codes = race(4, || shop.cli("approve last").code);

    codes.sort_unstable();
    assert_eq!(codes, [0, 1, 1, 1]);
    assert_eq!(shop.project.json("runs show last")["status"], "succeeded");
    assert_eq!(shop.payments(), 1);
}

#[test]
fn of_simultaneous_approvals_over_http_exactly_one_counts() {
    let shop = Shop::new(APPROVE_THEN_PAY, &[ALLOW_PAY]);
    let server = ApiServer::new(&shop.project, "");
    let run = server
        .post("/api/runs?wait=true", run_body("flow", ""))
        .expect_status(200);
    let run_path = format!("/api/runs/{}", run_id(&run));
    let approve_path = format!("{run_path}/approve?wait=true");

    let mut statuses = race(4, || server.post(&approve_path, json!({})).status);

    statuses.sort_unstable();
    assert!(statuses[0] < 300, "{statuses:?}");
    assert_eq!(statuses[1..], [409, 409, 409]);
    server.wait_for_status(&run_path, "succeeded");
    assert_eq!(shop.payments(), 1);
}

/// Asserts that a waiting run can be rejected after its settings have been changed in this way.
#[track_caller]
fn assert_rejection_counts_after(edit_settings: fn(String) -> String) {
    let workflow = indoc! {"
        steps:
          draft:
            skill: echo
            with: {text: hi}
          pay:
            call: pay
            needs: [draft]
    "};
    let shop = Shop::new(workflow, &[APPROVED_BY_ANYONE]);
    shop.waits("run flow");
    let edited = edit_settings(shop.project.read("stipule.yaml"));
    shop.project.write("stipule.yaml", edited);

    let run = shop.fails("reject last");

    assert_eq!(run["error"]["kind"], "rejected");
}

#[test]
fn a_rejection_needs_no_key_no_model_no_capability_and_no_grant() {
    assert_rejection_counts_after(|settings| {
        settings.replace("retries: 0", "api_key_env: UNSET_KEY")
    });
    assert_rejection_counts_after(|settings| settings.replace("default:", "renamed:"));
    assert_rejection_counts_after(|settings| settings.replace("pay", "payment"));
    assert_rejection_counts_after(|settings| settings.replace(APPROVED_BY_ANYONE, ""));
    assert_rejection_counts_after(|_| "models: [".to_owned());
}

#[test]
fn an_approval_is_recorded_even_if_the_run_cannot_continue_yet() {
    let workflow = indoc! {"
        steps:
          ok:
            approval: Go?
          draft:
            skill: echo
            with: {text: hi}
            needs: [ok]
            on_error: continue
    "};
    let shop = Shop::new(workflow, &[]);
    shop.waits("run flow");
    shop.project
        .edit("stipule.yaml", "retries: 0", "api_key_env: MODEL_KEY");

    shop.cli("approve last --as ann")
        .exits(1)
        .prints("the answer is recorded")
        .prints("MODEL_KEY");

    let key = [("MODEL_KEY", "made-up-key")];
    let run = shop
        .project
        .cli_with_env("runs resume last --json", &key)
        .exits(0)
        .json();
    assert_eq!(run["steps"]["ok"]["output"]["by"], "ann");
    assert_eq!(run["steps"]["draft"]["status"], "succeeded");
}

#[test]
fn a_printed_command_cannot_approve_the_next_call_of_its_step() {
    let shop = Shop::new(AGENT, &[APPROVED_BY_ANYONE]);
    shop.project.write_skill(PAYING_SKILL);
    shop.project.model.answer(in_sequence(vec![
        calls("pay", r#"{"amount": 5}"#),
        calls("pay", r#"{"amount": 9000}"#),
    ]));
    let hints = shop.cli("run flow").exits(3).stderr;
    let target = hints
        .lines()
        .find_map(|line| line.trim().strip_prefix("stipule approve"))
        .unwrap();

    shop.cli(&format!("approve {target} --as ann")).exits(3);
    shop.cli(&format!("approve {target} --as bob"))
        .exits(1)
        .prints("ann approved it");

    assert_eq!(shop.payments(), 1);
}

#[test]
fn the_nearest_approval_says_who_may_resolve_a_write() {
    let workflow = indoc! {"
        steps:
          wording:
            approval: Well put?
            approvers: [intern]
          money:
            approval: Pay?
            approvers: [cfo]
            needs: [wording]
          pay:
            call: pay
            needs: [money]
    "};
    let shop = Shop::new(workflow, &[ALLOW_PAY]);
    shop.bank.answer(|_| ResponseTemplate::new(500));
    shop.waits("run flow");
    shop.waits("approve last --as intern");
    shop.waits("approve last --as cfo");

    shop.cli("runs resolve last --retry --as intern")
        .exits(2)
        .prints("cfo");
}

#[test]
fn only_a_mistake_in_the_approval_itself_keeps_its_old_approvers() {
    let workflow = |approvers: &str, other_step: &str| {
        formatdoc! {"
            steps:
              ok:
                approval: Pay?
                {approvers}
              other:
                {other_step}
        "}
    };
    let shop = Shop::new(&workflow("approvers: [lead]", "value: 1"), &[]);
    shop.waits("run flow");

    let mistake_in_approval = workflow("aprovers: [successor]", "value: 1");
    shop.project.write_workflow("flow", &mistake_in_approval);
    shop.cli("approve last --as intern").exits(2).prints("lead");

    let mistake_elsewhere = workflow("approvers: [successor]", "vlaue: 1");
    shop.project.write_workflow("flow", &mistake_elsewhere);
    shop.cli("approve last --as lead")
        .exits(2)
        .prints("successor");
}
