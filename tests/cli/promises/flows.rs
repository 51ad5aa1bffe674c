//! The flow check distrusts the input, and counts only an approval that comes after the model.

use super::Shop;
use crate::support::Project;

const READER: &str = "read: {call: crm}";
const MODEL: &str =
    "draft: {skill: echo, with: {text: '${{ input.text }} ${{ steps.read.output }}'}";
const SENDER: &str = "send: {call: pay, with: {text: '${{ steps.draft.output.text }}'}";

fn shop(policy: &str) -> Shop {
    let shop = Shop::new("", "", "");
    configure(&shop, policy);
    shop.project
        .write("workflows/gate.yaml", "steps: {ok: {approval: Go?}}");
    shop
}

fn configure(shop: &Shop, policy: &str) {
    let http = format!("http: {{url: '{}/pay'}}", shop.bank.url());
    shop.project.configure(&format!(
        "capabilities:
  crm: {{risk: read_only, labels: [private], command: [echo, '1']}}
  pay: {{risk: write, labels: [outbound], {http}}}
policy: [{{allow: crm}}, {policy}]"
    ));
}

fn is_safe(project: &Project, workflow: &str) -> bool {
    project.write("workflows/flow.yaml", workflow);
    let findings = project.cli("check flow --json").json();
    let errors = findings["diagnostics"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|found| found["severity"] == "error");
    let codes: Vec<_> = errors.map(|error| &error["code"]).collect();
    assert!(
        codes.iter().all(|code| *code == "unsafe-flow"),
        "{findings}"
    );
    codes.is_empty()
}

#[test]
fn only_an_approval_between_the_model_and_the_call_counts() {
    let shop = shop("{allow: pay}");
    for (steps, expected) in [
        (format!("{MODEL}}}, {SENDER}}}"), false),
        (
            format!("ok: {{approval: Go?}}, {MODEL}, needs: [ok]}}, {SENDER}}}"),
            false,
        ),
        (
            format!("ok: {{approval: Go?}}, {MODEL}}}, {SENDER}, needs: [ok]}}"),
            false,
        ),
        (
            format!("ok: {{workflow: gate}}, {MODEL}}}, {SENDER}, needs: [ok]}}"),
            false,
        ),
        (
            format!("{MODEL}}}, ok: {{approval: Go?, needs: [draft]}}, {SENDER}, needs: [ok]}}"),
            true,
        ),
        (
            format!("{MODEL}}}, ok: {{workflow: gate, needs: [draft]}}, {SENDER}, needs: [ok]}}"),
            true,
        ),
    ] {
        assert_eq!(
            is_safe(&shop.project, &format!("steps: {{{READER}, {steps}}}")),
            expected,
            "{steps}"
        );
    }

    let second_model = "again: {skill: echo, needs: [ok], with: '${{ steps.draft.output }}'}";
    let sender = SENDER.replace("draft", "again");
    let steps = format!(
        "{READER}, {MODEL}}}, ok: {{approval: Go?, needs: [draft]}}, {second_model}, {sender}}}"
    );
    assert!(!is_safe(&shop.project, &format!("steps: {{{steps}}}")));
}

#[test]
fn a_workflow_can_vouch_for_its_own_input_only() {
    let shop = shop("{allow: pay}");
    let trusting = format!("input_labels: []\nsteps: {{{READER}, {MODEL}}}, {SENDER}}}}}");
    assert!(is_safe(&shop.project, &trusting));

    shop.project.write("workflows/inner.yaml", trusting);
    assert!(!is_safe(
        &shop.project,
        "steps: {inner: {workflow: inner, with: '${{ input }}'}}"
    ));

    let model = "draft: {skill: echo, with: {text: '${{ input.text }}'}}";
    assert!(!is_safe(
        &shop.project,
        &format!("input_labels: [untrusted, private]\nsteps: {{{model}, {SENDER}}}}}")
    ));
}

#[test]
fn a_run_keeps_the_approval_that_its_proof_relied_on() {
    let shop = shop("{allow: pay, approval: true}");
    let steps =
        format!("start: {{approval: Start?}}, {READER}, {MODEL}, needs: [start]}}, {SENDER}}}");
    shop.project
        .write("workflows/flow.yaml", format!("steps: {{{steps}}}"));
    shop.run("run flow --set text=hi", 3);

    configure(&shop, "{allow: pay}");
    assert_eq!(shop.run("approve last", 3)["waiting"][0]["step"], "send");
    assert_eq!(shop.payments(), 0);
}
