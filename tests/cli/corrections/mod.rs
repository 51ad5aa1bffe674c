//! Corrections of decisions, the eval cases that are made of them, and comparisons of models.

mod cases;
mod feedback;
mod models;
mod reviews;

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::{Project, TEXT_SCHEMA, array, last_message, says, string};

const CASES_PATH: &str = "skills/echo/evals/cases.yaml";

const INVOICE_SCHEMA: &str = "{type: object, required: [vendor, total], properties: {\
    vendor: {type: string}, total: {type: number, minimum: 0}, zip: {type: string}, \
    lines: {type: array, items: {type: object, properties: \
    {item: {type: string}, amount: {type: number}}}}}}";

/// A workflow whose only step, `read`, reads the `text` of the input as an invoice.
const READ: &str = indoc! {r#"
    steps:
      read: {skill: echo, with: {text: "${{ input.text }}"}, repairs: 0, on_error: continue}
"#};

/// Creates a project whose skill `echo` returns an [`invoice`] from the vendor that it is given.
pub(crate) fn project(workflow: &str) -> Project {
    let project = Project::with_workflow(workflow);
    let descriptor = formatdoc! {"
        id: echo
        version: 1.0.0
        input_schema: {TEXT_SCHEMA}
        output_schema: {INVOICE_SCHEMA}
    "};
    project.write("skills/echo/skill.yaml", descriptor);
    project.model.answer(read_invoice);
    project
}

fn invoice(vendor: &str) -> Value {
    json!({
        "vendor": vendor,
        "total": 21,
        "lines": [{"item": "desk", "amount": 20}, {"item": "lamp", "amount": 1}],
    })
}

/// Answers with an invoice, but gives no valid answer to the text `blank`.
fn read_invoice(request: &Value) -> ResponseTemplate {
    let input: Value = serde_json::from_str(string(&last_message(request)["content"])).unwrap();
    match string(&input["text"]) {
        "blank" => says("no invoice"),
        vendor => says(&invoice(vendor).to_string()),
    }
}

/// Returns the feedback on the decision at a step of a run, oldest first.
fn feedback_on(project: &Project, run: &str, step: &str) -> Vec<Value> {
    let explained = project.json(&format!("why {run}"));
    let mut decisions = array(&explained["decisions"]).iter();
    let decision = decisions.rfind(|decision| decision["step"] == step);
    array(&decision.unwrap()["feedback"]).to_vec()
}

/// Returns `[value, expect]` of the latest feedback on a step of the last run, or null without any.
pub(crate) fn verdict(project: &Project, step: &str) -> Value {
    match feedback_on(project, "last", step).last() {
        Some(feedback) => json!([feedback["value"], feedback["expect"]]),
        None => Value::Null,
    }
}
