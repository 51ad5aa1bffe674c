//! Schedules under a real server and a real clock.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::{TAKE_TEXT, firings, firings_in, project, run_of, set_triggers};
use crate::serving::ApiServer;
use crate::support::{assert_contains, eventually, pluck, string};

const EACH_SECOND: &str =
    "tick: {schedule: '* * * * * *', workflow: flow, with: {text: '${{ trigger.time }}'}}";

fn scheduled_time(firing: &Value) -> SystemTime {
    humantime::parse_rfc3339(string(&firing["id"])).unwrap()
}

/// Returns a trigger that fires once a day, at this time.
fn daily_at(time: SystemTime) -> String {
    let text = humantime::format_rfc3339_seconds(time).to_string();
    let line = format!(
        "{} {} {} * * *",
        &text[17..19],
        &text[14..16],
        &text[11..13]
    );
    format!("daily: {{schedule: '{line}', workflow: flow, with: {{text: x}}}}")
}

#[test]
fn a_time_is_skipped_while_the_last_run_is_unfinished() {
    let project = project("steps: {ok: {approval: Go?}}");
    set_triggers(&project, EACH_SECOND);
    let _server = ApiServer::new(&project, "");
    eventually(|| firings_in(&project, "tick", "skipped").len() >= 2);
    eventually(|| firings(&project, "tick")[0]["run_status"] == "waiting");

    let first = firings(&project, "tick").remove(0);
    let run = string(&first["run"]);
    assert_eq!(run_of(&project, &first)["input"]["text"], first["id"]);
    assert_eq!(project.list("runs list").len(), 1);
    eventually(|| firings_in(&project, "tick", "skipped").len() >= 3);
    let skipped = firings_in(&project, "tick", "skipped").pop().unwrap();
    assert_contains(string(&skipped["reason"]), run);

    project.cli(&format!("approve {run}")).exits(0);
    eventually(|| firings_in(&project, "tick", "started").len() == 2);
}

#[test]
fn only_the_latest_time_is_caught_up() {
    let project = project(TAKE_TEXT);
    set_triggers(&project, EACH_SECOND);
    let server = ApiServer::new(&project, "");
    eventually(|| !firings(&project, "tick").is_empty());
    server.shut_down();

    let count = firings(&project, "tick").len();
    sleep(Duration::from_secs(4));
    let restart = SystemTime::now();
    let _server = ApiServer::new(&project, "");
    eventually(|| firings(&project, "tick").len() > count);

    let caught_up = scheduled_time(&firings(&project, "tick")[count]);
    assert!(caught_up > restart - Duration::from_secs(1));
}

#[test]
fn a_time_counts_only_if_its_line_was_served_before_it() {
    let project = project(TAKE_TEXT);
    let serve_with = |daily: &str| {
        set_triggers(&project, &format!("{daily}\n{EACH_SECOND}"));
        let count = firings(&project, "tick").len();
        let server = ApiServer::new(&project, "");
        eventually(|| firings(&project, "tick").len() > count + 1);
        server.shut_down();
    };

    serve_with(&daily_at(SystemTime::now() - Duration::from_secs(60)));
    serve_with(&daily_at(SystemTime::now()));
    assert!(firings(&project, "daily").is_empty());

    let soon = SystemTime::now() + Duration::from_secs(10);
    serve_with(&daily_at(soon));
    eventually(|| SystemTime::now() > soon);
    serve_with(&daily_at(soon));
    serve_with(&daily_at(soon));
    assert_eq!(pluck(&firings(&project, "daily"), "/state"), ["started"]);
}

#[test]
fn triggers_follow_a_reloaded_project() {
    let project = project(TAKE_TEXT);
    let server = ApiServer::new(&project, "");
    set_triggers(&project, EACH_SECOND);
    eventually(|| !firings_in(&project, "tick", "started").is_empty());

    set_triggers(&project, &EACH_SECOND.replace("tick", "tock"));
    eventually(|| !firings_in(&project, "tock", "started").is_empty());
    let ticks = firings(&project, "tick").len();

    // A project with a mistake leaves the last good triggers firing.
    project.write_workflow("broken", "steps: {a: {skill: nope}}");
    let tocks = firings_in(&project, "tock", "started").len();
    eventually(|| firings_in(&project, "tock", "started").len() > tocks + 2);

    assert_eq!(firings(&project, "tick").len(), ticks);
    assert_eq!(server.list("/api/triggers")[0]["name"], "tock");
    server
        .get("/api/triggers?from=soon")
        .refuses(422, "not a time");
}
