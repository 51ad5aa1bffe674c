//! `stipule triggers`, without a server.

use indoc::indoc;
use serde_json::json;

use super::{TAKE_TEXT, firings, project, set_triggers};
use crate::support::{array, assert_contains, pluck, string};

#[test]
fn list_gives_the_next_times_and_makes_no_store() {
    let project = project(TAKE_TEXT);
    project
        .cli("triggers list")
        .exits(0)
        .prints("There are no triggers");
    set_triggers(
        &project,
        indoc! {"
        nightly:
          schedule: {cron: '30 2 * * *', timezone: Europe/Berlin}
          workflow: flow
          with: {text: x}
        scans: {folder: inbox, event: scanned, key: '${{ trigger.path }}'}
    "},
    );

    let listed = project.list("triggers list --from 2027-10-30");
    assert_eq!(
        array(&listed[0]["next"])[..3],
        [
            "2027-10-30T02:30:00+02:00",
            "2027-10-31T02:30:00+02:00",
            "2027-11-01T02:30:00+01:00"
        ]
    );
    assert!(listed[0]["last"].is_null());
    assert_eq!(listed[1]["next"], json!([]));
    assert_eq!(listed[1]["problem"], "the folder `inbox` does not exist");
    assert!(!project.exists(".stipule"));

    project
        .cli("triggers list --from soon")
        .exits(2)
        .prints("`soon` is not a time");
    project.cli("triggers list --from 9999-12-30").exits(0);
    project
        .cli("triggers history nighty")
        .exits(2)
        .prints("did you mean `nightly`?");
}

#[test]
fn each_kind_can_be_fired_by_hand() {
    let project = project(TAKE_TEXT);
    project.configure("vars: {ACTION: opened}");
    set_triggers(
        &project,
        indoc! {r#"
        nightly:
          schedule: {cron: '@daily', timezone: Asia/Tokyo}
          workflow: flow
          with: {text: '${{ trigger.name }} ${{ trigger.time }}'}
        desk:
          WEBHOOK
          when: trigger.headers['x-action'] == vars.ACTION
          workflow: flow
          with: {text: '${{ trigger.body.title }}'}
        scans: {folder: inbox, workflow: flow, with: {text: '${{ trigger.file.name }}'}}
    "#},
    );
    project.write("body.json", r#"{"title": "${{ 1 }}"}"#);
    let output =
        |arguments: &str| project.json(&format!("triggers fire {arguments}"))["output"].clone();

    assert_eq!(
        output("nightly --time 2027-03-01"),
        "nightly 2027-03-01T00:00:00+09:00"
    );
    assert_eq!(
        output("desk --body body.json --header X-Action:opened"),
        "${{ 1 }}"
    );
    assert_eq!(output("scans --file body.json"), "body.json");
    assert_eq!(output("scans --file body.json"), "body.json");
    assert_eq!(
        project.json("triggers fire desk --body body.json")["state"],
        "filtered"
    );

    for (arguments, cause) in [
        ("scans", "needs a file"),
        ("scans --file nope.pdf", "there is no such file"),
        ("nightly --body {}", "takes no body"),
        ("desk --file body.json", "takes no file"),
        ("desk --body {oops", "`--body`"),
    ] {
        project
            .cli(&format!("triggers fire {arguments}"))
            .exits(2)
            .prints(cause);
    }
    assert_eq!(project.list("runs list").len(), 4);
}

#[test]
fn a_failure_shows_until_it_is_retried_or_dismissed() {
    let project = project(TAKE_TEXT);
    set_triggers(
        &project,
        "desk: {WEBHOOK, workflow: flow, with: {text: '${{ trigger.body.title }}'}}",
    );
    project
        .cli(r#"triggers fire desk --body {"subject":"a"}"#)
        .exits(1)
        .prints("triggers retry desk");
    project
        .cli(r#"triggers fire desk --body {"title":7}"#)
        .exits(1);
    project
        .cli(r#"triggers fire desk --body {"title":"b"}"#)
        .exits(0);

    let desk = &project.list("triggers list")[0];
    assert_eq!(desk["last"]["run_status"], "succeeded");
    assert_eq!(desk["failed"], 2);
    assert_contains(
        string(&desk["failures"][0]["reason"]),
        "does not match the workflow `flow`",
    );
    project
        .cli("triggers list")
        .prints("2 firings")
        .prints("does not match");

    project.edit("stipule.yaml", "body.title", "body.subject");
    let retried = project.cli("triggers retry desk --json").exits(1).json();
    assert_eq!(pluck(array(&retried), "/state"), ["started", "failed"]);
    assert_eq!(project.json("runs show last")["output"], "a");

    // A trigger that is removed does not take its failures with it.
    set_triggers(&project, "");
    assert_eq!(project.list("triggers list")[0]["kind"], "removed");
    project
        .cli("triggers dismiss desk nope")
        .exits(2)
        .prints("no failed firing `nope`");
    project
        .cli("triggers dismiss desk manual-")
        .exits(0)
        .prints("Dismissed 1 failed firing.");
    assert_eq!(
        pluck(&firings(&project, "desk"), "/state"),
        ["started", "skipped", "started"]
    );
    assert!(project.list("triggers list").is_empty());
}

#[test]
fn a_trigger_can_send_an_event() {
    let project = project(indoc! {"
        steps:
          reply: {wait: {event: replied, key: 17}, timeout: 1h}
        output: ${{ steps.reply.output.text }}
    "});
    set_triggers(
        &project,
        indoc! {"
        replies:
          WEBHOOK
          event: replied
          key: ${{ trigger.body.ticket }}
          with: {text: '${{ trigger.body.text }}'}
    "},
    );
    project.cli("run flow").exits(3);

    project
        .cli(r#"triggers fire replies --body {"text":"x"}"#)
        .exits(1)
        .prints("`key` failed");
    project
        .cli(r#"triggers fire replies --body {"ticket":17,"text":"Firefox"}"#)
        .exits(0)
        .prints("woke 1 run");
    assert_eq!(project.json("runs show last")["output"], "Firefox");
}

#[test]
fn a_trigger_reads_the_text_of_its_own_file_and_of_no_other() {
    let project = project(TAKE_TEXT);
    set_triggers(
        &project,
        indoc! {"
        notes: {folder: inbox, workflow: flow, with: {text: '${{ trigger.file | text }}'}}
        whole: {folder: inbox, workflow: flow, with: {text: '${{ trigger.file | tojson }}'}}
        desk: {WEBHOOK, workflow: flow, with: {text: '${{ trigger.body | text }}'}}
    "},
    );
    project.write("note.txt", "Call Ada.");
    assert_eq!(
        project.json("triggers fire notes --file note.txt")["output"],
        "Call Ada."
    );

    let run = project.json("triggers fire whole --file note.txt");
    project.write("body.json", string(&run["output"]));
    let fired = project.cli("triggers fire desk --body body.json");
    fired.exits(1).prints("only of `trigger.file`");
}
