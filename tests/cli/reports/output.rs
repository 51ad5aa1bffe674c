//! The period and the keys of a report, and the forms that it is printed in.

use serde_json::json;
use stipule_source::csv;

use super::{FLOW, project, send};
use crate::support::{pluck, string};

#[test]
fn a_period_is_exact() {
    let project = project(FLOW);
    send(&project, ["one", "two", "three"]);
    let times = pluck(&project.list("decisions"), "/ended_at");
    let middle = string(&times[1]);
    let today = &middle[..10];

    let count = |options: &str| {
        let listed = project.list(&format!("decisions {options}")).len();
        let rows = project.list(&format!("report {options}"));
        let reported: u64 = rows
            .iter()
            .map(|row| row["decisions"].as_u64().unwrap())
            .sum();
        assert_eq!(reported, listed as u64, "{options}");
        listed
    };
    let later = times.iter().filter(|time| string(time) >= middle).count();

    assert_eq!(count(&format!("--since {middle}")), later);
    assert_eq!(count(&format!("--until {middle}")), 3 - later);
    assert_eq!(count("--since 100000y"), 3);
    assert_eq!(count("--until 1d"), 0);
    assert_eq!(count("--since 1900-01-01 --until 9999-01-01"), 3);
    let days = project.list(&format!("report --since {today} --until {today} --by day"));
    assert_eq!(pluck(&days, "/day"), [today]);
}

#[test]
fn rows_have_only_the_keys_that_are_asked_for() {
    let project = project(FLOW);
    project.cli("run flow --set text=a").exits(0);
    project.cli("run flow --set text=b --model cheap").exits(0);

    let rows = project.list("report");
    assert_eq!(pluck(&rows, "/model"), ["cheap", "default"]);
    assert_eq!(pluck(&rows, "/version"), ["1.0.0", "1.0.0"]);

    let rows = project.list("report --by Arm --by workflow,arm");
    assert_eq!(pluck(&rows, "/arm"), ["working_copy"]);
    assert_eq!(rows[0].get("model"), None);
}

#[test]
fn mistakes_in_the_options_are_named() {
    let project = project(FLOW);

    for (options, message) in [
        ("--by modle", "did you mean `model`"),
        ("--since yesterday", "expected a duration"),
        ("--since 2026-01-31T09:30", "a time with its zone"),
        ("--since 2026-02-30", "a date such as"),
        ("--since 1d --until 2d", "the period is empty"),
        ("--csv --json", "not both"),
    ] {
        let report = project.cli(&format!("report {options}"));
        report.exits(2).prints(message);
    }
}

#[test]
fn a_project_without_runs_has_an_empty_report_and_gets_no_store() {
    let project = project(FLOW);

    project.cli("report").exits(0).prints("No decisions from");

    assert_eq!(project.json("report"), json!([]));
    assert_eq!(project.cli("report --csv").stdout.lines().count(), 1);
    assert!(!project.exists(".stipule"));
}

#[test]
fn a_name_stays_text_in_a_spreadsheet() {
    let project = project(FLOW);
    project.edit("stipule.yaml", "  cheap:", "  '-cheap':");
    project.cli("run flow --set text=a --model=-cheap").exits(0);
    project.cli("feedback last a correct=0.5").exits(0);

    let printed = project.cli("report --by model --csv").exits(0).stdout;

    let rows = csv::parse(&printed, Some(b',')).unwrap();
    let cell = |name: &str| {
        let column = rows[0].cells.iter().position(|title| title == name);
        rows[1].cells[column.unwrap()].as_str()
    };
    assert_eq!(rows.len(), 2);
    assert_eq!(cell("model"), "'-cheap");
    assert_eq!(cell("cost_usd"), "0.011");
    assert_eq!(cell("scores.correct"), "0.5");
}
