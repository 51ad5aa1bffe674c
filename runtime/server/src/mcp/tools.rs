//! How a workflow looks as a tool.

use std::collections::HashMap;
use std::sync::Arc;

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use serde_json::{Value, json};
use stipule_project::contracts::schema::unfolded;
use stipule_project::contracts::{Digest, Schema};
use stipule_project::plan::{Action, Plan, Step};
use stipule_project::{Error, Offered, Result, Snapshot};

use super::{arguments, lookup};

/// Providers take no longer name, and only these characters.
const LONGEST_NAME: usize = 57;

/// The one argument of a workflow whose input is not an object.
const WRAPPER: &str = "input";

/// Returns each workflow with its tool's name. A name that could be another tool's gets a part of
/// its digest.
pub(super) fn named(snapshot: &Snapshot) -> Vec<(String, &Offered)> {
    let mut uses = HashMap::<String, usize>::new();
    for workflow in &snapshot.workflows {
        *uses.entry(plain(&workflow.name)).or_default() += 1;
    }

    let mut tools = Vec::new();
    for workflow in &snapshot.workflows {
        let stem = plain(&workflow.name);
        let is_clear = stem == workflow.name || (uses[&stem] == 1 && workflow.name.is_ascii());
        if is_clear && stem != lookup::NAME {
            tools.push((stem, workflow));
        } else {
            let digest = Digest::of(&workflow.name.as_str().into());
            tools.push((format!("{stem}_{}", &digest.short()[..6]), workflow));
        }
    }
    tools
}

fn plain(name: &str) -> String {
    name.chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() || c == '-' {
                c
            } else {
                '_'
            }
        })
        .take(LONGEST_NAME)
        .collect()
}

pub(super) fn describe(name: String, plan: &Plan) -> Tool {
    let description = plan
        .description
        .clone()
        .unwrap_or_else(|| format!("Runs the workflow `{}`.", plan.name));
    let annotations = ToolAnnotations::new().read_only(is_read_only(plan));

    let mut tool =
        Tool::new(name, description, object(input_schema(plan))).with_annotations(annotations);
    tool.output_schema = output_schema(plan).map(object);
    tool
}

fn input_schema(plan: &Plan) -> Value {
    let Some(schema) = &plan.input_schema else {
        return json!({"type": "object"});
    };
    match arguments::schema_of(schema.document()) {
        Some(arguments) => arguments,
        None => {
            json!({"type": "object", "required": [WRAPPER], "properties": {WRAPPER: nested(schema, plan, "input")}})
        }
    }
}

fn output_schema(plan: &Plan) -> Option<Value> {
    let schema = plan.output_schema.as_ref()?;
    let document = unfolded(schema.document().clone());
    if document["type"] != "object" {
        return None;
    }
    if !can_wait(plan) {
        return Some(document);
    }

    // A client validates all structured content against this schema, and so also a result that says
    // that the run waits.
    let waiting = json!({"required": ["id", "status", "waiting"], "properties": {"status": {"const": "waiting"}}});
    Some(json!({"type": "object", "anyOf": [nested(schema, plan, "output"), waiting]}))
}

/// Returns the workflow's input, given the arguments of a call.
pub(super) fn input(plan: &Plan, mut given: JsonObject) -> Result<Value> {
    match &plan.input_schema {
        Some(schema) if arguments::schema_of(schema.document()).is_none() => given
            .remove(WRAPPER)
            .ok_or_else(|| Error::usage(format!("the argument `{WRAPPER}` is missing"))),
        _ => Ok(given.into()),
    }
}

pub(super) fn is_read_only(plan: &Plan) -> bool {
    let writes = steps(plan)
        .flat_map(|step| step.action.grants())
        .any(|grant| grant.contract.writes());
    let has_agent = steps(plan)
        .flat_map(|step| step.action.versions())
        .any(|call| !call.is_confined());
    !writes && !has_agent
}

fn steps(plan: &Plan) -> impl Iterator<Item = &Step> {
    [plan]
        .into_iter()
        .chain(plan.uses.workflows.values().map(Arc::as_ref))
        .flat_map(|plan| plan.steps.values())
}

fn can_wait(plan: &Plan) -> bool {
    steps(plan).any(|step| {
        matches!(step.action, Action::Approval(_)) || step.action.grants().next().is_some()
    })
}

/// With an `$id`, its references still start from itself.
fn nested(schema: &Schema, plan: &Plan, role: &str) -> Value {
    let mut document = schema.document().clone();
    if document.to_string().contains("\"$ref\"") {
        document["$id"] = format!("urn:stipule:{}:{role}", plan.digest.short()).into();
    }
    document
}

pub(super) fn object(schema: Value) -> Arc<JsonObject> {
    Arc::new(if let Value::Object(object) = schema {
        object
    } else {
        JsonObject::new()
    })
}
