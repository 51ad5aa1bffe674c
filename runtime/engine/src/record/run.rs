//! A run as a whole.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use stipule_contracts::Digest;

use crate::event::Language;
use crate::{Failure, Path, RunId, RunState, Status, Timestamp, Usage, Wait};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Run {
    pub id: RunId,
    pub workflow: String,
    pub workflow_digest: Digest,
    pub parent: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shadow_of: Option<RunId>,
    pub principal: String,
    /// The system's user, who may have claimed to be another principal.
    pub user: String,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub status: Status,
    pub input: Value,
    pub output: Value,
    pub error: Option<Failure>,
    pub steps: IndexMap<String, StepResult>,
    pub waiting: Vec<Wait>,
    pub usage: Usage,
    /// Of the steps that have called a model.
    pub usage_by_step: IndexMap<String, Usage>,
    #[serde(
        rename = "language_skills_prompt",
        skip_serializing_if = "Option::is_none",
        serialize_with = "fragment"
    )]
    #[schemars(with = "Option<String>")]
    pub language: Option<Language>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StepResult {
    pub status: Status,
    pub output: Value,
    pub error: Option<Failure>,
    /// The approval that was not given, if that is why the step was skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_back_by: Option<Path>,
}

impl Run {
    /// `standing` is what the store says of the run, which counts for work that the log leaves
    /// open.
    pub fn of(state: &RunState, standing: Status) -> Self {
        let waiting: Vec<_> = state.waits().cloned().collect();
        let result = |path: &Path| match state.task(path) {
            Some(task) => {
                let is_waiting = task.status == Status::Running
                    && !path.is_root()
                    && waiting.iter().any(|wait| wait.step.top() == path.as_str());
                let status = if is_waiting {
                    Status::Waiting
                } else {
                    task.status.given(standing)
                };
                StepResult {
                    status,
                    output: task.output.clone(),
                    error: task.failure.clone(),
                    held_back_by: task.held_back_by.clone(),
                }
            }
            None => StepResult {
                status: Status::Pending,
                output: Value::Null,
                error: None,
                held_back_by: None,
            },
        };
        let admission = &state.admission;
        let StepResult {
            status,
            output,
            error,
            ..
        } = result(&Path::root());
        let spent = |name: &String| {
            Some((name.clone(), state.usage(&Path::root().step(name))))
                .filter(|(_, it)| !it.is_nothing())
        };
        Self {
            id: admission.id.clone(),
            workflow: admission.workflow.clone(),
            workflow_digest: admission.workflow_digest.clone(),
            parent: admission.parent.clone(),
            shadow_of: admission.shadow_of.clone(),
            principal: admission.principal.name().to_owned(),
            user: admission.principal.user.clone(),
            started_at: state.started_at,
            ended_at: state.ended_at,
            status,
            input: admission.input.clone(),
            output,
            error,
            steps: admission
                .steps
                .iter()
                .map(|name| (name.clone(), result(&Path::root().step(name))))
                .collect(),
            waiting,
            usage: state.usage(&Path::root()),
            language: state.language.clone(),
            usage_by_step: admission.steps.iter().filter_map(spent).collect(),
        }
    }
}

fn fragment<S: serde::Serializer>(
    language: &Option<Language>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    language
        .as_ref()
        .map(|language| &language.resolved["prompt"])
        .serialize(serializer)
}
