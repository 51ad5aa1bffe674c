//! Shadows and judges survive a crash, and no shadow is paid for in vain.

use indoc::indoc;
use serde_json::json;

use crate::monitors::{
    CANDIDATE, RUBRIC, judge_monitor, last_feedback, send_traffic, start_rollout, verdict,
    write_monitors,
};
use crate::reports::{assert_costs, set_price};
use crate::serving::ApiServer;
use crate::support::{
    CONSTANT, ECHO_INPUT, Project, ScriptedServer, echo, echo_except, eventually, mentions,
    no_reply, says,
};

/// Sets up a rollout in shadow whose metric is a judge, and a workflow `other` without a skill.
pub(crate) fn prepare_judged_shadows(project: &Project) {
    write_monitors(project, &judge_monitor(""));
    project.write_workflow("other", CONSTANT);
    start_rollout(project, "--metric kind");
}

/// Makes the candidate and the judge never answer.
pub(crate) fn hang_follow_ups(model: &ScriptedServer) {
    model.answer(|request| {
        if mentions(request, CANDIDATE) || mentions(request, RUBRIC) {
            no_reply()
        } else {
            echo(request)
        }
    });
}

/// Waits until the shadow and the judge of one run hang, and lets later requests succeed.
pub(crate) fn wait_until_both_hang(model: &ScriptedServer) {
    eventually(|| model.count(CANDIDATE) == 1 && model.count(RUBRIC) == 1);
    model.answer(echo_except(RUBRIC, verdict(true)));
}

/// Returns whether the decision and its shadow have both been judged, and count as a pair.
pub(crate) fn has_judged_pair(project: &Project) -> bool {
    let samples = &project.json("rollout status echo")["guards"][3]["samples"];
    *samples == json!({"stable": 1, "candidate": 1})
}

/// Asserts that only the two requests that the crash has cut short were sent twice.
pub(crate) fn assert_paid_once_more(model: &ScriptedServer) {
    assert_eq!(model.count(CANDIDATE), 2);
    assert_eq!(model.count(RUBRIC), 3);
    assert_eq!(model.requests().len(), 6);
}

/// Kills a command with `kill -9` while it waits for a shadow and a judge.
pub(crate) fn crash_during_follow_ups(project: &Project) {
    prepare_judged_shadows(project);
    hang_follow_ups(&project.model);
    let _killed = project.spawn("run flow --set text=hi");
    wait_until_both_hang(&project.model);
}

#[test]
fn the_next_command_finishes_what_a_crash_has_cut_short() {
    for command in ["run other", "runs resume last", "run other --batch -"] {
        let project = Project::with_workflow(ECHO_INPUT);
        crash_during_follow_ups(&project);

        project.pipe("{}", command).exits(0);

        assert!(has_judged_pair(&project), "{command}");
        project.pipe("{}", command).exits(0);
        assert_paid_once_more(&project.model);
    }
}

#[test]
fn a_server_leaves_the_follow_ups_of_a_living_command_and_takes_those_of_a_dead_one() {
    let project = Project::with_workflow(ECHO_INPUT);
    prepare_judged_shadows(&project);
    hang_follow_ups(&project.model);
    let command = project.spawn("run flow --set text=hi");
    wait_until_both_hang(&project.model);

    let _server = ApiServer::new(&project, "");
    project.cli("run other").exits(0);
    assert_eq!(project.model.requests().len(), 3);
    drop(command);

    eventually(|| has_judged_pair(&project));
    assert_paid_once_more(&project.model);
}

#[test]
fn a_shadow_is_not_run_again_after_its_rollout_has_moved_on() {
    let project = Project::with_workflow(ECHO_INPUT);
    crash_during_follow_ups(&project);
    project.cli("rollout rollback echo").exits(0);

    project.cli("runs resume last").exits(0);

    assert_eq!(project.model.count(CANDIDATE), 1);
    assert_eq!(last_feedback(&project)[0]["value"], 1.0);
}

#[test]
fn a_shadow_in_a_child_workflow_is_restored_from_the_store_alone() {
    let workflow = indoc! {"
        steps:
          each:
            for_each: [a, b]
            workflow: child
            with:
              text: ${{ item }}
    "};
    let project = Project::with_workflow(workflow);
    project.write_workflow("child", ECHO_INPUT);
    start_rollout(&project, "");
    hang_follow_ups(&project.model);
    drop(project.start_until("run flow", CANDIDATE));
    project.model.answer(echo);
    project.remove("workflows");
    project.remove("skills");

    project.cli("runs resume last").exits(0);

    let decisions = project.last_decisions();
    assert_eq!(decisions.len(), 3);
    assert_eq!(decisions[2]["arm"], "shadow");
    assert_eq!(decisions[2]["step"], "each[0]/a");
    assert_eq!(decisions[2]["output"]["text"], "a");
}

#[test]
fn a_loop_pays_for_one_shadow() {
    let workflow = indoc! {"
        steps:
          a:
            for_each: ${{ input.texts }}
            skill: echo
            with:
              text: ${{ item }}
    "};
    let project = Project::with_workflow(workflow);
    start_rollout(&project, "");

    let input = json!({"texts": vec!["hi"; 200]}).to_string();
    project.pipe(&input, "run flow --input -").exits(0);

    assert_eq!(project.model.count(CANDIDATE), 1);
}

#[test]
fn a_key_pays_for_one_shadow() {
    let workflow = format!("rollout_key: ${{{{ input.text }}}}\n{ECHO_INPUT}");
    let project = Project::with_workflow(&workflow);
    start_rollout(&project, "");

    let same_key = "{\"text\": \"key 0\"}\n".repeat(20);
    project.pipe(&same_key, "run flow --batch -").exits(0);
    send_traffic(&project, 0..3);

    assert_eq!(project.model.count(CANDIDATE), 3);
    let samples = &project.json("rollout status echo")["guards"][0]["samples"];
    assert_eq!(samples["candidate"], 3);
}

#[test]
fn pending_shadows_are_dropped_unpaid_after_a_rollback() {
    let workflow = format!("{ECHO_INPUT}    repairs: 0\n");
    let project = Project::with_workflow(&workflow);
    project.edit("stipule.yaml", "retries: 0", "retries: 0, concurrency: 2");
    start_rollout(&project, "");
    project
        .model
        .answer(echo_except(CANDIDATE, says("no JSON")));

    send_traffic(&project, 0..200);

    let status = project.json("rollout status echo");
    assert_eq!(status["state"], "rolled_back");
    assert_eq!(
        status["guards"][0]["samples"]["candidate"],
        project.model.count(CANDIDATE)
    );
}

#[test]
fn a_request_that_a_crash_has_cut_short_has_an_unknown_cost() {
    let project = Project::with_workflow(ECHO_INPUT);
    set_price(&project);
    crash_during_follow_ups(&project);

    project.cli("run other").exits(0);

    let row = &project.list("report --by skill")[0];
    assert_costs(&row["cost_usd"], 1.0);
    assert_eq!(row["shadows"], 1);
    assert_eq!(row["shadow_cost_usd"], json!(null));
    assert_eq!(row["judge_cost_usd"], json!(null));
}
