//! The tool that looks a run up.

use rmcp::model::{CallToolResult, JsonObject, Tool, ToolAnnotations};
use serde_json::{Value, json};
use stipule_project::Error;
use stipule_project::engine::RunId;

use super::call::Call;
use super::{repeats, tools};
use crate::refusal::Refusal;
use crate::view::RunView;

/// No workflow's tool gets this name.
pub(super) const NAME: &str = "stipule_get_run";

pub(super) fn describe() -> Tool {
    let description = "Looks up a run of a workflow by its id: its status, its output or error, and what it waits for. \
                       It starts nothing and approves nothing.";
    let schema = json!({
        "type": "object",
        "required": ["id"],
        "properties": {"id": {"type": "string", "description": "The whole id of the run, as another tool has given it."}},
    });
    let annotations = ToolAnnotations::new().read_only(true).open_world(false);
    Tool::new(NAME, description, tools::object(schema)).with_annotations(annotations)
}

pub(super) async fn answer(
    call: &Call<'_>,
    arguments: &JsonObject,
) -> Result<CallToolResult, Refusal> {
    let id = find(call, arguments).await.map_err(Refusal::missing)?;
    let run = call.project.run(&id).await.map_err(Refusal::missing)?;

    // A caller that has seen how its run ended means new work by its next call.
    let caller = &call.session.caller;
    if run.status.has_ended() && run.user == caller.principal {
        call.deliver(&id, repeats::record_seen(call.project, &id, &call.request))
            .await;
    }
    Ok(CallToolResult::structured(json!(RunView::of(run, caller))))
}

/// Only a whole id counts, since the start of one, or `last`, could be anybody's run.
async fn find(call: &Call<'_>, arguments: &JsonObject) -> Result<RunId, Error> {
    let Some(Value::String(id)) = arguments.get("id") else {
        return Err(Error::usage("the argument `id` is missing, or is not text"));
    };

    match call.project.find_run(id).await {
        Ok(run) if run.0.eq_ignore_ascii_case(id) => Ok(run),
        Ok(_) | Err(Error::Usage { .. }) => Err(Error::usage(format!("there is no run `{id}`"))),
        Err(error) => Err(error),
    }
}
