//! Every paid model call is counted once, however its run goes.

use std::thread;
use std::time::Duration;

use indoc::indoc;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{FLOW, assert_costs, configure, only_row, project, send};
use crate::support::{
    ECHO_HI, Project, calls, echo, echo_except, in_sequence, no_reply, outputs_text, pluck, says,
};

const TWO_STEPS: &str = indoc! {"
    steps:
      a: {skill: echo, with: {text: first}}
      b: {skill: echo, with: {text: second}, needs: [a], repairs: 0}
"};

#[test]
fn each_attempt_is_a_decision_and_a_repair_is_a_part_of_one() {
    let project = project(&format!(
        "{ECHO_HI}    repairs: 1\n    retry: {{attempts: 2, delay: 1ms}}"
    ));
    let bad = says("no JSON");
    let replies = vec![bad.clone(), bad.clone(), bad, outputs_text("hi")];
    project.model.answer(in_sequence(replies));

    project.cli("run flow").exits(0);

    let row = only_row(&project);
    assert_eq!((&row["decisions"], &row["failed"]), (&json!(2), &json!(1)));
    assert_costs(&row["cost_usd"], 4.0);
}

#[test]
fn each_model_of_a_decision_is_charged_for_its_own_turn() {
    let project = project(FLOW);
    project.edit(
        "stipule.yaml",
        "retries: 0",
        "retries: 0, fallback: [cheap]",
    );
    let outage = ResponseTemplate::new(429);
    let replies = vec![says("no JSON"), outage, outputs_text("hi")];
    project.model.answer(in_sequence(replies));

    send(&project, ["hi"]);

    let rows = project.list("report --by model");
    assert_eq!(pluck(&rows, "/model"), ["cheap", "default"]);
    assert_eq!(pluck(&rows, "/decisions"), [1, 0]);
    assert_costs(&rows[0]["cost_usd"], 0.1);
    assert_costs(&rows[1]["cost_usd"], 1.0);
}

#[test]
fn a_cache_hit_is_a_free_decision() {
    let project = project(&format!("{FLOW}    cache: 1h"));

    send(&project, ["same", "same", "same"]);

    let row = only_row(&project);
    assert_eq!((&row["decisions"], &row["cached"]), (&json!(3), &json!(2)));
    assert_costs(&row["cost_usd"], 1.0);
}

#[test]
fn a_fork_and_a_resume_pay_only_for_the_steps_that_they_run() {
    let project = project(TWO_STEPS);
    project.model.answer(echo_except("second", says("no JSON")));
    project.cli("run flow").exits(1);
    project.model.answer(echo);

    project.cli("runs resume last").exits(0);
    project.cli("runs fork last --from b").exits(0);

    assert_eq!(project.model.requests().len(), 4);
    let row = only_row(&project);
    assert_eq!((&row["decisions"], &row["failed"]), (&json!(4), &json!(1)));
    assert_costs(&row["cost_usd"], 4.0);
}

#[test]
fn prompt_steps_chats_loops_and_child_workflows_are_counted() {
    let project = project(indoc! {"
        steps:
          say: {prompt: Say hi.}
          each: {workflow: child, for_each: '${{ [1, 2] }}'}
    "});
    project.write_workflow("child", ECHO_HI);

    project.cli("run flow").exits(0);
    project.pipe("hello\nagain\n", "chat").exits(0);

    let rows = project.list("report --by workflow");
    assert_eq!(pluck(&rows, "/workflow"), ["chat", "flow"]);
    assert_eq!(pluck(&rows, "/decisions"), [2, 3]);
    assert_costs(&rows[0]["cost_usd"], 2.0);
    assert_costs(&rows[1]["cost_usd"], 3.0);
}

#[test]
fn a_killed_run_has_what_it_paid_and_a_cancelled_one_has_an_unknown_cost() {
    let project = project(FLOW);
    let replies = vec![says("not yet JSON"), no_reply()];
    project.model.answer(in_sequence(replies));
    drop(project.start_until("run flow --set text=hi", "not yet JSON"));

    let row = only_row(&project);
    assert_eq!(row["decisions"], 0);
    assert_costs(&row["cost_usd"], 1.0);

    project.cli("runs cancel last").exits(1);

    let row = only_row(&project);
    assert_eq!((&row["decisions"], &row["failed"]), (&json!(1), &json!(0)));
    assert_eq!(row["cost_usd"], Value::Null);
    assert_costs(&row["known_cost_usd"], 1.0);
    project.cli("report").exits(0).prints("at least $0.1100");
}

#[test]
fn a_wait_for_a_person_is_no_latency() {
    let project = project(ECHO_HI);
    let tools = indoc! {"
        capabilities: {pay: {risk: write, command: [cat]}}
        policy: [{allow: pay, approval: true}]
    "};
    configure(&project, tools);
    project.write_skill("risk: write\nrequired_capabilities: [pay]");
    let replies = vec![calls("pay", "{}"), outputs_text("paid")];
    project.model.answer(in_sequence(replies));
    project.cli("run flow").exits(3);
    thread::sleep(Duration::from_millis(300));

    project.cli("approve last").exits(0);

    let decision = &project.last_decisions()[0];
    let time = |key: &str| humantime::parse_rfc3339(decision[key].as_str().unwrap()).unwrap();
    let whole = time("ended_at").duration_since(time("started_at")).unwrap();
    let row = only_row(&project);
    assert!(row["latency_p50"].as_f64().unwrap() <= whole.as_secs_f64() - 0.29);
    assert_costs(&row["cost_usd"], 2.0);
}

#[test]
fn a_missing_price_is_never_zero() {
    let project = Project::with_workflow(ECHO_HI);

    project.cli("run flow").exits(0);

    assert_eq!(only_row(&project)["cost_usd"], Value::Null);
    project.cli("report").exits(0).prints("Cost: unknown");
    assert_eq!(project.json("plan flow")["estimate"], Value::Null);
}

#[test]
fn shadows_are_shown_apart_from_live_decisions() {
    let project = project(FLOW);
    let cases = "cases: [{input: {text: hi}, expect: {text: hi}}]";
    project.write("skills/echo/evals/cases.yaml", cases);
    project.cli("skills publish echo").exits(0);
    project.cli("rollout start echo --model cheap").exits(0);

    send(&project, ["one", "two"]);

    let row = only_row(&project);
    assert_eq!((&row["decisions"], &row["shadows"]), (&json!(2), &json!(2)));
    assert_costs(&row["cost_usd"], 2.0);
    assert_costs(&row["shadow_cost_usd"], 0.2);
    let rows = project.list("report --by workflow,model");
    assert_eq!(pluck(&rows, "/workflow"), ["flow", "flow"]);
    assert_eq!(pluck(&rows, "/shadows"), [2, 0]);
    project.cli("report").prints("plus $0.0220 for shadows");
}
