//! Canaries, their guards, and what people can do to them.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{FLOW, is_new, lines};
use crate::support::{Project, Running, echo, eventually, says};

fn started(options: &str) -> Project {
    let project = Project::with_two_versions(FLOW, "");
    project
        .cli(&format!("rollout start echo@1.0.1 {options}"))
        .exits(0);
    project
}

fn answering(project: &Project) -> Value {
    project.json("run flow --set text=one");
    project.json("why")["decisions"][0]["skill"]["version"].take()
}

#[test]
fn what_cannot_be_rolled_out_is_refused_with_the_reason() {
    let project = Project::with_two_versions(FLOW, "");
    project
        .cli("rollout status echo")
        .exits(0)
        .tells("has had no rollout");
    project
        .cli("rollout status ecko")
        .exits(2)
        .tells("did you mean `echo`");
    project
        .cli("rollout start echo@1.0.2")
        .exits(1)
        .tells("is not published");
    project
        .cli("rollout start echo@1.0.0")
        .exits(1)
        .tells("stable version already");
    project
        .cli("rollout start echo@1.0.1 --stages 50,5")
        .exits(2)
        .tells("rising percentages");
    project.publish("2.0.0", "NEWER", "required_capabilities: [unbound]");
    project
        .cli("rollout start echo@2.0.0")
        .exits(1)
        .tells("no workflow would get 2.0.0");
    project.write("workflows/flow.yaml", FLOW.replace("@^1", ""));
    for command in ["start", "promote"] {
        project
            .cli(&format!("rollout {command} echo@2.0.0"))
            .exits(1)
            .tells("would break a workflow")
            .tells("unbound");
    }
    let starts = [(); 4].map(|()| project.command("rollout start echo@1.0.1").spawn().unwrap());
    assert_eq!(
        starts
            .map(|it| it.wait_with_output().unwrap().status.success())
            .iter()
            .filter(|&&it| it)
            .count(),
        1
    );
    project
        .cli("rollout start echo@1.0.1")
        .exits(1)
        .tells("has a rollout of 1.0.1 already");
    project.write(
        "workflows/flow.yaml",
        FLOW.replacen("${{ input.text }}", "input.text", 1),
    );
    project
        .cli("check")
        .exits(2)
        .tells("`rollout_key` must be made of the `input`");
}

#[test]
fn processes_share_one_sample_for_each_key_and_no_key_moves_back() {
    let project = started("--stages 20,60 --min-samples 10 --metric right");
    project.write("keys.jsonl", lines(0..150));
    let batches = [(); 3].map(|()| {
        project
            .command("run flow --batch keys.jsonl")
            .spawn()
            .unwrap()
    });
    std::thread::scope(|all| {
        _ = batches.map(|it| all.spawn(|| assert!(it.wait_with_output().unwrap().status.success())))
    });
    let status = project.status();
    assert_eq!(
        status["samples"]["stable"].as_u64().unwrap()
            + status["samples"]["candidate"].as_u64().unwrap(),
        150
    );
    assert_eq!(
        [&status["stage"], &status["history"][1]["by"]],
        [&json!(60), &json!("stipule")]
    );
    let keys = || {
        project
            .decisions("arm=='canary'")
            .into_iter()
            .map(|it| it["input"].to_string())
    };
    let before: Vec<_> = keys().collect();
    project.traffic(0..150);
    let again: HashSet<_> = keys().take(keys().count() - before.len()).collect();
    assert!(before.iter().all(|key| again.contains(key)) && (60..120).contains(&again.len()));
}

#[test]
fn a_metric_without_feedback_never_passes_and_with_it_there_is_a_holdback() {
    let project = started("--stages 50 --min-samples 20 --metric right --auto-promote");
    project.traffic(0..900);
    project
        .cli("rollout status echo")
        .tells("answers 50% of keys")
        .tells("`right` needs scores for both versions");
    let score = |it: &Value| {
        format!(
            "{}\r\n\r\n",
            json!({"run": it["run"], "step": "a", "metric": "right", "value": 1})
        )
    };
    let scores: String = project.decisions("true").iter().map(score).collect();
    project
        .pipe(&format!("\u{feff}{scores}"), "feedback --batch -")
        .exits(0)
        .tells("900 scores")
        .tells("is promoted");
    assert_eq!(
        [&project.status()["stable"], &project.status()["stage"]],
        ["1.0.1", "holdback"]
    );
    project.model.answer(|request| {
        if is_new(request) {
            says("no JSON")
        } else {
            echo(request)
        }
    });
    project
        .pipe(&lines(900..1500), "run flow --batch -")
        .tells("has been rolled back");
    let held = project.decisions("arm=='holdback'");
    assert!(!held.is_empty() && held.iter().all(|it| it["skill"]["version"] == "1.0.0"));
    assert_eq!(answering(&project), "1.0.0");
}

