//! What `stipule plan` says that a run will cost.

use indoc::indoc;
use serde_json::{Value, json};

use super::{FLOW, assert_costs, project, send};
use crate::support::ECHO_HI;

const LOOP: &str = indoc! {"
    steps:
      each:
        skill: echo
        for_each: ${{ input.texts }}
        with:
          text: ${{ item }}
      last: {prompt: Say bye., when: input.texts | length > 1}
"};

#[test]
fn an_estimate_follows_loops_and_conditions_and_the_model() {
    let project = project(LOOP);
    assert_eq!(project.json("plan flow")["estimate"], Value::Null);
    let inputs = [json!({"texts": ["a"]}), json!({"texts": ["a", "b", "c"]})];
    let batch = format!("{}\n{}\n", inputs[0], inputs[1]);
    project.pipe(&batch, "run flow --batch -").exits(0);
    // A fork has only a part of a run's decisions.
    project.cli("runs fork last --from last").exits(0);

    let estimate = &project.json("plan flow")["estimate"];
    assert_eq!(estimate["runs"], 2);
    assert_costs(&estimate["steps"][0]["cost_usd"], 2.0);
    assert_costs(&estimate["cost_usd"], 2.5);
    project
        .cli("plan flow")
        .prints("A run costs about $0.2750, judging by its last 2 runs.");

    // Only the skill has been seen on the other model, and in another workflow.
    project.write_workflow("other", ECHO_HI);
    project.cli("run other --model cheap").exits(0);
    let estimate = &project.json("plan flow --model cheap")["estimate"];
    assert_costs(&estimate["steps"][0]["cost_usd"], 0.2);
    assert_eq!(estimate["cost_usd"], Value::Null);
    project
        .cli("plan flow --model cheap")
        .prints("plus the unknown cost of `last`");
}

#[test]
fn a_new_workflow_is_estimated_from_its_skills() {
    let project = project(FLOW);
    send(&project, ["one"]);
    project.write_workflow("new", ECHO_HI);

    let plan = project.cli("plan new").exits(0);

    plan.prints("about $0.1100, judging by past decisions of its skills");
}

#[test]
fn a_plan_names_a_rolled_out_and_a_promoted_model() {
    let project = project(FLOW);
    let cases = "cases: [{input: {text: hi}, expect: {text: hi}}]";
    project.write("skills/echo/evals/cases.yaml", cases);
    project.cli("skills publish echo").exits(0);
    project.cli("rollout start echo --model cheap").exits(0);
    send(&project, ["one"]);
    let plan = project.cli("plan flow");
    plan.prints("on default (stub, rolling out cheap)");

    project.cli("rollout promote echo").exits(0);

    // The shadow has shown what the new model costs.
    project
        .cli("plan flow")
        .prints("on cheap (small, promoted by a rollout")
        .prints("A run costs about $0.0110");
}

#[test]
fn an_estimate_names_only_the_runs_that_its_price_comes_from() {
    let project = project(FLOW);
    send(&project, ["one", "two"]);
    project.json("run flow --set text=three --model cheap");

    project
        .cli("plan flow")
        .prints("about $0.1100, judging by 2 of its last 3 runs.");
    project
        .cli("plan flow --model cheap")
        .prints("about $0.0110, judging by 1 of its last 3 runs.");
}
