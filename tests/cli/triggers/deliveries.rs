//! What becomes of a webhook's deliveries once they are stored.

use std::fs::File;
use std::process::Stdio;

use indoc::indoc;
use serde_json::json;

use super::{TAKE_TEXT, deliver, firings, firings_in, project, run_of, set_triggers};
use crate::serving::ApiServer;
use crate::support::{Project, Running, echo, echo_except, eventually, no_reply, pluck, string};

const DESK: &str = "desk: {WEBHOOK, workflow: flow, with: {text: '${{ trigger.body.text }}'}}";

/// A workflow whose runs go one at a time, and each ask the model once.
pub(crate) const ONE_AT_A_TIME: &str = indoc! {"
    concurrency: {key: all}
    steps:
      a: {skill: echo, with: {text: '${{ input.text }}'}}
"};

#[test]
fn a_full_server_keeps_deliveries_and_starts_them_in_order() {
    keeps_deliveries_in_order(&project(ONE_AT_A_TIME));
}

/// Fills a server, delivers more than a page of firings, kills it, and lets two others go on.
pub(crate) fn keeps_deliveries_in_order(project: &Project) {
    set_triggers(project, DESK);
    project.model.answer(echo_except("text-0.", no_reply()));
    let full = ApiServer::new(project, "--max-runs 1");

    let texts: Vec<_> = (0..40).map(|number| format!("text-{number}.")).collect();
    for text in &texts {
        deliver(&full, "desk", text, json!({"text": text}));
    }
    eventually(|| project.model.count("text-0.") == 1);
    assert_eq!(full.list("/api/triggers")[0]["pending"], 39);
    drop(full);

    project.model.answer(echo);
    let _servers = [ApiServer::new(project, ""), ApiServer::new(project, "")];
    eventually(|| project.model.count("text-39.") == 1);

    let mut asked = Vec::new();
    for request in project.model.requests() {
        let request = request.to_string();
        asked.extend(texts.iter().find(|text| request.contains(*text)).cloned());
    }
    assert_eq!(asked[1..], texts);
    assert_eq!(project.list("runs list --limit 100").len(), 40);
}

#[test]
fn an_event_passes_pending_starts_and_still_reaches_their_runs() {
    events_pass_pending_starts(project(TAKE_TEXT));
}

/// Sends events before and after the deliveries that a full server keeps pending.
pub(crate) fn events_pass_pending_starts(project: Project) {
    project.write_workflow(
        "flow",
        indoc! {"
        steps:
          reply: {wait: {event: replied, key: '${{ input.text }}'}, timeout: 1h}
    "},
    );
    project.write_workflow("slow", ONE_AT_A_TIME);
    let replies = "replies: {WEBHOOK, event: replied, key: '${{ trigger.body.text }}'}";
    set_triggers(&project, &format!("{DESK}\n{replies}"));
    project.model.answer(|_| no_reply());
    let server = ApiServer::new(&project, "--max-runs 1");
    let slow = server.start_run("slow", "x");

    let send = "triggers fire replies --body";
    project
        .cli(&format!(r#"{send} {{"text":"early"}}"#))
        .exits(0);
    for key in ["early", "by-hook", "by-command"] {
        let receipt = deliver(&server, "desk", key, json!({"text": key}));
        assert_eq!(receipt["state"], "pending");
    }
    deliver(&server, "replies", "1", json!({"text": "by-hook"}));
    eventually(|| firings_in(&project, "replies", "sent").len() == 2);
    project
        .cli(&format!(r#"{send} {{"text":"by-command"}}"#))
        .exits(0);
    assert_eq!(firings_in(&project, "desk", "pending").len(), 3);

    server
        .post(&format!("{slow}/cancel"), json!({}))
        .expect_status(200);
    eventually(|| {
        pluck(&firings(&project, "desk"), "/run_status") == ["waiting", "succeeded", "succeeded"]
    });
}

#[test]
fn an_invalid_event_stays_failed_when_no_run_waits_any_more() {
    let project = project(indoc! {"
        steps:
          reply: {wait: {event: replied, key: k, schema: {type: object, required: [a]}}, timeout: 1h}
    "});
    set_triggers(
        &project,
        "replies: {WEBHOOK, event: replied, key: k, with: {b: 1}}",
    );
    project.cli("run flow").exits(3);
    let fired = project.cli("triggers fire replies");
    fired.exits(1).prints("triggers dismiss");
    project.cli("runs cancel last");

    let retried = project.cli("triggers retry replies");
    retried.exits(1).prints("in the workflow `flow`");

    set_triggers(
        &project,
        "replies: {WEBHOOK, event: replied, key: k, with: {a: 1}}",
    );
    assert_eq!(
        pluck(&project.list("triggers retry replies"), "/state"),
        ["sent"]
    );
}

#[test]
fn the_url_of_a_webhook_may_end_in_a_slash() {
    let project = project(TAKE_TEXT);
    set_triggers(&project, DESK);
    let server = ApiServer::new(&project, "");

    deliver(&server, "desk/", "1", json!({"text": "x"}));

    assert_eq!(firings(&project, "desk").len(), 1);
}

#[test]
fn the_log_says_to_restart_for_a_missing_secret() {
    let mut project = project(TAKE_TEXT);
    project.environment.retain(|(name, _)| *name != "HOOK");
    set_triggers(&project, DESK);
    let log = File::create(project.root().join("log")).unwrap();
    let mut command = project.command("serve --port 0");
    let _server = Running(command.stdout(Stdio::null()).stderr(log).spawn().unwrap());

    eventually(|| project.read("log").contains("restart the server"));
}

#[test]
fn a_rejected_delivery_is_kept_for_a_retry() {
    let project =
        project("concurrency: {key: all, when_busy: reject}\nsteps: {ok: {approval: Go?}}");
    set_triggers(&project, DESK);
    let server = ApiServer::new(&project, "");
    for id in ["first", "second", "second"] {
        deliver(&server, "desk", id, json!({"text": id}));
    }
    eventually(|| firings_in(&project, "desk", "failed").len() == 1);
    eventually(|| firings(&project, "desk")[0]["run_status"] == "waiting");

    let first = &firings(&project, "desk")[0];
    project
        .cli(&format!("approve {}", string(&first["run"])))
        .exits(0);
    let retried = project.list("triggers retry desk");

    assert_eq!(pluck(&retried, "/id"), ["second"]);
    assert_eq!(run_of(&project, &retried[0])["input"]["text"], "second");
}

#[test]
fn a_body_cannot_make_a_run_read_a_path() {
    let project = project(indoc! {"
        input_schema: {type: object, required: [text], properties: {text: {type: file}}}
        steps: {a: {value: '${{ input.text | text }}'}}
    "});
    set_triggers(&project, DESK);

    for body in [
        r#"{"text":"stipule.yaml"}"#,
        r#"{"text":{"$file":"stipule.yaml"}}"#,
    ] {
        let fired = project.cli(&format!("triggers fire desk --body {body}"));
        fired.exits(1).prints("a path or a URL is never read here");
    }
}

#[test]
fn a_delivery_is_a_repeat_after_its_run_is_pruned() {
    let project = project(TAKE_TEXT);
    set_triggers(&project, DESK);
    let server = ApiServer::new(&project, "");
    deliver(&server, "desk", "1", json!({"text": "x"}));
    eventually(|| firings(&project, "desk")[0]["run_status"] == "succeeded");

    project.cli("runs prune --older-than 0s").exits(0);
    assert_eq!(
        deliver(&server, "desk", "1", json!({"text": "x"}))["repeat"],
        true
    );
    assert!(project.list("runs list").is_empty());
}

#[test]
#[ignore = "needs Python"]
fn a_server_deletes_the_events_that_have_expired() {
    let project = project(TAKE_TEXT);
    project.cli("events send replied --key old").exits(0);
    let make_old = indoc! {"
        import sqlite3
        with sqlite3.connect('.stipule/store.db') as db:
            db.execute('UPDATE events SET sent_at = 0')
    "};
    project.write("make_old.py", make_old);
    project.shell("python3 make_old.py").exits(0);
    project.cli("events send replied --key new").exits(0);
    assert_eq!(project.list("events list").len(), 2);

    let _server = ApiServer::new(&project, "");

    eventually(|| pluck(&project.list("events list"), "/key") == ["new"]);
}
