//! What a report says of monitors: their scores, drops, errors and judges.

use serde_json::json;

use super::{FLOW, assert_costs, only_row, project, send};
use crate::support::{Project, array, echo, mentions, says};

fn monitored(monitor: &str) -> Project {
    let project = project(FLOW);
    let cases = format!(
        "cases: [{{input: {{text: hi}}, expect: {{text: hi}}}}]\nmonitors:\n  right: {monitor}"
    );
    project.write("skills/echo/evals/cases.yaml", cases);
    project
}

#[test]
fn a_drop_is_shown_with_its_interval_and_noise_is_not() {
    let project = monitored("{assert: \"output.text == 'good'\"}");
    let steady = ["good", "good", "bad", "good", "good", "good"].repeat(7);
    send(&project, steady.into_iter().chain(["bad", "bad"]));
    assert_eq!(only_row(&project)["drops"], json!([]));
    project.cli("report").exits(0).omits("drop");

    send(&project, ["bad"; 28]);

    let row = only_row(&project);
    let drop = &array(&row["drops"])[0];
    assert_eq!(drop["metric"], "right");
    assert_eq!(drop["scored_after"], 30);
    assert_eq!(drop["after"], 0.0);
    let size = drop["before"].as_f64().unwrap();
    let end = |index: usize| drop["interval"][index].as_f64().unwrap();
    assert!(0.0 < end(0) && end(0) < size && size < end(1), "{drop}");
    project
        .cli("report")
        .prints("`right` of echo fell from 0.83 to 0.00")
        .prints("99% interval");
}

#[test]
fn a_monitors_error_is_shown_and_is_no_score() {
    let project = monitored("{assert: output.text | int > 0}");

    let runs = send(&project, ["1", "many"]);

    let row = only_row(&project);
    assert_eq!(row["scores"], json!({"right": 1.0}));
    assert_eq!(row["monitor_errors"], json!({"right": 1}));
    project
        .cli("report")
        .prints("the monitor `right` of echo failed on 1 decision")
        .prints(&format!("In run {}", runs[1]));
}

#[test]
fn a_judge_is_paid_for_apart_from_the_decision() {
    let project = monitored("{judge: Is it polite?, sample: 1}");
    project.model.answer(|request| {
        if mentions(request, "polite") {
            return says(r#"{"reason": "It is.", "passed": true}"#);
        }
        echo(request)
    });

    send(&project, ["one", "two"]);

    let row = only_row(&project);
    assert_eq!(row["decisions"], 2);
    assert_eq!(row["scores"], json!({"right": 1.0}));
    assert_costs(&row["cost_usd"], 2.0);
    assert_costs(&row["judge_cost_usd"], 2.0);
}
