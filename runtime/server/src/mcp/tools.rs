//! How a workflow looks as a tool, and a run as its result.

use std::collections::HashSet;
use std::sync::Arc;

use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool, ToolAnnotations};
use serde_json::{Value, json};
use stipule_project::contracts::{Schema, json};
use stipule_project::engine::Status;
use stipule_project::engine::record::Run;
use stipule_project::plan::{Action, Plan, Step};
use stipule_project::{Offered, Snapshot};

/// Providers take no longer name, and only these characters.
const LONGEST_NAME: usize = 60;

/// The one argument of a workflow whose input is not an object.
const WRAPPER: &str = "input";

pub(super) fn named(snapshot: &Snapshot) -> impl Iterator<Item = (String, &Offered)> {
    let mut taken = HashSet::new();
    snapshot.workflows.iter().map(move |workflow| {
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let stem: String = workflow.name.chars().map(plain).take(LONGEST_NAME).collect();
        let mut names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}_{number}")));
        (names.find(|name| taken.insert(name.clone())).unwrap_or_default(), workflow)
    })
}

pub(super) fn describe(name: String, Offered { plan, .. }: &Offered) -> Tool {
    let input = match &plan.input_schema {
        Some(schema) if is_of_objects(schema) => schema.document().clone(),
        Some(schema) => {
            json!({"type": "object", "required": [WRAPPER], "properties": {WRAPPER: nested(schema, plan, "input")}})
        }
        None => json!({"type": "object"}),
    };
    let description = plan.description.clone().unwrap_or_else(|| format!("Runs the workflow `{}`.", plan.name));
    let writes = steps(plan).flat_map(|step| step.action.grants()).any(|grant| grant.contract.writes());
    let has_agent = steps(plan).flat_map(|step| step.action.versions()).any(|call| !call.is_confined());
    let mut tool = Tool::new(name, description, object(input))
        .with_annotations(ToolAnnotations::new().read_only(!writes && !has_agent));
    // A client holds every result that is no error to this schema, and so also one that says that the run waits.
    tool.output_schema = plan.output_schema.as_ref().filter(|schema| is_of_objects(schema)).map(|schema| {
        let waiting = json!({"required": ["id", "status", "waiting"], "properties": {"status": {"const": "waiting"}}});
        let either = || json!({"type": "object", "anyOf": [nested(schema, plan, "output"), waiting]});
        object(if can_wait(plan) { either() } else { schema.document().clone() })
    });
    tool
}

pub(super) fn input(plan: &Plan, mut arguments: JsonObject) -> Value {
    match plan.input_schema.as_ref().is_none_or(is_of_objects) {
        true => arguments.into(),
        false => arguments.remove(WRAPPER).unwrap_or_default(),
    }
}

pub(super) fn result(Run { id, status, output, error, waiting, .. }: Run) -> CallToolResult {
    match status {
        Status::Succeeded if output.is_object() => CallToolResult::structured(output),
        Status::Succeeded => CallToolResult::success(vec![ContentBlock::text(json::to_text(&output))]),
        Status::Waiting => {
            let message = "The run is not done: it waits for a person, and only a person can answer it. Calling this tool again starts another.";
            let told = json!({"id": id, "status": status, "waiting": waiting, "message": message});
            CallToolResult::structured(told)
        }
        _ => CallToolResult::structured_error(json!({"id": id, "status": status, "error": error})),
    }
}

pub(super) fn failure(why: &str) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(why)])
}

fn steps(plan: &Plan) -> impl Iterator<Item = &Step> {
    [plan].into_iter().chain(plan.uses.workflows.values().map(Arc::as_ref)).flat_map(|plan| plan.steps.values())
}

fn can_wait(plan: &Plan) -> bool {
    steps(plan).any(|step| matches!(step.action, Action::Approval(_)) || step.action.grants().next().is_some())
}

fn is_of_objects(schema: &Schema) -> bool {
    schema.document()["type"] == "object"
}

/// With an `$id`, its references still start from itself.
fn nested(schema: &Schema, plan: &Plan, role: &str) -> Value {
    let mut document = schema.document().clone();
    if document.to_string().contains("\"$ref\"") {
        document["$id"] = format!("urn:stipule:{}:{role}", plan.digest.short()).into();
    }
    document
}

fn object(schema: Value) -> Arc<JsonObject> {
    Arc::new(if let Value::Object(object) = schema { object } else { JsonObject::new() })
}
