//! How a workflow looks as a tool, and a run as its result.

use std::collections::HashMap;
use std::sync::Arc;

use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool, ToolAnnotations};
use serde_json::{Value, json};
use stipule_project::contracts::schema::unfolded;
use stipule_project::contracts::{Digest, Schema, json};
use stipule_project::engine::Status;
use stipule_project::engine::record::Run;
use stipule_project::plan::{Action, Plan, Step};
use stipule_project::{Error, Offered, Result, Snapshot};

use crate::access::Caller;
use crate::view::RunView;

/// Providers take no longer name, and only these characters.
const LONGEST_NAME: usize = 57;

/// The one argument of a workflow whose input is not an object.
const WRAPPER: &str = "input";

/// A name that has lost what tells it from another gets a part of its digest.
pub(super) fn named(snapshot: &Snapshot) -> impl Iterator<Item = (String, &Offered)> {
    let plain = |name: &str| -> String {
        name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).take(LONGEST_NAME).collect()
    };
    let mut uses = HashMap::<_, usize>::new();
    snapshot.workflows.iter().for_each(|it| *uses.entry(plain(&it.name)).or_default() += 1);
    snapshot.workflows.iter().map(move |it @ Offered { name, .. }| match plain(name) {
        stem if stem == *name || (uses[&stem] == 1 && name.is_ascii()) => (stem, it),
        stem => (format!("{stem}_{}", &Digest::of(&name.as_str().into()).short()[..6]), it),
    })
}

pub(super) fn describe(name: String, Offered { plan, .. }: &Offered) -> Tool {
    let input = match &plan.input_schema {
        Some(schema) if let Some(arguments) = as_arguments(schema) => arguments,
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
    tool.output_schema =
        plan.output_schema.as_ref().filter(|schema| unfolded(schema.document().clone())["type"] == "object").map(
            |schema| {
                let waiting =
                    json!({"required": ["id", "status", "waiting"], "properties": {"status": {"const": "waiting"}}});
                let either = || json!({"type": "object", "anyOf": [nested(schema, plan, "output"), waiting]});
                object(if can_wait(plan) { either() } else { unfolded(schema.document().clone()) })
            },
        );
    tool
}

pub(super) fn input(plan: &Plan, mut arguments: JsonObject) -> Result<Value> {
    match plan.input_schema.as_ref().is_none_or(|schema| as_arguments(schema).is_some()) {
        true => Ok(arguments.into()),
        false => arguments.remove(WRAPPER).ok_or_else(|| Error::usage(format!("the argument `{WRAPPER}` is missing"))),
    }
}

pub(super) fn result(run: Run, caller: &Caller) -> CallToolResult {
    match run.status {
        Status::Succeeded if run.output.is_object() => CallToolResult::structured(run.output),
        Status::Succeeded => CallToolResult::success(vec![ContentBlock::text(json::to_text(&run.output))]),
        Status::Waiting => {
            let message = "The run is not done: it waits for a person, and only a person can answer it. Calling this tool again starts another.";
            let view = json!(RunView::of(run, caller));
            let told =
                json!({"id": view["id"], "status": view["status"], "waiting": view["waiting"], "message": message});
            CallToolResult::structured(told)
        }
        _ => CallToolResult::structured_error(json!({"id": run.id, "status": run.status, "error": run.error})),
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

/// The schema as that of a tool's arguments, if it is one for objects.
fn as_arguments(schema: &Schema) -> Option<Value> {
    let mut document = unfolded(schema.document().clone());
    let is_for_objects = match &document["type"] {
        Value::Null => document.get("properties").or(document.get("required")).is_some(),
        Value::Array(kinds) => kinds.iter().all(|kind| kind == "object" || kind == "null"),
        kind => kind == "object",
    };
    document.as_object_mut().filter(|_| is_for_objects)?.insert("type".to_owned(), "object".into());
    Some(document)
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
