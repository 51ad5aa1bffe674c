//! Tests of the `timeout` of a child workflow, on a simulated clock.
#![cfg(test)]

mod support;

use std::sync::Arc;

use serde_json::json;
use stipule_engine::event::Answer;
use stipule_engine::record::Run;
use stipule_engine::{Effect, Machine, Status, Timestamp};
use support::{NOW, answer_to, plans, run_header};

const MINUTE: u64 = 60_000;

/// The step `busy` never ends, so the run keeps its driver while the approval waits.
const PROJECT: &str = "
skills:
  plain: {input_schema: {}, output_schema: {type: object}}
workflows:
  outer:
    steps:
      inner: {workflow: inner, timeout: 5m}
  inner:
    steps:
      sure: {approval: Sure}
      after: {skill: plain, needs: [sure]}
main:
  steps:
    busy: {skill: plain}
    outer: {workflow: outer, timeout: 1m}
";

#[test]
fn the_timeout_of_a_child_workflow_starts_anew_after_a_wait_in_a_driven_run() {
    let project = plans::parse_yaml(PROJECT);
    let plan = plans::checked_plan(&project["main"], &project);
    let mut machine = Machine::start(Arc::clone(&plan), run_header(&plan, json!({})), &[], NOW);
    machine.take_transition();
    let run = Run::from_state(machine.state(), machine.state().status());
    assert_eq!(run.status, Status::Running);

    let approval = answer_to(&run.waiting[0], Answer::Approve);
    machine.decide(approval, Timestamp(10 * MINUTE));

    let effects = machine.take_transition().effects;
    let [Effect::Turn(turn)] = &effects[..] else {
        panic!("the step after the approval has not started");
    };
    assert_eq!(turn.path.as_str(), "outer/inner/after");
    assert_eq!(turn.deadline, Some(Timestamp(11 * MINUTE)));
}