#[test]
fn people_pause_promote_and_roll_back_and_the_history_says_who() {
    let project = started("--stages 100");
    project.cli("plan flow").tells("rolling out 1.0.1");
    for (command, version) in [
        ("pause echo --reason lunch", "1.0.0"),
        ("resume echo", "1.0.1"),
        ("promote echo", "1.0.1"),
        ("rollback echo", "1.0.0"),
        ("rollback echo", "1.0.0"),
        ("promote echo@1.0.1 --force", "1.0.1"),
        ("promote echo@1.0.0", "1.0.0"),
    ] {
        let status = project.json(&format!("rollout {command}"));
        assert_eq!(answering(&project), version, "{command}");
        assert_eq!(
            status["history"][1]["by"],
            crate::support::user(),
            "{command}"
        );
    }
    project
        .cli("rollout resume echo")
        .exits(1)
        .tells("promoted already");
    project.cli("skills show echo").tells("1.0.0 (stable)");
}

#[test]
fn a_rollback_after_a_promotion_reaches_the_rest_of_a_batch() {
    let project = Project::with_two_versions(FLOW, "");
    project.cli("rollout promote echo@1.0.1").exits(0);
    project
        .model
        .answer(|request| echo(request).set_delay(Duration::from_millis(50)));
    project.write("keys.jsonl", lines(0..2000));
    let mut batch = project.command("run flow --batch keys.jsonl --concurrency 1");
    let _running = Running(batch.stdout(std::process::Stdio::null()).spawn().unwrap());
    eventually(|| project.model.count("NEW") > 0);
    project.cli("rollout rollback echo").exits(0);
    eventually(|| project.model.count("OLD") > 0);
}

#[test]
fn a_run_keeps_its_arm_through_a_kill_and_leaves_it_after_a_failure() {
    let project = started("--stages 100");
    project.write(
        "workflows/flow.yaml",
        FLOW.replace(", on_error: continue", ""),
    );
    project.model.answer(|_| crate::support::never());
    drop(project.start_until("run flow --set text=slow", "slow"));
    project.cli("rollout rollback echo").exits(0);
    project.model.answer(|request| {
        if is_new(request) {
            says("no JSON")
        } else {
            echo(request)
        }
    });
    project.cli("runs resume last").exits(1);
    project.cli("runs resume last").exits(0);
    project
        .cli("why")
        .tells("among the 100% that 1.0.1 was tried on")
        .tells("1.0.1 has been rolled back");
}

#[test]
fn outages_and_cache_hits_are_no_samples_but_a_rejected_request_is() {
    let project = started("--stages 100");
    project.write(
        "workflows/flow.yaml",
        FLOW.replace("repairs: 0", "cache: 1h").replacen(
            "${{ input.text }}",
            "${{ input.key }}",
            1,
        ),
    );
    for (key, (status, samples)) in [(503, 0), (429, 0), (401, 0), (400, 1), (200, 2), (200, 2)]
        .into_iter()
        .enumerate()
    {
        project.model.answer(move |request| {
            if status == 200 {
                echo(request)
            } else {
                ResponseTemplate::new(status)
            }
        });
        project.cli(&format!("run flow --set text=same --set key={key}"));
        assert_eq!(
            project.status()["samples"]["candidate"],
            samples,
            "{status}"
        );
    }
}

#[test]
fn a_route_and_a_loop_in_a_child_workflow_share_the_runs_one_arm() {
    let project = started("--stages 50 --min-samples 1000");
    project.write(
        "workflows/child.yaml",
        "steps: {each: {skill: echo, for_each: [a, b], with: {text: '${{ item }}'}}}",
    );
    project.write(
        "workflows/flow.yaml",
        "steps: {child: {workflow: child}, routed: {route: {among: 'ech*'}, with: {text: c}}}",
    );
    project.traffic(0..30);
    let decisions = project.decisions("true");
    let arms: HashSet<_> = decisions
        .iter()
        .map(|it| (it["run"].to_string(), it["arm"].to_string()))
        .collect();
    assert_eq!((decisions.len(), arms.len()), (90, 30));
    assert_eq!(
        project.status()["samples"]["candidate"],
        project.decisions("arm=='canary'").len() / 3
    );
    assert_eq!(project.json("replay echo@1.0.1")["replayed"], 90);
    project
        .cli("feedback last child right=1")
        .exits(2)
        .tells("`child/each[0]`");
}

