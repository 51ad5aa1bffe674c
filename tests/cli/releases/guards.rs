//! What `rollout status` shows of corrected scores, and of the candidate's savings.

use serde_json::{Value, json};

use super::FLOW;
use crate::support::{Project, array};

/// Gives one score for `right` to each decision that meets a condition, in one batch.
fn score(project: &Project, condition: &str, value: f64) {
    let mut batch = String::new();
    for decision in project.decisions_where(condition) {
        let score = json!({"run": decision["run"], "step": "a", "metric": "right", "value": value});
        batch += &format!("{score}\n");
    }
    project.pipe(&batch, "feedback --batch -").exits(0);
}

fn metric_guard(project: &Project) -> Value {
    let status = project.rollout_status();
    array(&status["guards"]).last().unwrap().clone()
}

#[test]
fn corrections_take_evidence_away_and_raise_an_alarm() {
    let project = Project::with_rollout("--stages shadow --metric right");
    project.send_traffic(0..10);
    score(&project, "arm!='shadow'", 1.0);
    score(&project, "arm=='shadow'", 0.0);
    assert_eq!(metric_guard(&project)["estimate"], 1.0);

    score(&project, "arm=='shadow'", 1.0);
    assert_eq!(metric_guard(&project)["estimate"], 0.0);
    assert_eq!(metric_guard(&project)["samples"]["candidate"], 10);

    project.send_traffic(10..30);
    score(&project, "true", 1.0);
    assert_eq!(project.rollout_status()["state"], "active");

    score(&project, "arm=='shadow'", 0.0);
    project
        .cli("rollout status echo")
        .prints("is rolled back")
        .prints("scored 0% on `right`, against 100%, over 30 and 30 samples");
}

/// Creates a project that rolls out the model `small` against `large`, which has a price.
fn model_rollout(small_price: &str) -> Project {
    let project = Project::with_two_versions(FLOW, "");
    let url = project.model.url();
    let common = format!("provider: openai_compatible, base_url: '{url}/v1'");
    let settings = format!(
        "models:\n  default: {{{common}, model: large, price: {{input: 10, output: 10}}}}\n  \
         small: {{{common}, model: small, {small_price}}}\n"
    );
    project.write("stipule.yaml", &settings);
    project.cli("rollout start echo --model small").exits(0);
    project.send_traffic(0..3);
    project
}

#[test]
fn the_status_shows_what_a_cheaper_model_saves() {
    let project = model_rollout("price: {input: 1, output: 1}");

    let cost = &project.rollout_status()["savings"]["cost_usd"];

    assert!((cost["saved"].as_f64().unwrap() - 0.9).abs() < 1e-9);
    project
        .cli("rollout status echo")
        .prints("echo on small is in shadow, while the model `default` answers")
        .prints("costs 90% less");
}

#[test]
fn an_unknown_price_is_no_saving() {
    let project = model_rollout("");

    let cost = &project.rollout_status()["savings"]["cost_usd"];

    assert_eq!(cost["candidate"], Value::Null);
    assert_eq!(cost["saved"], Value::Null);
    assert_eq!(cost["unknown"]["candidate"], 3);
    project
        .cli("rollout status echo")
        .prints("saves an unknown amount");
}
