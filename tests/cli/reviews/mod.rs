//! Approvals that show context and take corrections.

mod corrections;
mod display;
mod server;

use indoc::indoc;
use serde_json::{Value, json};

use crate::support::Project;

/// A workflow that shows one of its two files, and returns the invoice that was approved.
const REVIEW: &str = indoc! {r#"
    input_schema:
      type: object
      properties:
        document: {type: file}
        contract: {type: file}
        hint: {type: string, default: From the post}
    steps:
      review:
        approval: Check this invoice
        show: {document: "${{ input.document }}", hint: "${{ input.hint }}"}
        edit:
          value:
            vendor: Acme
            total: 21
            memo: ""
            address: {zip: "10115"}
            lines: [{item: desk, amount: 20}, {item: lamp, amount: 1}]
          schema:
            type: object
            required: [vendor, total]
            properties:
              vendor: {type: string}
              total: {type: number, minimum: 0}
              memo: {type: string}
              paid: {type: boolean}
              scan: {type: file}
              address: {type: object, properties: {zip: {type: string}}}
              lines:
                type: array
                items:
                  type: object
                  required: [item, amount]
                  properties: {item: {type: string}, amount: {type: number}}
    output: ${{ steps.review.output.value }}
"#};

/// The command that starts the workflow of [`project`].
pub(crate) const RUN: &str = "run flow --set document=invoice.txt --set contract=contract.txt";

/// Creates a project whose workflow `flow` asks a person to check [`proposed`].
pub(crate) fn project() -> Project {
    let project = Project::with_workflow(REVIEW);
    project.write("invoice.txt", "total 12");
    project.write("contract.txt", "confidential");
    project
}

/// Creates that project, with one run that waits for the review.
pub(crate) fn waiting_project() -> Project {
    let project = project();
    project.cli(RUN).exits(3);
    project
}

/// Returns the value that the review proposes.
pub(crate) fn proposed() -> Value {
    json!({
        "vendor": "Acme",
        "total": 21,
        "memo": "",
        "address": {"zip": "10115"},
        "lines": [{"item": "desk", "amount": 20}, {"item": "lamp", "amount": 1}],
    })
}
