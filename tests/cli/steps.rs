//! The options of steps: retries, timeouts, budgets, routes, repetition and the flow check.

use std::sync::atomic::{AtomicUsize, Ordering};

use indoc::{formatdoc, indoc};
use serde_json::json;
use wiremock::ResponseTemplate;

use crate::support::{
    ECHO_HI, Outcome, Project, TEXT_SCHEMA, assert_contains, echo, mentions, no_reply,
    outputs_text, says,
};

/// Creates a project whose step has this many attempts, and whose model fails twice.
fn project_with_flaky_model(attempts: usize) -> Project {
    let project = Project::with_workflow(&formatdoc! {"
        steps:
          a:
            skill: echo
            with: {{text: hi}}
            retry:
              attempts: {attempts}
              delay: 1ms
    "});
    let requests = AtomicUsize::new(0);
    project.model.answer(move |request| {
        if requests.fetch_add(1, Ordering::Relaxed) < 2 {
            ResponseTemplate::new(500)
        } else {
            echo(request)
        }
    });
    project
}

#[test]
fn retry_attempts_a_failed_step_as_often_as_configured() {
    let too_few = project_with_flaky_model(2);
    too_few.cli("run flow").exits(1);
    assert_eq!(too_few.model.requests().len(), 2);

    let enough = project_with_flaky_model(3);
    enough.cli("run flow").exits(0);
    assert_eq!(enough.model.requests().len(), 3);
}

#[test]
fn a_step_that_takes_too_long_fails() {
    let project = Project::with_workflow(indoc! {"
        steps:
          a:
            skill: echo
            with: {text: hi}
            timeout: 50ms
    "});
    project.model.answer(|_| no_reply());

    project.cli("run flow").exits(1).prints("error[timeout]");
}

#[test]
fn no_turn_starts_past_the_budget() {
    let project = Project::with_workflow(indoc! {"
        budget: {model_calls: 2}
        steps:
          a:
            skill: echo
            for_each: [a, b, c, d]
            with: {text: hi}
    "});

    project.cli("run flow").exits(1).prints("budget");

    assert!(project.model.requests().len() <= 2);
}

#[test]
fn a_batch_starts_no_run_past_its_budget() {
    let project = Project::with_workflow(ECHO_HI);
    let a_dollar_a_call = "price: {input: 10000, output: 0}";
    project.edit("stipule.yaml", "retries: 0", a_dollar_a_call);
    project.write("in.jsonl", "{}\n".repeat(5));

    let batch = project.cli("run flow --batch in.jsonl --concurrency 1 --budget-usd 1.5");

    assert_ne!(batch.code, 0);
    assert_eq!(project.model.requests().len(), 2);
}

const ROUTE_AMONG_ALL: &str = indoc! {"
    steps:
      a:
        route: {among: '*'}
        with: {text: hi}
    output: ${{ steps.a.output }}
"};

/// Adds a skill with the schemas of `echo`.
fn add_skill(project: &Project, id: &str, instructions: &str, extra_keys: &str) {
    let descriptor = formatdoc! {"
        id: {id}
        version: 1.0.0
        input_schema: {TEXT_SCHEMA}
        output_schema: {TEXT_SCHEMA}
        {extra_keys}
    "};
    project.write(&format!("skills/{id}/skill.yaml"), descriptor);
    project.write(&format!("skills/{id}/instructions.md"), instructions);
}

#[test]
fn a_route_runs_the_only_skill_within_its_risk() {
    let project = Project::with_workflow(ROUTE_AMONG_ALL);
    add_skill(&project, "wipe", "Wipe it.", "risk: destructive");
    project.model.answer(|_| outputs_text("ho"));

    let run = project.json("run flow");

    assert_eq!(
        run["output"],
        json!({"skill": "echo", "result": {"text": "ho"}})
    );
    assert_eq!(project.model.requests().len(), 1);
}

#[test]
fn a_route_lets_the_model_choose_among_several_skills() {
    let project = Project::with_workflow(ROUTE_AMONG_ALL);
    add_skill(&project, "shout", "Be loud.", "");
    project.model.answer(|request| {
        if mentions(request, "Be loud.") {
            outputs_text("HI")
        } else {
            says(r#"{"skill": "shout"}"#)
        }
    });

    let run = project.json("run flow");

    assert_eq!(
        run["output"],
        json!({"skill": "shout", "result": {"text": "HI"}})
    );
    project.cli("why").prints("a/choice");
}

/// A model reads untrusted mail and a private file, and what it writes is sent out.
const LEAK: &str = indoc! {"
    steps:
      mail: {call: mail.read}
      file: {call: file.read}
      draft:
        skill: echo
        with:
          text: ${{ steps.mail.output }} ${{ steps.file.output }}
      send:
        call: mail.send
        with: ${{ steps.draft.output }}
"};

fn check_with_rule_for_sending(workflow: &str, rule: &str) -> Outcome {
    let project = Project::with_workflow(workflow);
    project.configure(&formatdoc! {"
        policy:
          - {rule}
          - allow: '*.read'
        capabilities:
          mail.read: {{risk: read_only, labels: [untrusted], command: [cat]}}
          file.read: {{risk: read_only, labels: [private], command: [cat]}}
          mail.send: {{risk: write, labels: [outbound], command: [cat]}}
    "});
    project.cli("check")
}

#[test]
fn the_flow_check_refuses_a_leak_that_no_person_sees() {
    let unseen = check_with_rule_for_sending(LEAK, "{allow: mail.send}").exits(2);
    assert_contains(&unseen.stderr, "untrusted");

    let approved = check_with_rule_for_sending(LEAK, "{allow: mail.send, approval: true}");
    approved.exits(0).omits("untrusted");

    let accepted_leak = format!("{LEAK}    accept_flow: Only to ourselves");
    let accepted = check_with_rule_for_sending(&accepted_leak, "{allow: mail.send}");
    accepted.exits(0).omits("untrusted");
}

#[test]
fn repeat_continues_until_its_condition_holds_or_its_rounds_run_out() {
    // The condition holds after three rounds.
    let workflow = indoc! {"
        steps:
          a:
            skill: echo
            with:
              text: ${{ previous.text | default('') }}x
            repeat:
              until: output.text == 'xxx'
              max: 5
    "};

    let enough = Project::with_workflow(workflow);
    enough.cli("run flow").exits(0);
    assert_eq!(enough.model.requests().len(), 3);

    let too_few = Project::with_workflow(&workflow.replace("max: 5", "max: 2"));
    too_few.cli("run flow").exits(1);
    assert_eq!(too_few.model.requests().len(), 2);
}
