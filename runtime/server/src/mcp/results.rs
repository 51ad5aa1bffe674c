//! How a run looks as the result of a tool.

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::json;
use stipule_engine::record::Run;
use stipule_engine::{Status, WaitKind};
use stipule_source::json;

use super::LOOKUP_TOOL;
use crate::access::tokens::Identity;
use crate::run_view::RunView;

/// Returns the result for a run of the caller's own, so it may show the output and the error.
pub(super) fn of_run(run: Run, caller: &Identity) -> CallToolResult {
    match run.status {
        Status::Succeeded if run.output.is_object() => CallToolResult::structured(run.output),
        Status::Succeeded => {
            CallToolResult::success(vec![ContentBlock::text(json::to_text(&run.output))])
        }
        Status::Waiting | Status::Queued => waiting(run, caller),
        Status::Failed => error(describe_failure(&run)),
        Status::Cancelled => error(format!("Run {} was cancelled.", run.id)),
        _ => error(format!(
            "Run {} is not done, and the server is shutting down. An identical call resumes this \
             run instead of starting a new one.",
            run.id
        )),
    }
}

/// Returns an error as plain text, since some clients validate even an error's structured content
/// against the output schema.
pub(super) fn error(text: String) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(text)])
}

fn waiting(run: Run, caller: &Identity) -> CallToolResult {
    let reason = describe_wait(&run);
    let message = format!(
        "The run is not done: {reason}. To check its status later, call `{LOOKUP_TOOL}` with the \
         run's id. An identical call of this tool joins this run instead of starting a new one."
    );
    let view = json!(RunView::new(run, caller));
    CallToolResult::structured(json!({
        "id": view["id"],
        "status": view["status"],
        "waiting": view["waiting"],
        "message": message,
    }))
}

fn describe_wait(run: &Run) -> &'static str {
    let waits_for = |kind| run.waiting.iter().any(|wait| wait.kind == kind);
    if run.status == Status::Queued {
        "it waits for an earlier run to end"
    } else if waits_for(WaitKind::Approval) || waits_for(WaitKind::InDoubt) {
        "it waits for a person, and only a person can answer it"
    } else if waits_for(WaitKind::Event) {
        "it waits for an event from another system"
    } else {
        "it sleeps until a set time"
    }
}

fn describe_failure(run: &Run) -> String {
    let id = &run.id;
    let Some(error) = &run.error else {
        return format!("Run {id} failed.");
    };
    match &error.step {
        Some(step) => format!(
            "Run {id} failed at step `{step}` ({}): {}",
            error.kind, error.message
        ),
        None => format!("Run {id} failed ({}): {}", error.kind, error.message),
    }
}
