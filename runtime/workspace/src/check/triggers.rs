//! Checking each trigger against the workflow that it starts.

use std::path::Path;

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::file::FILE_KEY;
use stipule_contracts::types::Type;
use stipule_plan::Plan;
use stipule_source::{Code, Report};

use crate::config::{TriggerConfig, TriggerSource, TriggerTarget};
use crate::workflows::WorkflowFiles;
use crate::workspace::Workspace;

impl TriggerConfig {
    /// Returns the file of the workflow that it starts, if it starts one that exists.
    pub fn workflow_path<'a>(&self, workflows: &'a WorkflowFiles) -> Option<&'a Path> {
        match &self.target {
            TriggerTarget::Workflow { name, .. } => workflows.find(name).ok(),
            TriggerTarget::Event { .. } => None,
        }
    }

    /// Checks it against the plan of its workflow. Returns the capabilities that pass the flow
    /// check only because policy asks for approval.
    pub fn check_against(&self, plan: &Plan, report: &Report) -> Vec<String> {
        let firing = firing_type(&self.source);
        self.mapping
            .check_for_workflow(&self.name, &firing, plan, &self.span, report)
    }
}

/// Checks the triggers that start the workflow at `path`.
pub(super) fn check_triggers_of(workspace: &Workspace, path: &Path, plan: &Plan, report: &Report) {
    for trigger in workspace.triggers() {
        if trigger.workflow_path(workspace.workflows()) == Some(path) {
            trigger.check_against(plan, report);
        }
    }
}

/// Checks the triggers that start no workflow, since they send an event or name an unknown one.
pub(super) fn check_other_triggers(workspace: &Workspace, report: &Report) {
    for trigger in workspace.triggers() {
        if let TriggerTarget::Workflow { name, span } = &trigger.target {
            let Err(error) = workspace.workflows().find(name) else {
                continue;
            };
            report.add(error.to_diagnostic(Code::UnknownWorkflow, span));
        }
        trigger.mapping.check(&firing_type(&trigger.source), report);
    }
}

/// Returns the type of `trigger` in the expressions of a trigger with this source.
fn firing_type(source: &TriggerSource) -> Type {
    let text = type_of(json!({"type": "string", "minLength": 1}));
    let time = type_of(json!({"type": "string", "minLength": 20, "format": "date-time"}));
    let mut fields = vec![("name", text.clone()), ("id", text.clone()), ("time", time)];

    match source {
        TriggerSource::Schedule(_) => {}
        TriggerSource::Webhook(_) => {
            fields.push(("body", Type::unknown()));
            fields.push(("headers", Type::unknown()));
        }
        TriggerSource::Folder(_) => {
            // A file's type is known only when it arrives, and is checked then.
            let file = Type::record([
                (FILE_KEY, text.clone()),
                ("name", text.clone()),
                ("media_type", Type::unknown()),
                ("bytes", type_of(json!({"type": "integer", "minimum": 1}))),
            ]);
            fields.push(("file", file));
            fields.push(("path", text));
        }
    }
    Type::record(fields)
}

fn type_of(schema: Value) -> Type {
    match Schema::new(schema) {
        Ok(schema) => Type::of_schema(&schema),
        Err(_) => Type::unknown(),
    }
}
