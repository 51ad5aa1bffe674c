//! Canaries, their guards, and the commands with which people steer them.

use std::collections::HashSet;
use std::process::Stdio;
use std::time::Duration;

use indoc::indoc;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{FLOW, candidate_gets, inputs_for, is_from_candidate};
use crate::support::{
    Project, Running, echo, eventually, mentions, no_reply, pluck, race, says, user,
};

/// Starts a run, and returns the version that it used.
fn version_in_use(project: &Project) -> Value {
    project.json("run flow --set text=one");
    project.last_decisions()[0]["skill"]["version"].clone()
}

/// Returns the different values that decisions have at a JSON pointer.
fn distinct(decisions: &[Value], pointer: &str) -> HashSet<Value> {
    pluck(decisions, pointer).into_iter().collect()
}

#[test]
fn what_cannot_be_rolled_out_is_refused_with_the_reason() {
    let project = Project::with_two_versions(FLOW, "");
    let rollout = |arguments: &str| project.cli(&format!("rollout {arguments}"));

    rollout("status echo").exits(0).prints("has had no rollout");
    rollout("status ecko")
        .exits(2)
        .prints("did you mean `echo`");
    rollout("start echo@1.0.2")
        .exits(1)
        .prints("is not published");
    rollout("start echo@1.0.0")
        .exits(1)
        .prints("already the stable version");
    rollout("start echo@1.0.1 --stages 50,5")
        .exits(2)
        .prints("increasing percentages");

    project.publish("2.0.0", "NEWER", "required_capabilities: [unbound]");
    rollout("start echo@2.0.0")
        .exits(1)
        .prints("no workflow would use 2.0.0");

    project.edit("workflows/flow.yaml", "echo@^1", "echo");
    for arguments in ["start echo@2.0.0", "promote echo@2.0.0"] {
        rollout(arguments)
            .exits(1)
            .prints("would break a workflow")
            .prints("unbound");
    }

    // Only one rollout of a skill can start, even at the same moment.
    let codes = race(4, || rollout("start echo@1.0.1").code);
    assert_eq!(codes.iter().filter(|&&code| code == 0).count(), 1);
    rollout("start echo@1.0.1")
        .exits(1)
        .prints("already has a rollout of 1.0.1");
}

#[test]
fn check_refuses_a_rollout_key_that_does_not_depend_on_the_input() {
    let workflow = FLOW.replace("rollout_key: ${{ input.text }}", "rollout_key: input.text");
    let project = Project::with_workflow(&workflow);

    project
        .cli("check")
        .exits(2)
        .prints("`rollout_key` must be computed from `input`");
}

#[test]
fn processes_share_one_sample_for_each_key_and_no_key_moves_back() {
    let project = Project::with_rollout("--stages 20,60 --min-samples 10 --metric right");
    project.write("keys.jsonl", inputs_for(0..150));

    race(3, || project.cli("run flow --batch keys.jsonl").exits(0));

    let status = project.rollout_status();
    let samples = |arm: &str| status["samples"][arm].as_u64().unwrap();
    assert_eq!(samples("stable") + samples("candidate"), 150);
    assert_eq!(status["stage"], 60);
    assert_eq!(status["history"][1]["by"], "stipule");

    // Each key that has had the candidate gets it again.
    let earlier = project.decisions_where("arm=='canary'");
    project.send_traffic(0..150);
    let all = project.decisions_where("arm=='canary'");
    let later = &all[..all.len() - earlier.len()];

    let earlier_keys = distinct(&earlier, "/input");
    let later_keys = distinct(later, "/input");
    assert!(earlier_keys.is_subset(&later_keys));
    assert!((60..120).contains(&later_keys.len()));
}

/// Returns a batch that scores every decision as right, with a byte order mark and blank lines.
fn perfect_scores(project: &Project) -> String {
    let mut batch = String::from("\u{feff}");
    for decision in project.all_decisions() {
        let score = json!({"run": decision["run"], "step": "a", "metric": "right", "value": 1});
        batch += &format!("{score}\r\n\r\n");
    }
    batch
}

