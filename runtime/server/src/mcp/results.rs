//! How a run looks as the result of a tool.

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::json;
use stipule_project::contracts::json;
use stipule_project::engine::Status;
use stipule_project::engine::record::Run;

use super::lookup;
use crate::access::Caller;
use crate::view::RunView;

/// The run is the caller's own, so the caller may see its output and its error.
pub(super) fn of_run(run: Run, caller: &Caller) -> CallToolResult {
    match run.status {
        Status::Succeeded if run.output.is_object() => CallToolResult::structured(run.output),
        Status::Succeeded => {
            CallToolResult::success(vec![ContentBlock::text(json::to_text(&run.output))])
        }
        Status::Waiting => waiting(run, caller),
        Status::Failed => error(failure(&run)),
        Status::Cancelled => error(format!("Run {} was cancelled.", run.id)),
        _ => error(format!(
            "Run {} is not done, and the server is shutting down. An identical call resumes it, and starts no other.",
            run.id
        )),
    }
}

/// An error is only text, since some clients validate even an error's structured content against
/// the output schema.
pub(super) fn error(text: String) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(text)])
}

fn waiting(run: Run, caller: &Caller) -> CallToolResult {
    let message = format!(
        "The run is not done: it waits for a person, and only a person can answer it. To see how it stands later, \
         call `{}` with its id. An identical call of this tool joins this run, and starts no other.",
        lookup::NAME
    );
    let view = json!(RunView::of(run, caller));
    CallToolResult::structured(
        json!({"id": view["id"], "status": view["status"], "waiting": view["waiting"], "message": message}),
    )
}

fn failure(run: &Run) -> String {
    let Some(error) = &run.error else {
        return format!("Run {} failed.", run.id);
    };
    match &error.step {
        Some(step) => format!(
            "Run {} failed at step `{step}` ({}): {}",
            run.id, error.kind, error.message
        ),
        None => format!("Run {} failed ({}): {}", run.id, error.kind, error.message),
    }
}
