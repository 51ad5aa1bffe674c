//! Renders workflows for `stipule workflows list`.

use stipule_contracts::Schema;
use stipule_workspace::ListedWorkflow;

use super::layout::{self, Row};
use super::style::{BOLD, DIM, styled};
use super::text::brief_text;

/// Renders a row for each workflow.
pub(crate) fn table(workflows: &[ListedWorkflow]) -> String {
    if workflows.is_empty() {
        return "No workflows. Create one with `stipule workflows new NAME`.".to_owned();
    }
    let rows: Vec<_> = workflows.iter().map(row).collect();
    layout::table(&rows)
}

fn row(workflow: &ListedWorkflow) -> Row {
    let inputs = match &workflow.input_schema {
        Some(schema) => input_names(schema),
        None => Vec::new(),
    };
    let description = match &workflow.error {
        Some(error) => format!("error: {error}"),
        None => workflow.description.clone().unwrap_or_default(),
    };

    vec![
        styled(BOLD, brief_text(&workflow.name)),
        styled(DIM, brief_text(&workflow.path)),
        format!("({})", brief_text(&inputs.join(", "))),
        brief_text(&description),
    ]
}

/// Returns the names of the input's properties, with `?` after those that may be left out.
fn input_names(schema: &Schema) -> Vec<String> {
    let root = schema.root().target().unwrap_or_else(|| schema.root());

    let mut names = Vec::new();
    for (name, property) in root.named("properties") {
        let is_required = root.required().any(|required| required == name);
        if is_required && property.schema.get("default").is_none() {
            names.push(name.to_string());
        } else {
            names.push(format!("{name}?"));
        }
    }
    names
}
