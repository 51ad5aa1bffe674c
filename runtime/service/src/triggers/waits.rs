//! Checking an event's data against the `wait` steps of a project.

use serde_json::Value;
use stipule_plan::{Action, Plan};
use stipule_workspace::{Error, Result};

use crate::snapshot::Snapshot;

/// Fails if the project has steps that wait for the event `name`, and none accepts `data`.
pub(super) fn require_accepted(snapshot: &Snapshot, name: &str, data: &Value) -> Result<()> {
    let mut plans: Vec<&Plan> = Vec::new();
    for workflow in &snapshot.workflows {
        plans.push(&workflow.plan);
        for child in workflow.plan.uses.workflows.values() {
            plans.push(child);
        }
    }

    let mut refusal = None;
    for plan in plans {
        for (step_name, step) in &plan.steps {
            let Action::Wait(wait) = &step.action else {
                continue;
            };
            if wait.event != name {
                continue;
            }
            let Some(schema) = &wait.schema else {
                return Ok(());
            };
            let Err(violations) = schema.admit(data.clone()) else {
                return Ok(());
            };
            refusal.get_or_insert(format!(
                "the event's data does not match the `schema` of the step `{step_name}` in the \
                 workflow `{}`: {violations}",
                plan.name
            ));
        }
    }

    match refusal {
        Some(message) => Err(Error::invalid_input(message)),
        None => Ok(()),
    }
}
