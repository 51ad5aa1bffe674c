//! A run as a whole.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;
use stipule_contracts::Digest;

use crate::{Failure, Path, RunId, RunState, Status, Timestamp, Usage};

#[derive(Clone, Debug, Serialize)]
pub struct Run {
    pub id: RunId,
    pub workflow: String,
    pub workflow_digest: Digest,
    pub parent: Option<RunId>,
    pub principal: String,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub status: Status,
    pub input: Value,
    pub output: Value,
    pub error: Option<Failure>,
    pub steps: IndexMap<String, StepResult>,
    pub waiting: Vec<Value>,
    pub usage: Usage,
}

#[derive(Clone, Debug, Serialize)]
pub struct StepResult {
    pub status: Status,
    pub output: Value,
    pub error: Option<Failure>,
}

impl Run {
    /// `standing` is what the store says of the run, which counts for work that the log leaves open.
    pub fn of(id: RunId, state: &RunState, standing: Status) -> Self {
        let result = |path: &Path| match state.task(path) {
            Some(task) => StepResult {
                status: task.status.given(standing),
                output: task.output.clone(),
                error: task.failure.clone(),
            },
            None => StepResult { status: Status::Pending, output: Value::Null, error: None },
        };
        let (admission, StepResult { status, output, error }) = (&state.admission, result(&Path::root()));
        Self {
            id,
            workflow: admission.workflow.clone(),
            workflow_digest: admission.workflow_digest.clone(),
            parent: None,
            principal: admission.principal.clone(),
            started_at: state.started_at,
            ended_at: state.ended_at,
            status,
            input: admission.input.clone(),
            output,
            error,
            steps: admission.steps.iter().map(|name| (name.clone(), result(&Path::root().step(name)))).collect(),
            waiting: Vec::new(),
            usage: state.usage,
        }
    }
}
