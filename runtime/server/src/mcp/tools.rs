//! How a workflow looks as a tool.

use std::collections::HashMap;
use std::sync::Arc;

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_contracts::schema::inline_root_ref;
use stipule_plan::{Action, Plan, Step};
use stipule_service::{ServedWorkflow, Snapshot};
use stipule_workspace::{Error, Result};

use super::file_arguments::with_data_urls;
use super::{LOOKUP_TOOL, arguments};

/// Providers take names of at most 64 characters, and a digest may be added to this many.
const MAX_NAME_CHARS: usize = 57;

/// The one argument of a workflow whose input is not an object.
const WRAPPER_ARGUMENT: &str = "input";

/// Returns each workflow with the name of its tool. A name that could be another tool's gets a part
/// of its digest.
pub(super) fn by_tool_name(snapshot: &Snapshot) -> Vec<(String, &ServedWorkflow)> {
    let mut counts = HashMap::<String, usize>::new();
    for workflow in &snapshot.workflows {
        *counts.entry(sanitize(&workflow.name)).or_default() += 1;
    }

    let mut tools = Vec::new();
    for workflow in &snapshot.workflows {
        let name = sanitize(&workflow.name);
        let is_unambiguous =
            name == workflow.name || (counts[&name] == 1 && workflow.name.is_ascii());
        if is_unambiguous && name != LOOKUP_TOOL {
            tools.push((name, workflow));
        } else {
            let digest = Digest::of(&workflow.name.as_str().into());
            tools.push((format!("{name}_{}", &digest.short()[..6]), workflow));
        }
    }
    tools
}

/// Replaces each character that a provider refuses in a tool's name.
fn sanitize(name: &str) -> String {
    let replace = |c: char| {
        if c.is_ascii_alphanumeric() || c == '-' {
            c
        } else {
            '_'
        }
    };
    name.chars().map(replace).take(MAX_NAME_CHARS).collect()
}

pub(super) fn describe(name: String, plan: &Plan) -> Tool {
    let description = match &plan.description {
        Some(description) => description.clone(),
        None => format!("Runs the workflow `{}`.", plan.name),
    };
    let annotations = ToolAnnotations::new().read_only(is_read_only(plan));

    let mut tool =
        Tool::new(name, description, to_object(input_schema(plan))).with_annotations(annotations);
    tool.output_schema = output_schema(plan).map(to_object);
    tool
}

fn input_schema(plan: &Plan) -> Value {
    let Some(schema) = &plan.input_schema else {
        return json!({"type": "object"});
    };
    let document = with_data_urls(schema);
    if let Some(arguments) = arguments::schema_of(&document) {
        return arguments;
    }
    json!({
        "type": "object",
        "required": [WRAPPER_ARGUMENT],
        "properties": {WRAPPER_ARGUMENT: nestable(document, plan, "input")},
    })
}

fn output_schema(plan: &Plan) -> Option<Value> {
    let schema = plan.output_schema.as_ref()?;
    let document = inline_root_ref(schema.document().clone());
    if document["type"] != "object" {
        return None;
    }
    if !can_wait(plan) {
        return Some(document);
    }

    // A client validates all structured content against this schema, and so also a result that
    // says that the run waits.
    let mut status = json!({"const": "waiting"});
    if plan.concurrency.is_some() {
        status = json!({"enum": ["waiting", "queued"]});
    }
    let waiting = json!({
        "required": ["id", "status", "waiting"],
        "properties": {"status": status},
    });
    let output = nestable(schema.document().clone(), plan, "output");
    Some(json!({"type": "object", "anyOf": [output, waiting]}))
}

/// Returns the workflow's input, given the arguments of a call.
pub(super) fn workflow_input(plan: &Plan, mut given: JsonObject) -> Result<Value> {
    let is_wrapped = match &plan.input_schema {
        Some(schema) => arguments::schema_of(schema.document()).is_none(),
        None => false,
    };
    if !is_wrapped {
        return Ok(given.into());
    }

    given.remove(WRAPPER_ARGUMENT).ok_or_else(|| {
        Error::invalid_input(format!("the argument `{WRAPPER_ARGUMENT}` is missing"))
    })
}

/// Returns whether no step can write, through a capability or through a model's own tools.
pub(super) fn is_read_only(plan: &Plan) -> bool {
    for step in all_steps(plan) {
        let can_write = step.action.grants().any(|grant| grant.contract.writes());
        let has_unconfined_model = step.action.versions().any(|call| !call.is_confined());
        if can_write || has_unconfined_model {
            return false;
        }
    }
    true
}

/// Any call can wait, since policy may ask for approval and a write may end in doubt.
fn can_wait(plan: &Plan) -> bool {
    if plan.concurrency.is_some() {
        return true;
    }
    all_steps(plan).iter().any(|step| {
        let makes_calls = step.action.grants().next().is_some();
        makes_calls
            || matches!(
                step.action,
                Action::Approval(_) | Action::Wait(_) | Action::Sleep(_)
            )
    })
}

/// Returns the steps of a workflow and of its child workflows.
fn all_steps(plan: &Plan) -> Vec<&Step> {
    let mut steps: Vec<_> = plan.steps.values().collect();
    for child in plan.uses.workflows.values() {
        steps.extend(child.steps.values());
    }
    steps
}

/// Returns a schema that can go inside another. With an `$id`, its references still start at
/// itself.
fn nestable(mut document: Value, plan: &Plan, role: &str) -> Value {
    if document.to_string().contains("\"$ref\"") {
        document["$id"] = format!("urn:stipule:{}:{role}", plan.digest.short()).into();
    }
    document
}

/// Returns a schema in the form that the MCP library takes.
pub(super) fn to_object(schema: Value) -> Arc<JsonObject> {
    match schema {
        Value::Object(object) => Arc::new(object),
        _ => Arc::default(),
    }
}