#[test]
fn a_metric_needs_feedback_to_pass_and_a_holdback_guards_the_promotion() {
    let project =
        Project::with_rollout("--stages 50 --min-samples 20 --metric right --auto-promote");
    project.send_traffic(0..900);
    project
        .cli("rollout status echo")
        .prints("answers 50% of keys")
        .prints("`right` needs scores for both versions");

    let feedback = project.pipe(&perfect_scores(&project), "feedback --batch -");
    feedback.exits(0).prints("900 scores").prints("is promoted");
    let status = project.rollout_status();
    assert_eq!(status["stable"], "1.0.1");
    assert_eq!(status["stage"], "holdback");

    project.model.answer(candidate_gets(says("no JSON")));
    let traffic = project.pipe(&inputs_for(900..1500), "run flow --batch -");
    traffic.prints("has been rolled back");

    let held_back = project.decisions_where("arm=='holdback'");
    assert!(!held_back.is_empty());
    for decision in held_back {
        assert_eq!(decision["skill"]["version"], "1.0.0");
    }
    assert_eq!(version_in_use(&project), "1.0.0");
}

#[test]
fn people_pause_promote_and_roll_back_and_the_history_says_who() {
    let project = Project::with_rollout("--stages 100");
    project.cli("plan flow").prints("rolling out 1.0.1");
    let version_after = |command: &str| {
        let status = project.json(&format!("rollout {command}"));
        assert_eq!(status["history"][1]["by"], user(), "{command}");
        version_in_use(&project)
    };

    assert_eq!(version_after("pause echo --reason lunch"), "1.0.0");
    assert_eq!(version_after("resume echo"), "1.0.1");
    assert_eq!(version_after("promote echo"), "1.0.1");
    assert_eq!(version_after("rollback echo"), "1.0.0");
    assert_eq!(version_after("rollback echo"), "1.0.0");
    assert_eq!(version_after("promote echo@1.0.1 --force"), "1.0.1");
    assert_eq!(version_after("promote echo@1.0.0"), "1.0.0");

    project
        .cli("rollout resume echo")
        .exits(1)
        .prints("already been promoted");
    project.cli("skills show echo").prints("1.0.0 (stable)");
}

#[test]
fn a_rollback_after_a_promotion_reaches_the_rest_of_a_batch() {
    let project = Project::with_two_versions(FLOW, "");
    project.cli("rollout promote echo@1.0.1").exits(0);
    project
        .model
        .answer(|request| echo(request).set_delay(Duration::from_millis(50)));
    project.write("keys.jsonl", inputs_for(0..2000));
    let mut batch = project.command("run flow --batch keys.jsonl --concurrency 1");
    let _running = Running(batch.stdout(Stdio::null()).spawn().unwrap());
    eventually(|| project.model.count("NEW") > 0);

    project.cli("rollout rollback echo").exits(0);

    eventually(|| project.model.count("OLD") > 0);
}

#[test]
fn a_run_keeps_its_arm_through_a_kill_and_leaves_it_after_a_failure() {
    let project = Project::with_rollout("--stages 100");
    project.edit("workflows/flow.yaml", "on_error: continue", "");
    project.model.answer(|_| no_reply());
    drop(project.start_until("run flow --set text=slow", "slow"));
    project.cli("rollout rollback echo").exits(0);
    project.model.answer(candidate_gets(says("no JSON")));

    project.cli("runs resume last").exits(1);
    project.cli("runs resume last").exits(0);

    project
        .cli("why")
        .prints("among the 100% assigned to 1.0.1")
        .prints("1.0.1 has been rolled back");
}

