//! Checking the workflow that answers a message of a chat.

use std::sync::Arc;

use stipule_plan::{Plan, Workflow};
use stipule_source::{Code, Report};

use crate::compiler::Compiler;
use crate::instructions::turn::Turn;
use crate::skills::registry::RegistrySnapshot;
use crate::workspace::Workspace;

/// Checks the capabilities that `stipule.yaml` offers in chat. Returns a plan if it offers any, and
/// they have no mistakes.
pub(super) fn check_chat(
    workspace: &Workspace,
    registry: &RegistrySnapshot,
    report: &Report,
) -> Option<Arc<Plan>> {
    workspace.config().chat.as_ref()?;
    plan_chat(workspace, registry, &Turn::default(), report)
}

/// Plans the workflow that takes one turn. Returns nothing if it has mistakes.
pub(crate) fn plan_chat(
    workspace: &Workspace,
    registry: &RegistrySnapshot,
    turn: &Turn,
    report: &Report,
) -> Option<Arc<Plan>> {
    let compiler = Compiler::for_chat(workspace, registry, turn);
    let read = || Workflow::chat(workspace.config().chat.as_ref());
    let found = Report::default();
    let plan = stipule_plan::check(read, &compiler, workspace.settings(), &found);

    for mut diagnostic in found.finish() {
        // The checker speaks of a skill and its context, and a chat has neither.
        if diagnostic.code == Code::MissingFeature && diagnostic.is_error() {
            diagnostic.message =
                "chat has `capabilities`, but its model or a fallback cannot call tools".to_owned();
            diagnostic = diagnostic
                .help("use a model that supports tool calls, or remove `capabilities` from `chat`");
        }
        report.add(diagnostic);
    }
    plan
}
