//! What `check` says about triggers.

use indoc::indoc;

use super::{TAKE_TEXT, project, set_triggers};
use crate::support::{Project, echo, echo_except, says};

#[test]
fn a_mistake_is_refused_with_its_place_and_cause() {
    let project = project(TAKE_TEXT);
    let schedule = |source: &str| format!("schedule: {source}, workflow: flow, with: {{text: x}}");
    let daily = |rest: &str| format!("schedule: '@daily', {rest}");

    for (trigger, cause) in [
        (schedule("'0 25 * * *'"), "`25` is not a valid hour"),
        (schedule("'0 0 30 2 *'"), "never fires"),
        (
            schedule("{cron: '@daily', timezone: Berlin}"),
            "did you mean `Europe/Berlin`?",
        ),
        (
            schedule("{cron: '@daily', timezone: UTC+2}"),
            "write an IANA name",
        ),
        (daily("workflow: flw"), "did you mean `flow`?"),
        (daily("workflow: flow"), "`text`"),
        (
            daily("workflow: flow, with: {text: 1}"),
            "the input of the workflow `flow`",
        ),
        (
            daily("workflow: flow, with: {text: '${{ trigger.body }}'}"),
            "`body`",
        ),
        (
            daily("workflow: flow, with: {text: '${{ vars.NOPE }}'}"),
            "`NOPE` is not set",
        ),
        (
            daily("workflow: flow, with: {text: '${{ secrets.HOOK }}'}"),
            "`secrets` is not defined",
        ),
        (
            daily("workflow: flow, with: {text: x}, key: k"),
            "`key` is only for",
        ),
        (daily("event: replied"), "needs `key`"),
        (
            daily("event: replied, key: k, when: triger.time"),
            "did you mean `trigger`?",
        ),
        (
            daily("event: replied, key: k, workflow: flow"),
            "cannot have both",
        ),
        (
            daily("folder: inbox, event: replied, key: k"),
            "cannot have both",
        ),
        (
            "folder: {path: inbox, glob: 'inbox/*.txt'}, event: e, key: k".to_owned(),
            "write `*.txt`",
        ),
        (
            "WEBHOOK, event: e, key: k, when: \"trigger.headers['X-Event'] == 'a'\"".to_owned(),
            "write `trigger.headers['x-event']`",
        ),
        (
            "WEBHOOK, event: e, key: k, when: \"'x-api-key' in trigger.headers\"".to_owned(),
            "no trigger sees it",
        ),
        (
            "folder: 'inbox/*.pdf', event: e, key: k".to_owned(),
            "put the pattern in `glob`",
        ),
        (
            "folder: {path: in, glob: '*.{a'}, event: e, key: k".to_owned(),
            "unclosed",
        ),
        (
            "folder: inbox, workflow: flow, with: {text: '${{ trigger.file }}'}".to_owned(),
            "the input of the workflow `flow`",
        ),
    ] {
        set_triggers(&project, &format!("one: {{{trigger}}}"));
        project
            .cli("check")
            .prints(cause)
            .prints("stipule.yaml:")
            .exits(2);
    }

    set_triggers(&project, "a/b: {schedule: '@daily', event: e, key: k}");
    project.cli("check").exits(2).prints("not a trigger's name");
}

#[test]
fn data_whose_type_is_known_only_on_arrival_gives_no_warning() {
    let mut project = project(TAKE_TEXT);
    project.environment.clear();
    project.write_workflow(
        "scan",
        indoc! {"
        input_schema:
          type: object
          required: [document]
          properties: {document: {type: file, accept: [application/pdf]}}
        steps:
          a: {value: 1}
    "},
    );
    set_triggers(
        &project,
        indoc! {"
        desk: {WEBHOOK, workflow: flow, with: {text: '${{ trigger.body.ticket.title }}'}}
        whole: {WEBHOOK, workflow: flow, with: '${{ trigger.body }}'}
        scans: {folder: missing, workflow: scan, with: {document: '${{ trigger.file }}'}}
    "},
    );

    project.cli("check --deny-warnings").exits(0);
}

/// Creates a project whose workflow trusts its input, lets a model read it beside private data, and
/// sends the answer out under `rule`.
fn trusting_project(rule: &str) -> Project {
    let project = project(indoc! {"
        input_labels: []
        steps:
          read: {call: crm}
          draft:
            skill: echo
            with: {text: '${{ input.text }} ${{ steps.read.output }}'}
          send:
            call: mail
            with: {text: '${{ steps.draft.output.text }}'}
    "});
    let settings = indoc! {"
        capabilities:
          crm: {risk: read_only, labels: [private], command: [echo, '1']}
          mail: {risk: write, labels: [outbound], command: [touch, sent]}
        policy:
          - allow: crm
          - RULE
    "};
    project.configure(&settings.replace("RULE", rule));
    project
}

const DESK: &str = "desk: {WEBHOOK, workflow: flow, with: {text: '${{ trigger.body.text }}'}}";

#[test]
fn a_triggers_data_is_untrusted_whatever_the_workflow_says() {
    let project = trusting_project("allow: mail");
    set_triggers(
        &project,
        "desk: {WEBHOOK, workflow: flow, with: {text: fixed}}",
    );
    project.cli("check").exits(0);

    set_triggers(&project, DESK);
    for command in [
        "check",
        "check flow",
        "triggers fire desk",
        "serve --port 0",
    ] {
        project
            .cli(command)
            .exits(2)
            .prints("unsafe-flow")
            .prints("desk");
    }
    assert!(project.list("runs list").is_empty());
}

#[test]
fn a_triggered_run_keeps_the_approval_that_makes_it_safe() {
    let project = trusting_project("{allow: mail, approval: true}");
    set_triggers(&project, DESK);
    project.model.answer(echo_except("first", says("no JSON")));
    project
        .cli(r#"triggers fire desk --body {"text":"first"}"#)
        .exits(1);

    project.model.answer(echo);
    project.edit("stipule.yaml", ", approval: true", "");
    let resumed = project.cli("runs resume last");

    assert_ne!(resumed.code, 0, "{}", resumed.stderr);
    resumed.prints("approval");
    assert!(!project.exists("sent"));
}

#[test]
fn policy_can_name_a_trigger() {
    let project = project("steps: {a: {call: mark}}");
    project.configure(indoc! {"
        capabilities:
          mark: {risk: read_only, command: [echo, '1']}
        policy:
          - {allow: mark, principals: ['trigger:nightly']}
    "});
    set_triggers(
        &project,
        indoc! {"
        nightly: {schedule: '@daily', workflow: flow}
        other: {schedule: '@daily', workflow: flow}
    "},
    );

    assert_eq!(
        project.json("triggers fire nightly")["user"],
        "trigger:nightly"
    );
    project
        .cli("triggers fire other")
        .exits(1)
        .prints("trigger:other");
}