#[test]
fn outages_and_cache_hits_do_not_count_as_samples_but_a_rejected_request_does() {
    let project = Project::with_rollout("--stages 100");
    let workflow = indoc! {"
        rollout_key: ${{ input.key }}
        steps:
          a:
            skill: echo@^1
            with:
              text: ${{ input.text }}
            cache: 1h
            on_error: continue
    "};
    project.write_workflow("flow", workflow);
    let mut key = 0;
    let mut samples_after_reply = |status: u16| {
        project.model.answer(move |request| match status {
            200 => echo(request),
            _ => ResponseTemplate::new(status),
        });
        project.cli(&format!("run flow --set text=same --set key={key}"));
        key += 1;
        project.rollout_status()["samples"]["candidate"].clone()
    };

    assert_eq!(samples_after_reply(503), 0);
    assert_eq!(samples_after_reply(429), 0);
    assert_eq!(samples_after_reply(401), 0);
    assert_eq!(samples_after_reply(400), 1);
    assert_eq!(samples_after_reply(200), 2);
    assert_eq!(samples_after_reply(200), 2, "a cache hit");
}

#[test]
fn a_route_and_a_loop_in_a_child_workflow_share_the_arm_of_their_run() {
    let project = Project::with_rollout("--stages 50 --min-samples 1000");
    let parent = indoc! {"
        steps:
          child: {workflow: child}
          routed:
            route: {among: 'ech*'}
            with: {text: c}
    "};
    let child = indoc! {"
        steps:
          each:
            skill: echo
            for_each: [a, b]
            with:
              text: ${{ item }}
    "};
    project.write_workflow("flow", parent);
    project.write_workflow("child", child);

    project.send_traffic(0..30);

    // Each run makes three decisions, which have one arm and give one sample.
    let decisions = project.all_decisions();
    let arms_of_runs: HashSet<_> = decisions
        .iter()
        .map(|decision| (&decision["run"], &decision["arm"]))
        .collect();
    assert_eq!(decisions.len(), 90);
    assert_eq!(arms_of_runs.len(), 30);
    let canary_runs = project.decisions_where("arm=='canary'").len() / 3;
    assert_eq!(
        project.rollout_status()["samples"]["candidate"],
        canary_runs
    );

    assert_eq!(project.json("replay echo@1.0.1")["replayed"], 90);
    project
        .cli("feedback last child right=1")
        .exits(2)
        .prints("`child/each[0]`");
}

#[test]
fn failures_that_are_not_sampled_still_stop_a_candidate_from_advancing() {
    // A run's sample comes from its first decision, and the candidate fails only in the second.
    let second_step = "  b: {skill: echo, needs: a, with: {text: LATER}, repairs: 0}";

    for failure in [says("no JSON"), ResponseTemplate::new(503)] {
        let project = Project::with_rollout("--stages 50,60 --min-samples 40 --auto-promote");
        project.write_workflow("flow", &format!("{FLOW}{second_step}"));
        project.model.answer(move |request| {
            if is_from_candidate(request) && mentions(request, "LATER") {
                failure.clone()
            } else {
                echo(request)
            }
        });

        project.send_traffic(0..200);

        project
            .cli("rollout status echo")
            .prints("answers 50% of keys")
            .prints("has failed 50% of the time, against 0%");
    }
}

#[test]
fn a_key_of_a_child_workflow_keeps_its_arm_and_status_says_how_many_samples_are_needed() {
    let project = Project::with_rollout("--stages 50 --min-samples 1 --auto-promote");
    let parent = indoc! {"
        steps:
          each:
            workflow: child
            for_each: ['${{ input.text }}', acme]
            with:
              text: ${{ item }}
    "};
    project.write_workflow("flow", parent);
    project.write_workflow("child", FLOW);

    project.send_traffic(0..30);

    let decisions_for_acme = project.decisions_where("input.text=='acme'");
    assert_eq!(distinct(&decisions_for_acme, "/arm").len(), 1);
    project
        .cli("rollout status echo")
        .prints("`failure_rate` needs about");
}

#[test]
fn a_range_without_the_stable_version_allows_a_promotion_but_no_rollout() {
    let project = Project::with_two_versions(&FLOW.replace("^1", "^1.0.1"), "");

    project
        .cli("rollout start echo@1.0.1")
        .exits(1)
        .prints("includes both the candidate and 1.0.0");
    project.cli("rollout promote echo@1.0.1").exits(0);
}
