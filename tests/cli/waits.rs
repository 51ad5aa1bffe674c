//! The steps that wait: for an event, for a time, and for a review.

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use crate::support::{Outcome, Project, array, pluck, string};

fn start_waiting(project: &Project, arguments: &str) -> Value {
    let command = format!("run flow --json {arguments}");
    project.cli(command.trim()).exits(3).json()
}

fn send(project: &Project, key: &str, data: &Value) {
    let command = format!("events send replied --key {key} --data");
    project.cli_with_arg(&command, &data.to_string()).exits(0);
}

fn resume(project: &Project, run: &Value) -> Outcome {
    project.cli(&format!("runs resume {} --json", string(&run["id"])))
}

#[test]
fn items_in_child_workflows_each_take_their_own_event() {
    let project = Project::with_workflow(indoc! {"
        steps:
          each:
            workflow: ask
            for_each: [7, 8, 9]
            concurrency: 2
            with: {ticket: '${{ item }}'}
        output: ${{ steps.each.output }}
    "});
    project.write_workflow(
        "ask",
        indoc! {"
            input_schema: {type: object, required: [ticket], properties: {ticket: {type: integer}}}
            steps:
              reply:
                wait: {event: replied, key: '${{ input.ticket }}', schema: Reply}
                timeout: 3d
            output: ${{ steps.reply.output }}
        "},
    );
    let schema = "{type: object, required: [answer], properties: {answer: {type: string}}}";
    project.write("schemas/Reply.yaml", schema);

    let run = start_waiting(&project, "");
    let waiting = array(&run["waiting"]);
    assert_eq!(pluck(waiting, "/key"), ["7", "8", "9"]);
    assert_eq!(waiting[0]["kind"], "event");
    assert_eq!(waiting[0]["event"], "replied");
    assert_eq!(waiting[0]["step"], "each[0]/reply");

    // The run is pinned to its schema.
    project.remove("schemas/Reply.yaml");
    for key in ["9", "7", "8"] {
        send(&project, key, &json!({"answer": key, "undeclared": true}));
    }

    let output = &resume(&project, &run).exits(0).json()["output"];
    let expected = json!([{"answer": "7"}, {"answer": "8"}, {"answer": "9"}]);
    assert_eq!(*output, expected);
}

#[test]
fn a_wait_is_retried_and_its_timeout_holds_back_no_step() {
    let project = Project::with_workflow(indoc! {"
        steps:
          reply:
            wait: {event: replied, key: T-1}
            timeout: 0s
            retry: {attempts: 2, delay: 0s}
            on_error: continue
          after: {value: '${{ steps.reply.error.kind }}'}
    "});

    let waiting = start_waiting(&project, "");
    resume(&project, &waiting).exits(3);
    let run = resume(&project, &waiting).exits(0).json();

    assert_eq!(run["steps"]["after"]["output"], "timeout");
    let trace = project.cli(&format!("runs trace {} --json", string(&run["id"])));
    assert_eq!(trace.exits(0).stdout.matches("\"event\"").count(), 2);
}

#[test]
fn a_key_that_is_null_or_blank_fails_the_step() {
    let project = Project::with_workflow(indoc! {"
        steps:
          reply:
            wait: {event: replied, key: '${{ input.ticket }}'}
            timeout: 1h
    "});

    for (input, reason) in [
        ("{}", "a key must be a string or a number, not null"),
        (r#"{"ticket": " "}"#, "a key must not be empty"),
    ] {
        let outcome = project.pipe(input, "run flow --input -");
        outcome.exits(1).prints("invalid_input").prints(reason);
    }
}

#[test]
fn an_event_cannot_give_a_run_the_file_of_another() {
    let project = Project::with_workflow(indoc! {"
        steps:
          reply:
            wait: {event: replied, key: T-1}
            timeout: 1h
        output: ${{ steps.reply.output | text }}
    "});
    project.write_workflow(
        "other",
        indoc! {"
            input_schema: {type: object, required: [note], properties: {note: {type: file}}}
            steps:
              a: {value: 1}
        "},
    );
    project.write("note.txt", "for nobody else");
    let other = project.json("run other --set note=note.txt");
    let run = start_waiting(&project, "");

    send(&project, "T-1", &other["input"]["note"]);

    let outcome = resume(&project, &run).exits(1).omits("for nobody else");
    assert_eq!(outcome.json()["error"]["kind"], "expression");
}

fn project_that_sleeps(sleep: &str) -> Project {
    Project::with_workflow(&formatdoc! {"
        input_schema: {{type: object, required: [text], properties: {{text: {{type: string}}}}}}
        steps:
          pause:
            sleep: {sleep}
    "})
}

#[test]
fn sleep_takes_a_time_with_an_offset_or_a_date() {
    let project = project_that_sleeps("{until: input.text}");

    for (time, deadline) in [
        ("2100-03-01T09:00:00+01:00", "2100-03-01T08:00:00.000Z"),
        ("2100-03-01", "2100-03-01T00:00:00.000Z"),
    ] {
        let run = start_waiting(&project, &format!("--set text={time}"));
        assert_eq!(run["waiting"][0]["kind"], "timer");
        assert_eq!(run["waiting"][0]["expires_at"], deadline);
    }
    for past in ["2020-01-01T00:00:00Z", "1901-01-01"] {
        project.cli(&format!("run flow --set text={past}")).exits(0);
    }
    for (invalid, reason) in [
        ("tomorrow", "is neither a time with an offset"),
        ("2100-03-01T09:00:00", "is neither a time with an offset"),
        ("2100-02-30", "is neither a time with an offset"),
        ("9999-12-31T23:59:59Z", "more than 100 years"),
    ] {
        let outcome = project.cli(&format!("run flow --set text={invalid}"));
        outcome.exits(1).prints(reason);
    }
}

#[test]
fn a_computed_sleep_keeps_its_deadline_through_a_resume() {
    let project = project_that_sleeps("${{ input.text }}");
    project.cli("run flow --set text=10ms").exits(0);
    let invalid = project.cli("run flow --set text=soon");
    invalid.exits(1).prints("is not a duration");

    let run = start_waiting(&project, "--set text=3d");

    let resumed = resume(&project, &run).exits(3).json();
    assert_eq!(resumed["waiting"], run["waiting"]);
}

#[test]
fn a_sleep_does_not_use_up_the_timeout_of_its_workflow() {
    let project = Project::with_workflow("steps: {child: {workflow: patient, timeout: 10ms}}");
    let child = "steps: {pause: {sleep: 50ms}, after: {sleep: 1d, needs: [pause]}}";
    project.write_workflow("patient", child);

    let run = start_waiting(&project, "");

    assert_eq!(run["waiting"][0]["step"], "child/after");
}

#[test]
fn a_decision_keeps_the_proposed_value_and_the_corrected_one() {
    let project = Project::with_workflow(indoc! {"
        steps:
          extract: {value: {total: 21}}
          review:
            approval: Right?
            show: {vendor: Acme}
            edit:
              value: ${{ steps.extract.output }}
              schema: {type: object, required: [total], properties: {total: {type: number}}}
        output: ${{ steps.review.output.value.total }}
    "});

    let unchanged = start_waiting(&project, "");
    assert_eq!(unchanged["waiting"][0]["show"], json!({"vendor": "Acme"}));
    let approve = format!("approve {}", string(&unchanged["id"]));
    assert_eq!(project.json(&approve)["output"], 21);

    let corrected = start_waiting(&project, "");
    let approve = format!("approve {} --set total=12", string(&corrected["id"]));
    assert_eq!(project.json(&approve)["output"], 12);
    let decision = &project.last_decisions()[0];
    assert_eq!(decision["proposed"], json!({"total": 21}));
    assert_eq!(decision["output"]["value"], json!({"total": 12}));
}

#[test]
fn a_concurrency_key_sees_defaults_and_a_blank_one_starts_no_run() {
    let project = Project::with_workflow(indoc! {"
        input_schema: {type: object, properties: {team: {type: string, default: sales}}}
        concurrency: {key: '${{ input.team }}'}
        steps:
          a: {value: 1}
    "});

    let blank = project.pipe(r#"{"team": ""}"#, "run flow --input -");
    blank.exits(2).prints("a key must not be empty");

    assert_eq!(project.json("run flow")["concurrency"]["key"], "sales");
    assert_eq!(project.list("runs list").len(), 1);
}

#[test]
fn plan_shows_waits_sleeps_and_concurrency() {
    let project = Project::with_workflow(indoc! {"
        concurrency: {limit: 2}
        steps:
          reply:
            wait: {event: replied, key: '${{ run.id }}'}
            timeout: 72h
          pause: {sleep: 2h}
    "});

    let plan = project.json("plan flow");

    assert_eq!(plan["concurrency"]["limit"], 2);
    assert_eq!(plan["steps"][0]["event"], "replied");
    assert_eq!(plan["steps"][0]["key"], "run.id");
    assert_eq!(plan["steps"][0]["timeout"], "3d");
    assert_eq!(plan["steps"][1]["sleep"], "2h");
}

/// Checks a workflow in which a model reads a private file and `text`, and its answer is sent out.
fn check_leak(steps: &str, text: &str) -> Outcome {
    let project = Project::with_workflow(&formatdoc! {"
        input_labels: []
        steps:
          reply:
            wait: {{event: replied, key: T-1, schema: {{type: string}}}}
            timeout: 1h
          {steps}
          file: {{call: file.read}}
          draft: {{prompt: 'Answer ${{{{ {text} }}}} from ${{{{ steps.file.output }}}}'}}
          send: {{call: mail.send, with: '${{{{ steps.draft.output }}}}'}}
    "});
    project.configure(indoc! {"
        policy:
          - allow: '*'
        capabilities:
          file.read: {risk: read_only, labels: [private], command: [cat], output_schema: {type: string}}
          mail.send: {risk: write, labels: [outbound], command: [cat]}
    "});
    project.cli("check")
}

#[test]
fn the_data_of_an_event_is_untrusted_also_after_a_review() {
    let direct = check_leak("", "steps.reply.output");
    direct.exits(2).prints("the event `replied`");

    let review =
        "review: {approval: Fine?, edit: {value: '${{ steps.reply.output }}', schema: {}}}";
    let reviewed = check_leak(review, "steps.review.output.value | tojson");
    reviewed.exits(2).prints("the event `replied`");

    let only_shown = "review: {approval: Fine?, show: {reply: '${{ steps.reply.output }}'}}";
    check_leak(only_shown, "steps.review.output.by").exits(0);
}