#[test]
fn bad_feedback_is_refused_whole_and_only_the_first_score_counts() {
    let project = started("--stages 100 --metric right");
    project.traffic(0..1);
    for (typed, words) in [
        ("last b right=1", "no decision"),
        ("last a other=1 right=1.5", "from 0 (bad) to 1 (good)"),
        ("last a right=NaN", "from 0 (bad) to 1 (good)"),
        ("last a right=yes", "such as `correct=1`"),
        ("zzz a right=1", "no run `zzz`"),
    ] {
        project
            .cli(&format!("feedback {typed}"))
            .exits(2)
            .tells(words);
    }
    let good = json!({"run": "last", "step": "a", "metric": "right", "value": 1});
    project
        .pipe(&format!("{good}\n{{}}\nx"), "feedback --batch -")
        .exits(2)
        .tells("line 2")
        .tells("line 3");
    assert_eq!(project.decisions("true")[0]["feedback"], json!([]));
    assert_eq!(
        ["0.25", "1"]
            .map(|value| project.json(&format!("feedback last a Right={value}"))["counted"].take()),
        [1, 0]
    );
    project
        .cli("feedback last a rihgt=1")
        .exits(0)
        .tells("0 of them reached a guard");
    let user = crate::support::user();
    project
        .cli("why")
        .tells(&format!("right=0.25, by {user}"))
        .tells(&format!("right=1, by {user}"));
}

#[test]
fn decisions_lead_from_a_version_to_the_writes_that_it_fed() {
    let later = "\n  b: {value: '${{ steps.a.output }}'}\n  c: {call: pay, with: {for: '${{ steps.b.output }}'}}\n  d: {call: pay}";
    let project = Project::with_two_versions(&format!("{FLOW}{later}"), "");
    project.traffic(0..2);
    project
        .cli("run flow --set text=forced --use echo@1.0.1")
        .exits(0);
    let touched = project.json("decisions --skill echo@1.0.1 --since 1h");
    assert_eq!(touched.as_array().unwrap().len(), 1);
    assert_eq!(
        touched[0]["writes"],
        json!([{"step": "c", "capability": "pay", "count": 1}])
    );
    project.cli("why last c").tells("a (echo@1.0.1)");
    assert_eq!(project.json("decisions --since 0s"), json!([]));
    project
        .cli("decisions --limit 4")
        .tells("4 decisions in 2 runs");
    project
        .cli("decisions --where outpt")
        .exits(2)
        .tells("did you mean `output`");
}

#[test]
fn failures_that_are_no_samples_hold_a_candidate_back() {
    for failure in [says("no JSON"), ResponseTemplate::new(503)] {
        let project = started("--stages 50,60 --min-samples 40 --auto-promote");
        project.write(
            "workflows/flow.yaml",
            format!("{FLOW}\n  b: {{skill: echo, needs: a, with: {{text: LATER}}, repairs: 0}}"),
        );
        let is_later = |request: &Value| request.to_string().contains("LATER");
        project.model.answer(move |it| {
            if is_new(it) && is_later(it) {
                failure.clone()
            } else {
                echo(it)
            }
        });
        project.traffic(0..200);
        project
            .cli("rollout status echo")
            .tells("answers 50% of keys")
            .tells("has failed 50%, against 0%");
    }
}

#[test]
fn each_key_of_a_child_workflow_sticks_and_a_flawless_candidate_is_told_what_it_needs() {
    let project = started("--stages 50 --min-samples 1 --auto-promote");
    project.write("workflows/child.yaml", FLOW);
    let each =
        "{workflow: child, for_each: ['${{ input.text }}', acme], with: {text: '${{ item }}'}}";
    project.write("workflows/flow.yaml", format!("steps: {{each: {each}}}"));
    project.traffic(0..30);
    assert_eq!(
        project
            .decisions("input.text=='acme'")
            .iter()
            .map(|it| &it["arm"])
            .collect::<HashSet<_>>()
            .len(),
        1
    );
    project
        .cli("rollout status echo")
        .tells("`failure_rate` needs about");
}

#[test]
fn a_range_without_the_stable_version_takes_a_promotion_but_no_rollout() {
    let project = Project::with_two_versions(&FLOW.replace("^1", "^1.0.1"), "");
    project
        .cli("rollout start echo@1.0.1")
        .exits(1)
        .tells("admits both it and 1.0.0");
    project.cli("rollout promote echo@1.0.1").exits(0);
    project
        .cli("decisions --skill ecko")
        .exits(0)
        .tells("did you mean `echo`");
}
