//! Rounds, retries, timeouts, budgets, routes and the flow check.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use wiremock::ResponseTemplate;

use crate::support::{Project, TEXT_SCHEMA, echo, never, says};

#[test]
fn retry_tries_a_failed_step_as_often_as_told() {
    for (attempts, code) in [(2, 1), (3, 0)] {
        let project = Project::with(&format!(
            "steps:\n  a: {{skill: echo, with: {{text: hi}}, retry: {{attempts: {attempts}, delay: 1ms}}}}"
        ));
        let asked = AtomicUsize::new(0);
        project
            .model
            .answer(move |request| match asked.fetch_add(1, Ordering::Relaxed) {
                0 | 1 => ResponseTemplate::new(500),
                _ => echo(request),
            });
        project.cli("run flow").exits(code);
        assert_eq!(project.model.requests().len(), attempts);
    }
}

#[test]
fn a_step_that_takes_too_long_fails() {
    let project = Project::with("steps:\n  a: {skill: echo, with: {text: hi}, timeout: 50ms}");
    project.model.answer(|_| never());
    project.cli("run flow").exits(1).tells("error[timeout]");
}

#[test]
fn no_turn_starts_past_the_budget() {
    let project = Project::with(
        "budget: {model_calls: 2}\nsteps:\n  a: {skill: echo, for_each: [a, b, c, d], with: {text: hi}}",
    );
    project.cli("run flow").exits(1).tells("budget");
    assert!(project.model.requests().len() <= 2);
}

#[test]
fn a_route_runs_the_only_skill_within_its_risk() {
    let project = Project::with(
        "steps:\n  a: {route: {among: '*'}, with: {text: hi}}\noutput: ${{ steps.a.output }}",
    );
    project.write("skills/wipe/instructions.md", "Wipe it.");
    project.write(
        "skills/wipe/skill.yaml",
        format!(
            "id: wipe\nversion: 1.0.0\nrisk: destructive\ninput_schema: {TEXT_SCHEMA}\noutput_schema: {TEXT_SCHEMA}"
        ),
    );
    project.model.answer(|_| says(r#"{"text": "ho"}"#));
    assert_eq!(
        project.json("run flow")["output"],
        json!({"skill": "echo", "result": {"text": "ho"}})
    );
    assert_eq!(project.model.requests().len(), 1);
}

#[test]
fn the_flow_check_refuses_a_leak_that_no_person_sees() {
    let steps = "steps:
  mail: {call: mail.read}
  file: {call: file.read}
  draft: {skill: echo, with: {text: '${{ steps.mail.output }} ${{ steps.file.output }}'}}
  send: {call: mail.send, with: '${{ steps.draft.output }}'";
    for (option, rule, code) in [
        ("", "", 2),
        ("", ", approval: true", 0),
        (", accept_flow: Only to ourselves", "", 0),
    ] {
        let project = Project::with(&format!("{steps}{option}}}"));
        project.configure(&format!(
            "policy: [{{allow: mail.send{rule}}}, {{allow: '*.read'}}]
capabilities:
  mail.read: {{risk: read_only, labels: [untrusted], command: [cat]}}
  file.read: {{risk: read_only, labels: [private], command: [cat]}}
  mail.send: {{risk: write, labels: [outbound], command: [cat]}}"
        ));
        let outcome = project.cli("check").exits(code);
        assert_eq!(
            outcome.err.contains("untrusted"),
            code == 2,
            "{}",
            outcome.err
        );
    }
}

#[test]
fn a_route_lets_the_model_choose_among_several() {
    let project = Project::with(
        "steps:\n  a: {route: {among: '*'}, with: {text: hi}}\noutput: ${{ steps.a.output }}",
    );
    project.write("skills/shout/instructions.md", "Be loud.");
    project.write(
        "skills/shout/skill.yaml",
        format!(
            "id: shout\nversion: 1.0.0\ninput_schema: {TEXT_SCHEMA}\noutput_schema: {TEXT_SCHEMA}"
        ),
    );
    project.model.answer(|request| {
        says(if request.to_string().contains("Be loud.") {
            r#"{"text": "HI"}"#
        } else {
            r#"{"skill": "shout"}"#
        })
    });
    assert_eq!(
        project.json("run flow")["output"],
        json!({"skill": "shout", "result": {"text": "HI"}})
    );
    project.cli("why").tells("a/choice");
}

#[test]
fn repeat_goes_on_until_its_condition_holds_or_its_rounds_run_out() {
    for (most, code) in [(2, 1), (5, 0)] {
        let project = Project::with(&format!(
            "steps:
  a:
    skill: echo
    with: {{text: \"${{{{ previous.text | default('') }}}}x\"}}
    repeat: {{until: \"output.text == 'xxx'\", max: {most}}}"
        ));
        project.cli("run flow").exits(code);
        assert_eq!(project.model.requests().len(), most.min(3));
    }
}

#[test]
fn a_batch_starts_no_run_past_its_budget() {
    let project = Project::with("steps:\n  a: {skill: echo, with: {text: hi}}");
    let a_dollar_a_call = "price: {input: 10000, output: 0}";
    let model = format!(
        "provider: openai_compatible, model: stub, base_url: '{}'",
        project.model.url()
    );
    project.write(
        "stipule.yaml",
        format!("models: {{default: {{{model}, {a_dollar_a_call}}}}}"),
    );
    project.write("in.jsonl", "{}\n".repeat(5));
    assert_ne!(
        project
            .cli("run flow --batch in.jsonl --concurrency 1 --budget-usd 1.5")
            .code,
        0
    );
    assert_eq!(project.model.requests().len(), 2);
}
