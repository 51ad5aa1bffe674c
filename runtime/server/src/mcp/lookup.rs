//! The tool that looks a run up.

use rmcp::model::{CallToolResult, JsonObject, Tool, ToolAnnotations};
use serde_json::{Value, json};
use stipule_service::RunSelector;
use stipule_workspace::Error;

use super::call::ToolCall;
use super::{LOOKUP_TOOL, repeats, tools};
use crate::error::ApiError;
use crate::run_view::RunView;

pub(super) fn describe() -> Tool {
    let description = "Looks up a workflow run by its id. Returns the run's status, its output or \
                       error, and what it is waiting for. This tool does not start or approve \
                       anything.";
    let id = json!({
        "type": "string",
        "description": "The full id of the run, as returned by another tool.",
    });
    let schema = json!({"type": "object", "required": ["id"], "properties": {"id": id}});

    let annotations = ToolAnnotations::new().read_only(true).open_world(false);
    Tool::new(LOOKUP_TOOL, description, tools::to_object(schema)).with_annotations(annotations)
}

pub(super) async fn answer(
    call: &ToolCall<'_>,
    arguments: &JsonObject,
) -> Result<CallToolResult, ApiError> {
    let Some(Value::String(id)) = arguments.get("id") else {
        return Err(Error::invalid_input("the argument `id` is missing, or is not text").into());
    };
    let history = call.services.history();
    let id = history.find(&RunSelector::Exact(id.clone())).await?;
    let run = history.run(&id).await?;

    // A caller that has seen how its run ended means new work by its next call.
    let caller = &call.session.identity;
    if run.status.has_ended() && run.user == caller.principal {
        let record = repeats::record_seen(&call.memos, &id, &call.request);
        call.record_delivery(&id, record).await;
    }
    Ok(CallToolResult::structured(json!(RunView::new(run, caller))))
}
